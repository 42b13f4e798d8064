//! Watches generated objects, by metadata and by their label, and repairs what others change.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Follower;
use super::jobs::Unfinished;
use super::troubles::{Subject, Troubles};
use crate::cluster::generate::records::Happening;
use crate::cluster::generate::{Error, Records};
use crate::cluster::reads::lookup::{self, CONCURRENT_READS, Lookup};
use crate::cluster::{Detail, Fight, Object, Target, WatchEvent};
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::generate::{Cause, Generated, Instance, Kind, Live, Policy, ReadError, label};

/// How long work waits for a new watch's list.
pub const LIST_PATIENCE: Duration = Duration::from_secs(10);

/// How often a fight is checked for having ended.
const FIGHT_CHECKS: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Listing,
    Working,
    Failing,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Sweep {
    #[default]
    Pending,
    Partial,
    Whole,
}

#[derive(Default)]
pub struct GeneratedWatches {
    watches: Mutex<HashMap<Kind, Watch>>,
    sweep: watch::Sender<Sweep>,
    /// The objects that were lately repaired.
    fights: Mutex<HashMap<ObjectRef, Fight>>,
}

struct Watch {
    health: watch::Receiver<Health>,

    orphans: watch::Sender<()>,
    _task: AbortOnDropHandle<Option<()>>,
}

impl GeneratedWatches {
    /// The kinds that hold generated objects, once a sweep has looked at them all.
    pub fn kinds(&self) -> Option<Vec<Kind>> {
        (*self.sweep.borrow() == Sweep::Whole).then(|| self.watches.lock().keys().cloned().collect())
    }

    pub async fn first_sweep(&self) {
        _ = self.sweep.subscribe().wait_for(|sweep| *sweep != Sweep::Pending).await;
    }

    /// Has the objects repaired whose policy or rule is unknown.
    pub fn look_for_orphans(&self) {
        self.watches.lock().values().for_each(|watch| watch.orphans.send_replace(()));
    }

    /// A kind that is still wanted is watched again at its next write, and after the next sweep.
    pub fn drop_failing(&self, troubles: &Troubles) {
        for (kind, _) in self.watches.lock().extract_if(|_, watch| *watch.health.borrow() == Health::Failing)
        {
            troubles.set_watch(&format!("{kind:?}"), None);
        }
    }
}

impl Follower {
    /// Returns once the kind's generated objects are listed, or cannot be.
    pub(super) async fn watch_kind(self: &Arc<Self>, lookup: &Lookup, kind: &Kind) {
        let Ok(resource) = lookup.resource(kind) else { return };
        let same = lookup.catalog.equivalents(resource).into_iter();
        let resource = same
            .filter(|_| !resource.preferred)
            .find(|it| it.preferred && it.group == resource.group)
            .unwrap_or(resource);
        if !resource.allows("watch") {
            return;
        }
        let kind = Kind::new(resource.api_version(), &resource.kind);
        let start = || {
            let ((health, listed), (orphans, asked)) = (watch::channel(Health::Listing), watch::channel(()));
            let collection = Target::of(resource).with("labelSelector", label::POLICY_NAME);
            let watcher = Watcher {
                follower: self.clone(),
                kind: kind.clone(),
                known: HashMap::new(),
                hasher: RandomState::new(),
            };
            let task = tokio::spawn(
                self.stop.clone().run_until_cancelled_owned(watcher.run(collection, health, asked)),
            );
            Watch { health: listed, orphans, _task: AbortOnDropHandle::new(task) }
        };
        let mut health =
            self.generated.watches.lock().entry(kind.clone()).or_insert_with(start).health.clone();
        _ = timeout(LIST_PATIENCE, health.wait_for(|health| *health != Health::Listing)).await;
    }

    /// Watches every kind that holds a generated object, among those that may be listed.
    pub(super) async fn sweep(self: &Arc<Self>) -> Result<(), Error> {
        let lookup = &self.generator.lookup()?;
        self.generated.drop_failing(&self.troubles);
        self.generated.look_for_orphans();
        let looks = lookup.generable_kinds().into_iter().map(|kind| async move {
            let any =
                lookup.collection(&kind, "")?.with("labelSelector", label::POLICY_NAME).with("limit", "1");
            let mut found = lookup
                .cluster
                .pages(&any, Detail::Metadata)
                .try_filter(|page| std::future::ready(!page.objects.is_empty()));
            match found.try_next().await {
                Ok(Some(_)) => self.watch_kind(lookup, &kind).await,
                Err(error) if error.is_transient() => return Err(ReadError::from(error)),
                Ok(None) | Err(_) => {}
            }
            Ok(())
        });
        let outcomes: Vec<_> = stream::iter(looks).boxed().buffer_unordered(CONCURRENT_READS).collect().await;
        let failure = outcomes.into_iter().find_map(Result::err);
        self.generated.sweep.send_replace(if failure.is_some() { Sweep::Partial } else { Sweep::Whole });
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    fn repair(self: &Arc<Self>, object: Generated) {
        self.offer(
            |follower| &follower.repairs,
            object.target.clone(),
            Cause::Generated(object.into()).into(),
            repair,
        );
    }

    /// Counts a repair of `target`, and says how long to leave it alone.
    fn back_off(self: &Arc<Self>, target: &ObjectRef) -> Duration {
        let mut fights = self.generated.fights.lock();
        let fight = fights.entry(target.clone()).or_insert_with(|| {
            self.spawn(self.clone().await_peace(target.clone()));
            Fight::default()
        });
        let was_on = fight.is_on();
        fight.restored();
        if fight.is_on() && !was_on {
            self.spawn(self.clone().announce_fight(target.clone()));
        }
        fight.paused_until().map_or(Duration::ZERO, |until| until - Instant::now())
    }

    async fn announce_fight(self: Arc<Self>, target: ObjectRef) {
        let note =
            format!("something keeps undoing the writes to {target}, so it is repaired less and less often");
        let trouble = Diagnostic::warning("write-fight", &note).about(target.clone());
        self.troubles.set(Subject::Job(format!("fight {target}")), Some(trouble));
        let Ok(lookup) = self.generator.lookup() else { return };
        let live = lookup.get(&target).await.ok().flatten();
        let regarding =
            &live.map_or(Instance { object: target, uid: String::new() }, |live| Instance::of(&live));
        let happening =
            Happening { regarding, related: None, reason: "PolicyError", action: "None", note, occasion: "" };
        let records = Records { events: vec![happening.event(Timestamp::now())], ..Records::default() };
        self.generator.0.recorder.record(&lookup, records).await;
    }

    async fn await_peace(self: Arc<Self>, target: ObjectRef) {
        loop {
            sleep(FIGHT_CHECKS).await;
            let mut fights = self.generated.fights.lock();
            if fights.get(&target).is_none_or(|fight| !fight.is_on()) {
                fights.remove(&target);
                return self.troubles.set(Subject::Job(format!("fight {target}")), None);
            }
        }
    }
}

fn repair<'a>(
    follower: &'a Arc<Follower>,
    target: &'a ObjectRef,
    offered: Option<Arc<Cause>>,
    left: Option<Unfinished>,
) -> BoxFuture<'a, (Option<Unfinished>, Duration)> {
    async move {
        // What is left saw the labels from before the first change.
        let is_first = left.is_none();
        let Some(work) = left.or(offered.map(Unfinished::all)) else { return (None, Duration::ZERO) };
        let (left, wrote) = follower.settle(format!("object {target}"), work, is_first).await;
        (left, if wrote { follower.back_off(target) } else { Duration::ZERO })
    }
    .boxed()
}

struct Watcher {
    follower: Arc<Follower>,
    kind: Kind,
    /// Each object by its uid, as it was before its next change, with the digest of [`Watcher::revision`].
    known: HashMap<Box<str>, (Box<Generated>, Option<u64>)>,
    hasher: RandomState,
}

impl Watcher {
    async fn run(
        mut self,
        collection: Target,
        health: watch::Sender<Health>,
        mut orphans: watch::Receiver<()>,
    ) {
        let (follower, name) = (self.follower.clone(), format!("{:?}", self.kind));
        let mut events = follower.settings().cluster.watch(&collection, Detail::Metadata);
        let mut unlisted = HashMap::new();
        loop {
            let event = tokio::select! {
                Some(event) = events.next() => event,
                Ok(()) = orphans.changed() => {
                    self.repair_orphans().await;
                    continue;
                }
                else => return,
            };
            match event {
                WatchEvent::Listing => unlisted.extend(self.known.drain()),
                WatchEvent::Listed(object) => {
                    unlisted.remove(object.metadata.uid.as_str());
                    self.remember(&object);
                }
                WatchEvent::Changed(object) => self.changed(&object, false).await,
                WatchEvent::Deleted(object) => self.changed(&object, true).await,
                WatchEvent::Synced => {
                    follower.troubles.set_watch(&name, None);
                    std::mem::take(&mut unlisted).into_values().for_each(|(gone, _)| follower.repair(*gone));
                    self.repair_orphans().await;
                    if health.send_replace(Health::Working) != Health::Listing {
                        follower.pass_over_all().await;
                    }
                }
                WatchEvent::Resumed => {
                    health.send_replace(Health::Working);
                    follower.troubles.set_watch(&name, None);
                }
                WatchEvent::Failed(error) => {
                    health.send_replace(Health::Failing);
                    // The objects of a kind that is no longer served are gone with it.
                    let failure = format!("cannot watch each generated {}: {error}", self.kind.kind);
                    follower.troubles.set_watch(&name, (!error.is_not_found()).then_some(failure));
                }
            }
        }
    }

    /// Gives what was known of the object before.
    fn remember(&mut self, object: &Object) -> Option<(Box<Generated>, Option<u64>)> {
        let uid = object.metadata.uid.as_str();
        match lookup::generated(&self.kind, &object.metadata) {
            Some(generated) => self.known.insert(uid.into(), (generated.into(), self.revision(object))),
            None => self.known.remove(uid),
        }
    }

    /// Stays the same while only the status changes. None for a kind that counts no generations.
    fn revision(&self, object: &Object) -> Option<u64> {
        let whole: Value = (object.metadata.generation > 0).then(|| object.value().ok())??;
        let metadata = ["generation", "labels", "annotations", "finalizers", "ownerReferences"]
            .map(|it| &whole["metadata"][it]);
        Some(self.hasher.hash_one(metadata))
    }

    async fn changed(&mut self, object: &Object, deleted: bool) {
        let uid = object.metadata.uid.as_str();
        let before = if deleted { self.known.remove(uid) } else { self.remember(object) };
        let now = self.known.get(uid);
        if before.as_ref().zip(now).is_some_and(|((_, before), (_, now))| before.is_some() && before == now) {
            return;
        }
        let Some(generated) =
            before.map(|(before, _)| *before).or_else(|| now.map(|(now, _)| (**now).clone()))
        else {
            return;
        };
        let live = Live { uid: uid.to_owned(), resource_version: object.metadata.resource_version.clone() };
        let is_synchronized = synchronizes(&self.follower.policies().await, &generated);
        if is_synchronized != Some(false)
            && !self.follower.generator.0.writer.ledger.made(&generated.target, &live, deleted).await
        {
            self.follower.repair(generated);
        }
    }

    async fn repair_orphans(&self) {
        let policies = self.follower.policies().await;
        for (object, _) in self.known.values() {
            if object.goes_with_policy != Some(false) && synchronizes(&policies, object).is_none() {
                self.follower.repair((**object).clone());
            }
        }
    }
}

/// None if the rule that generated the object is unknown.
fn synchronizes(policies: &[Arc<Policy>], object: &Generated) -> Option<bool> {
    let mut owners = policies.iter().filter(|policy| object.is_from(&policy.reference, policy.classic));
    owners.find_map(|policy| policy.rule(&object.owner.rule)).map(|rule| rule.synchronize)
}
