//! One request past all webhooks, in the API server's order: the mutating ones in turn, then the
//! validating ones at once. Every webhook is taken to allow the request and to leave it unchanged.

use std::borrow::Cow;

use serde_json::Value;

use super::conditions::Gaps;
use super::inventory::Surroundings;
use super::names::NAMESPACE_NAME_LABEL;
use super::route::{Outcome, Route, route};
use super::{Configuration, Equivalent, Operation, Request, Webhook};

/// Stands for the random end of a generated name.
const GENERATED_SUFFIX: &str = "xxxxx";

#[derive(Clone, Debug)]
pub struct Step<'a> {
    pub configuration: &'a Configuration,
    pub webhook: &'a Webhook,
    pub route: Route,
}

pub fn follow<'a>(
    configurations: &'a [Configuration],
    request: &Request,
    surroundings: &Surroundings,
    gaps: &Gaps,
) -> Vec<Step<'a>> {
    let mut ordered: Vec<&Configuration> = configurations.iter().collect();
    ordered.sort_by_key(|configuration| configuration.name());
    let labels = surroundings.namespaces.get(&request.namespace);
    let (request, gaps) = with_unserved_versions(request, gaps, surroundings);
    let mut steps = Vec::new();
    for mutating in [true, false] {
        let (request, gaps) = as_admitted(&request, &gaps, mutating);
        for &configuration in ordered.iter().filter(|it| it.is_mutating() == mutating) {
            let step =
                |webhook| Step { configuration, webhook, route: route(webhook, &request, labels, &gaps) };
            steps.extend(configuration.webhooks.iter().map(step));
        }
    }
    stop_at_denial(&mut steps);
    steps
}

/// A rule for a CRD's version that is no longer served still catches the others.
fn with_unserved_versions(request: &Request, gaps: &Gaps, surroundings: &Surroundings) -> (Request, Gaps) {
    let (mut request, mut gaps) = (request.clone(), gaps.clone());
    let Some(crd) = request.resource.crd_name() else { return (request, gaps) };
    let versions = surroundings.crd_versions.get(&crd);
    gaps.versions = versions.is_none() && !request.resource.group.ends_with(".k8s.io");
    // A served version is now listed twice, and its first entry counts.
    for version in versions.into_iter().flatten() {
        let mut other = Equivalent { resource: request.resource.clone(), kind: request.kind.clone() };
        other.resource.version.clone_from(version);
        if other.kind.group == other.resource.group {
            other.kind.version.clone_from(version);
        }
        request.equivalents.push(other);
    }
    (request, gaps)
}

/// The server labels a Namespace with its name before admission, and generates a name between the two phases.
fn as_admitted<'r>(request: &'r Request, gaps: &Gaps, mutating: bool) -> (Cow<'r, Request>, Gaps) {
    let (mut request, mut gaps) = (Cow::Borrowed(request), gaps.clone());
    if let Some(prefix) = request.object["metadata"]["generateName"].as_str()
        && request.operation == Operation::Create
        && request.name.is_empty()
        && !mutating
    {
        let name = format!("{prefix}{GENERATED_SUFFIX}");
        let request = request.to_mut();
        request.object["metadata"]["name"] = name.as_str().into();
        request.name = name;
        gaps.unknown.extend(["request.name", "object.metadata.name"]);
    }
    if request.is_for_namespace() && !request.name.is_empty() {
        let Request { object, old_object, name, .. } = request.to_mut();
        for metadata in
            [object, old_object].into_iter().filter_map(|it| it.get_mut("metadata")?.as_object_mut())
        {
            if let labels @ (Value::Null | Value::Object(_)) = metadata.entry("labels").or_insert(Value::Null)
            {
                labels[NAMESPACE_NAME_LABEL] = name.as_str().into();
            }
        }
    }
    (request, gaps)
}

/// A condition that refuses the request ends admission. The conditions of all validating webhooks are
/// evaluated before any of them is called.
fn stop_at_denial(steps: &mut [Step]) {
    let Some(denial) = steps.iter().position(|step| step.route.outcome == Outcome::Denied) else { return };
    let reason = format!("a matchCondition of {} refuses the request first", steps[denial].webhook.name);
    for (index, step) in steps.iter_mut().enumerate() {
        let is_too_late = index > denial || index < denial && !step.configuration.is_mutating();
        if is_too_late && step.route.outcome != Outcome::Skipped {
            step.route = Route { outcome: Outcome::Skipped, reason: reason.clone() };
        }
    }
}
