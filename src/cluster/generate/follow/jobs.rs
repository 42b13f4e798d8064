//! Works on one cause, and again with backoff for as long as it may yet succeed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::Follower;
use super::lane::Lane;
use super::overlap::Running;
use super::troubles::Subject;
use crate::cluster::Backoff;
use crate::cluster::generate::run::Run;
use crate::cluster::generate::{Error, records};
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::generate::{Cause, Kind, Outcome, Step, Verb};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(600));
/// When more steps than this fail, the whole cause is planned again, and not each of them.
const MAX_FAILURES_KEPT: usize = 1000;
const MAX_ROUNDS: usize = 3;

/// How an attempt went.
#[derive(Default)]
pub struct Tally {
    pub wrote: bool,
    /// The first of the steps that failed, without their actions.
    pub failed: Vec<Step>,
    pub failures: usize,
    pub retryable: bool,
}

/// What is left of a cause after an attempt.
pub struct Unfinished {
    cause: Arc<Cause>,
    /// None for all of it.
    steps: Option<Vec<Step>>,
}

impl Unfinished {
    pub fn all(cause: Arc<Cause>) -> Self {
        Self { cause, steps: None }
    }
}

impl Follower {
    /// Plans and writes `work`, and shows each batch to `see`. Failures are recorded only if `is_first`, so
    /// that retries add none.
    pub(super) async fn attempt(
        self: &Arc<Self>,
        work: &Unfinished,
        is_first: bool,
        see: &mut (dyn FnMut(Vec<Step>, bool) + Send),
    ) -> Result<Tally, Error> {
        let running = self.overlaps.enter(&work.cause);
        let mut tally = self.round(work, &running, is_first, &mut |steps| see(steps, false)).await?;
        let wrote = tally.wrote;
        for _ in 1..MAX_ROUNDS {
            if !(running.was_disturbed() && tally.wrote) {
                break;
            }
            tally = self.round(work, &running, false, &mut |steps| see(steps, true)).await?;
        }
        Ok(Tally { wrote, ..tally })
    }

    async fn round(
        self: &Arc<Self>,
        work: &Unfinished,
        running: &Running,
        records_failures: bool,
        see: &mut (dyn FnMut(Vec<Step>) + Send),
    ) -> Result<Tally, Error> {
        let mut run =
            Run::writing(&self.generator, self.policies().await, work.cause.clone(), self.adopt).await?;
        run.generated_kinds = self.generated.kinds();
        let mut batches = match &work.steps {
            None => run.batches(),
            Some(steps) => {
                let fresh = run.again(steps.clone()).await?.into_iter().filter_map(|(_, fresh)| fresh);
                stream::iter([Ok(fresh.collect())]).boxed()
            }
        };
        let mut tally = Tally::default();
        while let Some(steps) = batches.try_next().await?.filter(|_| !running.is_superseded()) {
            let written =
                steps.iter().flat_map(|step| &step.actions).filter(|action| action.verb != Verb::Delete);
            for kind in BTreeSet::from_iter(written.map(|action| Kind::of(&action.target))) {
                self.watch_kind(&run.lookup, &kind).await;
            }
            let steps = run.carry_out(steps).await?;
            for step in &steps {
                let wrote = step.actions.iter().any(|action| action.applied);
                if wrote || (records_failures && records::is_notable(step)) {
                    self.backlog.push(step);
                }
                tally.count(step, wrote);
            }
            see(steps);
        }
        Ok(tally)
    }

    /// Starts a worker for `key` unless it has one. `run` does what was offered, or else what was left.
    pub(super) fn offer<V: Send + 'static>(
        self: &Arc<Self>,
        lane: fn(&Self) -> &Lane<ObjectRef, V>,
        key: ObjectRef,
        value: V,
        run: Job<V>,
    ) {
        if !lane(self).offer(&key, value) {
            return;
        }
        let follower = self.clone();
        self.spawn(async move {
            let (lane, mut left, mut backoff) = (lane(&follower), None, RETRIES);
            loop {
                let turn = lane.turns.acquire().await;
                let offered = lane.take(&key);
                if offered.is_some() {
                    backoff.reset();
                }
                let calm;
                (left, calm) = run(&follower, &key, offered, left).await;
                drop(turn);
                if !calm.is_zero() {
                    tokio::time::sleep(calm).await;
                }
                match left {
                    Some(_) => lane.rest(&key, backoff.pause()).await,
                    None if lane.finish(&key) => return,
                    None => {}
                }
            }
        });
    }

    /// Attempts `work` and reports how it went under `subject`. Gives what to try again, and whether it wrote.
    pub(super) async fn settle(
        self: &Arc<Self>,
        subject: String,
        work: Unfinished,
        is_first: bool,
    ) -> (Option<Unfinished>, bool) {
        let subject = Subject::Job(subject);
        let tally = match self.attempt(&work, is_first, &mut |_, _| {}).await {
            Ok(tally) => tally,
            Err(error) => {
                self.troubles.set(subject, Some(Diagnostic::warning("generate-failed", error.to_string())));
                return (matches!(error, Error::Unavailable(_)).then_some(work), false);
            }
        };
        self.troubles.set(subject, tally.trouble());
        let is_each_known = tally.failures <= MAX_FAILURES_KEPT
            && tally.failed.iter().all(|step| !step.result.trigger.object.kind.is_empty());
        let steps = (is_each_known && matches!(*work.cause, Cause::Policy { new: Some(_), .. }))
            .then_some(tally.failed);
        (tally.retryable.then_some(Unfinished { cause: work.cause, steps }), tally.wrote)
    }
}

/// Gives what is left to retry, and how long to ignore even new offers.
pub type Job<V> = for<'a> fn(
    &'a Arc<Follower>,
    &'a ObjectRef,
    Option<V>,
    Option<Unfinished>,
) -> BoxFuture<'a, (Option<Unfinished>, Duration)>;

/// The job of a source.
pub fn spread<'a>(
    follower: &'a Arc<Follower>,
    source: &'a ObjectRef,
    offered: Option<Arc<Cause>>,
    left: Option<Unfinished>,
) -> BoxFuture<'a, (Option<Unfinished>, Duration)> {
    async move {
        let is_first = offered.is_some();
        let Some(work) = offered.map(Unfinished::all).or(left) else { return (None, Duration::ZERO) };
        (follower.settle(format!("source {source}"), work, is_first).await.0, Duration::ZERO)
    }
    .boxed()
}

impl Tally {
    fn count(&mut self, step: &Step, wrote: bool) {
        self.wrote |= wrote;
        if step.result.outcome == Outcome::Error {
            self.failures += 1;
            self.retryable |= step.result.retryable;
            if self.failed.len() < MAX_FAILURES_KEPT {
                self.failed.push(Step { result: step.result.clone(), ..Step::default() });
            }
        }
    }

    /// The first failure, and how many others there are.
    pub fn trouble(&self) -> Option<Diagnostic> {
        let first = &self.failed.iter().min_by_key(|step| (&step.result.rule, &step.result.trigger))?.result;
        let others =
            if self.failures > 1 { format!(" (and {} more)", self.failures - 1) } else { String::new() };
        let message = format!("{}: {}{others}", records::subject(first), first.message);
        Some(Diagnostic::warning("generate-failed", message).about(first.policy.clone()))
    }
}
