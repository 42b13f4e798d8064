//! The API server's own logic: does this rule, selector or condition accept this request?
//!
//! A [`Request`] carries all that the server knows when it admits a change, so everything here is a
//! function of a request and of k8s-openapi's types.

mod event;
pub mod names;
mod request;
pub mod rule;
pub mod selector;

pub use request::{
    Equivalent, Event, GroupVersionKind, GroupVersionResource, Operation, Request, RequestError, User,
};
