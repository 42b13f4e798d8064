//! The policy logic of a Kubernetes controller, as a library.
//!
//! Each module may use only those declared before it. All before [`cluster`] are synchronous and
//! deterministic: the clock, randomness and cluster reads are passed in.

pub mod cache;
pub mod caller;
pub mod diagnostic;
pub mod glob;
pub mod parallel;
pub mod quota;

pub mod manifest;

pub mod catalog;

pub mod expr;

pub mod admission;

pub mod policy;

pub mod check;

pub mod compile;

pub mod explain;

pub mod generate;

pub mod cluster;

pub mod grpc;

pub mod cli;
