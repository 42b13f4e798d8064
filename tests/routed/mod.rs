//! Compiles policies, and asks the result where a request goes.

// Each test file uses its own part of this.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::sync::Arc;

use policyc::admission::conditions::Gaps;
use policyc::admission::route::{Outcome, route};
use policyc::admission::{Configuration, Event, Operation, Request, Webhook};
use policyc::catalog::Catalog;
use policyc::compile::{Compiled, Compiler, Exemptions, Narrowing, Options, Stage};
use policyc::manifest;
use serde_json::{Value, json};

pub const NO_LIVE: &[&str] = &[];

pub fn yaml(text: &str) -> Value {
    manifest::value(text).unwrap()
}

/// Options that exempt nothing.
pub fn options(narrowing: Narrowing) -> Options {
    Options { narrowing, exemptions: Some(Exemptions::default()), ..Options::default() }
}

/// A policy called `name` or `namespace/name`, with a spec in YAML.
pub fn policy(kind: &str, name: &str, spec: &str) -> Value {
    let group = if matches!(kind, "Policy" | "ClusterPolicy") { "kyverno.io" } else { "policies.kyverno.io" };
    let metadata = match name.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": name}),
    };
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata, "spec": yaml(spec)})
}

/// A classic policy with one rule, whose fields are given in YAML's flow style.
pub fn classic(name: &str, rule: &str) -> Value {
    let kind = if name.contains('/') { "Policy" } else { "ClusterPolicy" };
    policy(kind, name, &format!("rules: [{{name: r, {rule}}}]"))
}

/// A classic policy that denies what one block's `resources` match.
pub fn denying(name: &str, resources: &str) -> Value {
    classic(name, &format!("validate: {{deny: {{}}}}, match: {{any: [{{resources: {{{resources}}}}}]}}"))
}

/// A CEL policy on core resources. `constraints` and `spec` are further fields, in flow style.
pub fn cel(kind: &str, name: &str, resources: &str, constraints: &str, spec: &str) -> Value {
    let rule = format!(
        "{{apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [{resources}]}}"
    );
    policy(kind, name, &format!("{{matchConstraints: {{resourceRules: [{rule}], {constraints}}}, {spec}}}"))
}

pub struct Routed {
    pub compiled: Compiled,
    /// Validating, then mutating.
    pub webhooks: [Vec<Webhook>; 2],
}

impl Routed {
    pub fn new(policies: &[Value]) -> Self {
        Self::with(policies, &options(Narrowing::Full))
    }

    pub fn as_kyverno(policies: &[Value]) -> Self {
        Self::with(policies, &options(Narrowing::Kyverno))
    }

    pub fn with(policies: &[Value], options: &Options) -> Self {
        Self::on(&Catalog::embedded(), policies, options)
    }

    pub fn on(catalog: &Arc<Catalog>, policies: &[Value], options: &Options) -> Self {
        let texts: Vec<_> = policies.iter().map(Value::to_string).collect();
        let compiled = Compiler::new(0).compile(&texts, options, NO_LIVE, catalog).unwrap();
        let read = |stage| {
            serde_json::from_str::<Configuration>(compiled.configurations.of(stage)).unwrap().webhooks
        };
        Self { webhooks: Stage::BOTH.map(read), compiled }
    }

    pub fn configurations(&self) -> [Value; 2] {
        Stage::BOTH.map(|stage| serde_json::from_str(self.compiled.configurations.of(stage)).unwrap())
    }

    pub fn all(&self) -> impl Iterator<Item = &Webhook> {
        self.webhooks.iter().flatten()
    }

    pub fn names(&self) -> Vec<&str> {
        self.all().map(|webhook| webhook.name.as_str()).collect()
    }

    /// The path of each call that the API server makes for the request.
    pub fn paths(&self, change: &Change) -> Vec<&str> {
        let request = change.request(&self.compiled.catalog);
        let is_called = |webhook: &&Webhook| {
            let route = route(webhook, &request, Some(&change.namespace_labels), &Gaps::default());
            assert!(matches!(route.outcome, Outcome::Reached | Outcome::Skipped), "{route:?} for {change:?}");
            route.outcome == Outcome::Reached
        };
        self.all().filter(is_called).map(Webhook::path).collect()
    }

    /// Asserts that each of `sent` causes one call, and each of `spared` none.
    #[track_caller]
    pub fn expect(&self, sent: &[Change], spared: &[Change]) {
        for (changes, calls) in [(sent, 1), (spared, 0)] {
            for change in changes {
                let paths = self.paths(change);
                assert_eq!(
                    paths.len(),
                    calls,
                    "{change:?} went to {paths:?} of {:?}",
                    self.compiled.configurations
                );
            }
        }
    }

    /// The codes of a policy's diagnostics, but for the risks that come of exempting nothing.
    pub fn codes(&self, policy: usize) -> Vec<&str> {
        let codes = self.compiled.policies[policy].1.diagnostics.iter().map(|diagnostic| diagnostic.code);
        codes.filter(|code| !code.ends_with("-risk")).collect()
    }

    pub fn risks_lock_out(&self, policy: usize) -> bool {
        self.compiled.policies[policy]
            .1
            .diagnostics
            .iter()
            .any(|diagnostic| diagnostic.code == "lock-out-risk")
    }

    pub fn is_ready(&self, policy: usize) -> bool {
        self.compiled.policies[policy].1.ready
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    pub event: Event,
    pub namespace_labels: BTreeMap<String, String>,
}

/// A request written as `CREATE apps/v1/Deployment team-a/web`, or `CONNECT v1/Pod:exec team-a/web`.
pub fn change(text: &str) -> Change {
    let [operation, kind, name] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("{text}") };
    let (kind, subresource) = kind.split_once(':').unwrap_or((kind, ""));
    let (api_version, kind) = kind.rsplit_once('/').unwrap();
    let metadata = match name.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": name}),
    };
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    let operation: Operation = serde_json::from_value(operation.into()).unwrap();
    let old_object =
        if matches!(operation, Operation::Update | Operation::Delete) { object.clone() } else { Value::Null };
    let event = Event { operation, object, old_object, subresource: subresource.into(), ..Event::default() };
    Change { event, namespace_labels: BTreeMap::new() }
}

impl Change {
    /// The labels of the object, before and after.
    pub fn labelled(self, labels: &str) -> Self {
        self.relabelled(labels, labels)
    }

    pub fn relabelled(mut self, before: &str, after: &str) -> Self {
        for (object, labels) in [(&mut self.event.old_object, before), (&mut self.event.object, after)] {
            if !object.is_null() {
                object["metadata"]["labels"] = yaml(&format!("{{{labels}}}"));
            }
        }
        self
    }

    pub fn with_spec(mut self, spec: &str) -> Self {
        self.event.object["spec"] = yaml(spec);
        self
    }

    pub fn in_namespace_with(mut self, labels: &str) -> Self {
        self.namespace_labels = serde_json::from_value(yaml(&format!("{{{labels}}}"))).unwrap();
        self
    }

    pub fn request(&self, catalog: &Catalog) -> Request {
        Request::from_event(self.event.clone(), catalog).unwrap()
    }
}
