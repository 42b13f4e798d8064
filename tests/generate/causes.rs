//! Admissions, UpdateRequests and pages; and that neither the requester nor the operation deletes.

use std::collections::BTreeSet;

use policyc::admission::{Operation, User};
use policyc::generate::{Cause, Generated, State, UpdateRequest, label};
use serde_json::{Value, json};

use crate::rig::{
    Rig, cluster_policy, config_map, data_block, effects, expect, generating_policy, namespace,
};

const SHOP: &str = "Namespace shop";
const OUT: &str = "ConfigMap shop/out";
const TIER: &str = "{{request.object.metadata.labels.tier}}";
const APPLY: &str = "generator.apply(object.metadata.name, [{'apiVersion': 'v1', 'kind': 'ConfigMap', \
                     'metadata': {'name': 'out'}, 'data': {'tier': object.metadata.labels.tier}}])";

fn user(name: &str) -> User {
    User { username: name.into(), ..User::default() }
}

fn gold() -> Value {
    namespace("shop", json!({"tier": "gold"}))
}

fn tier(value: &str) -> Value {
    json!({"metadata": {"labels": {"tier": value}}})
}

fn by_tier(mut rule: Value) -> Value {
    rule["generate"] = data_block(json!({"tier": TIER}));
    cluster_policy(rule)
}

fn synchronized(expression: &str, mut spec: Value) -> Value {
    spec["evaluation"] = json!({"synchronize": {"enabled": true}});
    generating_policy(expression, spec)
}

fn enqueue(rig: &Rig, operation: Operation, object: Value, old: Value) -> Vec<Value> {
    let request = rig.request(operation, object, old);
    rig.planning(|planner| planner.update_requests(&request)).iter().map(UpdateRequest::to_object).collect()
}

#[test]
fn who_made_a_change_or_by_which_operation_deletes_nothing() {
    let equals = |key: &str, value: &str| json!({"preconditions": {"all": [{"key": key, "operator": "Equals", "value": value}]}});
    let condition = |expression: &str| {
        synchronized(APPLY, json!({"matchConditions": [{"name": "c", "expression": expression}]}))
    };
    let mut through_context = equals("{{who}}", "alice");
    through_context["context"] =
        json!([{"name": "who", "variable": {"jmesPath": "request.userInfo.username"}}]);
    let mut unless_it_exists = equals("{{count}}", "0");
    let path = "/api/v1/namespaces/shop/configmaps";
    unless_it_exists["context"] =
        json!([{"name": "count", "apiCall": {"urlPath": path, "jmesPath": "to_string(length(items))"}}]);
    for policy in [
        by_tier(
            json!({"match": {"any": [{"resources": {"kinds": ["Namespace"], "operations": ["CREATE"]}}]}}),
        ),
        by_tier(json!({"exclude": {"any": [{"subjects": [{"kind": "User", "name": "bob"}]}]}})),
        by_tier(equals("{{request.operation}}", "CREATE")),
        by_tier(through_context),
        by_tier(unless_it_exists),
        condition("request.operation == 'CREATE'"),
        condition("request.userInfo.username == 'alice'"),
        condition("!has(oldObject.metadata)"),
    ] {
        let mut rig = Rig::with([policy]);
        rig.user = user("alice");
        expect(rig.create(gold()), "create shop/out");
        rig.user = user("bob");
        expect(rig.update(SHOP, tier("iron")), "update shop/out");
        expect(rig.repair(), "");
        expect(rig.delete(OUT), "create shop/out");
        expect(rig.delete(SHOP), "delete shop/out");
    }
}

#[test]
fn a_change_that_turns_a_condition_on_other_objects_stops_the_match() {
    let policy = by_tier(json!({
        "context": [{"name": "allowed", "configMap": {"name": "tiers"}}],
        "preconditions": [{"key": TIER, "operator": "Equals", "value": "{{allowed.data.tier}}"}],
    }));
    let mut rig = Rig::with([config_map("default", "tiers", json!({"tier": "gold"})), policy]);
    expect(rig.create(gold()), "create shop/out");
    expect(rig.update(SHOP, tier("iron")), "delete shop/out");
}

#[test]
fn an_object_that_names_its_requester_is_left_as_it_is() {
    let classic =
        cluster_policy(json!({"generate": data_block(json!({"by": "{{request.userInfo.username}}"}))}));
    let variables = json!({"variables": [{"name": "who", "expression": "request.userInfo.username"}]});
    for policy in
        [classic, synchronized(&APPLY.replace("object.metadata.labels.tier", "variables.who"), variables)]
    {
        let mut rig = Rig::with([policy]);
        rig.user = user("alice");
        assert_eq!(rig.create(gold()).steps[0].diagnostics[0].code, "uses-requester");
        rig.user = user("bob");
        expect(rig.update(SHOP, tier("iron")), "");
        expect(rig.update(OUT, json!({"data": {"added": "x"}})), "");
        expect(rig.repair(), "");
        expect(rig.delete(SHOP), "delete shop/out");
    }
}

#[test]
fn roles_come_from_the_bindings() {
    let binding = |kind: &str, namespace: &str, role: [&str; 2], name: &str| {
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"namespace": namespace, "name": name},
            "roleRef": {"kind": role[0], "name": role[1]}, "subjects": [{"kind": "User", "name": name}],
        })
    };
    let policy = by_tier(json!({"exclude": {"any": [{"clusterRoles": ["admin"]}, {"roles": ["ops:lead"]}]}}));
    for (name, expected) in
        [("root", ""), ("lead", ""), ("local", "create shop/out"), ("nobody", "create shop/out")]
    {
        let mut rig = Rig::with([
            binding("ClusterRoleBinding", "", ["ClusterRole", "admin"], "root"),
            binding("RoleBinding", "ops", ["Role", "lead"], "lead"),
            binding("RoleBinding", "ops", ["ClusterRole", "admin"], "local"),
            policy.clone(),
        ]);
        rig.user = user(name);
        assert_eq!(effects(&rig.create(gold())), expected, "{name}");
    }
}

#[test]
fn a_request_waits_until_its_change_is_stored() {
    for policy in [by_tier(json!({})), synchronized(APPLY, json!({}))] {
        let mut rig = Rig::with([policy]);
        let mut later = rig.clone();
        let [request] = &enqueue(&rig, Operation::Create, later.store(gold()), Value::Null)[..] else {
            panic!()
        };
        let waiting = rig.process(request);
        assert!(waiting.steps[0].result.retryable);
        expect(waiting, "error not-stored-yet");
        rig = later;
        expect(rig.process(request), "create shop/out");
        expect(rig.process(request), "");

        let (old, mut later) = (rig.get(SHOP).clone(), rig.clone());
        expect(rig.process(&enqueue(&rig, Operation::Update, old.clone(), old.clone())[0]), "");
        let request = &enqueue(&rig, Operation::Update, later.patch(SHOP, tier("iron")), old)[0];
        expect(rig.process(request), "error not-stored-yet");
        later.patch(SHOP, tier("tin"));
        expect(later.process(request), "update shop/out");
        assert_eq!(later.get(OUT)["data"]["tier"], "tin");

        let deletion = &enqueue(&later, Operation::Delete, Value::Null, later.get(SHOP).clone())[0];
        expect(later.process(deletion), "error not-stored-yet");
        later.remove(SHOP);
        expect(later.process(request), "error trigger-gone");
        expect(later.process(deletion), "delete shop/out");
    }
}

#[test]
fn only_a_concerned_policy_gets_a_request_and_it_holds_no_secret_data() {
    let resources = json!({"kinds": ["Secret"], "selector": {"matchLabels": {"tier": "gold"}}});
    let mut rig = Rig::with([by_tier(json!({"match": {"any": [{"resources": resources}]}}))]);
    let secret = |tier: &str| {
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": r#"{"data":{"k":"c3dvcmQ="}}"#, "owner": "a"});
        let metadata = json!({"name": "s", "labels": {"tier": tier}, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"k": "c3dvcmQ="}})
    };
    assert_eq!(enqueue(&rig, Operation::Create, gold(), Value::Null), [] as [Value; 0]);
    assert_eq!(enqueue(&rig, Operation::Update, secret("iron"), secret("tin")), [] as [Value; 0]);
    let stops_matching =
        Value::from(enqueue(&rig, Operation::Update, secret("iron"), secret("gold"))).to_string();
    assert!(stops_matching.contains("owner") && !stops_matching.contains("c3dvcmQ"), "{stops_matching}");

    let dry_run = policyc::admission::Request {
        dry_run: true,
        ..rig.request(Operation::Create, secret("gold"), Value::Null)
    };
    assert!(rig.planning(|planner| planner.update_requests(&dry_run).is_empty()));
    (rig.user, rig.options.own_user) = (user("policyc"), "policyc".into());
    assert_eq!(enqueue(&rig, Operation::Create, secret("gold"), Value::Null), [] as [Value; 0]);
}

#[test]
fn a_change_to_a_secrets_data_alone_is_waited_for() {
    let mut block = data_block(json!({"k": "{{request.object.data.k}}"}));
    block["namespace"] = "shop".into();
    let policy =
        cluster_policy(json!({"match": {"any": [{"resources": {"kinds": ["Secret"]}}]}, "generate": block}));
    let mut rig = Rig::with([policy]);
    let metadata = json!({"namespace": "shop", "name": "s"});
    rig.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"k": "YQ=="}}));
    let old = rig.get("Secret shop/s").clone();
    let mut sent = old.clone();
    sent["data"]["k"] = "Yg==".into();
    let request = &enqueue(&rig, Operation::Update, sent.clone(), old)[0];
    expect(rig.process(request), "error not-stored-yet");
    rig.store(sent);
    expect(rig.process(request), "update shop/out");
    assert_eq!(rig.get(OUT)["data"]["k"], "Yg==");
}

#[test]
fn the_entries_of_a_request_fare_independently() {
    let mut rig = Rig::with([gold(), namespace("blog", json!({})), by_tier(json!({}))]);
    let entry = |rule: &str, name: &str| json!({"rule": rule, "trigger": {"apiVersion": "v1", "kind": "Namespace", "name": name}});
    let entries = [entry("r", "blog"), entry("r", "gone"), entry("removed", "shop"), entry("r", "shop")];
    let plan =
        rig.process(&json!({"spec": {"requestType": "generate", "policy": "p", "ruleContext": entries}}));
    assert_eq!((plan.state(), plan.steps.len()), (State::Failed, 4));
    expect(plan, "create shop/out, error evaluation-failed, error trigger-gone");

    rig.remove(OUT);
    let older = json!({"spec": {"requestType": "generate", "policy": "p", "rule": "r", "resource": entry("", "shop")["trigger"]}});
    expect(rig.process(&older), "create shop/out");
    let mut restore = entry("r", "blog");
    restore["cacheRestore"] = true.into();
    let plan =
        rig.process(&json!({"spec": {"requestType": "generate", "policy": "p", "ruleContext": [restore]}}));
    assert_eq!(plan.state(), State::Skipped);
}

/// The labels as Kyverno writes them: no name for the trigger, and no record.
fn as_kyverno_made_it(rig: &Rig, trigger: &str, classic: bool) -> Value {
    let mut object = config_map("shop", "out", json!({"tier": "gold"}));
    let uid = rig.get(trigger)["metadata"]["uid"].as_str().unwrap();
    let common = [
        ("policy-name", "p"),
        ("trigger-group", ""),
        ("trigger-version", "v1"),
        ("trigger-kind", "Namespace"),
        ("trigger-uid", uid),
    ];
    let own = match classic {
        true => [("trigger-namespace", ""), ("policy-namespace", ""), ("rule-name", "r")].to_vec(),
        false => [("trigger-namespace", ""), ("trigger-name", "shop")].to_vec(),
    };
    object["metadata"]["labels"] = common
        .into_iter()
        .chain(own)
        .map(|(key, value)| (format!("{}{key}", label::PREFIX), value))
        .collect();
    object["metadata"]["labels"][label::MANAGED_BY] = "kyverno".into();
    object
}

#[test]
fn what_kyverno_generated_is_recognised_and_the_reverse() {
    for (policy, classic) in [(by_tier(json!({})), true), (synchronized(APPLY, json!({})), false)] {
        let mut rig = Rig::with([gold(), policy]);
        let theirs = rig.store(as_kyverno_made_it(&rig, SHOP, classic));
        expect(rig.repair(), "");
        expect(rig.clone().delete(SHOP), "delete shop/out");
        let mut stopped = rig.clone();
        stopped.remove(SHOP);
        expect(stopped.repair(), "delete shop/out");
        expect(rig.update(OUT, json!({"data": {"added": "x"}})), "update shop/out");
        for (key, value) in theirs["metadata"]["labels"].as_object().unwrap() {
            assert_eq!(rig.get(OUT)["metadata"]["labels"][key], *value, "{key}");
        }
    }
}

#[test]
fn kyvernos_list_of_leftovers_deletes_only_what_the_policy_made() {
    let mut rig = Rig::with([gold(), config_map("shop", "mine", json!({}))]);
    rig.store(as_kyverno_made_it(&rig, SHOP, true));
    expect(rig.repair(), "");
    let listed = ["out", "mine"]
        .map(|name| json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "shop", "name": name}));
    let request = json!({
        "spec": {"requestType": "generate", "policy": "p", "ruleContext": [{"rule": "r", "deleteDownstream": true}]},
        "status": {"generatedResources": listed},
    });
    let mut stored = rig.clone();
    stored.store(by_tier(json!({})));
    assert!(!effects(&stored.process(&request)).contains("delete"));
    expect(rig.process(&request), "delete shop/out");
}

#[test]
fn any_legal_name_fits_the_labels_and_is_found_again() {
    let name = format!("system:{}", "long-".repeat(40));
    let mut policy = by_tier(json!({"match": {"any": [{"resources": {"kinds": ["ClusterRole"]}}]}}));
    policy["metadata"]["name"] = "p".repeat(200).into();
    policy["spec"]["rules"][0]["generate"]["namespace"] = "shop".into();
    let mut rig = Rig::with([policy]);
    rig.create(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name, "labels": {"tier": "a"}}}));
    for (key, value) in rig.get(OUT)["metadata"]["labels"].as_object().unwrap() {
        use policyc::admission::names::{is_label_key, is_label_value};
        assert!(is_label_key(key) && is_label_value(value.as_str().unwrap()), "{key}: {value}");
    }
    assert_eq!(Generated::read(rig.get(OUT)).unwrap().trigger.object.name, name);
    expect(rig.delete(OUT), "create shop/out");
}

/// The targets of every page in turn, and how many pages there were.
fn pages(rig: &Rig, cause: &Cause) -> (Vec<String>, usize) {
    let (mut targets, mut token) = (Vec::new(), String::new());
    rig.planning(|planner| {
        for count in 1.. {
            let page = planner.page(cause, &token).unwrap();
            assert!(page.actions().map(|action| action.object.to_string().len()).sum::<usize>() < 4 << 20);
            targets.extend(page.actions().map(|action| action.target.to_string()));
            token = page.next_page_token;
            if token.is_empty() {
                return (targets, count);
            }
        }
        unreachable!()
    })
}

#[test]
fn pages_cover_each_object_once() {
    let mut block = data_block(json!({"bulk": "x".repeat(12_000)}));
    block["generateExisting"] = true.into();
    let mut rig = Rig::with([cluster_policy(json!({"generate": block}))]);
    for number in 0..20 {
        rig.create(namespace(&format!("early-{number}"), json!({})));
    }
    rig.objects.extend((0..600).map(|number| namespace(&format!("n{number}"), json!({}))));
    let (targets, count) =
        pages(&rig, &rig.event(Operation::Create, rig.get("ClusterPolicy p").clone(), Value::Null));
    assert_eq!((targets.len(), BTreeSet::from_iter(&targets).len(), count), (620, 620, 3));

    let sources =
        (0..9).map(|number| config_map("hub", &format!("c{number}"), json!({"bulk": "x".repeat(900_000)})));
    let block = json!({"namespace": "shop", "cloneList": {"namespace": "hub", "kinds": ["v1/ConfigMap"]}});
    let rig = Rig::with(sources.chain([cluster_policy(json!({"generate": block}))]));
    let (targets, count) = pages(&rig, &rig.event(Operation::Create, gold(), Value::Null));
    assert_eq!((targets.len(), BTreeSet::from_iter(&targets).len(), count), (9, 9, 3));
}

#[test]
fn a_step_can_be_planned_again_by_itself() {
    let mut block = data_block(json!({}));
    block["generateExisting"] = true.into();
    let mut rig =
        Rig::with([gold(), namespace("blog", json!({})), cluster_policy(json!({"generate": block}))]);
    let cause = Cause::Policy { old: None, new: rig.snapshot().policies().pop() };
    let step = rig.planning(|planner| planner.plan(&cause)).steps.pop().unwrap();
    assert_eq!(rig.planning(|planner| planner.again(&cause, &step)).as_ref(), Some(&step));
    rig.store(config_map("shop", "out", json!({})));
    assert_eq!(rig.planning(|planner| planner.again(&cause, &step)).unwrap().result.code, "target-exists");
}
