//! The Generate call and `policyc generate`.

use std::fs;

use policyc::grpc::pb::generate_request::{Cause, Mode};
use policyc::grpc::pb::generate_response::State;
use policyc::grpc::pb::{self, action::Verb};
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::Code;

use crate::rig::{Rig, cluster_policy, data_block, generating_policy, namespace};
use crate::support::{self, ApiServer, Sidecar, Webhook};

fn policy() -> Value {
    cluster_policy(
        json!({"generate": data_block(json!({"tier": "{{request.object.metadata.labels.tier}}"}))}),
    )
}

fn shop() -> Value {
    namespace("shop", json!({"tier": "gold"}))
}

fn request(cause: Cause, objects: &[Value]) -> pb::GenerateRequest {
    let snapshot = pb::Snapshot { objects: objects.iter().map(Value::to_string).collect() };
    pb::GenerateRequest {
        policies: vec![policy().to_string()],
        cause: Some(cause),
        snapshot: Some(snapshot),
        ..Default::default()
    }
}

fn created(object: &Value) -> Cause {
    Cause::Event(pb::Event { object: object.to_string(), ..Default::default() })
}

#[tokio::test]
async fn each_cause_gives_the_plan() {
    let sidecar = Sidecar::start(&[]).await;
    let review = json!({"kind": "AdmissionReview", "request": {"operation": "CREATE", "dryRun": true, "object": shop()}});
    let entry = json!({"rule": "r", "trigger": {"apiVersion": "v1", "kind": "Namespace", "name": "shop"}});
    let stored = json!({"spec": {"requestType": "generate", "policy": "p", "ruleContext": [entry]}});
    for cause in [
        created(&shop()),
        Cause::AdmissionRequest(review.to_string()),
        Cause::UpdateRequest(stored.to_string()),
    ] {
        let has_records = matches!(cause, Cause::UpdateRequest(_));
        let from_snapshot =
            pb::GenerateRequest { policies: Vec::new(), ..request(cause.clone(), &[shop(), policy()]) };
        for request in [request(cause, &[shop()]), from_snapshot] {
            let response = sidecar.client().generate(request).await.unwrap().into_inner();
            let [action] = &response.actions[..] else { panic!("{response:?}") };
            assert_eq!(
                (response.state(), action.verb(), action.applied),
                (State::Completed, Verb::Create, false)
            );
            assert_eq!(
                serde_json::from_str::<Value>(&action.object).unwrap()["data"],
                json!({"tier": "gold"})
            );
            assert_eq!(
                response.records.is_some_and(|records| records.status.contains("Completed")),
                has_records
            );
        }
    }
}

#[tokio::test]
async fn a_misspelling_is_named_even_if_the_rule_does_not_apply() {
    let sidecar = Sidecar::start(&[]).await;
    let matching = |resources: Value| {
        let mut policy = policy();
        policy["spec"]["rules"][0]["match"] = json!({"any": [{"resources": resources}]});
        policy.to_string()
    };
    let generating = generating_policy("true", json!({})).to_string();
    for (policy, named) in [
        (matching(json!({"kinds": ["Namspace"]})), "Namspace"),
        (matching(json!({"kinds": ["Namespace"], "operations": ["delete"]})), "delete"),
        (policy().to_string().replace("\"rules", "\"Rules"), "Rules"),
        (generating.replace("\"namespaces", "\"Namespace"), "did you mean namespaces"),
    ] {
        let request = pb::GenerateRequest { policies: vec![policy], ..request(created(&shop()), &[]) };
        let response = sidecar.client().generate(request).await.unwrap().into_inner();
        assert!(response.diagnostics.iter().any(|it| it.message.contains(named)), "{response:?}");
    }
}

#[tokio::test]
async fn a_call_at_fault_is_refused() {
    let sidecar = Sidecar::start(&[]).await;
    let good = || request(created(&shop()), &[]);
    for (request, code) in [
        (pb::GenerateRequest { cause: None, ..good() }, Code::InvalidArgument),
        (pb::GenerateRequest { page_token: "?".into(), ..good() }, Code::InvalidArgument),
        (pb::GenerateRequest { policies: vec!["a: [".into()], ..good() }, Code::InvalidArgument),
        (request(created(&json!({"apiVersion": "v1", "kind": "Nope"})), &[]), Code::InvalidArgument),
        (request(created(&shop()), &[json!({"kind": "Secret"})]), Code::InvalidArgument),
        (
            request(Cause::UpdateRequest(json!({"spec": {"requestType": "mutate"}}).to_string()), &[]),
            Code::InvalidArgument,
        ),
        (pb::GenerateRequest { snapshot: None, ..good() }, Code::FailedPrecondition),
        (pb::GenerateRequest { mode: Mode::Apply.into(), snapshot: None, ..good() }, Code::PermissionDenied),
        (
            pb::GenerateRequest { mode: Mode::Enqueue.into(), snapshot: None, ..good() },
            Code::PermissionDenied,
        ),
    ] {
        assert_eq!(sidecar.client().generate(request.clone()).await.unwrap_err().code(), code, "{request:?}");
    }
}

#[tokio::test]
async fn every_page_fits_a_default_client() {
    let sidecar = Sidecar::start(&[]).await;
    let mut policy = policy();
    policy["spec"]["generateExisting"] = true.into();
    let namespaces: Vec<_> =
        (0..5000).map(|number| namespace(&format!("n{number}"), json!({"tier": "gold"}))).collect();
    let (mut request, mut counts) = (request(created(&policy), &namespaces), Vec::new());
    while counts.is_empty() || !request.page_token.is_empty() {
        let response = sidecar.client().generate(request.clone()).await.unwrap().into_inner();
        counts.push(response.actions.len());
        request.page_token = response.next_page_token;
    }
    assert!(counts.len() > 1 && counts.iter().sum::<usize>() == 5000, "{counts:?}");
}

/// Runs the command on a policy, with the trigger on standard input.
fn command(policy: &Value, trigger: &Value, snapshot: &[Value], flags: &[&str]) -> support::Outcome {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, text: String| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let policy = write("policy.json", format!("{policy:#}"));
    let snapshot = write("snapshot.json", json!({"kind": "List", "items": snapshot}).to_string());
    support::run(
        &[&["generate", &policy, "--trigger", "-", "--snapshot", &snapshot], flags].concat(),
        &trigger.to_string(),
    )
}

#[test]
fn the_command_prints_objects_or_names_the_failure() {
    let printed = policyc::manifest::values(&command(&policy(), &shop(), &[], &[]).success()).unwrap();
    assert_eq!(Vec::from_iter(printed.iter().map(|object| &object["data"])), [&json!({"tier": "gold"})]);

    let failed = command(&policy(), &namespace("shop", json!({})), &[], &[]);
    assert_eq!(failed.code, 1);
    assert!(
        failed.stderr.contains("error[evaluation-failed]") && failed.stderr.contains("Namespace shop"),
        "{failed:?}"
    );
    assert_eq!(command(&shop(), &shop(), &[], &[]).code, 2);
}

#[test]
fn the_old_object_must_be_the_same_one() {
    let old = tempfile::NamedTempFile::new().unwrap();
    fs::write(&old, namespace("other", json!({})).to_string()).unwrap();
    let outcome = command(&policy(), &shop(), &[], &["--old", old.path().to_str().unwrap()]);
    assert!(outcome.code == 2 && outcome.stderr.contains("--old has Namespace other"), "{outcome:?}");
}

#[test]
fn the_diff_shows_what_changes_and_masks_secrets() {
    let mut rig = Rig::with([policy()]);
    rig.create(shop());
    let iron = rig.patch("Namespace shop", json!({"metadata": {"labels": {"tier": "iron"}}}));
    let diff = command(&policy(), &iron, &rig.objects, &["--diff", "--operation", "UPDATE"]).success();
    assert!(
        diff.contains("update ConfigMap shop/out\n") && diff.contains("-  tier: gold\n+  tier: iron\n"),
        "{diff}"
    );
    let diff = command(&policy(), &iron, &rig.objects, &["--diff", "--operation", "DELETE"]).success();
    assert!(diff.contains("delete ConfigMap shop/out\n"), "{diff}");

    let secret = policy()
        .to_string()
        .replace("ConfigMap", "Secret")
        .replace(r#"{"data":{"tier"#, r#"{"stringData":{"tier"#);
    let diff = command(&serde_json::from_str(&secret).unwrap(), &shop(), &[], &["--diff"]).success();
    assert!(diff.contains("***") && !diff.contains("gold") && !diff.contains("Z29sZA"), "{diff}");
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_plan_reads_the_cluster_and_calls_only_allowed_hosts() {
    let api = ApiServer::start().await;
    api.install_kyverno_crds(&["clusterpolicies"]).await;
    let shop = api.create(&shop()).await;
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("policy.json");
    let mut existing = policy();
    existing["spec"]["generateExisting"] = true.into();
    existing["spec"]["rules"][0]["match"]["any"][0]["resources"]["names"] = json!(["shop"]);
    fs::write(&file, existing.to_string()).unwrap();
    let file = file.to_str().unwrap();
    let arguments = ["generate", file, "--trigger", file, "--kubeconfig", api.kubeconfig(), "--diff"];
    let attempt =
        async || Some(support::run(&arguments, "")).filter(|outcome| !outcome.stderr.contains("no kind"));
    let diff = support::eventually("discovery to list ClusterPolicy", attempt).await;
    assert!(diff.success().contains("create ConfigMap shop/out\n"));

    let service = Webhook::answering(async |call| json!({"echo": call.review["name"]})).await;
    let answer = format!(
        "http.Client({}).Post('{}', {{'name': object.metadata.name}}).response.echo",
        json!(service.ca_bundle),
        service.url
    );
    let apply = format!(
        "generator.apply('shop', [{{'apiVersion': 'v1', 'kind': 'Secret', 'metadata': {{'name': {answer}}}}}])"
    );
    let policies = vec![generating_policy(&apply, json!({})).to_string()];
    let call = pb::GenerateRequest { policies, snapshot: None, ..request(created(&shop), &[]) };
    let closed = Sidecar::for_cluster(&api, &[]).await;
    assert_eq!(
        closed.client().generate(call.clone()).await.unwrap().into_inner().results[0].code,
        "read-refused"
    );
    assert!(service.take_calls().is_empty());
    let open = Sidecar::for_cluster(&api, &["--allow-host", "127.0.0.1"]).await;
    let response = open.client().generate(call).await.unwrap().into_inner();
    assert_eq!(
        response.actions.first().and_then(|action| action.target.as_ref()).map(|target| &*target.name),
        Some("shop"),
        "{response:?}"
    );
    assert_eq!(api.get("/api/v1/namespaces/shop/secrets/shop").await, None);
}
