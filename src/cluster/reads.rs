//! What policies read from the outside while they are evaluated: the live cluster, allowed hosts, the
//! clock and randomness.
//!
//! The planner is synchronous, so it runs on a thread of its own and each read blocks on the runtime.

mod hosts;
pub(super) mod lookup;
mod prefetch;
mod searches;
mod world;

use std::cell::RefCell;
use std::sync::Arc;

use http::Method;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use self::hosts::AllowedHosts;
use self::lookup::Lookup;
use self::prefetch::Prefetched;
use self::searches::Searches;
pub use self::world::SystemWorld;
use super::{Cluster, Request};
use crate::catalog::Catalog;
use crate::diagnostic::ObjectRef;
use crate::generate::{Call, Generated, Kind, Page, Query, ReadError, Reads, Search};

/// The reads of one plan. It must not be used on a thread of `runtime`.
pub struct ClusterReads {
    lookup: Lookup,
    runtime: Handle,
    hosts: AllowedHosts,
    prefetched: RefCell<Prefetched>,
    searches: RefCell<Searches>,
    /// The kinds that hold generated objects, if they are known. By default all kinds are searched.
    pub generated_kinds: Option<Vec<Kind>>,
    /// Once it is cancelled, every read fails at once.
    pub cancellation: CancellationToken,
}

impl ClusterReads {
    pub fn new(cluster: Cluster, catalog: Arc<Catalog>, runtime: Handle, allowed_hosts: &[String]) -> Self {
        Self {
            lookup: Lookup { cluster, catalog },
            runtime,
            hosts: AllowedHosts::new(allowed_hosts),
            prefetched: RefCell::default(),
            searches: RefCell::default(),
            generated_kinds: None,
            cancellation: CancellationToken::new(),
        }
    }

    fn complete<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(self.cancellation.run_until_cancelled(work))
    }

    fn wait<T>(&self, read: impl Future<Output = Result<T, ReadError>>) -> Result<T, ReadError> {
        self.complete(read).unwrap_or_else(|| Err(ReadError::Unavailable("the call was cancelled".into())))
    }
}

impl Reads for ClusterReads {
    fn get(&self, object: &ObjectRef) -> Result<Option<Arc<Value>>, ReadError> {
        self.prefetched.borrow_mut().take(object).map_or_else(|| self.wait(self.lookup.get(object)), Ok)
    }

    fn list(&self, query: &Query, cursor: &str) -> Result<Page, ReadError> {
        self.wait(self.lookup.list(query, cursor))
    }

    fn search(&self, search: &Search) -> Result<Vec<Generated>, ReadError> {
        let otherwise = match (&search.kinds, &self.generated_kinds) {
            (Some(_), _) => &Vec::new(),
            (None, Some(known)) => known,
            (None, None) => &self.lookup.generable_kinds(),
        };
        self.searches.borrow_mut().answer(search, |search| self.wait(self.lookup.search(search, otherwise)))
    }

    fn call_api_server(&self, call: &Call) -> Result<Value, ReadError> {
        let request = match &call.body {
            None => Request::get(&call.url),
            Some(body) => Request::new(Method::POST, &call.url).body("application/json", body.to_string()),
        };
        self.wait(async { Ok(self.lookup.cluster.send(&request).await?.json()?) })
    }

    fn call_service(&self, call: &Call) -> Result<(u16, Value), ReadError> {
        self.wait(self.hosts.call(call))
    }

    fn prefetch(&self, objects: &[ObjectRef]) {
        self.complete(self.prefetched.borrow_mut().objects(&self.lookup, objects));
    }

    fn prefetch_targets(&self, targets: &[ObjectRef]) {
        self.complete(self.prefetched.borrow_mut().targets(&self.lookup, targets));
    }
}
