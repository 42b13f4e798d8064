//! A webhook's matchConditions, evaluated as far as a request is known.

use std::cell::Cell;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Equivalent, Request, Webhook};
use crate::expr::FixedWorld;
use crate::expr::cel::{self, Budget, ErrorKind, Program, Scope};

/// What is not known of a request.
#[derive(Clone, Debug, Default)]
pub struct Gaps {
    /// CEL paths, such as `request.userInfo`.
    pub unknown: Vec<&'static str>,
    /// Maps that may have more keys than they show, such as `object.metadata`.
    pub partial: Vec<&'static str>,
    /// The resource may have equivalent versions that discovery does not list.
    pub versions: bool,
}

/// What all conditions together say, with the name of the one that decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision<'w> {
    Hold,
    False(&'w str),
    /// The webhook is not called, and its failure policy decides the request.
    Failed(&'w str, String),
    Unknown(&'w str, String),
}

pub struct Conditions<'w> {
    programs: Vec<(&'w str, Result<Arc<Program>, cel::Error>)>,
    /// One for all requests: Check asks about hundreds.
    budget: Cell<Budget>,
}

impl<'w> Conditions<'w> {
    pub fn of(webhook: &'w Webhook) -> Self {
        let compiled =
            webhook.match_conditions.iter().map(|it| (it.name.as_str(), cel::compile(&it.expression)));
        Self { programs: compiled.collect(), budget: Cell::default() }
    }

    /// A false condition wins over any failure. `equivalent` is the version that the webhook's rule names,
    /// if that is not the request's own.
    pub fn decide(&self, request: &Request, equivalent: Option<&Equivalent>, gaps: &Gaps) -> Decision<'w> {
        if self.programs.is_empty() {
            return Decision::Hold;
        }
        let mut attributes = request.attributes();
        let converted = equivalent.filter(|equivalent| equivalent.kind != request.kind).map(|equivalent| {
            attributes["kind"] = json!(equivalent.kind);
            (convert(&request.object, equivalent), convert(&request.old_object, equivalent))
        });
        let (object, old_object) =
            converted.as_ref().map_or((&request.object, &request.old_object), |(new, old)| (new, old));
        // The API server gives conditions no clock and no randomness.
        let world = FixedWorld::default();
        let mut scope = Scope::new(&world)
            .with_budget(self.budget.take())
            .with("request", &attributes)
            .with("object", object)
            .with("oldObject", old_object)
            .with("namespaceObject", &Value::Null);
        for path in &gaps.unknown {
            scope = scope.with_unknown(path);
        }
        for path in gaps.partial.iter().chain(converted.iter().flat_map(|_| &["object", "oldObject"])) {
            scope = scope.with_partial(path);
        }
        let mut decision = Decision::Hold;
        for (name, program) in &self.programs {
            match program.as_ref().map_err(Clone::clone).and_then(|program| scope.test(program)) {
                Ok(true) => {}
                Ok(false) => {
                    decision = Decision::False(name);
                    break;
                }
                Err(error) => match (error.kind, &decision) {
                    (ErrorKind::Failed, Decision::Hold) => {
                        decision = Decision::Failed(name, error.to_string())
                    }
                    (ErrorKind::Failed, _) | (_, Decision::Unknown(..)) => {}
                    _ => decision = Decision::Unknown(name, error.to_string()),
                },
            }
        }
        self.budget.set(scope.into_budget());
        decision
    }
}

/// The part of an object that every conversion keeps.
fn convert(object: &Value, to: &Equivalent) -> Value {
    if object.is_null() {
        return Value::Null;
    }
    json!({"apiVersion": to.kind.api_version(), "kind": to.kind.kind, "metadata": object["metadata"]})
}
