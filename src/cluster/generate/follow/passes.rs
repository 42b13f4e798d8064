//! Passes over all that a policy generates: when it changes, at start, and hourly.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::sleep;

use super::Follower;
use super::jobs::Unfinished;
use super::sources::SourceWatches;
use super::troubles::Subject;
use crate::cluster::Backoff;
use crate::cluster::generate::Error;
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::generate::{Cause, Policy, ReadError};

const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

impl Follower {
    pub(super) async fn follow_policies(self: Arc<Self>) {
        self.policies().await;
        self.spawn(self.clone().sweep_for_ever());
        let (mut snapshots, mut catalogs) = (self.policies.clone(), self.settings().catalogs.subscribe());
        let (mut known, mut sources) = (BTreeMap::<ObjectRef, Arc<Policy>>::new(), SourceWatches::default());
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            self.troubles
                .set_watch("policies", (!snapshot.failures.is_empty()).then(|| snapshot.failures.join("; ")));
            if let Some(policies) = snapshot.policies {
                // Sources are watched before a pass reads them.
                sources.follow(&self, &policies).await;
                let current =
                    policies.iter().map(|policy| (policy.reference.clone(), policy.clone())).collect();
                let mut before = std::mem::replace(&mut known, current);
                for (reference, policy) in &known {
                    let old = before.remove(reference);
                    if old.as_ref().is_none_or(|old| !Arc::ptr_eq(old, policy)) {
                        self.policy_changed(reference.clone(), old);
                    }
                }
                if !before.is_empty() {
                    self.generated.drop_failing(&self.troubles);
                }
                before.into_iter().for_each(|(reference, old)| self.policy_changed(reference, Some(old)));
            }
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                Ok(()) = catalogs.changed() => {}
                else => return,
            }
        }
    }

    fn policy_changed(self: &Arc<Self>, policy: ObjectRef, old: Option<Arc<Policy>>) {
        self.overlaps.disturb(Some(&policy));
        self.offer(|follower| &follower.passes, policy, old, pass);
    }

    /// For when changes may have gone unseen.
    pub(super) async fn pass_over_all(self: &Arc<Self>) {
        for policy in self.policies().await.iter() {
            self.offer(|follower| &follower.passes, policy.reference.clone(), None, pass);
        }
    }

    async fn sweep_for_ever(self: Arc<Self>) {
        // At start each policy is new, and has its pass for that reason.
        for is_first in (0_u64..).map(|count| count == 0) {
            let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
            while let Err(error) = self.sweep().await {
                self.troubles.set_watch("sweep", Some(format!("cannot look for generated objects: {error}")));
                sleep(backoff.pause()).await;
            }
            self.troubles.set_watch("sweep", None);
            if !is_first {
                self.troubles.clear_jobs();
                self.pass_over_all().await;
            }
            sleep(SWEEP_INTERVAL).await;
        }
    }

    /// The cause for a policy's pass. Only a live read shows that a policy is gone.
    async fn pass_cause(
        self: &Arc<Self>,
        policy: &ObjectRef,
        old: Option<Arc<Policy>>,
    ) -> Result<Option<Cause>, Error> {
        self.generated.first_sweep().await;
        let lookup = self.generator.lookup()?;
        let new = match lookup.get(policy).await {
            Err(ReadError::Unserved(_)) => return Ok(None),
            live => live?.and_then(|live| Policy::from_value(&live)),
        };
        let rules = new.iter().flat_map(|policy| &policy.rules).filter(|rule| rule.synchronize);
        for kind in Vec::from_iter(rules.filter_map(|rule| rule.target_kinds(&lookup.catalog)).flatten()) {
            self.watch_kind(&lookup, &kind).await;
        }
        Ok((old.is_some() || new.is_some()).then_some(Cause::Policy { old, new }))
    }
}

fn pass<'a>(
    follower: &'a Arc<Follower>,
    policy: &'a ObjectRef,
    offered: Option<Option<Arc<Policy>>>,
    left: Option<Unfinished>,
) -> BoxFuture<'a, (Option<Unfinished>, Duration)> {
    async move {
        let (subject, is_first) = (format!("policy {policy}"), offered.is_some());
        let work = match offered {
            None => left,
            Some(old) => {
                let mut backoff = Backoff::default();
                loop {
                    match follower.pass_cause(policy, old.clone()).await {
                        Ok(cause) => break cause.map(|cause| Unfinished::all(cause.into())),
                        Err(error) => {
                            let trouble = Diagnostic::warning("generate-failed", error.to_string())
                                .about(policy.clone());
                            follower.troubles.set(Subject::Job(subject.clone()), Some(trouble));
                            sleep(backoff.pause()).await;
                        }
                    }
                }
            }
        };
        let Some(work) = work else {
            // The policy came and went before its turn, and a request may have served it meanwhile.
            follower.generated.look_for_orphans();
            follower.troubles.set(Subject::Job(subject), None);
            return (None, Duration::ZERO);
        };
        (follower.settle(subject, work, is_first).await.0, Duration::ZERO)
    }
    .boxed()
}
