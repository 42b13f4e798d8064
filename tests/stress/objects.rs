//! Small objects, each with the part that a case makes large left to it.

use serde_json::{Value, json};

pub fn many<T>(count: usize, item: impl FnMut(usize) -> T) -> Vec<T> {
    (0..count).map(item).collect()
}

pub fn names(stem: &str, count: usize) -> Vec<String> {
    many(count, |index| format!("{stem}{index}"))
}

/// A map of so many keys, all with this value.
pub fn keys(count: usize, value: impl Into<Value>) -> Value {
    let value = value.into();
    names("k", count).into_iter().map(|key| (key, value.clone())).collect()
}

pub fn patched(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub fn object(kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": namespace, "name": name, "uid": name}})
}

pub fn pod() -> Value {
    object("Pod", "shop", "web")
}

/// A filter on Pods, which `resources` completes or overrides.
pub fn pods(resources: Value) -> Value {
    json!({"resources": patched(json!({"kinds": ["Pod"]}), resources)})
}

/// A rule that validates Pods, which `patch` completes or overrides.
pub fn rule(index: usize, patch: Value) -> Value {
    let validate = json!({"pattern": {"spec": {"a": 1}}});
    patched(
        json!({"name": format!("r{index}"), "match": {"any": [pods(json!({}))]}, "validate": validate}),
        patch,
    )
}

/// A rule that generates a ConfigMap for each Pod, whose `generate` block is patched.
pub fn generating(index: usize, patch: Value) -> Value {
    let block = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "namespace": "shop", "name": format!("out{index}"),
        "synchronize": true, "data": {"data": {}},
    });
    rule(index, json!({"validate": null, "generate": patched(block, patch)}))
}

pub fn classic(index: usize, rules: Vec<Value>) -> Value {
    let metadata = json!({"name": format!("p{index}")});
    json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": metadata, "spec": {"rules": rules}})
}

pub fn resource_rule(resources: Vec<String>) -> Value {
    json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": resources})
}

/// A policy of a CEL kind on Pods, whose `spec` is patched.
pub fn cel_policy(kind: &str, index: usize, patch: Value) -> Value {
    let spec =
        patched(json!({"matchConstraints": {"resourceRules": [resource_rule(vec!["pods".into()])]}}), patch);
    json!({"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": {"name": format!("p{index}")}, "spec": spec})
}

pub fn conditions(count: usize, mut expression: impl FnMut(usize) -> String) -> Value {
    let condition = |index| json!({"name": format!("c{index}"), "expression": expression(index)});
    json!({"matchConditions": many(count, condition)})
}

pub fn crd(index: usize, versions: usize) -> Value {
    let versions =
        many(versions, |at| json!({"name": format!("v{}", at + 1), "served": true, "storage": at == 0}));
    let names = json!({"kind": format!("Thing{index}"), "plural": format!("things{index}")});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("things{index}.example.com")},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": names, "versions": versions},
    })
}

/// A webhook that fails closed on Pods, which `patch` completes or overrides.
pub fn webhook(index: usize, patch: Value) -> Value {
    let webhook = json!({
        "name": format!("w{index}.example.com"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "hooks", "name": "hook"}},
        "rules": [resource_rule(vec!["pods".into()])],
    });
    patched(webhook, patch)
}

pub fn configuration(index: usize, webhooks: Vec<Value>) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": format!("c{index}")}, "webhooks": webhooks,
    })
}
