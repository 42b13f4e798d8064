//! Reconcile and discovery on a real API server: how soon a new policy is routed among 1,000 and a new
//! CRD resolves, and how much memory the server holds. With the argument `crds`, discovery under the churn
//! of 1,000 CRDs instead. Needs what `scripts/test-cluster` installs.

#[path = "../tests/churn/mod.rs"]
mod churn;
#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use churn::crd;
use futures::{StreamExt, stream};
use policyc::catalog::Catalog;
use policyc::cluster::{Catalogs, Cluster, Detail, Target, WatchEvent};
use policyc::grpc::pb;
use serde_json::{Value, json};
use support::{ApiServer, SIDECAR_USER, Sidecar, until};
use tokio::time::sleep;

const POLICIES: usize = 1_000;
const CRDS: usize = 1_000;
const SAMPLES: usize = 20;
const KINDS: [&str; 8] =
    ["Pod", "Pod", "Pod", "Deployment", "Ingress", "Secret", "Role", "PersistentVolumeClaim"];

/// Of the size of a typical published policy, with the copy of itself that `kubectl apply` leaves.
fn classic(index: usize) -> Value {
    let mut resources = json!({"kinds": [KINDS[index % KINDS.len()]]});
    if index.is_multiple_of(10) {
        resources["namespaces"] = json!([format!("team-{}", index % 70)]);
    }
    let containers = json!([{"name": "*", "resources": {"limits": {"memory": "?*"}}, "image": "!*:latest"}]);
    let mut policy = json!({
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": format!("policy-{index}"), "annotations": {"description": "Why it matters. ".repeat(35)}},
        "spec": {"rules": [{
            "name": "check",
            "match": {"any": [{"resources": resources}]},
            "validate": {"message": format!("Rule {index} is broken."), "pattern": {"spec": {"containers": containers}}},
        }]},
    });
    let applied = policy.to_string();
    policy["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = applied.into();
    policy
}

fn on_resource(name: &str) -> Value {
    let rule = json!({"apiGroups": ["example.com"], "apiVersions": ["v1"], "resources": [name], "operations": ["CREATE"]});
    let spec =
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true"}]});
    json!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": name}, "spec": spec})
}

fn print_spread(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    println!("{what}: median {median:.0?}, worst {worst:.0?} of {}", times.len());
}

fn print_memory(what: &str, sidecar: &Sidecar) {
    let [now, peak] = ["VmRSS", "VmHWM"].map(|figure| sidecar.memory_bytes(figure) as f64 / 1e6);
    println!("{what}: {now:.1} MB, at most {peak:.1} MB");
}

async fn connect(kubeconfig: &str) -> Cluster {
    Cluster::connect(Some(kubeconfig.as_ref())).await.unwrap().unwrap()
}

/// From sending a CRD until the catalog has it, with no miss to hurry it.
async fn new_crds(api: &ApiServer, kubeconfig: &str, stem: &str) -> Vec<Duration> {
    let catalogs = Catalogs::watching(connect(kubeconfig).await);
    catalogs.ready().await;
    let mut times = Vec::new();
    for index in 0..SAMPLES / 2 {
        // Uneven, so that the samples fall on all phases of a poll.
        sleep(Duration::from_millis(70 * index as u64)).await;
        let (kind, began) = (format!("{stem}{index}"), Instant::now());
        api.create(&crd(&kind)).await;
        let has_it = |now: &Option<_>| {
            now.as_deref().is_some_and(|it: &Catalog| !it.resolve_resource(&kind).is_empty())
        };
        catalogs.subscribe().wait_for(has_it).await.unwrap();
        times.push(began.elapsed());
    }
    times
}

/// From sending a policy until a watch shows its route.
async fn new_policies(api: &ApiServer) -> Vec<Duration> {
    let target = Target::new("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations");
    let mut events = connect(api.kubeconfig()).await.watch(&target, Detail::Whole);
    while events.next().await != Some(WatchEvent::Synced) {}
    let mut times = Vec::new();
    for index in 0..SAMPLES {
        let (name, began) = (format!("novelty{index}s"), Instant::now());
        api.create(&on_resource(&name)).await;
        while !matches!(events.next().await, Some(WatchEvent::Changed(it)) if it.json.contains(&name)) {}
        times.push(began.elapsed());
    }
    times
}

#[tokio::main]
async fn main() {
    let api = ApiServer::start().await;
    if std::env::args().any(|argument| argument == "crds") {
        many_crds(&api).await
    } else {
        many_policies(&api).await
    }
}

async fn many_crds(api: &ApiServer) {
    let began = Instant::now();
    let sidecar = churn::outlast(api, CRDS).await;
    let reads = api.calls_of(SIDECAR_USER).iter().filter(|call| call.uri == "/apis").count();
    println!(
        "{CRDS} CRDs came, and a tenth as many went, in {:.0?} and {reads} reads of discovery",
        began.elapsed()
    );

    print_spread("a new CRD resolves, by watch", new_crds(api, api.kubeconfig(), "Watched").await);
    for count in [1, 100] {
        let kinds = || (0..count).map(|index| format!("Kind{}", index * 7)).collect();
        let resolve = async |_| {
            let (kinds, began) = (kinds(), Instant::now());
            assert_eq!(churn::resolve(&sidecar, kinds).await, count);
            began.elapsed()
        };
        let times = stream::iter(0..1_000).then(resolve).collect().await;
        print_spread(&format!("Resolve of {count} over a Unix socket"), times);
    }
    print_memory("with those CRDs", &sidecar);
}

async fn many_policies(api: &ApiServer) {
    print_spread("a new CRD resolves, by watch", new_crds(api, api.kubeconfig(), "Watched").await);
    let unprivileged = api.kubeconfig_of_service_account("default", "poller").await;
    print_spread("a new CRD resolves, by polling", new_crds(api, &unprivileged, "Polled").await);

    api.install_kyverno_crds(&["clusterpolicies", "validatingpolicies"]).await;
    stream::iter(0..POLICIES)
        .for_each_concurrent(4, async |index| drop(api.create(&classic(index)).await))
        .await;
    let sidecar = Sidecar::for_cluster(api, &["--allow-writes"]).await;
    print_memory("idle", &sidecar);
    let began = Instant::now();
    let mut responses =
        sidecar.client().reconcile(pb::ReconcileRequest::default()).await.unwrap().into_inner();
    let first = responses.message().await.unwrap().unwrap();
    assert_eq!(first.policies.iter().filter(|status| status.ready).count(), POLICIES);
    println!("{POLICIES} policies are listed and routed after {:.2?}", began.elapsed());
    until("every status", async || {
        sleep(Duration::from_millis(500)).await;
        let calls = api.calls_of(SIDECAR_USER);
        calls.iter().filter(|call| call.verb == "patch" && call.code == Some(200)).count() >= POLICIES
    })
    .await;
    println!("their statuses are written after {:.0?}", began.elapsed());
    print_spread("a new policy is routed, each right after the last", new_policies(api).await);
    print_memory("reconciling", &sidecar);
}
