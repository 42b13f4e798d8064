//! Risks in words: which request is blocked, what breaks, and the smallest fix.

use std::slice;
use std::sync::Arc;

use super::Judgement;
use super::remedy::Fix;
use super::risk::{Effect, Risk};
use crate::admission::Webhook;
use crate::admission::names::NAMESPACE_NAME_LABEL;
use crate::diagnostic::Diagnostic;

impl Risk {
    /// Which request is blocked, and what breaks.
    pub fn message(&self) -> String {
        describe(slice::from_ref(self))
    }
}

/// One finding for each resource of a row, worst first.
pub fn judge(webhook: &Webhook, risks: &[Risk]) -> Judgement {
    let mut matched: Vec<&String> = risks.iter().map(|risk| &risk.probe.resource_name).collect();
    matched.sort_unstable();
    matched.dedup();
    let alike = |a: &Risk, b: &Risk| {
        Arc::ptr_eq(&a.probe.row, &b.probe.row)
            && a.probe.resource_name == b.probe.resource_name
            && a.effect == b.effect
    };
    let mut findings = webhook.faults();
    findings.extend(risks.chunk_by(alike).filter_map(finding));
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    Judgement { matched: matched.into_iter().cloned().collect(), findings }
}

fn finding(risks: &[Risk]) -> Option<Diagnostic> {
    let first = risks.first()?;
    let rule = || format!("rules[{}]", first.rule);
    let (code, field) = match first.effect {
        Effect::Harmless => return None,
        Effect::Blocked => ("blocks-critical-request", rule()),
        Effect::Denied(_) => ("condition-denies-critical-request", "matchConditions".into()),
        Effect::Delayed(_) => ("delays-critical-request", "timeoutSeconds".into()),
        Effect::Queued { .. } => ("timeouts-add-up", "timeoutSeconds".into()),
    };
    let resource = first.target().entry();
    let fix = match Fix::of(first)? {
        Fix::ExemptNamespace => {
            let namespaces = distinct(risks.iter().map(|risk| risk.namespace.as_str())).join(", ");
            format!(
                "for {resource}, add {NAMESPACE_NAME_LABEL} NotIn [{namespaces}] to the namespaceSelector"
            )
        }
        Fix::ExemptObject => "exclude it by name in a matchCondition".into(),
        Fix::FailOpen(seconds) => format!("for {resource}, use failurePolicy Ignore and at most {seconds} s"),
        Fix::Shorten(seconds) => format!("for {resource}, lower timeoutSeconds to {seconds}"),
    };
    Some(Diagnostic::new(first.severity, code, format!("{}. Fix: {fix}", describe(risks))).at(field))
}

/// For risks of one resource and one effect.
fn describe(risks: &[Risk]) -> String {
    let Some(first) = risks.first() else { return String::new() };
    let operations = distinct(risks.iter().map(|risk| risk.target().operation.as_str())).join(" and ");
    let mut request = format!("{operations} of {}", first.target().entry());
    if !first.name.is_empty() {
        request += &format!(" named {}", distinct(risks.iter().map(|risk| risk.name.as_str())).join(" or "));
    }
    if !first.namespace.is_empty() {
        let places = distinct(risks.iter().map(|risk| (risk.namespace.as_str(), risk.is_own_namespace)));
        let place =
            |(name, own): (&str, bool)| if own { format!("{name} (the webhook's own)") } else { name.into() };
        request += if first.probe.request.is_for_namespace() { " named " } else { " in " };
        request += &places.into_iter().map(place).collect::<Vec<String>>().join(" or ");
    }
    let row = &first.probe.row;
    let mut message = match &first.effect {
        Effect::Harmless => return format!("{request} goes through while the webhook is down"),
        Effect::Blocked => format!("while the webhook is down, {request} is refused: {}", row.breaks),
        Effect::Denied(cause) => format!("{request} is always refused, because {cause}: {}", row.breaks),
        Effect::Delayed(seconds) => {
            format!(
                "while the webhook hangs, {request} waits {seconds} s; if that is too long, {}",
                row.breaks
            )
        }
        Effect::Queued { total, .. } => format!(
            "while several mutating webhooks hang, {request} waits {total} s for them in turn; if that is too long, {}",
            row.breaks
        ),
    };
    if let Some((risk, doubt)) = risks.iter().find_map(|risk| Some((risk, risk.doubt.as_ref()?))) {
        let everywhere = risks.iter().all(|risk| risk.doubt.is_some());
        let scope = if everywhere || risk.namespace.is_empty() {
            String::new()
        } else {
            format!(" for {}", risk.namespace)
        };
        message += &format!(". Not certain{scope}: {doubt}");
    }
    message
}

/// In order of first appearance; there are only a few.
fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}
