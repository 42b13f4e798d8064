//! The Default call.

use serde_json::Value;
use tonic::Status;

use super::pb::default_request::Subject;
use super::service::Service;
use super::{convert, pb};
use crate::manifest;
use crate::policy::Policy;
use crate::policy::defaults::{self, Options};

pub async fn call(service: &Service, request: pb::DefaultRequest) -> Result<pb::DefaultResponse, Status> {
    let options = Options { inline_autogen: request.inline_autogen };
    let answer = move || match request.subject {
        Some(Subject::Policy(text)) => for_policy(&text, options),
        Some(Subject::AdmissionRequest(text)) => for_review(&text, options),
        None => Err(Status::invalid_argument("set `policy` or `admission_request`")),
    };
    service.compute(answer).await?
}

fn for_policy(text: &str, options: Options) -> Result<pb::DefaultResponse, Status> {
    let invalid =
        |problem: &dyn ToString| Status::invalid_argument(format!("policy: {}", problem.to_string()));
    let documents = manifest::read(text).map_err(|error| convert::unreadable("policy", &error))?;
    let [document] = documents.as_slice() else {
        return Err(invalid(&format!("expected one object, found {}; a patch is for one", documents.len())));
    };
    let policy = Policy::read(&document.json).map_err(|error| invalid(&error))?;
    defaults::check_size(&policy, &document.json)
        .map_err(|error| Status::resource_exhausted(error.to_string()))?;
    let object: Value = document.decode().map_err(|error| invalid(&error))?;
    let defaulted = defaults::apply(&policy, object, options).map_err(|error| invalid(&error))?;
    Ok(pb::DefaultResponse {
        patch: defaulted.patch().to_string(),
        messages: defaulted.messages(),
        autogen: defaulted.autogen.to_string(),
        admission_review: String::new(),
        diagnostics: convert::each(policy.diagnostics),
    })
}

fn for_review(text: &str, options: Options) -> Result<pb::DefaultResponse, Status> {
    let reviewed = defaults::review(&convert::value("admission_request", text)?, options)
        .map_err(|error| Status::invalid_argument(format!("admission_request: {error}")))?;
    Ok(pb::DefaultResponse {
        patch: reviewed.patch.to_string(),
        messages: reviewed.messages,
        autogen: reviewed.autogen.to_string(),
        admission_review: reviewed.review.to_string(),
        diagnostics: convert::each(reviewed.diagnostics),
    })
}
