//! Container image references: `registry/path:tag@digest`.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

const MAX_PATH_BYTES: usize = 255;

/// A reference as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference<'a> {
    pub registry: Option<&'a str>,
    pub path: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        static GRAMMAR: LazyLock<[Regex; 4]> = LazyLock::new(|| {
            let label = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?";
            let component = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
            [
                &format!(r"(?:{label}(?:\.{label})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?"),
                &format!("{component}(?:/{component})*"),
                "[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}",
                "sha256:[a-f0-9]{64}|sha384:[a-f0-9]{96}|sha512:[a-f0-9]{128}",
            ]
            .map(|part| Regex::new(&format!("^(?:{part})$")).expect("the grammar is valid"))
        });
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (registry, name) = match name.split_once('/') {
            Some((first, rest)) if names_a_host(first) => (Some(first), rest),
            _ => (None, name),
        };
        let (path, tag) = name.split_once(':').map_or((name, None), |(path, tag)| (path, Some(tag)));
        let mut parts = [registry, Some(path), tag, digest].into_iter().zip(GRAMMAR.iter());
        (path.len() <= MAX_PATH_BYTES
            && parts.all(|(part, rule)| part.is_none_or(|part| rule.is_match(part))))
        .then_some(Self { registry, path, tag, digest })
    }
}

fn names_a_host(component: &str) -> bool {
    component == "localhost" || component.contains(|c: char| c == '.' || c == ':' || c.is_uppercase())
}

/// A reference with Kyverno's defaults: an entry of the `images` variable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Info {
    pub registry: String,
    pub name: String,
    pub path: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub tag: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub digest: String,
    /// By digest if there is one, and else by tag.
    pub reference: String,
    pub reference_with_tag: String,
}

impl Info {
    pub fn parse(text: &str) -> Option<Self> {
        let Reference { registry, path, tag, digest } = Reference::parse(text)?;
        let registry = registry.unwrap_or("docker.io");
        let tag = tag.unwrap_or(if digest.is_none() { "latest" } else { "" });
        let with_tag = format!("{registry}/{path}:{tag}");
        Some(Self {
            registry: registry.to_owned(),
            name: path.rsplit('/').next().unwrap_or(path).to_owned(),
            path: path.to_owned(),
            tag: tag.to_owned(),
            digest: digest.unwrap_or_default().to_owned(),
            reference: digest
                .map_or_else(|| with_tag.clone(), |digest| format!("{registry}/{path}@{digest}")),
            reference_with_tag: with_tag,
        })
    }
}
