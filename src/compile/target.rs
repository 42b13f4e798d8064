//! One resource as a webhook's rule names it, where any part may be `*`.

use crate::admission::rule;
use crate::catalog::{Resource, storage_group};
use crate::policy::cel::Scope;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub group: String,
    pub version: String,
    pub resource: String,
    /// Empty for the resource itself; `*` covers that too.
    pub subresource: String,
    pub scope: Scope,
}

/// What a namespace selector means for a target's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// It tests the labels of the object's namespace.
    Namespaced,
    /// It tests the object's own new labels.
    Namespace,
    /// It is disregarded.
    Cluster,
}

/// Subresources that are written, not connected to, on every resource that has them.
const WRITTEN_SUBRESOURCES: [&str; 10] = [
    "",
    "approval",
    "binding",
    "ephemeralcontainers",
    "eviction",
    "finalize",
    "resize",
    "scale",
    "status",
    "token",
];

/// The API server keeps these from webhooks, so that a bad one can always be removed.
const NEVER_ADMITTED: [&str; 6] = [
    "mutatingadmissionpolicies",
    "mutatingadmissionpolicybindings",
    "mutatingwebhookconfigurations",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
    "validatingwebhookconfigurations",
];

impl Target {
    /// `entry` is as in a rule's `resources`: `pods` or `pods/exec`.
    pub fn new(group: &str, version: &str, entry: &str, scope: Scope) -> Self {
        let (resource, subresource) = entry.split_once('/').unwrap_or((entry, ""));
        let [group, version, resource, subresource] =
            [group, version, resource, subresource].map(str::to_owned);
        Self { group, version, resource, subresource, scope }
    }

    pub fn of(resource: &Resource) -> Self {
        Self::new(&resource.group, &resource.version, &resource.name(), Scope::of(resource.namespaced))
    }

    pub fn requested(request: &rule::Target<'_>) -> Self {
        let target =
            Self::new(request.group, request.version, request.resource, Scope::of(request.namespaced));
        Self { subresource: request.subresource.to_owned(), ..target }
    }

    pub fn everything(scope: Scope) -> Self {
        Self::new("*", "*", "*/*", scope)
    }

    #[must_use]
    pub fn in_scope(&self, scope: Scope) -> Self {
        Self { scope, ..self.clone() }
    }

    pub fn entry(&self) -> String {
        match self.subresource.as_str() {
            "" => self.resource.clone(),
            subresource => format!("{}/{subresource}", self.resource),
        }
    }

    pub fn place(&self) -> Place {
        match self.scope {
            Scope::Namespaced => Place::Namespaced,
            _ if self.group.is_empty() && self.resource == "namespaces" => Place::Namespace,
            _ => Place::Cluster,
        }
    }

    /// Whether it stands for several resources, not merely for several versions of one.
    pub fn is_wildcard(&self) -> bool {
        self.group == "*" || self.has_wildcard_entry()
    }

    pub fn has_wildcard_entry(&self) -> bool {
        self.resource == "*" || self.subresource == "*"
    }

    pub fn may_connect(&self) -> bool {
        !WRITTEN_SUBRESOURCES.contains(&self.subresource.as_str())
    }

    pub fn is_never_admitted(&self) -> bool {
        self.group == "admissionregistration.k8s.io" && NEVER_ADMITTED.contains(&self.resource.as_str())
    }

    /// Whether every request for `other` is one for this.
    pub fn covers(&self, other: &Self) -> bool {
        let covers = |mine: &str, theirs: &str| mine == "*" || mine == theirs;
        covers(&self.resource, &other.resource)
            && covers(&self.subresource, &other.subresource)
            && covers(&self.group, &other.group)
            && covers(&self.version, &other.version)
            && covers(self.scope.as_str(), other.scope.as_str())
    }

    /// Whether a rule for this gets a request for `requested`, if need be converted.
    pub fn reaches(&self, requested: &Self) -> bool {
        self.covers(requested) || self.class().overlaps(&requested.class()) && !self.is_wildcard()
    }

    /// The requests that are for both.
    pub fn meet(&self, other: &Self) -> Option<Self> {
        let scope = if self.scope == Scope::Any { other.scope } else { self.scope };
        let parts = [
            meet(&self.resource, &other.resource)?,
            meet(&self.subresource, &other.subresource)?,
            meet(&self.group, &other.group)?,
            meet(&self.version, &other.version)?,
        ];
        meet(self.scope.as_str(), other.scope.as_str())?;
        let [resource, subresource, group, version] = parts.map(str::to_owned);
        Some(Self { group, version, resource, subresource, scope })
    }

    /// Equal for targets that `matchPolicy: Equivalent` does not tell apart: the versions of one
    /// resource, and Events in their two groups.
    pub fn class(&self) -> Class<'_> {
        let group = storage_group(&self.group);
        Class { scope: self.scope, group, resource: &self.resource, subresource: &self.subresource }
    }
}

fn meet<'a>(left: &'a str, right: &'a str) -> Option<&'a str> {
    if left == "*" { Some(right) } else { (right == "*" || left == right).then_some(left) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Class<'a> {
    pub scope: Scope,
    group: &'a str,
    resource: &'a str,
    subresource: &'a str,
}

impl Class<'_> {
    /// Whether one request can be for both.
    pub fn overlaps(&self, other: &Self) -> bool {
        meet(self.resource, other.resource).is_some()
            && meet(self.subresource, other.subresource).is_some()
            && meet(self.group, other.group).is_some()
            && meet(self.scope.as_str(), other.scope.as_str()).is_some()
    }
}
