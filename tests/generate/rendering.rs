//! Context, foreach, exceptions, templates, and values that are drawn anew each time.

use policyc::admission::{Operation, Request};
use policyc::generate::{Cause, State};
use serde_json::{Value, json};

use crate::rig::{
    Rig, cluster_policy, config_map, data_block, effects, expect, generating_policy, namespace, yaml,
};

const SHOP: &str = "Namespace shop";
const OUT: &str = "ConfigMap shop/out";

fn shop() -> Value {
    namespace("shop", json!({"tier": "gold"}))
}

#[test]
fn context_entries_load_lazily_and_see_earlier_ones() {
    let context = yaml(
        "
        - {name: broken, configMap: {name: absent}}
        - {name: registry, imageRegistry: {reference: nginx}}
        - {name: settings, configMap: {name: settings}}
        - {name: size, variable: {jmesPath: 'settings.data.{{request.object.metadata.labels.tier}}'}}
        - {name: size, variable: {value: '{{size}}!'}}
        - {name: fallback, variable: {jmesPath: broken.data, default: none}}
        - {name: count, apiCall: {urlPath: /api/v1/configmaps, jmesPath: length(items)}}
        - {name: absent, apiCall: {urlPath: /api/v1/namespaces/nowhere, jmesPath: x, default: as is}}
        - {name: names, globalReference: {name: maps.names, jmesPath: '[0]'}}
        ",
    );
    let entry = yaml(
        "
        {apiVersion: kyverno.io/v2, kind: GlobalContextEntry, metadata: {name: maps}, spec: {
          kubernetesResource: {version: v1, resource: configmaps}, projections: [{name: names, jmesPath: '[].metadata.name'}]}}
        ",
    );
    let rig = |text: &str| {
        let policy = cluster_policy(json!({"context": context, "generate": data_block(json!({"k": text}))}));
        Rig::with([config_map("default", "settings", json!({"gold": "large"})), entry.clone(), policy])
    };
    let mut good = rig("{{size}} {{fallback}} {{count}} {{absent}} {{names}}");
    expect(good.create(shop()), "create shop/out");
    assert_eq!(good.get(OUT)["data"]["k"], "large! none 1 as is settings");
    expect(rig("{{broken || 'hidden'}}").create(shop()), "error not-found");
    assert!(
        rig("{{registry}}").create(shop()).steps[0].result.message.contains("imageRegistry is not supported")
    );
}

#[test]
fn a_failed_rule_or_element_does_not_stop_the_others() {
    let each = yaml(
        r#"
        list: '`[{"name": "a"}, null, {}, {"name": "d"}]`'
        apiVersion: v1
        kind: ConfigMap
        namespace: shop
        name: '{{element.name}}-{{elementIndex}}'
        "#,
    );
    let mut policy = cluster_policy(json!({"generate": {"foreach": [each], "synchronize": true}}));
    let failing = json!({"name": "first", "generate": data_block(json!({})), "preconditions": [{"key": "{{nothing}}", "operator": "Equals"}]});
    policy["spec"]["rules"]
        .as_array_mut()
        .unwrap()
        .insert(0, cluster_policy(failing)["spec"]["rules"][0].take());
    let mut rig = Rig::with([policy]);
    expect(
        rig.create(shop()),
        "create shop/a-0, create shop/d-3, error evaluation-failed, error evaluation-failed",
    );
    expect(rig.delete(SHOP), "delete shop/a-0, delete shop/d-3");
}

#[test]
fn apply_rules_one_stops_at_the_first_that_applies() {
    let rule = |name: &str, holds: bool| {
        let mut block = data_block(json!({}));
        block["name"] = name.into();
        let preconditions = json!([{"key": holds, "operator": "Equals", "value": true}]);
        cluster_policy(json!({"name": name, "generate": block, "preconditions": preconditions}))["spec"]["rules"][0].take()
    };
    let mut policy = cluster_policy(json!({}));
    policy["spec"] =
        json!({"applyRules": "One", "rules": [rule("a", false), rule("b", true), rule("c", true)]});
    let mut rig = Rig::with([policy]);
    expect(rig.create(shop()), "create shop/b");
    expect(rig.repair(), "");
}

#[test]
fn a_slip_in_a_policy_is_named() {
    let policy = cluster_policy(json!({"generate": data_block(json!({}))})).to_string();
    for (from, to, named) in [
        ("synchronize", "synchronise", "did you mean synchronize?"),
        ("true", "\"true\"", "synchronize"),
        ("\"generate\"", "\"generated\"", "spec.rules[0]"),
        ("\"kinds\"", "\"operations\":[\"create\"],\"kinds\"", "CREATE"),
        ("\"Namespace\"", "\"namespace\"", "Namespace"),
        ("ConfigMap", "Configmap", "ConfigMap"),
    ] {
        let plan = Rig::with([serde_json::from_str(&policy.replace(from, to)).unwrap()]).create(shop());
        let step = &plan.steps[0];
        let said = format!("{} {:?}", step.result.message, step.diagnostics);
        assert!(plan.actions().next().is_none() && said.contains(named), "{to}: {said}");
    }
}

#[test]
fn an_exception_skips_the_rule_and_leaves_its_objects() {
    let exception = yaml(
        "
        {apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {name: e}, spec: {
          exceptions: [{policyName: p, ruleNames: ['*']}], match: {any: [{resources: {names: [sh*]}}]}}}
        ",
    );
    let mut rig = Rig::with([cluster_policy(json!({"generate": data_block(json!({}))}))]);
    rig.create(shop());
    rig.store(exception);
    assert_eq!(rig.create(namespace("shed", json!({}))).state(), State::Skipped);
    expect(rig.create(namespace("blog", json!({}))), "create blog/out");
    expect(rig.update(OUT, json!({"data": {"added": "x"}})), "");
    expect(rig.repair(), "");
}

#[test]
fn a_cel_exception_exempts_or_allows_until_it_expires() {
    let apply = "exceptions.allowedValues.all(name, generator.apply('shop', [{'apiVersion': 'v1', 'kind': 'Secret', 'metadata': {'name': name}}]))";
    for (spec, state, expected) in [
        (json!({}), State::Skipped, ""),
        (json!({"expiresAt": "2001-01-01T00:00:00Z"}), State::Completed, ""),
        (
            json!({"matchConditions": [{"expression": "object.metadata.name == 'blog'"}]}),
            State::Completed,
            "",
        ),
        (json!({"allowedValues": ["extra"]}), State::Completed, "create shop/extra"),
    ] {
        let mut exception = json!({"apiVersion": "policies.kyverno.io/v1", "kind": "PolicyException", "metadata": {"name": "e"}, "spec": spec});
        exception["spec"]["policyRefs"] = json!([{"name": "p", "kind": "GeneratingPolicy"}]);
        let plan = Rig::with([exception, generating_policy(apply, json!({}))]).create(shop());
        assert_eq!((plan.state(), effects(&plan).as_str()), (state, expected), "{spec}");
    }
}

#[test]
fn a_template_keeps_types_and_its_shape() {
    let template = |data: &str| {
        let value = format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: out, namespace: shop}}\ndata:\n{data}\n---\n"
        );
        Rig::with([generating_policy(
            "",
            json!({"generate": [{"template": {"interpolate": "cel", "value": value}}]}),
        )])
    };
    let mut rig = template(
        r#"
  whole: (( object.metadata.labels ))
  big: (( 9007199254740993 ))
  text: n=(( size(")):") ))(( true ))
  yaml: '(( "a\nb: c" ))'
  escaped: \(( kept ))
  on: no
  mode: 0644"#,
    );
    expect(rig.create(shop()), "create shop/out");
    let expected = json!({
        "whole": {"tier": "gold"}, "big": 9_007_199_254_740_993_i64, "text": "n=3true", "yaml": "a\nb: c",
        "escaped": "(( kept ))", "on": "no", "mode": 420,
    });
    assert_eq!(rig.get(OUT)["data"], expected);
    expect(template("  a: x(( [1] ))").create(shop()), "error evaluation-failed");
    expect(template("  (( 'a' )): b").create(shop()), "error invalid-policy");
    expect(template("  a: (( size('a' ))").create(shop()), "error invalid-policy");
}

#[test]
fn a_clone_drops_what_belongs_to_its_source() {
    let mut source = config_map("hub", "out", json!({"k": "{{ not evaluated }}"}));
    source["metadata"]["ownerReferences"] = json!([{"uid": "1"}]);
    source["metadata"]["managedFields"] = json!([{"manager": "kubectl"}]);
    source["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": "app"});
    let mut block = data_block(json!({}));
    json_patch::merge(&mut block, &json!({"data": null, "clone": {"namespace": "hub", "name": "out"}}));
    let plan = Rig::with([source.clone(), cluster_policy(json!({"generate": block}))]).create(shop());
    let clone = &plan.actions().next().unwrap().object;
    assert_eq!(
        Vec::from_iter(clone["metadata"].as_object().unwrap().keys()),
        ["annotations", "labels", "name", "namespace"]
    );
    assert_eq!(clone["data"], source["data"]);
    assert_eq!(plan.steps[0].diagnostics[0].code, "copied-tracking-mark");
}

#[test]
fn drawn_values_last_until_what_they_are_drawn_from_changes() {
    let block = yaml(
        "
        {apiVersion: v1, kind: Secret, name: out, namespace: shop, synchronize: true, data: {stringData: {
          password: \"{{random('[a-z]{24}')}}\", made: '{{time_now_utc()}}', tier: '{{request.object.metadata.labels.tier}}'}}}
        ",
    );
    let apply = "generator.apply('shop', [{'apiVersion': 'v1', 'kind': 'Secret', 'metadata': {'name': 'out'}, \
                 'stringData': {'password': random('[a-z]{24}'), 'tier': object.metadata.labels.tier}}])";
    let generating = generating_policy(apply, json!({"evaluation": {"synchronize": {"enabled": true}}}));
    for policy in [cluster_policy(json!({"generate": block})), generating] {
        let password =
            |rig: &Rig| rig.get("Secret shop/out")["data"]["password"].as_str().unwrap().to_owned();
        let mut rig = Rig::with([policy.clone()]);
        let mut elsewhere = rig.clone();
        rig.create(shop());
        elsewhere.create(shop());
        let first = password(&rig);
        assert_ne!(first, password(&elsewhere));
        expect(rig.repair(), "");
        expect(rig.update(SHOP, json!({"metadata": {"labels": {"tier": "iron"}}})), "update shop/out");
        expect(rig.update("Secret shop/out", json!({"data": {"added": "eA=="}})), "update shop/out");
        assert_eq!(password(&rig), first);
        expect(
            rig.replace(serde_json::from_str(&policy.to_string().replace("{24}", "{30}")).unwrap()),
            "update shop/out",
        );
        assert_eq!(password(&rig).len(), 40);
    }
}

#[test]
fn a_drawn_name_is_drawn_once_for_each_occasion() {
    for naming in [
        json!({"name": "out-{{random('[a-z]{12}')}}"}),
        json!({"name": null, "data": {"metadata": {"generateName": "out-"}}}),
    ] {
        for synchronize in [true, false] {
            let mut block = data_block(json!({}));
            json_patch::merge(&mut block, &naming);
            block["synchronize"] = synchronize.into();
            let mut rig = Rig::with([cluster_policy(json!({"generate": block}))]);
            let object = rig.store(shop());
            for (operation, uid, made) in [
                (Operation::Create, "1", 1),
                (Operation::Create, "1", 1),
                (Operation::Update, "2", 2),
                (Operation::Update, "2", 2),
                (Operation::Update, "3", 3),
            ] {
                let request =
                    Request { uid: uid.into(), ..rig.request(operation, object.clone(), object.clone()) };
                assert_eq!(rig.run(&Cause::Admission(request.into())).state(), State::Completed);
                assert_eq!(
                    rig.objects.len() - 2,
                    if synchronize { 1 } else { made },
                    "{naming} {synchronize} {uid}"
                );
            }
            expect(rig.repair(), "");
        }
    }
}

#[test]
fn an_exec_is_a_trigger_that_no_pass_takes_back() {
    let mut block = data_block(json!({"command": "{{request.object.command[0]}}"}));
    block["namespace"] = "{{request.namespace}}".into();
    let policy = cluster_policy(
        json!({"match": {"any": [{"resources": {"kinds": ["Pod/exec"]}}]}, "generate": block}),
    );
    let mut rig = Rig::with([
        policy,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "web"}}),
    ]);
    let review = yaml(
        "
        request: {operation: CONNECT, kind: {version: v1, kind: PodExecOptions}, resource: {version: v1, resource: pods},
          subResource: exec, namespace: shop, name: web, object: {kind: PodExecOptions, command: [sh]}}
        ",
    );
    expect(rig.run(&Cause::of_review(review, rig.snapshot().catalog()).unwrap()), "create shop/out");
    expect(rig.repair(), "");
    assert_eq!(rig.get(OUT)["data"]["command"], "sh");
}

#[test]
fn labels_that_are_not_all_strings_are_dropped_with_a_warning() {
    let mut block = data_block(json!({}));
    block["data"]["metadata"] = json!({"labels": {"text": "a", "count": "{{length('ab')}}"}});
    let mut rig = Rig::with([cluster_policy(json!({"generate": block}))]);
    assert_eq!(rig.create(shop()).steps[0].diagnostics[0].code, "label-not-a-string");
    assert_eq!(rig.get(OUT)["metadata"]["labels"].get("text"), None);
}

#[test]
fn a_custom_resource_matches_in_a_version_that_is_not_served() {
    let crd = yaml(
        "
        {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: shops.example.com}, spec: {
          group: example.com, scope: Cluster, names: {kind: Shop, plural: shops},
          versions: [{name: v1, served: false, storage: false}, {name: v2, served: true, storage: true}]}}
        ",
    );
    let apply = "generator.apply('hub', [{'apiVersion': 'v1', 'kind': 'Secret', 'metadata': {'name': object.metadata.name}}])";
    for (group, resource, kind, policy, matches) in [
        ("example.com", "shops", "Shop", "Equivalent", true),
        ("example.com", "shops", "Shop", "Exact", false),
        ("scheduling.k8s.io", "priorityclasses", "PriorityClass", "Equivalent", false),
    ] {
        let (named, served) = if kind == "Shop" { ("v1", "v2") } else { ("v1beta1", "v1") };
        let rule = json!({"apiGroups": [group], "apiVersions": [named], "resources": [resource], "operations": ["CREATE"]});
        let spec = json!({
            "matchConstraints": {"resourceRules": [rule], "matchPolicy": policy},
            "evaluation": {"generateExisting": {"enabled": true}},
        });
        let trigger = |name: &str| json!({"apiVersion": format!("{group}/{served}"), "kind": kind, "metadata": {"name": name}});
        let mut rig = Rig::with([crd.clone(), trigger("old")]);
        expect(rig.create(generating_policy(apply, spec)), if matches { "create hub/old" } else { "" });
        expect(rig.create(trigger("new")), if matches { "create hub/new" } else { "" });
    }
}
