//! What a policy, or an object's author, must not be able to do.

use policyc::generate::{Generated, label};
use serde_json::{Value, json};

use crate::rig::{
    Rig, cluster_policy, config_map, data_block, effects, expect, generating_policy, namespace,
};

const SECRET: &str = "c3dvcmRmaXNo";

fn scene(policy: Value) -> Rig {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "vault", "name": "key"}, "data": {"k": SECRET}});
    let entry = json!({
        "apiVersion": "kyverno.io/v2", "kind": "GlobalContextEntry", "metadata": {"name": "all"},
        "spec": {"kubernetesResource": {"version": "v1", "resource": "secrets"}},
    });
    let maps =
        ["vault", "shop", "default"].map(|namespace| config_map(namespace, "key", json!({"k": namespace})));
    Rig::with(
        [namespace("shop", json!({})), namespace("vault", json!({})), secret, entry, policy]
            .into_iter()
            .chain(maps),
    )
}

fn account(namespace: &str, note: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": "a", "annotations": {"note": note}});
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
}

fn in_shop(mut policy: Value, kind: &str) -> Value {
    policy["kind"] = kind.into();
    policy["metadata"]["namespace"] = "shop".into();
    policy
}

/// A rule on ServiceAccounts whose `generate` block is patched.
fn on_accounts(context: Value, patch: Value) -> Value {
    let mut block = data_block(json!({"k": "v"}));
    block["namespace"] = "shop".into();
    json_patch::merge(&mut block, &patch);
    cluster_policy(
        json!({"match": {"any": [{"resources": {"kinds": ["ServiceAccount"]}}]}, "context": context, "generate": block}),
    )
}

fn reading(mut entry: Value) -> Value {
    entry["name"] = "it".into();
    on_accounts(json!([entry]), json!({"data": {"data": {"k": "{{to_string(it)}}"}}}))
}

const NOTE: &str = "{{request.object.metadata.annotations.note}}";

#[test]
fn a_policy_writes_and_clones_only_in_its_namespace() {
    let list = |namespace: &str, kind: &str| json!({"data": null, "cloneList": {"namespace": namespace, "kinds": [kind]}});
    for (patch, expected) in [
        (json!({}), "create shop/out"),
        (json!({"namespace": null}), "create shop/out"),
        (json!({"data": {"metadata": {"namespace": "vault"}}}), "create shop/out"),
        (json!({"data": null, "clone": {"name": "key"}}), "create shop/out"),
        (json!({"namespace": "vault"}), "error outside-namespace"),
        (json!({"namespace": NOTE}), "error outside-namespace"),
        (json!({"namespace": "shop/../vault"}), "error invalid-name"),
        (json!({"namespace": "Shop"}), "error invalid-name"),
        (json!({"name": "../../vault/configmaps/x"}), "error invalid-name"),
        (json!({"name": "%2e%2e"}), "error invalid-name"),
        (json!({"kind": "Namespace"}), "error outside-namespace"),
        (
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}),
            "error outside-namespace",
        ),
        (json!({"data": null, "clone": {"namespace": NOTE, "name": "key"}}), "error outside-namespace"),
        (
            json!({"data": null, "clone": {"namespace": "shop", "name": "../../vault/configmaps/key"}}),
            "error invalid-name",
        ),
        (list(NOTE, "v1/Secret"), "error outside-namespace"),
        (list("", "v1/Secret"), ""),
        (list("shop", "v1/Namespace"), "error outside-namespace"),
        (
            json!({"data": null, "foreach": [{"list": "['shop', 'vault']", "apiVersion": "v1", "kind": "Secret", "name": "s", "namespace": "{{element}}"}]}),
            "create shop/s, error outside-namespace",
        ),
    ] {
        let mut rig = scene(in_shop(on_accounts(Value::Null, patch.clone()), "Policy"));
        assert_eq!(effects(&rig.create(account("shop", "vault"))), expected, "{patch}");
        expect(rig.create(account("vault", "vault")), "");
    }
}

#[test]
fn a_policy_reads_only_in_its_namespace() {
    let call = |path: &str| json!({"apiCall": {"urlPath": path, "default": "hides nothing"}});
    let (allowed, outside, refused) = ("create shop/out", "error outside-namespace", "error read-refused");
    for (entry, expected) in [
        (json!({"configMap": {"name": "key"}}), allowed),
        (json!({"configMap": {"name": "key", "namespace": NOTE}}), outside),
        (json!({"globalReference": {"name": "all"}}), outside),
        (json!({"apiCall": {"service": {"url": "http://127.0.0.1:9/"}}}), outside),
        (json!({"variable": {"jmesPath": "is_external_url('http://localhost')"}}), "error read-failed"),
        (call("/api/v1/namespaces/shop/configmaps/key"), allowed),
        (call("/api/v1/namespaces/shop/configmaps?labelSelector=a%3Db"), allowed),
        (call("/api/v1/namespaces/shop"), allowed),
        (call(&format!("/api/v1/namespaces/{NOTE}/secrets/key")), outside),
        (call("/api/v1/namespaces/%76ault/secrets"), outside),
        (call("/api/v1/namespaces/vault"), outside),
        (call("/api/v1/namespaces"), outside),
        (call("/api/v1/secrets"), outside),
        (call("/api/v1/secrets?x=/namespaces/shop/"), outside),
        (call("/api/v1/nodes/n/namespaces/shop"), outside),
        (call("/apis/namespaces/shop/secrets"), outside),
        (call("/metrics"), outside),
        (call("/api/v1/namespaces/shop/../vault/secrets"), refused),
        (call("/api/v1/namespaces/shop/%2e%2e/vault/secrets"), refused),
        (call("/api/v1/namespaces/shop/%252e%252e/vault/secrets"), refused),
        (call("/api/v1/namespaces/shop%2f..%2fvault/secrets"), refused),
        (call("/api/v1/namespaces//secrets"), refused),
        (call("/api/v1/secrets#/namespaces/shop/"), refused),
        (call("/api/v1/namespaces/shop/services/web/proxy/x"), refused),
        (call("/api/v1/watch/namespaces/shop/secrets"), refused),
        (
            json!({"apiCall": {"urlPath": "/api/v1/namespaces/shop/serviceaccounts/a/token", "method": "POST"}}),
            refused,
        ),
    ] {
        let plan = scene(in_shop(reading(entry.clone()), "Policy")).create(account("shop", "vault"));
        assert_eq!(effects(&plan), expected, "{entry}");
        assert!(!format!("{plan:?}").contains(SECRET));
    }
}

#[test]
fn a_namespaced_generating_policy_stays_in_its_namespace() {
    let object = |kind: &str, metadata: &str| {
        format!("[{{'apiVersion': 'v1', 'kind': '{kind}', 'metadata': {metadata}}}]")
    };
    let (plain, outside) = (object("Secret", "{'name': 's'}"), "error outside-namespace");
    let expression = |text: String| json!({"expression": text});
    let template = |metadata: &str| json!({"template": {"interpolate": "cel", "value": format!("apiVersion: v1\nkind: Secret\nmetadata: {metadata}")}});
    for (entry, expected) in [
        (expression(format!("generator.apply({plain})")), "create shop/s"),
        (expression(format!("generator.Apply('', {plain})")), "create shop/s"),
        (
            expression("resource.list('v1', 'secrets', '').items.size() == 0 && generator.apply([])".into()),
            "",
        ),
        (expression(format!("generator.Apply(object.metadata.annotations.note, {plain})")), outside),
        (
            expression(format!(
                "generator.apply('', {})",
                object("Secret", "{'name': 's', 'namespace': 'vault'}")
            )),
            outside,
        ),
        (expression(format!("generator.apply({})", object("Namespace", "{'name': 'n'}"))), outside),
        (expression("generator.apply([resource.get('v1', 'secrets', 'vault', 'key')])".into()), outside),
        (
            expression("generator.apply([resource.get('v1', 'secrets', '../../vault/secrets/key')])".into()),
            "error invalid-name",
        ),
        (expression("generator.apply([resource.List('v1', 'secrets', 'vault')])".into()), outside),
        (expression("generator.apply([resource.list('v1', 'namespaces')])".into()), outside),
        (expression("generator.apply(globalContext.get('all', ''))".into()), outside),
        (expression("generator.apply([http.Get('http://127.0.0.1:9/')])".into()), outside),
        (template("{name: s}"), "create shop/s"),
        (template("{name: s, namespace: '(( object.metadata.annotations.note ))'}"), outside),
    ] {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["serviceaccounts"], "operations": ["CREATE"]});
        let policy = generating_policy(
            "",
            json!({"matchConstraints": {"resourceRules": [rule]}, "generate": [entry]}),
        );
        let mut rig = scene(in_shop(policy, "NamespacedGeneratingPolicy"));
        assert_eq!(effects(&rig.create(account("shop", "vault"))), expected, "{entry}");
        expect(rig.create(account("vault", "vault")), "");
    }
}

#[test]
fn labels_give_a_policy_nothing_outside_its_namespace() {
    let mut rig = scene(in_shop(on_accounts(Value::Null, json!({})), "Policy"));
    rig.create(account("shop", ""));
    let mut forged = rig.get("ConfigMap shop/out").clone();
    forged["metadata"]["namespace"] = "vault".into();
    forged["metadata"]["labels"].as_object_mut().unwrap().remove(label::PLACE);
    rig.store(forged);
    expect(rig.delete("ServiceAccount shop/a"), "delete shop/out");
    expect(rig.delete("Policy shop/p"), "");
}

#[test]
fn an_object_that_only_copied_the_labels_is_not_generated() {
    let mut rig = scene(on_accounts(Value::Null, json!({})));
    rig.create(account("shop", ""));
    let mut copy = rig.get("ConfigMap shop/out").clone();
    copy["metadata"]["name"] = "copy".into();
    assert_eq!(Generated::read(&rig.store(copy)), None);
    expect(rig.delete("ServiceAccount shop/a"), "delete shop/out");
}

#[test]
fn text_from_an_object_stays_text() {
    let hostile = "{{ it }} $(./../x) (( 1 )) \"'";
    let secret = json!({"name": "it", "apiCall": {"urlPath": "/api/v1/namespaces/vault/secrets/key"}});
    let mut rig = scene(on_accounts(json!([secret]), json!({"data": {"data": {"k": format!("<{NOTE}>")}}})));
    rig.create(account("shop", hostile));
    assert_eq!(rig.get("ConfigMap shop/out")["data"]["k"], format!("<{hostile}>"));

    let by_path =
        reading(json!({"apiCall": {"urlPath": format!("/api/v1/namespaces/shop/configmaps/{NOTE}")}}));
    expect(scene(by_path).create(account("shop", "../../vault/secrets/key")), "error evaluation-failed");
    let list = json!({"namespace": "vault", "kinds": ["Secret"], "selector": {"matchLabels": {"a": NOTE}}});
    let by_selector = on_accounts(Value::Null, json!({"data": null, "cloneList": list}));
    expect(scene(by_selector).create(account("shop", "b,!c")), "error invalid-selector");
}

#[test]
fn an_empty_namespace_never_means_all_of_them() {
    let list = json!({"data": null, "cloneList": {"namespace": NOTE, "kinds": ["v1/Secret"]}});
    expect(scene(on_accounts(Value::Null, list)).create(account("shop", "")), "error invalid-name");
}

#[test]
fn messages_hold_no_secret_data() {
    let entry = json!([{"name": "s", "apiCall": {"urlPath": "/api/v1/namespaces/vault/secrets/key", "jmesPath": "data.k"}}]);
    for patch in [
        json!({"name": "{{s}}/"}),
        json!({"namespace": "{{s}}"}),
        json!({"data": {"data": {"k": "{{add(s, `1`)}}"}}}),
        json!({"data": {"data": {"k": "{{parse_json(s)}}"}}}),
        json!({"data": {"metadata": "{{s}}"}}),
    ] {
        let plan = scene(on_accounts(entry.clone(), patch)).create(account("shop", ""));
        assert!(effects(&plan).starts_with("error") && !format!("{plan:?}").contains(SECRET), "{plan:?}");
    }
}

#[test]
fn only_adopt_replaces_an_object_that_no_policy_generated() {
    let apply = "generator.apply(object.metadata.name, [{'apiVersion': 'v1', 'kind': 'ConfigMap', 'metadata': {'name': 'out'}}])";
    let generating = generating_policy(apply, json!({"evaluation": {"synchronize": {"enabled": true}}}));
    for policy in [cluster_policy(json!({"generate": data_block(json!({}))})), generating] {
        let mut rig = Rig::with([config_map("shop", "out", json!({"mine": "1"})), policy.clone()]);
        expect(rig.create(namespace("shop", json!({}))), "error target-exists");
        rig.options.adopt = true;
        expect(rig.update("Namespace shop", json!({})), "update shop/out");

        let mut rival = policy;
        rival["metadata"]["name"] = "rival".into();
        rig.store(rival);
        expect(rig.update("Namespace shop", json!({})), "error target-owned");
    }
}

#[test]
fn two_triggers_never_take_turns_at_one_object() {
    let mut block = data_block(json!({"for": "{{request.object.metadata.name}}"}));
    block["namespace"] = "hub".into();
    block["generateExisting"] = true.into();
    let mut rig = Rig::with([namespace("a", json!({})), namespace("b", json!({}))]);
    expect(rig.create(cluster_policy(json!({"generate": block}))), "create hub/out, error target-owned");
    expect(rig.update("Namespace b", json!({})), "error target-owned");
    expect(rig.delete("Namespace b"), "");
}

#[test]
fn a_source_is_never_written() {
    let mut policy =
        on_accounts(Value::Null, json!({"data": null, "clone": {"namespace": "vault", "name": "key"}}));
    let mut onto_source =
        on_accounts(Value::Null, json!({"namespace": "vault", "name": "key"}))["spec"]["rules"][0].take();
    onto_source["name"] = "second".into();
    policy["spec"]["rules"].as_array_mut().unwrap().push(onto_source);
    let mut rig = scene(policy);
    rig.options.adopt = true;
    expect(rig.create(account("shop", "")), "create shop/out, error target-is-source");
}

#[test]
fn cleanup_spares_a_sibling_rules_objects() {
    let mut policy = cluster_policy(json!({"generate": data_block(json!({}))}));
    let mut sibling = policy["spec"]["rules"][0].clone();
    sibling["name"] = "a rule with spaces".into();
    sibling["generate"]["name"] = "other".into();
    sibling["match"]["any"][0]["resources"]["selector"] = json!({"matchLabels": {"a": "b"}});
    policy["spec"]["rules"].as_array_mut().unwrap().push(sibling);
    let mut rig = Rig::with([policy]);
    expect(rig.create(namespace("shop", json!({"a": "b"}))), "create shop/other, create shop/out");
    expect(rig.update("Namespace shop", json!({"metadata": {"labels": null}})), "delete shop/other");
}

#[test]
fn limits_are_named() {
    let many: Vec<usize> = (0..10_001).collect();
    let each = json!({"list": "many", "apiVersion": "v1", "kind": "Secret", "name": "s{{element}}", "namespace": "shop"});
    let fan_out = on_accounts(
        json!([{"name": "many", "variable": {"value": many}}]),
        json!({"data": null, "foreach": [each]}),
    );
    let link = |index: usize| json!({"name": format!("v{}", index + 1), "variable": {"jmesPath": format!("v{index}")}});
    let chain = on_accounts((0..2000).map(link).collect(), json!({"name": "{{v2000}}"}));
    for policy in [fan_out, chain] {
        let plan = scene(policy).create(account("shop", ""));
        assert!(plan.steps[0].result.message.contains("the limit of"), "{plan:?}");
        expect(plan, "error limit-exceeded");
    }
    let bomb = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(5000));
    let policy = generating_policy("", json!({"generate": [{"template": {"value": bomb}}]}));
    expect(Rig::with([policy]).create(namespace("shop", json!({}))), "error invalid-policy");
}
