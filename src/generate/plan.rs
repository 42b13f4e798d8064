//! The plan: what to create, update, delete or keep, and why. It is data; carrying it out is another job.

use std::collections::BTreeMap;

use serde_json::Value;

use super::ownership::Generated;
use crate::catalog::split_api_version;
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::expr;

/// One object, told from its namesakes before and after it by its uid.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instance {
    /// The name is empty where Kyverno's labels recorded only the uid.
    pub object: ObjectRef,
    /// Empty if unknown, as in a manifest that was never stored.
    pub uid: String,
}

impl Instance {
    pub fn of(object: &Value) -> Self {
        Self { object: ObjectRef::of(object), uid: meta(object, "uid").to_owned() }
    }

    /// Whether both name one object, in whichever version. A missing uid leaves it to the name.
    pub fn is(&self, other: &Self) -> bool {
        if self.uid.is_empty() || other.uid.is_empty() {
            same_place(&self.object, &other.object)
        } else {
            self.uid == other.uid
        }
    }
}

/// A text field of an object's metadata; empty if absent.
pub fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

/// A JSON string's text; empty for anything else.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// A JSON list's items; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The group of an `apiVersion`.
pub fn group_of(api_version: &str) -> &str {
    split_api_version(api_version).0
}

/// Whether two references name the same stored object, in whichever version.
pub fn same_place(one: &ObjectRef, other: &ObjectRef) -> bool {
    one.name == other.name
        && one.namespace == other.namespace
        && one.kind == other.kind
        && group_of(&one.api_version) == group_of(&other.api_version)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Update,
    Delete,
    /// The object exists and is left as it is.
    Keep,
}

/// The stored object that an action was planned against. A write must carry both as preconditions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Live {
    pub uid: String,
    pub resource_version: String,
}

impl Live {
    pub fn of(object: &Value) -> Self {
        Self { uid: meta(object, "uid").into(), resource_version: meta(object, "resourceVersion").into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub verb: Verb,
    /// The name is empty when the object to create has only a `generateName`.
    pub target: ObjectRef,
    /// The whole object to submit, without uid and resourceVersion; null for `Delete` and `Keep`.
    pub object: Value,
    /// None for `Create`.
    pub live: Option<Live>,
    /// Whether to write by a forced apply, and not by a create or a replace.
    pub server_side_apply: bool,
    /// Whether the API server accepted it. The planner leaves it false.
    pub applied: bool,
}

impl Action {
    pub(super) fn on(verb: Verb, generated: &Generated) -> Self {
        Self::new(verb, generated.target.clone(), Some(generated.live.clone()), Value::Null)
    }

    pub(super) fn new(verb: Verb, target: ObjectRef, live: Option<Live>, object: Value) -> Self {
        Self { verb, target, object, live, server_side_apply: false, applied: false }
    }
}

/// Why a rule failed. The message never holds evaluated data, which may be a Secret's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// Stable and documented, such as `source-missing`.
    pub code: &'static str,
    pub message: String,
    /// Whether the same call may succeed later.
    pub retryable: bool,
}

impl Failure {
    pub const NOT_STORED_YET: &str = "not-stored-yet";
    pub const SOURCE_MISSING: &str = "source-missing";

    pub fn lasting(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), retryable: false }
    }

    pub fn retryable(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), retryable: true }
    }

    /// Says where the failure arose.
    #[must_use]
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<expr::Error> for Failure {
    fn from(error: expr::Error) -> Self {
        let code = match error.kind {
            expr::ErrorKind::Syntax => "invalid-policy",
            expr::ErrorKind::Limit => "limit-exceeded",
            expr::ErrorKind::Load { .. } => "read-failed",
            expr::ErrorKind::Missing | expr::ErrorKind::Failed => "evaluation-failed",
        };
        Self { code, retryable: error.is_retryable(), message: error.message }
    }
}

impl From<Failure> for expr::Error {
    fn from(failure: Failure) -> Self {
        Self::load(failure.message, failure.retryable)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    Pass,
    #[default]
    Skip,
    Error,
}

/// How one rule fared with one trigger.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuleResult {
    pub policy: ObjectRef,
    /// Empty for a GeneratingPolicy, and for a fault of the whole policy.
    pub rule: String,
    /// Empty for a fault that no one trigger caused.
    pub trigger: Instance,
    pub outcome: Outcome,
    /// The code of the first failure; empty otherwise.
    pub code: &'static str,
    pub message: String,
    pub retryable: bool,
    /// A GeneratingPolicy's `auditAnnotations`, for its report.
    pub properties: BTreeMap<String, String>,
}

const LONGEST_MESSAGE: usize = 2000;
const MORE: &str = "; and more";

impl RuleResult {
    /// Adds a failure. The result is retryable if any of its failures is.
    pub fn fail(&mut self, failure: Failure) {
        if self.outcome == Outcome::Error {
            // Ten thousand elements may fail alike, and the message must still fit a status.
            if self.message.len() < LONGEST_MESSAGE {
                self.message = format!("{}; {}", self.message, failure.message);
            } else if !self.message.ends_with(MORE) {
                self.message += MORE;
            }
        } else {
            (self.outcome, self.code) = (Outcome::Error, failure.code);
            self.message = format!("{}: {}", failure.code, failure.message);
        }
        self.retryable |= failure.retryable;
    }
}

/// One rule's work for one trigger. A failed step's actions still stand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    pub result: RuleResult,
    pub actions: Vec<Action>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Completed,
    /// At least one rule failed. The others' actions stand.
    Failed,
    /// No rule applies.
    Skipped,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Set when more steps follow than fit this page.
    pub next_page_token: String,
}

impl Plan {
    pub fn state(&self) -> State {
        let any = |outcome| self.steps.iter().any(|step| step.result.outcome == outcome);
        if any(Outcome::Error) {
            State::Failed
        } else if any(Outcome::Pass) {
            State::Completed
        } else {
            State::Skipped
        }
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps.iter().flat_map(|step| &step.actions)
    }
}
