//! What counts as a difference between a stored object and the one that a rule wants.

use policyc::admission::Operation;
use policyc::generate::{Action, FIELD_MANAGER, Verb};
use serde_json::{Value, json};

use crate::rig::{Rig, cluster_policy, data_block, expect, namespace, yaml};
use crate::support::ApiServer;

const OUT: &str = "ConfigMap shop/out";

fn with_metadata(metadata: Value) -> Value {
    let mut block = data_block(json!({"k": "v"}));
    block["data"]["metadata"] = metadata;
    cluster_policy(json!({"generate": block}))
}

#[test]
fn an_update_drops_what_the_policy_dropped_and_keeps_what_others_added() {
    let own = json!({"labels": {"own": "1"}, "annotations": {"own": "1"}, "finalizers": ["example.com/own"]});
    let mut rig = Rig::with([with_metadata(own)]);
    rig.create(namespace("shop", json!({})));
    let finalizers = ["example.com/own", "example.com/other"];
    let others = json!({"labels": {"other": "1"}, "annotations": {"other": "1"}, "finalizers": finalizers, "ownerReferences": [{"uid": "1"}]});
    expect(rig.update(OUT, json!({"metadata": others, "status": {"ready": true}})), "");
    expect(rig.update(OUT, json!({"metadata": {"labels": {"own": "2"}}})), "update shop/out");
    expect(rig.replace(with_metadata(json!({}))), "update shop/out");
    let metadata = &rig.get(OUT)["metadata"];
    assert_eq!([&metadata["labels"]["own"], &metadata["labels"]["other"]], [&Value::Null, &json!("1")]);
    assert_eq!(
        [&metadata["annotations"], &metadata["finalizers"]],
        [&json!({"other": "1"}), &json!(["example.com/other"])]
    );
    assert_eq!(metadata["ownerReferences"], others["ownerReferences"]);
}

#[test]
fn under_server_side_apply_others_fields_are_no_difference() {
    let mut policy = with_metadata(json!({}));
    policy["spec"]["useServerSideApply"] = true.into();
    let mut rig = Rig::with([policy]);
    assert!(rig.create(namespace("shop", json!({}))).actions().all(|action| action.server_side_apply));
    expect(rig.update(OUT, json!({"data": {"theirs": "1"}})), "");
    let plan = rig.update(OUT, json!({"data": {"k": "edited"}}));
    assert_eq!(plan.actions().next().unwrap().object["data"], json!({"k": "v"}));
}

/// The one action for a policy that generates `object`, when the cluster holds `live`.
fn action(object: &Value, live: Option<&Value>) -> Action {
    let block = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": "out", "namespace": "shop", "synchronize": true, "data": object});
    let mut rig = Rig::with([namespace("shop", json!({})), cluster_policy(json!({"generate": block}))]);
    rig.objects.extend(live.cloned());
    let cause = rig.event(Operation::Create, rig.objects[0].clone(), Value::Null);
    rig.planning(|planner| planner.plan(&cause)).steps.remove(0).actions.remove(0)
}

/// With and without `managedFields`, which `kubectl get` leaves out of a snapshot.
#[track_caller]
fn assert_verb(object: &Value, live: &Value, expected: Verb) {
    let mut untracked = live.clone();
    untracked["metadata"]["managedFields"].take();
    for live in [live, &untracked] {
        assert_eq!(action(object, Some(live)).verb, expected, "{live:#}");
    }
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_servers_defaults_are_no_difference_and_an_edit_is_one() {
    let api = ApiServer::start().await;
    api.create_namespace("shop").await;
    for case in yaml(include_str!("kinds.yaml")).as_array().unwrap() {
        let wanted = action(&case["object"], None).object;
        let path = api.path_of(&wanted).await;
        let write = async |method: &str, path: &str, object: &Value| {
            let (status, stored) =
                api.request(method, &format!("{path}?fieldManager={FIELD_MANAGER}"), object).await;
            assert!(status < 300, "{stored}");
            stored
        };
        assert_verb(
            &case["object"],
            &write("POST", path.trim_end_matches("/out"), &wanted).await,
            Verb::Keep,
        );
        let labelled = api.patch(&path, &json!({"metadata": {"labels": {"other": "1"}}})).await;
        assert_verb(&case["object"], &labelled, Verb::Keep);
        for edit in case["edits"].as_array().unwrap() {
            let edited = api.patch(&path, edit).await;
            assert_verb(&case["object"], &edited, Verb::Update);
            let reverted = write("PUT", &path, &action(&case["object"], Some(&edited)).object).await;
            assert_verb(&case["object"], &reverted, Verb::Keep);
        }
    }
}
