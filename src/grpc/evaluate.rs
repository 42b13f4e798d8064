//! The Evaluate call.

use tonic::Status;

use super::pb;
use super::service::Service;

pub async fn call(_service: &Service, _request: pb::EvaluateRequest) -> Result<pb::EvaluateResponse, Status> {
    Err(Status::unimplemented("Evaluate"))
}
