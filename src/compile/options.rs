//! What a caller chooses about the configurations.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::demand::Stage;
use crate::admission::names::{self, NAMESPACE_NAME_LABEL};
use crate::admission::selector;
use crate::policy::MAX_TIMEOUT_SECONDS;

/// Every webhook repeats the bundle, and a configuration must fit etcd.
pub const MAX_CA_BUNDLE_BYTES: usize = 64 << 10;
/// The API server's limit for one webhook.
pub const MAX_CONDITIONS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// The stem of every configuration and webhook name.
    pub name: String,
    pub endpoint: Endpoint,
    /// PEM; when empty, it is left to a CA injector.
    pub ca_bundle: String,
    /// For policies that set none.
    pub timeout_seconds: i32,
    /// `None` exempts kube-system and the Service's own namespace.
    pub exemptions: Option<Exemptions>,
    pub narrowing: Narrowing,
    pub force_ignore: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub policy_names_in_paths: bool,
    pub platform_selector_keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Service {
        namespace: String,
        name: String,
        port: i32,
    },
    /// Each webhook's path is appended.
    Url(String),
}

/// Requests that no webhook receives, whatever the policies say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Exemptions {
    pub namespaces: Vec<String>,
    /// In kubectl's syntax; a request must satisfy it to be sent.
    pub namespace_selector: String,
    pub object_selector: String,
    pub match_conditions: BTreeMap<String, String>,
}

/// How much of a policy's own filtering the API server does before it calls a webhook.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Narrowing {
    /// All that rules and selectors can express.
    #[default]
    Full,
    /// What Kyverno itself hands over.
    Kyverno,
    None,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{option}: {problem}")]
pub struct OptionsError {
    pub option: &'static str,
    pub problem: String,
}

pub(super) fn require(
    holds: bool,
    option: &'static str,
    problem: impl FnOnce() -> String,
) -> Result<(), OptionsError> {
    if holds { Ok(()) } else { Err(OptionsError { option, problem: problem() }) }
}

impl Default for Options {
    fn default() -> Self {
        Self::named("")
    }
}

impl Endpoint {
    /// A Service, with the defaults for an installation called `stem` in place of empty parts.
    pub fn service(stem: &str, namespace: &str, name: &str, port: i32) -> Self {
        Self::Service {
            namespace: if namespace.is_empty() { stem } else { namespace }.to_owned(),
            name: if name.is_empty() { format!("{stem}-svc") } else { name.to_owned() },
            port: if port == 0 { 443 } else { port },
        }
    }

    /// The namespaces whose Pods must be able to start while the webhook is down.
    pub fn exempt_by_default(&self) -> Vec<String> {
        match self {
            Self::Service { namespace, .. } => vec!["kube-system".to_owned(), namespace.clone()],
            Self::Url(_) => vec!["kube-system".to_owned()],
        }
    }

    fn validate(&self) -> Result<(), OptionsError> {
        match self {
            Self::Service { namespace, name, port } => {
                for part in [namespace, name] {
                    require(names::is_dns_label(part), "service", || format!("{part:?} is not a DNS label"))?;
                }
                require((1..=65535).contains(port), "service", || format!("{port} is not a port"))
            }
            Self::Url(text) => {
                // The parser forgives much that the API server's does not, so the text must be plain too.
                let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~:/[]".contains(c);
                let has_host = text.strip_prefix("https://").is_some_and(|rest| !rest.starts_with('/'));
                require(
                    has_host && text.chars().all(is_plain) && url::Url::parse(text).is_ok(),
                    "url",
                    || "write it as https://host[:port][/path], with no user, query or fragment".to_owned(),
                )
            }
        }
    }
}

impl Options {
    /// The defaults for an installation of this name; an empty one is `policyc`.
    pub fn named(name: &str) -> Self {
        let name = if name.is_empty() { "policyc" } else { name };
        Self {
            name: name.to_owned(),
            endpoint: Endpoint::service(name, "", "", 0),
            ca_bundle: String::new(),
            timeout_seconds: 10,
            exemptions: None,
            narrowing: Narrowing::Full,
            force_ignore: false,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            policy_names_in_paths: false,
            platform_selector_keys: Vec::new(),
        }
    }

    pub fn configuration_name(&self, stage: Stage) -> String {
        let word = if stage == Stage::Validating { "validating" } else { "mutating" };
        format!("{}-resource-{word}-webhook-cfg", self.name)
    }

    /// Refuses what the API server would refuse, or store and then fail on.
    pub(super) fn validate(&self) -> Result<(), OptionsError> {
        let Self { name, timeout_seconds: timeout, ca_bundle, .. } = self;
        require(names::is_dns_label(name), "name", || {
            format!("{name:?} is not a DNS label: use up to 63 lower-case letters, digits and '-'")
        })?;
        self.endpoint.validate()?;
        require((1..=MAX_TIMEOUT_SECONDS).contains(timeout), "timeout_seconds", || {
            format!("{timeout} is outside 1 to {MAX_TIMEOUT_SECONDS}")
        })?;
        require(!ca_bundle.contains("PRIVATE KEY-----"), "ca_bundle", || {
            "it holds a private key, which the configurations would publish; pass only certificates"
                .to_owned()
        })?;
        require(
            ca_bundle.is_empty() || ca_bundle.contains("-----BEGIN CERTIFICATE-----"),
            "ca_bundle",
            || "it holds no PEM certificate; pass the PEM text itself, not base64 of it".to_owned(),
        )?;
        require(ca_bundle.len() <= MAX_CA_BUNDLE_BYTES, "ca_bundle", || {
            format!("it is over the limit of {MAX_CA_BUNDLE_BYTES} bytes; pass only the webhook's own CA")
        })?;
        for (key, value) in &self.labels {
            require(names::is_label_key(key) && names::is_label_value(value), "labels", || {
                format!("{key:?}: {value:?} cannot be a label")
            })?;
        }
        for (option, key) in (self.annotations.keys().map(|key| ("annotations", key)))
            .chain(self.platform_selector_keys.iter().map(|key| ("platform_selector_keys", key)))
        {
            require(names::is_label_key(key), option, || format!("{key:?} cannot be a key"))?;
        }
        let annotation_bytes: usize =
            self.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
        require(annotation_bytes <= 128 << 10, "annotations", || {
            "they are over the limit of 128 KiB".to_owned()
        })
    }

    /// The exemptions in force, as the selectors for namespaces and for objects.
    pub(super) fn exemption_selectors(&self) -> Result<(LabelSelector, LabelSelector), OptionsError> {
        let by_default =
            || Exemptions { namespaces: self.endpoint.exempt_by_default(), ..Exemptions::default() };
        let mut exemptions = self.exemptions.clone().unwrap_or_else(by_default);
        let parse = |text, option| selector::parse(text).map_err(|problem| OptionsError { option, problem });
        let mut namespaces = parse(&exemptions.namespace_selector, "exemptions.namespace_selector")?;
        let objects = parse(&exemptions.object_selector, "exemptions.object_selector")?;
        for name in &exemptions.namespaces {
            require(names::is_dns_label(name), "exemptions.namespaces", || {
                format!("{name:?} cannot be the name of a namespace; wildcards do not work here")
            })?;
        }
        exemptions.namespaces.sort();
        exemptions.namespaces.dedup();
        if !exemptions.namespaces.is_empty() {
            let term = selector::requirement(NAMESPACE_NAME_LABEL, "NotIn", exemptions.namespaces);
            namespaces.match_expressions.get_or_insert_default().push(term);
        }
        Ok((namespaces, objects))
    }
}
