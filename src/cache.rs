//! Compiled forms by their source text, bounded in bytes; the least recently used go first.
//!
//! A text is hashed once, outside the lock. A hit then compares the text itself: tenants write it, and a
//! colliding digest would swap their policies.

use std::convert::Infallible;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;
use lru::LruCache;
use parking_lot::Mutex;

/// What the table itself spends on an entry.
const ENTRY_BYTES: usize = 96;

pub struct Cache<V> {
    max_bytes: usize,
    hasher: RandomState,
    state: Mutex<State<V>>,
}

struct State<V> {
    entries: LruCache<u64, Entry<V>>,
    bytes: usize,
}

struct Entry<V> {
    key: Arc<str>,
    value: Arc<V>,
    weight: usize,
}

impl<V> Cache<V> {
    pub fn new(max_bytes: usize) -> Self {
        let state = Mutex::new(State { entries: LruCache::unbounded(), bytes: 0 });
        Self { max_bytes, hasher: RandomState::default(), state }
    }

    pub fn get(&self, key: &str) -> Option<Arc<V>> {
        let digest = self.hasher.hash_one(key);
        let (known, value) =
            self.state.lock().entries.get(&digest).map(|it| (Arc::clone(&it.key), Arc::clone(&it.value)))?;
        (*known == *key).then_some(value)
    }

    /// `weight` is the value's size in bytes.
    pub fn insert(&self, key: &str, value: Arc<V>, weight: usize) {
        let weight = weight + key.len() + ENTRY_BYTES;
        if weight > self.max_bytes {
            return;
        }
        let (digest, entry) = (self.hasher.hash_one(key), Entry { key: key.into(), value, weight });
        let mut state = self.state.lock();
        let replaced = state.entries.put(digest, entry);
        state.bytes = state.bytes + weight - replaced.map_or(0, |it| it.weight);
        while state.bytes > self.max_bytes
            && let Some((_, evicted)) = state.entries.pop_lru()
        {
            state.bytes -= evicted.weight;
        }
    }

    /// The value for `key`. `make` gives it with its weight, and runs outside the lock.
    pub fn get_or(&self, key: &str, make: impl FnOnce() -> (V, usize)) -> Arc<V> {
        let Ok(value) = self.get_or_try(key, || Ok::<_, Infallible>(make()));
        value
    }

    /// As [`Self::get_or`]. An error is not kept.
    pub fn get_or_try<E>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<(V, usize), E>,
    ) -> Result<Arc<V>, E> {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let (value, weight) = make()?;
        let value = Arc::new(value);
        self.insert(key, Arc::clone(&value), weight);
        Ok(value)
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicts_the_least_recently_used_by_weight() {
        let cache = Cache::new(2500);
        let get = |key, value| *cache.get_or(key, || (value, 1000));
        assert_eq!([get("a", 1), get("b", 2), get("a", 9), get("c", 3)], [1, 2, 1, 3]);
        assert_eq!([get("a", 9), get("b", 9)], [1, 9]);
    }
}
