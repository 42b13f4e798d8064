//! Generate with MODE_APPLY and MODE_ENQUEUE.

use std::collections::HashSet;
use std::time::Duration;

use policyc::grpc::pb::action::Verb;
use policyc::grpc::pb::generate_request::{Cause, Mode};
use policyc::grpc::pb::generate_response::State;
use policyc::grpc::pb::{self, GenerateResponse};
use serde_json::{Value, json};

use crate::proxy::{Fault, Proxy};
use crate::rig::{Leader, REQUESTS, Rig, classic, config_map, trigger};
use crate::support::{Sidecar, Webhook, until};

fn created(object: &Value) -> Cause {
    Cause::Event(pb::Event { object: object.to_string(), ..Default::default() })
}

fn request(mode: Mode, policy: &Value, cause: Cause) -> pb::GenerateRequest {
    pb::GenerateRequest {
        policies: vec![policy.to_string()],
        cause: Some(cause),
        mode: mode.into(),
        ..Default::default()
    }
}

async fn call(sidecar: &Sidecar, mode: Mode, policy: &Value, cause: Cause) -> GenerateResponse {
    sidecar.client().generate(request(mode, policy, cause)).await.unwrap().into_inner()
}

fn verbs(response: &GenerateResponse) -> Vec<(Verb, bool)> {
    response.actions.iter().map(|action| (action.verb(), action.applied)).collect()
}

#[track_caller]
fn assert_fails(response: &GenerateResponse, retryable: bool, words: &str) {
    let result = &response.results[0];
    assert!(
        response.state() == State::Failed && result.retryable == retryable && result.message.contains(words),
        "{response:#?}"
    );
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn applying_writes_once_and_says_what_happened() {
    let rig = Rig::start().await;
    let sidecar = rig.sidecar(&[]).await;
    let app = rig.create(&trigger("app")).await;
    let apply = async |policy: &Value| call(&sidecar, Mode::Apply, policy, created(&app)).await;

    let drawn = "{{ random('[a-z]{12}') }}";
    let random = classic("random", json!({"name": drawn, "data": {"data": {"password": drawn}}}));
    assert_fails(
        &call(&sidecar, Mode::Apply, &random, created(&trigger("unstored"))).await,
        true,
        "not-stored-yet",
    );
    assert_eq!(verbs(&apply(&random).await), [(Verb::Create, true)]);
    assert!(rig.has_event("PolicyApplied", "random", "created ConfigMap").await);
    let reports = rig.list("/apis/reports.kyverno.io/v1/namespaces/team/ephemeralreports").await;
    assert_eq!((reports.len(), &reports[0]["spec"]["owner"]["uid"]), (1, &app["metadata"]["uid"]));
    let writes = rig.writes();
    assert_eq!(verbs(&apply(&random).await), [(Verb::Keep, false)]);
    assert_eq!(rig.writes(), writes, "a replay writes nothing");

    let each = |namespace: &str| json!({"list": "[`1`]", "apiVersion": "v1", "kind": "ConfigMap", "name": "part", "namespace": namespace, "data": {}});
    let no_target = json!({"apiVersion": null, "kind": null, "name": null, "namespace": null, "foreach": [each("absent"), each("team")]});
    let partial = apply(&classic("partial", no_target)).await;
    assert_fails(&partial, true, "namespaces \"absent\" not found");
    assert_eq!(verbs(&partial), [(Verb::Create, false), (Verb::Create, true)]);
    assert!(rig.has_event("PolicyError", "partial", "absent").await);

    assert_fails(
        &apply(&classic("right", json!({"kind": "LimitRange", "data": {}}))).await,
        true,
        "forbidden",
    );
    assert_fails(
        &apply(&classic("source", json!({"clone": {"namespace": "templates", "name": "none"}}))).await,
        true,
        "source-missing",
    );
    let invalid =
        apply(&classic("invalid", json!({"data": {"metadata": {"annotations": {"hunter2!": ""}}}}))).await;
    assert_fails(&invalid, false, "metadata.annotations: Invalid value: (hidden)");
    assert!(rig.has_event("PolicyError", "invalid-app", "(hidden)").await);

    let mut applied = classic("ssa", json!({"data": {"data": {"a": "1", "dropped": "1"}}}));
    applied["spec"]["useServerSideApply"] = true.into();
    assert_eq!(verbs(&apply(&applied).await), [(Verb::Create, true)]);
    rig.patch(&config_map("team", "ssa-app"), &json!({"data": {"theirs": "1"}})).await;
    assert_eq!(verbs(&apply(&applied).await), [(Verb::Keep, false)]);
    applied["spec"]["rules"][0]["generate"]["data"]["data"] = json!({"a": "2"});
    assert_eq!(verbs(&apply(&applied).await), [(Verb::Update, true)]);
    assert!(rig.config_maps().await.contains(&"ssa-app=a:2,theirs:1".to_owned()));

    let quiet = rig.sidecar(&["--no-reports"]).await;
    let reports = rig.list("/apis/reports.kyverno.io/v1/ephemeralreports").await;
    let response = call(&quiet, Mode::Apply, &classic("quiet", json!({"data": {}})), created(&app)).await;
    assert_eq!(verbs(&response), [(Verb::Create, true)]);
    assert_eq!(rig.list("/apis/reports.kyverno.io/v1/ephemeralreports").await, reports);

    enqueuing_stores_one_request_without_secret_data(&rig, &sidecar).await;
    services_are_called_only_where_allowed(&rig, &app).await;
}

async fn enqueuing_stores_one_request_without_secret_data(rig: &Rig, sidecar: &Sidecar) {
    let mut policy = classic("copy", json!({"data": {"data": {"key": "{{ request.object.data.key }}"}}}));
    policy["spec"]["rules"][0]["match"]["any"][0]["resources"] = json!({"kinds": ["Secret"]});
    let policy = rig.put(&policy).await;
    let metadata = json!({"namespace": "team", "name": "token"});
    let secret = rig.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"key": "aHVudGVyMg=="}})).await;

    assert_eq!(
        call(sidecar, Mode::Enqueue, &policy, created(&trigger("other"))).await.state(),
        State::Skipped
    );
    for _ in 0..2 {
        assert_eq!(call(sidecar, Mode::Enqueue, &policy, created(&secret)).await.state(), State::Pending);
    }
    let [stored] = <[Value; 1]>::try_from(rig.list(REQUESTS).await).unwrap();
    assert!(stored["status"]["state"] == "Pending" && !stored.to_string().contains("aHVudGVyMg"), "{stored}");

    let response = call(sidecar, Mode::Apply, &policy, Cause::UpdateRequest(stored.to_string())).await;
    let made = rig.get(&config_map("team", "copy-token")).await.unwrap();
    assert_eq!(made["data"]["key"], "aHVudGVyMg==");
    let status = &rig.list(REQUESTS).await[0]["status"];
    assert_eq!(
        (&status["state"], &status["generatedResources"][0]["uid"]),
        (&json!("Completed"), &made["metadata"]["uid"])
    );
    let records = response.records.unwrap();
    assert_eq!(serde_json::from_str::<Value>(&records.status).unwrap(), *status);
    assert_eq!((records.events.len(), records.reports.len()), (2, 1));

    let mut longer = stored;
    for name in ["gone-1", "gone-2"] {
        let trigger = json!({"apiVersion": "v1", "kind": "Secret", "namespace": "team", "name": name});
        longer["spec"]["ruleContext"]
            .as_array_mut()
            .unwrap()
            .push(json!({"rule": "make", "trigger": trigger}));
    }
    call(sidecar, Mode::Apply, &policy, Cause::UpdateRequest(longer.to_string())).await;
    let status = &rig.list(REQUESTS).await[0]["status"];
    let names_both =
        ["gone-1", "gone-2"].iter().all(|name| status["message"].as_str().unwrap().contains(name));
    assert!(
        status["state"] == "Failed" && names_both && status["generatedResources"][0]["name"] == "copy-token",
        "{status}"
    );
}

async fn services_are_called_only_where_allowed(rig: &Rig, app: &Value) {
    let service = Webhook::answering(async |call| json!({"echo": call.review["name"]})).await;
    let mut policy = classic("call", json!({"data": {"data": {"answer": "{{ answer }}"}}}));
    policy["spec"]["rules"][0]["context"] = json!([{"name": "answer", "apiCall": {
        "method": "POST",
        "data": [{"key": "name", "value": "{{ request.object.metadata.name }}"}],
        "service": {"url": service.url, "caBundle": service.ca_bundle},
        "jmesPath": "response.echo",
    }}]);
    let elsewhere = rig.sidecar(&["--allow-host", "127.0.0.1:1"]).await;
    assert_fails(&call(&elsewhere, Mode::Apply, &policy, created(app)).await, false, "--allow-host");
    assert!(service.take_calls().is_empty());
    call(&rig.sidecar(&["--allow-host", "127.0.0.1"]).await, Mode::Apply, &policy, created(app)).await;
    assert!(rig.config_maps().await.contains(&"call-app=answer:app".to_owned()));
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_failing_cluster_causes_no_wrong_write() {
    let rig = Rig::start().await;
    let proxy = Proxy::start(&rig).await;
    let sidecar = Sidecar::start(&["--kubeconfig", &proxy.kubeconfig, "--allow-writes"]).await;
    let app = rig.create(&trigger("app")).await;
    let apply = async |policy: &Value| call(&sidecar, Mode::Apply, policy, created(&app)).await;
    let fail = |method: &'static str, part: &'static str, fault: Fault, mut times: usize| {
        proxy.set(move |call| {
            let applies = call.method == method && call.url.contains(part) && times > 0;
            times -= usize::from(applies);
            if applies { fault } else { Fault::None }
        });
    };

    let policy = |value: &str| classic("data", json!({"data": {"data": {"a": value}}}));
    proxy.take_calls();
    assert_eq!(
        verbs(&call(&sidecar, Mode::Plan, &policy("1"), created(&app)).await),
        [(Verb::Create, false)]
    );
    assert!(proxy.take_calls().iter().all(|call| call.method == "GET"));

    fail("POST", "configmaps", Fault::Status(429), 2);
    assert_eq!(verbs(&apply(&policy("1")).await), [(Verb::Create, true)]);
    fail("PUT", "configmaps", Fault::Status(409), 2);
    assert_eq!(verbs(&apply(&policy("2")).await), [(Verb::Update, true)]);
    fail("PUT", "configmaps", Fault::Status(500), 1);
    assert_fails(&apply(&policy("3")).await, true, "500");

    // Records that fail do not fail the request, and soon are not tried.
    fail("POST", "reports", Fault::Status(500), usize::MAX);
    proxy.take_calls();
    for value in 10..20 {
        assert_eq!(apply(&policy(&value.to_string())).await.state(), State::Completed);
    }
    assert_eq!(
        proxy
            .take_calls()
            .iter()
            .filter(|call| call.method == "POST" && call.url.contains("reports"))
            .count(),
        5
    );

    // Nor are reports stored while they pile up.
    let pile = Fault::Body(r#"{"metadata": {"remainingItemCount": 10000}, "items": []}"#);
    fail("GET", "reports?limit=1", pile, usize::MAX);
    let fresh = Sidecar::start(&["--kubeconfig", &proxy.kubeconfig, "--allow-writes"]).await;
    for value in ["18", "19"] {
        assert_eq!(
            verbs(&call(&fresh, Mode::Apply, &policy(value), created(&app)).await),
            [(Verb::Update, true)]
        );
    }
    assert!(!proxy.take_calls().iter().any(|call| call.method == "POST" && call.url.contains("reports")));

    // A 404 that is not about the trigger itself proves nothing.
    let deleted = Cause::Event(pb::Event {
        operation: "DELETE".into(),
        old_object: app.to_string(),
        ..Default::default()
    });
    fail("GET", "serviceaccounts/app", Fault::Status(404), usize::MAX);
    assert_eq!(call(&sidecar, Mode::Apply, &policy("19"), deleted).await.state(), State::Failed);

    // The object appears between the read and the write.
    let theirs = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "team", "name": "taken-app"}});
    for server_side in [false, true] {
        let mut taken = classic("taken", json!({"data": {"data": {"a": "1"}}}));
        taken["spec"]["useServerSideApply"] = server_side.into();
        proxy.set(|call| {
            if call.method != "GET" && call.url.contains("configmaps") {
                Fault::Slow(Duration::from_secs(1))
            } else {
                Fault::None
            }
        });
        proxy.take_calls();
        let appear = async {
            until("the write", async || proxy.take_calls().iter().any(|call| call.method != "GET")).await;
            rig.create(&theirs).await
        };
        let (response, appeared) = tokio::join!(apply(&taken), appear);
        assert_fails(&response, false, "adopt");
        assert_eq!(rig.get(&config_map("team", "taken-app")).await, Some(appeared));
        rig.delete(&config_map("team", "taken-app")).await;
    }

    fail("GET", "serviceaccounts/app", Fault::Slow(Duration::from_secs(1)), 1);
    let mut hurried = tonic::Request::new(request(Mode::Apply, &policy("late"), created(&app)));
    hurried.set_timeout(Duration::from_millis(200));
    assert!(sidecar.client().generate(hurried).await.is_err());
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(rig.config_maps().await, ["data-app=a:19"]);

    reconcile_recovers(&rig, &proxy, sidecar).await;
}

async fn reconcile_recovers(rig: &Rig, proxy: &Proxy, sidecar: Sidecar) {
    let secret = |namespace: &str, name: &str, value: &str| {
        let metadata = json!({"namespace": namespace, "name": name});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": value}})
    };
    let copy_holds = async |encoded: &str| {
        let copy = rig.get("/api/v1/namespaces/team/secrets/copy-app").await;
        copy.is_some_and(|copy| copy["data"]["key"] == encoded)
    };
    proxy.heal();
    rig.put(&policy_over_existing("data", json!({"data": {"data": {"a": "1"}}}))).await;
    rig.put(&secret("templates", "token", "old")).await;
    let clone = json!({"kind": "Secret", "clone": {"namespace": "templates", "name": "token"}});
    rig.put(&policy_over_existing("copy", clone)).await;
    let leader = Leader::of(sidecar).await;
    rig.expect_config_maps("existing triggers", "data-app=a:1").await;
    until("the copy", async || copy_holds("b2xk").await).await;

    proxy.set(|_| Fault::Status(503));
    proxy.cut();
    until("a word on the outage", async || leader.says("generate-watch-failed")).await;
    rig.delete(&config_map("team", "data-app")).await;
    rig.put(&secret("templates", "token", "new")).await;
    // The server has forgotten where each watch was, so only lists show what happened.
    let mut expired = HashSet::new();
    proxy.set(move |call| {
        let is_first = call.is_watch() && expired.insert(call.url.split('?').next().map(str::to_owned));
        if is_first { Fault::InStream(410) } else { Fault::None }
    });
    rig.expect_config_maps("after the outage", "data-app=a:1").await;
    until("the new copy", async || copy_holds("bmV3").await).await;
    until("no more word of it", async || !leader.says("generate-watch-failed")).await;
}

fn policy_over_existing(name: &str, mut fields: Value) -> Value {
    fields["generateExisting"] = true.into();
    classic(name, fields)
}
