//! The server's readiness and metrics, with a cluster that is away at first.

mod support;

use policyc::grpc::pb;
use support::{ApiServer, Sidecar, http_get, loopback, run};
use tonic::Code;

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn is_not_serving_until_its_cluster_has_answered() {
    let mut api = ApiServer::start().await;
    api.stop();
    let metrics = loopback();
    let flags = ["--kubeconfig", api.kubeconfig(), "--metrics-listen", &metrics, "--allow-writes"];
    let mut sidecar = Sidecar::listening(&flags).await;
    let (address, mut client) = (sidecar.address(), sidecar.client());
    let request = pb::ResolveRequest { kinds: vec!["Pod".into()], ..Default::default() };

    let probe = run(&["health", "--address", &address], "");
    assert_eq!((probe.code, probe.stdout.as_str()), (1, "NOT_SERVING\n"));
    run(&["health", "--address", &address, "--live"], "").success();
    assert_eq!(client.resolve(request.clone()).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(client.describe(pb::DescribeRequest {}).await.unwrap().get_ref().discovery, None);

    assert!(http_get(&metrics, "/readyz").await.starts_with("HTTP/1.1 503"));

    api.restart().await;
    sidecar.serving().await;
    let discovery = client.resolve(request).await.unwrap().into_inner().discovery.unwrap();
    assert_eq!(discovery.source(), pb::discovery::Source::Cluster);

    // With no policies it still writes the two configurations.
    let mut passes = client.reconcile(pb::ReconcileRequest::default()).await.unwrap().into_inner();
    passes.message().await.unwrap().unwrap();
    let scraped = http_get(&metrics, "/metrics").await;
    assert!(scraped.contains("\npolicyc_writes_total 2\n"), "{scraped}");
    assert!(scraped.contains("\npolicyc_discovery_age_seconds "), "{scraped}");
}
