//! A policy as the API server would store it, and what is derived from it for Pod controllers.
//!
//! The policy stays JSON throughout, so that what this crate does not know is kept. Each step edits it
//! and records the edit; the record is the patch.

mod cel_kinds;
mod classic;
mod edit;
mod retired;
mod review;
mod rewrite;
mod schema;

use serde_json::{Value, json};

use super::{Body, Policy};
use crate::manifest;
pub use edit::Change;
use edit::{Changes, Place};
pub use review::{NotAReview, Reviewed, review};

/// Derived rules, the patch and the record of changes take some fifteen times as much again.
const MAX_POLICY_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Also writes the derived rules into `spec.rules`, for engines that do not derive them.
    pub inline_autogen: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Defaulted {
    /// The policy with the changes made.
    pub object: Value,
    pub changes: Vec<Change>,
    /// The value of `status.autogen`.
    pub autogen: Value,
}

impl Defaulted {
    /// The JSON Patch that makes the changes.
    pub fn patch(&self) -> Value {
        self.changes.iter().flat_map(|change| &change.operations).cloned().collect()
    }

    pub fn messages(&self) -> Vec<String> {
        self.changes.iter().map(Change::to_string).collect()
    }
}

/// A policy so far from its schema that no patch can be right.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Unreadable {
    pub field: String,
    pub problem: String,
}

/// Refuses a policy, which was read from `json`, that is too large for [`apply`] and [`autogen`].
pub fn check_size(policy: &Policy, json: &str) -> Result<(), Unreadable> {
    let copied = if let Body::Classic(body) = &policy.body { classic::copied_bytes(body) } else { 0 };
    if manifest::weight(json) + copied <= MAX_POLICY_BYTES {
        return Ok(());
    }
    let problem =
        format!("in memory, the policy passes the limit of {} MiB for defaults", MAX_POLICY_BYTES >> 20);
    Err(Unreadable { field: "spec".into(), problem })
}

/// Fills in the defaults of `object`, which `policy` was read from.
pub fn apply(policy: &Policy, mut object: Value, options: Options) -> Result<Defaulted, Unreadable> {
    let unreadable = |field: &str, problem: &str| Unreadable { field: field.into(), problem: problem.into() };
    let is_classic = matches!(policy.body, Body::Classic(_));
    let spec = object.get_mut("spec").filter(|spec| spec.is_object());
    let spec = spec.ok_or_else(|| unreadable("spec", "expected an object"))?;
    if is_classic && !spec["rules"].is_array() && !spec["rules"].is_null() {
        return Err(unreadable("spec.rules", "expected a list"));
    }

    let (mut changes, place) = (Changes::default(), Place::Root.key("spec"));
    if is_classic {
        retired::convert(spec, &place, &mut changes)?;
    }
    schema::drop_nulls(spec, &place, &mut changes);
    schema::fill(policy, spec, &place, &mut changes);
    let autogen = autogen(policy, &object);
    if let (Body::Classic(body), true) = (&policy.body, options.inline_autogen) {
        classic::inline(
            body,
            &mut object,
            autogen["rules"].as_array().map_or(&[], Vec::as_slice),
            &mut changes,
        );
    }
    Ok(Defaulted { object, changes: changes.into_vec(), autogen })
}

/// The value of `status.autogen` for `object`, which `policy` was read from; `{}` if nothing is derived.
pub fn autogen(policy: &Policy, object: &Value) -> Value {
    let (key, derived) = match &policy.body {
        Body::Classic(body) => ("rules", classic::derive(body, &object["spec"]["rules"]).into()),
        Body::Cel(body) => ("configs", cel_kinds::derive(body, policy.kind.family, &object["spec"]).into()),
    };
    match derived {
        Value::Array(rules) if rules.is_empty() => json!({}),
        Value::Object(configs) if configs.is_empty() => json!({}),
        derived => Value::from_iter([(key, derived)]),
    }
}
