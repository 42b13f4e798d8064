//! How many requests and calls reach the webhooks under each narrowing, counted on a real API server,
//! beside the least possible: the requests that some policy's own match accepts.
//!
//! `cargo bench --bench routing [-- PATH...]`, with etcd and kube-apiserver on PATH. The paths hold
//! policies and their CRDs; the cluster of tenants is always measured. Nothing here is timed.

mod least;
#[path = "../../tests/support/mod.rs"]
mod support;
mod workload;

use std::collections::BTreeSet;
use std::time::Duration;

use policyc::admission::Request;
use policyc::catalog::Catalog;
use policyc::cli::input;
use policyc::compile::{Compiler, Endpoint, Narrowing, Options, Stage};
use policyc::manifest;
use policyc::policy::Policy;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde_json::Value;
use support::{ApiServer, Webhook};
use workload::Change;

const NAMESPACES: usize = 1000;
const TENANTS: usize = 100;
const REQUESTS: usize = 3000;
/// Few clusters run a whole library, so it is also measured in random sets.
const SETS: usize = 10;
const POLICIES_PER_SET: usize = 20;
const NARROWINGS: [Narrowing; 3] = [Narrowing::None, Narrowing::Kyverno, Narrowing::Full];

#[derive(Default)]
struct Count {
    /// Those that reached at least one webhook, or that one of their conditions refused.
    requests: usize,
    calls: usize,
    /// Requests that a policy accepts and no webhook got.
    lost: usize,
}

#[derive(Default)]
struct Row {
    sent: usize,
    least: usize,
    counts: [Count; 3],
}

struct Rig {
    api: ApiServer,
    webhook: Webhook,
}

impl Rig {
    async fn measure(&self, manifests: &[String], changes: &[Change], row: &mut Row) {
        let (compiler, mut needed) = (Compiler::new(0), Vec::new());
        for (narrowing, count) in NARROWINGS.into_iter().zip(&mut row.counts) {
            let (endpoint, ca_bundle) =
                (Endpoint::Url(self.webhook.url.clone()), self.webhook.ca_bundle.clone());
            let options = Options { endpoint, ca_bundle, narrowing, ..Options::named("policyc") };
            let compiled =
                compiler.compile(manifests, &options, &[] as &[&str], &Catalog::embedded()).unwrap();
            if needed.is_empty() {
                let policies = least::Policies::read(manifests);
                let is_needed = |change: &Change| {
                    let request = Request::from_event(change.event.clone(), &compiled.catalog).unwrap();
                    policies.accept(&request, &compiled.catalog)
                };
                needed = changes.iter().map(is_needed).collect();
            }
            for stage in Stage::BOTH {
                self.api.put_all(compiled.configurations.of(stage)).await;
            }
            // A configuration takes effect within about 10 ms, and nothing tells when.
            tokio::time::sleep(Duration::from_secs(1)).await;
            for (change, is_needed) in changes.iter().zip(&needed) {
                let refused = change.send(&self.api).await;
                // The API server's own writes are not dry runs, and it may admit one deletion twice.
                let calls = self
                    .webhook
                    .take_calls()
                    .into_iter()
                    .filter(|call| call.review["request"]["dryRun"] == true);
                let paths: BTreeSet<_> = calls.map(|call| call.path).collect();
                let is_routed = refused || !paths.is_empty();
                count.calls += paths.len();
                count.requests += usize::from(is_routed);
                count.lost += usize::from(*is_needed && !is_routed);
            }
        }
        row.sent += changes.len();
        row.least += needed.iter().filter(|is_needed| **is_needed).count();
    }
}

fn print(name: &str, Row { sent, least, counts }: &Row) {
    let cells = counts.each_ref().map(|count| format!("{} ({})", count.requests, count.calls)).join(" | ");
    let lost: usize = counts.iter().map(|count| count.lost).sum();
    println!("| {name} | {sent} | {cells} | {least} | {lost} |");
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let paths: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let sources = input::read(&paths).unwrap();
    let objects = sources.iter().flat_map(|source| manifest::values(&source.text).unwrap());
    let (mut policies, others): (Vec<_>, Vec<_>) =
        objects.map(|object: Value| object.to_string()).partition(|json| Policy::read(json).is_ok());

    let mut random = StdRng::seed_from_u64(1);
    let rig = Rig { api: ApiServer::start().await, webhook: Webhook::start().await };
    let changes = workload::prepare(&rig.api, &mut random, NAMESPACES, REQUESTS).await;
    println!("Requests that reach a webhook, and in brackets the calls\n");
    println!(
        "| Policies | Sent | NONE | KYVERNO | FULL | Least possible | Lost |\n|---|--:|--:|--:|--:|--:|--:|"
    );

    let mut row = Row::default();
    rig.measure(&workload::tenant_policies(&mut random, TENANTS), &changes, &mut row).await;
    print(&format!("{TENANTS} of {NAMESPACES} namespaces have their own"), &row);
    if policies.is_empty() {
        return;
    }

    let mut row = Row::default();
    rig.measure(&[policies.clone(), others.clone()].concat(), &changes[..REQUESTS / 6], &mut row).await;
    print(&format!("all {} at once", policies.len()), &row);

    let mut row = Row::default();
    policies.shuffle(&mut random);
    for (set, changes) in
        policies.chunks(POLICIES_PER_SET).zip(changes.chunks(REQUESTS / SETS / 2)).take(SETS)
    {
        rig.measure(&[set, &others].concat(), changes, &mut row).await;
    }
    print(&format!("random sets of {POLICIES_PER_SET} of them"), &row);
}
