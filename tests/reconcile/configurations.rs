//! Creating, updating and restoring the configurations, and leaving alone what is right or another's.

use std::time::Duration;

use futures::future::join_all;
use policyc::grpc::pb;
use policyc::grpc::pb::reconcile_request::Writes;
use serde_json::{Value, json};
use tokio::time::sleep;
use tonic::Code;

use crate::proxy::Proxy;
use crate::rig::*;
use crate::support::{ApiServer, SIDECAR_USER, Sidecar, eventually, until};

async fn refusal(sidecar: &Sidecar, request: pb::ReconcileRequest) -> tonic::Status {
    sidecar.client().reconcile(request).await.unwrap_err()
}

#[tokio::test]
async fn without_a_cluster_the_call_says_what_to_do() {
    let status = refusal(&Sidecar::start(&["--allow-writes"]).await, pb::ReconcileRequest::default()).await;
    assert!(
        status.code() == Code::FailedPrecondition && status.message().contains("--kubeconfig"),
        "{status}"
    );
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn each_mode_writes_only_what_it_may() {
    let api = api_server().await;
    api.create(&policy("anvils")).await;
    let reader = Sidecar::for_cluster(&api, &[]).await;
    for (writes, generate) in [(Writes::Unspecified, false), (Writes::Status, false), (Writes::None, true)] {
        let request = pb::ReconcileRequest { writes: writes.into(), generate, ..Default::default() };
        let status = refusal(&reader, request).await;
        assert!(
            status.code() == Code::PermissionDenied && status.message().contains("--allow-writes"),
            "{status}"
        );
    }
    let unknown = pb::ReconcileRequest { writes: 9, ..Default::default() };
    assert_eq!(refusal(&reader, unknown).await.code(), Code::InvalidArgument);

    let mut replica = Reconciling::start(&reader, Writes::None).await;
    replica.settles(1).await;
    assert_eq!(replica.policies["anvils"].paths, ["/vpol/fail"]);
    api.create(&policy("bellows")).await;
    api.delete(&format!("{POLICIES}/anvils")).await;
    replica.until("the change", |now| now.policies.keys().eq(["bellows"])).await;
    assert_eq!(writes(&api, SIDECAR_USER), []);

    let sidecar = writer(api.kubeconfig()).await;
    let mut statuses = Reconciling::start(&sidecar, Writes::Status).await;
    readiness(&api, "bellows", true).await;
    statuses.says("configuration-differs", "").await;
    assert!(writes(&api, SIDECAR_USER).iter().all(|call| call.uri.contains("/status")));

    let mut leader = Reconciling::start(&sidecar, Writes::All).await;
    leader.settles(1).await;
    assert_eq!(leader.digest, replica.digest);
    statuses.until("agreement", |now| now.diagnostics.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn configurations_follow_their_policies_and_are_restored() {
    let api = ApiServer::start().await;
    let sidecar = writer(api.kubeconfig()).await;
    let mut stream = Reconciling::start(&sidecar, Writes::All).await;
    stream.says("no-policy-kinds", "install").await;
    let uid = routed(&api, &[""; 0]).await["metadata"]["uid"].take();
    until("the mutating configuration", async || api.get(MUTATING).await.is_some()).await;

    api.install_kyverno_crds(&["validatingpolicies"]).await;
    api.create(&policy("anvils")).await;
    let stored = routed(&api, &["anvils"]).await;
    assert_eq!(stored["metadata"]["uid"], uid, "updated in place");
    stream.settles(1).await;
    let manifests = api.list(POLICIES).await.iter().map(Value::to_string).collect();
    let compiled =
        sidecar.client().compile(pb::CompileRequest { manifests, ..Default::default() }).await.unwrap();
    let compiled = compiled.into_inner().configurations.unwrap();
    assert_eq!(serde_json::from_str::<Value>(&compiled.validating).unwrap()["webhooks"], stored["webhooks"]);
    assert_eq!(compiled.digest, stream.digest);

    api.patch(VALIDATING, &json!({"webhooks": null})).await;
    assert_eq!(routed(&api, &["anvils"]).await["metadata"]["uid"], uid);
    api.delete(VALIDATING).await;
    assert_eq!(routed(&api, &["anvils"]).await["webhooks"], stored["webhooks"]);

    let names: Vec<_> = (0..40).map(|index| format!("things{index}")).collect();
    let mut history = History::record(&api).await;
    join_all(names.iter().map(async |name| api.create(&policy(name)).await)).await;
    assert!(history.only_grew_to(41).await < 30, "a burst is coalesced");
    api.delete(POLICIES).await;
    assert_eq!(
        routed(&api, &[""; 0]).await["webhooks"],
        Value::Null,
        "the last policy takes its rules along"
    );

    api.create(&policy("bellows")).await;
    routed(&api, &["bellows"]).await;
    api.delete(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/validatingpolicies.policies.kyverno.io",
    )
    .await;
    stream.says("no-policy-kinds", "").await;
    stream.settles(0).await;
    routed(&api, &[""; 0]).await;
    assert!(writes(&api, SIDECAR_USER).iter().all(|call| call.verb != "delete"));
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn what_others_own_is_kept_and_a_fight_slows_down() {
    let api = api_server().await;
    api.create(&policy("anvils")).await;
    let sidecar = writer(api.kubeconfig()).await;
    let options = pb::CompileOptions {
        annotations: [("example.com/ours".into(), "1".into())].into(),
        platform_selector_keys: vec!["example.com/platform".into()],
        ..Default::default()
    };
    let request = pb::ReconcileRequest { options: Some(options), ..Default::default() };
    let mut stream = Reconciling::with(&sidecar, request).await;

    let term = |key: &str| json!({"key": key, "operator": "NotIn", "values": ["x"]});
    let platform =
        ["kubernetes.azure.com/managedby", "gardener.cloud/purpose", "example.com/platform"].map(term);
    let mut edited = routed(&api, &["anvils"]).await;
    edited["metadata"]["annotations"] = json!({"cert-manager.io/inject-ca-from": "a/b"});
    edited["webhooks"][0]["clientConfig"]["caBundle"] = "aW5qZWN0ZWQ=".into();
    let terms = edited["webhooks"][0]["namespaceSelector"]["matchExpressions"].as_array_mut().unwrap();
    terms.extend(platform.iter().cloned().chain([term("example.com/bypass")]));
    api.put(&edited).await;
    api.create(&policy("bellows")).await;
    let kept = routed(&api, &["anvils", "bellows"]).await;
    assert_eq!(
        kept["metadata"]["annotations"],
        json!({"cert-manager.io/inject-ca-from": "a/b", "example.com/ours": "1"})
    );
    assert_eq!(kept["webhooks"][0]["clientConfig"]["caBundle"], "aW5qZWN0ZWQ=");
    let terms = kept["webhooks"][0]["namespaceSelector"]["matchExpressions"].as_array().unwrap();
    assert!(
        platform.iter().all(|it| terms.contains(it)) && !terms.contains(&term("example.com/bypass")),
        "{terms:?}"
    );

    let updates = || writes(&api, SIDECAR_USER).iter().filter(|call| call.verb == "update").count();
    let before = updates();
    let rival = async {
        loop {
            api.patch(&format!("{VALIDATING}?fieldManager=rival"), &json!({"webhooks": null})).await;
            sleep(Duration::from_millis(20)).await;
        }
    };
    let fight = async {
        stream.says("write-fight", "keeps undoing").await;
        sleep(Duration::from_secs(3)).await;
    };
    tokio::select! { _ = rival => {}, () = fight => {} }
    // Five at once, then after at least 0.37, 0.75, 1.5 and 3 s.
    assert!((5..=9).contains(&(updates() - before)), "{} writes", updates() - before);

    api.create(&policy("chisels")).await;
    routed(&api, &["anvils", "bellows", "chisels"]).await;
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_settled_cluster_sees_no_write_in_a_minute_and_a_silent_watch_is_replaced() {
    let api = api_server().await;
    api.install_kyverno_crds(&["clusterpolicies"]).await;
    let mut on_pods = policy("pods");
    on_pods["spec"]["matchConstraints"]["resourceRules"][0]["apiGroups"] = json!([""]);
    api.create(&on_pods).await;
    let classic = api.path_of(&api.create(&crate::statuses::classic("limits", "Pod")).await).await;
    let first = writer(api.kubeconfig()).await;
    let stream = Reconciling::start(&first, Writes::All).await;
    readiness(&api, "pods", true).await;
    eventually("a status", async || api.get(&classic).await?.get("status").cloned()).await;
    let proxy = Proxy::start(&api).await;
    let reader = Sidecar::start(&["--kubeconfig", &proxy.kubeconfig]).await;
    let mut replica = Reconciling::start(&reader, Writes::None).await;
    replica.settles(2).await;
    proxy.hold_watches("policies");

    // A successor knows only what is stored, and must find nothing to do either.
    let before = writes(&api, SIDECAR_USER);
    let second = writer(api.kubeconfig()).await;
    let successor = Reconciling::start(&second, Writes::All).await;
    tokio::join!(sleep(Duration::from_secs(60)), replica.says("policies-unknown", "no answer in"));
    assert_eq!(writes(&api, SIDECAR_USER), before);

    let standing = api.get(VALIDATING).await;
    drop((stream, successor));
    sleep(Duration::from_millis(500)).await;
    proxy.heal();
    api.create(&policy("anvils")).await;
    replica.settles(3).await;
    sleep(Duration::from_millis(500)).await;
    assert_eq!(api.get(VALIDATING).await, standing, "an ended stream neither writes nor cleans up");
}
