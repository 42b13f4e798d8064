//! One row of the catalog.

use std::fmt;

use serde::Serialize;

/// One resource or subresource at one served version.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Resource {
    /// Empty for the core group. A subresource has its parent's group, version and scope.
    pub group: String,
    pub version: String,
    /// The plural name, as in URLs and webhook rules.
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
    /// Of the objects that are sent here: `Scale` for `deployments/scale`.
    pub kind: String,
    /// The group of `kind`: `autoscaling` for `deployments/scale`.
    #[serde(skip)]
    pub kind_group: String,
    #[serde(skip)]
    pub kind_version: String,
    /// The kind by which policies name it: `Deployment` for `deployments` and `deployments/scale`.
    /// Empty when an aggregated API serves a subresource without its parent.
    #[serde(skip)]
    pub parent_kind: String,
    pub namespaced: bool,
    pub verbs: Vec<String>,
    /// Whether `version` is the one that the server prefers for this resource.
    pub preferred: bool,
    #[serde(skip)]
    pub singular: String,
    #[serde(skip)]
    pub short_names: Vec<String>,
    #[serde(skip)]
    pub categories: Vec<String>,
}

impl Resource {
    pub fn is_subresource(&self) -> bool {
        !self.subresource.is_empty()
    }

    /// Such as `v1` or `apps/v1`.
    pub fn api_version(&self) -> String {
        join_api_version(&self.group, &self.version)
    }

    /// As a webhook rule names it: `pods` or `pods/exec`.
    pub fn name(&self) -> String {
        match self.subresource.as_str() {
            "" => self.resource.clone(),
            subresource => format!("{}/{subresource}", self.resource),
        }
    }

    /// As a policy names it in full: `apps/v1/Deployment/scale`.
    pub fn selector(&self) -> String {
        let parent = format!("{}/{}", self.api_version(), self.parent_kind);
        if self.is_subresource() { format!("{parent}/{}", self.subresource) } else { parent }
    }

    pub fn allows(&self, verb: &str) -> bool {
        self.verbs.iter().any(|allowed| allowed == verb)
    }

    /// A subresource of this resource that takes the parent's own kind.
    pub(super) fn child(&self, subresource: String, mut verbs: Vec<String>) -> Self {
        verbs.sort();
        let (singular, short_names, categories) = Default::default();
        Self { subresource, verbs, singular, short_names, categories, ..self.clone() }
    }
}

/// The group that stores the objects of `group`. Events are the only ones that two groups share.
pub fn storage_group(group: &str) -> &str {
    if group == "events.k8s.io" { "" } else { group }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupVersion {
    pub group: String,
    pub version: String,
}

impl GroupVersion {
    pub fn parse(api_version: &str) -> Self {
        let (group, version) = split_api_version(api_version);
        Self { group: group.to_owned(), version: version.to_owned() }
    }

    pub fn holds(&self, resource: &Resource) -> bool {
        resource.group == self.group && resource.version == self.version
    }
}

impl fmt::Display for GroupVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join_api_version(&self.group, &self.version))
    }
}

/// The group and the version of an `apiVersion`.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

fn join_api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") }
}
