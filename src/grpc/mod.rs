//! The gRPC front end: one thin handler for each call. Generated types stay in this module.

mod check;
mod codec;
mod compile;
pub mod convert;
mod default;
mod describe;
mod evaluate;
mod explain;
mod generate;
mod reconcile;
mod resolve;
pub mod server;
pub mod service;
mod sync;
mod workers;

/// The types generated from `proto/`.
pub mod pb {
    tonic::include_proto!("policyc.v1");

    /// The encoded file descriptors, for reflection.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
}
