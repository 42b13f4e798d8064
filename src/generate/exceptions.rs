//! PolicyExceptions of both groups. Each family's are listed once for a plan, when a rule first matches.

use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::{Value, json};

use super::access::Access;
use super::plan::{Failure, group_of, items, meta, text};
use super::policy::{Policy, Rule};
use super::reads::{Kind, Query};
use super::session::Session;
use super::trigger::Evaluation;
use super::{classic, generating};
use crate::diagnostic::ObjectRef;
use crate::expr::conditions::Conditions;
use crate::glob;
use crate::policy::filter::Match;
use crate::policy::matching::{Matcher, Verdict};

const KIND: &str = "PolicyException";
const CLASSIC_VERSION: &str = "kyverno.io/v2";
const CEL_VERSION: &str = "policies.kyverno.io/v1";

#[derive(Default)]
pub struct Exceptions {
    classic: OnceCell<Result<Vec<Exception>, Failure>>,
    cel: OnceCell<Result<Vec<Exception>, Failure>>,
}

struct Exception {
    object: Arc<Value>,
    /// A classic one's `match` and `conditions`; None if they cannot be read.
    compiled: OnceCell<Option<(Matcher, Conditions)>>,
}

pub enum Exemption {
    /// The rule is skipped, because of this exception.
    Whole(ObjectRef),
    /// The rule runs, and CEL sees this as `exceptions`.
    Allowances(Value),
}

pub fn is_exception(api_version: &str, kind: &str) -> bool {
    kind == KIND && [CLASSIC_VERSION, CEL_VERSION].map(group_of).contains(&group_of(api_version))
}

pub fn exemption(policy: &Policy, rule: &Rule, evaluation: Evaluation) -> Result<Exemption, Failure> {
    let session = evaluation.access.session;
    let (cell, api_version) = match policy.classic {
        true => (&session.exceptions.classic, CLASSIC_VERSION),
        false => (&session.exceptions.cel, CEL_VERSION),
    };
    let exceptions = cell.get_or_init(|| list(session, api_version)).as_ref().map_err(Failure::clone)?;
    if !policy.classic {
        return of_generating(exceptions, &policy.reference, evaluation);
    }
    for exception in exceptions.iter().filter(|exception| exception.names(policy, rule)) {
        if exception.covers(evaluation)? {
            return Ok(Exemption::Whole(ObjectRef::of(&exception.object)));
        }
    }
    Ok(Exemption::Allowances(Value::Null))
}

fn list(session: &Session, api_version: &str) -> Result<Vec<Exception>, Failure> {
    let served = session.in_any_version(api_version, KIND);
    let kind = served.map_or_else(|| Kind::new(api_version, KIND), Kind::served_by);
    let given = session.given_exceptions.iter().filter(|object| kind.holds(&ObjectRef::of(object)));
    let mut objects: Vec<_> = given.cloned().collect();
    let listed = session.each_page(&Query::all(kind, ""), |page| {
        objects.extend(page);
        Ok(true)
    });
    match listed {
        Err(failure) if failure.code != "unknown-kind" => Err(failure.within("PolicyExceptions")),
        _ => Ok(objects.into_iter().map(|object| Exception { object, compiled: OnceCell::new() }).collect()),
    }
}

impl Exception {
    fn names(&self, policy: &Policy, rule: &Rule) -> bool {
        let ObjectRef { namespace, name, .. } = &policy.reference;
        items(&self.object["spec"]["exceptions"]).iter().any(|entry| {
            let named = entry["policyName"].as_str().unwrap_or_default();
            let rules = items(&entry["ruleNames"]).iter().filter_map(Value::as_str);
            named.split_once('/').unwrap_or(("", named)) == (namespace, name)
                && rules.into_iter().any(|pattern| glob::matches(pattern, &rule.name))
        })
    }

    /// As in Kyverno, one that is malformed, or whose conditions fail to evaluate, exempts nothing.
    fn covers(&self, evaluation: Evaluation) -> Result<bool, Failure> {
        let spec = &self.object["spec"];
        let compiled = self.compiled.get_or_init(|| {
            let (matches, _) = Match::read(&spec["match"].to_string()).ok()?;
            let matcher = Matcher::of_exception(&matches);
            let understood = matcher.blocks().all(|block| !block.incomplete);
            let conditions = Conditions::compile(&spec["conditions"]).ok().filter(|_| understood)?;
            Some((matcher, conditions))
        });
        let Some((matcher, conditions)) = compiled else { return Ok(false) };
        let Evaluation { trigger, access: Access { session, .. }, .. } = evaluation;
        let namespace = classic::namespace_for(matcher, trigger, session)?;
        let mut candidate = trigger.candidate(session.catalog, namespace.as_deref());
        candidate.namespace_labels.get_or_insert(&Value::Null);
        Ok(matcher.verdict(&candidate) == Verdict::Yes && classic::holds_alone(conditions, evaluation))
    }
}

/// Whether some classic exception tests the requester's roles.
pub fn test_roles(session: &Session) -> bool {
    let exceptions = session.exceptions.classic.get_or_init(|| list(session, CLASSIC_VERSION));
    exceptions.iter().flatten().any(|exception| {
        let matches = &exception.object["spec"]["match"];
        let mut blocks = items(&matches["any"]).iter().chain(items(&matches["all"]));
        blocks.any(|block| !items(&block["roles"]).is_empty() || !items(&block["clusterRoles"]).is_empty())
    })
}

fn of_generating(
    all: &[Exception],
    policy: &ObjectRef,
    evaluation: Evaluation,
) -> Result<Exemption, Failure> {
    let (mut images, mut values, mut failure) = (Vec::new(), Vec::new(), None);
    for Exception { object, .. } in all {
        let spec = &object["spec"];
        let refers = |named: &Value| named["name"] == *policy.name && named["kind"] == *policy.kind;
        let expiry = spec["expiresAt"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        if !items(&spec["policyRefs"]).iter().any(refers)
            || expiry.is_some_and(|at| at <= evaluation.world.now())
        {
            continue;
        }
        let expressions = items(&spec["matchConditions"]).iter().map(|item| text(&item["expression"]));
        let (allowed_images, allowed_values) = (items(&spec["images"]), items(&spec["allowedValues"]));
        // Whoever may write an exception does not thereby gain the policy's reach.
        let namespace = Some(meta(object, "namespace")).filter(|name| !name.is_empty()).unwrap_or("default");
        let access = Access::new(evaluation.access.session, namespace);
        match generating::exception_applies(expressions, Evaluation { access: &access, ..evaluation }) {
            Ok(false) => {}
            Ok(true) if allowed_images.is_empty() && allowed_values.is_empty() => {
                return Ok(Exemption::Whole(ObjectRef::of(object)));
            }
            Ok(true) => {
                images.extend(allowed_images);
                values.extend(allowed_values);
            }
            Err(error) => failure = Some(error.within(ObjectRef::of(object))),
        }
    }
    failure.map_or_else(
        || Ok(Exemption::Allowances(json!({"allowedImages": images, "allowedValues": values}))),
        Err,
    )
}
