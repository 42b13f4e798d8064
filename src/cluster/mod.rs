//! All that talks to an API server.
//!
//! A [`Cluster`] sends requests as raw JSON to a [`Target`], with timeouts and retries, and lists and
//! watches on top of that. [`Catalogs`] keeps discovery cached.

mod backoff;
mod catalogs;
mod connection;
mod discovery;
mod error;
mod fight;
pub mod generate;
mod list;
pub mod reads;
pub mod reconcile;
mod request;
mod target;
mod watch;
pub mod webhooks;

pub use self::backoff::Backoff;
pub use self::catalogs::{Catalogs, Unavailable};
pub use self::connection::{Cluster, ConnectError, Writes};
pub use self::discovery::discover;
pub use self::error::Error;
pub use self::fight::Fight;
pub use self::list::{Detail, Metadata, Object, Page};
pub use self::request::{FIELD_MANAGER, Request, Response};
pub use self::target::Target;
pub use self::watch::WatchEvent;
