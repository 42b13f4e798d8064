//! `generateExisting` over many namespaces on a real API server, beside a bare client that creates the same
//! objects, and how soon a new Namespace gets its object. Needs what `scripts/test-cluster` installs.
//!
//! `NAMESPACES` sets their number; the default is 10,000.

#[path = "../tests/support/mod.rs"]
mod support;

use std::path::Path;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use policyc::cluster::generate::CONCURRENT_WRITES;
use policyc::cluster::{Cluster, Detail, Target, WatchEvent};
use policyc::grpc::pb;
use policyc::grpc::pb::generate_request::{Cause, Mode};
use serde_json::{Value, json};
use support::{ApiServer, SIDECAR_USER, Sidecar, Webhook, until};

const SAMPLES: usize = 30;

fn policy() -> Value {
    let generate = json!({
        "generateExisting": true,
        "synchronize": true,
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": "settings",
        "namespace": "{{ request.object.metadata.name }}",
        "data": {"data": {"team": "{{ request.object.metadata.name }}", "region": "north"}},
    });
    let teams = json!({"any": [{"resources": {"kinds": ["Namespace"], "names": ["team-*"]}}]});
    let rule = json!({"name": "settings", "match": teams, "generate": generate});
    json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "settings"}, "spec": {"rules": [rule]}})
}

/// Like the generated object, with as many labels, but no rule's.
fn lookalike(model: &Value, name: &str, index: usize) -> Value {
    let text = model.to_string().replace("generate.kyverno.io/", "generate.example.io/");
    let mut object: Value = serde_json::from_str(&text.replace("team-0", &format!("team-{index}"))).unwrap();
    object["metadata"]["name"] = name.into();
    object
}

async fn create_bare(cluster: &Cluster, model: &Value, name: &str, count: usize) -> Duration {
    let began = Instant::now();
    let creates = stream::iter(0..count).for_each_concurrent(CONCURRENT_WRITES, async |index| {
        let collection = Target::new("v1", "configmaps").namespace(&format!("team-{index}"));
        cluster.create(&collection, &lookalike(model, name, index)).await.unwrap();
    });
    creates.await;
    began.elapsed()
}

/// Waits for `count` objects to appear.
async fn appear(events: &mut BoxStream<'static, WatchEvent>, count: usize) {
    let changes = events
        .filter(|event| std::future::ready(matches!(event, WatchEvent::Changed(_) | WatchEvent::Listed(_))));
    changes.take(count).count().await;
}

async fn route_namespaces(api: &ApiServer, sidecar: &Sidecar) -> Webhook {
    let client = sidecar.client();
    let webhook = Webhook::answering(move |call| {
        let (mut client, cause) = (client.clone(), Some(Cause::AdmissionRequest(call.review.to_string())));
        async move {
            let request = pb::GenerateRequest { cause, mode: Mode::Enqueue.into(), ..Default::default() };
            json!({"allowed": client.generate(request).await.is_ok()})
        }
    })
    .await;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["CREATE"]});
    api.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "enqueue"},
        "webhooks": [{
            "name": "enqueue.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun",
            "clientConfig": webhook.client_config("/"), "rules": [rule],
        }],
    }))
    .await;
    until("the webhook to be called", async || {
        api.request("POST", "/api/v1/namespaces?dryRun=All", &json!({"metadata": {"name": "probe"}})).await;
        !webhook.take_calls().is_empty()
    })
    .await;
    webhook
}

#[tokio::main]
async fn main() {
    let count: usize = std::env::var("NAMESPACES").map_or(10_000, |count| count.parse().unwrap());
    let api = ApiServer::start().await;
    api.install_kyverno_crds(&["clusterpolicies", "updaterequests", "clusterephemeralreports"]).await;
    let namespaces =
        stream::iter(0..count).map(async |index| api.create_namespace(&format!("team-{index}")).await);
    namespaces.buffer_unordered(CONCURRENT_WRITES).count().await;
    // The bare client has the sidecar's user, so that the audit log costs both the same.
    let cluster = Cluster::connect(Some(Path::new(api.kubeconfig()))).await.unwrap().unwrap();
    let sidecar = Sidecar::for_cluster(&api, &["--allow-writes"]).await;

    let first = api.get("/api/v1/namespaces/team-0").await.unwrap().to_string();
    let cause = Some(Cause::Event(pb::Event { object: first, ..Default::default() }));
    let request = pb::GenerateRequest { policies: vec![policy().to_string()], cause, ..Default::default() };
    let plan = sidecar.client().generate(request).await.unwrap().into_inner();
    let model: Value = serde_json::from_str(&plan.actions[0].object).unwrap();
    let bare_before = create_bare(&cluster, &model, "before", count).await;

    let request = pb::ReconcileRequest {
        options: Some(pb::CompileOptions {
            endpoint: Some(pb::compile_options::Endpoint::Url("https://127.0.0.1:1".into())),
            ..Default::default()
        }),
        writes: pb::reconcile_request::Writes::None.into(),
        generate: true,
        adopt: false,
    };
    let reconciling = sidecar.client().reconcile(request).await.unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    let calls_before = api.calls_of(SIDECAR_USER).len();
    let began = Instant::now();
    api.create(&policy()).await;
    // Namespaces are listed by name, and a watch would cost the server what the bare client is spared.
    let mut names: Vec<_> = (0..count).map(|index| format!("team-{index}")).collect();
    names.sort();
    for name in names.iter().rev().take(2 * CONCURRENT_WRITES) {
        while api.get(&format!("/api/v1/namespaces/{name}/configmaps/settings")).await.is_none() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    let generating = began.elapsed();
    let settings = Target::new("v1", "configmaps").with("fieldSelector", "metadata.name=settings");
    assert_eq!(
        cluster.list(&settings.clone().with("limit", "0"), Detail::Metadata).await.unwrap().len(),
        count
    );

    let mut events = cluster.watch(&settings, Detail::Metadata);
    appear(&mut events, count).await;
    let webhook = route_namespaces(&api, &sidecar).await;
    let calls = api.calls_of(SIDECAR_USER).split_off(calls_before);
    let mut delays = Vec::new();
    for index in count..count + SAMPLES {
        let began = Instant::now();
        api.create_namespace(&format!("team-{index}")).await;
        appear(&mut events, 1).await;
        delays.push(began.elapsed());
    }
    delays.sort();
    let peak = sidecar.memory_bytes("VmHWM");
    drop((events, webhook, reconciling, sidecar));
    let bare_after = create_bare(&cluster, &model, "after", count).await;

    let is_record = |resource: &str| resource == "events" || resource.ends_with("reports");
    let calls = calls.iter().filter(|call| !is_record(&call.resource)).count();
    let rate = |took: Duration| count as f64 / took.as_secs_f64();
    let bare = (bare_before + bare_after) / 2;
    println!("{count} namespaces, {CONCURRENT_WRITES} writes at a time");
    println!("bare client       {:.0}/s before, {:.0}/s after", rate(bare_before), rate(bare_after));
    println!(
        "generateExisting  {:.0}/s, {:.0}% of their mean",
        rate(generating),
        100.0 * rate(generating) / rate(bare)
    );
    println!("API calls         {:.3} for each namespace, records aside", calls as f64 / count as f64);
    println!("peak memory       {:.1} MB", peak as f64 / 1e6);
    println!(
        "new Namespace     median {:.0?}, slowest {:.0?} of {SAMPLES}, while records are still being stored",
        delays[SAMPLES / 2],
        delays[SAMPLES - 1]
    );
}
