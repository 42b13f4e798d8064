//! The API server's own logic: does this rule, selector or condition accept this request?
//!
//! A [`Request`] carries all that the server knows when it admits a change, so everything here is a
//! function of a request and of k8s-openapi's types.

pub mod chain;
pub mod conditions;
mod event;
pub mod inventory;
pub mod names;
mod request;
pub mod route;
pub mod rule;
pub mod selector;
pub mod webhook;

pub use request::{
    Equivalent, Event, GroupVersionKind, GroupVersionResource, Operation, Request, RequestError, User,
};
pub use webhook::{ClientConfig, Configuration, Webhook};
