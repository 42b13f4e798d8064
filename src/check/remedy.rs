//! The narrowest change after which a webhook harms no critical request.
//!
//! Each operation on each resource gets its own relief: exempt namespaces, exempt objects, failing open,
//! or a shorter timeout. The webhook is then split into one part for each relief, so that whatever
//! needs none stays as strict as it was. Exemptions go by name, which no user can change. A wildcard
//! rule cannot be split without losing the resources of the future, so it gets a matchCondition instead.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::admissionregistration::v1::{MatchCondition, RuleWithOperations};
use serde_json::json;

use super::risk::{Effect, Risk};
use super::split::{self, Need};
use crate::admission::names::{NAMESPACE_NAME_LABEL, is_dns_label, is_dns_subdomain};
use crate::admission::{Configuration, Operation, Webhook, selector};

/// The API server's limit for one webhook.
const MAX_CONDITIONS: usize = 64;
const CONDITION_NAME: &str = "spare-critical-requests";

/// The smallest change that removes one risk.
pub enum Fix {
    ExemptNamespace,
    ExemptObject,
    /// With at most this timeout.
    FailOpen(i32),
    Shorten(i32),
}

impl Fix {
    pub fn of(risk: &Risk) -> Option<Self> {
        let patience = risk.probe.row.patience;
        Some(match risk.effect {
            Effect::Harmless => return None,
            Effect::Delayed(_) => Self::Shorten(patience),
            Effect::Queued { share, .. } => Self::Shorten(share),
            _ if !risk.name.is_empty() => Self::ExemptObject,
            _ if is_dns_label(&risk.namespace) => Self::ExemptNamespace,
            _ => Self::FailOpen(patience),
        })
    }
}

/// How one part differs from the original webhook. The default is no difference.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Relief {
    fail_open: bool,
    timeout: Option<i32>,
    namespaces: BTreeSet<String>,
    /// By namespace and name.
    objects: BTreeSet<(String, String)>,
}

impl Relief {
    fn add(&mut self, fix: &Fix, risk: &Risk, timeout: i32) {
        match *fix {
            Fix::ExemptNamespace => drop(self.namespaces.insert(risk.namespace.clone())),
            Fix::ExemptObject => drop(self.objects.insert((risk.namespace.clone(), risk.name.clone()))),
            Fix::FailOpen(seconds) | Fix::Shorten(seconds) => {
                self.fail_open |= matches!(fix, Fix::FailOpen(_));
                self.timeout = Some(seconds.min(self.timeout.unwrap_or(timeout))).filter(|&it| it < timeout);
            }
        }
        if self.fail_open {
            (self.namespaces, self.objects) = Default::default();
        }
    }

    /// Whether it changes what no condition can.
    pub fn needs_own_webhook(&self) -> bool {
        self.fail_open || self.timeout.is_some()
    }

    /// The CEL for "this relief spares the request", given its resource and operation.
    fn spares(&self) -> Option<String> {
        let namespace = r#"(has(request.namespace) ? request.namespace : "")"#;
        let mut cases = Vec::new();
        if !self.namespaces.is_empty() {
            cases.push(format!("{namespace} in {}", json!(self.namespaces)));
        }
        if !self.objects.is_empty() {
            let names: Vec<_> =
                self.objects.iter().map(|(namespace, name)| format!("{namespace}/{name}")).collect();
            cases.push(format!(
                r#"has(request.name) && {namespace} + "/" + request.name in {}"#,
                json!(names)
            ));
        }
        (!cases.is_empty()).then(|| cases.join(" || "))
    }
}

/// Mends the configuration's webhooks, given the risks of each, and says whether any changed.
pub fn mend(configuration: &mut Configuration, risks: &[Vec<Risk>]) -> bool {
    if risks.iter().flatten().all(|risk| risk.effect == Effect::Harmless) {
        return false;
    }
    let mut taken: BTreeSet<String> = configuration.webhooks.iter().map(|it| it.name.clone()).collect();
    let webhooks = std::mem::take(&mut configuration.webhooks).into_iter().zip(risks);
    configuration.webhooks =
        webhooks.flat_map(|(webhook, risks)| parts(webhook, risks, &mut taken)).collect();
    true
}

fn parts(mut webhook: Webhook, risks: &[Risk], taken: &mut BTreeSet<String>) -> Vec<Webhook> {
    let needs = needs(&webhook, risks);
    if needs.is_empty() {
        return vec![webhook];
    }
    let split = split::rules(&std::mem::take(&mut webhook.rules), &needs);
    let mut parts = Vec::new();
    for (relief, rules) in split.parts {
        let mut part = relieved(&webhook, &relief, rules);
        if relief == Relief::default() && !split.under_wildcard.is_empty() {
            add_condition(&mut part, carve_out(&split.under_wildcard));
        }
        if !parts.is_empty() {
            part.name = part_name(&webhook.name, &relief, taken);
        }
        parts.push(part);
    }
    parts
}

fn needs<'r>(webhook: &Webhook, risks: &'r [Risk]) -> Vec<Need<'r>> {
    let mut needs: BTreeMap<_, Need> = BTreeMap::new();
    for (risk, fix) in risks.iter().filter_map(|risk| Some((risk, Fix::of(risk)?))) {
        let target = risk.target();
        let need = needs.entry((target.group, target.resource, target.subresource, target.operation));
        let need = need.or_insert_with(|| Need { probe: &risk.probe, relief: Relief::default() });
        need.relief.add(&fix, risk, webhook.timeout());
    }
    needs.into_values().collect()
}

fn relieved(webhook: &Webhook, relief: &Relief, rules: Vec<RuleWithOperations>) -> Webhook {
    let mut part =
        Webhook { rules, timeout_seconds: relief.timeout.or(webhook.timeout_seconds), ..webhook.clone() };
    if relief.fail_open {
        part.failure_policy = Some("Ignore".into());
    }
    if !relief.namespaces.is_empty() {
        let terms = part.namespace_selector.get_or_insert_default().match_expressions.get_or_insert_default();
        match terms.iter_mut().find(|term| term.key == NAMESPACE_NAME_LABEL && term.operator == "NotIn") {
            Some(term) => term.values.get_or_insert_default().extend(relief.namespaces.iter().cloned()),
            None => terms.push(selector::requirement(NAMESPACE_NAME_LABEL, "NotIn", &relief.namespaces)),
        }
    }
    if let Some(spared) = (Relief { objects: relief.objects.clone(), ..Relief::default() }).spares() {
        add_condition(&mut part, format!("!({spared})"));
    }
    part
}

/// The CEL for "the request has none of these needs".
fn carve_out(needs: &[&Need]) -> String {
    let mut operations: BTreeMap<_, Vec<Operation>> = BTreeMap::new();
    for Need { probe, relief } in needs {
        let resource = format!("{}/{}", probe.request.resource.group, split::entry(probe));
        operations.entry((relief.spares(), resource)).or_default().push(probe.request.operation);
    }
    let mut resources: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for ((spared, resource), operations) in operations {
        resources.entry((spared, operations)).or_default().push(resource);
    }
    let resource = r#"request.resource.group + "/" + request.resource.resource + (has(request.subResource) ? "/" + request.subResource : "")"#;
    let clauses = resources.into_iter().map(|((spared, operations), resources)| {
        let spared = spared.map(|spared| format!("\n  && ({spared})")).unwrap_or_default();
        format!(
            "!(request.operation in {}\n  && {resource}\n    in {}{spared})",
            json!(operations),
            json!(resources)
        )
    });
    clauses.collect::<Vec<_>>().join("\n&& ")
}

fn add_condition(webhook: &mut Webhook, expression: String) {
    let conditions = &mut webhook.match_conditions;
    let is_full = conditions.len() >= MAX_CONDITIONS;
    match conditions.iter_mut().find(|condition| condition.name == CONDITION_NAME || is_full) {
        Some(condition) => condition.expression = format!("({}\n) && {expression}", condition.expression),
        None => conditions.push(MatchCondition { name: CONDITION_NAME.into(), expression }),
    }
}

fn part_name(name: &str, relief: &Relief, taken: &mut BTreeSet<String>) -> String {
    let tag = match relief {
        Relief { fail_open: true, .. } => "fail-open",
        Relief { timeout: Some(_), .. } => "short-timeout",
        _ => "spare-system",
    };
    // The longest names leave no room for a prefix.
    let stem = if is_dns_subdomain(&format!("{tag}-99999.{name}")) { name } else { "split.webhook" };
    let mut candidate = format!("{tag}.{stem}");
    let mut number = 1;
    while !taken.insert(candidate.clone()) {
        number += 1;
        candidate = format!("{tag}-{number}.{stem}");
    }
    candidate
}
