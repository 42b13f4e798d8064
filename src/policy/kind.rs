//! The kinds of policy that act on admission requests.

use super::reader::Field;
use crate::diagnostic::{ObjectRef, nearest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    /// ClusterPolicy and Policy.
    Classic,
    Validating,
    Mutating,
    Generating,
    ImageValidating,
}

#[derive(Debug, PartialEq, Eq)]
pub struct PolicyKind {
    pub group: &'static str,
    pub versions: &'static [&'static str],
    pub kind: &'static str,
    pub family: Family,
    pub namespaced: bool,
}

const CLASSIC_GROUP: &str = "kyverno.io";
const CEL_GROUP: &str = "policies.kyverno.io";

const fn classic(kind: &'static str, namespaced: bool) -> PolicyKind {
    PolicyKind {
        group: CLASSIC_GROUP,
        versions: &["v1", "v2beta1"],
        kind,
        family: Family::Classic,
        namespaced,
    }
}

const fn cel(kind: &'static str, family: Family, namespaced: bool) -> PolicyKind {
    let versions: &[&str] = if namespaced { &["v1", "v1beta1"] } else { &["v1", "v1beta1", "v1alpha1"] };
    PolicyKind { group: CEL_GROUP, versions, kind, family, namespaced }
}

pub static POLICY_KINDS: [PolicyKind; 11] = [
    classic("ClusterPolicy", false),
    classic("Policy", true),
    cel("ValidatingPolicy", Family::Validating, false),
    cel("NamespacedValidatingPolicy", Family::Validating, true),
    cel("MutatingPolicy", Family::Mutating, false),
    cel("NamespacedMutatingPolicy", Family::Mutating, true),
    cel("GeneratingPolicy", Family::Generating, false),
    cel("NamespacedGeneratingPolicy", Family::Generating, true),
    cel("ImageValidatingPolicy", Family::ImageValidating, false),
    cel("NamespacedImageValidatingPolicy", Family::ImageValidating, true),
    PolicyKind {
        group: CLASSIC_GROUP,
        versions: &["v2alpha1"],
        ..cel("ValidatingPolicy", Family::Validating, false)
    },
];

/// Kyverno's other kinds, which must not be taken for misspelt policies.
const OTHER_KINDS: [&str; 7] = [
    "CleanupPolicy",
    "ClusterCleanupPolicy",
    "DeletingPolicy",
    "GlobalContextEntry",
    "NamespacedDeletingPolicy",
    "PolicyException",
    "UpdateRequest",
];

/// Every kind in every version, such as `policies.kyverno.io/v1/ValidatingPolicy`.
pub fn supported_kinds() -> Vec<String> {
    let in_full = |it: &'static PolicyKind| {
        it.versions.iter().map(|version| format!("{}/{version}/{}", it.group, it.kind))
    };
    POLICY_KINDS.iter().flat_map(in_full).collect()
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or(api_version, |(group, _)| group)
}

impl PolicyKind {
    /// The kind with exactly this name and group, in any version.
    pub fn find(api_version: &str, kind: &str) -> Option<&'static Self> {
        POLICY_KINDS.iter().find(|known| known.kind == kind && known.group == group_of(api_version))
    }

    /// The kind of this name, or the one that the name is a misspelling of.
    pub fn nearest(kind: &str) -> Option<&'static Self> {
        let named = |name| POLICY_KINDS.iter().find(|known| known.kind == name);
        named(kind)
            .or_else(|| named(nearest(kind, POLICY_KINDS.iter().map(|known| known.kind).chain(OTHER_KINDS))?))
    }

    /// The kind that an object's author meant. To pass over a policy with a slip in its first two
    /// lines would leave it unenforced without a word.
    pub(super) fn intended(root: &Field<'_>, object: &ObjectRef) -> Option<&'static Self> {
        let ObjectRef { api_version, kind, .. } = object;
        if let Some(exact) = Self::find(api_version, kind) {
            match api_version.split_once('/') {
                Some((_, version)) if exact.versions.contains(&version) => {}
                Some((_, version)) if !version.is_empty() => root.get("apiVersion").warning(
                    "unknown-version",
                    format!(
                        "{api_version} is not a known version of {kind}; it is read as {}",
                        exact.versions[0]
                    ),
                ),
                _ => exact.report_api_version(root, api_version),
            }
            return Some(exact);
        }
        let group = group_of(api_version);
        let in_kyverno_group = nearest(group, [CLASSIC_GROUP, CEL_GROUP]).is_some()
            || (api_version.to_lowercase().contains("kyverno") && Self::nearest(kind).is_some());
        let has_no_group = api_version.is_empty() || api_version == "v1";
        if !in_kyverno_group && !has_no_group {
            return None;
        }
        let is_unknown = in_kyverno_group && !OTHER_KINDS.contains(&kind.as_str());
        let meant = Self::nearest(kind).or_else(|| is_unknown.then(|| Self::by_shape(root, object))?)?;
        if meant.kind != kind {
            let message = format!("{kind:?} is not a kind of policy; did you mean {}?", meant.kind);
            root.get("kind").error("invalid-policy-kind", message);
        }
        if Self::find(api_version, meant.kind).is_none() {
            meant.report_api_version(root, api_version);
        }
        Some(meant)
    }

    fn by_shape(root: &Field<'_>, object: &ObjectRef) -> Option<&'static Self> {
        let spec = root.get("spec");
        let has = |key| spec.get(key).is_set();
        let family = match () {
            () if has("rules") => Family::Classic,
            () if has("attestors") => Family::ImageValidating,
            () if has("validations") => Family::Validating,
            () if has("mutations") => Family::Mutating,
            () if has("generate") => Family::Generating,
            () => return None,
        };
        POLICY_KINDS
            .iter()
            .find(|known| known.family == family && known.namespaced != object.namespace.is_empty())
    }

    fn report_api_version(&self, root: &Field<'_>, written: &str) {
        let message =
            format!("{written:?} has no {}; did you mean {}/{}?", self.kind, self.group, self.versions[0]);
        root.get("apiVersion").error("invalid-policy-kind", message);
    }
}
