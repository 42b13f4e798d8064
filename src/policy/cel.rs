//! The policy kinds of `policies.kyverno.io`, which match as a ValidatingAdmissionPolicy does.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::filter::read_selector;
use super::reader::Field;
use super::{Body, FailurePolicy, Family, Operations, WebhookSettings, read_conditions, read_timeout};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CelPolicy {
    pub rules: Vec<ResourceRule>,
    pub excluded: Vec<ResourceRule>,
    pub namespace_selector: Option<LabelSelector>,
    pub object_selector: Option<LabelSelector>,
    /// `matchPolicy: Exact`.
    pub exact: bool,
    /// `reinvocationPolicy: IfNeeded`.
    pub reinvoked: bool,
    /// The resources listed in `autogen.podControllers.controllers`.
    pub controllers: Option<Vec<String>>,
    /// Whether a generating policy keeps its objects in step.
    pub synchronize: bool,
    /// Whether an image policy rewrites tags to digests.
    pub mutates_digest: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceRule {
    pub groups: Vec<String>,
    pub versions: Vec<String>,
    pub resources: Vec<String>,
    pub operations: Operations,
    /// Whether the operations are written as `*`.
    pub any_operation: bool,
    pub scope: Scope,
    pub names: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    #[default]
    Any,
    Cluster,
    Namespaced,
}

impl Scope {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Any => "*",
            Self::Cluster => "Cluster",
            Self::Namespaced => "Namespaced",
        }
    }

    pub fn of(namespaced: bool) -> Self {
        if namespaced { Self::Namespaced } else { Self::Cluster }
    }
}

const MAX_COMBINATIONS_PER_NAME: usize = 20;

const SPEC_KEYS: [&str; 22] = [
    "matchConstraints",
    "validations",
    "validationActions",
    "variables",
    "evaluation",
    "mutations",
    "matchConditions",
    "generate",
    "autogen",
    "failurePolicy",
    "webhookConfiguration",
    "auditAnnotations",
    "reinvocationPolicy",
    "targetMatchConstraints",
    "targetMatchConditions",
    "useServerSideApply",
    "attestations",
    "attestors",
    "credentials",
    "images",
    "matchImageReferences",
    "validationConfigurations",
];

pub(super) fn read(root: &Field<'_>, family: Family) -> (WebhookSettings, Body) {
    let spec = root.get("spec");
    spec.expect_keys(&SPEC_KEYS);
    let evaluation = spec.get("evaluation");
    // The other modes judge JSON documents or proxied HTTP requests.
    let is_for_kubernetes = !matches!(evaluation.get("mode").text(), Some("JSON" | "Envoy" | "HTTP"));
    let failure_policy = FailurePolicy::read(&spec.get("failurePolicy")).unwrap_or_default();
    spec.get("webhookConfiguration").expect_keys(&["timeoutSeconds"]);
    let settings = WebhookSettings {
        admission: is_for_kubernetes && evaluation.get("admission").get("enabled").flag().unwrap_or(true),
        enforced_natively: matches!(family, Family::Validating | Family::Mutating)
            && root.get("status").get("generated").flag().unwrap_or(false),
        failure_policy: if family == Family::Generating { FailurePolicy::Ignore } else { failure_policy },
        timeout_seconds: read_timeout(&spec.get("webhookConfiguration").get("timeoutSeconds")),
        conditions: read_conditions(&spec.get("matchConditions")),
    };

    let constraints = spec.get("matchConstraints");
    constraints.expect_keys(&[
        "resourceRules",
        "excludeResourceRules",
        "namespaceSelector",
        "objectSelector",
        "matchPolicy",
    ]);
    let rules = constraints.get("resourceRules");
    if settings.admission && !rules.is_set() {
        rules.error("no-kinds", "the policy names no resources, so no request can be routed to it");
    }
    let exclusion = |item: Field<'_>| {
        let (rule, understood) = item.understood(|| ResourceRule::read(&item));
        // A rule that names nothing excludes nothing.
        if understood { rule } else { ResourceRule::default() }
    };
    let is = |field: Field<'_>, choices: [&'static str; 2]| {
        field.choice(&choices).is_some() && field.text() == Some(choices[1])
    };
    let autogen = spec.get("autogen");
    let pod_controllers = autogen.get("podControllers");
    let controllers = pod_controllers.get("controllers");
    let synchronize = evaluation.get("synchronize");
    let policy = CelPolicy {
        rules: rules.items().map(|item| ResourceRule::read(&item).bounded(&item)).collect(),
        excluded: constraints.get("excludeResourceRules").items().map(exclusion).collect(),
        namespace_selector: read_selector(&constraints.get("namespaceSelector"), false),
        object_selector: read_selector(&constraints.get("objectSelector"), false),
        exact: is(constraints.get("matchPolicy"), ["Equivalent", "Exact"]),
        reinvoked: is(spec.get("reinvocationPolicy"), ["Never", "IfNeeded"]),
        controllers: (!controllers.is_null()).then(|| controllers.strings()),
        synchronize: synchronize.get("enabled").flag().unwrap_or(!synchronize.get("enabled").is_null()),
        mutates_digest: spec.get("validationConfigurations").get("mutateDigest").flag().unwrap_or(true),
    };
    (settings, Body::Cel(policy))
}

impl ResourceRule {
    /// A rule stands for every combination of its lists, so a short text could fill the memory.
    fn bounded(self, field: &Field<'_>) -> Self {
        let lengths = [self.groups.len(), self.versions.len(), self.resources.len()];
        if lengths.into_iter().fold(1, usize::saturating_mul)
            <= MAX_COMBINATIONS_PER_NAME * lengths.iter().sum::<usize>()
        {
            return self;
        }
        let message = "the rule's lists make too many combinations, so its resources are routed from every group and version";
        field.warning("policy-too-large", message);
        Self { groups: vec!["*".to_owned()], versions: vec!["*".to_owned()], ..self }
    }

    fn read(field: &Field<'_>) -> Self {
        field.expect_keys(&["apiGroups", "apiVersions", "resources", "operations", "scope", "resourceNames"]);
        let required = |key: &str, otherwise: Option<&str>| {
            let list = field.get(key);
            let mut items = list.strings();
            items.retain(|item| !item.is_empty() || key == "apiGroups");
            if items.is_empty() {
                list.error("invalid-value", format!("{key} must list at least one name"));
                items.extend(otherwise.map(str::to_owned));
            }
            items
        };
        let listed = field.get("operations");
        if !listed.is_set() {
            listed.error("invalid-value", "operations must list at least one name");
        }
        Self {
            groups: required("apiGroups", Some("*")),
            versions: required("apiVersions", Some("*")),
            resources: required("resources", None),
            operations: if listed.is_set() { Operations::read(&listed, true) } else { Operations::ALL },
            any_operation: listed.items().any(|item| item.text() == Some("*")),
            scope: match field.get("scope").choice(&["*", "Cluster", "Namespaced"]) {
                Some("Cluster") => Scope::Cluster,
                Some("Namespaced") => Scope::Namespaced,
                _ => Scope::Any,
            },
            names: field.get("resourceNames").all_strings(),
        }
    }
}
