//! Large and hostile calls, and mixed load. The tests assert on them, and the benchmarks time them.

#![allow(dead_code, reason = "each binary uses its own part")]

pub mod call;
pub mod excess;
pub mod load;
pub mod objects;
pub mod shapes;
#[path = "../../benches/workload/mod.rs"]
pub mod workload;

/// What a server with default flags may hold at its peak, whatever one call brings.
pub const MEMORY_CAP: u64 = 512 << 20;
