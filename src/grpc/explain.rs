//! The Explain call.

use std::sync::Arc;

use prost::Message;
use tonic::Status;

use super::check::unread;
use super::service::Service;
use super::{convert, pb};
use crate::admission::RequestError;
use crate::admission::route::Outcome;
use crate::catalog::Catalog;
use crate::cluster::webhooks;
use crate::compile::{Options, RuleRef};
use crate::explain::{Question, Route, Setup, Subject};

/// A request without its `options`, and those.
type Call = Arc<(pb::ExplainRequest, Options)>;

pub async fn call(service: &Service, mut request: pb::ExplainRequest) -> Result<pb::ExplainResponse, Status> {
    let options = Options::try_from(request.options.take().unwrap_or_default())?;
    let (call, catalog) = (Arc::new((request, options)), service.catalog()?);
    let fingerprint = catalog.fingerprint();
    let (mut setup, mut question) = prepare(service, call.clone(), catalog).await?;
    if setup.has_unknown_kinds() || matches!(question, Err(RequestError::UnknownKind(_))) {
        let fresh = service.catalogs.refresh_after_miss().await?;
        if fresh.fingerprint() != fingerprint {
            (setup, question) = prepare(service, call, fresh).await?;
        }
    }
    let question = question?;
    if let Some(cluster) = &service.cluster {
        webhooks::look_up(cluster, &question.lookups(), &mut setup.inventory.surroundings)
            .await
            .map_err(unread)?;
    }
    let answer = move || {
        let routes = convert::each(setup.explain(&question));
        let diagnostics = setup.diagnostics.into_iter().map(|(_, diagnostic)| diagnostic.into()).collect();
        let mut response = pb::ExplainResponse { routes, diagnostics };
        super::compile::abridge(response.encoded_len(), &mut [], &mut response.diagnostics);
        response
    };
    service.compute(answer).await
}

async fn prepare(
    service: &Service,
    call: Call,
    catalog: Arc<Catalog>,
) -> Result<(Setup, Result<Question, RequestError>), Status> {
    let compiler = service.compiler.clone();
    let work = move || {
        let (request, options) = &*call;
        let subject = subject(request)?;
        let setup = Setup::read(&request.manifests, options, &compiler, &catalog)?;
        let question = Question::new(subject, setup.catalog());
        Ok((setup, question))
    };
    service.compute(work).await?
}

fn subject(request: &pb::ExplainRequest) -> Result<Subject, Status> {
    use pb::explain_request::Request::{AdmissionRequest, Event};
    match &request.request {
        Some(Event(wire)) => {
            let event = crate::admission::Event {
                subresource: request.subresource.clone(),
                ..wire.clone().try_into()?
            };
            Ok(Subject::Event { event: event.into(), states_operation: !wire.operation.is_empty() })
        }
        Some(AdmissionRequest(_)) if !request.subresource.is_empty() => {
            Err(Status::invalid_argument("subresource goes with event; an admission request names its own"))
        }
        Some(AdmissionRequest(text)) => convert::value("admission_request", text).map(Subject::Review),
        None => Err(Status::invalid_argument("set event or admission_request")),
    }
}

impl From<Route> for pb::Route {
    fn from(route: Route) -> Self {
        let rule = |RuleRef { policy, rule }| pb::RuleRef { policy: Some(policy.into()), rule };
        Self {
            r#type: route.stage.into(),
            configuration: route.configuration,
            webhook: route.webhook,
            path: route.path,
            reached: matches!(route.outcome, Outcome::Reached | Outcome::Uncertain),
            uncertain: route.outcome == Outcome::Uncertain,
            denied: route.outcome == Outcome::Denied,
            reason: route.reason,
            rules: route.rules.into_iter().map(rule).collect(),
        }
    }
}
