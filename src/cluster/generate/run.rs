//! One cause, from its plan to its writes. The next batch is planned while this one is written.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::write::CONCURRENT_WRITES;
use super::{Error, Generator, Policies};
use crate::caller::Caller;
use crate::cluster::reads::lookup::Lookup;
use crate::cluster::reads::{ClusterReads, SystemWorld};
use crate::generate::{Cause, Failure, Kind, Options, Outcome, Planner, Step, Verb};

/// How often a step that loses a race is planned again.
const MAX_REPLANS: usize = 5;

/// Dropping it stops its planning.
pub struct Run {
    pub cause: Arc<Cause>,
    pub lookup: Lookup,
    /// See [`ClusterReads::generated_kinds`].
    pub generated_kinds: Option<Vec<Kind>>,
    generator: Generator,
    policies: Policies,
    adopt: bool,
    writes: bool,
    cancellation: DropGuard,
    caller: Caller,
}

impl Run {
    pub fn reading(
        generator: &Generator,
        policies: Policies,
        cause: impl Into<Arc<Cause>>,
        adopt: bool,
    ) -> Result<Self, Error> {
        Ok(Self {
            cause: cause.into(),
            lookup: generator.lookup()?,
            generated_kinds: None,
            generator: generator.clone(),
            policies,
            adopt,
            writes: false,
            cancellation: CancellationToken::new().drop_guard(),
            caller: Caller::default(),
        })
    }

    pub async fn writing(
        generator: &Generator,
        policies: Policies,
        cause: impl Into<Arc<Cause>>,
        adopt: bool,
    ) -> Result<Self, Error> {
        generator.learn_own_user().await;
        Ok(Self { writes: true, ..Self::reading(generator, policies, cause, adopt)? })
    }

    /// Starts `work` at once, on a thread of its own and with reads that remember nothing.
    pub fn planning<T, W>(&self, work: W) -> impl Future<Output = Result<T, Error>> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce(&Planner<'_>, &Cause) -> T + Send + 'static,
    {
        let (Lookup { cluster, catalog }, shared) = (self.lookup.clone(), &self.generator.0);
        let world = SystemWorld::allowing(&shared.settings.allowed_hosts);
        let mut reads =
            ClusterReads::new(cluster, catalog.clone(), Handle::current(), &shared.settings.allowed_hosts);
        reads.generated_kinds.clone_from(&self.generated_kinds);
        reads.cancellation = self.cancellation.token().clone();
        let own_user = shared.own_user.get().cloned().unwrap_or_default();
        let options = Options { adopt: self.adopt, verify_stored: self.writes, own_user };
        let (policies, cause) = (self.policies.clone(), self.cause.clone());
        let thread = tokio::task::spawn_blocking(self.caller.asks(move || {
            let planner = Planner {
                policies: &policies,
                exceptions: &[],
                catalog: &catalog,
                reads: &reads,
                world: &world,
                options,
            };
            work(&planner, &cause)
        }));
        thread.map(|outcome| outcome.map_err(|_| Error::Panicked))
    }

    pub fn batches(&self) -> BoxStream<'static, Result<Vec<Step>, Error>> {
        let (sender, receiver) = mpsc::channel(1);
        let planned = self.planning(move |planner, cause| {
            let mut hand_over =
                |steps| sender.blocking_send(steps).map_or(ControlFlow::Break(()), ControlFlow::Continue);
            planner.stream(cause, &mut hand_over);
        });
        let failure = planned.into_stream().filter_map(|outcome| std::future::ready(outcome.err().map(Err)));
        ReceiverStream::new(receiver).map(Ok).chain(failure).boxed()
    }

    /// Each step as it would be planned now; None where nothing is left to do.
    pub async fn again(&self, steps: Vec<Step>) -> Result<Vec<(Step, Option<Step>)>, Error> {
        let replanned = steps.into_iter().map(|step| {
            self.planning(move |planner, cause| {
                let fresh = planner.again(cause, &step);
                (step, fresh)
            })
        });
        stream::iter(replanned).boxed().buffered(CONCURRENT_WRITES).try_collect().await
    }

    /// Writes, and gives the steps back with what was applied and what was refused.
    pub async fn carry_out(&self, mut steps: Vec<Step>) -> Result<Vec<Step>, Error> {
        let mut done = Vec::with_capacity(steps.len());
        for replans in 0.. {
            let conflicts = self.generator.0.writer.write(&self.lookup, &mut steps).await;
            let mut outrun = Vec::new();
            for (mut step, conflict) in std::mem::take(&mut steps).into_iter().zip(conflicts) {
                match conflict {
                    Some(_) if replans < MAX_REPLANS => outrun.push(step),
                    Some(reason) => {
                        step.result.fail(Failure::retryable("write-conflict", reason));
                        done.push(step);
                    }
                    None => done.push(step),
                }
            }
            if outrun.is_empty() {
                break;
            }
            steps =
                self.again(outrun).await?.into_iter().map(|(old, fresh)| carry_over(old, fresh)).collect();
        }
        if done.iter().any(|step| step.result.code == "unknown-kind") {
            // The caller's next try must not meet the same catalog.
            _ = self.generator.0.settings.catalogs.refresh_after_miss().await;
        }
        Ok(done)
    }
}

/// The fresh plan of a step, with the writes of the old one that did succeed.
fn carry_over(mut old: Step, fresh: Option<Step>) -> Step {
    old.actions.retain(|action| action.applied);
    let Some(mut fresh) = fresh else {
        if old.actions.is_empty() && old.result.outcome == Outcome::Pass {
            (old.result.outcome, old.result.message) = (Outcome::Skip, "nothing is left to do".into());
        }
        return old;
    };
    fresh.actions.retain(|action| {
        action.verb != Verb::Keep || old.actions.iter().all(|done| done.target != action.target)
    });
    old.actions.append(&mut fresh.actions);
    Step { actions: old.actions, ..fresh }
}
