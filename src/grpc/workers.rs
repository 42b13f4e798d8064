//! Keeps heavy work off the threads that serve connections.
//!
//! Only a few computations run at once, which bounds memory and leaves the connection threads their
//! share of the CPU. The rest wait in order. One whose call is abandoned stops, or never starts.

use std::num::NonZeroUsize;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tonic::Status;

use crate::caller::Caller;

/// More than one, so that a small call need not wait for a large one to end.
const TURNS_PER_CORE: usize = 2;

#[derive(Clone)]
pub struct Workers {
    turns: Arc<Semaphore>,
}

impl Workers {
    pub fn for_this_machine() -> Self {
        Self::with_turns(TURNS_PER_CORE * std::thread::available_parallelism().map_or(1, NonZeroUsize::get))
    }

    fn with_turns(turns: usize) -> Self {
        Self { turns: Arc::new(Semaphore::new(turns)) }
    }

    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Status> {
        let turn = self.turns.clone().acquire_owned().await.map_err(|_| internal_error())?;
        on_own_thread(move || {
            let _turn = turn;
            work()
        })
        .await
    }
}

pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    let (span, caller) = (tracing::Span::current(), Caller::default());
    let work = caller.asks(work);
    tokio::task::spawn_blocking(move || span.in_scope(work)).await.map_err(|_| internal_error())
}

/// The answer to a panic. Its text could quote another caller's objects, so only the log has it.
pub fn internal_error() -> Status {
    Status::internal("policyc failed in this call, which is a bug; the server's log has the details")
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::mpsc;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_panic_answers_internal_and_gives_its_turn_back() {
        let workers = Workers::with_turns(1);
        let failure = workers.compute(|| panic!("a bug")).await.unwrap_err();
        assert_eq!(failure.code(), tonic::Code::Internal);
        assert_eq!(workers.compute(|| 7).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn work_abandoned_while_it_waits_never_starts() {
        static STARTED: AtomicBool = AtomicBool::new(false);
        let workers = Workers::with_turns(1);
        let (release, released) = mpsc::channel();
        let mut running = Box::pin(workers.compute(move || released.recv().unwrap()));
        assert!((&mut running).now_or_never().is_none());

        assert!(workers.compute(|| STARTED.store(true, Ordering::SeqCst)).now_or_never().is_none());

        release.send(()).unwrap();
        running.await.unwrap();
        assert!(!workers.compute(|| STARTED.load(Ordering::SeqCst)).await.unwrap());
    }
}
