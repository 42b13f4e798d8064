//! The server's readiness when its cluster is away.

mod support;

use policyc::grpc::pb;
use support::{ApiServer, Sidecar, run};
use tonic::Code;

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn is_not_serving_until_its_cluster_has_answered() {
    let mut api = ApiServer::start().await;
    api.stop();
    let mut sidecar = Sidecar::listening(&["--kubeconfig", api.kubeconfig()]).await;
    let (address, mut client) = (sidecar.address(), sidecar.client());
    let request = pb::ResolveRequest { kinds: vec!["Pod".into()], ..Default::default() };

    let probe = run(&["health", "--address", &address], "");
    assert_eq!((probe.code, probe.stdout.as_str()), (1, "NOT_SERVING\n"));
    run(&["health", "--address", &address, "--live"], "").success();
    assert_eq!(client.resolve(request.clone()).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(client.describe(pb::DescribeRequest {}).await.unwrap().get_ref().discovery, None);

    api.restart().await;
    sidecar.serving().await;
    let discovery = client.resolve(request).await.unwrap().into_inner().discovery.unwrap();
    assert_eq!(discovery.source(), pb::discovery::Source::Cluster);
}
