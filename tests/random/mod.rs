//! Seeded policies and requests, drawn from a vocabulary so small that they often meet.

// Each test file uses its own part of this.
#![allow(dead_code)]

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::routed::{Change, change};

pub const NAMESPACES: [&str; 4] = ["pay", "shop", "team-a", "team-b"];

const KINDS: [&str; 16] = [
    "Pod",
    "Pod",
    "Secret",
    "v1/Secret",
    "ConfigMap",
    "Deployment",
    "Namespace",
    "ClusterRole",
    "*",
    "apps/*/*",
    "Pod/exec",
    "*/scale",
    "Pod/*",
    "*Map",
    "autoscaling/v1/HorizontalPodAutoscaler",
    "HorizontalPodAutoscaler",
];

const REQUESTS: [&str; 13] = [
    "v1/Pod",
    "v1/Secret",
    "v1/ConfigMap",
    "apps/v1/Deployment",
    "batch/v1/CronJob",
    "v1/Namespace",
    "rbac.authorization.k8s.io/v1/ClusterRole",
    "autoscaling/v1/HorizontalPodAutoscaler",
    "autoscaling/v2/HorizontalPodAutoscaler",
    "v1/Pod:exec",
    "v1/Pod:status",
    "apps/v1/Deployment:scale",
    "v1/Secret",
];

pub struct Random(StdRng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub fn one<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    fn some(&mut self, choices: &[&'static str]) -> Vec<&'static str> {
        let mut chosen = vec![self.one(choices), self.one(choices)];
        chosen.truncate(1 + self.below(2));
        chosen.dedup();
        chosen
    }

    fn selector(&mut self, allows_globs: bool) -> Value {
        let (mut labels, mut terms) = (json!({}), Vec::new());
        for _ in 0..=usize::from(self.chance(25)) {
            let key = self.one(&["app", "tier"]);
            match self.one(&["label", "label", "glob", "In", "NotIn", "Exists", "DoesNotExist"]) {
                "glob" if allows_globs => labels[key] = self.one(&["w*", "?*"]).into(),
                "label" | "glob" => labels[key] = self.one(&["web", "db"]).into(),
                operator @ ("In" | "NotIn") => {
                    terms.push(json!({"key": key, "operator": operator, "values": self.some(&["web", "db"])}))
                }
                operator => terms.push(json!({"key": key, "operator": operator})),
            }
        }
        json!({"matchLabels": labels, "matchExpressions": terms})
    }

    fn block(&mut self, has_kinds: bool) -> Value {
        let mut resources = json!({});
        if has_kinds {
            resources["kinds"] = self.some(&KINDS).into();
        }
        if self.chance(30) {
            resources["operations"] = self.some(&["CREATE", "UPDATE", "DELETE", "CONNECT"]).into();
        }
        if self.chance(40) {
            resources["namespaces"] = self.some(&["pay", "shop", "team-a", "team-b", "pay", "team-*"]).into();
        }
        if self.chance(10) {
            resources["names"] = self.some(&["pay", "one", "o*"]).into();
        }
        for key in ["selector", "namespaceSelector"] {
            if self.chance(25) {
                resources[key] = self.selector(true);
            }
        }
        json!({ "resources": resources })
    }

    fn blocks(&mut self, kinds_percent: usize) -> Value {
        let mut block = || {
            let has_kinds = self.chance(kinds_percent);
            self.block(has_kinds)
        };
        let (first, second) = (block(), block());
        match self.below(6) {
            0 => first,
            1 => json!({"all": [first, second]}),
            2 | 3 => json!({"any": [first, second]}),
            _ => json!({"any": [first]}),
        }
    }

    fn metadata(&mut self, name: &str) -> (bool, Value) {
        let is_namespaced = self.chance(25);
        (
            is_namespaced,
            if is_namespaced {
                json!({"name": name, "namespace": self.one(&NAMESPACES)})
            } else {
                json!({"name": name})
            },
        )
    }

    /// A policy whose one rule denies, or mutates, all that it matches.
    pub fn classic(&mut self, name: &str, mutates: bool) -> Value {
        let mut rule = json!({"name": "r", "match": self.blocks(100)});
        if self.chance(50) {
            rule["exclude"] = self.blocks(40);
        }
        match mutates {
            true => {
                rule["mutate"] =
                    json!({"patchStrategicMerge": {"metadata": {"annotations": {"seen": "yes"}}}})
            }
            false => rule["validate"] = json!({"failureAction": "Audit", "message": "matched", "deny": {}}),
        }
        let (is_namespaced, metadata) = self.metadata(name);
        let spec = json!({"background": false, "failurePolicy": self.one(&["Fail", "Fail", "Fail", "Ignore"]), "rules": [rule]});
        json!({"apiVersion": "kyverno.io/v1", "kind": if is_namespaced { "Policy" } else { "ClusterPolicy" }, "metadata": metadata, "spec": spec})
    }

    fn resource_rule(&mut self) -> Value {
        let mut rule = json!({
            "apiGroups": self.one(&[&[""][..], &[""], &["*"], &["", "apps"], &["autoscaling"]]),
            "apiVersions": [self.one(&["v1", "v1", "*"])],
            "resources": self.some(&["pods", "secrets", "configmaps", "namespaces", "deployments", "clusterroles", "*", "pods/*", "*/scale", "horizontalpodautoscalers"]),
            "operations": if self.chance(30) { vec!["*"] } else { self.some(&["CREATE", "UPDATE", "DELETE", "CONNECT"]) },
        });
        if self.chance(15) {
            rule["resourceNames"] = self.some(&["pay", "one"]).into();
        }
        if self.chance(10) {
            rule["scope"] = self.one(&["Namespaced", "Cluster"]).into();
        }
        rule
    }

    /// A validating policy that fails all that it matches.
    pub fn cel(&mut self, name: &str) -> Value {
        let mut constraints =
            json!({"resourceRules": (0..=self.below(2)).map(|_| self.resource_rule()).collect::<Vec<_>>()});
        if self.chance(30) {
            constraints["excludeResourceRules"] = json!([self.resource_rule()]);
        }
        for key in ["objectSelector", "namespaceSelector"] {
            if self.chance(35) {
                constraints[key] = self.selector(false);
            }
        }
        let mut spec = json!({"matchConstraints": constraints, "validationActions": ["Audit"], "validations": [{"expression": "false"}]});
        if self.chance(10) {
            spec["webhookConfiguration"] = json!({"timeoutSeconds": 5});
        }
        let (is_namespaced, metadata) = self.metadata(name);
        let kind = if is_namespaced { "NamespacedValidatingPolicy" } else { "ValidatingPolicy" };
        json!({"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    }

    pub fn policy(&mut self, name: &str) -> Value {
        match self.below(6) {
            0 | 1 => self.cel(name),
            kind => self.classic(name, kind == 2),
        }
    }

    /// In YAML's flow style, without the braces.
    pub fn labels(&mut self) -> String {
        let pairs = ["app", "tier"]
            .map(|key| self.one(&[None, Some("web"), Some("db")]).map(|value| format!("{key}: {value}")));
        pairs.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    pub fn change(&mut self) -> Change {
        let kind = self.one(&REQUESTS);
        let operation = match kind.split_once(':') {
            Some((_, "exec")) => "CONNECT",
            Some(_) => "UPDATE",
            None => self.one(&["CREATE", "UPDATE", "DELETE"]),
        };
        let name = match kind {
            "v1/Namespace" => self.one(&NAMESPACES).to_owned(),
            _ if kind.ends_with("ClusterRole") => self.one(&["one", "pay"]).to_owned(),
            _ => format!("{}/{}", self.one(&NAMESPACES), self.one(&["one", "two"])),
        };
        let [before, after, of_namespace] = [(); 3].map(|()| self.labels());
        let before = if operation == "DELETE" { &after } else { &before };
        change(&format!("{operation} {kind} {name}"))
            .relabelled(before, &after)
            .in_namespace_with(&of_namespace)
    }
}
