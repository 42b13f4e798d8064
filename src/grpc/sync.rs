//! The Sync call.

use tonic::{Status, Streaming};

use super::pb;
use super::service::{Responses, Service};

pub async fn call(
    _service: &Service,
    _request: Streaming<pb::SyncRequest>,
) -> Result<Responses<pb::SyncResponse>, Status> {
    Err(Status::unimplemented("Sync"))
}
