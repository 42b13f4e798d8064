//! Watches what rules clone from, by metadata and as narrowly as the rules say.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::join_all;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::generated::LIST_PATIENCE;
use super::{Follower, jobs};
use crate::admission::selector;
use crate::cluster::reads::lookup::{Lookup, name_selector, outline};
use crate::cluster::{Detail, Target, WatchEvent};
use crate::diagnostic::ObjectRef;
use crate::generate::{Cause, Kind, Policy};

#[derive(Default)]
pub struct SourceWatches(HashMap<Target, AbortOnDropHandle<()>>);

impl SourceWatches {
    /// Watches the sources of `policies` and no others. Returns once the new ones are listed, or have failed.
    pub async fn follow(&mut self, follower: &Arc<Follower>, policies: &[Arc<Policy>]) {
        let Ok(lookup) = follower.generator.lookup() else { return };
        let wanted = collections(&lookup, policies);
        for (collection, _) in self.0.extract_if(|collection, _| !wanted.contains_key(collection)) {
            follower.troubles.set_watch(&collection.url().unwrap_or_default(), None);
        }
        let mut started = Vec::new();
        for (collection, kind) in wanted {
            self.0.entry(collection.clone()).or_insert_with(|| {
                let (settled, wait) = oneshot::channel();
                started.push(wait);
                AbortOnDropHandle::new(tokio::spawn(watch(follower.clone(), collection, kind, settled)))
            });
        }
        _ = tokio::time::timeout(LIST_PATIENCE, join_all(started)).await;
    }
}

fn collections(lookup: &Lookup, policies: &[Arc<Policy>]) -> HashMap<Target, Kind> {
    let rules = policies.iter().flat_map(|policy| &policy.rules).filter(|rule| rule.synchronize);
    let sources = rules.flat_map(|rule| rule.sources(&lookup.catalog)).filter_map(|source| {
        let mut collection =
            lookup.collection(&source.kind, source.namespace.as_deref().unwrap_or_default()).ok()?;
        if let Some(name) = &source.name {
            collection = collection.with("fieldSelector", name_selector(name));
        }
        if !selector::is_empty(&source.selector) && selector::validate(&source.selector).is_ok() {
            collection = collection.with("labelSelector", selector::format(&source.selector));
        }
        collection.url().is_ok().then_some((collection, source.kind))
    });
    sources.collect()
}

async fn watch(follower: Arc<Follower>, collection: Target, kind: Kind, settled: oneshot::Sender<()>) {
    let (name, mut settled) = (collection.url().unwrap_or_default(), Some(settled));
    let mut events = follower.settings().cluster.watch(&collection, Detail::Metadata);
    while let Some(event) = events.next().await {
        match event {
            WatchEvent::Listing | WatchEvent::Listed(_) => {}
            WatchEvent::Changed(object) | WatchEvent::Deleted(object) => {
                let source = outline(&kind, &object.metadata);
                follower.overlaps.disturb(None);
                let (key, cause) = (ObjectRef::of(&source), Cause::Source(source.into()));
                follower.offer(|follower| &follower.sources, key, cause.into(), jobs::spread);
            }
            WatchEvent::Synced => {
                follower.troubles.set_watch(&name, None);
                // If no pass waits for this list, a source may have changed unseen.
                if settled.take().is_none_or(|settled| settled.send(()).is_err()) {
                    follower.pass_over_all().await;
                }
            }
            WatchEvent::Failed(error) => {
                settled = None;
                follower
                    .troubles
                    .set_watch(&name, Some(format!("cannot watch each {} to clone: {error}", kind.kind)));
            }
            WatchEvent::Resumed => follower.troubles.set_watch(&name, None),
        }
    }
}
