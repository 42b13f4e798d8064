//! The Default call.

use tonic::Status;

use super::pb;
use super::service::Service;

pub async fn call(_service: &Service, _request: pb::DefaultRequest) -> Result<pb::DefaultResponse, Status> {
    Err(Status::unimplemented("Default"))
}
