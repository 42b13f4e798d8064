//! A limit on what all the items of one call add up to, whichever threads work on them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::caller;

pub struct Quota {
    limit: usize,
    spent: AtomicUsize,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self { limit, spent: 0.into() }
    }

    /// Tells whether the total is still within the limit.
    pub fn spend(&self, amount: usize) -> bool {
        self.spent.fetch_add(amount, Relaxed) + amount <= self.limit
    }

    pub fn is_exceeded(&self) -> bool {
        self.spent.load(Relaxed) > self.limit
    }

    /// What `make` makes, if the quota covers its `cost`. Past the limit nothing more is made.
    pub fn make<T>(&self, make: impl FnOnce() -> T, cost: impl FnOnce(&T) -> usize) -> Option<T> {
        caller::stop_if_gone();
        let made = (!self.is_exceeded()).then(make)?;
        self.spend(cost(&made)).then_some(made)
    }
}
