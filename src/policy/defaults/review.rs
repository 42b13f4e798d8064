//! Defaulting as a mutating webhook. It never stands in a policy's way: every request is allowed.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Defaulted, Options, apply, check_size};
use crate::diagnostic::Diagnostic;
use crate::policy::Policy;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected an AdmissionReview with a request, or that request")]
pub struct NotAReview;

#[derive(Clone, Debug, PartialEq)]
pub struct Reviewed {
    /// The AdmissionReview to send back, in the version that was asked in.
    pub review: Value,
    pub patch: Value,
    /// One for each change, or why the policy cannot be read.
    pub messages: Vec<String>,
    pub autogen: Value,
    /// What is wrong with the policy.
    pub diagnostics: Vec<Diagnostic>,
}

/// Answers an AdmissionReview, or its `request`.
pub fn review(asked: &Value, options: Options) -> Result<Reviewed, NotAReview> {
    let request = asked.get("request").unwrap_or(asked);
    if ["uid", "operation", "object"].iter().all(|key| request.get(key).is_none()) {
        return Err(NotAReview);
    }
    let mut response = json!({"uid": request["uid"].as_str().unwrap_or_default(), "allowed": true});
    let (mut patch, mut messages, mut autogen) = (json!([]), Vec::new(), json!({}));
    let mut diagnostics = Vec::new();
    match (request["operation"] != "DELETE").then(|| default(&request["object"], options, &mut diagnostics)) {
        None => {}
        Some(Err(reason)) => {
            messages.push(format!("the policy was not defaulted: {reason}"));
            response["status"] = json!({"message": messages[0]});
            response["warnings"] = json!(messages);
        }
        Some(Ok(defaulted)) if defaulted.changes.is_empty() || is_status_only(request) => {
            autogen = defaulted.autogen
        }
        Some(Ok(defaulted)) => {
            (patch, messages, autogen) = (defaulted.patch(), defaulted.messages(), defaulted.autogen);
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
        }
    }
    let version = if asked["apiVersion"] == "admission.k8s.io/v1beta1" { "v1beta1" } else { "v1" };
    let review = json!({"apiVersion": format!("admission.k8s.io/{version}"), "kind": "AdmissionReview", "response": response});
    Ok(Reviewed { review, patch, messages, autogen, diagnostics })
}

fn default(object: &Value, options: Options, diagnostics: &mut Vec<Diagnostic>) -> Result<Defaulted, String> {
    if !object.is_object() {
        return Err("the request holds no object".to_owned());
    }
    let json = object.to_string();
    let policy = Policy::read(&json).map_err(|error| error.to_string())?;
    diagnostics.clone_from(&policy.diagnostics);
    check_size(&policy, &json).map_err(|error| error.to_string())?;
    apply(&policy, object.clone(), options).map_err(|error| error.to_string())
}

/// Patching such an update would make a controller's own status writes change the policy.
fn is_status_only(request: &Value) -> bool {
    let is_unchanged =
        |pointer: &&str| request["object"].pointer(pointer) == request["oldObject"].pointer(pointer);
    let leaves_the_rest = ["/spec", "/metadata/labels", "/metadata/annotations"].iter().all(is_unchanged);
    request["subResource"] == "status" || (request["operation"] == "UPDATE" && leaves_the_rest)
}
