//! What an expression can ask of the program that runs it.

use std::collections::BTreeMap;

use serde_json::Value as Json;

/// Behind `generator`, `resource`, `globalContext` and `http`. What a host leaves out is refused.
///
/// Arguments come from the policy unchecked: keeping a namespaced policy in its namespace is the host's job.
pub trait Host {
    /// The namespace of a namespaced policy. The forms of calls that name no namespace pass this one.
    fn namespace(&self) -> Option<&str> {
        None
    }

    fn apply(&self, _namespace: &str, _objects: Vec<Json>) -> Result<(), String> {
        unavailable()
    }

    fn get(
        &self,
        _api_version: &str,
        _resource: &str,
        _namespace: &str,
        _name: &str,
    ) -> Result<Json, String> {
        unavailable()
    }

    fn list(
        &self,
        _api_version: &str,
        _resource: &str,
        _namespace: &str,
        _labels: &BTreeMap<String, String>,
    ) -> Result<Vec<Json>, String> {
        unavailable()
    }

    fn post(
        &self,
        _api_version: &str,
        _resource: &str,
        _namespace: &str,
        _body: Json,
    ) -> Result<Json, String> {
        unavailable()
    }

    /// The plural of a kind.
    fn resource_of(&self, _api_version: &str, _kind: &str) -> Result<String, String> {
        unavailable()
    }

    /// `projection` is empty for the whole entry.
    fn global_context(&self, _name: &str, _projection: &str) -> Result<Json, String> {
        unavailable()
    }

    /// The status, and the body or null if that is not JSON.
    fn http(&self, _request: HttpRequest) -> Result<(u16, Json), String> {
        unavailable()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRequest {
    pub method: &'static str,
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub body: Option<Json>,
    /// PEM; empty for the system's roots.
    pub ca_bundle: String,
}

pub(super) struct NoHost;

impl Host for NoHost {}

fn unavailable<T>() -> Result<T, String> {
    Err("not available here; only a GeneratingPolicy that is being run can call it".to_owned())
}
