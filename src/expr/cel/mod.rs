//! CEL, with the Kubernetes and Kyverno libraries.
//!
//! ```text
//! text -> syntax -> typecheck -> Program -> eval, in a Scope -> JSON
//!                        \-> condition: does the API server accept it?
//! ```
//!
//! The `cel` crate parses. Evaluation is done here, because the crate's own cannot bound memory, walks
//! maps in a different order on every run, copies its JSON input, and has no unknown values.

mod budget;
mod compare;
pub mod condition;
mod error;
mod eval;
mod gaps;
mod host;
mod library;
pub mod rewrite;
mod scope;
mod signatures;
mod syntax;
mod typecheck;
mod types;
mod value;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

pub use budget::{Budget, MAX_BYTES, MAX_STEPS};
pub use error::{Error, ErrorKind};
pub use host::{Host, HttpRequest};
pub use scope::Scope;
use serde_json::Value as Json;
pub use syntax::{MAX_DEPTH, MAX_LENGTH};

use super::World;
use crate::cache::Cache;
use syntax::Node;

const CACHE_BYTES: usize = 16 << 20;

/// An expression that is parsed and has no evident fault.
#[derive(Debug)]
pub struct Program {
    root: Node,
    variables: BTreeSet<String>,
}

impl Program {
    /// Whether it names this variable of its scope.
    pub fn reads(&self, variable: &str) -> bool {
        self.variables.contains(variable)
    }
}

/// Compiles an expression of a policy or a webhook. Results are cached, refusals included.
pub fn compile(text: &str) -> Result<Arc<Program>, Error> {
    static PROGRAMS: LazyLock<Cache<Result<Arc<Program>, Error>>> = LazyLock::new(|| Cache::new(CACHE_BYTES));

    let compiled = PROGRAMS.get_or(text, || {
        let mut weight = text.len();
        let compiled = syntax::parse(text).and_then(|root| {
            typecheck::infer(&root, typecheck::Question::MayRun)?;
            let mut variables = BTreeSet::new();
            root.walk(&mut |node| {
                weight += 2 * size_of::<Node>();
                if let Node::Variable(name) = node {
                    variables.insert(name.clone());
                }
                Ok::<_, Error>(())
            })?;
            Ok(Arc::new(Program { root, variables }))
        });
        (compiled, weight)
    });
    (*compiled).clone()
}

/// Evaluates one expression, with the keys of `variables` as its variables and no host.
pub fn evaluate(text: &str, variables: &Json, world: &dyn World) -> Result<Json, Error> {
    if !variables.is_object() && !variables.is_null() {
        return Err(Error::invalid("the data for CEL must be an object, whose keys are the variables"));
    }
    let variables = variables.as_object().into_iter().flatten();
    let program = compile(text)?;
    variables.fold(Scope::new(world), |scope, (name, value)| scope.with(name, value)).evaluate(&program)
}
