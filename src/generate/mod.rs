//! What generate policies require after a change: a function from policies, a cause and reads to a plan.
//!
//! ```text
//! cause -> (policy, rule, trigger) -> match -> render -> compare with what exists -> plan
//!          causes, passes             decide   desired   settle, compare
//! ```
//!
//! Classic rules and GeneratingPolicy differ only in match and render. Which objects a rule owns is read
//! from their labels, never from memory.

mod access;
mod api_path;
mod causes;
mod classic;
mod compare;
mod decide;
mod desired;
mod exceptions;
mod generating;
mod output;
pub mod ownership;
mod passes;
mod plan;
mod planner;
mod policy;
mod reads;
mod session;
mod settle;
mod snapshot;
mod trigger;
mod update_request;
mod usage;

pub use compare::as_stored;
pub use exceptions::is_exception;
pub use output::SERVER_METADATA;
pub use ownership::{FIELD_MANAGER, Generated, Owner, label};
pub use plan::{Action, Failure, Instance, Live, Outcome, Plan, RuleResult, State, Step, Verb};
pub use planner::{BadPageToken, Cause, Options, Planner};
pub use policy::{Policy, Rule, Source};
pub use reads::{Call, Kind, Page, Query, ReadError, Reads, Search};
pub use snapshot::{Snapshot, SnapshotError};
pub use update_request::{Entry, UpdateRequest, resource_spec};
