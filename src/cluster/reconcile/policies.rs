//! The cluster's policies: one watch for each policy kind that it serves, and the changes since the last pass.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio_stream::StreamMap;

use crate::catalog::{Catalog, KindSelector, Resource};
use crate::cluster::{Cluster, Detail, Error, Object, Target, WatchEvent};
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::policy::POLICY_KINDS;

/// A position in [`POLICY_KINDS`].
type Kind = usize;

/// A policy as the cluster stores it.
#[derive(Debug)]
pub struct Stored {
    pub target: Target,
    pub object: Object,
}

/// The latest state of each policy that changed; `None` for one that is gone.
pub type Changes = BTreeMap<ObjectRef, Option<Arc<Stored>>>;

pub struct Policies {
    cluster: Cluster,
    kinds: BTreeMap<Kind, Watched>,
    events: StreamMap<Kind, BoxStream<'static, WatchEvent>>,
    /// Group versions that may hold policies but cannot be listed.
    unseen: Vec<String>,
    changes: Changes,
}

#[derive(Default)]
struct Watched {
    resource: Resource,
    /// Each policy's resource version.
    known: HashMap<ObjectRef, String>,
    /// During a list, the policies that it has not named yet.
    unlisted: Option<HashMap<ObjectRef, String>>,
    failure: Option<Error>,
    /// The newest revision that arrived, and the one that must arrive before the next pass.
    seen: u64,
    awaited: u64,
}

impl Policies {
    pub fn new(cluster: Cluster) -> Self {
        let (kinds, events, unseen, changes) = Default::default();
        Self { cluster, kinds, events, unseen, changes }
    }

    /// Watches the kinds that `catalog` has, and only those.
    pub fn follow(&mut self, catalog: &Catalog) {
        self.unseen.clear();
        for (kind, known) in POLICY_KINDS.iter().enumerate() {
            let selector = KindSelector {
                group: known.group.to_owned(),
                version: "*".to_owned(),
                kind: known.kind.to_owned(),
                subresource: String::new(),
            };
            self.unseen.extend(catalog.unseen_groups(&selector).iter().map(ToString::to_string));
            let served = catalog.resolve_kind(&selector);
            let watched = self.kinds.get(&kind);
            let is_watched =
                |it: &&Resource| watched.is_some_and(|watched| watched.resource.version == it.version);
            if served.iter().any(is_watched) {
                continue;
            }
            if let Some(resource) =
                served.iter().min_by_key(|it| !known.versions.contains(&it.version.as_str()))
            {
                self.start(kind, resource);
            } else if watched.is_some_and(Watched::is_gone) {
                self.events.remove(&kind);
                let gone = self.kinds.remove(&kind).into_iter().flat_map(Watched::into_policies);
                self.changes.extend(gone.map(|policy| (policy, None)));
            }
        }
        self.unseen.sort();
        self.unseen.dedup();
    }

    fn start(&mut self, kind: Kind, resource: &Resource) {
        self.events.insert(kind, self.cluster.watch(&Target::of(resource), Detail::Whole));
        let watched = self.kinds.entry(kind).or_default();
        watched.resource = resource.clone();
        watched.begin_list();
    }

    /// Takes in one event of any watch. Safe to cancel.
    pub async fn receive(&mut self) {
        let Some((kind, event)) = self.events.next().await else { return std::future::pending().await };
        let Some(watched) = self.kinds.get_mut(&kind) else { return };
        match event {
            WatchEvent::Listing => watched.begin_list(),
            WatchEvent::Listed(object) | WatchEvent::Changed(object) => {
                let policy = watched.note(&object);
                let version = &object.metadata.resource_version;
                let listed_before = watched.unlisted.as_mut().and_then(|unlisted| unlisted.remove(&policy));
                let before = watched.known.insert(policy.clone(), version.clone()).or(listed_before);
                if before.as_ref() != Some(version) {
                    let target =
                        Target::of(&watched.resource).namespace(&policy.namespace).name(&policy.name);
                    self.changes.insert(policy, Some(Arc::new(Stored { target, object })));
                }
            }
            WatchEvent::Deleted(object) => {
                let policy = watched.note(&object);
                watched.known.remove(&policy);
                self.changes.insert(policy, None);
            }
            WatchEvent::Synced => {
                watched.failure = None;
                let gone = watched.unlisted.take().into_iter().flat_map(HashMap::into_keys);
                self.changes.extend(gone.map(|policy| (policy, None)));
            }
            WatchEvent::Failed(error) => watched.failure = Some(error),
            WatchEvent::Resumed => watched.failure = None,
        }
    }

    /// Whether every list is whole and every watch works.
    pub fn is_complete(&self) -> bool {
        let is_current =
            |it: &Watched| it.unlisted.is_none() && it.failure.is_none() && it.seen >= it.awaited;
        self.unseen.is_empty() && self.kinds.values().all(is_current)
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Makes the set incomplete until the watches have delivered every policy that is stored now.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        let cluster = &self.cluster;
        let lists = self.kinds.values_mut().map(|watched| async move {
            let mut pages = cluster.pages(&Target::of(&watched.resource), Detail::Metadata);
            while let Some(page) = pages.try_next().await? {
                let revisions = page.objects.iter().map(|object| object.metadata.revision());
                watched.awaited = revisions.fold(watched.awaited, u64::max);
            }
            Ok(())
        });
        try_join_all(lists).await.map(drop)
    }

    pub fn has_kinds(&self) -> bool {
        !self.kinds.is_empty()
    }

    pub fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        let failures = self.kinds.values().filter_map(|Watched { resource, failure, .. }| {
            Some(format!(
                "cannot list and watch {}.{}: {}",
                resource.resource,
                resource.group,
                failure.as_ref()?
            ))
        });
        let unseen = self.unseen.iter().map(|group_version| format!("cannot discover {group_version}"));
        let causes = failures.chain(unseen);
        causes.map(|cause| {
            Diagnostic::error("policies-unknown", format!("{cause}; nothing is written meanwhile"))
        })
    }
}

impl Watched {
    fn begin_list(&mut self) {
        self.unlisted.get_or_insert_default().extend(self.known.drain());
        (self.seen, self.awaited) = (0, 0);
    }

    fn note(&mut self, object: &Object) -> ObjectRef {
        self.seen = self.seen.max(object.metadata.revision());
        ObjectRef {
            api_version: self.resource.api_version(),
            kind: self.resource.kind.clone(),
            namespace: object.metadata.namespace.clone(),
            name: object.metadata.name.clone(),
        }
    }

    /// Discovery's word alone drops no policy: the kind must have none, or its own endpoint must be gone.
    fn is_gone(&self) -> bool {
        let is_empty = self.known.is_empty() && self.unlisted.as_ref().is_none_or(HashMap::is_empty);
        is_empty || self.failure.as_ref().is_some_and(Error::is_not_found)
    }

    fn into_policies(self) -> impl Iterator<Item = ObjectRef> {
        self.known.into_keys().chain(self.unlisted.into_iter().flat_map(HashMap::into_keys))
    }
}
