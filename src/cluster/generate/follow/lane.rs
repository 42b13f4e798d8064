//! Work by key: one worker for each key, a bound on how many run, and offers that merge while they wait.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

pub struct Lane<K, V> {
    /// A key is here for as long as its worker lives.
    slots: Mutex<HashMap<K, Slot<V>>>,
    pub turns: Semaphore,
}

struct Slot<V> {
    offered: Option<V>,
    news: Arc<Notify>,
}

impl<K: Clone + Eq + Hash, V> Lane<K, V> {
    pub fn new(turns: usize) -> Self {
        Self { slots: Mutex::default(), turns: Semaphore::new(turns) }
    }

    /// Whether the key needs a worker. An offer that still waits is kept, since it saw the earlier state.
    pub fn offer(&self, key: &K, value: V) -> bool {
        let mut slots = self.slots.lock();
        let Some(slot) = slots.get_mut(key) else {
            return slots.insert(key.clone(), Slot { offered: Some(value), news: Arc::default() }).is_none();
        };
        slot.offered.get_or_insert(value);
        slot.news.notify_waiters();
        false
    }

    pub fn take(&self, key: &K) -> Option<V> {
        self.slots.lock().get_mut(key)?.offered.take()
    }

    /// Whether the worker may end, which it then must. It may not while an offer waits.
    pub fn finish(&self, key: &K) -> bool {
        let mut slots = self.slots.lock();
        slots.get(key).is_none_or(|slot| slot.offered.is_none()) && slots.remove(key).is_some()
    }

    /// Waits for `pause`, or less if an offer comes.
    pub async fn rest(&self, key: &K, pause: Duration) {
        let waiting = self
            .slots
            .lock()
            .get(key)
            .filter(|slot| slot.offered.is_none())
            .map(|slot| slot.news.clone().notified_owned());
        if let Some(news) = waiting {
            _ = tokio::time::timeout(pause, news).await;
        }
    }
}
