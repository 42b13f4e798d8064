//! Policies whose routes are easy to tell apart, and ways to follow what a reconciler says and does.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use policyc::cluster::{Cluster, Detail, Target, WatchEvent};
use policyc::grpc::pb;
use policyc::grpc::pb::reconcile_request::Writes;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;

use crate::support::{Api, ApiCall, ApiServer, PATIENCE, Sidecar, eventually, until};

pub const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/policyc-resource-validating-webhook-cfg";
pub const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/policyc-resource-mutating-webhook-cfg";
pub const POLICIES: &str = "/apis/policies.kyverno.io/v1/validatingpolicies";

/// A server that serves ValidatingPolicy and no other policy kind.
pub async fn api_server() -> ApiServer {
    let api = ApiServer::start().await;
    api.install_kyverno_crds(&["validatingpolicies"]).await;
    api
}

pub async fn writer(kubeconfig: &str) -> Sidecar {
    Sidecar::start(&["--kubeconfig", kubeconfig, "--allow-writes"]).await
}

/// A ValidatingPolicy on the resource of its own name.
pub fn policy(name: &str) -> Value {
    let rule = json!({"apiGroups": ["example.com"], "apiVersions": ["v1"], "resources": [name], "operations": ["CREATE"]});
    json!({
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "ValidatingPolicy",
        "metadata": {"name": name},
        "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true"}]},
    })
}

pub fn routes_in(configuration: &Value) -> BTreeSet<String> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let rules = items(&configuration["webhooks"]).into_iter().flat_map(|webhook| items(&webhook["rules"]));
    rules.flat_map(|rule| items(&rule["resources"])).map(|name| name.as_str().unwrap().to_owned()).collect()
}

/// Waits until the validating configuration routes exactly these resources, and returns it.
pub async fn routed(api: &Api, resources: &[impl ToString]) -> Value {
    let expected: BTreeSet<_> = resources.iter().map(ToString::to_string).collect();
    eventually(&format!("routes for {expected:?}"), async || {
        api.get(VALIDATING).await.filter(|configuration| routes_in(configuration) == expected)
    })
    .await
}

/// Waits until a ValidatingPolicy's status has this readiness, and returns its conditions.
pub async fn readiness(api: &Api, name: &str, ready: bool) -> Value {
    eventually(&format!("{name} to have ready: {ready}"), async || {
        let summary = api.get(&format!("{POLICIES}/{name}")).await?["status"]["conditionStatus"].take();
        (summary["ready"] == ready).then(|| summary["conditions"].clone())
    })
    .await
}

pub fn writes(api: &ApiServer, user: &str) -> Vec<ApiCall> {
    api.calls_of(user).into_iter().filter(ApiCall::is_write).collect()
}

/// An open stream, and the state that its responses add up to.
pub struct Reconciling {
    stream: Streaming<pb::ReconcileResponse>,
    pub digest: String,
    pub policies: BTreeMap<String, pb::PolicyStatus>,
    pub diagnostics: Vec<pb::Diagnostic>,
}

impl Reconciling {
    pub async fn start(sidecar: &Sidecar, writes: Writes) -> Self {
        Self::with(sidecar, pb::ReconcileRequest { writes: writes.into(), ..Default::default() }).await
    }

    pub async fn with(sidecar: &Sidecar, request: pb::ReconcileRequest) -> Self {
        let stream = sidecar.client().reconcile(request).await.unwrap().into_inner();
        Self { stream, digest: String::new(), policies: BTreeMap::new(), diagnostics: Vec::new() }
    }

    pub async fn next(&mut self) -> Option<pb::ReconcileResponse> {
        let response = timeout(PATIENCE, self.stream.message()).await.ok()?.unwrap()?;
        for removed in &response.removed {
            assert!(self.policies.remove(&removed.name).is_some(), "{removed:?} was never reported");
        }
        for status in &response.policies {
            let before = self.policies.insert(status.policy.clone().unwrap().name, status.clone());
            assert_ne!(before.as_ref(), Some(status), "only changes are reported");
        }
        (self.digest, self.diagnostics) = (response.digest.clone(), response.diagnostics.clone());
        Some(response)
    }

    pub async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        while !holds(self) {
            let response = self.next().await;
            assert!(response.is_some(), "no {what}: {:?} {:?}", self.diagnostics, self.policies);
        }
    }

    /// Waits for a diagnostic of this code whose message holds `text`.
    pub async fn says(&mut self, code: &str, text: &str) {
        let is_it = |it: &pb::Diagnostic| it.code == code && it.message.contains(text);
        self.until(&format!("{code} with {text:?}"), |now| now.diagnostics.iter().any(is_it)).await;
    }

    /// Waits until there are so many policies, all ready, and nothing is wrong.
    pub async fn settles(&mut self, policies: usize) {
        let is_error = |it: &pb::Diagnostic| it.severity() == pb::diagnostic::Severity::Error;
        self.until("settled state", |now| {
            let all_ready = now.policies.len() == policies && now.policies.values().all(|it| it.ready);
            all_ready && !now.digest.is_empty() && !now.diagnostics.iter().any(is_error)
        })
        .await;
    }
}

/// Every version of the validating configuration, as it is stored.
pub struct History {
    versions: mpsc::UnboundedReceiver<Option<Value>>,
    _task: AbortOnDropHandle<()>,
}

impl History {
    pub async fn record(api: &ApiServer) -> Self {
        let cluster = Cluster::connect(Some(api.kubeconfig().as_ref())).await.unwrap().unwrap();
        let target = Target::new("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations");
        let mut events = cluster.watch(&target, Detail::Whole);
        let (sender, versions) = mpsc::unbounded_channel();
        let mut is_synced = false;
        let mut note = move |event| {
            match event {
                WatchEvent::Listed(object) | WatchEvent::Changed(object) => {
                    drop(sender.send(object.value().ok()))
                }
                WatchEvent::Deleted(_) => drop(sender.send(None)),
                WatchEvent::Synced => is_synced = true,
                _ => {}
            }
            is_synced
        };
        until("the first list", async || note(events.next().await.unwrap())).await;
        let task = tokio::spawn(events.for_each(move |event| {
            note(event);
            std::future::ready(())
        }));
        Self { versions, _task: AbortOnDropHandle::new(task) }
    }

    /// Checks that no version up to the one with so many routes lacks a route of the one before, and that
    /// all are one object. Returns how many there were.
    pub async fn only_grew_to(&mut self, routes: usize) -> usize {
        let (mut before, mut uid, mut count) = (BTreeSet::new(), None, 0);
        while before.len() < routes {
            let version =
                timeout(PATIENCE, self.versions.recv()).await.unwrap().unwrap().expect("never deleted");
            assert_eq!(uid.get_or_insert(version["metadata"]["uid"].clone()), &version["metadata"]["uid"]);
            let now = routes_in(&version);
            assert!(now.is_superset(&before), "lost {:?}", before.difference(&now));
            (before, count) = (now, count + 1);
        }
        count
    }
}
