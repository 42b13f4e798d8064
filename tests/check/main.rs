//! Check: both profiles, their remedies, the call and the command.

mod cluster;
mod front_ends;
mod gardener;
mod kubernetes;
mod remedy;
#[path = "../support/mod.rs"]
mod support;

use policyc::admission::Configuration;
use policyc::admission::inventory::Inventory;
use policyc::catalog::Catalog;
use policyc::check::{self, Options, Report};
use policyc::manifest;
use serde_json::{Value, json};

/// A rule for every version. Each argument is a list with spaces between its entries.
fn rule(groups: &str, resources: &str, operations: &str) -> Value {
    let list = |text: &str| text.split(' ').map(|entry| entry.replace("core", "")).collect::<Vec<_>>();
    json!({"apiGroups": list(groups), "apiVersions": ["*"], "resources": list(resources), "operations": list(operations)})
}

/// A webhook behind the Service `hooks/hook`. `fields` is YAML that adds to it.
fn webhook(rules: &[Value], fields: &str) -> Value {
    let mut webhook = json!({
        "name": "hook.example.com",
        "clientConfig": {"service": {"namespace": "hooks", "name": "hook"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "rules": rules,
    });
    json_patch::merge(&mut webhook, &manifest::value(&format!("{{{fields}}}")).unwrap());
    webhook
}

/// A selector field with one term.
fn without(selector: &str, key: &str, values: &str) -> String {
    format!("{selector}: {{matchExpressions: [{{key: {key}, operator: NotIn, values: [{values}]}}]}}")
}

fn outside(namespaces: &str) -> String {
    without("namespaceSelector", "kubernetes.io/metadata.name", namespaces)
}

fn only_if(expression: &str) -> String {
    format!("matchConditions: [{{name: own, expression: {}}}]", json!(expression))
}

fn configuration(prefix: &str, webhooks: &[Value]) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": format!("{prefix}WebhookConfiguration"),
        "metadata": {"name": "checked"},
        "webhooks": webhooks,
    })
}

fn validating(webhook: Value) -> Value {
    configuration("Validating", &[webhook])
}

fn check_with(options: &Options, objects: &[Value]) -> Report {
    let mut inventory = Inventory::default();
    for document in manifest::read(&json!(objects).to_string()).unwrap() {
        inventory.add(&document, &policyc::quota::Quota::new(usize::MAX)).unwrap();
    }
    let catalog = inventory.catalog(Catalog::embedded()).unwrap();
    check::check(inventory, &catalog, options).unwrap()
}

/// With the default profile, and a remedy.
fn check(objects: &[Value]) -> Report {
    check_with(&Options { remediate: true, ..Options::default() }, objects)
}

fn values(configurations: &[Configuration]) -> Vec<Value> {
    configurations.iter().map(|configuration| json!(configuration)).collect()
}
