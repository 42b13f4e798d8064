//! ClusterPolicy and Policy.

use super::controllers::ANNOTATION;
use super::filter::Match;
use super::reader::Field;
use super::{Body, FailurePolicy, Operations, WebhookSettings, preconditions, read_conditions, read_timeout};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClassicPolicy {
    pub rules: Vec<Rule>,
    /// The annotation that lists the Pod controllers to derive rules for.
    pub controllers: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub name: String,
    pub matches: Match,
    pub excludes: Match,
    pub actions: Actions,
    /// The operations for which the preconditions can hold.
    pub operations: Operations,
    pub generate: Option<Generate>,
}

/// What a rule does, as far as that decides where its requests go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Actions {
    pub validates: bool,
    pub verifies_manifests: bool,
    /// Changes the request's own object.
    pub mutates: bool,
    /// Changes other objects, its `targets`.
    pub mutates_existing: bool,
    pub verifies_images: bool,
    /// Refuses an image that is unverified or has no digest.
    pub requires_images: bool,
    pub uses_json_patch: bool,
    /// Whether the body is of a form that can be moved into a Pod template.
    pub fits_controllers: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Generate {
    pub synchronize: bool,
    pub kinds: Vec<GeneratedKind>,
}

/// A kind that a rule writes. Its texts may hold variables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GeneratedKind {
    /// Empty for a `cloneList`, whose kinds are selectors.
    pub api_version: String,
    pub kind: String,
    /// Where the objects that are cloned live; `None` for `data`.
    pub source_namespace: Option<String>,
    pub field: String,
}

const SPEC_KEYS: [&str; 16] = [
    "rules",
    "background",
    "validationFailureAction",
    "validationFailureActionOverrides",
    "admission",
    "applyRules",
    "emitWarning",
    "failurePolicy",
    "generateExisting",
    "generateExistingOnPolicyUpdate",
    "mutateExistingOnPolicyUpdate",
    "schemaValidation",
    "useServerSideApply",
    "webhookConfiguration",
    "webhookTimeoutSeconds",
    "description",
];

const RULE_KEYS: [&str; 13] = [
    "name",
    "match",
    "validate",
    "preconditions",
    "mutate",
    "context",
    "exclude",
    "generate",
    "verifyImages",
    "celPreconditions",
    "imageExtractors",
    "reportProperties",
    "skipBackgroundRequests",
];

pub(super) fn read(root: &Field<'_>) -> (WebhookSettings, Body) {
    let spec = root.get("spec");
    spec.expect_keys(&SPEC_KEYS);
    let own = spec.get("webhookConfiguration");
    own.expect_keys(&["failurePolicy", "timeoutSeconds", "matchConditions"]);
    let (own_failure, failure) = (own.get("failurePolicy"), spec.get("failurePolicy"));
    let (own_timeout, timeout) = (own.get("timeoutSeconds"), spec.get("webhookTimeoutSeconds"));
    let generated = root.get("status").get("validatingadmissionpolicy").get("generated").flag();
    let settings = WebhookSettings {
        admission: spec.get("admission").flag().unwrap_or(true),
        enforced_natively: generated.unwrap_or(false),
        failure_policy: FailurePolicy::read(&own_failure)
            .or(FailurePolicy::read(&failure))
            .unwrap_or_default(),
        timeout_seconds: read_timeout(&own_timeout).or(read_timeout(&timeout)),
        conditions: read_conditions(&own.get("matchConditions")),
    };
    let rules: Vec<_> = spec.get("rules").items().map(|rule| Rule::read(&rule)).collect();
    if rules.is_empty() {
        spec.get("rules").error("no-rules", "the policy has no rules");
    }
    let metadata = root.get("metadata");
    let annotations = metadata.get("annotations");
    let controllers = annotations.get(ANNOTATION).text().map(str::to_owned);
    if controllers.as_deref() == Some("all") {
        let message =
            format!("Kyverno refuses \"all\" for {ANNOTATION}; leave the annotation out to mean all");
        annotations.error("invalid-value", message);
    }
    (settings, Body::Classic(ClassicPolicy { rules, controllers }))
}

impl Rule {
    fn read(field: &Field<'_>) -> Self {
        field.expect_keys(&RULE_KEYS);
        let name = field.get("name").string();
        if name.is_empty() {
            field.get("name").error("invalid-name", "the rule has no name");
        }
        let generate = Some(field.get("generate")).filter(Field::is_set).map(|body| Generate::read(&body));
        let mut actions = Actions::read(field);
        if actions == Actions::default() && generate.is_none() {
            field.error("no-action", "the rule has none of validate, mutate, generate and verifyImages");
            actions.validates = true;
        }
        let matches = Match::from_field(&field.get("match"));
        if matches.kinds().next().is_none() {
            field
                .get("match")
                .error("no-kinds", "the rule names no kinds, so no request can be routed to it");
        } else if let Some(index) = matches.blocks.iter().position(|block| block.kinds.is_empty())
            && matches.form == super::filter::Form::Any
        {
            let message = format!("block {index} names no kinds, so no request can be routed to it");
            field.get("match").get("any").error("no-kinds", message);
        }
        let excludes = Match::from_field(&field.get("exclude"));
        Self { name, matches, excludes, actions, operations: preconditions::operations(field), generate }
    }
}

impl Actions {
    fn read(rule: &Field<'_>) -> Self {
        let (validate, mutate, images) = (rule.get("validate"), rule.get("mutate"), rule.get("verifyImages"));
        let any_set =
            |body: &Field<'_>, keys: &[&str]| body.is_set() && keys.iter().any(|key| body.get(key).is_set());
        let has_targets = mutate.is_set() && !mutate.get("targets").is_null();
        let required = |entry: Field<'_>| {
            ["required", "verifyDigest"].map(|key| entry.get(key).flag()) != [Some(false); 2]
        };
        Self {
            validates: validate.is_set(),
            verifies_manifests: validate.get("manifests").is_set(),
            mutates: mutate.is_set() && !has_targets,
            mutates_existing: has_targets,
            verifies_images: images.is_set(),
            requires_images: images.items().any(required),
            uses_json_patch: any_set(&mutate, &["patchesJson6902", "patches"])
                || mutate.get("foreach").items().any(|entry| entry.get("patchesJson6902").is_set()),
            fits_controllers: images.is_set()
                || any_set(&mutate, &["patchStrategicMerge", "overlay", "foreach"])
                || any_set(&validate, &["pattern", "anyPattern", "podSecurity", "foreach", "cel"])
                || !validate.get("deny").is_null(),
        }
    }
}

impl Generate {
    fn read(body: &Field<'_>) -> Self {
        let mut kinds = GeneratedKind::read(body);
        for entry in body.get("foreach").items() {
            kinds.extend(GeneratedKind::read(&entry));
        }
        let synchronize = body.get("synchronize");
        // What cannot be read counts as on, which needs more requests.
        Self { synchronize: synchronize.flag().unwrap_or(!synchronize.is_null()), kinds }
    }
}

impl GeneratedKind {
    fn read(body: &Field<'_>) -> Vec<Self> {
        let (kind, clone, list) = (body.get("kind"), body.get("clone"), body.get("cloneList"));
        let source = if clone.is_set() { &clone } else { &list };
        let source_namespace = source.is_set().then(|| source.get("namespace").string());
        let of = |api_version: String, kind: Field<'_>| Self {
            api_version,
            kind: kind.string(),
            source_namespace: source_namespace.clone(),
            field: kind.path(),
        };
        if kind.is_set() && !list.get("kinds").is_set() {
            return vec![of(body.get("apiVersion").string(), kind)];
        }
        list.get("kinds").items().map(|kind| of(String::new(), kind)).collect()
    }
}
