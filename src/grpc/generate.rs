//! The Generate call.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use tonic::Status;

use super::pb::generate_request::{self, Mode};
use super::pb::generate_response;
use super::service::Service;
use super::{convert, pb};
use crate::admission::{Event, Request, RequestError};
use crate::catalog::Catalog;
use crate::cluster::generate::{self as on_cluster, Records};
use crate::cluster::reads::SystemWorld;
use crate::diagnostic::Diagnostic;
use crate::generate::{
    self, Cause, Options, Outcome, Plan, Planner, Policy, RuleResult, Snapshot, State, Step, UpdateRequest,
    Verb,
};

/// More would only crowd out the plan.
const MAX_DIAGNOSTICS: usize = 200;

/// What the request's `policies` hold.
#[derive(Default)]
struct Given {
    /// None if the request leaves them to the cluster.
    policies: Option<Vec<Arc<Policy>>>,
    exceptions: Vec<Arc<Value>>,
}

pub async fn call(service: &Service, request: pb::GenerateRequest) -> Result<pb::GenerateResponse, Status> {
    let mode = Mode::try_from(request.mode)
        .map_err(|_| Status::invalid_argument("mode is not one that this server knows"))?;
    let writes = matches!(mode, Mode::Apply | Mode::Enqueue);
    if writes {
        service.require_writes(mode.as_str_name())?;
        if request.snapshot.is_some() || !request.page_token.is_empty() {
            return Err(Status::invalid_argument("snapshot and page_token are for MODE_PLAN"));
        }
    }
    if request.snapshot.is_none() {
        return on_the_cluster(service, request, mode).await;
    }
    let catalog = service.catalog()?;
    service.compute(move || on_a_snapshot(&request, catalog)).await?
}

fn on_a_snapshot(
    request: &pb::GenerateRequest,
    catalog: Arc<Catalog>,
) -> Result<pb::GenerateResponse, Status> {
    let texts = request.snapshot.as_ref().map_or(&[][..], |snapshot| &snapshot.objects);
    let snapshot = Snapshot::new(convert::values("snapshot.objects", texts)?, catalog)
        .map_err(|error| Status::invalid_argument(format!("snapshot: {error}")))?;
    let Given { policies, exceptions } = read_policies(&request.policies)?;
    let policies = policies.unwrap_or_else(|| snapshot.policies());
    let cause = read_cause(request, snapshot.catalog())??;
    let planner = Planner {
        policies: &policies,
        exceptions: &exceptions,
        catalog: snapshot.catalog(),
        reads: &snapshot,
        world: &SystemWorld::default(),
        options: Options { adopt: request.adopt, ..Options::default() },
    };
    let plan = planner
        .page(&cause, &request.page_token)
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    let records = matches!(cause, Cause::UpdateRequest(_))
        .then(|| Records::planned(&plan, &policies, Timestamp::now()));
    Ok(response(plan, records, findings(&policies, snapshot.catalog())))
}

/// Of policies that the call brings. Nothing else would tell why a misspelt one does not apply.
fn findings(policies: &[Arc<Policy>], catalog: &Catalog) -> BTreeSet<Diagnostic> {
    let generating = policies.iter().filter(|policy| policy.may_generate());
    generating.flat_map(|policy| policy.findings(catalog)).take(MAX_DIAGNOSTICS).collect()
}

async fn on_the_cluster(
    service: &Service,
    request: pb::GenerateRequest,
    mode: Mode,
) -> Result<pb::GenerateResponse, Status> {
    let request = Arc::new(request);
    let read = async |catalog: Arc<Catalog>| {
        let request = Arc::clone(&request);
        service
            .compute(move || {
                let given = read_policies(&request.policies)?;
                let findings = findings(given.policies.as_deref().unwrap_or_default(), &catalog);
                Ok::<_, Status>((given, findings, read_cause(&request, &catalog)?))
            })
            .await?
    };
    let (Given { mut policies, exceptions }, findings, cause) = match read(service.catalog()?).await? {
        (.., Err(RequestError::UnknownKind(_))) => read(service.catalogs.refresh_after_miss().await?).await?,
        read => read,
    };
    let cause = cause?;
    let Some(generator) = &service.generator else {
        return Err(Status::failed_precondition(
            "this server has no cluster: give a snapshot, if only an empty one, or run it with --kubeconfig",
        ));
    };
    if !exceptions.is_empty() {
        return Err(Status::invalid_argument(
            "policies: on a cluster only stored PolicyExceptions count; give a snapshot to try one",
        ));
    }
    if mode == Mode::Enqueue {
        let Cause::Admission(admission) = cause else {
            return Err(Status::invalid_argument("MODE_ENQUEUE takes an event or an admission_request"));
        };
        let response = enqueued(generator.enqueue(policies, *admission).await?);
        return Ok(pb::GenerateResponse { diagnostics: convert::each(findings), ..response });
    }
    let is_dry_run = match &cause {
        Cause::UpdateRequest(request) => {
            request.admission.as_ref().is_some_and(|admission| admission.dry_run)
        }
        Cause::Admission(admission) => admission.dry_run,
        _ => false,
    };
    let mut recorded_for = None;
    if matches!(cause, Cause::UpdateRequest(_)) {
        let all = if let Some(given) = policies { given } else { generator.policies().await? };
        (recorded_for, policies) = (Some(all.clone()), Some(all));
    }
    let applies = mode == Mode::Apply && !is_dry_run;
    let plan = if applies {
        generator.apply(policies, cause, request.adopt).await?
    } else {
        generator.plan(policies, cause, request.adopt, request.page_token.clone()).await?
    };
    let record = if applies { Records::applied } else { Records::planned };
    let records = recorded_for.map(|policies| record(&plan, &policies, Timestamp::now()));
    Ok(response(plan, records, findings))
}

fn read_policies(texts: &[String]) -> Result<Given, Status> {
    let mut given = Given { policies: (!texts.is_empty()).then(Vec::new), ..Given::default() };
    for document in convert::documents("policies", texts)? {
        if generate::is_exception(&document.api_version, &document.kind) {
            given
                .exceptions
                .push(document.decode().map_err(|error| convert::unreadable("policies", &error))?);
        } else if let Some(policy) = Policy::read(&document.json) {
            given.policies.get_or_insert_default().push(policy);
        }
    }
    Ok(given)
}

/// The inner error is one that a fresher catalog may cure.
fn read_cause(
    request: &pb::GenerateRequest,
    catalog: &Catalog,
) -> Result<Result<Cause, RequestError>, Status> {
    Ok(match &request.cause {
        Some(generate_request::Cause::Event(event)) => {
            Request::from_event(Event::try_from(event.clone())?, catalog)
                .map(|request| Cause::Admission(request.into()))
        }
        Some(generate_request::Cause::AdmissionRequest(text)) => {
            Cause::of_review(convert::value("admission_request", text)?, catalog)
        }
        Some(generate_request::Cause::UpdateRequest(text)) => {
            UpdateRequest::read(&convert::value("update_request", text)?)
                .map(|request| Cause::UpdateRequest(request.into()))
                .map_err(|problem| RequestError::Invalid(format!("update_request: {problem}")))
        }
        None => Err(RequestError::Invalid(
            "give a cause: an event, an admission_request or an update_request".into(),
        )),
    })
}

fn enqueued(policies: Vec<crate::diagnostic::ObjectRef>) -> pb::GenerateResponse {
    let state = if policies.is_empty() {
        generate_response::State::Skipped
    } else {
        generate_response::State::Pending
    };
    let results = policies.into_iter().map(|policy| RuleResult {
        policy,
        outcome: Outcome::Pass,
        message: "an UpdateRequest is stored".into(),
        ..RuleResult::default()
    });
    pb::GenerateResponse { state: state.into(), results: convert::each(results), ..Default::default() }
}

fn response(
    plan: Plan,
    records: Option<Records>,
    mut findings: BTreeSet<Diagnostic>,
) -> pb::GenerateResponse {
    let state = match plan.state() {
        State::Completed => generate_response::State::Completed,
        State::Failed => generate_response::State::Failed,
        State::Skipped => generate_response::State::Skipped,
    };
    let (mut actions, mut results) = (Vec::new(), Vec::new());
    for Step { result, actions: planned, diagnostics } in plan.steps {
        actions.extend(planned.into_iter().map(|action| pb::Action {
            verb: pb::action::Verb::from(action.verb).into(),
            target: Some(action.target.into()),
            object: if action.object.is_null() { String::new() } else { json(&action.object) },
            policy: Some(result.policy.clone().into()),
            rule: result.rule.clone(),
            applied: action.applied,
        }));
        results.push(result.into());
        findings.extend(diagnostics);
    }
    pb::GenerateResponse {
        state: state.into(),
        actions,
        results,
        records: records.map(|Records { status, events, reports }| pb::Records {
            status: json(&status),
            events: events.iter().map(json).collect(),
            reports: reports.iter().map(json).collect(),
        }),
        next_page_token: plan.next_page_token,
        diagnostics: convert::each(findings.into_iter().rev().take(MAX_DIAGNOSTICS)),
    }
}

fn json(value: &Value) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

impl From<Verb> for pb::action::Verb {
    fn from(verb: Verb) -> Self {
        match verb {
            Verb::Create => Self::Create,
            Verb::Update => Self::Update,
            Verb::Delete => Self::Delete,
            Verb::Keep => Self::Keep,
        }
    }
}

impl From<RuleResult> for pb::RuleResult {
    fn from(RuleResult { policy, rule, trigger, outcome, code, message, retryable, .. }: RuleResult) -> Self {
        let outcome = match outcome {
            Outcome::Pass => pb::rule_result::Outcome::Pass,
            Outcome::Skip => pb::rule_result::Outcome::Skip,
            Outcome::Error => pb::rule_result::Outcome::Error,
        };
        let [policy, trigger] =
            [policy, trigger.object].map(|object| (!object.kind.is_empty()).then(|| object.into()));
        Self { policy, rule, trigger, outcome: outcome.into(), message, retryable, code: code.into() }
    }
}

impl From<on_cluster::Error> for Status {
    fn from(error: on_cluster::Error) -> Self {
        match error {
            on_cluster::Error::Unavailable(message) => Self::unavailable(message),
            on_cluster::Error::PageToken(message) => Self::invalid_argument(message),
            on_cluster::Error::Panicked => super::workers::internal_error(),
        }
    }
}
