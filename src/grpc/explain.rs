//! The Explain call.

use tonic::Status;

use super::pb;
use super::service::Service;

pub async fn call(_service: &Service, _request: pb::ExplainRequest) -> Result<pb::ExplainResponse, Status> {
    Err(Status::unimplemented("Explain"))
}
