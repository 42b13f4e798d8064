//! Each policy's status: its form, and when it says ready.

use std::time::Duration;

use policyc::grpc::pb::reconcile_request::Writes;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::*;
use crate::support::{Api, ApiServer, SIDECAR_USER, eventually, until};

pub fn classic(name: &str, kind: &str) -> Value {
    let matches = json!({"any": [{"resources": {"kinds": [kind]}}]});
    json!({
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": name},
        "spec": {"rules": [
            {"name": "require", "match": matches, "validate": {"pattern": {"spec": {"priorityClassName": "?*"}}}},
            {"name": "add", "match": matches, "mutate": {"patchStrategicMerge": {"spec": {"hostname": "a"}}}},
        ]},
    })
}

/// Waits until a classic policy's Ready condition has this status for its current spec.
async fn status_with(api: &Api, path: &str, ready: &str) -> Value {
    eventually(&format!("{path} to have Ready={ready}"), async || {
        let mut stored = api.get(path).await?;
        let condition = stored["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == "Ready")?;
        let is_current = condition["observedGeneration"] == stored["metadata"]["generation"];
        (is_current && condition["status"] == ready).then(|| stored["status"].take())
    })
    .await
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_classic_status_has_readiness_counts_and_derived_rules() {
    let api = ApiServer::start().await;
    api.install_kyverno_crds(&["clusterpolicies"]).await;
    let created = api.create(&classic("limits", "Pod")).await;
    let path = api.path_of(&created).await;
    let sidecar = writer(api.kubeconfig()).await;
    let mut stream = Reconciling::start(&sidecar, Writes::All).await;
    let status = status_with(&api, &path, "True").await;
    assert_eq!(
        [&status["conditions"][0]["reason"], &status["conditions"][0]["message"]],
        ["Succeeded", "Ready"]
    );
    assert_eq!(status["rulecount"], json!({"validate": 1, "mutate": 1, "generate": 0, "verifyimages": 0}));
    let derived: Vec<_> =
        status["autogen"]["rules"].as_array().unwrap().iter().map(|rule| &rule["name"]).collect();
    assert_eq!(derived, ["autogen-require", "autogen-cronjob-require", "autogen-add", "autogen-cronjob-add"]);
    assert_eq!(api.get(&path).await.unwrap()["spec"], created["spec"], "derived rules stay out of the spec");
    let order: Vec<_> = writes(&api, SIDECAR_USER).into_iter().map(|call| call.verb).collect();
    assert_eq!(order, ["create", "create", "patch"], "the status follows the configurations");
    let exempt = &api.get(VALIDATING).await.unwrap()["webhooks"][0]["namespaceSelector"];
    assert_eq!(exempt["matchExpressions"][0]["values"], json!(["kube-system", "policyc"]));

    api.patch(&format!("{path}/status"), &json!({"status": {"conditions": []}})).await;
    status_with(&api, &path, "True").await;

    // A kind whose CRD comes later is routed unprompted.
    api.put(&classic("limits", "Kiln")).await;
    let status = status_with(&api, &path, "False").await;
    assert!(status["conditions"][0]["message"].as_str().unwrap().contains("Kiln"), "{status}");
    assert_eq!(status["autogen"]["rules"], Value::Null);
    api.install_crd(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: kilns.example.com},
          spec: {group: example.com, scope: Cluster, names: {kind: Kiln, plural: kilns}, versions:
            [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}",
    )
    .await;
    status_with(&api, &path, "True").await;
    assert!(routes_in(&api.get(MUTATING).await.unwrap()).contains("kilns"));
    stream.settles(1).await;

    // The API server stores deeper nesting than a JSON parser takes. That policy fails alone.
    let deep = format!("{}1{}", r#"{"a":"#.repeat(500), "}".repeat(500));
    let text = classic("deep", "Secret").to_string().replace(r#""?*""#, &deep);
    let (code, _) = api.send("POST", "/apis/kyverno.io/v1/clusterpolicies", "application/json", text).await;
    assert_eq!(code, 201);
    stream.until("a verdict", |now| now.policies.contains_key("deep")).await;
    until("its status", async || {
        let (_, text) = api.request("GET", "/apis/kyverno.io/v1/clusterpolicies/deep", &Value::Null).await;
        text.as_str().unwrap().contains(r#""type":"Ready""#)
    })
    .await;
    assert_eq!(stream.policies["deep"].diagnostics[0].code, "unreadable-policy");
    assert!(stream.policies["limits"].ready && stream.diagnostics.is_empty(), "{:?}", stream.diagnostics);
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn every_policy_kind_is_watched_and_gets_a_status_that_its_crd_accepts() {
    let api = ApiServer::start().await;
    let pods =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    let mutation =
        json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": "Object{}"}});
    let validations = json!([{"expression": "object.spec.containers.size() > 0"}]);
    let families = [
        ("Validating", json!({"validations": validations})),
        ("Mutating", json!({"mutations": [mutation]})),
        ("Generating", json!({"generate": [{"expression": "true"}]})),
        (
            "ImageValidating",
            json!({"validations": validations, "attestors": [{"name": "a", "cosign": {"key": {"data": "k"}}}]}),
        ),
    ];
    // Creating an object within seconds of its CRD is slow, so all the CRDs go first.
    for (family, _) in &families {
        let plural = format!("{}policies", family.to_lowercase());
        api.install_kyverno_crds(&[&plural, &format!("namespaced{plural}")]).await;
    }
    api.install_kyverno_crds(&["policies"]).await;
    let mut paths = Vec::new();
    for (family, mut spec) in families {
        spec["matchConstraints"] = json!({"resourceRules": [pods]});
        for kind in [format!("{family}Policy"), format!("Namespaced{family}Policy")] {
            let name = kind.to_lowercase();
            let object = json!({"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
            paths.push((family, api.path_of(&api.create(&object).await).await));
        }
    }
    let mut tenants = classic("tenants", "Pod");
    tenants["kind"] = "Policy".into();
    let tenants = api.path_of(&api.create(&tenants).await).await;

    let sidecar = writer(api.kubeconfig()).await;
    let mut stream = Reconciling::start(&sidecar, Writes::All).await;
    stream.until("a digest", |now| !now.digest.is_empty()).await;
    assert_eq!(stream.policies.len(), 9, "the first digest comes with every policy");
    status_with(&api, &tenants, "True").await;
    for (family, path) in &paths {
        let status = eventually(path, async || api.get(path).await?.get("status").cloned()).await;
        assert_eq!(status["conditionStatus"]["ready"], true, "{path}: {status}");
        assert_eq!(status["conditionStatus"]["conditions"][0]["type"], "WebhookConfigured");
        assert_eq!(status["autogen"]["configs"]["cronjobs"].is_object(), *family != "Generating", "{path}");
    }
    let before = writes(&api, SIDECAR_USER);
    let mut second = Reconciling::start(&sidecar, Writes::All).await;
    second.settles(9).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(writes(&api, SIDECAR_USER), before, "each status is stored as it was sent");

    // Another controller's condition is kept, and counts.
    let mut conditions = readiness(&api, "validatingpolicy", true).await;
    let mut foreign = conditions[0].clone();
    (foreign["type"], foreign["status"]) = ("RBACPermissionsGranted".into(), "False".into());
    conditions.as_array_mut().unwrap().push(foreign);
    let patch = json!({"status": {"conditionStatus": {"conditions": conditions}}});
    api.patch(&format!("{POLICIES}/validatingpolicy/status"), &patch).await;
    assert_eq!(readiness(&api, "validatingpolicy", false).await, conditions);
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_refused_write_makes_only_the_affected_policies_not_ready() {
    let api = api_server().await;
    let grant = async |configurations: &str, statuses: &str| {
        let rbac = "apiVersion: rbac.authorization.k8s.io/v1, metadata: {name: leader}";
        api.put_all(&format!(
            "{{{rbac}, kind: ClusterRole, rules: [
               {{apiGroups: [policies.kyverno.io], resources: [validatingpolicies], verbs: [list, watch]}},
               {{apiGroups: [policies.kyverno.io], resources: [validatingpolicies/status], verbs: [{statuses}]}},
               {{apiGroups: [admissionregistration.k8s.io], resources: ['*'], verbs: [create]}},
               {{apiGroups: [admissionregistration.k8s.io], resources: ['*'], verbs: [{configurations}],
                 resourceNames: [policyc-resource-validating-webhook-cfg, policyc-resource-mutating-webhook-cfg]}}]}}\n---\n\
             {{{rbac}, kind: ClusterRoleBinding, roleRef: {{kind: ClusterRole, name: leader}},
               subjects: [{{kind: ServiceAccount, namespace: default, name: leader}}]}}"
        ))
        .await;
    };
    grant("get, list, watch", "get").await;
    api.create(&policy("anvils")).await;
    let sidecar = writer(&api.kubeconfig_of_service_account("default", "leader").await).await;
    let mut stream = Reconciling::start(&sidecar, Writes::All).await;
    stream.says("status-not-written", "forbidden").await;
    grant("get, list, watch", "patch").await;
    let ready = readiness(&api, "anvils", true).await;

    api.create(&policy("bellows")).await;
    let refused = readiness(&api, "bellows", false).await;
    assert!(refused[0]["message"].as_str().unwrap().contains("cannot update resource"), "{refused}");
    stream.says("write-refused", "forbidden").await;
    stream.until("bellows", |now| now.policies.get("bellows").is_some_and(|it| !it.ready)).await;
    assert!(stream.policies["anvils"].ready, "its route is still stored");
    assert_eq!(readiness(&api, "anvils", true).await, ready);

    api.patch(VALIDATING, &json!({"webhooks": null})).await;
    readiness(&api, "anvils", false).await;
    grant("get, list, watch, update", "patch").await;
    routed(&api, &["anvils", "bellows"]).await;
    stream.settles(2).await;
    readiness(&api, "anvils", true).await;

    let status = format!("{POLICIES}/bellows/status");
    let rival = until("the end of the test", async || {
        api.patch(&status, &json!({"status": {"conditionStatus": {"ready": false}}})).await;
        false
    });
    tokio::select! { () = rival => {}, () = stream.says("write-fight", "its status") => {} }
}
