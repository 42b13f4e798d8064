//! The Check call.

use tonic::Status;

use super::pb;
use super::service::Service;

pub async fn call(_service: &Service, _request: pb::CheckRequest) -> Result<pb::CheckResponse, Status> {
    Err(Status::unimplemented("Check"))
}
