//! The Reconcile call.

use tonic::Status;

use super::pb;
use super::service::{Responses, Service};

pub async fn call(
    _service: &Service,
    _request: pb::ReconcileRequest,
) -> Result<Responses<pb::ReconcileResponse>, Status> {
    Err(Status::unimplemented("Reconcile"))
}
