//! Seeded policies in the proportions and sizes of Kyverno's policy library, and timing.

// Each benchmark uses its own part of this.
#![allow(dead_code)]

use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

/// Kind, group and resource. More than half of the library is about Pods.
const OTHER_KINDS: [(&str, &str, &str); 14] = [
    ("Deployment", "apps", "deployments"),
    ("StatefulSet", "apps", "statefulsets"),
    ("Service", "", "services"),
    ("Secret", "", "secrets"),
    ("ConfigMap", "", "configmaps"),
    ("Namespace", "", "namespaces"),
    ("Node", "", "nodes"),
    ("ServiceAccount", "", "serviceaccounts"),
    ("PersistentVolumeClaim", "", "persistentvolumeclaims"),
    ("Ingress", "networking.k8s.io", "ingresses"),
    ("NetworkPolicy", "networking.k8s.io", "networkpolicies"),
    ("RoleBinding", "rbac.authorization.k8s.io", "rolebindings"),
    ("ClusterRole", "rbac.authorization.k8s.io", "clusterroles"),
    ("PodDisruptionBudget", "policy", "poddisruptionbudgets"),
];

const WORDS: [&str; 12] = [
    "container",
    "image",
    "must",
    "not",
    "the",
    "cluster",
    "privileged",
    "label",
    "of",
    "namespace",
    "allowed",
    "this",
];

pub struct Workload(StdRng);

impl Workload {
    /// Seeded by `POLICYC_SEED`, so that figures can come from input that nobody tuned to.
    pub fn new() -> Self {
        Self(StdRng::seed_from_u64(std::env::var("POLICYC_SEED").map_or(1, |seed| seed.parse().unwrap())))
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.0.random_ratio(percent, 100)
    }

    fn prose(&mut self, words: usize) -> String {
        (0..words).map(|_| *WORDS.choose(&mut self.0).unwrap()).collect::<Vec<_>>().join(" ")
    }

    fn kind(&mut self) -> (&'static str, &'static str, &'static str) {
        if self.chance(55) { ("Pod", "", "pods") } else { *OTHER_KINDS.choose(&mut self.0).unwrap() }
    }

    fn expression(&mut self) -> String {
        let field = self.prose(1);
        format!(
            "object.spec.?containers.orValue([]).all(c,\n  !has(c.securityContext) || c.securityContext.?{field}.orValue(\"\") != \"{}\")",
            self.prose(3)
        )
    }

    fn rule(&mut self, index: usize) -> Value {
        let mut resources = json!({"kinds": [self.kind().0]});
        if self.chance(30) {
            resources["operations"] = json!(["CREATE", "UPDATE"]);
        }
        if self.chance(4) {
            resources["namespaces"] = json!([format!("team-{}", self.0.random_range(0..20))]);
        }
        if self.chance(4) {
            resources["selector"] = json!({"matchLabels": {"app": self.prose(1)}});
        }
        let mut rule = json!({"name": format!("rule-{index}"), "match": {"any": [{"resources": resources}]}});
        if self.chance(4) {
            rule["exclude"] = json!({"any": [{"resources": {"namespaces": ["sandbox"]}}]});
        }
        if self.chance(20) {
            rule["preconditions"] = json!({"all": [{"key": "{{ request.operation || 'BACKGROUND' }}", "operator": "NotEquals", "value": "DELETE"}]});
        }
        let container = json!([{"(name)": "*", "=(securityContext)": {self.prose(1): "false"}}]);
        let pattern = json!({"spec": {"containers": container, "=(initContainers)": container}});
        let denial = json!({"conditions": {"any": [{"key": "{{ request.object.spec.containers[].image }}", "operator": "AnyIn", "value": [self.prose(2)]}]}});
        match self.0.random_range(0..100) {
            0..18 => rule["mutate"] = json!({ "patchStrategicMerge": pattern }),
            18..45 => rule["validate"] = json!({"message": self.prose(14), "pattern": pattern}),
            45..70 => rule["validate"] = json!({"message": self.prose(14), "deny": denial}),
            _ => {
                rule["validate"] = json!({"cel": {"expressions": [{"expression": self.expression(), "message": self.prose(14)}]}})
            }
        }
        rule
    }

    fn cel_spec(&mut self) -> Value {
        let (_, group, resource) = self.kind();
        let rule = json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource]});
        let mut spec = json!({
            "evaluation": {"background": {"enabled": true}},
            "matchConstraints": {"resourceRules": [rule]},
            "validationActions": ["Audit"],
            "variables": [{"name": "v", "expression": self.expression()}],
            "validations": [{"expression": self.expression(), "message": self.prose(14)}],
        });
        if self.chance(15) {
            let expression = format!(
                "has(object.metadata.labels) && 'k{}' in object.metadata.labels",
                self.0.random_range(0..100_000)
            );
            spec["matchConditions"] = json!([{"name": "labelled", "expression": expression}]);
        }
        spec
    }

    pub fn policy(&mut self, index: usize) -> Value {
        let annotations = json!({
            "policies.kyverno.io/title": self.prose(4),
            "policies.kyverno.io/category": self.prose(2),
            "policies.kyverno.io/severity": "medium",
            "policies.kyverno.io/subject": "Pod",
            "kyverno.io/kubernetes-version": "1.30",
            "policies.kyverno.io/description": self.prose(65),
        });
        let metadata = json!({"name": format!("policy-{index}"), "annotations": annotations});
        if self.chance(27) {
            return json!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": metadata, "spec": self.cel_spec()});
        }
        let rules: Vec<_> = (0..=usize::from(self.chance(25))).map(|index| self.rule(index)).collect();
        let spec = json!({"validationFailureAction": "Audit", "background": true, "rules": rules});
        json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": metadata, "spec": spec})
    }

    /// As JSON text.
    pub fn policies(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|index| self.policy(index).to_string()).collect()
    }
}

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    std::hint::black_box(work());
    start.elapsed()
}

pub fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}
