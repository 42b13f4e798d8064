//! What a user asked of the API server, from its audit log.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiCall {
    /// As in RBAC: "get", "list", "watch", "create", "update", "patch", "delete".
    pub verb: String,
    /// With the query.
    pub uri: String,
    /// Empty for discovery.
    pub resource: String,
    /// The HTTP status, once there is one.
    pub code: Option<u64>,
}

impl ApiCall {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

pub fn policy(unlogged_user: &str) -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "rules": [{"level": "None", "users": [unlogged_user, "system:apiserver"]}, {"level": "Metadata"}],
    })
}

/// A request is logged before it is handled, so none that has been answered can be missing.
pub fn calls(log: &Path, user: &str) -> Vec<ApiCall> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (mut calls, mut index_of) = (Vec::new(), HashMap::new());
    // The last line may be half written.
    let log = fs::read_to_string(log).unwrap_or_default();
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    for event in events.filter(|event| event["user"]["username"] == user) {
        let index = *index_of.entry(text(&event["auditID"])).or_insert_with(|| {
            let (verb, uri) = (text(&event["verb"]), text(&event["requestURI"]));
            calls.push(ApiCall { verb, uri, resource: text(&event["objectRef"]["resource"]), code: None });
            calls.len() - 1
        });
        calls[index].code = event["responseStatus"]["code"].as_u64();
    }
    calls
}
