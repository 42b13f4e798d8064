//! The names and paths of webhooks.

use std::collections::BTreeSet;

use super::demand::{Lane, Sharing, Stage};
use super::labels::Filter;
use super::options::{Narrowing, Options};
use crate::admission::names::{NAMESPACE_NAME_LABEL, short_digest};
use crate::policy::{FailurePolicy, Family};

const MAX_NAME_BYTES: usize = 253;

impl Stage {
    fn verb(self) -> &'static str {
        if self == Self::Validating { "validate" } else { "mutate" }
    }
}

impl Lane {
    fn family_word(&self, namespaced: bool) -> Option<String> {
        let word = match self.family {
            Family::Classic => return None,
            Family::Validating => "vpol",
            Family::Mutating => "mpol",
            Family::Generating => "gpol",
            Family::ImageValidating => "ivpol",
        };
        Some(format!("{}{word}", if namespaced { "n" } else { "" }))
    }

    fn failure_word(&self) -> &'static str {
        if self.failure_policy == FailurePolicy::Fail { "fail" } else { "ignore" }
    }

    /// `policies` are the names that the path is to list, if any.
    pub fn path(&self, policies: &BTreeSet<&str>) -> String {
        let family = self.family_word(self.namespaced);
        let has_two_stages = matches!(self.family, Family::Classic | Family::ImageValidating);
        let mut parts: Vec<&str> = family.as_deref().into_iter().collect();
        parts.extend(has_two_stages.then(|| self.stage.verb()));
        if family.is_some() && !policies.is_empty() {
            parts.extend(policies);
        } else {
            parts.push(self.failure_word());
            match &self.sharing {
                Sharing::Shared { reinvoked, selectors } => {
                    parts.extend(reinvoked.then_some("reinvoked").into_iter().chain(selectors.as_deref()));
                }
                Sharing::Own { namespace, name, .. } => parts.extend(["finegrained", namespace, name]),
            }
        }
        parts.into_iter().filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()
    }

    /// The name of the lane's unfiltered webhook. Under full narrowing it depends on nothing else;
    /// Kyverno's depends on whether its family has `several_selectors`.
    pub fn name(&self, options: &Options, several_selectors: bool) -> String {
        let stays_put = options.narrowing != Narrowing::Kyverno;
        // Kyverno gives both image kinds one name, and calls the mutating kinds' webhooks "validate".
        let family =
            self.family_word(self.namespaced && (stays_put || self.family != Family::ImageValidating));
        let verb = if self.family == Family::Mutating { "validate" } else { self.stage.verb() };
        let family = family.map_or(String::new(), |word| word + ".");
        let base = format!("{family}{verb}.{}.svc-{}", options.name, self.failure_word());
        match &self.sharing {
            Sharing::Shared { reinvoked: true, .. } if stays_put => format!("{base}-reinvoked"),
            Sharing::Shared { selectors, .. } if several_selectors => {
                format!("{base}-{}", selectors.clone().unwrap_or_else(|| short_digest("[null,null]")))
            }
            Sharing::Shared { .. } => base,
            Sharing::Own { namespace, name, .. } if namespace.is_empty() => {
                format!("{base}-finegrained-{name}")
            }
            // Without the digest, a/b-c would collide with a-b/c.
            Sharing::Own { namespace, name, .. } if stays_put => {
                format!(
                    "{base}-finegrained-{namespace}-{name}-{}",
                    short_digest(&format!("{namespace}/{name}"))
                )
            }
            Sharing::Own { namespace, name, .. } => format!("{base}-finegrained-{namespace}-{name}"),
        }
    }
}

/// Tells a filtered webhook from its lane's others by what it requires. It leaves out what changes
/// as other policies come and go: the namespaces named, and what is cut away to keep it disjoint.
pub fn filter_suffix(filter: &Filter) -> String {
    if filter.accepts_all() {
        return String::new();
    }
    let mut required = String::new();
    for (key, side) in filter.namespace.sides().filter(|(_, side)| side.requires_key()) {
        required.extend([key, "="]);
        required.extend(side.listed().filter(|_| key != NAMESPACE_NAME_LABEL).flat_map(|value| [value, ","]));
    }
    required.extend(
        filter.object.sides().filter(|(_, side)| side.requires_key()).flat_map(|(key, _)| [";", key]),
    );
    match required.strip_prefix(NAMESPACE_NAME_LABEL) {
        Some("=") => "-namespaces".to_owned(),
        _ if required.is_empty() => "-except".to_owned(),
        _ => format!("-{}", short_digest(&required)),
    }
}

/// Hands out names that are unique and short enough.
#[derive(Default)]
pub struct Names(foldhash::HashMap<String, usize>);

impl Names {
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = shortened(wanted.to_owned());
        while let Some(uses) = self.0.get_mut(&name) {
            *uses += 1;
            name = shortened(format!("{name}-{uses}"));
        }
        self.0.insert(name.clone(), 1);
        name
    }
}

fn shortened(name: String) -> String {
    match name.get(..MAX_NAME_BYTES - 9) {
        Some(start) if name.len() > MAX_NAME_BYTES => {
            format!("{}-{}", start.trim_end_matches(['.', '-']), short_digest(&name))
        }
        _ => name,
    }
}
