//! What expressions can see, and the budget that they share.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value as Json;

use super::Program;
use super::budget::Budget;
use super::error::{Error, ErrorKind, Result};
use super::eval::{self, Frame};
use super::gaps::Gaps;
use super::host::{Host, NoHost};
use super::library::Context;
use super::value::Value;
use crate::caller;
use crate::diagnostic::nearest;
use crate::expr::World;

/// The name under which a policy's own variables are found.
pub(super) const VARIABLES: &str = "variables";

/// Make one for each policy and trigger, or each webhook and request. Its limits hold for all that it evaluates.
pub struct Scope<'a> {
    pub(super) context: Context<'a>,
    pub(super) bound: BTreeMap<&'a str, &'a Json>,
    pub(super) gaps: Gaps<'a>,
    pub(super) definitions: Option<&'a [(String, Arc<Program>)]>,
    /// The value of each definition, once something has asked for it.
    pub(super) computed: Vec<OnceCell<Result<Value<'a>>>>,
    pub(super) depth: Cell<usize>,
}

impl<'a> Scope<'a> {
    pub fn new(world: &'a dyn World) -> Self {
        Self {
            context: Context::new(world, &NoHost),
            bound: BTreeMap::new(),
            gaps: Gaps::default(),
            definitions: None,
            computed: Vec::new(),
            depth: Cell::new(0),
        }
    }

    #[must_use]
    pub fn with(mut self, name: &'a str, value: &'a Json) -> Self {
        self.bound.insert(name, value);
        self
    }

    /// Marks a variable, or a dotted path into one, as unknown. `authorizer` always is.
    #[must_use]
    pub fn with_unknown(mut self, path: &'a str) -> Self {
        self.gaps.unknown.push(path);
        self
    }

    /// Marks the map at a dotted path as one that may have more keys than it shows.
    #[must_use]
    pub fn with_partial(mut self, path: &'a str) -> Self {
        self.gaps.partial.push(path);
        self
    }

    /// Defines `variables`. Each is evaluated once, on first use, and sees those before it.
    #[must_use]
    pub fn with_variables(mut self, definitions: &'a [(String, Arc<Program>)]) -> Self {
        self.definitions = Some(definitions);
        self.computed = vec![OnceCell::new(); definitions.len()];
        self
    }

    #[must_use]
    pub fn with_host(mut self, host: &'a dyn Host) -> Self {
        self.context.host = host;
        self
    }

    /// Goes on with what an earlier scope left, so that a loop cannot multiply the limits.
    #[must_use]
    pub fn with_budget(mut self, budget: Budget) -> Self {
        self.context.budget = budget;
        self
    }

    pub fn into_budget(self) -> Budget {
        self.context.budget
    }

    pub fn evaluate(&self, program: &Program) -> Result<Json> {
        self.context.budget.export(&self.value(program, self.computed.len())?)
    }

    /// Evaluates for the calls that it makes to the host.
    pub fn run(&self, program: &Program) -> Result<()> {
        self.value(program, self.computed.len()).map(drop)
    }

    pub fn test(&self, program: &Program) -> Result<bool> {
        eval::truth(&self.value(program, self.computed.len())?)
    }

    /// Tests matchConditions: a false one wins over an unknown one, and that over an error.
    pub fn all<'p>(&self, conditions: impl IntoIterator<Item = &'p Program>) -> Result<bool> {
        eval::decide(false, conditions.into_iter().map(|condition| self.test(condition)))
    }

    /// `visible` is how many of the definitions the program can see.
    pub(super) fn value(&self, program: &Program, visible: usize) -> Result<Value<'a>> {
        caller::stop_if_gone();
        match program.variables.iter().find(|name| !self.declares(name)) {
            Some(name) => Err(self.undeclared(name)),
            None => Frame::new(self, visible).eval(&program.root),
        }
    }

    fn declares(&self, name: &str) -> bool {
        self.bound.contains_key(name)
            || self.gaps.unknown.iter().any(|path| path.split('.').next() == Some(name))
            || (name == VARIABLES && self.definitions.is_some())
            || is_authorizer(name)
    }

    pub(super) fn undeclared(&self, name: &str) -> Error {
        let hint = nearest(name, self.bound.keys().copied());
        let hint = hint.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
        Error { kind: ErrorKind::Invalid, message: format!("unknown variable {name:.100}{hint}") }
    }
}

pub(super) fn is_authorizer(name: &str) -> bool {
    matches!(name, "authorizer" | "authorizer.requestResource")
}
