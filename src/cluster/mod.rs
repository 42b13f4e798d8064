//! All that talks to an API server.

pub mod generate;
pub mod reads;
