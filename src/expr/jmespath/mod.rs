//! Kyverno's dialect of JMESPath: the original specification, 51 more functions, and absent keys that
//! are errors unless an operator reads them as null.
//!
//! Text is parsed by `jpx-core`, lowered to a small tree with its functions bound, and evaluated by
//! borrowing from the document. The root is a value, or a [`Scope`](super::Scope) whose names load on use.

mod eval;
mod functions;
mod tree;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value};

use self::eval::At;
use self::tree::Node;
use super::{Env, Error, World};
use crate::cache::Cache;

pub(super) const MAX_SOURCE_BYTES: usize = 64 << 10;
pub(super) const VOLATILE_FUNCTIONS: [&str; 4] = ["random", "time_now", "time_now_utc", "time_since"];
/// Opens the one message of a failed call that quotes the expression.
pub(super) const NO_SUCH_FUNCTION: &str = "there is no function";

#[derive(Debug)]
pub struct Expression {
    root: Node,
    volatile: bool,
}

/// The compiled form of `source`, cached.
pub fn compile(source: &str) -> Result<Arc<Expression>, Error> {
    static CACHE: LazyLock<Cache<Expression>> = LazyLock::new(|| Cache::new(16 << 20));
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Error::limit(format!("an expression passed the limit of {MAX_SOURCE_BYTES} bytes")));
    }
    CACHE.get_or_try(source, || Ok((Expression::parse(source)?, 32 * source.len())))
}

impl Expression {
    /// Compiles without the cache, for text that holds data.
    pub(super) fn parse(source: &str) -> Result<Self, Error> {
        tree::parse(source)
    }

    pub fn search(&self, document: &Value, world: &dyn World) -> Result<Value, Error> {
        let no_names = Map::new();
        let env = Env::new(&no_names, world);
        env.own(self.evaluate(Some(document), &env)?)
    }

    /// Whether it reads the clock or draws random text, so that two evaluations may differ.
    pub fn is_volatile(&self) -> bool {
        self.volatile
    }

    /// Searches `document`, or without one the scope of `env`.
    pub(super) fn evaluate<'v>(
        &'v self,
        document: Option<&'v Value>,
        env: &Env<'v>,
    ) -> Result<Cow<'v, Value>, Error> {
        eval::evaluate(&self.root, document.map_or(At::Scope(env.scope), At::Value), env)
    }
}
