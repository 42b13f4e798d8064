//! The Sync call.

mod random;
mod routed;
mod support;

use policyc::grpc::pb;
use random::Random;
use routed::denying;
use serde_json::Value;
use support::{ApiServer, Sidecar};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Streaming};

struct Stream {
    requests: mpsc::Sender<pb::SyncRequest>,
    responses: Streaming<pb::SyncResponse>,
}

impl Stream {
    async fn open(sidecar: &Sidecar) -> Self {
        let (requests, receiver) = mpsc::channel(1);
        Self {
            requests,
            responses: sidecar.client().sync(ReceiverStream::new(receiver)).await.unwrap().into_inner(),
        }
    }

    async fn send(&self, request: pb::SyncRequest) {
        self.requests.send(request).await.unwrap();
    }

    async fn next(&mut self) -> pb::SyncResponse {
        tokio::time::timeout(support::PATIENCE, self.responses.message()).await.unwrap().unwrap().unwrap()
    }
}

fn upsert(revision: u64, policy: &Value) -> pb::SyncRequest {
    pb::SyncRequest { revision, upserts: vec![policy.to_string()], synced: true, ..Default::default() }
}

async fn compile(sidecar: &Sidecar, policies: &[Value]) -> Option<pb::Configurations> {
    let request = pb::CompileRequest {
        manifests: policies.iter().map(Value::to_string).collect(),
        ..Default::default()
    };
    sidecar.client().compile(request).await.unwrap().into_inner().configurations
}

#[tokio::test]
async fn nothing_is_answered_before_the_list_is_complete_and_then_only_what_changed() {
    let sidecar = Sidecar::start(&[]).await;
    let mut stream = Stream::open(&sidecar).await;
    let policies = [denying("a", "kinds: [Secret]"), denying("b", "kinds: [Pod]")];
    stream.send(pb::SyncRequest { synced: false, ..upsert(1, &policies[0]) }).await;
    // Long enough for a wrong answer to arrive first.
    compile(&sidecar, &policies[..1]).await;
    stream.send(upsert(2, &policies[1])).await;
    let first = stream.next().await;
    assert_eq!(
        (first.revision, first.policies.len(), first.configurations),
        (2, 2, compile(&sidecar, &policies).await)
    );

    stream.send(pb::SyncRequest { synced: false, ..upsert(3, &denying("c", "kinds: [Secret]")) }).await;
    let same = stream.next().await;
    assert_eq!((same.revision, same.policies.len(), same.configurations), (3, 1, None));

    let deletes = ["a", "b", "c"].map(|name| pb::ObjectRef {
        kind: "ClusterPolicy".into(),
        name: name.into(),
        ..Default::default()
    });
    stream.send(pb::SyncRequest { revision: 4, deletes: deletes.into(), ..Default::default() }).await;
    assert_eq!(stream.next().await.configurations, compile(&sidecar, &[]).await);
}

#[tokio::test]
async fn a_live_ca_bundle_is_carried_into_the_next_answer() {
    let sidecar = Sidecar::start(&[]).await;
    let mut stream = Stream::open(&sidecar).await;
    stream.send(upsert(1, &denying("a", "kinds: [Secret]"))).await;
    let live = stream
        .next()
        .await
        .configurations
        .unwrap()
        .validating
        .replace("\"clientConfig\":{", "\"clientConfig\":{\"caBundle\":\"Y2E=\",");
    stream.send(pb::SyncRequest { live: vec![live], ..Default::default() }).await;
    assert!(stream.next().await.configurations.unwrap().validating.contains("Y2E="));
}

#[tokio::test]
async fn a_reader_that_falls_behind_gets_the_latest_state_and_no_queue() {
    let sidecar = Sidecar::start(&[]).await;
    let mut stream = Stream::open(&sidecar).await;
    let policies: Vec<_> = (0..3000)
        .map(|index| denying(&format!("a-tenant-with-a-long-name-{index}/p"), "kinds: [Secret]"))
        .collect();
    for (policy, revision) in policies.iter().zip(1..) {
        stream.send(upsert(revision, policy)).await;
    }
    let (mut responses, mut statuses, mut last) = (0, 0, pb::SyncResponse::default());
    while last.revision < 3000 {
        last = stream.next().await;
        (responses, statuses) = (responses + 1, statuses + last.policies.len());
    }
    assert!(responses < 1500, "{responses} responses were queued");
    assert_eq!((statuses, last.configurations), (3000, compile(&sidecar, &policies).await));
}

#[tokio::test]
async fn a_closed_stream_is_answered_to_the_end_with_what_compile_gives() {
    let sidecar = Sidecar::start(&[]).await;
    let mut random = Random::new(5);
    let policies: Vec<_> = (0..200).map(|index| random.policy(&format!("p{index}"))).collect();
    let requests: Vec<_> = policies.iter().map(|policy| upsert(0, policy)).collect();
    let (mut responses, mut latest) =
        (sidecar.client().sync(tokio_stream::iter(requests)).await.unwrap().into_inner(), None);
    while let Some(response) = responses.message().await.unwrap() {
        latest = response.configurations.or(latest);
    }
    assert_eq!(latest, compile(&sidecar, &policies).await);
}

#[tokio::test]
async fn an_unreadable_upsert_ends_the_stream() {
    let sidecar = Sidecar::start(&[]).await;
    let mut stream = Stream::open(&sidecar).await;
    stream
        .send(pb::SyncRequest {
            upserts: vec!["{}".into(), "a: [".into()],
            synced: true,
            ..Default::default()
        })
        .await;
    let status = stream.responses.message().await.unwrap_err();
    assert!(
        status.code() == Code::InvalidArgument && status.message().starts_with("upserts[1]: line "),
        "{status}"
    );
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_new_definition_is_answered_unasked() {
    let api = ApiServer::start().await;
    let sidecar = Sidecar::for_cluster(&api, &[]).await;
    let mut stream = Stream::open(&sidecar).await;
    stream.send(upsert(9, &denying("p", "kinds: [Goose]"))).await;
    assert!(!stream.next().await.policies[0].ready);
    api.install_crd(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: geese.farm.example}, spec: {group: farm.example,
          scope: Namespaced, names: {kind: Goose, plural: geese}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}",
    )
    .await;
    let unasked = stream.next().await;
    assert!(
        unasked.revision == 9
            && unasked.policies[0].ready
            && unasked.configurations.unwrap().validating.contains("geese")
    );
}
