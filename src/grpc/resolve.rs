//! The Resolve call.

use std::sync::Arc;

use tonic::Status;

use super::service::Service;
use super::{convert, pb};
use crate::catalog::{Catalog, Resolution, Resource};
use crate::diagnostic::Diagnostic;

const MAX_NAMES: usize = 10_000;
const MAX_RESOURCES: usize = 100_000;
/// So few lookups cost less than handing them to another thread.
const FEW_NAMES: usize = 16;

pub async fn call(service: &Service, request: pb::ResolveRequest) -> Result<pb::ResolveResponse, Status> {
    let names = request.kinds.len() + request.resources.len();
    if names > MAX_NAMES {
        return Err(Status::resource_exhausted(format!(
            "{names} names are over the limit of {MAX_NAMES} a call"
        )));
    }
    let (request, catalog) = (Arc::new(request), service.catalog()?);
    let fingerprint = catalog.fingerprint();
    let mut response = schedule(service, Arc::clone(&request), catalog).await?;
    if !response.resolutions.iter().any(is_miss) {
        return Ok(response);
    }
    match service.catalogs.refresh_after_miss().await {
        Ok(fresh) if fresh.fingerprint() != fingerprint => return schedule(service, request, fresh).await,
        Ok(_) => {}
        // The hits are as good as ever, so only the misses are in doubt.
        Err(error) => {
            let doubt = Diagnostic::warning("cluster-unavailable", format!("it may be new, as {error}"));
            for miss in response.resolutions.iter_mut().filter(|it| is_miss(it)) {
                miss.diagnostics.push(doubt.clone().into());
            }
        }
    }
    Ok(response)
}

fn is_miss(resolution: &pb::Resolution) -> bool {
    resolution.resources.is_empty()
}

/// Lookups never wait for a turn behind large Compiles; reading CRDs is work like any other.
async fn schedule(
    service: &Service,
    request: Arc<pb::ResolveRequest>,
    catalog: Arc<Catalog>,
) -> Result<pb::ResolveResponse, Status> {
    if !request.crds.is_empty() {
        let work = move || {
            let extended = catalog.with_crds(&convert::values("crds", &request.crds)?);
            answer(&request, &extended.map_err(|error| Status::invalid_argument(format!("crds: {error}")))?)
        };
        service.compute(work).await?
    } else if request.kinds.len() + request.resources.len() > FEW_NAMES {
        service.block(move || answer(&request, &catalog)).await?
    } else {
        answer(&request, &catalog)
    }
}

fn answer(request: &pb::ResolveRequest, catalog: &Catalog) -> Result<pb::ResolveResponse, Status> {
    let kinds = request.kinds.iter().map(|kind| catalog.kind_resolution(kind));
    let resources = request.resources.iter().map(|resource| catalog.resource_resolution(resource));
    let mut found = 0;
    let resolutions = kinds.chain(resources).map(|resolution| {
        found += resolution.resources.len();
        if found > MAX_RESOURCES {
            let message = format!("the answer is over the limit of {MAX_RESOURCES} resources; ask for fewer");
            return Err(Status::resource_exhausted(message));
        }
        Ok(resolution.into())
    });
    Ok(pb::ResolveResponse {
        resolutions: resolutions.collect::<Result<_, _>>()?,
        discovery: Some(catalog.into()),
    })
}

impl From<Resolution<'_>> for pb::Resolution {
    fn from(Resolution { query, resources, diagnostics }: Resolution<'_>) -> Self {
        Self {
            query: query.to_owned(),
            resources: convert::each(resources),
            diagnostics: convert::each(diagnostics),
        }
    }
}

impl From<&Resource> for pb::Resource {
    fn from(resource: &Resource) -> Self {
        Self {
            group: resource.group.clone(),
            version: resource.version.clone(),
            resource: resource.resource.clone(),
            subresource: resource.subresource.clone(),
            kind: resource.kind.clone(),
            namespaced: resource.namespaced,
            verbs: resource.verbs.clone(),
            preferred: resource.preferred,
        }
    }
}
