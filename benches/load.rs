//! Mixed calls from 64 clients against the real binary, with policies that never stop changing.
//!
//! It checks every answer, and prints the latency of cheap calls and the server's memory under that
//! load, under a burst of the largest requests, and afterwards. Linux only.
//!
//! ```text
//! cargo bench --bench load -- [SECONDS]
//! ```

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use futures::future::join_all;
use policyc::grpc::pb;
use support::{Client, Sidecar};
use tonic::{Code, Status};

const CLIENTS: usize = 64;
/// One client in this many sends large Compiles.
const LARGE_EVERY: usize = 8;
const LARGE_POLICIES: usize = 1_000;
const BURST_POLICIES: usize = 10_000;
const RESOURCES: [(&str, &str); 4] =
    [("Secret", "secrets"), ("ConfigMap", "configmaps"), ("Ingress", "ingresses"), ("Role", "roles")];

/// Of about the size of a policy in Kyverno's library.
fn policy(name: &str, kind: &str) -> String {
    let message = "m".repeat(1_400);
    format!(
        r#"{{"apiVersion":"kyverno.io/v1","kind":"ClusterPolicy","metadata":{{"name":"{name}"}},"spec":{{"rules":[
        {{"name":"rule","match":{{"resources":{{"kinds":["{kind}"]}}}},"validate":{{"message":"{message}","deny":{{}}}}}}]}}}}"#
    )
}

fn assert_routes_only(configurations: Option<pb::Configurations>, wanted: &str) {
    let validating = configurations.unwrap().validating;
    for (_, resource) in RESOURCES {
        assert_eq!(validating.contains(&format!("\"{resource}\"")), resource == wanted, "{validating}");
    }
}

async fn compile(client: &mut Client, id: usize, round: usize, count: usize) -> Result<(), Status> {
    let (kind, resource) = RESOURCES[(id + round) % RESOURCES.len()];
    let manifests = (0..count).map(|index| policy(&format!("p-{id}-{round}-{index}"), kind)).collect();
    let response = client.compile(pb::CompileRequest { manifests, ..Default::default() }).await?.into_inner();
    assert_eq!(response.policies.iter().filter(|policy| policy.ready).count(), count);
    assert_routes_only(response.configurations, resource);
    Ok(())
}

async fn sync(client: &mut Client, round: usize) -> Result<(), Status> {
    let (kind, resource) = RESOURCES[round % RESOURCES.len()];
    let request = pb::SyncRequest { upserts: vec![policy("p", kind)], synced: true, ..Default::default() };
    let response = client.sync(futures::stream::iter([request])).await?.into_inner().message().await?;
    assert_routes_only(response.unwrap().configurations, resource);
    Ok(())
}

async fn resolve(client: &mut Client, round: usize) -> Result<(), Status> {
    let (kind, resource) = RESOURCES[round % RESOURCES.len()];
    let response =
        client.resolve(pb::ResolveRequest { kinds: vec![kind.into()], ..Default::default() }).await?;
    assert_eq!(response.get_ref().resolutions[0].resources[0].resource, resource);
    Ok(())
}

async fn evaluate(client: &mut Client, round: usize) -> Result<(), Status> {
    let expression = Some(pb::evaluate_request::Expression::Cel(format!("n + {round}")));
    let response = client.evaluate(pb::EvaluateRequest { expression, data: r#"{"n":1}"#.into() }).await?;
    assert_eq!(response.get_ref().value, (round + 1).to_string());
    Ok(())
}

/// Whether the call was answered, as opposed to shed. Anything else is a failure.
fn was_answered(outcome: Result<(), Status>) -> bool {
    outcome.map_err(|status| assert_eq!(status.code(), Code::ResourceExhausted, "{status}")).is_ok()
}

/// The calls that it made, and those that were answered.
async fn keep_calling(address: String, id: usize, end: Instant) -> (usize, usize) {
    let mut client = Client::connect(address).await.unwrap();
    let (mut round, mut answered) = (0, 0);
    while Instant::now() < end {
        answered += usize::from(was_answered(match (id % LARGE_EVERY, round % 4) {
            (0, _) => compile(&mut client, id, round, LARGE_POLICIES).await,
            (_, 0) => compile(&mut client, id, round / 4, 5).await,
            (_, 1) => sync(&mut client, round / 4).await,
            (_, 2) => resolve(&mut client, round / 4).await,
            _ => evaluate(&mut client, round).await,
        }));
        round += 1;
    }
    (round, answered)
}

async fn time_until(name: &str, end: Instant, mut call: impl AsyncFnMut()) {
    let mut times = Vec::new();
    while Instant::now() < end {
        let began = Instant::now();
        call().await;
        times.push(began.elapsed());
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    times.sort();
    let percentile = |percent: usize| times[times.len() * percent / 100];
    println!("{name} meanwhile: median {:.1?}, 99th percentile {:.1?}", percentile(50), percentile(99));
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let seconds = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(20);
    let sidecar = Sidecar::start(&["--log-level", "warn"]).await;
    let megabytes = |figure| sidecar.memory_bytes(figure) / 1_000_000;
    println!("idle: {} MB", megabytes("VmRSS"));

    // On threads of their own, so that the timed calls do not wait for them in this process.
    let clients = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    let end = Instant::now() + Duration::from_secs(seconds);
    let load: Vec<_> =
        (0..CLIENTS).map(|id| clients.spawn(keep_calling(sidecar.address(), id, end))).collect();
    let memory = async {
        let mut samples = Vec::new();
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_secs(seconds) / 10).await;
            samples.push(megabytes("VmRSS"));
        }
        println!("memory at each tenth of {seconds} s: {samples:?} MB");
    };
    tokio::join!(
        memory,
        time_until("health", end, async || assert!(sidecar.is_serving().await)),
        time_until("Resolve", end, async || resolve(&mut sidecar.client(), 0).await.unwrap()),
    );
    let counts: Vec<_> = join_all(load).await.into_iter().map(Result::unwrap).collect();
    let (made, answered) = counts.iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
    println!("{CLIENTS} clients: {answered} right answers, {} calls shed", made - answered);

    let burst = (0..CLIENTS / 2).map(|id| {
        let address = sidecar.address();
        clients.spawn(async move {
            compile(&mut Client::connect(address).await.unwrap(), id, 0, BURST_POLICIES).await
        })
    });
    let burst = join_all(burst).await.into_iter().map(|outcome| was_answered(outcome.unwrap()));
    let answered = burst.filter(|&answered| answered).count();
    println!(
        "{} Compiles of {BURST_POLICIES} policies at once: {answered} answered, the rest shed",
        CLIENTS / 2
    );
    println!("peak: {} MB", megabytes("VmHWM"));
    clients.shutdown_background();

    tokio::time::sleep(Duration::from_secs(15)).await;
    println!("15 s later, with a full cache: {} MB", megabytes("VmRSS"));
}
