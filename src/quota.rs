//! A limit on what all the items of one call add up to, whichever threads work on them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::caller;

const ACCOUNTS: usize = 8;

pub struct Quota {
    limit: usize,
    /// One for each thread: passing one counter between cores would cost more than a small item does.
    accounts: [Account; ACCOUNTS],
    /// Whether any account is over its even share. Until then the total cannot be over the limit.
    is_in_doubt: AtomicBool,
}

/// Alone in its cache line.
#[derive(Default)]
#[repr(align(128))]
struct Account(AtomicUsize);

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self { limit, accounts: Default::default(), is_in_doubt: false.into() }
    }

    /// Tells whether the total is still within the limit.
    pub fn spend(&self, amount: usize) -> bool {
        let Account(own) =
            &self.accounts[rayon::current_thread_index().map_or(0, |index| index + 1) % ACCOUNTS];
        if own.fetch_add(amount, SeqCst) + amount > self.limit / ACCOUNTS {
            self.is_in_doubt.store(true, SeqCst);
        }
        !self.is_exceeded()
    }

    pub fn is_exceeded(&self) -> bool {
        self.is_in_doubt.load(SeqCst)
            && self.accounts.iter().map(|it| it.0.load(SeqCst)).sum::<usize>() > self.limit
    }

    /// What `make` makes, if the quota covers its `cost`. Past the limit nothing more is made.
    pub fn make<T>(&self, make: impl FnOnce() -> T, cost: impl FnOnce(&T) -> usize) -> Option<T> {
        caller::stop_if_gone();
        let made = (!self.is_exceeded()).then(make)?;
        self.spend(cost(&made)).then_some(made)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parallel;

    #[test]
    fn the_limit_is_exact_however_the_work_is_shared() {
        for (items, fits) in [(100_000, true), (100_001, false)] {
            let quota = Quota::new(100_000);
            assert_eq!(parallel::map(0..items, |_| quota.spend(1)).into_iter().all(|it| it), fits);
        }
    }
}
