//! Processes the UpdateRequests of the server's namespace, each until it is deleted.
//!
//! They are watched by metadata and read when their turn comes: one that Kyverno made may hold a Secret.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Follower;
use super::jobs::{Tally, Unfinished};
use super::troubles::Subject;
use crate::cluster::generate::records::{self, Happening};
use crate::cluster::generate::summary::Summary;
use crate::cluster::generate::{Error, Records, policies, requests};
use crate::cluster::{self, Backoff, Detail, WatchEvent};
use crate::diagnostic::Diagnostic;
use crate::generate::{Cause, Failure, Instance, Live, UpdateRequest};

/// The API server gives up on a write after 34 s, so an admission that is not stored by now was denied.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(40);
const ADMISSION_POLLS: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(5));
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
const MAX_FAILURES: u64 = 12;

enum Next {
    Done,
    AwaitAdmission,
    Retry,
}

impl Follower {
    pub(super) async fn follow_requests(self: Arc<Self>) {
        let settings = self.settings();
        let mut events = settings.cluster.watch(&requests::collection(&settings.namespace), Detail::Metadata);
        while let Some(event) = events.next().await {
            match event {
                WatchEvent::Listed(request) | WatchEvent::Changed(request) => {
                    let name = request.metadata.name;
                    if request.metadata.deletion_timestamp.is_none() && self.requests.offer(&name, ()) {
                        self.spawn(self.clone().work_on(name));
                    }
                }
                WatchEvent::Failed(error) => {
                    let hint = if error.is_not_found() { "; install Kyverno's CRD for them" } else { "" };
                    let failure =
                        format!("cannot watch the UpdateRequests in {}: {error}{hint}", settings.namespace);
                    self.troubles.set_watch("requests", Some(failure));
                }
                WatchEvent::Synced | WatchEvent::Resumed => self.troubles.set_watch("requests", None),
                WatchEvent::Listing | WatchEvent::Deleted(_) => {}
            }
        }
    }

    async fn work_on(self: Arc<Self>, name: String) {
        let (mut polls, mut retries, mut first_miss) = (ADMISSION_POLLS, RETRIES, None);
        loop {
            let turn = self.requests.turns.acquire().await;
            self.requests.take(&name);
            let is_overdue = first_miss.is_some_and(|miss: Instant| miss.elapsed() > ADMISSION_PATIENCE);
            let next = Box::pin(self.process(&name, is_overdue)).await;
            drop(turn);
            // Its own status is news too, so news does not cut a pause short.
            match next {
                Ok(Next::Done) => {
                    self.troubles.set(Subject::Job(format!("request {name}")), None);
                    if self.requests.finish(&name) {
                        return;
                    }
                    (polls, retries, first_miss) = (ADMISSION_POLLS, RETRIES, None);
                }
                Ok(Next::AwaitAdmission) => {
                    first_miss.get_or_insert_with(Instant::now);
                    sleep(polls.pause()).await;
                }
                Ok(Next::Retry) => sleep(retries.pause()).await,
                Err(error) => {
                    let trouble =
                        Diagnostic::warning("generate-failed", format!("UpdateRequest {name}: {error}"));
                    self.troubles.set(Subject::Job(format!("request {name}")), Some(trouble));
                    sleep(retries.pause()).await;
                }
            }
        }
    }

    async fn process(self: &Arc<Self>, name: &str, is_overdue: bool) -> Result<Next, Error> {
        let settings = self.settings();
        let stored = settings.cluster.get(&requests::collection(&settings.namespace).name(name)).await?;
        let Some(stored) = stored.filter(UpdateRequest::is_for_generation) else { return Ok(Next::Done) };
        if matches!(stored["status"]["state"].as_str(), Some("Completed" | "Skip")) {
            return self.delete(&stored).await;
        }
        let request = match UpdateRequest::read(&stored) {
            Ok(request) => request,
            Err(reason) => {
                return self.give_up(&stored, &Instance::of(&stored), "PolicyError", &reason).await;
            }
        };
        let policy = self.policies().await.iter().find(|policy| policies::is_of(&request, policy)).cloned();
        let regarding = policy.map_or_else(
            || Instance::of(&stored),
            |it| Instance { object: it.reference.clone(), uid: it.uid.clone() },
        );
        let failures = stored["status"]["retryCount"].as_u64().unwrap_or(0);
        let (work, mut summary) =
            (Unfinished::all(Cause::UpdateRequest(request.into()).into()), Summary::default());
        let mut see = |steps, is_rerun: bool| {
            if !is_rerun {
                summary.extend(steps)
            }
        };
        let tally = match self.attempt(&work, failures == 0, &mut see).await {
            Err(Error::Panicked) => {
                return self.give_up(&stored, &regarding, "PolicyError", "planning panicked").await;
            }
            tally => tally?,
        };
        let Some(trouble) = tally.trouble() else {
            // Deleting says the same, but whoever watches the request learns what it made.
            self.set_status(&stored, records::status(&summary.into_plan(), true)).await?;
            return self.delete(&stored).await;
        };
        match (awaits_admission(&tally), tally.retryable && failures + 1 < MAX_FAILURES) {
            (true, _) if !is_overdue => Ok(Next::AwaitAdmission),
            (true, _) => {
                let reason = format!("{}; it was probably denied", trouble.message);
                self.give_up(&stored, &regarding, "PolicySkipped", &reason).await
            }
            (false, is_retried) => {
                let mut status = records::status(&summary.into_plan(), true);
                status["retryCount"] = json!(failures + 1);
                status["state"] = json!(if is_retried { "Pending" } else { "Failed" });
                self.set_status(&stored, status).await?;
                if !is_retried {
                    return self.give_up(&stored, &regarding, "PolicyError", &trouble.message).await;
                }
                self.troubles.set(Subject::Job(format!("request {name}")), Some(trouble));
                Ok(Next::Retry)
            }
        }
    }

    async fn set_status(&self, stored: &Value, status: Value) -> Result<(), Error> {
        let live = Live { resource_version: String::new(), ..Live::of(stored) };
        unless_outrun(requests::set_status(self.settings(), &Instance::of(stored), &live, status).await)
    }

    async fn delete(&self, stored: &Value) -> Result<Next, Error> {
        let (settings, request) = (self.settings(), Instance::of(stored));
        unless_outrun(settings.cluster.delete(&requests::place(settings, &request), &request.uid, "").await)?;
        Ok(Next::Done)
    }

    async fn give_up(
        &self,
        stored: &Value,
        regarding: &Instance,
        reason: &str,
        why: &str,
    ) -> Result<Next, Error> {
        let request = Instance::of(stored);
        let note = format!("gave up on UpdateRequest {}: {why}", request.object.name);
        tracing::info!("{}", note.escape_debug());
        let happening =
            Happening { regarding, related: Some(&request), reason, action: "None", note, occasion: "" };
        let records = Records { events: vec![happening.event(Timestamp::now())], ..Records::default() };
        self.generator.0.recorder.record(&self.generator.lookup()?, records).await;
        self.delete(stored).await
    }
}

fn awaits_admission(tally: &Tally) -> bool {
    tally.failed.iter().any(|step| step.result.code == Failure::NOT_STORED_YET)
}

/// Another sidecar may have finished the request first.
fn unless_outrun(outcome: Result<(), cluster::Error>) -> Result<(), Error> {
    outcome
        .or_else(|error| if error.is_not_found() || error.is_conflict() { Ok(()) } else { Err(error.into()) })
}
