//! The Reconcile call.

use futures::{StreamExt, stream};
use prost::Message;
use tonic::Status;

use super::compile::abridge;
use super::pb::reconcile_request::Writes as Requested;
use super::service::{Responses, Service};
use super::{convert, pb};
use crate::cluster::reconcile::{Report, Settings, Writes, reconcile};

pub async fn call(
    service: &Service,
    request: pb::ReconcileRequest,
) -> Result<Responses<pb::ReconcileResponse>, Status> {
    let writes = match Requested::try_from(request.writes) {
        Ok(Requested::Unspecified | Requested::All) => Writes::All,
        Ok(Requested::Status) => Writes::Status,
        Ok(Requested::None) => Writes::None,
        Err(error) => return Err(Status::invalid_argument(format!("writes: {error}"))),
    };
    let cluster = service.require_cluster("Reconcile")?.clone();
    if writes != Writes::None {
        service.require_writes("Reconcile without WRITES_NONE")?;
    }
    if request.generate {
        service.require_writes("Reconcile with generate")?;
    }
    let companion = match service.generator.clone().filter(|_| request.generate) {
        // Following writes at once, so it must not begin before the options have been accepted.
        Some(generator) => stream::once(async move { generator.follow(request.adopt) }).flatten().boxed(),
        None => stream::pending().boxed(),
    };
    let options = request.options.unwrap_or_default().try_into()?;
    let reports =
        reconcile(Settings { cluster, catalogs: service.catalogs.clone(), options, writes, companion })?;
    let failure = async { Err(Status::internal("reconciling failed unexpectedly; call Reconcile again")) };
    Ok(reports.map(|report| Ok(report.into())).chain(stream::once(failure)).boxed())
}

impl From<Report> for pb::ReconcileResponse {
    fn from(Report { digest, policies, removed, diagnostics }: Report) -> Self {
        let mut response = Self {
            digest,
            policies: convert::each(policies),
            diagnostics: convert::each(diagnostics),
            removed: convert::each(removed),
        };
        abridge(response.encoded_len(), &mut response.policies, &mut response.diagnostics);
        response
    }
}
