//! Everyday changes spread evenly over a cluster's namespaces, and the policies of its tenants.

use std::collections::BTreeSet;

use policyc::admission::Operation::{self, Create, Delete, Update};
use policyc::admission::{Event, User};
use policyc::manifest;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use crate::support::ApiServer;

const POD: &str =
    "{apiVersion: v1, kind: Pod, spec: {containers: [{name: web, image: 'example.com/web:1'}]}}";
const DEPLOYMENT: &str = "{apiVersion: apps/v1, kind: Deployment, spec: {selector: {matchLabels: {app: web}},
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: 'example.com/web:1'}]}}}}";
const CONFIG_MAP: &str = "{apiVersion: v1, kind: ConfigMap, data: {a: b}}";

/// Each is equally likely: an object, an operation and a subresource.
const CHANGES: [(&str, Operation, &str); 12] = [
    (POD, Create, ""),
    (POD, Update, "status"),
    (POD, Delete, ""),
    (DEPLOYMENT, Create, ""),
    (DEPLOYMENT, Update, ""),
    (DEPLOYMENT, Update, "status"),
    (CONFIG_MAP, Create, ""),
    (CONFIG_MAP, Update, ""),
    ("{apiVersion: v1, kind: Secret, data: {a: Yg==}}", Create, ""),
    ("{apiVersion: v1, kind: Service, spec: {clusterIP: None}}", Create, ""),
    ("{apiVersion: coordination.k8s.io/v1, kind: Lease}", Update, ""),
    ("{apiVersion: v1, kind: Event, involvedObject: {namespace: NAMESPACE}}", Create, ""),
];

/// Each tenant has one to three of these.
const TENANT_POLICIES: [&str; 5] = [
    "{apiVersion: kyverno.io/v1, kind: Policy, spec: {rules: [{name: labels, match: {any: [{resources: {kinds: [Pod]}}]},
      validate: {pattern: {metadata: {labels: {app: '?*'}}}}}]}}",
    "{apiVersion: kyverno.io/v1, kind: Policy, spec: {rules: [{name: internal,
      match: {any: [{resources: {kinds: [Service], operations: [CREATE, UPDATE]}}]},
      validate: {pattern: {spec: {type: ClusterIP}}}}]}}",
    "{apiVersion: kyverno.io/v1, kind: Policy, spec: {rules: [{name: owner, match: {any: [{resources: {kinds: [ConfigMap, Secret]}}]},
      mutate: {patchStrategicMerge: {metadata: {labels: {owner: tenant}}}}}]}}",
    "{apiVersion: kyverno.io/v1, kind: Policy, spec: {rules: [{name: production,
      match: {any: [{resources: {kinds: [Deployment], selector: {matchLabels: {stage: production}}}}]},
      validate: {pattern: {spec: {replicas: '>1'}}}}]}}",
    "{apiVersion: policies.kyverno.io/v1, kind: NamespacedValidatingPolicy, spec: {
      matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]},
      validations: [{expression: '!has(object.spec.hostPID)'}]}}",
];

pub struct Change {
    pub event: Event,
    method: &'static str,
    path: String,
    body: Value,
}

impl Change {
    /// Makes it as a dry run, and says whether a webhook's condition refused it.
    pub async fn send(&self, api: &ApiServer) -> bool {
        let (status, answer) =
            api.request(self.method, &format!("{}?dryRun=All", self.path), &self.body).await;
        let refused = answer["message"].as_str().is_some_and(|message| message.contains("resulted in error"));
        assert!(status < 300 || refused, "{} {}: {answer}", self.method, self.path);
        refused
    }
}

fn namespace(number: usize) -> String {
    format!("team-{number}")
}

/// Draws the changes, and stores the namespaces and objects that they need.
pub async fn prepare(api: &ApiServer, random: &mut StdRng, namespaces: usize, count: usize) -> Vec<Change> {
    for number in 0..namespaces {
        api.create_namespace(&namespace(number)).await;
    }
    let review = api.expect("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).await;
    let user: User = serde_json::from_value(review["status"]["userInfo"].clone()).unwrap();
    let (mut changes, mut stored) = (Vec::new(), BTreeSet::new());
    for _ in 0..count {
        let &(template, operation, subresource) = CHANGES.choose(random).unwrap();
        let namespace = namespace(random.random_range(0..namespaces));
        let stage = ["production", "test"].choose(random).unwrap();
        let mut object = manifest::value(&template.replace("NAMESPACE", &namespace)).unwrap();
        object["metadata"] = json!({
            "namespace": namespace,
            "name": if operation == Create { "new" } else { stage },
            "labels": {"app": "web", "stage": stage},
            "annotations": {"example.com/owner": "web"},
        });
        let own = api.path_of(&object).await;
        if operation != Create && stored.insert(own.clone()) {
            api.create(&object).await;
        }
        let (method, path, body) = match operation {
            Create => ("POST", api.collection_of(&object).await, object.clone()),
            Update => ("PATCH", format!("{own}/{subresource}").trim_end_matches('/').into(), json!({})),
            _ => ("DELETE", own, Value::Null),
        };
        let (old_object, subresource, user) = (object.clone(), subresource.into(), user.clone());
        changes.push(Change {
            event: Event { operation, object, old_object, subresource, user },
            method,
            path,
            body,
        });
    }
    changes
}

pub fn tenant_policies(random: &mut StdRng, tenants: usize) -> Vec<String> {
    let mut policies = Vec::new();
    for tenant in 0..tenants {
        let count = random.random_range(1..=3);
        for (number, template) in TENANT_POLICIES.sample(random, count).enumerate() {
            let mut policy = manifest::value(template).unwrap();
            policy["metadata"] = json!({"namespace": namespace(tenant), "name": format!("policy-{number}")});
            policies.push(policy.to_string());
        }
    }
    policies
}
