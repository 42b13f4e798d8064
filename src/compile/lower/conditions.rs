//! Which of a policy's `matchConditions` the API server gets, and in what form.
//!
//! One condition that it refuses freezes the whole configuration, and one that fails denies the
//! request under `Fail`. Leaving a condition out only routes more.

use super::Job;
use crate::admission::names;
use crate::compile::options::{MAX_CONDITIONS, Narrowing};
use crate::compile::target::Place;
use crate::diagnostic::Diagnostic;
use crate::expr::cel::rewrite;
use crate::policy::controllers::Template;
use crate::policy::{Body, CelPolicy, Condition, FailurePolicy, Family};

/// So that no one policy can fill a configuration, or make every write of it slow.
pub const MAX_CONDITION_BYTES: usize = 32 << 10;
/// No rewriting brings a condition of this size near the limits on length and depth.
const SHORT_CONDITION_BYTES: usize = 160;

/// Whether the conditions call for a lane of the policy's own, and the names and expressions.
pub fn hand_over(job: &mut Job<'_, '_>) -> (bool, Vec<(String, String)>) {
    let policy = job.policy;
    let written = &policy.webhook.conditions;
    if written.is_empty() {
        return (false, Vec::new());
    }
    let room = MAX_CONDITIONS - job.context.conditions().count();
    let (mut count, mut bytes) = (0, 0);
    let mut prepare = |condition: &Condition| {
        if count >= room || bytes + condition.expression.len() > MAX_CONDITION_BYTES {
            return Err(format!(
                "a webhook takes at most {room} conditions of {MAX_CONDITION_BYTES} bytes together"
            ));
        }
        let expression = prepared(job, &condition.expression)?;
        (count, bytes) = (count + 1, bytes + expression.len());
        Ok(expression)
    };
    let mut verdicts: Vec<Result<String, String>> = written.iter().map(&mut prepare).collect();

    let refused = || written.iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_err());
    let any_refused = refused().next().is_some();
    let is_cel = matches!(policy.body, Body::Cel(_));
    let as_kyverno = is_cel && job.context.options.narrowing == Narrowing::Kyverno;
    let all_compile = refused().all(|(condition, _)| condition.expression.contains("namespaceObject"));
    let fails_closed = policy.webhook.failure_policy == FailurePolicy::Fail;
    for (condition, verdict) in written.iter().zip(&mut verdicts).filter(|(_, verdict)| verdict.is_ok()) {
        if as_kyverno && !all_compile {
            *verdict = Err("Kyverno hands over all of a policy's conditions or none".to_owned());
        } else if any_refused && fails_closed && may_rely_on_another(&condition.expression) {
            *verdict =
                Err("without the condition that is left out, it could fail and deny the request".to_owned());
        }
    }

    let mut handed: Vec<(String, String)> = Vec::new();
    for (index, (condition, verdict)) in written.iter().zip(verdicts).enumerate() {
        match verdict {
            Ok(expression) => {
                let mut taken = job.context.conditions().map(|it| it.0).chain(handed.iter().map(|it| &it.0));
                let is_usable = names::is_label_key(&condition.name)
                    && !condition.name.starts_with("policyc/")
                    && !taken.any(|name| *name == condition.name);
                let name =
                    if is_usable { condition.name.clone() } else { format!("policyc/condition-{index}") };
                handed.push((name, expression));
            }
            Err(reason) => {
                let message =
                    format!("the webhook is called whether or not {:?} holds: {reason}", condition.name);
                job.report(
                    Diagnostic::warning("condition-left-out", message)
                        .at(format!("{}.expression", condition.field)),
                );
            }
        }
    }
    // Kyverno serves a classic policy with conditions only at its own path.
    (!is_cel || !handed.is_empty() || (as_kyverno && all_compile), handed)
}

/// The condition as the API server must have it, or why it cannot.
fn prepared(job: &Job<'_, '_>, written: &str) -> Result<String, String> {
    let check =
        |expression: &str| job.context.check_condition(expression).map_err(|refusal| refusal.to_string());
    check(written)?;
    // A classic policy's conditions are written for the API server, and only it evaluates them.
    let Body::Cel(cel) = &job.policy.body else { return Ok(written.to_owned()) };
    let family = job.policy.kind.family;
    let mut expression = for_each_kind(cel, family, written);
    for field in absent_fields(job) {
        let is_guarded = written.contains(&format!("has(request.{field})"));
        if !is_guarded && reads(written, &format!("request.{field}")) {
            expression = format!("!has(request.{field}) || {}", enclosed(&expression));
        }
    }
    if family == Family::Generating && written.contains("oldObject") {
        return Err(
            "oldObject is null on CREATE for the API server, and not for a generating policy".to_owned()
        );
    }
    if family == Family::Generating && cel.synchronize {
        // A trigger that stops matching must still be seen.
        expression = format!("request.operation != 'CREATE' || {}", enclosed(&expression));
    }
    if expression != written && !stays_accepted(written) {
        check(&expression)?;
    }
    Ok(expression)
}

/// Whether the changes above surely keep an accepted condition accepted, so that its longer form need not
/// be parsed. Selecting further fields of an untyped object changes no type. Selecting them optionally may,
/// and so may a macro that takes an object's name, which it cannot do without a comma.
fn stays_accepted(written: &str) -> bool {
    written.len() <= SHORT_CONDITION_BYTES && !written.contains([',', '?'])
}

/// One condition for Pods and their controllers, so that its name and the count stay as written.
/// It tests `request.kind`, because `object` is null on DELETE.
fn for_each_kind(cel: &CelPolicy, family: Family, written: &str) -> String {
    if cel.pod_controllers(family).is_empty() {
        return written.to_owned();
    }
    let rewrite =
        if family == Family::Mutating { rewrite::for_controller_mutation } else { rewrite::for_controller };
    let [default, cron_job] = [Template::Default, Template::CronJob].map(|it| rewrite(written, it.path()));
    if default == written {
        return default;
    }
    let [pod, cron_job, default] = [written, &cron_job, &default].map(enclosed);
    format!("request.kind.kind == 'Pod' ? {pod} : request.kind.kind == 'CronJob' ? {cron_job} : {default}")
}

/// The fields of `request` that the policy reads as empty where the API server leaves them out, so
/// that reading them would be an error.
fn absent_fields(job: &Job<'_, '_>) -> Vec<&'static str> {
    let catalog = &job.context.catalog;
    let is_namespaced = job.demands.iter().flatten().map(|it| &it.target).all(|it| {
        it.place() == Place::Namespaced
            || catalog
                .by_resource(&it.group, &it.version, &it.resource, "")
                .is_some_and(|served| served.namespaced)
    });
    ["name", "subResource"].into_iter().chain((!is_namespaced).then_some("namespace")).collect()
}

fn enclosed(expression: &str) -> String {
    // A comment at the end would swallow the bracket.
    if expression.contains("//") { format!("({expression}\n)") } else { format!("({expression})") }
}

fn reads(expression: &str, path: &str) -> bool {
    let continues = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    expression.match_indices(path).any(|(at, _)| !continues(&expression[at + path.len()..]))
}

/// Whether a condition reads a field that may be absent, with no test of its own. A false condition
/// hides the others' errors, so its author may have relied on one that the API server will not get.
fn may_rely_on_another(expression: &str) -> bool {
    let tests_for_itself = ["has(", ".?", "[?"].iter().any(|test| expression.contains(test));
    let is_always_there =
        |rest: &str| ["kind", "apiVersion", "metadata.name"].iter().any(|it| rest.starts_with(it));
    let mut reads = expression.match_indices("bject.").map(|(at, found)| &expression[at + found.len()..]);
    !tests_for_itself && !reads.all(is_always_there)
}
