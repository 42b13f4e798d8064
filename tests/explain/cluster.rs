//! Explain's verdicts against the calls that a real API server makes.
//!
//! `EXPLAIN_PAIRS` sets the number of configuration and request pairs, and `EXPLAIN_SEED` the seed.

use std::collections::{BTreeMap, BTreeSet};

use policyc::admission::{Event, Operation, User};
use policyc::grpc::pb;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use crate::random::{self, CRD, KINDS, NAMESPACES, STORED};
use crate::support::{ApiServer, Sidecar, Webhook, until};

const REQUESTS_PER_CONFIGURATION: u64 = 20;
const WEBHOOKS_PER_TYPE: usize = 5;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

async fn store_objects(api: &ApiServer) {
    api.install_crd(CRD).await;
    for (namespace, labels) in NAMESPACES {
        api.put(&random::object("{apiVersion: v1, kind: Namespace}", "", namespace, labels)).await;
        for ((template, _), (name, labels)) in
            KINDS.iter().flat_map(|kind| STORED.map(|stored| (kind, stored)))
        {
            let object = random::object(template, namespace, name, labels);
            if api.get(&api.path_of(&object).await).await.is_none() {
                api.create(&object).await;
            }
        }
    }
}

/// Stores a configuration of each type, and waits until both take effect.
async fn install(api: &ApiServer, server: &Webhook, random: &mut StdRng, round: u64) -> Vec<String> {
    let mut manifests = Vec::new();
    for prefix in ["Mutating", "Validating"] {
        let named = |mut webhook: Value, name: String| {
            webhook["clientConfig"] = server.client_config(&format!("/{name}"));
            webhook["name"] = format!("{name}.example.com").into();
            webhook
        };
        let kind = prefix.to_lowercase();
        let webhooks = (0..WEBHOOKS_PER_TYPE).map(|n| named(random::webhook(random), format!("{kind}-{n}")));
        let mut configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("{prefix}WebhookConfiguration"),
            "metadata": {"name": "random"},
            "webhooks": webhooks.collect::<Value>(),
        });
        manifests.push(configuration.to_string());
        // No random condition may refuse the request that shows the marker.
        let marker = random::yaml(
            "{sideEffects: None, admissionReviewVersions: [v1],
              rules: [{apiGroups: [''], apiVersions: [v1], resources: [resourcequotas], operations: [CREATE]}]}",
        );
        let webhooks = configuration["webhooks"].as_array_mut().unwrap();
        for webhook in webhooks.iter_mut().filter(|webhook| webhook["matchConditions"] != json!([])) {
            let spare =
                json!({"name": "marker", "expression": "request.resource.resource != 'resourcequotas'"});
            webhook["matchConditions"].as_array_mut().unwrap().push(spare);
        }
        webhooks.push(named(marker, format!("marker-{kind}-{round}")));
        api.put(&configuration).await;
    }
    until("the configurations to take effect", async || {
        let quota = json!({"metadata": {"name": "marker"}});
        api.expect("POST", "/api/v1/namespaces/plain/resourcequotas?dryRun=All", &quota).await;
        let is_marker = |path: &str| path.starts_with("/marker") && path.ends_with(&format!("-{round}"));
        server.take_calls().iter().filter(|call| is_marker(&call.path)).count() == 2
    })
    .await;
    manifests
}

/// Makes the request as a dry run, and says whether a condition refused it.
async fn send(api: &ApiServer, event: &Event) -> bool {
    let Event { operation, object, old_object, subresource, .. } = event;
    let subject = if object.is_null() { old_object } else { object };
    let name = &subject["metadata"]["name"];
    let mut path = api.collection_of(subject).await;
    if *operation != Operation::Create || !subresource.is_empty() {
        path = format!("{}/{subresource}", api.path_of(subject).await);
    }
    let (method, body) = match (operation, subresource.as_str()) {
        (_, "eviction") => {
            ("POST", json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}))
        }
        (_, "binding") => ("POST", json!({"metadata": {"name": name}, "target": {"name": "a"}})),
        (Operation::Connect, _) => ("POST", Value::Null),
        (Operation::Create, _) => ("POST", object.clone()),
        (Operation::Delete, _) => ("DELETE", Value::Null),
        (Operation::Update, _) => {
            let labels = &object["metadata"]["labels"];
            let patch = json!({"metadata": {"labels": {"tier": labels["tier"], "team": labels["team"]}}});
            ("PATCH", if subresource.is_empty() { patch } else { json!({}) })
        }
    };
    // The Pods have no node, so an exec ends after admission.
    let query = if *operation == Operation::Connect { "command=a&stdout=true" } else { "dryRun=All" };
    let (status, answer) =
        api.request(method, &format!("{}?{query}", path.trim_end_matches('/')), &body).await;
    let message = answer["message"].as_str().unwrap_or_default();
    let denied = message.contains("resulted in error");
    let passed =
        status < 300 || answer["reason"] == "AlreadyExists" || message.contains("does not have a host");
    assert!(denied || passed, "{method} {path}: {answer}");
    denied
}

fn explain_request(manifests: &[String], event: &Event) -> pb::ExplainRequest {
    let text = |object: &Value| if object.is_null() { String::new() } else { object.to_string() };
    let User { username, groups, .. } = event.user.clone();
    let wire = pb::Event {
        operation: event.operation.to_string(),
        object: text(&event.object),
        old_object: text(&event.old_object),
        user: Some(pb::User { username, groups, ..Default::default() }),
    };
    pb::ExplainRequest {
        manifests: manifests.to_vec(),
        subresource: event.subresource.clone(),
        request: Some(pb::explain_request::Request::Event(wire)),
        ..Default::default()
    }
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn explain_agrees_with_the_api_server() {
    let (api, server) = (ApiServer::start().await, Webhook::start().await);
    store_objects(&api).await;
    let sidecar = Sidecar::for_cluster(&api, &[]).await;
    let review = api.expect("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).await;
    let user: User = serde_json::from_value(review["status"]["userInfo"].clone()).unwrap();
    let mut random = StdRng::seed_from_u64(setting("EXPLAIN_SEED", 3));
    let (mut tally, mut differences) = (BTreeMap::<&str, u64>::new(), Vec::new());
    for round in 0..setting("EXPLAIN_PAIRS", 600) / REQUESTS_PER_CONFIGURATION {
        let manifests = install(&api, &server, &mut random, round).await;
        for _ in 0..REQUESTS_PER_CONFIGURATION {
            let event = random::event(&mut random, &user);
            let denied = send(&api, &event).await;
            // The API server's own writes reach the webhooks too.
            let calls = server.take_calls().into_iter();
            let calls = calls.filter(|call| call.review["request"]["userInfo"]["username"] == user.username);
            let called: BTreeSet<_> = calls.map(|call| call.path).collect();
            let routes = sidecar
                .client()
                .explain(explain_request(&manifests, &event))
                .await
                .unwrap()
                .into_inner()
                .routes;
            let is_sure = routes.iter().all(|route| !route.uncertain);
            // A condition that cannot be decided may be the one that refused the request.
            let is_comparable = is_sure || !denied;
            if is_sure && denied != routes.iter().any(|route| route.denied) {
                differences.push(format!("denied is {denied}\n{event:?}\n{routes:?}"));
            }
            for (index, route) in routes.iter().enumerate() {
                let outcome = match route {
                    _ if route.uncertain || !is_comparable => "uncertain",
                    pb::Route { denied: true, .. } => "denied",
                    pb::Route { reached: true, .. } => "reached",
                    _ => "skipped",
                };
                *tally.entry(outcome).or_default() += 1;
                if outcome != "uncertain" && route.reached != called.contains(&route.path) {
                    let webhooks = &random::yaml(&manifests[index / WEBHOOKS_PER_TYPE])["webhooks"];
                    let mut webhook = webhooks[index % WEBHOOKS_PER_TYPE].clone();
                    webhook["clientConfig"].take();
                    differences.push(format!("{route:?}\n{event:?}\n{webhook}"));
                }
            }
        }
    }
    println!("verdicts: {tally:?}");
    assert!(
        differences.is_empty(),
        "{} differences:\n{}",
        differences.len(),
        differences[..differences.len().min(8)].join("\n\n")
    );
    assert!(tally["reached"] > 20 * tally.get("uncertain").unwrap_or(&0) && tally["denied"] > 0, "{tally:?}");
}
