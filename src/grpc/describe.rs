//! The Describe call.

use tonic::Status;

use super::pb;
use super::service::Service;
use crate::policy;

pub async fn call(service: &Service, _request: pb::DescribeRequest) -> Result<pb::DescribeResponse, Status> {
    Ok(pb::DescribeResponse {
        version: env!("CARGO_PKG_VERSION").into(),
        policy_kinds: policy::supported_kinds(),
        writes_allowed: service.allow_writes,
        // Absent while the cluster has not answered, which is when one most wants to ask.
        discovery: service.catalog().ok().as_deref().map(Into::into),
    })
}
