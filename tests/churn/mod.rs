//! CRDs that come and go while a reconciler runs.

use futures::{StreamExt, stream};
use policyc::grpc::pb;
use serde_json::{Value, json};

use crate::support::{ApiServer, SIDECAR_USER, Sidecar, until};

pub fn crd(kind: &str) -> Value {
    let plural = kind.to_lowercase();
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let group = format!("{plural}.example.com");
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

/// How many resources the kinds stand for.
pub async fn resolve(sidecar: &Sidecar, kinds: Vec<String>) -> usize {
    let answer = sidecar.client().resolve(pb::ResolveRequest { kinds, ..Default::default() }).await.unwrap();
    answer.get_ref().resolutions.iter().map(|it| it.resources.len()).sum()
}

/// Creates `Kind0` and so on, and a tenth as many that go at once. The sidecar must see all of that, and keep
/// the route of a CRD that stays.
pub async fn outlast(api: &ApiServer, crds: usize) -> Sidecar {
    api.install_kyverno_crds(&["clusterpolicies"]).await;
    api.install_crd(&crd("Steady").to_string()).await;
    api.put_all(
        "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: steady},
          spec: {rules: [{name: r, match: {any: [{resources: {kinds: [Steady]}}]}, validate: {deny: {}}}]}}",
    )
    .await;
    let sidecar = Sidecar::for_cluster(api, &["--allow-writes"]).await;
    let mut responses =
        sidecar.client().reconcile(pb::ReconcileRequest::default()).await.unwrap().into_inner();
    assert!(responses.message().await.unwrap().unwrap().policies[0].ready);

    let churn = stream::iter(0..crds).for_each_concurrent(4, async |index| {
        api.create(&crd(&format!("Kind{index}"))).await;
        if index.is_multiple_of(10) {
            api.delete(&api.path_of(&api.create(&crd(&format!("Brief{index}"))).await).await).await;
        }
    });
    churn.await;
    until("every CRD", async || resolve(&sidecar, vec!["Kind*".into()]).await == crds).await;
    until("the brief ones to go", async || resolve(&sidecar, vec!["Brief*".into()]).await == 0).await;
    let calls = api.calls_of(SIDECAR_USER);
    assert!(!calls.iter().any(|call| call.verb == "update"), "the churn changed a configuration");
    sidecar
}
