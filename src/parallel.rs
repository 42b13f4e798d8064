//! Shares a long list of independent items among the cores.
//!
//! The calling thread starts at once, from the front. Helpers that are idle join from the back, so no call
//! waits for another's, and a second pass finds most items in the cache of the core that made them.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

use crate::caller::{self, Watch};

/// The stack of every thread that reads input: ample for the deepest nesting that the limits allow.
/// Only the part in use costs memory.
pub const STACK_BYTES: usize = 16 << 20;
/// Taken by a thread at once. Fewer items are done sooner than another thread wakes.
const SHARE: usize = 32;
/// Each holds memory of its own, and more would only wait for the serial steps.
const MAX_HELPERS: usize = 7;

static HELPERS: LazyLock<Helpers> = LazyLock::new(|| {
    let count = (std::thread::available_parallelism().map_or(1, NonZeroUsize::get) - 1).min(MAX_HELPERS);
    let pool = ThreadPoolBuilder::new().num_threads(count.max(1)).stack_size(STACK_BYTES).build();
    Helpers { pool: pool.expect("a process can start threads"), idle: count.into() }
});

struct Helpers {
    pool: ThreadPool,
    idle: AtomicUsize,
}

/// A helper that has been taken, until this is dropped.
struct Helper;

impl Helper {
    fn take() -> Option<Self> {
        HELPERS.idle.fetch_update(Relaxed, Relaxed, |idle| idle.checked_sub(1)).ok().map(|_| Self)
    }

    fn run<'s>(self, scope: &Scope<'s>, work: impl FnOnce() + Send + 's) {
        let watch = Watch::current();
        scope.spawn(move |_| {
            let _taken = self;
            watch.over(work);
        });
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        HELPERS.idle.fetch_add(1, Relaxed);
    }
}

/// The results, in order.
pub fn map<T: Send, R: Send>(items: impl IntoIterator<Item = T>, each: impl Fn(T) -> R + Sync) -> Vec<R> {
    map_with(items, || (), |(), item| each(item))
}

/// As [`map`], where each thread has a `state` of its own.
pub fn map_with<T: Send, S, R: Send>(
    items: impl IntoIterator<Item = T>,
    state: impl Fn() -> S + Sync,
    each: impl Fn(&mut S, T) -> R + Sync,
) -> Vec<R> {
    let mut slots: Vec<_> = items.into_iter().map(|item| (Some(item), None)).collect();
    let wanted = (slots.len() / SHARE).saturating_sub(1);
    let shares = Mutex::new(slots.chunks_mut(SHARE));
    let work = |is_helper: bool| {
        let mut state = state();
        let next = || if is_helper { shares.lock().next_back() } else { shares.lock().next() };
        for (item, result) in std::iter::from_fn(next).flatten() {
            caller::stop_if_gone();
            *result = item.take().map(|item| each(&mut state, item));
        }
    };
    if wanted == 0 {
        work(false);
    } else {
        HELPERS.pool.in_place_scope(|scope| {
            std::iter::from_fn(Helper::take).take(wanted).for_each(|helper| helper.run(scope, || work(true)));
            work(false);
        });
    }
    slots.into_iter().map(|(_, result)| result.expect("every share was taken")).collect()
}

/// Runs `work`, and calls `each` on the items meanwhile.
pub fn beside<T: Send, R>(items: Vec<T>, each: impl FnMut(T) + Send, work: impl FnOnce() -> R) -> R {
    let Some(helper) = (items.len() > SHARE).then(Helper::take).flatten() else {
        items.into_iter().for_each(each);
        return work();
    };
    HELPERS.pool.in_place_scope(|scope| {
        helper.run(scope, || items.into_iter().for_each(each));
        work()
    })
}

/// Has each helper call `chore` when it is next idle.
pub fn on_every_helper(chore: fn()) {
    HELPERS.pool.spawn_broadcast(move |_| chore());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_the_order_of_their_items() {
        for length in [0, 1, SHARE, 2 * SHARE, 100 * SHARE + 1] {
            assert_eq!(map(0..length, |item| item), Vec::from_iter(0..length));
        }
    }
}
