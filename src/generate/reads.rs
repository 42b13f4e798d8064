//! All that planning reads, from a snapshot or from a cluster. The plan is the same either way.
//!
//! The planner checks every name, selector and path, and a namespaced policy's bounds, before it asks.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::ownership::Generated;
use super::plan::{Failure, group_of, meta};
use crate::admission::selector::{self, LabelSelector};
use crate::catalog::Resource;
use crate::diagnostic::ObjectRef;

/// A kind in one version.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub api_version: String,
    pub kind: String,
}

impl Kind {
    pub fn new(api_version: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }

    pub fn of(object: &ObjectRef) -> Self {
        Self::new(&object.api_version, &object.kind)
    }

    pub fn served_by(resource: &Resource) -> Self {
        Self::new(resource.api_version(), &resource.kind)
    }

    /// Whether objects of this kind are stored where `object` is, in whichever version.
    pub fn holds(&self, object: &ObjectRef) -> bool {
        self.kind == object.kind && group_of(&self.api_version) == group_of(&object.api_version)
    }

    pub fn named(&self, namespace: &str, name: &str) -> ObjectRef {
        let Self { api_version, kind } = self.clone();
        ObjectRef { api_version, kind, namespace: namespace.into(), name: name.into() }
    }
}

/// The objects of one kind to list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub kind: Kind,
    /// Empty for all namespaces.
    pub namespace: String,
    pub selector: LabelSelector,
    /// Whether `apiVersion`, `kind` and `metadata` are enough.
    pub metadata_only: bool,
}

impl Query {
    pub fn all(kind: Kind, namespace: &str) -> Self {
        Self { kind, namespace: namespace.into(), ..Self::default() }
    }

    pub fn selects(&self, object: &Value) -> bool {
        (self.namespace.is_empty() || self.namespace == meta(object, "namespace"))
            && selector::matches(&self.selector, &object["metadata"]["labels"])
    }
}

/// Part of a list, in the API server's order. Each item states its `apiVersion` and `kind`.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub items: Vec<Arc<Value>>,
    /// Empty on the last page.
    pub next: String,
}

/// The generated objects to look for, by their labels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Search {
    /// None for every kind that may be listed. A kind that is not served has no objects.
    pub kinds: Option<Vec<Kind>>,
    /// Empty for all namespaces.
    pub namespace: String,
    /// Each must be present with this value, which is valid for a label.
    pub labels: BTreeMap<String, String>,
}

impl Search {
    /// The object as a generated one, if the search selects it.
    pub fn select(&self, object: &Value) -> Option<Generated> {
        let labels = &object["metadata"]["labels"];
        let labelled = self.labels.iter().all(|(key, value)| labels[key] == *value);
        labelled.then(|| Generated::read(object)).flatten().filter(|Generated { target, .. }| {
            (self.namespace.is_empty() || self.namespace == target.namespace)
                && self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|kind| kind.holds(target)))
        })
    }
}

/// A request that a policy spells out itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// A path and query on the API server, or a service's whole URL.
    pub url: String,
    /// Some for a POST, none for a GET.
    pub body: Option<Value>,
    /// For a service only.
    pub headers: Vec<(String, String)>,
    /// For a service only: PEM, or empty for the system's roots.
    pub ca_bundle: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// The cluster does not serve the kind. That proves nothing about an object.
    #[error("{} {} is not served", .0.api_version, .0.kind)]
    Unserved(Kind),
    /// A call was answered 404.
    #[error("{0}")]
    NotFound(String),
    /// It may succeed later: a timeout, a server error, a missing right.
    #[error("{0}")]
    Unavailable(String),
    /// It cannot succeed: a malformed call, a host that is not allowed.
    #[error("{0}")]
    Refused(String),
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Unserved(_) => Self::retryable("unknown-kind", error.to_string()),
            ReadError::NotFound(message) | ReadError::Unavailable(message) => {
                Self::retryable("read-failed", message)
            }
            ReadError::Refused(message) => Self::lasting("read-refused", message),
        }
    }
}

pub trait Reads {
    /// The live object. `None` is taken as proof that it is gone, so it never comes from a cache,
    /// except for what [`Reads::prefetch_targets`] announced.
    fn get(&self, object: &ObjectRef) -> Result<Option<Arc<Value>>, ReadError>;

    /// The page that starts at `cursor`, which is empty for the first.
    fn list(&self, query: &Query, cursor: &str) -> Result<Page, ReadError>;

    /// [`Generated::read`] of each object that the search selects, in any order. Metadata is enough.
    fn search(&self, search: &Search) -> Result<Vec<Generated>, ReadError>;

    /// Any other read from the API server: a subresource, a field selector, the POST of a review.
    fn call_api_server(&self, call: &Call) -> Result<Value, ReadError>;

    /// A call to anything but the API server: the status, and the body if it is JSON. The
    /// implementation decides which hosts are allowed.
    fn call_service(&self, call: &Call) -> Result<(u16, Value), ReadError>;

    /// Says that each of these is about to be asked for once, so that they can be fetched together.
    fn prefetch(&self, _objects: &[ObjectRef]) {}

    /// As [`Reads::prefetch`], for objects that are to be created if absent. A stale "absent" only
    /// costs a refused create, so one list may answer for many.
    fn prefetch_targets(&self, _targets: &[ObjectRef]) {}
}
