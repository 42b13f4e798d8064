//! The Resolve call.

use tonic::Status;

use super::pb;
use super::service::Service;

pub async fn call(_service: &Service, _request: pb::ResolveRequest) -> Result<pb::ResolveResponse, Status> {
    Err(Status::unimplemented("Resolve"))
}
