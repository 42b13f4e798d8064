//! One webhook against one request: does the API server call it, and what decided?

use serde::Serialize;

use super::conditions::{Conditions, Decision, Gaps};
use super::inventory::LabelMap;
use super::names::NAMESPACE_NAME_LABEL;
use super::rule::{self, Cover, NamespaceSeen, Rule, Target};
use super::selector::{self, LabelSelector, NamespaceLabels, Term};
use super::{Operation, Request, Webhook};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Reached,
    Skipped,
    /// The request is refused without a call: a condition failed under `failurePolicy: Fail`.
    Denied,
    /// It depends on something that is not known.
    Uncertain,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Route {
    pub outcome: Outcome,
    pub reason: String,
}

/// `namespace_labels` are those of the namespace that the request is in, if they are known.
pub fn route(
    webhook: &Webhook,
    request: &Request,
    namespace_labels: Option<&LabelMap>,
    gaps: &Gaps,
) -> Route {
    follow(webhook, request, namespace_labels, gaps)
        .unwrap_or_else(|reason| Route { outcome: Outcome::Skipped, reason })
}

/// The error is the reason for a skip.
fn follow(
    webhook: &Webhook,
    request: &Request,
    labels: Option<&LabelMap>,
    gaps: &Gaps,
) -> Result<Route, String> {
    if request.resource.group == "admissionregistration.k8s.io" {
        return Err("the API server sends admission's own configuration to no webhook".into());
    }
    let mut doubts = Vec::new();
    let cover = match rule::covering(&webhook.rules, webhook.match_policy.as_deref(), request) {
        Some(cover) => cover,
        None => {
            let (index, miss) = nearest_rule(webhook, request);
            let reason = why_uncovered(webhook, request, index, miss);
            if miss != Miss::Version || !gaps.versions || webhook.match_policy.as_deref() == Some("Exact") {
                return Err(reason);
            }
            doubts.push(format!("{reason}, which counts if the CRD has it without serving it"));
            Cover { index, equivalent: None }
        }
    };
    if let Some(wanted) = &webhook.namespace_selector {
        doubts.extend(pass_namespace(wanted, request, labels)?);
    }
    if let Some(wanted) = webhook.object_selector.as_ref().filter(|it| !rule::object_selected(it, request)) {
        let refusal = why_unselected(wanted, request);
        if !gaps.unknown.contains(&"oldObject") {
            return Err(refusal);
        }
        doubts.push(format!("{refusal}, but the old object's labels count too and are not known"));
    }
    let (outcome, reason) = match Conditions::of(webhook).decide(request, cover.equivalent, gaps) {
        Decision::Hold => (Outcome::Reached, why_covered(webhook, cover, request)),
        Decision::False(name) => return Err(format!("matchCondition {name} is false")),
        Decision::Failed(name, cause) if webhook.fails_open() => {
            return Err(format!(
                "matchCondition {name} fails, which failurePolicy Ignore passes over: {cause}"
            ));
        }
        Decision::Failed(name, cause) => {
            (Outcome::Denied, format!("matchCondition {name} fails, so the request is refused: {cause}"))
        }
        Decision::Unknown(name, cause) => {
            doubts.push(format!("matchCondition {name} cannot be decided: {cause}"));
            (Outcome::Uncertain, String::new())
        }
    };
    Ok(match doubts.is_empty() {
        true => Route { outcome, reason },
        false => {
            doubts.extend((outcome == Outcome::Denied).then_some(reason));
            Route { outcome: Outcome::Uncertain, reason: doubts.join("; ") }
        }
    })
}

/// Passes with a doubt if the selector reads labels that are not known.
fn pass_namespace(
    wanted: &LabelSelector,
    request: &Request,
    labels: Option<&LabelMap>,
) -> Result<Option<String>, String> {
    let refuse = |name: &str, term: Option<Term>| match term {
        Some(term) => Err(format!("namespaceSelector wants {}, unlike namespace {name}", brief(term))),
        None => Ok(None),
    };
    match (rule::namespace_seen(request), labels) {
        (NamespaceSeen::Nothing, _) => Ok(None),
        (NamespaceSeen::Own(name, labels), _) => {
            refuse(name, selector::failing_term(wanted, &NamespaceLabels { name, labels }))
        }
        (NamespaceSeen::Stored(name), Some(labels)) => {
            refuse(name, selector::failing_term(wanted, &NamespaceLabels { name, labels }))
        }
        (NamespaceSeen::Stored(name), None) => {
            let by_name = |term: &Term| term.key == NAMESPACE_NAME_LABEL;
            refuse(name, selector::terms(wanted).filter(by_name).find(|term| !term.accepts(Some(name))))?;
            Ok(selector::terms(wanted).find(|term| !by_name(term)).map(|term| {
                format!(
                    "namespaceSelector wants {}, and the labels of namespace {name} are not known",
                    brief(term)
                )
            }))
        }
    }
}

fn why_covered(webhook: &Webhook, cover: Cover, request: &Request) -> String {
    let mut reason =
        format!("rules[{}] covers {} {}", cover.index, request.operation, Target::of(request).entry());
    if let Some(equivalent) = cover.equivalent {
        reason += &format!(" as {} (matchPolicy Equivalent)", equivalent.kind.api_version());
    }
    if !webhook.match_conditions.is_empty() {
        reason += " and no matchCondition is false";
    }
    reason
}

/// The first thing that a rule lacks; a later one is a nearer miss.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    Resource,
    Operation,
    Scope,
    Version,
}

/// For a request that no rule covers.
fn nearest_rule(webhook: &Webhook, request: &Request) -> (usize, Miss) {
    let target = Target::of(request);
    let miss = |rule: Rule| match rule {
        _ if !rule.has_resource(&target) => Miss::Resource,
        _ if !rule.has_operation(target.operation) => Miss::Operation,
        _ if !rule.has_scope(target.namespaced) => Miss::Scope,
        _ => Miss::Version,
    };
    let misses = webhook.rules.iter().map(Rule::from).map(miss).enumerate();
    misses.rev().max_by_key(|(_, miss)| *miss).unwrap_or((0, Miss::Resource))
}

fn why_uncovered(webhook: &Webhook, request: &Request, index: usize, miss: Miss) -> String {
    let entry = Target::of(request).entry();
    if let Some(cover) = rule::covering(&webhook.rules, None, request) {
        return format!(
            "rules[{}] has {entry} only in another version, and matchPolicy is Exact",
            cover.index
        );
    }
    let only = match (webhook.rules.get(index).map(Rule::from), miss) {
        (None, _) | (_, Miss::Resource) => return format!("no rule has {entry}"),
        (Some(rule), Miss::Operation) => format!("for {}", rule.operations.join(", ")),
        (Some(rule), Miss::Scope) => format!("with scope {}", rule.scope),
        (Some(rule), Miss::Version) => format!("in version {}", rule.versions.join(", ")),
    };
    format!("rules[{index}] has {entry} only {only}")
}

fn why_unselected(wanted: &LabelSelector, request: &Request) -> String {
    if request.operation == Operation::Connect {
        return "a CONNECT has no labels, so no objectSelector accepts it".into();
    }
    let labels = &request.subject()["metadata"]["labels"];
    let term = selector::failing_term(wanted, labels).map_or_else(|| selector::format(wanted), brief);
    format!("objectSelector wants {term}, unlike this {}", request.kind.kind)
}

/// A term may list thousands of namespaces.
fn brief(term: Term) -> String {
    const SHOWN: usize = 4;
    match term.values.split_at_checked(SHOWN) {
        Some((values, more)) if more.len() > 1 => {
            format!("{} or {} more", Term { values, ..term }, more.len())
        }
        _ => term.to_string(),
    }
}
