//! Rules: which operations on which resources a webhook or a CEL policy asks for.

use k8s_openapi::api::admissionregistration::v1::{
    MatchResources, NamedRuleWithOperations, RuleWithOperations,
};
use serde_json::Value;

use super::selector::{self, LabelSelector, Labels, NamespaceLabels};
use super::{Equivalent, GroupVersionResource, Operation, Request};

/// All that a rule sees of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target<'a> {
    pub operation: Operation,
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    /// False for a Namespace.
    pub namespaced: bool,
    pub name: &'a str,
}

impl<'a> Target<'a> {
    pub fn of(request: &'a Request) -> Self {
        Self::under(request, &request.resource)
    }

    /// As a rule names it: `pods` or `pods/exec`.
    pub fn entry(&self) -> String {
        match self.subresource {
            "" => self.resource.into(),
            subresource => format!("{}/{subresource}", self.resource),
        }
    }

    fn under(request: &'a Request, resource: &'a GroupVersionResource) -> Self {
        Self {
            operation: request.operation,
            group: &resource.group,
            version: &resource.version,
            resource: &resource.resource,
            subresource: &request.subresource,
            namespaced: request.is_namespaced(),
            name: &request.name,
        }
    }
}

/// A webhook's rule or a policy's, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Rule<'a> {
    pub operations: &'a [String],
    pub groups: &'a [String],
    pub versions: &'a [String],
    pub resources: &'a [String],
    pub scope: &'a str,
    /// Empty means any name.
    pub names: &'a [String],
}

impl<'a> From<&'a RuleWithOperations> for Rule<'a> {
    fn from(rule: &'a RuleWithOperations) -> Self {
        Self {
            operations: listed(&rule.operations),
            groups: listed(&rule.api_groups),
            versions: listed(&rule.api_versions),
            resources: listed(&rule.resources),
            scope: rule.scope.as_deref().unwrap_or("*"),
            names: &[],
        }
    }
}

impl<'a> From<&'a NamedRuleWithOperations> for Rule<'a> {
    fn from(rule: &'a NamedRuleWithOperations) -> Self {
        Self {
            operations: listed(&rule.operations),
            groups: listed(&rule.api_groups),
            versions: listed(&rule.api_versions),
            resources: listed(&rule.resources),
            scope: rule.scope.as_deref().unwrap_or("*"),
            names: listed(&rule.resource_names),
        }
    }
}

fn listed<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

impl Rule<'_> {
    pub fn covers(&self, target: &Target) -> bool {
        self.has_resource(target)
            && allows(self.versions, target.version)
            && self.has_operation(target.operation)
            && self.has_scope(target.namespaced)
            && (self.names.is_empty() || self.names.iter().any(|name| name == target.name))
    }

    /// Whether it has the target's group, resource and subresource.
    pub fn has_resource(&self, target: &Target) -> bool {
        self.has_group(target.group)
            && self.resources.iter().any(|entry| entry_covers(entry, target.resource, target.subresource))
    }

    pub fn has_group(&self, group: &str) -> bool {
        allows(self.groups, group)
    }

    pub fn has_operation(&self, operation: Operation) -> bool {
        allows(self.operations, operation.as_str())
    }

    pub fn has_scope(&self, namespaced: bool) -> bool {
        self.scope == "*" || self.scope == if namespaced { "Namespaced" } else { "Cluster" }
    }
}

fn allows(list: &[String], value: &str) -> bool {
    list.iter().any(|entry| entry == value || entry == "*")
}

/// Whether one entry of `resources` covers a resource: `pods/*` covers `pods` too, and `*` covers no
/// subresource.
pub fn entry_covers(entry: &str, resource: &str, subresource: &str) -> bool {
    let covers = |rest: &str| match rest.strip_prefix('/') {
        Some(wanted) => wanted == "*" || wanted == subresource,
        None => rest.is_empty() && subresource.is_empty(),
    };
    entry.strip_prefix(resource).is_some_and(covers) || entry.strip_prefix('*').is_some_and(covers)
}

/// The rule that covers a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cover<'a> {
    pub index: usize,
    /// Set if the rule covers the request only under another group or version.
    pub equivalent: Option<&'a Equivalent>,
}

/// The first rule that covers the request as it was made or, unless `match_policy` is `Exact`, the
/// first that covers an equivalent.
pub fn covering<'r, 'q, R>(
    rules: &'r [R],
    match_policy: Option<&str>,
    request: &'q Request,
) -> Option<Cover<'q>>
where
    Rule<'r>: From<&'r R>,
{
    let mut rules = rules.iter().map(Rule::from).enumerate();
    let exact = Target::of(request);
    if let Some((index, _)) = rules.clone().find(|(_, rule)| rule.covers(&exact)) {
        return Some(Cover { index, equivalent: None });
    }
    if match_policy == Some("Exact") {
        return None;
    }
    rules.find_map(|(index, rule)| {
        let mut equivalents = request.equivalents.iter();
        let equivalent = equivalents.find(|other| rule.covers(&Target::under(request, &other.resource)))?;
        Some(Cover { index, equivalent: Some(equivalent) })
    })
}

/// Whose labels a `namespaceSelector` sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamespaceSeen<'a> {
    /// A cluster-scoped object passes every namespace selector.
    Nothing,
    /// A Namespace's name and `metadata.labels`, from the request itself.
    Own(&'a str, &'a Value),
    /// The stored namespace of this name.
    Stored(&'a str),
}

pub fn namespace_seen(request: &Request) -> NamespaceSeen<'_> {
    if request.is_namespaced() {
        return NamespaceSeen::Stored(&request.namespace);
    }
    if !request.is_for_namespace() {
        return NamespaceSeen::Nothing;
    }
    // A deletion and a write to a subresource see the stored labels, which are the old object's.
    let written = request.subresource.is_empty() && request.operation != Operation::Delete;
    let object = if written || request.old_object.is_null() { &request.object } else { &request.old_object };
    NamespaceSeen::Own(
        object["metadata"]["name"].as_str().unwrap_or(&request.name),
        &object["metadata"]["labels"],
    )
}

/// Whether a `namespaceSelector` accepts the request, given the labels of the namespace that it is in.
pub fn namespace_selected(
    selector: &LabelSelector,
    request: &Request,
    labels: &(impl Labels + ?Sized),
) -> bool {
    match namespace_seen(request) {
        NamespaceSeen::Nothing => true,
        NamespaceSeen::Own(name, labels) => selector::matches(selector, &NamespaceLabels { name, labels }),
        NamespaceSeen::Stored(name) => selector::matches(selector, &NamespaceLabels { name, labels }),
    }
}

/// Whether an `objectSelector` accepts the new or the old object. The options of a CONNECT have no
/// metadata, so they fail every selector that is not empty, even a negative one.
pub fn object_selected(selector: &LabelSelector, request: &Request) -> bool {
    let selected = |object: &Value| {
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str().filter(|_| request.is_for_namespace()).unwrap_or_default();
        !object.is_null()
            && selector::matches(selector, &NamespaceLabels { name, labels: &metadata["labels"] })
    };
    selector::is_empty(selector)
        || request.operation != Operation::Connect
            && (selected(&request.object) || selected(&request.old_object))
}

/// Whether a CEL policy's `matchConstraints` accept the request. Without `resourceRules` they accept
/// nothing, since no webhook would send it.
pub fn constraints_match(
    constraints: &MatchResources,
    request: &Request,
    namespace_labels: &(impl Labels + ?Sized),
) -> bool {
    let covered = |rules| covering(listed(rules), constraints.match_policy.as_deref(), request).is_some();
    covered(&constraints.resource_rules)
        && !covered(&constraints.exclude_resource_rules)
        && constraints
            .namespace_selector
            .iter()
            .all(|wanted| namespace_selected(wanted, request, namespace_labels))
        && constraints.object_selector.iter().all(|wanted| object_selected(wanted, request))
}
