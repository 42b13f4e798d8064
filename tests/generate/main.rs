//! The planner, against snapshots. Carrying plans out on a cluster has tests of its own.

mod causes;
mod comparison;
mod front_ends;
mod guards;
mod rendering;
mod rig;
#[path = "../support/mod.rs"]
mod support;
mod synchronize;
