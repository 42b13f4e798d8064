//! Reconcile with `generate`. The tests only change the cluster; the webhook enqueues.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::{CLUSTER_POLICIES, Leader, REQUESTS, Rig, classic, config_map, trigger, trigger_path};
use crate::support::until;

const OTHERS: &str = r#"
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: templates, name: base}, data: {v: "1"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: templates, name: one, labels: {share: "yes"}}, data: {v: "1"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: templates, name: two, labels: {share: "yes"}}, data: {v: "1"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: team, name: own}}
"#;

const GENERATING_POLICY: &str = "/apis/policies.kyverno.io/v1/generatingpolicies/cel";

fn data_policy(key: &str) -> Value {
    classic("data", json!({"data": {"data": {key: "{{ request.object.metadata.labels.tier }}"}}}))
}

fn generating_policy(key: &str) -> Value {
    let data = format!(
        "{{'{key}': dyn(object.metadata.labels.tier), 'v': dyn(resource.get('v1', 'configmaps', 'templates', 'base').data.v)}}"
    );
    let object = format!(
        "{{'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), 'metadata': dyn({{'name': 'cel-' + object.metadata.name}}), 'data': dyn({data})}}"
    );
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["serviceaccounts"], "operations": ["CREATE", "UPDATE"]});
    json!({
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "GeneratingPolicy",
        "metadata": {"name": "cel"},
        "spec": {
            "evaluation": {"synchronize": {"enabled": true}},
            "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {"generate": "yes"}}},
            "generate": [{"expression": format!("generator.apply(object.metadata.namespace, [dyn({object})])")}],
        },
    })
}

/// One policy of each form, and the objects that no rule may touch.
async fn set_up() -> (Rig, Vec<Value>) {
    let rig = Rig::start().await;
    let others = rig.put_all(OTHERS).await;
    let list = json!({"kinds": ["v1/ConfigMap"], "namespace": "templates", "selector": {"matchLabels": {"share": "yes"}}});
    rig.put(&data_policy("t")).await;
    rig.put(&classic("clone", json!({"clone": {"namespace": "templates", "name": "base"}}))).await;
    rig.put(&classic("list", json!({"cloneList": list}))).await;
    rig.put(&generating_policy("t")).await;
    rig.route_triggers().await;
    (rig, others)
}

async fn label(rig: &Rig, path: &str, labels: Value) {
    rig.patch(path, &json!({"metadata": {"labels": labels}})).await;
}

async fn set_data(rig: &Rig, namespace: &str, name: &str, data: Value) -> Value {
    rig.patch(&config_map(namespace, name), &json!({"data": data})).await
}

async fn remove_policies(rig: &Rig) {
    for name in ["data", "clone", "list"] {
        rig.delete(&format!("{CLUSTER_POLICIES}/{name}")).await;
    }
    rig.delete(GENERATING_POLICY).await;
}

/// With `stopped`, each change is made while no sidecar runs.
async fn live_a_whole_life(stopped: bool) {
    let (rig, mut others) = set_up().await;
    let mut leader = if stopped { None } else { Some(rig.lead().await) };
    let mut expect = async |stage: &str, expected: &str| {
        leader = Some(match leader.take() {
            Some(running) => running,
            None => rig.lead().await,
        });
        rig.expect_config_maps(stage, &format!("{expected} own=")).await;
        if stopped {
            rig.enqueue_through(None);
            leader = None;
        }
    };
    let app = &trigger_path("app");

    rig.create(&trigger("app")).await;
    expect("create", "data-app=t:1 clone-app=v:1 one=v:1 two=v:1 cel-app=t:1,v:1").await;

    label(&rig, app, json!({"tier": "2"})).await;
    let changed = "data-app=t:2 clone-app=v:1 one=v:1 two=v:1 cel-app=t:2,v:1";
    expect("trigger changed", changed).await;

    let generated = ["data-app", "clone-app", "one", "cel-app"];
    for name in generated {
        set_data(&rig, "team", name, json!({"v": "edited", "added": "x"})).await;
    }
    expect("edited", changed).await;
    for name in generated {
        rig.delete(&config_map("team", name)).await;
    }
    expect("deleted", changed).await;

    others[0] = set_data(&rig, "templates", "base", json!({"v": "2"})).await;
    others[1] = set_data(&rig, "templates", "one", json!({"v": "2"})).await;
    rig.delete(&rig.path_of(&others.remove(2)).await).await;
    expect("sources changed", "data-app=t:2 clone-app=v:2 one=v:2 cel-app=t:2,v:2").await;

    rig.put(&data_policy("u")).await;
    rig.put(&generating_policy("u")).await;
    let last = "data-app=u:2 clone-app=v:2 one=v:2 cel-app=u:2,v:2";
    expect("policies changed", last).await;

    label(&rig, app, json!({"generate": "no"})).await;
    expect("stopped matching", "").await;
    label(&rig, app, json!({"generate": "yes"})).await;
    expect("matches again", last).await;
    rig.delete(app).await;
    expect("trigger deleted", "").await;

    rig.create(&trigger("app")).await;
    expect("created again", "data-app=u:1 clone-app=v:2 one=v:2 cel-app=u:1,v:2").await;
    remove_policies(&rig).await;
    expect("policies removed", "clone-app=v:2 one=v:2").await;

    rig.requests_are_gone().await;
    for other in others {
        assert_eq!(rig.get(&rig.path_of(&other).await).await, Some(other));
    }
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn each_form_is_kept_in_step_through_its_whole_life() {
    live_a_whole_life(false).await;
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn changes_made_while_stopped_are_repaired_at_start() {
    live_a_whole_life(true).await;
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_denied_admission_generates_nothing_and_a_settled_cluster_sees_no_write() {
    let (rig, _) = set_up().await;
    let defaulted = json!({"spec": {"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]}});
    rig.put(&classic(
        "net",
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "data": defaulted}),
    ))
    .await;
    let leader = rig.lead().await;
    rig.create(&trigger("app")).await;
    let settled = "data-app=t:1 clone-app=v:1 one=v:1 two=v:1 cel-app=t:1,v:1 own=";
    rig.expect_config_maps("create", settled).await;
    rig.requests_are_gone().await;
    until("the records", async || {
        rig.list("/apis/reports.kyverno.io/v1/ephemeralreports")
            .await
            .iter()
            .map(|report| report["spec"]["summary"]["pass"].as_u64().unwrap())
            .sum::<u64>()
            == 5
    })
    .await;
    sleep(Duration::from_secs(1)).await;
    assert!(rig.has_event("PolicyApplied", "data-app", "Created ConfigMap").await);
    assert!(rig.has_event("PolicyApplied", "cel", "cel-app").await);

    // Neither others' marks nor a second sidecar's pass are a reason to write.
    let before = rig.writes().len();
    let marks = json!({"metadata": {"labels": {"theirs": "1"}, "annotations": {"theirs": "1"}, "finalizers": ["example.com/x"]}});
    rig.patch(&config_map("team", "data-app"), &marks).await;
    let second = Leader::of(rig.sidecar(&[]).await).await;
    let quiet = sleep(Duration::from_secs(60));

    let (status, _) =
        rig.request("POST", "/api/v1/namespaces/team/serviceaccounts", &trigger("denied")).await;
    assert_eq!((status, rig.list(REQUESTS).await.len()), (400, 5));
    quiet.await;
    rig.requests_are_gone().await;
    assert!(rig.has_event("PolicySkipped", "data", "probably denied").await);
    rig.expect_config_maps("denied", settled).await;
    let denied_only = ["updaterequests", "events", "selfsubjectreviews"];
    let writes = rig.writes().split_off(before);
    assert_eq!(
        Vec::from_iter(writes.iter().filter(|call| !denied_only.contains(&&*call.resource))),
        [&writes[0]; 0]
    );
    // For each request: it is stored with its status, and each sidecar may give it up.
    assert!(writes.len() <= 1 + 5 * (2 + 2 * 2), "{writes:#?}");
    assert!(!leader.says("generate-failed") && !second.says("generate-watch-failed"));
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_kill_and_then_two_sidecars_end_with_exactly_the_right_objects() {
    const TRIGGERS: usize = 120;
    let rig = Rig::start().await;
    let triggers =
        stream::iter(0..TRIGGERS).map(async |index| rig.create(&trigger(&format!("t{index}"))).await);
    let triggers: Vec<Value> = triggers.buffered(8).collect().await;
    let name = "{{ request.object.metadata.name }}";
    rig.put(&classic("fixed", json!({"data": {"data": {"for": name}}}))).await;
    rig.put(&classic(
        "drawn",
        json!({"name": "drawn-{{ random('[a-z]{12}') }}", "data": {"data": {"for": name}}}),
    ))
    .await;
    let entry = |trigger: &Value| {
        let (name, uid) = (&trigger["metadata"]["name"], &trigger["metadata"]["uid"]);
        let trigger = json!({"apiVersion": "v1", "kind": "ServiceAccount", "namespace": "team", "name": name, "uid": uid});
        json!({"rule": "make", "trigger": trigger, "deleteDownstream": false})
    };
    let request = |name: &str, kind: &str| {
        let spec = json!({
            "requestType": kind, "policy": name, "ruleContext": Vec::from_iter(triggers.iter().map(entry)),
            "context": {}, "rule": "", "resource": {}, "deleteDownstream": false,
        });
        json!({"apiVersion": "kyverno.io/v2", "kind": "UpdateRequest", "metadata": {"namespace": "policyc", "name": name}, "spec": spec})
    };
    rig.create(&request("fixed", "generate")).await;
    rig.create(&request("drawn", "generate")).await;
    let foreign = rig.create(&request("other", "mutate")).await;

    let mut first = rig.lead().await;
    until("some writes", async || !rig.list("/api/v1/namespaces/team/configmaps?limit=1").await.is_empty())
        .await;
    first.sidecar.kill();
    assert!(rig.config_maps().await.len() < 2 * TRIGGERS, "the kill came too late to show anything");

    let (one, other) = (rig.sidecar(&[]).await, rig.sidecar(&[]).await);
    let _leaders = tokio::join!(Leader::of(one), Leader::of(other));
    until("the requests to be done", async || rig.list(REQUESTS).await.len() == 1).await;
    let mut expected: Vec<_> = (0..TRIGGERS)
        .flat_map(|index| ["drawn", "fixed"].map(|rule| format!("{rule} for:t{index}")))
        .collect();
    expected.sort();
    let made = async || {
        let lines = rig.config_maps().await;
        let mut made: Vec<_> =
            lines.iter().map(|line| format!("{} {}", &line[..5], line.split_once('=').unwrap().1)).collect();
        made.sort();
        made
    };
    until("one object for each rule and trigger", async || made().await == expected).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(made().await, expected);
    assert_eq!(rig.get(&format!("{REQUESTS}/other")).await, Some(foreign));
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn failures_are_retried_or_given_up_and_a_fight_is_reported() {
    let rig = Rig::start().await;
    rig.put(&data_policy("t")).await;
    rig.put(&classic("late", json!({"namespace": "later", "data": {"data": {}}}))).await;
    rig.put(&classic("wrong", json!({"data": {"data": {"not a key": "x"}}}))).await;
    rig.route_triggers().await;
    let leader = rig.lead().await;
    rig.create(&trigger("app")).await;

    until("a lasting failure to end", async || rig.has_event("PolicyError", "wrong", "gave up").await).await;
    until("a retry", async || {
        let requests = rig.list(REQUESTS).await;
        requests.len() == 1
            && requests[0]["status"]["message"]
                .as_str()
                .is_some_and(|text| text.contains("\"later\" not found"))
    })
    .await;
    until("a word on it", async || leader.says("generate-failed")).await;
    rig.create_namespace("later").await;
    rig.requests_are_gone().await;
    assert!(rig.get(&config_map("later", "late-app")).await.is_some());

    for _ in 0..6 {
        set_data(&rig, "team", "data-app", json!({"t": "mine"})).await;
        rig.expect_config_maps("reverted", "data-app=t:1").await;
    }
    until("a word on the fight", async || {
        leader.says("write-fight") && rig.has_event("PolicyError", "data-app", "keeps undoing").await
    })
    .await;
}
