//! Reconcile on a real API server with Kyverno's CRDs.

mod configurations;
mod failures;
#[path = "../proxy/mod.rs"]
mod proxy;
mod rig;
mod statuses;
#[path = "../support/mod.rs"]
mod support;
