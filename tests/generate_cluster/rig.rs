//! A cluster with Kyverno's CRDs, and a controller that does no more than enqueue and hold Reconcile.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use policyc::cluster::{Catalogs, Cluster};
use policyc::grpc::pb::generate_request::{Cause, Mode};
use policyc::grpc::pb::{self, reconcile_request::Writes};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{ApiCall, ApiServer, Client, Sidecar, Webhook, checkout, until};

pub const REQUESTS: &str = "/apis/kyverno.io/v2/namespaces/policyc/updaterequests";
pub const CLUSTER_POLICIES: &str = "/apis/kyverno.io/v1/clusterpolicies";
const USER: &str = "system:serviceaccount:policyc:policyc";

/// What the operator grants for the kinds that the tests' policies name.
const RIGHTS: &str = r#"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: generated-kinds}
rules:
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, list]}
  - apiGroups: ["", networking.k8s.io]
    resources: [configmaps, secrets, networkpolicies]
    verbs: [get, list, watch, create, update, patch, delete]
"#;

pub struct Rig {
    api: ApiServer,
    kubeconfig: String,
    /// Whom the webhook calls. With nobody it lets every change pass unseen.
    enqueuer: Arc<Mutex<Option<Client>>>,
    webhook: Webhook,
}

impl Deref for Rig {
    type Target = ApiServer;

    fn deref(&self) -> &ApiServer {
        &self.api
    }
}

/// A sidecar whose Reconcile is being held.
pub struct Leader {
    pub sidecar: Sidecar,
    diagnostics: Arc<Mutex<Vec<pb::Diagnostic>>>,
    _stream: AbortOnDropHandle<()>,
}

impl Leader {
    pub async fn of(sidecar: Sidecar) -> Self {
        let request = pb::ReconcileRequest {
            options: Some(pb::CompileOptions {
                endpoint: Some(pb::compile_options::Endpoint::Url("https://127.0.0.1:1".into())),
                ..Default::default()
            }),
            writes: Writes::None.into(),
            generate: true,
            adopt: false,
        };
        let mut reports = sidecar.client().reconcile(request).await.unwrap().into_inner();
        let diagnostics = Arc::<Mutex<_>>::default();
        let latest = diagnostics.clone();
        let stream = tokio::spawn(async move {
            while let Ok(Some(report)) = reports.message().await {
                *latest.lock() = report.diagnostics;
            }
        });
        Self { sidecar, diagnostics, _stream: AbortOnDropHandle::new(stream) }
    }

    pub fn says(&self, code: &str) -> bool {
        self.diagnostics.lock().iter().any(|diagnostic| diagnostic.code == code)
    }
}

impl Rig {
    pub async fn start() -> Self {
        let api = ApiServer::start().await;
        let kinds = ["clusterpolicies", "generatingpolicies", "updaterequests", "ephemeralreports"];
        api.install_kyverno_crds(&kinds).await;
        for namespace in ["policyc", "team", "templates"] {
            api.create_namespace(namespace).await;
        }
        for file in ["read", "generate"] {
            api.put_all(
                &std::fs::read_to_string(checkout().join(format!("deploy/roles/{file}.yaml"))).unwrap(),
            )
            .await;
        }
        api.put_all(RIGHTS).await;
        for role in ["policyc-read", "policyc-generate", "generated-kinds", "policyc-generate-requests"] {
            let (kind, namespace) = if role.ends_with("requests") {
                ("RoleBinding", Some("policyc"))
            } else {
                ("ClusterRoleBinding", None)
            };
            api.create(&json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": kind,
                "metadata": {"name": role, "namespace": namespace},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "namespace": "policyc", "name": "policyc"}],
            }))
            .await;
        }
        // A CRD is served a little before discovery lists it.
        let cluster = Cluster::connect(Some(api.kubeconfig().as_ref())).await.unwrap().unwrap();
        let catalogs = Catalogs::watching(cluster);
        until("discovery", async || {
            let catalog = catalogs.ready().await;
            kinds.iter().all(|plural| catalog.resources().iter().any(|it| it.resource == *plural))
        })
        .await;
        let kubeconfig = api.kubeconfig_of_service_account("policyc", "policyc").await;
        let enqueuer = Arc::<Mutex<Option<Client>>>::default();
        let current = enqueuer.clone();
        let webhook = Webhook::answering(move |call| answer(current.lock().clone(), call.review)).await;
        Self { api, kubeconfig, enqueuer, webhook }
    }

    /// Sends every change to a ServiceAccount through the webhook.
    pub async fn route_triggers(&self) {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["serviceaccounts"], "operations": ["*"]});
        self.create(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "enqueue"},
            "webhooks": [{
                "name": "enqueue.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "NoneOnDryRun",
                "timeoutSeconds": 30,
                "clientConfig": self.webhook.client_config("/"),
                "rules": [rule],
            }],
        }))
        .await;
        until("the webhook to be called", async || {
            self.request("POST", "/api/v1/namespaces/team/serviceaccounts?dryRun=All", &trigger("probe"))
                .await;
            !self.webhook.take_calls().is_empty()
        })
        .await;
    }

    pub async fn sidecar(&self, flags: &[&str]) -> Sidecar {
        let usual = ["--kubeconfig", &self.kubeconfig, "--allow-writes", "--namespace", "policyc"];
        Sidecar::start(&[&usual, flags].concat()).await
    }

    pub fn enqueue_through(&self, sidecar: Option<&Sidecar>) {
        *self.enqueuer.lock() = sidecar.map(Sidecar::client);
    }

    /// Starts a sidecar that both enqueues and reconciles.
    pub async fn lead(&self) -> Leader {
        let sidecar = self.sidecar(&[]).await;
        self.enqueue_through(Some(&sidecar));
        Leader::of(sidecar).await
    }

    pub fn calls(&self) -> Vec<ApiCall> {
        self.calls_of(USER)
    }

    pub fn writes(&self) -> Vec<ApiCall> {
        self.calls().into_iter().filter(ApiCall::is_write).collect()
    }

    /// The `data` of every ConfigMap in `team`, as `name=key:value,...` in order.
    pub async fn config_maps(&self) -> Vec<String> {
        let line = |object: &Value| {
            let data: BTreeMap<String, String> =
                serde_json::from_value(object["data"].clone()).unwrap_or_default();
            let data: Vec<_> = data.iter().map(|(key, value)| format!("{key}:{value}")).collect();
            format!("{}={}", object["metadata"]["name"].as_str().unwrap(), data.join(","))
        };
        self.list("/api/v1/namespaces/team/configmaps").await.iter().map(line).collect()
    }

    /// Waits until `team` holds exactly these ConfigMaps, given as words.
    pub async fn expect_config_maps(&self, stage: &str, expected: &str) {
        let mut expected: Vec<_> = expected.split_whitespace().collect();
        expected.sort_by_key(|line| line.split('=').next());
        let mut found = Vec::new();
        let settled = until(stage, async || {
            found = self.config_maps().await;
            found == expected
        });
        _ = tokio::time::timeout(crate::support::PATIENCE / 2, settled).await;
        assert_eq!(found, expected, "{stage}");
    }

    pub async fn requests_are_gone(&self) {
        until("the UpdateRequests to be deleted", async || self.list(REQUESTS).await.is_empty()).await;
    }

    pub async fn has_event(&self, reason: &str, about: &str, words: &str) -> bool {
        self.list("/apis/events.k8s.io/v1/events").await.iter().any(|event| {
            event["reason"] == reason
                && event["regarding"]["name"] == about
                && event["note"].as_str().unwrap().contains(words)
        })
    }
}

/// Enqueues, and then denies a ServiceAccount named `denied`, as a later webhook might.
async fn answer(client: Option<Client>, review: Value) -> Value {
    if let Some(mut client) = client {
        let cause = Some(Cause::AdmissionRequest(review.to_string()));
        let request = pb::GenerateRequest { cause, mode: Mode::Enqueue.into(), ..Default::default() };
        if let Err(status) = client.generate(request).await {
            return json!({"allowed": false, "status": {"message": status.message()}});
        }
    }
    json!({"allowed": review["request"]["name"] != "denied"})
}

/// A ServiceAccount that the tests' policies match.
pub fn trigger(name: &str) -> Value {
    let metadata = json!({"namespace": "team", "name": name, "labels": {"generate": "yes", "tier": "1"}});
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
}

pub fn trigger_path(name: &str) -> String {
    format!("/api/v1/namespaces/team/serviceaccounts/{name}")
}

pub fn config_map(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps/{name}")
}

/// A ClusterPolicy with one synchronized rule, which makes ConfigMaps in the trigger's namespace.
pub fn classic(name: &str, fields: Value) -> Value {
    let mut generate = json!({"synchronize": true, "namespace": "{{ request.object.metadata.namespace }}"});
    if fields["cloneList"].is_null() {
        let target = format!("{name}-{{{{ request.object.metadata.name }}}}");
        json_patch::merge(&mut generate, &json!({"apiVersion": "v1", "kind": "ConfigMap", "name": target}));
    }
    json_patch::merge(&mut generate, &fields);
    let resources = json!({"kinds": ["ServiceAccount"], "selector": {"matchLabels": {"generate": "yes"}}});
    json!({
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": name},
        "spec": {"rules": [{"name": "make", "match": {"any": [{"resources": resources}]}, "generate": generate}]},
    })
}
