//! What generate policies require after a change: a function from policies, a cause and reads to a plan.
//!
//! ```text
//! cause -> (policy, rule, trigger) -> match -> render -> compare with what exists -> plan
//! ```
//!
//! Classic rules and GeneratingPolicy differ only in match and render. Which objects a rule owns is read
//! from their labels, never from memory.

pub mod ownership;
mod plan;
mod reads;
mod update_request;

pub use ownership::{FIELD_MANAGER, Generated, Owner, label};
pub use plan::{Action, Failure, Instance, Live, Outcome, Plan, RuleResult, State, Step, Verb};
pub use reads::{Call, Kind, Page, Query, ReadError, Reads, Search};
pub use update_request::{Entry, UpdateRequest, resource_spec};
