//! Generating on a real API server, under a ServiceAccount with only the documented rights.

mod apply;
mod follow;
#[path = "../proxy/mod.rs"]
mod proxy;
mod rig;
#[path = "../support/mod.rs"]
mod support;
