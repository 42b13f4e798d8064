//! The server's transport and life, with the real binary and no cluster.

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use futures::channel::mpsc;
use policyc::grpc::pb;
use policyc::grpc::server::MAX_RESPONSE_HEADER;
use serde_json::Value;
use support::{Client, Outcome, Process, Sidecar, http_get, loopback, policyc, run, until};
use tonic::{Code, Request, Status, Streaming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

/// A request whose answer is a string of this size.
fn echo(bytes: usize) -> pb::EvaluateRequest {
    let expression = Some(pb::evaluate_request::Expression::Jmespath("@".into()));
    pb::EvaluateRequest { expression, data: format!("\"{}\"", "x".repeat(bytes - 2)) }
}

/// A Sync stream that has had its first answer.
struct OpenSync {
    requests: mpsc::UnboundedSender<pb::SyncRequest>,
    responses: Streaming<pb::SyncResponse>,
}

async fn open_sync(sidecar: &Sidecar) -> Result<OpenSync, Status> {
    let (requests, to_send) = mpsc::unbounded();
    requests.unbounded_send(pb::SyncRequest { synced: true, ..Default::default() }).unwrap();
    let mut responses = sidecar.client().sync(to_send).await?.into_inner();
    responses.message().await?.unwrap();
    Ok(OpenSync { requests, responses })
}

/// A Describe whose request is on its way until the sender is dropped.
async fn unfinished_call(
    sidecar: &Sidecar,
    metrics: &str,
) -> (impl Sized + use<>, tokio::task::JoinHandle<Code>) {
    let (sender, messages) = mpsc::unbounded();
    sender.unbounded_send(pb::DescribeRequest {}).unwrap();
    let mut grpc = tonic::client::Grpc::new(sidecar.channel());
    let call = tokio::spawn(async move {
        grpc.ready().await.unwrap();
        let path = "/policyc.v1.PolicyService/Describe".parse().unwrap();
        let codec = tonic_prost::ProstCodec::<_, pb::DescribeResponse>::default();
        let answer = grpc.client_streaming(Request::new(messages), path, codec).await;
        answer.map_or_else(|status| status.code(), |_| Code::Ok)
    });
    let in_flight = "policyc_calls_in_flight{method=\"Describe\"} 1";
    until("the call to arrive", async || http_get(metrics, "/metrics").await.contains(in_flight)).await;
    (sender, call)
}

#[tokio::test]
async fn describes_itself_on_every_address() {
    let address = loopback();
    let sidecar = Sidecar::start(&["--listen", &address]).await;
    for mut client in [sidecar.client(), Client::connect(format!("http://{address}")).await.unwrap()] {
        let described = client.describe(pb::DescribeRequest {}).await.unwrap().into_inner();
        assert_eq!(described.version, env!("CARGO_PKG_VERSION"));
        assert!(described.policy_kinds.contains(&"policies.kyverno.io/v1/ValidatingPolicy".into()));
        assert!(!described.writes_allowed);
        assert_eq!(described.discovery.unwrap().source(), pb::discovery::Source::Embedded);
    }
    for address in [address, sidecar.address()] {
        assert_eq!(run(&["health", "--address", &address], "").success(), "SERVING\n");
    }
}

#[tokio::test]
async fn a_stale_socket_is_replaced_but_a_live_one_or_a_file_is_not() {
    let mut first = Sidecar::start(&[]).await;
    let (socket, address) = (first.socket(), first.address());
    let mode = || fs::metadata(&socket).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o660);

    let refused = run(&["serve", "--listen", &address], "");
    assert_eq!(refused.code, 2);
    assert!(refused.stderr.contains("another server is listening"), "{refused:?}");
    assert!(first.is_serving().await);

    first.kill();
    assert_eq!(run(&["health", "--address", &address, "--live"], "").code, 1);
    let environment = [("POLICYC_LISTEN", address.as_str()), ("POLICYC_SOCKET_MODE", "600")];
    let mut second = Process::spawn(policyc().arg("serve").envs(environment), &socket.with_extension("log2"));
    until("SERVING", async || Outcome::of(policyc().arg("health").envs(environment), b"").code == 0).await;
    assert_eq!(mode(), 0o600);
    second.signal("INT");
    assert!(second.exited().await.success());
    assert!(!socket.exists());

    fs::write(&socket, "precious").unwrap();
    assert!(run(&["serve", "--listen", &address], "").stderr.contains("is not a socket"));
    assert_eq!(fs::read_to_string(&socket).unwrap(), "precious");
}

#[tokio::test]
async fn sigterm_stops_serving_ends_streams_and_lets_calls_finish() {
    let metrics = loopback();
    let mut sidecar = Sidecar::start(&["--metrics-listen", &metrics, "--shutdown-timeout", "600"]).await;
    let mut health = HealthClient::new(sidecar.channel());
    let mut health = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    let mut sync = open_sync(&sidecar).await.unwrap();
    let (rest_of_request, call) = unfinished_call(&sidecar, &metrics).await;

    sidecar.signal("TERM");
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert_eq!(sync.responses.message().await.unwrap_err().code(), Code::Unavailable);
    assert!(http_get(&metrics, "/readyz").await.starts_with("HTTP/1.1 503"));
    assert!(http_get(&metrics, "/healthz").await.starts_with("HTTP/1.1 200"));

    drop(rest_of_request);
    assert_eq!(call.await.unwrap(), Code::Ok);
    assert!(sidecar.exited().await.success());
}

#[tokio::test]
async fn a_stuck_call_cannot_keep_a_stopping_server() {
    let metrics = loopback();
    let mut sidecar = Sidecar::start(&["--metrics-listen", &metrics, "--shutdown-timeout", "0"]).await;
    let (_rest_of_request, call) = unfinished_call(&sidecar, &metrics).await;
    sidecar.signal("TERM");
    assert!(sidecar.exited().await.success());
    assert_ne!(call.await.unwrap(), Code::Ok);
}

#[tokio::test]
async fn calls_and_streams_past_their_limits_are_shed_until_others_are_abandoned() {
    let metrics = loopback();
    let flags = ["--metrics-listen", &metrics, "--max-calls", "1", "--max-streams", "1"];
    let sidecar = Sidecar::start(&flags).await;
    let (_rest_of_request, call) = unfinished_call(&sidecar, &metrics).await;
    let sync = open_sync(&sidecar).await.unwrap();

    let describe = async || sidecar.client().describe(pb::DescribeRequest {}).await;
    let refusals = [describe().await.unwrap_err(), open_sync(&sidecar).await.err().unwrap()];
    for (refusal, flag) in refusals.iter().zip(["--max-calls", "--max-streams"]) {
        assert_eq!(refusal.code(), Code::ResourceExhausted);
        assert!(refusal.message().contains(flag), "{refusal}");
    }
    assert!(sidecar.is_serving().await);

    call.abort();
    drop((_rest_of_request, sync));
    until("room for a call", async || describe().await.is_ok()).await;
    until("room for a stream", async || open_sync(&sidecar).await.is_ok()).await;
}

#[tokio::test]
async fn a_request_past_the_limit_is_refused_by_name() {
    let sidecar = Sidecar::start(&["--max-request-bytes", "100000"]).await;
    // More often than the budget for requests in flight would allow, if it leaked.
    for _ in 0..5 {
        sidecar.client().evaluate(echo(99_000)).await.unwrap();
    }
    let mut sync = open_sync(&sidecar).await.unwrap();
    let too_large = pb::SyncRequest { upserts: vec![" ".repeat(100_001)], ..Default::default() };
    sync.requests.unbounded_send(too_large).unwrap();
    let in_a_stream = sync.responses.message().await.unwrap_err();
    for refusal in [sidecar.client().evaluate(echo(20 << 20)).await.unwrap_err(), in_a_stream] {
        assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal}");
        assert!(refusal.message().contains("the limit is 100000 (--max-request-bytes)"), "{refusal}");
    }
}

#[tokio::test]
async fn a_response_too_large_for_a_default_client_says_what_to_do() {
    let sidecar = Sidecar::start(&[]).await;
    let refusal = Client::new(sidecar.channel()).evaluate(echo(5 << 20)).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert!(refusal.message().contains(&format!("{MAX_RESPONSE_HEADER}: 8388608")), "{refusal}");

    let mut request = Request::new(echo(5 << 20));
    request.metadata_mut().insert(MAX_RESPONSE_HEADER, 8_388_608.into());
    assert_eq!(sidecar.client().evaluate(request).await.unwrap().get_ref().value.len(), 5 << 20);
}

#[tokio::test]
async fn calls_are_counted_and_logged_without_their_content() {
    let address = loopback();
    let sidecar =
        Sidecar::start(&["--metrics-listen", &address, "--log-format=json", "--log-level=trace"]).await;
    let policy = fs::read_to_string(support::checkout().join("examples/controller/policy.yaml")).unwrap();
    let compile = async |text: &str| {
        sidecar
            .client()
            .compile(pb::CompileRequest { manifests: vec![text.into()], ..Default::default() })
            .await
    };
    compile(&policy).await.unwrap();
    compile(&policy).await.unwrap();
    assert_eq!(compile("password: [hunter2").await.unwrap_err().code(), Code::InvalidArgument);

    let expected = [
        "policyc_calls_total{method=\"Compile\",code=\"OK\"} 2",
        "policyc_calls_total{method=\"Compile\",code=\"INVALID_ARGUMENT\"} 1",
        "policyc_call_duration_seconds_count{method=\"Compile\"} 3",
        "policyc_calls_in_flight{method=\"Compile\"} 0",
        "policyc_cache_hits_total 1",
    ];
    let metrics = http_get(&address, "/metrics").await;
    for line in expected {
        assert!(metrics.lines().any(|found| found == line), "no {line} in {metrics}");
    }
    assert!(http_get(&address, "/readyz").await.starts_with("HTTP/1.1 200"));
    assert!(http_get(&address, "/policyc.v1.PolicyService/Describe").await.starts_with("HTTP/1.1 404"));

    let log = sidecar.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["span"]["method"] == "Compile" && line["code"] == "InvalidArgument")
    );
    assert!(!log.contains("hunter2"));
}
