//! What is recorded of a plan, in Kyverno's forms: the request's status, events and reports. It is pure.
//!
//! Only writes and failures are recorded, so a replay records nothing. A record's name is a digest of what it
//! says, so a failure that recurs, or a second sidecar, adds no second one.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::admission::names::is_label_key;
use crate::catalog::split_api_version;
use crate::diagnostic::ObjectRef;
use crate::generate::ownership::{digest, label_value};
use crate::generate::{
    Action, Failure, Instance, Outcome, Plan, Policy, RuleResult, State, Step, Verb, label, resource_spec,
};

/// The API server's limit for an event's note.
const MAX_NOTE_BYTES: usize = 1024;
const MAX_STATUS_MESSAGE_BYTES: usize = 128 << 10;
const MAX_STATUS_RESOURCES: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records {
    /// The UpdateRequest's new status.
    pub status: Value,
    pub events: Vec<Value>,
    pub reports: Vec<Value>,
}

impl Records {
    /// What would be recorded if every write succeeded. `policies` lends events their uids.
    pub fn planned(plan: &Plan, policies: &[Arc<Policy>], now: Timestamp) -> Self {
        Self { status: status(plan, false), ..Scribe { policies, now, applied: false }.write(&plan.steps) }
    }

    /// What is recorded of a plan that was carried out.
    pub fn applied(plan: &Plan, policies: &[Arc<Policy>], now: Timestamp) -> Self {
        Self { status: status(plan, true), ..of_steps(&plan.steps, policies, now) }
    }
}

/// The events and reports of steps that were carried out.
pub(super) fn of_steps(steps: &[Step], policies: &[Arc<Policy>], now: Timestamp) -> Records {
    Scribe { policies, now, applied: true }.write(steps)
}

pub(super) fn status(plan: &Plan, applied: bool) -> Value {
    let stands = |action: &&Action| match action.verb {
        Verb::Create => action.applied || !applied,
        Verb::Update | Verb::Keep => true,
        Verb::Delete => false,
    };
    let resources =
        plan.actions().filter(stands).take(MAX_STATUS_RESOURCES).map(|action| resource_spec(&target(action)));
    let errors = plan.steps.iter().map(|step| &step.result).filter(|result| result.outcome == Outcome::Error);
    let errors: Vec<_> = errors.map(|result| format!("{}: {}", subject(result), result.message)).collect();
    let state = match plan.state() {
        State::Completed => "Completed",
        State::Failed => "Failed",
        State::Skipped => "Skip",
    };
    json!({
        "state": state,
        "message": cut(&errors.join("; "), MAX_STATUS_MESSAGE_BYTES),
        "generatedResources": resources.collect::<Vec<_>>(),
    })
}

/// Whether a step leaves a record. An admission that is not stored yet has not failed yet.
pub(super) fn is_notable(step: &Step) -> bool {
    has_failed(&step.result) || step.actions.iter().any(|action| action.applied)
}

fn has_failed(result: &RuleResult) -> bool {
    result.outcome == Outcome::Error && result.code != Failure::NOT_STORED_YET
}

/// What an event is about.
pub(super) struct Happening<'a> {
    pub regarding: &'a Instance,
    pub related: Option<&'a Instance>,
    /// `PolicyError` makes a warning.
    pub reason: &'a str,
    pub action: &'a str,
    pub note: String,
    /// Tells apart events that read the same.
    pub occasion: &'a str,
}

impl Happening<'_> {
    pub fn event(&self, now: Timestamp) -> Value {
        let Self { regarding, related, reason, action, note, occasion } = self;
        // The API server drops an event after an hour, and the same one may then be stored again.
        let identity = digest(format!("{regarding:?} {related:?} {note} {occasion}").as_bytes());
        let name = regarding
            .object
            .name
            .chars()
            .map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' });
        let name = format!("{}-{identity}", name.take(100).collect::<String>().to_ascii_lowercase());
        let namespace = Some(regarding.object.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        let mut event = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"namespace": namespace.unwrap_or("default"), "name": name.trim_start_matches('-')},
            "eventTime": format!("{now:.6}"),
            "reportingController": "kyverno-generate",
            "reportingInstance": "policyc",
            "type": if *reason == "PolicyError" { "Warning" } else { "Normal" },
            "reason": reason,
            "action": action,
            "regarding": resource_spec(regarding),
            "note": cut(note, MAX_NOTE_BYTES),
        });
        if let Some(related) = related.filter(|related| !related.object.kind.is_empty()) {
            event["related"] = resource_spec(related);
        }
        event
    }
}

struct Scribe<'a> {
    policies: &'a [Arc<Policy>],
    now: Timestamp,
    /// Whether the plan was carried out, so that a write which is not marked as applied was refused.
    applied: bool,
}

impl Scribe<'_> {
    fn write(&self, steps: &[Step]) -> Records {
        let mut records = Records::default();
        let mut by_rule = BTreeMap::<_, Vec<&Action>>::new();
        let mut by_trigger = BTreeMap::<_, Vec<&Step>>::new();
        for step in steps {
            let result = &step.result;
            records.events.extend(step.actions.iter().filter_map(|action| self.on_object(result, action)));
            records.events.extend(has_failed(result).then(|| self.on_failed_policy(result)));
            if self.writes(step).next().is_some() {
                by_rule.entry((&result.policy, result.rule.as_str())).or_default().extend(self.writes(step));
            }
            // A step that only deletes has no trigger left to report on.
            if has_failed(result) || self.writes(step).any(|action| action.verb != Verb::Delete) {
                by_trigger.entry(&result.trigger).or_default().push(step);
            }
        }
        records
            .events
            .extend(by_rule.iter().map(|((policy, rule), writes)| self.on_policy(policy, rule, writes)));
        let reported = by_trigger.iter().filter(|(trigger, _)| is_reported(trigger));
        records.reports = reported.map(|(trigger, steps)| self.report(trigger, steps)).collect();
        records
    }

    fn writes<'s>(&self, step: &'s Step) -> impl Iterator<Item = &'s Action> {
        step.actions.iter().filter(|action| action.verb != Verb::Keep && (action.applied || !self.applied))
    }

    fn policy(&self, reference: &ObjectRef) -> Instance {
        let known = self.policies.iter().find(|policy| policy.reference == *reference);
        Instance {
            object: reference.clone(),
            uid: known.map(|policy| policy.uid.clone()).unwrap_or_default(),
        }
    }

    fn on_object(&self, result: &RuleResult, action: &Action) -> Option<Value> {
        let (policy, what) = (rule_name(&result.policy, &result.rule), &action.target);
        let (reason, note) = match action.verb {
            _ if what.name.is_empty() => return None,
            Verb::Create | Verb::Update if action.applied || !self.applied => {
                let done = past(action.verb);
                (
                    "PolicyApplied",
                    format!("{done} {} {} as a result of applying policy {policy}", what.kind, what.name),
                )
            }
            Verb::Create | Verb::Update | Verb::Delete
                if self.applied && !action.applied && has_failed(result) =>
            {
                ("PolicyError", format!("policy {policy} error: {}", result.message))
            }
            _ => return None,
        };
        let occasion = if action.applied { version(action) } else { "" };
        let happening =
            Happening { regarding: &target(action), related: None, reason, action: "None", note, occasion };
        Some(happening.event(self.now))
    }

    fn on_failed_policy(&self, result: &RuleResult) -> Value {
        let happening = Happening {
            regarding: &self.policy(&result.policy),
            related: Some(&result.trigger),
            reason: "PolicyError",
            action: "None",
            note: format!("{} error: {}", subject(result), result.message),
            occasion: "",
        };
        happening.event(self.now)
    }

    /// One event for all of a rule's `writes`, or a pass over many triggers would bury the policy's others.
    fn on_policy(&self, policy: &ObjectRef, rule: &str, writes: &[&Action]) -> Value {
        let first = writes[0];
        let others =
            if writes.len() > 1 { format!(", and wrote {} more", writes.len() - 1) } else { String::new() };
        let done = past(first.verb).to_lowercase();
        let happening = Happening {
            regarding: &self.policy(policy),
            related: Some(&target(first)),
            reason: "PolicyApplied",
            action: if first.verb == Verb::Delete { "Resource Cleaned Up" } else { "Resource Generated" },
            note: format!("policy {} {done} {}{others}", rule_name(policy, rule), first.target),
            occasion: version(first),
        };
        happening.event(self.now)
    }

    fn report(&self, trigger: &Instance, steps: &[&Step]) -> Value {
        let ObjectRef { api_version, kind, namespace, name } = &trigger.object;
        let (group, version_of_kind) = split_api_version(api_version);
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": trigger.uid});
        let occasion: Vec<_> =
            steps.iter().map(|step| (&step.result, Vec::from_iter(self.writes(step).map(version)))).collect();
        let errors = steps.iter().filter(|step| has_failed(&step.result)).count();
        let mut report = json!({
            "apiVersion": "reports.kyverno.io/v1",
            "kind": if namespace.is_empty() { "ClusterEphemeralReport" } else { "EphemeralReport" },
            "metadata": {
                "name": format!("{}-{}", trigger.uid, digest(format!("{occasion:?}").as_bytes())),
                "ownerReferences": [owner],
                "labels": {
                    label::MANAGED_BY: "kyverno",
                    "audit.kyverno.io/source": "background-scan",
                    "audit.kyverno.io/resource.uid": trigger.uid,
                    "audit.kyverno.io/resource.group": label_value(group),
                    "audit.kyverno.io/resource.version": version_of_kind,
                    "audit.kyverno.io/resource.kind": kind,
                },
                "annotations": {"audit.kyverno.io/resource.namespace": namespace, "audit.kyverno.io/resource.name": name},
            },
            "spec": {
                "owner": owner,
                "summary": {"pass": steps.len() - errors, "fail": 0, "warn": 0, "error": errors, "skip": 0},
                "results": steps.iter().map(|step| self.report_result(step)).collect::<Vec<_>>(),
            },
        });
        if !namespace.is_empty() {
            report["metadata"]["namespace"] = namespace.as_str().into();
        }
        for key in steps.iter().map(|step| policy_label(&step.result.policy)).filter(|key| is_label_key(key))
        {
            report["metadata"]["labels"][key] = "".into();
        }
        report
    }

    fn report_result(&self, step: &Step) -> Value {
        let result = &step.result;
        let written =
            self.writes(step).filter(|action| action.verb != Verb::Delete).take(100).map(|action| {
                let ObjectRef { api_version, kind, namespace, name } = &action.target;
                let (group, version) = split_api_version(api_version);
                let place =
                    if namespace.is_empty() { String::new() } else { format!(" Namespace={namespace}") };
                format!("{group}/{version}, Kind={kind} Name={name}{place}")
            });
        let mut properties = result.properties.clone();
        properties.insert("generated-resources".into(), written.collect::<Vec<_>>().join("; "));
        properties.retain(|_, value| !value.is_empty());
        json!({
            "source": if result.policy.kind.ends_with("GeneratingPolicy") { "KyvernoGeneratingPolicy" } else { "kyverno" },
            "policy": policy_key(&result.policy),
            "rule": result.rule,
            "result": if has_failed(result) { "error" } else { "pass" },
            "message": cut(&result.message, MAX_NOTE_BYTES),
            "scored": true,
            "timestamp": {"seconds": self.now.as_second(), "nanos": 0},
            "properties": properties,
        })
    }
}

fn is_reported(Instance { object, uid }: &Instance) -> bool {
    let (group, _) = split_api_version(&object.api_version);
    let is_record =
        matches!((group, object.kind.as_str()), ("" | "events.k8s.io", "Event") | ("reports.kyverno.io", _));
    !is_record && !uid.is_empty() && !object.name.is_empty()
}

fn target(action: &Action) -> Instance {
    Instance {
        object: action.target.clone(),
        uid: action.live.as_ref().map(|live| live.uid.clone()).unwrap_or_default(),
    }
}

fn version(action: &Action) -> &str {
    action.live.as_ref().map_or("", |live| &live.resource_version)
}

fn past(verb: Verb) -> &'static str {
    match verb {
        Verb::Create => "Created",
        Verb::Update => "Updated",
        Verb::Delete => "Deleted",
        Verb::Keep => "Kept",
    }
}

fn policy_key(policy: &ObjectRef) -> String {
    if policy.namespace.is_empty() {
        policy.name.clone()
    } else {
        format!("{}/{}", policy.namespace, policy.name)
    }
}

fn policy_label(policy: &ObjectRef) -> String {
    let family = match policy.kind.as_str() {
        "ClusterPolicy" => "cpol",
        "Policy" => "pol",
        _ => "gpol",
    };
    format!("{family}.kyverno.io/{}", policy.name)
}

fn rule_name(policy: &ObjectRef, rule: &str) -> String {
    if rule.is_empty() { policy.name.clone() } else { format!("{}/{rule}", policy.name) }
}

/// The rule, and its trigger if it has one.
pub(super) fn subject(result: &RuleResult) -> String {
    let rule = rule_name(&result.policy, &result.rule);
    if result.trigger.object.kind.is_empty() {
        format!("policy {rule}")
    } else {
        format!("policy {rule} for {}", result.trigger.object)
    }
}

fn cut(text: &str, most: usize) -> String {
    if text.len() <= most {
        text.to_owned()
    } else {
        format!("{}...", &text[..text.floor_char_boundary(most - 3)])
    }
}
