//! Resolve on the cached discovery of a real API server.

mod churn;
mod proxy;
mod support;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use policyc::catalog::{Catalog, Source};
use policyc::cluster::{Catalogs, Cluster, discover};
use policyc::grpc::pb;
use proxy::{Fault, Proxy};
use serde_json::{Value, json};
use support::{ApiServer, Authority, SIDECAR_USER, Sidecar, eventually, run, until};
use tokio::net::TcpListener;
use tokio::time::sleep;
use tonic::Code;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn crd(kind: &str, group: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    let version = |name: &str, storage: bool| {
        json!({
            "name": name,
            "served": true,
            "storage": storage,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            "subresources": {"status": {}, "scale": scale},
        })
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version("v1beta1", true), version("v1", false)],
        },
    })
}

fn request(kind: &str) -> pb::ResolveRequest {
    pb::ResolveRequest { kinds: vec![kind.into()], ..Default::default() }
}

async fn resolve(sidecar: &Sidecar, kind: &str) -> pb::Resolution {
    sidecar.client().resolve(request(kind)).await.unwrap().into_inner().resolutions.remove(0)
}

async fn stale_group_versions(sidecar: &Sidecar) -> Vec<String> {
    let response = sidecar.client().resolve(request("Pod")).await.unwrap().into_inner();
    response.discovery.unwrap().stale_group_versions
}

fn codes(resolution: &pb::Resolution) -> Vec<&str> {
    resolution.diagnostics.iter().map(|diagnostic| diagnostic.code.as_str()).collect()
}

async fn connect(kubeconfig: &str) -> Cluster {
    Cluster::connect(Some(kubeconfig.as_ref())).await.unwrap().unwrap()
}

/// Whether the catalog has `kind`. Unlike a Resolve that misses, asking this causes no refresh.
fn has(catalogs: &Catalogs, kind: &str) -> bool {
    !catalogs.current().unwrap().kind_resolution(kind).resources.is_empty()
}

/// The codes of the answers to `/apis`, once there has been no request for a while.
async fn settled_reads(api: &ApiServer) -> Vec<Option<u64>> {
    let reads = || {
        let calls = api.calls_of(SIDECAR_USER).into_iter();
        calls.filter(|call| call.uri == "/apis").map(|call| call.code).collect::<Vec<_>>()
    };
    eventually("discovery to settle", async || {
        let before = reads();
        sleep(Duration::from_millis(3100)).await;
        (reads() == before).then_some(before)
    })
    .await
}

#[tokio::test]
async fn without_a_cluster_the_embedded_table_answers() {
    let sidecar = Sidecar::start(&[]).await;
    let call = async |request| sidecar.client().resolve(request).await.map(tonic::Response::into_inner);
    let crds = vec![crd("Kiln", "example.com").to_string()];
    let both = pb::ResolveRequest { resources: vec!["kilns/scale".into()], crds, ..request("Pod/exec") };
    let response = call(both).await.unwrap();
    assert_eq!(response.discovery.unwrap().source(), pb::discovery::Source::Embedded);
    let kinds: Vec<_> = response.resolutions.iter().map(|it| it.resources[0].kind.as_str()).collect();
    assert_eq!(kinds, ["PodExecOptions", "Scale"]);
    assert_eq!(codes(&resolve(&sidecar, "Kiln").await), ["unknown-kind"], "CRDs count for one call only");
    assert_eq!(codes(&resolve(&sidecar, "a/b/c/d/e").await), ["invalid-kind"]);

    for (kinds, crd, code, cause) in [
        (vec![], "{", Code::InvalidArgument, "crds[0]"),
        (vec![], "kind: CustomResourceDefinition", Code::InvalidArgument, "spec.group is required"),
        (vec!["Pod".into(); 10_001], "", Code::ResourceExhausted, "limit of 10000"),
        (vec!["*/*".into(); 1_000], "", Code::ResourceExhausted, "limit of 100000"),
    ] {
        let status =
            call(pb::ResolveRequest { kinds, crds: vec![crd.into()], resources: vec![] }).await.unwrap_err();
        assert!(status.code() == code && status.message().contains(cause), "{status}");
    }
}

#[test]
fn the_command_takes_both_spellings_and_exits_by_what_it_finds() {
    let definition = crd("Kiln", "example.com").to_string();
    let found = run(&["resolve", "v1/Kiln", "deploy", "--crds", "-", "-o", "json"], &definition).success();
    let found: Value = serde_json::from_str(&found).unwrap();
    assert_eq!(
        [&found[0]["resources"][0]["resource"], &found[1]["resources"][0]["kind"]],
        ["kilns", "Deployment"]
    );

    let miss = run(&["resolve", "Pod", "Secert"], "");
    assert!(miss.code == 1 && miss.stderr.contains("did you mean Secret?"), "{miss:?}");
    assert!(run(&["resolve", "Configmap"], "").stderr.contains("in a policy, write v1/ConfigMap"));
    let wrong = run(&["resolve", "Pod", "--kubeconfig", "no-such-file"], "");
    assert!(wrong.code == 2 && wrong.stdout.is_empty() && wrong.stderr.contains("no-such-file"), "{wrong:?}");
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn hits_are_free_misses_share_a_refresh_and_events_bring_new_kinds() {
    let api = ApiServer::start().await;
    let sidecar = Sidecar::for_cluster(&api, &[]).await;
    let before = settled_reads(&api).await.len();
    for _ in 0..100 {
        assert_eq!(resolve(&sidecar, "Deployment").await.resources.len(), 1);
    }
    assert_eq!(settled_reads(&api).await.len(), before, "a hit makes no call");

    let began = Instant::now();
    let misses = join_all((0..40).map(|_| resolve(&sidecar, "Kiln"))).await;
    let allowed = 1 + began.elapsed().as_millis() as usize / 500;
    assert!(misses.iter().all(|miss| codes(miss) == ["unknown-kind"]));
    let reads = &settled_reads(&api).await[before..];
    assert!((1..=allowed).contains(&reads.len()), "{reads:?}");
    assert!(reads.iter().all(|code| *code == Some(304)), "the ETag is sent: {reads:?}");
    let calls = api.calls_of(SIDECAR_USER);
    assert!(!calls.iter().any(|call| call.uri == "/apis/apps/v1" || call.is_write()), "{calls:?}");

    // A namesake in a second group is never a miss, so only an event can bring it.
    api.create(&crd("Deployment", "example.com")).await;
    until("the new CRD", async || resolve(&sidecar, "Deployment").await.resources.len() == 3).await;
    api.delete(&format!("{CRDS}/deployments.example.com")).await;
    until("the CRD to go", async || resolve(&sidecar, "Deployment").await.resources.len() == 1).await;
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn the_table_a_crd_and_both_forms_of_discovery_agree() {
    let api = ApiServer::start().await;
    let direct = connect(api.kubeconfig()).await;
    let bare = discover(&direct).await.unwrap();
    assert_eq!(bare.source(), Source::Cluster);
    if bare.kubernetes_version().starts_with("v1.34.") {
        assert_eq!(bare.resources(), &Catalog::embedded().resources()[..bare.resources().len()]);
    }

    let kilns = crd("Kiln", "example.com");
    api.install_crd(&kilns.to_string()).await;
    let foreseen = bare.with_crds(&[kilns]).unwrap();
    until("discovery to list what was foreseen", async || {
        discover(&direct).await.unwrap().resources() == foreseen.resources()
    })
    .await;

    let proxy = Proxy::start(&api).await;
    let old_server = |failing: &'static str| {
        proxy.set(move |call| match call.url.as_str() {
            "/api" | "/apis" => Fault::OldDiscovery,
            url if url == failing => Fault::Status(503),
            _ => Fault::None,
        });
    };
    old_server("");
    let catalogs = Catalogs::watching(connect(&proxy.kubeconfig).await);
    assert_eq!(catalogs.ready().await.resources(), foreseen.resources());
    assert!(proxy.take_calls().iter().any(|call| call.url == "/apis/apps/v1"));

    old_server("/apis/batch/v1");
    api.create(&crd("Anvil", "example.com")).await;
    until("the new CRD", async || has(&catalogs, "Anvil")).await;
    assert_eq!(catalogs.current().unwrap().stale_group_versions(), ["batch/v1"]);
    assert!(has(&catalogs, "CronJob"));
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn without_the_right_to_watch_polling_finds_new_kinds_and_a_rotated_token_is_picked_up() {
    let api = ApiServer::start().await;
    let kubeconfig = api.kubeconfig_of_service_account("default", "first").await;
    let catalogs = Catalogs::watching(connect(&kubeconfig).await);
    catalogs.ready().await;
    api.create(&crd("Kiln", "example.com")).await;
    until("the new CRD", async || has(&catalogs, "Kiln")).await;
    let calls = api.calls_of("system:serviceaccount:default:first");
    assert!(
        calls.iter().any(|call| call.code == Some(403)) && !calls.iter().any(|call| call.verb == "watch")
    );

    std::fs::copy(api.kubeconfig_of_service_account("default", "second").await, &kubeconfig).unwrap();
    api.delete("/api/v1/namespaces/default/serviceaccounts/first").await;
    until("the new token", async || !api.calls_of("system:serviceaccount:default:second").is_empty()).await;
    api.create(&crd("Anvil", "example.com")).await;
    until("the next CRD", async || has(&catalogs, "Anvil")).await;
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_churn_of_crds_is_followed_and_changes_no_route() {
    let api = ApiServer::start().await;
    let sidecar = churn::outlast(&api, 40).await;
    assert_eq!(churn::resolve(&sidecar, vec!["Steady".into()]).await, 1);
}

/// Serves the discovery of `meters.example.com/v1`, as an aggregated API does.
async fn serve_meters(listener: TcpListener) {
    let acceptor = Authority::generate().issue().acceptor();
    let gauges = json!({"name": "gauges", "kind": "Gauge", "namespaced": false, "verbs": ["get"]});
    let listing =
        json!({"kind": "APIResourceList", "groupVersion": "meters.example.com/v1", "resources": [gauges]});
    let listing: Arc<str> = listing.to_string().into();
    while let Ok((stream, _)) = listener.accept().await {
        let (handshake, listing) = (acceptor.accept(stream), Arc::clone(&listing));
        tokio::spawn(async move {
            let handler = service_fn(|request: http::Request<_>| {
                let code = if request.uri().path() == "/apis/meters.example.com/v1" { 200 } else { 404 };
                let response =
                    http::Response::builder().status(code).header("content-type", "application/json");
                std::future::ready(response.body(listing.to_string()))
            });
            http1::Builder::new().serve_connection(TokioIo::new(handshake.await.ok()?), handler).await.ok()
        });
    }
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_failing_aggregated_api_keeps_its_last_known_resources() {
    let api = ApiServer::start().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(serve_meters(listener));
    api.put_all(&format!(
        "{{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {{name: v1.meters.example.com}},
          spec: {{group: meters.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100,
                 insecureSkipTLSVerify: true, service: {{namespace: default, name: meters, port: {port}}}}}}}"
    ))
    .await;

    api.install_kyverno_crds(&["clusterpolicies"]).await;
    api.put_all(
        "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: gauges},
          spec: {rules: [{name: r, match: {any: [{resources: {kinds: [Gauge]}}]}, validate: {deny: {}}}]}}",
    )
    .await;
    let routes = async |resource: &str| {
        let stored = api.list("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations").await;
        stored.iter().any(|it| it["webhooks"][0]["rules"][0]["resources"][0] == resource)
    };

    let sidecar = Sidecar::for_cluster(&api, &["--allow-writes"]).await;
    let mut updates = sidecar.client().reconcile(pb::ReconcileRequest::default()).await.unwrap().into_inner();
    until("a route for the whole group", async || routes("*/*").await).await;
    until("a stale group", async || stale_group_versions(&sidecar).await == ["meters.example.com/v1"]).await;
    let miss = resolve(&sidecar, "Gauge").await;
    assert!(miss.diagnostics[0].message.contains("it may be in meters.example.com/v1"), "{miss:?}");

    let spec = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
    api.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "meters"}, "spec": spec}))
        .await;
    until("the group to recover", async || resolve(&sidecar, "Gauge").await.diagnostics.is_empty()).await;
    until("a route for gauges alone", async || routes("gauges").await).await;

    api.delete("/api/v1/namespaces/default/services/meters").await;
    until("the group to fail", async || !stale_group_versions(&sidecar).await.is_empty()).await;
    let kept = resolve(&sidecar, "Gauge").await;
    assert_eq!((kept.resources[0].resource.as_str(), codes(&kept)), ("gauges", vec!["stale-discovery"]));
    while let Ok(update) = tokio::time::timeout(Duration::from_secs(1), updates.message()).await {
        assert!(update.unwrap().unwrap().policies.iter().all(|status| status.ready));
    }
    assert!(routes("gauges").await);
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_cluster_that_is_down_never_falls_back_to_the_table() {
    let mut api = ApiServer::start().await;
    api.install_crd(&crd("Kiln", "example.com").to_string()).await;
    // A CRD is served before discovery lists it, and a restart vouches only for those that it listed.
    let is_listed = async || run(&["resolve", "Kiln", "--kubeconfig", api.kubeconfig()], "").code == 0;
    until("discovery to list the CRD", is_listed).await;
    api.stop();
    let command = run(&["resolve", "Pod", "--kubeconfig", api.kubeconfig()], "");
    assert!(command.code == 2 && command.stdout.is_empty() && command.stderr.contains("cannot be reached"));
    let mut sidecar = Sidecar::listening(&["--kubeconfig", api.kubeconfig()]).await;
    assert_eq!(sidecar.client().resolve(request("Pod")).await.unwrap_err().code(), Code::Unavailable);
    assert!(!sidecar.is_serving().await);

    api.restart().await;
    sidecar.serving().await;
    let first = resolve(&sidecar, "Kiln").await;
    assert_eq!(first.resources.len(), 2, "the first catalog is whole: {first:?}");

    api.stop();
    until("doubt about a miss", async || {
        codes(&resolve(&sidecar, "ClusterPolicy").await) == ["unknown-kind", "cluster-unavailable"]
    })
    .await;
    assert_eq!(resolve(&sidecar, "Kiln").await.resources.len(), 2, "hits are served meanwhile");
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn no_kind_is_lost_to_a_server_that_is_starting_throttling_or_failing() {
    let api = ApiServer::start().await;
    let proxy = Proxy::start(&api).await;
    let catalogs = Catalogs::watching(connect(&proxy.kubeconfig).await);
    let whole = catalogs.ready().await.fingerprint();
    let fails_with = async |cause: &str| {
        until(cause, async || {
            catalogs.refresh_after_miss().await.is_err_and(|it| it.to_string().contains(cause))
        })
        .await;
        assert_eq!(catalogs.current().unwrap().fingerprint(), whole);
        proxy.heal();
        until("recovery", async || catalogs.refresh_after_miss().await.is_ok()).await;
    };

    proxy.set(|call| match call.url.as_str() {
        "/apis" => Fault::Body(r#"{"kind": "APIGroupDiscoveryList", "items": []}"#),
        url if url.starts_with("/readyz") => Fault::Status(500),
        _ => Fault::None,
    });
    fails_with("not ready").await;
    proxy.set(|_| Fault::Body("<html>"));
    fails_with("cannot be read: the API server's answer").await;
    proxy.set(|_| Fault::Status(503));
    fails_with("503").await;

    let mut refusals = 2;
    proxy.set(move |call| {
        if call.url == "/apis" && refusals > 0 {
            refusals -= 1;
            return Fault::Status(429);
        }
        Fault::None
    });
    let began = Instant::now();
    api.create(&crd("Kiln", "example.com")).await;
    until("the new CRD", async || has(&catalogs, "Kiln")).await;
    assert!(began.elapsed() >= Duration::from_secs(2), "Retry-After is honoured");
}
