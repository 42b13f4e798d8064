//! Kyverno's UpdateRequest: a change that waits in the cluster to be processed.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::ownership::label_value;
use super::plan::{Instance, items, text};
use crate::admission::{Request, User};
use crate::diagnostic::ObjectRef;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UpdateRequest {
    /// The request's own name; empty if it is not stored.
    pub stored: Instance,
    /// Whether the policy is a ClusterPolicy or a Policy, and not a GeneratingPolicy.
    pub classic: bool,
    pub policy_name: String,
    /// Empty for a cluster-wide policy.
    pub policy_namespace: String,
    pub entries: Vec<Entry>,
    /// None when a policy, a source or a generated object caused the request.
    pub admission: Option<Request>,
    /// `status.generatedResources`, where Kyverno lists what a deleted policy leaves behind.
    pub leftovers: Vec<Instance>,
}

/// One rule and one trigger.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub rule: String,
    pub trigger: Instance,
    pub delete_downstream: bool,
    /// Kyverno refills its memory with these; they write nothing.
    pub cache_restore: bool,
}

impl UpdateRequest {
    /// Whether the object asks for generation; other features use the same kind.
    pub fn is_for_generation(object: &Value) -> bool {
        matches!(object["spec"]["requestType"].as_str(), Some("generate" | "cel-generate"))
    }

    pub fn read(object: &Value) -> Result<Self, String> {
        let spec = &object["spec"];
        if !Self::is_for_generation(object) {
            let found = &spec["requestType"];
            return Err(format!("spec.requestType is {found}, and not \"generate\" or \"cel-generate\""));
        }
        let policy = text(&spec["policy"]);
        let (namespace, name) = policy.split_once('/').unwrap_or(("", &policy));
        if name.is_empty() {
            return Err("spec.policy names no policy".into());
        }
        let entry = |fields: &Value| {
            let named = |trigger: &&Value| trigger["kind"].as_str().is_some_and(|kind| !kind.is_empty());
            Entry {
                rule: text(&fields["rule"]),
                trigger: instance(Some(&fields["trigger"]).filter(named).unwrap_or(&spec["resource"])),
                delete_downstream: fields["deleteDownstream"] == true,
                cache_restore: fields["cacheRestore"] == true,
            }
        };
        let entries = match items(&spec["ruleContext"]) {
            // The older form has its one entry in the spec itself.
            [] => vec![entry(spec)],
            listed => listed.iter().map(entry).collect(),
        };
        Ok(Self {
            stored: Instance::of(object),
            classic: spec["requestType"] == "generate",
            policy_name: name.into(),
            policy_namespace: namespace.into(),
            entries,
            admission: read_admission(&spec["context"])?,
            leftovers: items(&object["status"]["generatedResources"]).iter().map(instance).collect(),
        })
    }

    /// The object to store, with a `generateName` and no namespace. It holds no Secret's data.
    pub fn to_object(&self) -> Value {
        let entries = self.entries.iter().map(|entry| {
            json!({
                "rule": entry.rule,
                "trigger": resource_spec(&entry.trigger),
                "deleteDownstream": entry.delete_downstream,
            })
        });
        let policy = match self.policy_namespace.as_str() {
            "" => self.policy_name.clone(),
            namespace => format!("{namespace}/{}", self.policy_name),
        };
        json!({
            "apiVersion": "kyverno.io/v2",
            "kind": "UpdateRequest",
            "metadata": {
                "generateName": "ur-",
                "labels": {super::label::POLICY_NAME: label_value(&self.policy_name)},
            },
            "spec": {
                "requestType": if self.classic { "generate" } else { "cel-generate" },
                "policy": policy,
                "ruleContext": entries.collect::<Vec<_>>(),
                "context": self.admission.as_ref().map_or_else(|| json!({}), write_admission),
                // The schema requires the older form's fields too.
                "rule": "",
                "resource": {},
                "deleteDownstream": false,
            },
        })
    }
}

/// An object's name as a trigger or a generated resource is written.
pub fn resource_spec(Instance { object, uid }: &Instance) -> Value {
    let mut spec = json!(object);
    if !uid.is_empty() {
        spec["uid"] = uid.as_str().into();
    }
    spec
}

fn read_admission(context: &Value) -> Result<Option<Request>, String> {
    let review = &context["admissionRequestInfo"]["admissionRequest"];
    if review.as_object().is_none_or(|fields| fields.is_empty()) {
        return Ok(None);
    }
    let mut request = Request::from_review(review.clone())
        .map_err(|error| format!("spec.context.admissionRequestInfo.admissionRequest: {error}"))?;
    let requester = &context["userInfo"];
    if request.user == User::default() {
        request.user = serde_json::from_value(requester["userInfo"].clone()).unwrap_or_default();
    }
    request.user.roles = items(&requester["roles"]).iter().map(text).collect();
    request.user.cluster_roles = items(&requester["clusterRoles"]).iter().map(text).collect();
    Ok(Some(request))
}

fn write_admission(request: &Request) -> Value {
    let mut review = request.to_json();
    // Only the old object keeps its resourceVersion, which the live one must have left behind. So the two
    // still differ when all that changed was a Secret's data. A change of nothing is not waited for.
    let awaited = request.object != request.old_object;
    for key in ["object", "oldObject"] {
        let Some(object) = review[key].as_object_mut() else { continue };
        let secret = request.kind.group.is_empty() && request.kind.kind == "Secret";
        if secret {
            object.retain(|field, _| field != "data" && field != "stringData");
        }
        let Some(Value::Object(metadata)) = object.get_mut("metadata") else { continue };
        metadata.remove("managedFields");
        if !awaited || key == "object" {
            metadata.remove("resourceVersion");
        }
        if secret && let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|_, value| !may_hold_data(&text(value), request));
        }
    }
    if let Some(fields) = review.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    let user = &request.user;
    json!({
        "admissionRequestInfo": {"operation": request.operation, "admissionRequest": review},
        "userInfo": {"userInfo": user, "roles": user.roles, "clusterRoles": user.cluster_roles},
    })
}

/// Deployment tools keep a copy of a Secret, plain or packed, in one of its annotations.
fn may_hold_data(annotation: &str, secret: &Request) -> bool {
    let data = [&secret.object, &secret.old_object].map(|object| object["data"].as_object());
    let mut encoded = data.into_iter().flatten().flat_map(|data| data.values()).filter_map(Value::as_str);
    annotation.len() > 128
        || annotation.contains("stringData")
        || encoded.any(|value| {
            !value.is_empty() && (annotation.contains(value) || BASE64_STANDARD.encode(annotation) == value)
        })
}

fn instance(spec: &Value) -> Instance {
    let field = |name: &str| text(&spec[name]);
    let kind = field("kind");
    // Kyverno gives a Namespace its own name as its namespace.
    let namespace = if kind == "Namespace" { String::new() } else { field("namespace") };
    let object = ObjectRef { api_version: field("apiVersion"), kind, namespace, name: field("name") };
    Instance { object, uid: field("uid") }
}
