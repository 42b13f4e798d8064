//! The cost of one Check call for each webhook in it, parsing and the RPC included.
//!
//! `cargo bench --bench check [-- FILE]`. Each line of FILE is a JSON object whose `webhook` is checked;
//! without a file, 600 webhooks are generated.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use policyc::grpc::pb;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

const ROUNDS: usize = 101;

fn generated() -> Vec<Value> {
    let mut random = StdRng::seed_from_u64(1);
    let resources =
        [("", "pods"), ("", "nodes"), ("apps", "deployments"), ("example.com", "widgets"), ("", "*")];
    let webhook = |number| {
        let (group, resource) = resources.choose(&mut random).unwrap();
        let exempt = ["kube-system", "team"].choose(&mut random);
        json!({
            "name": format!("hook-{number}.example.com"),
            "clientConfig": {"service": {"namespace": "hooks", "name": "hook"}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "failurePolicy": (["Fail", "Ignore"].choose(&mut random)),
            "timeoutSeconds": ([5, 10, 30].choose(&mut random)),
            "namespaceSelector": {
                "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [exempt]}],
            },
            "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": ["*"]}],
        })
    };
    (0..600).map(webhook).collect()
}

fn read(path: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["webhook"].take()).collect()
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let file = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let webhooks = file.as_deref().map_or_else(generated, read);
    let configuration = |(number, webhook)| {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": format!("configuration-{number}")},
            "webhooks": [webhook],
        })
        .to_string()
    };
    let manifests: Vec<String> = webhooks.iter().enumerate().map(configuration).collect();
    let row = |work: &str, time: Duration, problematic: &str| {
        let (call, each) = (time.as_secs_f64() * 1e3, time.as_secs_f64() * 1e6 / webhooks.len() as f64);
        println!("| {work} | {call:.2} | {each:.1} | {problematic} |");
    };
    println!(
        "{} webhooks, each in a configuration of its own; the median of {ROUNDS} calls\n",
        webhooks.len()
    );
    println!("| Work | ms per call | µs per webhook | Problematic |\n|---|--:|--:|--:|");

    let parse = |_| {
        let began = Instant::now();
        manifests.iter().for_each(|text| drop(std::hint::black_box(serde_json::from_str::<Value>(text))));
        began.elapsed()
    };
    row("serde_json parses the text", median((0..ROUNDS).map(parse).collect()), "");

    let sidecar = support::Sidecar::start(&[]).await;
    let mut client = sidecar.client().max_decoding_message_size(usize::MAX);
    for profile in [pb::Profile::Gardener, pb::Profile::Kubernetes] {
        for remediate in [false, true] {
            let request = pb::CheckRequest {
                manifests: manifests.clone(),
                profile: profile.into(),
                remediate,
                ..Default::default()
            };
            let (mut times, mut problematic) = (Vec::new(), 0);
            for request in vec![request; ROUNDS] {
                let began = Instant::now();
                let verdicts = client.check(request).await.unwrap().into_inner().verdicts;
                times.push(began.elapsed());
                assert_eq!(verdicts.len(), webhooks.len());
                problematic = verdicts.iter().filter(|verdict| verdict.problematic).count();
            }
            let work =
                format!("Check, {profile:?} profile{}", if remediate { ", with remedies" } else { "" });
            row(&work, median(times), &problematic.to_string());
        }
    }
}
