//! The Compile call, and the conversions that Sync and Reconcile share with it.

use std::sync::Arc;

use prost::Message;
use tonic::Status;

use super::service::Service;
use super::{convert, pb};
use crate::catalog::Catalog;
use crate::compile::{self, Configurations, Endpoint, Exemptions, Narrowing, Options, PolicyStatus};
use crate::diagnostic::Diagnostic;

/// What a client accepts by default, less room for the fields that are not counted.
const RESPONSE_BUDGET: usize = (4 << 20) - (64 << 10);
/// Compiling so little costs less than handing it to another thread.
const SMALL_REQUEST_BYTES: usize = 8 << 10;

pub async fn call(service: &Service, mut request: pb::CompileRequest) -> Result<pb::CompileResponse, Status> {
    let options = Options::try_from(request.options.take().unwrap_or_default())?;
    let (request, catalog) = (Arc::new((request, options)), service.catalog()?);
    let fingerprint = catalog.fingerprint();
    let (response, has_unknown_kinds) = schedule(service, Arc::clone(&request), catalog).await?;
    if has_unknown_kinds {
        // Only a cluster that answers can confirm that a kind is absent.
        let fresh = service
            .catalogs
            .refresh_after_miss()
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?;
        if fresh.fingerprint() != fingerprint {
            return Ok(schedule(service, request, fresh).await?.0);
        }
    }
    Ok(response)
}

async fn schedule(
    service: &Service,
    request: Arc<(pb::CompileRequest, Options)>,
    catalog: Arc<Catalog>,
) -> Result<(pb::CompileResponse, bool), Status> {
    let compiler = Arc::clone(&service.compiler);
    let (pb::CompileRequest { manifests, live, .. }, _) = &*request;
    let is_small =
        request.0.encoded_len() <= SMALL_REQUEST_BYTES && live.is_empty() && compiler.knows(manifests);
    let work = move || {
        let (request, options) = &*request;
        let compiled = compiler.compile(&request.manifests, options, &request.live, &catalog)?;
        let has_unknown_kinds = compiled.has_unknown_kinds();
        let mut response = pb::CompileResponse {
            configurations: Some(compiled.configurations.as_ref().into()),
            policies: compiled.policies.into_iter().map(|(_, status)| status.into()).collect(),
            diagnostics: compiled.diagnostics.into_iter().map(|(_, diagnostic)| diagnostic.into()).collect(),
            discovery: Some(catalog.as_ref().into()),
            up_to_date: compiled.up_to_date,
        };
        abridge(response.encoded_len(), &mut response.policies, &mut response.diagnostics);
        Ok((response, has_unknown_kinds))
    };
    if is_small { work() } else { service.compute(work).await? }
}

/// Drops diagnostics, the least severe and the last first, until a response of `bytes` fits a
/// default client. The configurations matter more than the ten-thousandth warning.
pub(super) fn abridge(bytes: usize, policies: &mut [pb::PolicyStatus], general: &mut Vec<pb::Diagnostic>) {
    use pb::diagnostic::Severity;
    let (mut excess, mut dropped) = (bytes.saturating_sub(RESPONSE_BUDGET), 0);
    for severity in [Severity::Info, Severity::Warning, Severity::Error] {
        let lists = policies.iter_mut().rev().map(|policy| &mut policy.diagnostics).chain([&mut *general]);
        for list in lists {
            if excess == 0 {
                break;
            }
            list.retain(|diagnostic| {
                // One about no object is about the configurations themselves.
                let stays = excess == 0 || diagnostic.severity() != severity || diagnostic.object.is_none();
                if !stays {
                    (excess, dropped) = (excess.saturating_sub(diagnostic.encoded_len()), dropped + 1);
                }
                stays
            });
        }
    }
    if dropped > 0 {
        let message = format!(
            "{dropped} diagnostics are left out to keep the response under 4 MiB; compile fewer policies at once to see them"
        );
        general.push(Diagnostic::warning("diagnostics-left-out", message).into());
    }
}

impl From<compile::Error> for Status {
    fn from(error: compile::Error) -> Self {
        if error.is_limit() {
            Self::resource_exhausted(error.to_string())
        } else {
            Self::invalid_argument(error.to_string())
        }
    }
}

impl From<compile::OptionsError> for Status {
    fn from(error: compile::OptionsError) -> Self {
        compile::Error::from(error).into()
    }
}

impl TryFrom<pb::CompileOptions> for Options {
    type Error = Status;

    fn try_from(given: pb::CompileOptions) -> Result<Self, Status> {
        let defaults = Self::named(&given.name);
        let narrowing = match pb::Narrowing::try_from(given.narrowing) {
            Ok(pb::Narrowing::Unspecified | pb::Narrowing::Full) => Narrowing::Full,
            Ok(pb::Narrowing::Kyverno) => Narrowing::Kyverno,
            Ok(pb::Narrowing::None) => Narrowing::None,
            Err(error) => return Err(Status::invalid_argument(format!("options.narrowing: {error}"))),
        };
        Ok(Self {
            endpoint: match given.endpoint {
                Some(pb::compile_options::Endpoint::Url(url)) => Endpoint::Url(url),
                Some(pb::compile_options::Endpoint::Service(service)) => {
                    Endpoint::service(&defaults.name, &service.namespace, &service.name, service.port)
                }
                None => defaults.endpoint,
            },
            name: defaults.name,
            ca_bundle: given.ca_bundle,
            timeout_seconds: if given.timeout_seconds == 0 {
                defaults.timeout_seconds
            } else {
                given.timeout_seconds
            },
            exemptions: given.exemptions.map(|given| Exemptions {
                namespaces: given.namespaces,
                namespace_selector: given.namespace_selector,
                object_selector: given.object_selector,
                match_conditions: given.match_conditions.into_iter().collect(),
            }),
            narrowing,
            force_ignore: given.force_ignore,
            labels: given.labels.into_iter().collect(),
            annotations: given.annotations.into_iter().collect(),
            policy_names_in_paths: given.policy_names_in_paths,
            platform_selector_keys: given.platform_selector_keys,
        })
    }
}

impl From<&Configurations> for pb::Configurations {
    fn from(configurations: &Configurations) -> Self {
        let Configurations { validating, mutating, digest } = configurations.clone();
        Self { validating, mutating, digest }
    }
}

impl From<PolicyStatus> for pb::PolicyStatus {
    fn from(PolicyStatus { policy, ready, paths, diagnostics, .. }: PolicyStatus) -> Self {
        Self { policy: Some(policy.into()), ready, paths, diagnostics: convert::each(diagnostics) }
    }
}
