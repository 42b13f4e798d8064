//! JMESPath, CEL and templates, and the value types that both languages share.
//!
//! Evaluation is a function of the expression, its variables and a [`World`]. An [`Error`] quotes the
//! policy's own text at most, never the data that was evaluated, which may be a Secret's.

pub mod cel;
pub mod conditions;
pub mod duration;
mod env;
mod error;
pub mod image;
pub mod jmespath;
pub mod json;
pub mod quantity;
pub mod random;
pub mod re2;
pub mod template;
pub mod time;
mod world;
pub mod x509;

pub use env::{Budget, Env, Scope};
pub use error::{Error, ErrorKind};
pub use world::{FixedWorld, World};
