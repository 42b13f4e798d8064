//! Ends a computation whose caller has gone.
//!
//! Long work calls [`stop_if_gone`] between its items. That unwinds, so there is either the whole result or
//! none, and no error type needs a case that nobody would read.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Weak};

thread_local! {
    static SERVED: RefCell<Watch> = const { RefCell::new(Watch(None)) };
}

/// Whoever waits for a result. Dropping it stops the work that it asked for.
#[derive(Default)]
pub struct Caller(Arc<()>);

/// Tells whether a caller is still there. Work that has none runs to its end.
#[derive(Clone, Default)]
pub struct Watch(Option<Weak<()>>);

impl Caller {
    /// `work`, made to stop once this is dropped.
    pub fn asks<T, W: FnOnce() -> T>(&self, work: W) -> impl FnOnce() -> T + use<T, W> {
        let watch = Watch(Some(Arc::downgrade(&self.0)));
        move || watch.over(work)
    }
}

impl Watch {
    /// That of this thread's work, for the threads that share it.
    pub fn current() -> Self {
        SERVED.with_borrow(Clone::clone)
    }

    pub fn over<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = SERVED.replace(self);
        let outcome = catch_unwind(AssertUnwindSafe(work));
        // The thread goes on to serve others.
        SERVED.set(outer);
        outcome.unwrap_or_else(|cause| resume_unwind(cause))
    }
}

pub fn stop_if_gone() {
    if SERVED.with_borrow(|Watch(caller)| caller.as_ref().is_some_and(|it| it.strong_count() == 0)) {
        // Unlike a panic, this logs nothing.
        resume_unwind(Box::new("the caller has gone"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_stops_only_once_its_own_caller_has_gone() {
        let caller = Caller::default();
        let [early, late] = [(); 2].map(|()| caller.asks(stop_if_gone));
        early();
        drop(caller);
        assert!(catch_unwind(AssertUnwindSafe(late)).is_err());
        stop_if_gone();
    }
}
