//! The cluster, as the generate planner reads it.
