//! The Compile call.

use tonic::Status;

use super::pb;
use super::service::Service;

pub async fn call(_service: &Service, _request: pb::CompileRequest) -> Result<pb::CompileResponse, Status> {
    Err(Status::unimplemented("Compile"))
}
