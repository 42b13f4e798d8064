//! The Describe call.

use tonic::Status;

use super::pb;
use super::service::Service;

pub async fn call(_service: &Service, _request: pb::DescribeRequest) -> Result<pb::DescribeResponse, Status> {
    Err(Status::unimplemented("Describe"))
}
