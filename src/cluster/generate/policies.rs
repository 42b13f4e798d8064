//! The cluster's policies that generate: listed for one call, or followed by watches.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::watch;
use tokio_stream::StreamMap;
use tokio_util::task::AbortOnDropHandle;

use super::{Error, Policies};
use crate::catalog::Catalog;
use crate::cluster::reads::lookup::Lookup;
use crate::cluster::{Catalogs, Cluster, Detail, Object, Target, WatchEvent};
use crate::generate::{Policy, UpdateRequest};

const KINDS: [(&str, &str); 4] = [
    ("kyverno.io", "ClusterPolicy"),
    ("kyverno.io", "Policy"),
    ("policies.kyverno.io", "GeneratingPolicy"),
    ("policies.kyverno.io", "NamespacedGeneratingPolicy"),
];

/// The collections of the policy kinds that are installed.
fn collections(catalog: &Catalog) -> BTreeMap<&'static str, Target> {
    let installed = |(group, kind)| {
        let mut resources = catalog.resources().iter();
        let resource = resources
            .find(|it| it.preferred && it.kind == kind && it.group == group && !it.is_subresource())?;
        Some((kind, Target::of(resource)))
    };
    KINDS.into_iter().filter_map(installed).collect()
}

fn generating(object: &Object) -> Option<Arc<Policy>> {
    // Most policies only validate, and reading them would fill the planner's cache.
    Policy::read(Some(&object.json).filter(|json| json.contains("\"generate\""))?)
        .filter(|policy| !policy.rules.is_empty())
}

pub async fn list(lookup: &Lookup) -> Result<Vec<Arc<Policy>>, Error> {
    let lists = collections(&lookup.catalog).into_iter().map(|(kind, collection)| async move {
        let pages = lookup.cluster.pages(&collection, Detail::Whole);
        match pages
            .map_ok(|page| Vec::from_iter(page.objects.iter().filter_map(generating)))
            .try_concat()
            .await
        {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            listed => listed.map_err(|error| Error::Unavailable(format!("cannot list each {kind}: {error}"))),
        }
    });
    Ok(try_join_all(lists).await?.concat())
}

pub fn is_of(request: &UpdateRequest, policy: &Policy) -> bool {
    (policy.classic, &policy.reference.namespace, &policy.reference.name)
        == (request.classic, &request.policy_namespace, &request.policy_name)
}

/// The policies as last seen.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// None until every kind has been listed, or has failed to be. An entry stays the same allocation until
    /// its spec changes.
    pub policies: Option<Policies>,
    /// Why they may be incomplete or out of date.
    pub failures: Vec<String>,
}

pub struct PolicyWatch {
    snapshots: watch::Receiver<Snapshot>,
    _task: AbortOnDropHandle<()>,
}

impl PolicyWatch {
    pub fn start(cluster: Cluster, catalogs: Catalogs) -> Self {
        let (sender, snapshots) = watch::channel(Snapshot::default());
        Self { snapshots, _task: AbortOnDropHandle::new(tokio::spawn(follow(cluster, catalogs, sender))) }
    }

    /// None unless they are whole and up to date.
    pub fn current(&self) -> Option<Policies> {
        let snapshot = self.snapshots.borrow();
        snapshot.policies.clone().filter(|_| snapshot.failures.is_empty())
    }

    pub fn subscribe(&self) -> watch::Receiver<Snapshot> {
        self.snapshots.clone()
    }
}

/// Policies by uid, each with its generation.
type Known = BTreeMap<String, (i64, Arc<Policy>)>;

/// What is known of one policy kind.
struct Followed {
    collection: Target,
    known: Option<Known>,
    listing: Known,
    failure: Option<String>,
}

impl Followed {
    /// Whether the snapshot changes.
    fn take_in(&mut self, kind: &str, event: WatchEvent) -> bool {
        let entry = |object: &Object| {
            let known = self.known.as_ref().and_then(|known| known.get(&object.metadata.uid));
            let unchanged =
                known.filter(|(generation, _)| *generation == object.metadata.generation).cloned();
            unchanged.or_else(|| Some((object.metadata.generation, generating(object)?)))
        };
        match event {
            WatchEvent::Listing => self.listing.clear(),
            WatchEvent::Listed(object) => {
                self.listing.extend(entry(&object).map(|entry| (object.metadata.uid, entry)))
            }
            WatchEvent::Synced => {
                (self.known, self.failure) = (Some(std::mem::take(&mut self.listing)), None);
                return true;
            }
            WatchEvent::Changed(object) => {
                let (entry, known) = (entry(&object), self.known.get_or_insert_default());
                let Some(entry) = entry else { return known.remove(&object.metadata.uid).is_some() };
                return known
                    .insert(object.metadata.uid, entry)
                    .is_none_or(|(was, _)| was != object.metadata.generation);
            }
            WatchEvent::Deleted(object) => {
                return self.known.get_or_insert_default().remove(&object.metadata.uid).is_some();
            }
            WatchEvent::Failed(error) => {
                return self.failure.replace(format!("cannot watch each {kind}: {error}")).is_none();
            }
            WatchEvent::Resumed => return self.failure.take().is_some(),
        }
        false
    }
}

async fn follow(cluster: Cluster, catalogs: Catalogs, snapshots: watch::Sender<Snapshot>) {
    let mut catalog_changes = catalogs.subscribe();
    catalog_changes.mark_changed();
    catalogs.ready().await;
    let (mut watches, mut kinds) = (StreamMap::new(), BTreeMap::<&str, Followed>::new());
    loop {
        let changed = tokio::select! {
            Ok(()) = catalog_changes.changed() => {
                let installed = collections(&*catalogs.ready().await);
                kinds.retain(|kind, _| installed.contains_key(kind) || watches.remove(kind).is_none());
                for (kind, collection) in installed {
                    if kinds.get(kind).is_none_or(|followed| followed.collection != collection) {
                        watches.insert(kind, cluster.watch(&collection, Detail::Whole));
                        kinds.insert(kind, Followed { collection, known: None, listing: Known::new(), failure: None });
                    }
                }
                true
            }
            Some((kind, event)) = watches.next() => kinds.get_mut(kind).is_some_and(|it| it.take_in(kind, event)),
            else => return,
        };
        if changed {
            let is_settled = kinds.values().all(|kind| kind.known.is_some() || kind.failure.is_some());
            let known = kinds.values().flat_map(|kind| kind.known.iter().flat_map(Known::values));
            snapshots.send_replace(Snapshot {
                policies: is_settled.then(|| known.map(|(_, policy)| policy.clone()).collect()),
                failures: kinds.values().filter_map(|kind| kind.failure.clone()).collect(),
            });
        }
    }
}
