//! The Check call.

use std::sync::Arc;

use tonic::Status;

use super::service::Service;
use super::{convert, pb};
use crate::admission::inventory::{Inventory, Part};
use crate::catalog::Catalog;
use crate::check::{self, Lookups, MAX_MATCHERS, Matcher, Options, Profile, Report, Verdict};
use crate::cluster::{self, webhooks};
use crate::quota::Quota;
use crate::{manifest, parallel};

pub async fn call(service: &Service, request: pb::CheckRequest) -> Result<pb::CheckResponse, Status> {
    let pb::CheckRequest { manifests, include_cluster, profile, matchers, remediate } = request;
    let options = Options { profile: profile_of(profile)?, matchers: matchers_of(matchers)?, remediate };
    let catalog = service.catalog()?;
    let Some(cluster) = &service.cluster else {
        if include_cluster {
            service.require_cluster("include_cluster")?;
        }
        return service.compute(move || answer(inventory(manifests)?, catalog, &options)).await?;
    };
    let mut inventory = service.compute(move || inventory(manifests)).await??;
    if include_cluster {
        inventory.configurations.extend(webhooks::configurations(cluster).await.map_err(unread)?);
    }
    let lookups = Lookups::of(&inventory.configurations, options.profile);
    webhooks::look_up(cluster, &lookups, &mut inventory.surroundings).await.map_err(unread)?;
    service.compute(move || answer(inventory, catalog, &options)).await?
}

fn answer(
    inventory: Inventory,
    catalog: Arc<Catalog>,
    options: &Options,
) -> Result<pb::CheckResponse, Status> {
    let catalog = inventory.catalog(catalog).map_err(|error| Status::invalid_argument(error.to_string()))?;
    let Report { verdicts, remediated } = check::check(inventory, &catalog, options)
        .map_err(|error| Status::resource_exhausted(error.to_string()))?;
    let remediated: Result<_, _> =
        parallel::map(remediated, |it| serde_json::to_string(&it)).into_iter().collect();
    let remediated = remediated.map_err(|error| Status::internal(error.to_string()))?;
    Ok(pb::CheckResponse { verdicts: convert::each(verdicts), remediated })
}

/// The status for a read of the cluster that failed.
pub(super) fn unread(error: cluster::Error) -> Status {
    if error.is_forbidden() {
        Status::permission_denied(error.to_string())
    } else {
        Status::unavailable(error.to_string())
    }
}

fn inventory(manifests: Vec<String>) -> Result<Inventory, Status> {
    let memory = Quota::new(manifest::MAX_TOTAL_BYTES);
    let read = |text: String| manifest::read(&text)?.iter().map(|it| Part::read(it, &memory)).collect();
    // Every result is kept, so that the error is always that of the first bad manifest.
    let results: Vec<Result<Vec<Part>, manifest::Error>> = parallel::map(manifests, read);
    let mut inventory = Inventory::default();
    for (index, parts) in results.into_iter().enumerate() {
        let parts = parts.map_err(|error| convert::unreadable(format_args!("manifests[{index}]"), &error))?;
        parts.into_iter().for_each(|part| inventory.take(part));
    }
    Ok(inventory)
}

fn profile_of(number: i32) -> Result<Profile, Status> {
    match pb::Profile::try_from(number) {
        Ok(pb::Profile::Unspecified | pb::Profile::Kubernetes) => Ok(Profile::Kubernetes),
        Ok(pb::Profile::Gardener) => Ok(Profile::Gardener),
        Err(_) => {
            Err(Status::invalid_argument(format!("profile: this server does not know profile {number}")))
        }
    }
}

fn matchers_of(matchers: Vec<pb::Matcher>) -> Result<Vec<Matcher>, Status> {
    if matchers.len() > MAX_MATCHERS {
        return Err(Status::resource_exhausted(format!("matchers: over the limit of {MAX_MATCHERS}")));
    }
    let matchers: Vec<Matcher> = convert::each(matchers);
    for (index, matcher) in matchers.iter().enumerate() {
        matcher
            .validate()
            .map_err(|cause| Status::invalid_argument(format!("matchers[{index}]: {cause}")))?;
    }
    Ok(matchers)
}

impl From<pb::Matcher> for Matcher {
    fn from(matcher: pb::Matcher) -> Self {
        let labels = |labels: pb::Labels| labels.labels.into_iter().collect();
        Self {
            group: matcher.group,
            version: matcher.version,
            resource: matcher.resource,
            subresource: matcher.subresource,
            cluster_scoped: matcher.cluster_scoped,
            namespace_labels: matcher.namespace_labels.map(labels),
            object_labels: matcher.object_labels.map(labels),
        }
    }
}

impl From<Verdict> for pb::Verdict {
    fn from(Verdict { configuration, webhook, problematic, matched, diagnostics }: Verdict) -> Self {
        let (configuration, diagnostics) = (Some(configuration.into()), convert::each(diagnostics));
        Self { configuration, webhook, problematic, matched, diagnostics }
    }
}
