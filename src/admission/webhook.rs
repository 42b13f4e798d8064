//! Webhook configurations of both types, as written: no default is filled in and no field is lost.

use k8s_openapi::api::admissionregistration::v1::{MatchCondition, RuleWithOperations, ServiceReference};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::selector::{self, LabelSelector};
use crate::diagnostic::{Diagnostic, ObjectRef, nearest};

pub const API_VERSION: &str = "admissionregistration.k8s.io/v1";
pub const MUTATING: &str = "MutatingWebhookConfiguration";
pub const VALIDATING: &str = "ValidatingWebhookConfiguration";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Configuration {
    pub api_version: String,
    pub kind: String,
    pub metadata: Value,
    #[serde(deserialize_with = "or_default")]
    pub webhooks: Vec<Webhook>,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

impl Configuration {
    pub fn name(&self) -> &str {
        self.metadata["name"].as_str().unwrap_or_default()
    }

    pub fn is_mutating(&self) -> bool {
        self.kind == MUTATING
    }

    pub fn reference(&self) -> ObjectRef {
        let (api_version, kind) = (self.api_version.clone(), self.kind.clone());
        ObjectRef { api_version, kind, namespace: String::new(), name: self.name().into() }
    }

    /// Turns a finding about one webhook into one about this configuration.
    pub fn place(&self, webhook: usize, finding: Diagnostic) -> Diagnostic {
        let dot = if finding.field.is_empty() { "" } else { "." };
        let field = format!("webhooks[{webhook}]{dot}{}", finding.field);
        finding.about(self.reference()).at(field)
    }

    /// The [`Webhook::faults`] of all its webhooks.
    pub fn faults(&self) -> impl Iterator<Item = Diagnostic> {
        let webhooks = self.webhooks.iter().enumerate();
        webhooks
            .flat_map(move |(index, it)| it.faults().into_iter().map(move |fault| self.place(index, fault)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    #[serde(default)]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub client_config: ClientConfig,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleWithOperations>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub match_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_selector: Option<LabelSelector>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub match_conditions: Vec<MatchCondition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side_effects: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission_review_versions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reinvocation_policy: Option<String>,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Kept as text: charts put placeholders here for an injector to replace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<String>,
}

/// A template that renders nothing after a key leaves null there.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

const FIELDS: [&str; 12] = [
    "name",
    "clientConfig",
    "rules",
    "matchPolicy",
    "namespaceSelector",
    "objectSelector",
    "matchConditions",
    "failurePolicy",
    "timeoutSeconds",
    "sideEffects",
    "admissionReviewVersions",
    "reinvocationPolicy",
];

impl Webhook {
    pub fn fails_open(&self) -> bool {
        self.failure_policy.as_deref() == Some("Ignore")
    }

    /// In seconds, with the server's default.
    pub fn timeout(&self) -> i32 {
        self.timeout_seconds.unwrap_or(10)
    }

    /// The URL path at which it is called.
    pub fn path(&self) -> &str {
        match &self.client_config {
            ClientConfig { service: Some(service), .. } => service.path.as_deref().unwrap_or_default(),
            ClientConfig { url, .. } => {
                let rest = url.as_deref().unwrap_or_default().trim_start_matches("https://");
                rest.find('/').map_or("", |start| &rest[start..])
            }
        }
    }

    /// The mistakes that change which requests it gets, or what its failure does. Their fields are
    /// relative to the webhook.
    pub fn faults(&self) -> Vec<Diagnostic> {
        let mut faults = Vec::new();
        for (field, wanted) in
            [("namespaceSelector", &self.namespace_selector), ("objectSelector", &self.object_selector)]
        {
            if let Some(Err(cause)) = wanted.as_ref().map(selector::validate) {
                let message = format!("{cause}, so the API server refuses the configuration");
                faults.push(Diagnostic::error("invalid-selector", message).at(field));
            }
        }
        let mut one_of = |field: std::fmt::Arguments, value: Option<&String>, allowed: &[&str]| {
            if let Some(value) = value.filter(|value| !allowed.contains(&value.as_str())) {
                let message = format!("{value:?} is not one of {}", allowed.join(", "));
                faults.push(Diagnostic::error("invalid-webhook", message).at(field.to_string()));
            }
        };
        one_of(format_args!("failurePolicy"), self.failure_policy.as_ref(), &["Fail", "Ignore"]);
        one_of(format_args!("matchPolicy"), self.match_policy.as_ref(), &["Equivalent", "Exact"]);
        for (index, rule) in self.rules.iter().enumerate() {
            one_of(
                format_args!("rules[{index}].scope"),
                rule.scope.as_ref(),
                &["*", "Cluster", "Namespaced"],
            );
            for operation in rule.operations.iter().flatten() {
                let allowed = ["*", "CREATE", "UPDATE", "DELETE", "CONNECT"];
                one_of(format_args!("rules[{index}].operations"), Some(operation), &allowed);
            }
        }
        for (index, rule) in self.rules.iter().enumerate() {
            for resource in
                rule.resources.iter().flatten().filter(|it| it.bytes().any(|byte| byte.is_ascii_uppercase()))
            {
                let message =
                    format!("{resource:?} matches no request: a resource is a plural in lower case");
                faults.push(
                    Diagnostic::warning("unknown-resource", message).at(format!("rules[{index}].resources")),
                );
            }
            for (field, list) in [
                ("operations", &rule.operations),
                ("apiGroups", &rule.api_groups),
                ("apiVersions", &rule.api_versions),
                ("resources", &rule.resources),
            ] {
                if list.as_ref().is_none_or(Vec::is_empty) {
                    let fault = Diagnostic::error("invalid-webhook", format!("a rule needs {field}"));
                    faults.push(fault.at(format!("rules[{index}]")));
                }
            }
        }
        if !(1..=30).contains(&self.timeout()) {
            let message = format!("{} is not between 1 and 30", self.timeout());
            faults.push(Diagnostic::error("invalid-webhook", message).at("timeoutSeconds"));
        }
        for key in self.unknown.keys() {
            let hint =
                nearest(key, FIELDS).map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
            let message = format!("{key:?} is not a field of a webhook and has no effect{hint}");
            faults.push(Diagnostic::warning("unknown-field", message).at(key));
        }
        faults
    }
}
