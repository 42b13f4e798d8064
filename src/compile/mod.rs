//! Policies to webhook configurations.
//!
//! ```text
//! text -> policy -> demands -> merged demands -> webhooks -> text
//!           catalog ^
//! ```
//!
//! [`Compiler`] does this once for a list of manifests, and [`PolicySet`] keeps the result current
//! as policies change. They share every step, so they give the same bytes.

mod compiler;
mod context;
mod demand;
mod drafts;
mod input;
mod kinds;
mod labels;
mod live;
mod lower;
mod merged;
mod naming;
mod options;
mod regions;
mod risks;
mod routing;
mod rules;
mod set;
mod status;
mod target;
mod webhooks;

pub use compiler::{CacheStats, Compiled, Compiler, Error, MAX_POLICIES, Position, RuleRef};
pub use demand::Stage;
pub use input::{Item, Manifest};
pub use live::{Live, LiveError, OWN_TERMS_ANNOTATION};
pub use options::{Endpoint, Exemptions, Narrowing, Options, OptionsError};
pub use routing::Configurations;
pub use set::{PolicySet, Update};
pub use status::PolicyStatus;
