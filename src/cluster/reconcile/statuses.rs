//! Writes the policies' statuses in the background, a few at a time, and only where they differ.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use http::Method;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep_until};

use super::policies::Stored;
use super::status;
use crate::cluster::{Backoff, Cluster, Error, FIELD_MANAGER, Fight, Request};
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::policy::{Policy, defaults};

const CONCURRENT_WRITES: usize = 4;
/// Each policy retries alone, so a thousand that are refused must soon slow down.
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));

/// What one policy's status should say.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub stored: Arc<Stored>,
    /// Equal for versions of the policy that differ only in what no verdict depends on.
    pub essence: u64,
    /// Why the policy is not ready.
    pub fault: Option<String>,
}

impl Verdict {
    fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.stored, &other.stored) && self.fault == other.fault
    }
}

pub struct Statuses {
    cluster: Cluster,
    entries: HashMap<ObjectRef, Entry>,
    /// In the order in which they are due. An entry is here exactly if its `due` is set.
    queue: BTreeSet<(Instant, ObjectRef)>,
    running: JoinSet<(ObjectRef, Verdict, Result<Outcome, Error>)>,
    failures: BTreeMap<ObjectRef, Error>,
    fought_over: BTreeSet<ObjectRef>,
}

struct Entry {
    verdict: Verdict,
    due: Option<Instant>,
    is_running: bool,
    /// The last write, and the resource version that it produced.
    written: Option<(u64, Option<String>, String)>,
    backoff: Backoff,
    fight: Fight,
}

enum Outcome {
    /// The status is right, or the policy has changed or gone and the watch will say so.
    Nothing,
    Written {
        resource_version: String,
    },
    Deferred,
}

impl Entry {
    /// The resource version at which `verdict` was last written, if it was the last to be.
    fn written_at(&self, verdict: &Verdict) -> Option<&str> {
        let (essence, fault, resource_version) = self.written.as_ref()?;
        (*essence == verdict.essence && *fault == verdict.fault).then_some(resource_version)
    }
}

impl Statuses {
    pub fn new(cluster: Cluster) -> Self {
        let (entries, queue, running, failures, fought_over) = Default::default();
        Self { cluster, entries, queue, running, failures, fought_over }
    }

    pub fn set(&mut self, policy: &ObjectRef, verdict: Verdict) {
        match self.entries.get_mut(policy) {
            Some(entry) if entry.verdict.is_same(&verdict) => return,
            Some(entry) => entry.verdict = verdict,
            None => {
                let (due, is_running, written, fight) = Default::default();
                self.entries.insert(
                    policy.clone(),
                    Entry { verdict, due, is_running, written, backoff: RETRIES, fight },
                );
            }
        }
        self.schedule(policy, Instant::now());
    }

    pub fn remove(&mut self, policy: &ObjectRef) {
        if let Some(due) = self.entries.remove(policy).and_then(|entry| entry.due) {
            self.queue.remove(&(due, policy.clone()));
        }
        self.failures.remove(policy);
        self.fought_over.remove(policy);
    }

    /// Makes `policy` due by `due` at the latest.
    fn schedule(&mut self, policy: &ObjectRef, due: Instant) {
        let Some(entry) = self.entries.get_mut(policy).filter(|entry| !entry.is_running) else { return };
        if let Some(before) = entry.due {
            self.queue.remove(&(before, policy.clone()));
        }
        let due = *entry.due.insert(entry.due.map_or(due, |before| before.min(due)));
        self.queue.insert((due, policy.clone()));
    }

    /// Starts what is due, if `may_start`, and returns when anything has happened. Safe to cancel.
    pub async fn advance(&mut self, may_start: bool) {
        let has_room = |this: &Self| may_start && this.running.len() < CONCURRENT_WRITES;
        while has_room(self) && self.queue.first().is_some_and(|(due, _)| *due <= Instant::now()) {
            if let Some((_, policy)) = self.queue.pop_first() {
                self.start(policy);
            }
        }
        let next = self.queue.first().map(|(due, _)| *due).filter(|_| has_room(self));
        tokio::select! {
            Some(Ok((policy, verdict, outcome))) = self.running.join_next() => self.finish(&policy, verdict, outcome),
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            else => std::future::pending().await,
        }
    }

    fn start(&mut self, policy: ObjectRef) {
        let Some(entry) = self.entries.get_mut(&policy) else { return };
        entry.due = None;
        let verdict = entry.verdict.clone();
        let written_at = entry.written_at(&verdict);
        if written_at == Some(&verdict.stored.object.metadata.resource_version) {
            return;
        }
        let may_write = written_at.is_none() || entry.fight.paused_until().is_none();
        entry.is_running = true;
        let work = bring_in_step(self.cluster.clone(), verdict.clone(), may_write);
        self.running.spawn(work.map(|outcome| (policy, verdict, outcome)));
    }

    fn finish(&mut self, policy: &ObjectRef, verdict: Verdict, outcome: Result<Outcome, Error>) {
        let Some(entry) = self.entries.get_mut(policy) else { return };
        entry.is_running = false;
        let is_outdated = !entry.verdict.is_same(&verdict);
        self.failures.remove(policy);
        let again = match outcome {
            Err(error) => {
                let pause = entry.backoff.pause().max(error.retry_after().unwrap_or_default());
                self.failures.insert(policy.clone(), error);
                Some(Instant::now() + pause)
            }
            Ok(Outcome::Deferred) => Some(entry.fight.paused_until().unwrap_or_else(Instant::now)),
            Ok(Outcome::Written { resource_version }) => {
                let has_changed = resource_version != verdict.stored.object.metadata.resource_version;
                if has_changed && entry.written_at(&verdict).is_some() {
                    entry.fight.restored();
                }
                if entry.fight.is_on() {
                    self.fought_over.insert(policy.clone());
                }
                entry.written = Some((verdict.essence, verdict.fault, resource_version));
                entry.backoff.reset();
                None
            }
            Ok(Outcome::Nothing) => None,
        };
        if let Some(due) = is_outdated.then(Instant::now).or(again) {
            self.schedule(policy, due);
        }
    }

    /// One example of each trouble, as a missing right fails every policy alike.
    pub fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        let failure = self.failures.first_key_value().map(|(policy, error)| {
            let message = format!("cannot write its status, and will try again: {error}");
            Diagnostic::error("status-not-written", message).about(policy.clone())
        });
        let is_on = |policy: &&ObjectRef| self.entries.get(policy).is_some_and(|entry| entry.fight.is_on());
        let fight = self.fought_over.iter().find(is_on).map(|policy| {
            let message = "someone keeps undoing its status, so it is restored ever less often";
            Diagnostic::error("write-fight", message).about(policy.clone())
        });
        failure.into_iter().chain(fight)
    }
}

async fn bring_in_step(cluster: Cluster, verdict: Verdict, may_write: bool) -> Result<Outcome, Error> {
    let outcome = match write(&cluster, &verdict, true, may_write).await {
        // Derived rules triple a policy's size, and an older CRD may refuse them. Readiness matters more.
        Err(error) if matches!(error.code(), Some(413 | 422 | 500)) => {
            write(&cluster, &verdict, false, true).await
        }
        outcome => outcome,
    };
    outcome.or_else(|error| {
        if error.is_conflict() || error.is_not_found() { Ok(Outcome::Nothing) } else { Err(error) }
    })
}

async fn write(
    cluster: &Cluster,
    verdict: &Verdict,
    with_autogen: bool,
    may_write: bool,
) -> Result<Outcome, Error> {
    let computing = spawn_blocking({
        let verdict = verdict.clone();
        move || patch(&verdict, with_autogen)
    });
    let Some(patch) = computing.await.map_err(|panic| Error::Invalid(panic.to_string()))?? else {
        return Ok(Outcome::Nothing);
    };
    if !may_write {
        return Ok(Outcome::Deferred);
    }
    let target = verdict.stored.target.clone().subresource("status").with("fieldManager", FIELD_MANAGER);
    let request = Request::new(Method::PATCH, target.url()?).body("application/json-patch+json", patch);
    let resource_version = cluster.send(&request).await?.metadata()?.resource_version;
    Ok(Outcome::Written { resource_version })
}

/// A JSON Patch, because a merge would keep the derived rules that the policy has dropped.
fn patch(verdict: &Verdict, with_autogen: bool) -> Result<Option<String>, Error> {
    let object = &verdict.stored.object;
    let (policy, stored) = read(&object.json).or_else(|_| read(&without_spec(&object.json)?))?;
    let with_autogen = with_autogen && defaults::check_size(&policy, &object.json).is_ok();
    let autogen = if with_autogen { defaults::autogen(&policy, &stored) } else { json!({}) };
    let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let status = status::desired(&policy, &stored, autogen, verdict.fault.as_deref(), &now);
    Ok((status != stored["status"]).then(|| {
        let version = &object.metadata.resource_version;
        let precondition = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version});
        json!([precondition, {"op": "add", "path": "/status", "value": status}]).to_string()
    }))
}

fn read(json: &str) -> Result<(Policy, Value), Error> {
    let stored = serde_json::from_str(json)?;
    Ok((Policy::read(json).map_err(|error| Error::Unreadable(error.to_string()))?, stored))
}

/// A policy whose spec is nested too deeply to read can still be told so.
fn without_spec(json: &str) -> Result<String, Error> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
    fields.remove("spec");
    Ok(serde_json::to_string(&fields)?)
}
