//! What one evaluation reads, and what it may spend.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use regex::Regex;
use serde_json::{Map, Value};

use super::re2::Patterns;
use super::{Error, World};
use crate::glob;

const MAX_STEPS: usize = 5_000_000;
const MAX_BYTES: usize = 128 << 20;
const MAX_VALUE_DEPTH: usize = 128;

/// What a map costs before its first entry: a B-tree node has room for eleven.
pub(super) const MAP_BYTES: usize = 640;

/// The top-level names that expressions see.
pub trait Scope {
    /// The value of `name`, which may be loaded now.
    fn get(&self, name: &str) -> Result<Option<&Value>, Error>;

    /// Every name, for the rare expression that reads the whole root.
    fn names(&self) -> Vec<String>;
}

impl Scope for Map<String, Value> {
    fn get(&self, name: &str) -> Result<Option<&Value>, Error> {
        Ok(Map::get(self, name))
    }

    fn names(&self) -> Vec<String> {
        self.keys().cloned().collect()
    }
}

/// A scope, a world, and one budget for everything that is evaluated through it.
pub struct Env<'a> {
    pub(super) scope: &'a dyn Scope,
    pub(super) world: &'a dyn World,
    own_budget: Budget,
    shared_budget: Option<&'a Budget>,
}

/// The steps and bytes spent so far.
#[derive(Debug, Default)]
pub struct Budget {
    steps: Cell<usize>,
    bytes: Cell<usize>,
    patterns: Patterns,
}

impl<'a> Env<'a> {
    pub fn new(scope: &'a dyn Scope, world: &'a dyn World) -> Self {
        Self { scope, world, own_budget: Budget::default(), shared_budget: None }
    }

    /// For work that spans several scopes, such as a loop, and must not multiply the limits.
    pub fn sharing(budget: &'a Budget, scope: &'a dyn Scope, world: &'a dyn World) -> Self {
        Self { shared_budget: Some(budget), ..Self::new(scope, world) }
    }

    fn budget(&self) -> &Budget {
        self.shared_budget.unwrap_or(&self.own_budget)
    }

    pub(super) fn step(&self, steps: usize) -> Result<(), Error> {
        self.budget().steps.update(|spent| spent.saturating_add(steps));
        if self.budget().steps.get() > MAX_STEPS {
            return Err(Error::limit(format!("evaluation passed the limit of {MAX_STEPS} steps")));
        }
        Ok(())
    }

    /// Pays for one pass over `bytes` of text.
    pub(super) fn scan(&self, bytes: usize) -> Result<(), Error> {
        self.step(1 + bytes / 32)
    }

    /// Matches a wildcard pattern, whose worst case is the product of the lengths.
    pub(super) fn glob(&self, pattern: &str, text: &str) -> Result<bool, Error> {
        let passes = if glob::is_pattern(pattern) { pattern.len() } else { 1 };
        self.scan(pattern.len() + passes.saturating_mul(text.len()))?;
        Ok(glob::matches(pattern, text))
    }

    pub(super) fn regex(&self, pattern: &str) -> Result<Arc<Regex>, Error> {
        self.budget().patterns.get(pattern, |steps| self.step(steps))
    }

    /// Pays for memory, before it is taken.
    pub(super) fn allocate(&self, bytes: usize) -> Result<(), Error> {
        self.budget().bytes.update(|spent| spent.saturating_add(bytes));
        if self.budget().bytes.get() > MAX_BYTES {
            return Err(Error::limit(format!(
                "evaluation passed the limit of {} MiB of values",
                MAX_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// Pays for one pass over `value`.
    pub(super) fn visit(&self, value: &Value) -> Result<(), Error> {
        self.scan(weight(value, 0)?)
    }

    /// Pays for the memory of `value`.
    pub(super) fn hold(&self, value: &Value) -> Result<(), Error> {
        self.allocate(weight(value, 0)?)
    }

    pub(super) fn copy(&self, value: &Value) -> Result<Value, Error> {
        self.hold(value)?;
        Ok(value.clone())
    }

    pub(super) fn own(&self, value: Cow<'_, Value>) -> Result<Value, Error> {
        match value {
            Cow::Borrowed(value) => self.copy(value),
            Cow::Owned(value) => self.allocate(size_of::<Value>()).map(|()| value),
        }
    }
}

/// About the memory that `value` takes. Refusing deep values here keeps every later walk off the stack's end.
fn weight(value: &Value, depth: usize) -> Result<usize, Error> {
    if depth > MAX_VALUE_DEPTH {
        return Err(Error::limit(format!("a value passed the limit of {MAX_VALUE_DEPTH} levels of nesting")));
    }
    let inner = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| weight(item, depth + 1)).sum::<Result<_, _>>()?,
        Value::Object(map) => map.iter().try_fold(MAP_BYTES, |sum, (key, item)| {
            Ok::<_, Error>(sum + size_of::<String>() + key.len() + weight(item, depth + 1)?)
        })?,
        _ => 0,
    };
    Ok(size_of::<Value>() + inner)
}
