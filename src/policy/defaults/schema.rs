//! What the API server does to a `spec` by Kyverno's CRDs: it drops nulls, and fills in defaults.

use serde_json::Value;

use super::edit::{Changes, Place};
use crate::policy::{Family, Policy};

/// A path below `spec`, in which `*` is each item of a list, and the value of its last key as JSON.
/// A default applies only where its parent exists, so no block is ever added for one.
type Defaults = &'static [(&'static str, &'static str)];

const CLASSIC: Defaults = &[
    ("admission", "true"),
    ("background", "true"),
    ("emitWarning", "false"),
    ("validationFailureAction", r#""Audit""#),
    ("rules.*.skipBackgroundRequests", "true"),
    ("rules.*.context.*.apiCall.method", GET),
    ("rules.*.generate.foreach.*.context.*.apiCall.method", GET),
    ("rules.*.mutate.foreach.*.context.*.apiCall.method", GET),
    ("rules.*.mutate.targets.*.context.*.apiCall.method", GET),
    ("rules.*.validate.foreach.*.context.*.apiCall.method", GET),
    ("rules.*.validate.cel.generate", "false"),
    ("rules.*.validate.manifests.attestors.*.entries.*.signatureAlgorithm", SHA256),
    ("rules.*.validate.manifests.attestors.*.entries.*.keys.signatureAlgorithm", SHA256),
    ("rules.*.verifyImages.*.mutateDigest", "true"),
    ("rules.*.verifyImages.*.required", "true"),
    ("rules.*.verifyImages.*.useCache", "true"),
    ("rules.*.verifyImages.*.verifyDigest", "true"),
    ("rules.*.verifyImages.*.attestors.*.entries.*.signatureAlgorithm", SHA256),
    ("rules.*.verifyImages.*.attestors.*.entries.*.keys.signatureAlgorithm", SHA256),
    ("rules.*.verifyImages.*.attestations.*.attestors.*.entries.*.signatureAlgorithm", SHA256),
    ("rules.*.verifyImages.*.attestations.*.attestors.*.entries.*.keys.signatureAlgorithm", SHA256),
];
/// Not in v2beta1.
const CLASSIC_V1: Defaults = &[("rules.*.validate.allowExistingViolations", "true")];
const VALIDATING: Defaults =
    &[("evaluation.admission.enabled", "true"), ("evaluation.background.enabled", "true")];
const MUTATING: Defaults =
    &[("evaluation.skipBackgroundRequests", "true"), ("evaluation.mutateExisting.enabled", "false")];
const IMAGE_VALIDATING: Defaults = &[
    ("validationConfigurations", r#"{"mutateDigest": true, "required": true, "verifyDigest": true}"#),
    ("validationConfigurations.mutateDigest", "true"),
    ("validationConfigurations.required", "true"),
    ("validationConfigurations.verifyDigest", "true"),
    ("attestors.*.cosign.source.PullSecrets.*.name", r#""""#),
];
const GENERATING: Defaults = &[
    ("evaluation.admission.enabled", "true"),
    ("evaluation.skipBackgroundRequests", "true"),
    ("evaluation.generateExisting.enabled", "false"),
    ("evaluation.orphanDownstreamOnPolicyDelete.enabled", "false"),
    ("evaluation.synchronize.enabled", "false"),
    ("generate.*.template.interpolate", r#""none""#),
];
const GET: &str = r#""GET""#;
const SHA256: &str = r#""sha256""#;

/// Fields that hold the author's own JSON, where a null means something. So does a nested `foreach`.
const FREE_FORM: [&str; 11] = [
    "anyPattern",
    "assert",
    "attestor",
    "conditions",
    "data",
    "default",
    "key",
    "patchStrategicMerge",
    "pattern",
    "preconditions",
    "value",
];

pub fn fill(policy: &Policy, spec: &mut Value, place: &Place, changes: &mut Changes) {
    let tables = match policy.kind.family {
        Family::Classic if policy.reference.api_version.ends_with("/v2beta1") => [CLASSIC, &[]],
        Family::Classic => [CLASSIC, CLASSIC_V1],
        Family::Validating => [VALIDATING, &[]],
        Family::Mutating => [VALIDATING, MUTATING],
        Family::ImageValidating => [VALIDATING, IMAGE_VALIDATING],
        Family::Generating => [GENERATING, &[]],
    };
    for (path, default) in tables.into_iter().flatten() {
        fill_at(spec, place, path, default, changes);
    }
}

fn fill_at(value: &mut Value, place: &Place, path: &str, default: &str, changes: &mut Changes) {
    match (path.split_once('.'), value) {
        (Some(("*", rest)), Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                fill_at(item, &place.index(index), rest, default, changes);
            }
        }
        (Some((key, rest)), Value::Object(object)) => {
            if let Some(inner) = object.get_mut(key) {
                fill_at(inner, &place.key(key), rest, default, changes);
            }
        }
        (None, Value::Object(object)) if !object.contains_key(path) => {
            changes.set(object, place, path, default.parse().expect("the tables hold JSON"));
        }
        _ => {}
    }
}

/// Removes keys that have no value, as YAML's `exclude:` with nothing under it.
pub fn drop_nulls(spec: &mut Value, place: &Place, changes: &mut Changes) {
    fn visit(value: &mut Value, place: &Place, in_foreach: bool, changes: &mut Changes) {
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    visit(item, &place.index(index), in_foreach, changes);
                }
            }
            Value::Object(object) => object.retain(|key, inner| {
                let (place, is_foreach) = (place.key(key), key == "foreach");
                if inner.is_null() {
                    changes.record(&place, "removed, because it is null", [place.remove()]);
                } else if !(FREE_FORM.contains(&key.as_str()) || is_foreach && in_foreach) {
                    visit(inner, &place, in_foreach || is_foreach, changes);
                }
                !inner.is_null()
            }),
            _ => {}
        }
    }
    visit(spec, place, false, changes);
}
