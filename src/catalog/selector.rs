//! Kyverno's syntax for kinds: `[[group/]version/]Kind[/subresource]`, each part a glob.

use super::Resource;
use crate::glob;

/// Longer than any group, version, kind and subresource together.
pub const MAX_LENGTH: usize = 512;

/// Kyverno 1.7 named these core subresources by the kind of their request.
const OPTION_KINDS: [(&str, &str, &str); 7] = [
    ("Binding", "Pod", "binding"),
    ("NodeProxyOptions", "Node", "proxy"),
    ("PodAttachOptions", "Pod", "attach"),
    ("PodExecOptions", "Pod", "exec"),
    ("PodPortForwardOptions", "Pod", "portforward"),
    ("PodProxyOptions", "Pod", "proxy"),
    ("ServiceProxyOptions", "Service", "proxy"),
];

/// A kind as a policy names it. An unstated group or version is `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindSelector {
    pub group: String,
    pub version: String,
    pub kind: String,
    /// Empty for the resource itself.
    pub subresource: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("{0:?} names no kind; write Kind, version/Kind or group/version/Kind")]
    NoKind(String),
    #[error("{0:?} has too many parts; the longest form is group/version/Kind/subresource")]
    TooManyParts(String),
    #[error("a kind of {0} bytes is over the limit of {MAX_LENGTH}")]
    TooLong(usize),
}

impl KindSelector {
    pub fn parse(text: &str) -> Result<Self, SelectorError> {
        if text.len() > MAX_LENGTH {
            return Err(SelectorError::TooLong(text.len()));
        }
        // Only the last part splits on dots, so that a group keeps its own.
        let mut parts: Vec<&str> = text.split('/').collect();
        let last = parts.pop().unwrap_or_default();
        parts.extend(last.split('.'));
        let (group, version, kind, subresource) = match parts[..] {
            [kind] => ("*", "*", kind, ""),
            ["*", subresource] if !subresource.chars().any(char::is_uppercase) => {
                ("*", "*", "*", subresource)
            }
            [version, kind] if is_version(version) => ("*", version, kind, ""),
            [kind, subresource] => ("*", "*", kind, subresource),
            [version, kind, subresource] if is_version(version) => ("*", version, kind, subresource),
            [group, version, kind] => (group, version, kind, ""),
            [group, version, kind, subresource] => (group, version, kind, subresource),
            _ => return Err(SelectorError::TooManyParts(text.to_owned())),
        };
        if kind.is_empty() {
            return Err(SelectorError::NoKind(text.to_owned()));
        }
        Ok(Self {
            group: group.to_owned(),
            version: version.to_owned(),
            kind: kind.to_owned(),
            subresource: subresource.to_owned(),
        })
    }

    /// Whether a request on this parent kind and subresource matches. As in Kyverno's engine, `Pod/*`
    /// matches a Pod itself too. The subresources that a kind implies are the caller's to add.
    pub fn matches(&self, group: &str, version: &str, parent_kind: &str, subresource: &str) -> bool {
        self.matches_group_version(group, version)
            && (glob::matches(&self.subresource, subresource) && glob::matches(&self.kind, parent_kind)
                || group.is_empty() && self.option_kind() == Some((parent_kind, subresource)))
    }

    pub fn matches_group_version(&self, group: &str, version: &str) -> bool {
        glob::matches(&self.version, version) && glob::matches(&self.group, group)
    }

    /// The core kind and subresource that this stands for, if it is one such as `PodExecOptions`.
    pub fn option_kind(&self) -> Option<(&'static str, &'static str)> {
        let (_, parent, subresource) = OPTION_KINDS.iter().find(|(kind, ..)| *kind == self.kind)?;
        self.subresource.is_empty().then_some((parent, subresource))
    }

    /// Whether this resolves to `resource`. Naming a subresource leaves the parent out, except in `*/*`.
    pub(super) fn selects(&self, resource: &Resource) -> bool {
        let wants_parents = self.subresource.is_empty() || (self.kind == "*" && self.subresource == "*");
        (wants_parents || resource.is_subresource())
            && self.matches(&resource.group, &resource.version, &resource.parent_kind, &resource.subresource)
    }
}

fn is_version(text: &str) -> bool {
    text == "*" || version_priority(text).is_some()
}

/// How Kubernetes ranks a version such as `v2beta1`, highest first: by stability, then by its numbers.
pub(super) fn version_priority(version: &str) -> Option<(u8, u64, u64)> {
    let number = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    let rest = version.strip_prefix('v')?;
    for (stability, word) in [(0, "alpha"), (1, "beta")] {
        if let Some((major, minor)) = rest.split_once(word) {
            return Some((stability, number(major)?, number(minor)?));
        }
    }
    Some((2, number(rest)?, 0))
}
