//! The latest writes, so that a watch can tell policyc's own changes from others'.
//!
//! A rule may render differently each time, so repairing after one's own write could go on for ever.
//! Forgetting an entry only costs one needless look at its object.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::diagnostic::ObjectRef;
use crate::generate::{Action, Live, Verb};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

#[derive(Default)]
pub struct Ledger {
    /// Digests of the objects that are being written. An event may arrive before the write's answer.
    in_flight: Mutex<Vec<u64>>,
    answered: Notify,
    /// Digests of the changes that were made. Made on first use, to keep an idle server small.
    changes: Mutex<Option<LruCache<u64, ()>>>,
    hasher: RandomState,
}

/// A write in flight.
pub struct Entry<'a> {
    ledger: &'a Ledger,
    object: u64,
}

impl Ledger {
    pub fn begin(&self, target: &ObjectRef) -> Entry<'_> {
        let object = self.object(target);
        self.in_flight.lock().push(object);
        Entry { ledger: self, object }
    }

    /// Whether policyc itself stored this version of the object, or deleted it.
    pub async fn made(&self, target: &ObjectRef, live: &Live, deleted: bool) -> bool {
        // An object with a `generateName` is in flight without a name.
        let candidates =
            [self.object(target), self.object(&ObjectRef { name: String::new(), ..target.clone() })];
        loop {
            let answered = self.answered.notified();
            if !self.in_flight.lock().iter().any(|object| candidates.contains(object)) {
                return self
                    .changes
                    .lock()
                    .as_ref()
                    .is_some_and(|changes| changes.contains(&self.change(live, deleted)));
            }
            answered.await;
        }
    }

    fn object(&self, target: &ObjectRef) -> u64 {
        self.hasher.hash_one((&target.kind, &target.namespace, &target.name))
    }

    fn change(&self, live: &Live, deleted: bool) -> u64 {
        self.hasher.hash_one((&live.uid, (!deleted).then_some(&live.resource_version)))
    }
}

impl Entry<'_> {
    pub fn accepted(self, action: &Action) {
        let Some(live) = &action.live else { return };
        let change = self.ledger.change(live, action.verb == Verb::Delete);
        self.ledger.changes.lock().get_or_insert_with(|| LruCache::new(REMEMBERED)).put(change, ());
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.ledger.in_flight.lock();
        if let Some(index) = in_flight.iter().position(|object| *object == self.object) {
            in_flight.swap_remove(index);
        }
        self.ledger.answered.notify_waiters();
    }
}
