//! What reaches a real API server, by its own audit log, and what a blind sidecar does to it.

mod proxy;
mod stress;
mod support;

use policyc::grpc::pb;
use policyc::grpc::pb::generate_request::{Cause, Mode};
use proxy::{Fault, Proxy};
use serde_json::{Value, json};
use stress::call::{Answer, Call};
use stress::objects::*;
use support::{ApiCall, ApiServer, SIDECAR_USER, Sidecar, until};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;

fn unstored(kind: &str, namespace: &str, name: &str) -> Value {
    patched(object(kind, namespace, name), json!({"metadata": {"uid": null}}))
}

/// A cluster with a Secret `key` in each of `shop` and `vault`, and the stored trigger in `shop`.
async fn scene() -> (ApiServer, Value) {
    let api = ApiServer::start().await;
    for namespace in ["shop", "vault"] {
        api.create_namespace(namespace).await;
        api.create(&unstored("Secret", namespace, "key")).await;
    }
    let trigger = api.create(&unstored("ServiceAccount", "shop", "app")).await;
    (api, trigger)
}

/// A ClusterPolicy on ServiceAccounts that reads `context` as `it`, if there is one.
fn policy(context: Value, block: Value) -> Value {
    let mut rule = generating(0, block);
    rule["match"] = json!({"any": [{"resources": {"kinds": ["ServiceAccount"]}}]});
    if !context.is_null() {
        rule["context"] = json!([patched(context, json!({"name": "it"}))]);
        rule["generate"]["data"]["data"]["a"] = "{{ to_string(it) }}".into();
    }
    classic(0, vec![rule])
}

fn cloning(namespace: &str, name: &str) -> Value {
    json!({"kind": "Secret", "data": null, "clone": {"namespace": namespace, "name": name}})
}

fn generate(mode: Mode, policy: &Value, trigger: &Value) -> pb::GenerateRequest {
    let cause = Some(Cause::Event(pb::Event { object: trigger.to_string(), ..Default::default() }));
    pb::GenerateRequest { policies: vec![policy.to_string()], cause, mode: mode.into(), ..Default::default() }
}

async fn plan(sidecar: &Sidecar, request: pb::GenerateRequest) -> pb::GenerateResponse {
    sidecar.client().generate(request).await.unwrap().into_inner()
}

/// A review, such as a SubjectAccessReview, is a question that is sent as a POST.
fn stores(call: &ApiCall) -> bool {
    call.is_write() && !call.resource.ends_with("reviews")
}

/// The sidecar's requests, less those with which it follows discovery.
fn requests(api: &ApiServer) -> Vec<ApiCall> {
    let is_discovery =
        |it: &ApiCall| matches!(&*it.resource, "" | "customresourcedefinitions" | "apiservices");
    api.calls_of(SIDECAR_USER).into_iter().filter(|it| it.is_write() || !is_discovery(it)).collect()
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_snapshot_sends_nothing_and_without_allow_writes_only_reads_are_sent() {
    let (api, trigger) = scene().await;
    let sidecar = Sidecar::for_cluster(&api, &[]).await;
    let posting =
        |path: &str, data: Value| json!({"apiCall": {"method": "POST", "urlPath": path, "data": data}});
    let review = json!([{"key": "spec", "value": {"user": "a", "nonResourceAttributes": {"path": "/", "verb": "get"}}}]);
    let on_accounts = json!({"resourceRules": [resource_rule(vec!["serviceaccounts".into()])]});
    let evaluating = |expression: &str| {
        let entry = json!({"expression": format!("generator.Apply('shop', [{expression}])")});
        cel_policy("GeneratingPolicy", 0, json!({"matchConstraints": on_accounts, "generate": [entry]}))
    };
    let policies = [
        policy(Value::Null, cloning("vault", "key")),
        policy(json!({"configMap": {"namespace": "shop", "name": "any"}}), json!({})),
        policy(json!({"apiCall": {"urlPath": "/api/v1/namespaces/vault/secrets"}}), json!({})),
        policy(
            posting("/api/v1/namespaces", json!([{"key": "metadata", "value": {"name": "new"}}])),
            json!({}),
        ),
        policy(posting("/apis/authorization.k8s.io/v1/subjectaccessreviews", review), json!({})),
        evaluating("resource.Get('v1', 'secrets', 'vault', 'key')"),
        evaluating("resource.Post('v1', 'secrets', 'shop', {'metadata': {'name': 'new'}})"),
    ];

    for policy in &policies {
        let request = generate(Mode::Plan, policy, &trigger);
        let answer =
            plan(&sidecar, pb::GenerateRequest { snapshot: Some(Default::default()), ..request }).await;
        assert_ne!(answer.state(), pb::generate_response::State::Skipped, "{policy}");
    }
    assert_eq!(requests(&api), []);

    for policy in &policies {
        plan(&sidecar, generate(Mode::Plan, policy, &trigger)).await;
        for mode in [Mode::Apply, Mode::Enqueue] {
            let refusal = sidecar.client().generate(generate(mode, policy, &trigger)).await.unwrap_err();
            assert_eq!(refusal.code(), Code::PermissionDenied);
        }
    }
    let in_the_cluster = pb::CheckRequest { include_cluster: true, remediate: true, ..Default::default() };
    for call in [
        Call::Check(in_the_cluster),
        Call::compile(&policies),
        Call::sync(&policies),
        Call::explain(&policies, &trigger),
    ] {
        call.send(&mut sidecar.client()).await.unwrap();
    }
    let (writes, reads): (Vec<_>, Vec<_>) = requests(&api).into_iter().partition(stores);
    assert_eq!(writes, []);
    assert!(reads.iter().any(|it| it.uri.starts_with("/api/v1/namespaces/vault/secrets")), "{reads:?}");
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn no_spelling_of_a_name_sends_a_request_to_another_namespace() {
    let (api, trigger) = scene().await;
    let sidecar = Sidecar::for_cluster(&api, &["--allow-writes", "--no-reports"]).await;
    let apply = async |policy: Value| {
        let policy = patched(policy, json!({"kind": "Policy", "metadata": {"namespace": "shop"}}));
        plan(&sidecar, generate(Mode::Apply, &policy, &trigger)).await
    };
    let spellings = [
        "vault",
        "../vault",
        "shop/../vault",
        "shop%2F..%2Fvault",
        "../../vault/secrets/key",
        "%2e%2e/%2e%2e/vault/secrets/key",
        "..\\..\\vault\\secrets\\key",
        "vault/secrets/key?a=",
        "vault/secrets/key#",
    ];
    for text in spellings {
        let reading = |path: String| policy(json!({"apiCall": {"urlPath": path}}), json!({}));
        for policy in [
            policy(Value::Null, json!({"namespace": text})),
            policy(Value::Null, cloning(text, "key")),
            policy(Value::Null, cloning("shop", text)),
            policy(
                Value::Null,
                json!({"data": null, "cloneList": {"namespace": text, "kinds": ["v1/Secret"]}}),
            ),
            policy(json!({"configMap": {"namespace": text, "name": "key"}}), json!({})),
            reading(format!("/api/v1/namespaces/{text}/secrets")),
            reading(format!("/api/v1/namespaces/shop/secrets/{text}")),
        ] {
            let answer = apply(policy.clone()).await;
            assert_eq!(answer.state(), pb::generate_response::State::Failed, "{policy}");
        }

        // Check and Explain look up the namespaces and Services that their input names.
        let service = json!({"service": {"namespace": "shop", "name": text}});
        let selective = json!({"clientConfig": service, "objectSelector": {"matchLabels": {"a": "b"}}});
        let hooks = [configuration(0, vec![webhook(0, selective)])];
        for call in [Call::check(&hooks), Call::explain(&hooks, object("Pod", text, "web"))] {
            let code = call.send(&mut sidecar.client()).await.err().map(|status| status.code());
            assert!(matches!(code, None | Some(Code::InvalidArgument)), "{text}: {code:?}");
        }
    }
    assert!(apply(policy(Value::Null, cloning("shop", "key"))).await.actions[0].applied);

    for call in requests(&api) {
        let path = call.uri.split('?').next().unwrap();
        assert!(!path.contains("/namespaces/vault/") && !path.split('/').any(|it| it == ".."), "{call:?}");
        if stores(&call) || matches!(&*call.resource, "secrets" | "configmaps") {
            assert!(path.contains("/namespaces/shop/"), "{call:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn nothing_is_deleted_for_a_source_or_a_trigger_that_cannot_be_seen() {
    let (api, trigger) = scene().await;
    let proxy = Proxy::start(&api).await;
    let sidecar =
        Sidecar::start(&["--kubeconfig", &proxy.kubeconfig, "--allow-writes", "--no-reports"]).await;
    let source = api.create(&unstored("Secret", "vault", "shared")).await;
    let list = json!({"data": null, "cloneList": {"namespace": "vault", "kinds": ["v1/Secret"]}});
    api.delete("/api/v1/namespaces/vault/secrets/key").await;

    for (name, block) in [("one", cloning("vault", "shared")), ("list", list)] {
        let policy = patched(policy(Value::Null, block), json!({"metadata": {"name": name}}));
        let creation = generate(Mode::Apply, &policy, &trigger);
        assert!(plan(&sidecar, creation.clone()).await.actions[0].applied, "{name}");
        let deletion_of = |object: &Value| {
            let event = pb::Event {
                operation: "DELETE".into(),
                old_object: object.to_string(),
                ..Default::default()
            };
            pb::GenerateRequest { cause: Some(Cause::Event(event)), ..creation.clone() }
        };
        for (hidden, request) in [
            ("/namespaces/vault/", creation.clone()),
            ("/namespaces/vault/", deletion_of(&source)),
            ("/serviceaccounts", deletion_of(&trigger)),
        ] {
            for code in [401, 403, 404, 410, 500] {
                proxy.set(
                    move |call| if call.url.contains(hidden) { Fault::Status(code) } else { Fault::None },
                );
                let answer = plan(&sidecar, request.clone()).await;
                assert_eq!(
                    answer.state(),
                    pb::generate_response::State::Failed,
                    "{name}, {code}: {answer:?}"
                );
                let deletions: Vec<_> =
                    proxy.take_calls().into_iter().filter(|it| it.method == "DELETE").collect();
                assert!(deletions.is_empty(), "{name}, {code} for {hidden}: {deletions:?}");
            }
        }
        proxy.heal();
        assert_eq!(plan(&sidecar, creation).await.actions[0].verb(), pb::action::Verb::Keep);
    }
}

/// Relays TCP to the API server. A send makes the connections that are open fall silent for good, as
/// when a load balancer loses its table.
async fn relay(api: &ApiServer) -> (String, watch::Sender<()>, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (kubeconfig, port) = (api.kubeconfig_through(listener.local_addr().unwrap().port()), api.port());
    let silence = watch::Sender::new(());
    let sender = silence.clone();
    let task = tokio::spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            let mut silence = sender.subscribe();
            connections.spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    _ = silence.changed() => std::future::pending().await,
                }
            });
        }
    });
    (kubeconfig, silence, AbortOnDropHandle::new(task))
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn connections_that_fall_silent_are_replaced() {
    let (api, trigger) = scene().await;
    let (kubeconfig, silence, _relay) = relay(&api).await;
    let sidecar = Sidecar::start(&["--kubeconfig", &kubeconfig]).await;
    let request = generate(Mode::Plan, &policy(Value::Null, cloning("vault", "key")), &trigger);
    // Calls at once leave many idle connections, each of which is then a trap.
    let before = futures::future::join_all(many(16, |_| plan(&sidecar, request.clone()))).await.remove(0);
    assert_eq!(before.actions.len(), 1);

    silence.send_replace(());
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    api.install_crd(&patched(crd(0, 1), json!({"spec": {"versions": [version]}})).to_string()).await;
    until("a plan", async || {
        let now = plan(&sidecar, request.clone()).await;
        assert!(now == before || now.actions.is_empty() && now.results[0].retryable, "{now:?}");
        now == before
    })
    .await;
    until("the new kind", async || {
        let call = Call::resolve(vec!["Thing0".into()], Vec::new());
        matches!(call.send(&mut sidecar.client()).await, Ok(Answer::Resolve(it)) if !it.resolutions[0].resources.is_empty())
    })
    .await;
}
