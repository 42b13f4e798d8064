//! A class of critical requests in Gardener's terms: the rows of its table, and those that callers add.

use serde::Deserialize;

use crate::admission::Operation;
use crate::admission::inventory::LabelMap;
use crate::admission::names::is_dns_subdomain;
use crate::admission::rule::Target;

/// CREATE and UPDATE of one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Matcher {
    pub group: String,
    pub version: String,
    pub resource: String,
    pub subresource: String,
    pub cluster_scoped: bool,
    /// `None` means any labels.
    pub namespace_labels: Option<LabelMap>,
    pub object_labels: Option<LabelMap>,
}

impl Matcher {
    pub const OPERATIONS: [Operation; 2] = [Operation::Create, Operation::Update];

    /// Refuses a matcher that names no real request, since it would protect nothing.
    pub fn validate(&self) -> Result<(), String> {
        if self.version.is_empty() || self.resource.is_empty() {
            return Err("a matcher needs a version and a resource".into());
        }
        let parts = [&self.group, &self.version, &self.resource, &self.subresource];
        match parts.into_iter().find(|part| !part.is_empty() && !is_dns_subdomain(part)) {
            Some(part) => {
                Err(format!("{part:?} must be one name in lower case, as in a URL, without * or /"))
            }
            None => Ok(()),
        }
    }

    pub(super) fn is_for_namespaces(&self) -> bool {
        self.group.is_empty() && self.resource == "namespaces"
    }

    pub(super) fn target(&self, operation: Operation) -> Target<'_> {
        Target {
            operation,
            group: &self.group,
            version: &self.version,
            resource: &self.resource,
            subresource: &self.subresource,
            namespaced: !self.cluster_scoped && !self.is_for_namespaces(),
            name: "",
        }
    }
}

/// As a verdict lists a resource: `apps/v1/deployments/scale`, `/v1/pods`.
pub(super) fn resource_name(target: &Target) -> String {
    format!("{}/{}/{}", target.group, target.version, target.entry())
}
