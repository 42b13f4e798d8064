//! The Generate call.

use tonic::Status;

use super::pb;
use super::service::Service;

pub async fn call(_service: &Service, _request: pb::GenerateRequest) -> Result<pb::GenerateResponse, Status> {
    Err(Status::unimplemented("Generate"))
}
