//! Default against a real API server that has Kyverno's CRDs.

mod support;

use policyc::grpc::pb::{self, default_request::Subject};
use policyc::policy::POLICY_KINDS;
use serde_json::{Value, json};
use support::{ApiServer, Client, Sidecar, Webhook, eventually};

async fn default(mut client: Client, subject: Subject, inline_autogen: bool) -> pb::DefaultResponse {
    client.default(pb::DefaultRequest { subject: Some(subject), inline_autogen }).await.unwrap().into_inner()
}

fn has_defaults(schema: &Value) -> bool {
    let properties = schema["properties"].as_object().into_iter().flat_map(|properties| properties.values());
    schema.get("default").is_some() || properties.chain(schema.get("items")).any(has_defaults)
}

/// A value with each block in which the schema has a default, and none of those defaults. The other
/// optional fields are absent or, with `nulls`, null.
fn skeleton(schema: &Value, nulls: bool) -> Value {
    match schema["type"].as_str().unwrap_or("string") {
        "object" => {
            let is_required =
                |key: &str| schema["required"].as_array().is_some_and(|keys| keys.contains(&json!(key)));
            let field = |(key, field): (&String, &Value)| {
                let is_block = field["type"] == "object" || field["type"] == "array";
                let is_wanted = if field.get("default").is_some() && !is_block {
                    false
                } else {
                    is_required(key) || has_defaults(field)
                };
                (is_wanted || nulls)
                    .then(|| (key.clone(), if is_wanted { skeleton(field, nulls) } else { Value::Null }))
            };
            schema["properties"].as_object().into_iter().flatten().filter_map(field).collect()
        }
        "array" => json!([skeleton(&schema["items"], nulls)]),
        "boolean" => json!(true),
        "integer" => json!(1),
        _ => schema["enum"].get(0).cloned().unwrap_or(json!("x")),
    }
}

/// Makes the skeleton a policy about Pods, so that something is derived from it.
fn about_pods(mut spec: Value) -> Value {
    if let Some(rule) = spec.pointer_mut("/rules/0") {
        rule["match"] = json!({"any": [{"resources": {"kinds": ["Pod"]}}]});
        rule["generate"] = Value::Null;
    } else {
        let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
        spec["matchConstraints"] = json!({"resourceRules": [pods]});
    }
    spec
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn the_patched_policy_is_what_the_api_server_stores() {
    let api = ApiServer::start().await;
    let plurals: Vec<_> =
        POLICY_KINDS.iter().map(|it| it.kind.to_lowercase().replace("policy", "policies")).collect();
    let plurals = std::collections::BTreeSet::from_iter(plurals.iter().map(String::as_str));
    api.install_kyverno_crds(&Vec::from_iter(plurals)).await;
    let sidecar = Sidecar::start(&[]).await;

    let (mut checked, mut derived) = (0, 0);
    for crd in api.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").await {
        for version in crd["spec"]["versions"].as_array().unwrap() {
            let schema = &version["schema"]["openAPIV3Schema"]["properties"]["spec"];
            let specs =
                [skeleton(schema, false), skeleton(schema, true), about_pods(skeleton(schema, false))];
            for spec in specs {
                checked += 1;
                let written = json!({
                    "apiVersion": format!("{}/{}", crd["spec"]["group"].as_str().unwrap(), version["name"].as_str().unwrap()),
                    "kind": crd["spec"]["names"]["kind"],
                    "metadata": {"name": format!("p{checked}"), "namespace": "default"},
                    "spec": spec,
                });
                let which = format!("{} {}", written["apiVersion"], written["kind"]);
                let answer = default(sidecar.client(), Subject::Policy(written.to_string()), false).await;
                let mut patched = written.clone();
                json_patch::patch(
                    &mut patched,
                    &serde_json::from_str::<json_patch::Patch>(&answer.patch).unwrap(),
                )
                .unwrap();
                let stored = api.create(&written).await;
                assert_eq!(patched["spec"], stored["spec"], "{which}");

                let again = default(sidecar.client(), Subject::Policy(stored.to_string()), false).await;
                assert_eq!((again.patch.as_str(), &again.autogen), ("[]", &answer.autogen), "{which}");

                let autogen: Value = answer.autogen.parse().unwrap();
                if autogen != json!({}) && version["storage"] == true {
                    derived += 1;
                    let status = json!({"status": {"autogen": autogen}});
                    let stored = api.patch(&format!("{}/status", api.path_of(&stored).await), &status).await;
                    assert_eq!(stored["status"]["autogen"], autogen, "{which}");
                }
            }
        }
    }
    assert_eq!((checked, derived), (3 * 24, 8));
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn the_api_server_takes_the_review_as_a_webhooks_answer() {
    let api = ApiServer::start().await;
    api.install_kyverno_crds(&["clusterpolicies"]).await;
    let sidecar = Sidecar::start(&[]).await;
    let client = sidecar.client();
    let webhook = Webhook::answering(move |call| {
        let answer = default(client.clone(), Subject::AdmissionRequest(call.review.to_string()), true);
        async { answer.await.admission_review.parse::<Value>().unwrap()["response"].take() }
    })
    .await;
    let policies =
        json!({"apiGroups": ["kyverno.io"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]});
    api.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "defaults"},
        "webhooks": [{
            "name": "defaults.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": webhook.client_config("/"),
            "rules": [policies],
        }],
    }))
    .await;

    let mut policy = json!({
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"generateName": "team-"},
        "spec": {"rules": [{
            "name": "team",
            "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
            "validate": {"pattern": {"metadata": {"labels": {"team": "?*"}}}},
        }]},
    });
    let stored = eventually("the webhook to derive rules", async || {
        Some(api.create(&policy).await)
            .filter(|stored| stored["spec"]["rules"].as_array().unwrap().len() == 3)
    })
    .await;

    // Applying the same source again, as a GitOps tool does, changes nothing.
    policy["metadata"] = json!({"name": stored["metadata"]["name"]});
    let again = api.put(&policy).await;
    assert_eq!((&again["spec"], &again["metadata"]["generation"]), (&stored["spec"], &json!(1)));
    api.delete(&api.path_of(&stored).await).await;
}
