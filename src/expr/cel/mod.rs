//! CEL, with the Kubernetes and Kyverno libraries.

pub mod condition;
mod error;
pub mod rewrite;
mod signatures;
mod syntax;
mod typecheck;
mod types;

pub use error::{Error, ErrorKind};
