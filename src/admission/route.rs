//! One webhook against one request: does the API server call it, and what decided?

use serde::Serialize;

use super::conditions::{Conditions, Decision, Gaps};
use super::inventory::LabelMap;
use super::names::NAMESPACE_NAME_LABEL;
use super::rule::{self, Cover, NamespaceSeen, Rule, Target};
use super::selector::{self, LabelSelector, Labels, NamespaceLabels, Term};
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
    if request.kind.group == "admissionregistration.k8s.io" {
        return Err("the API server sends admission's own configuration to no webhook".into());
    }
    let cover = rule::covering(&webhook.rules, webhook.match_policy.as_deref(), request);
    let cover = cover.ok_or_else(|| why_uncovered(webhook, request))?;
    let mut doubts = Vec::new();
    if let Some(wanted) = &webhook.namespace_selector {
        doubts.extend(pass_namespace(wanted, request, labels)?);
    }
    if let Some(wanted) = webhook.object_selector.as_ref().filter(|it| !rule::object_selected(it, request)) {
        return Err(why_unselected(wanted, request));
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
            (Outcome::Uncertain, why_covered(webhook, cover, request))
        }
    };
    Ok(match doubts.is_empty() {
        true => Route { outcome, reason },
        false => Route { outcome: Outcome::Uncertain, reason: format!("{}; {reason}", doubts.join("; ")) },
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

/// Names the rule that comes nearest, if one has the resource.
fn why_uncovered(webhook: &Webhook, request: &Request) -> String {
    let target = Target::of(request);
    let entry = target.entry();
    if let Some(cover) = rule::covering(&webhook.rules, None, request) {
        return format!(
            "rules[{}] has {entry} only in another version, and matchPolicy is Exact",
            cover.index
        );
    }
    let mut rules = webhook.rules.iter().map(Rule::from).enumerate();
    let Some((index, rule)) = rules.find(|(_, rule)| rule.has_resource(&target)) else {
        return format!("no rule has {entry}");
    };
    if !rule.has_operation(target.operation) {
        format!("rules[{index}] has {entry} only for {}", rule.operations.join(", "))
    } else if !rule.has_scope(target.namespaced) {
        format!("rules[{index}] has {entry} only with scope {}", rule.scope)
    } else {
        format!("rules[{index}] has {entry} only in version {}", rule.versions.join(", "))
    }
}

fn why_unselected(wanted: &LabelSelector, request: &Request) -> String {
    if request.operation == Operation::Connect {
        return "a CONNECT has no labels, so no objectSelector accepts it".into();
    }
    let labels = &request.subject()["metadata"]["labels"];
    let term = selector::terms(wanted).find(|term| !term.accepts(labels.label(term.key)));
    let term = term.map_or_else(|| selector::format(wanted), brief);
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
