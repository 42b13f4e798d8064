//! A policy's `status`, in the form that Kyverno's CRDs define. Fields of other controllers are kept.

use serde_json::{Value, json};

use crate::compile::PolicyStatus;
use crate::diagnostic::Severity;
use crate::policy::classic::Rule;
use crate::policy::{Body, Family, Policy};

/// Well under the 32,768 characters that a condition allows.
const LONGEST_MESSAGE: usize = 2_000;

/// `None` for a policy that is ready, and otherwise why it is not.
pub fn fault(status: &PolicyStatus) -> Option<String> {
    if status.ready {
        return None;
    }
    // A policy with no error is not ready when none of its kinds resolves, which is a warning.
    let worst = status.diagnostics.iter().map(|it| it.severity).max().unwrap_or(Severity::Error);
    let causes =
        status.diagnostics.iter().filter(|it| it.severity == worst).map(|it| match it.field.as_str() {
            "" => it.message.clone(),
            field => format!("{field}: {}", it.message),
        });
    let message = format!("Not Ready: {}", causes.collect::<Vec<_>>().join("; "));
    Some(message.chars().take(LONGEST_MESSAGE).collect())
}

/// The status that `stored` should have. `now` is used only for a condition that changes.
pub fn desired(policy: &Policy, stored: &Value, autogen: Value, fault: Option<&str>, now: &str) -> Value {
    let mut status = object_or_empty(&stored["status"]);
    let condition = |kind: &str, when_ready: &str| {
        json!({
            "type": kind,
            "status": if fault.is_none() { "True" } else { "False" },
            "reason": if fault.is_none() { "Succeeded" } else { "Failed" },
            "message": fault.unwrap_or(when_ready),
            "observedGeneration": stored["metadata"]["generation"],
            "lastTransitionTime": now,
        })
    };
    match &policy.body {
        Body::Classic(classic) => {
            status["conditions"] = with_condition(&status["conditions"], condition("Ready", "Ready")).into();
            status["rulecount"] = rule_counts(&classic.rules);
        }
        Body::Cel(_) => {
            let mut summary = object_or_empty(&status["conditionStatus"]);
            let own = condition("WebhookConfigured", "Webhook configured.");
            let mut conditions = with_condition(&summary["conditions"], own);
            if !policy.webhook.admission && fault.is_none() {
                conditions.retain(|it| it["type"] != "WebhookConfigured");
            }
            summary["ready"] = conditions.iter().all(|it| it["status"] == "True").into();
            summary["conditions"] = conditions.into();
            status["conditionStatus"] = summary;
        }
    }
    if policy.kind.family != Family::Generating {
        status["autogen"] = autogen;
    }
    status
}

fn object_or_empty(value: &Value) -> Value {
    value.as_object().cloned().unwrap_or_default().into()
}

fn with_condition(conditions: &Value, mut condition: Value) -> Vec<Value> {
    let mut conditions = conditions.as_array().cloned().unwrap_or_default();
    match conditions.iter_mut().find(|it| it["type"] == condition["type"]) {
        Some(before) => {
            if before["status"] == condition["status"] {
                condition["lastTransitionTime"] = before["lastTransitionTime"].clone();
            }
            *before = condition;
        }
        None => conditions.push(condition),
    }
    conditions
}

fn rule_counts(rules: &[Rule]) -> Value {
    let own = || rules.iter().filter(|rule| !rule.name.starts_with("autogen-"));
    json!({
        "validate": own().filter(|rule| rule.actions.validates || rule.actions.verifies_manifests).count(),
        "mutate": own().filter(|rule| rule.actions.mutates || rule.actions.mutates_existing).count(),
        "generate": own().filter(|rule| rule.generate.is_some()).count(),
        "verifyimages": own().filter(|rule| rule.actions.verifies_images).count(),
    })
}
