//! The current catalog, kept fresh by one background task.
//!
//! The task reads discovery when a CRD or an APIService changes, when a lookup misses, and on a timer,
//! which is short while the watches do not work. A lookup only reads the last result.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::discovery::Discovery;
use super::{Backoff, Cluster, Detail, Target, WatchEvent};
use crate::catalog::Catalog;

/// A miss trusts a refresh that began this recently, which limits the rate of refreshes.
const FRESH_FOR: Duration = Duration::from_millis(500);
const LONGEST_WAIT_AFTER_MISS: Duration = Duration::from_secs(5);
/// An aggregated API adds resources without any event.
const POLL_WHILE_WATCHING: Duration = Duration::from_secs(30);
const POLL_WITHOUT_WATCHES: Duration = Duration::from_millis(700);
/// Without ETags, each poll is a request for every group version.
const POLL_WITHOUT_ETAGS: Duration = Duration::from_secs(10);
/// Discovery lags behind the event that announces a change, so it is read again at these times after it.
const READS_AFTER_EVENT: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(150), Duration::from_millis(600), Duration::from_secs(3)];
const SHORTEST_GAP: Duration = Duration::from_millis(50);

/// The cluster's kinds cannot be known now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the cluster's kinds cannot be read: {0}")]
pub struct Unavailable(String);

/// Clones share one cache, whose task ends with the last of them.
#[derive(Clone)]
pub struct Catalogs {
    shared: Arc<Shared>,
    task: Option<Arc<AbortOnDropHandle<()>>>,
}

struct Shared {
    catalog: watch::Sender<Option<Arc<Catalog>>>,
    /// The last refresh that has ended.
    attempt: watch::Sender<Option<Attempt>>,
    last_miss: watch::Sender<Instant>,
}

struct Attempt {
    began: Instant,
    failure: Option<Unavailable>,
    /// When the last one that worked began.
    confirmed: Option<Instant>,
}

impl Attempt {
    fn answers(&self, miss: Instant) -> bool {
        self.began + FRESH_FOR > miss
    }
}

impl Catalogs {
    /// For when no cluster is configured.
    pub fn embedded() -> Self {
        Self { shared: Shared::new(Some(Catalog::embedded())), task: None }
    }

    /// Starts following `cluster` on the current runtime. There is no catalog until it has answered.
    pub fn watching(cluster: Cluster) -> Self {
        let shared = Shared::new(None);
        let task = tokio::spawn(follow(cluster, Arc::clone(&shared)));
        Self { shared, task: Some(Arc::new(AbortOnDropHandle::new(task))) }
    }

    /// The last catalog that was read, also while the cluster is away. Makes no API call.
    pub fn current(&self) -> Result<Arc<Catalog>, Unavailable> {
        let catalog = self.shared.catalog.borrow().clone();
        catalog.ok_or_else(|| self.failure().unwrap_or_else(|| Unavailable("no answer yet".to_owned())))
    }

    /// Why the last refresh failed, if it did.
    pub fn failure(&self) -> Option<Unavailable> {
        self.shared.attempt.borrow().as_ref().and_then(|attempt| attempt.failure.clone())
    }

    /// How long ago the cluster last confirmed the catalog.
    pub fn age(&self) -> Option<Duration> {
        self.shared.confirmed().map(|confirmed| confirmed.elapsed())
    }

    /// Holds `None` until the first catalog, and then changes exactly when the catalog's content does.
    pub fn subscribe(&self) -> watch::Receiver<Option<Arc<Catalog>>> {
        self.shared.catalog.subscribe()
    }

    /// Waits for the first catalog, for as long as it takes.
    pub async fn ready(&self) -> Arc<Catalog> {
        let mut changes = self.subscribe();
        loop {
            if let Ok(catalog) = self.current() {
                return catalog;
            }
            // The sender lives as long as `self`.
            let _ = changes.changed().await;
        }
    }

    /// A catalog recent enough to confirm that a kind is absent. All callers share one refresh.
    pub async fn refresh_after_miss(&self) -> Result<Arc<Catalog>, Unavailable> {
        self.answer(Instant::now()).await
    }

    /// A catalog that was read after this call began.
    pub async fn refresh(&self) -> Result<Arc<Catalog>, Unavailable> {
        self.answer(Instant::now() + FRESH_FOR).await
    }

    async fn answer(&self, miss: Instant) -> Result<Arc<Catalog>, Unavailable> {
        if self.task.is_none() {
            return self.current();
        }
        self.shared.last_miss.send_modify(|last| *last = miss.max(*last));
        let mut attempts = self.shared.attempt.subscribe();
        let answered = attempts.wait_for(|attempt| attempt.as_ref().is_some_and(|it| it.answers(miss)));
        if timeout(LONGEST_WAIT_AFTER_MISS, answered).await.is_err() {
            let waited = LONGEST_WAIT_AFTER_MISS.as_secs();
            return Err(self.failure().unwrap_or_else(|| Unavailable(format!("no answer in {waited} s"))));
        }
        self.failure().map_or_else(|| self.current(), Err)
    }
}

impl Shared {
    fn new(catalog: Option<Arc<Catalog>>) -> Arc<Self> {
        Arc::new(Self {
            catalog: watch::Sender::new(catalog),
            attempt: watch::Sender::new(None),
            last_miss: watch::Sender::new(Instant::now()),
        })
    }

    fn confirmed(&self) -> Option<Instant> {
        self.attempt.borrow().as_ref()?.confirmed
    }

    fn publish(&self, began: Instant, outcome: Result<Arc<Catalog>, Unavailable>) {
        let failure = outcome.as_ref().err().cloned();
        if let Ok(catalog) = outcome {
            self.catalog.send_if_modified(|current| {
                let is_new = current.as_ref().is_none_or(|it| it.fingerprint() != catalog.fingerprint());
                if is_new {
                    let (resources, stale) = (catalog.resources().len(), catalog.stale_group_versions());
                    tracing::info!(resources, ?stale, "read the cluster's kinds");
                    *current = Some(catalog);
                }
                is_new
            });
        }
        let confirmed = if failure.is_none() { Some(began) } else { self.confirmed() };
        let before = self.attempt.send_replace(Some(Attempt { began, failure: failure.clone(), confirmed }));
        match (before.and_then(|attempt| attempt.failure), failure) {
            (before, Some(failure)) if before.as_ref() != Some(&failure) => tracing::warn!("{failure}"),
            (Some(_), None) => tracing::info!("the cluster's kinds can be read again"),
            _ => {}
        }
    }
}

/// What the watches on CRDs and APIServices have to say.
#[derive(Clone, Copy, Default)]
struct Hints {
    working: [bool; 2],
    last_event: Option<Instant>,
}

async fn follow(cluster: Cluster, shared: Arc<Shared>) {
    let (hints, receiver) = watch::channel(Hints::default());
    tokio::join!(gather_hints(&cluster, hints), keep_refreshing(&cluster, &shared, receiver));
}

async fn gather_hints(cluster: &Cluster, hints: watch::Sender<Hints>) {
    let targets = [
        Target::new("apiextensions.k8s.io/v1", "customresourcedefinitions"),
        Target::new("apiregistration.k8s.io/v1", "apiservices"),
    ];
    let watch =
        |index: usize| cluster.watch(&targets[index], Detail::Metadata).map(move |event| (index, event));
    let mut events = stream::select(watch(0), watch(1));
    let mut told = false;
    while let Some((index, event)) = events.next().await {
        match event {
            WatchEvent::Listing | WatchEvent::Listed(_) => {}
            WatchEvent::Failed(error) => {
                if error.is_forbidden() && !std::mem::replace(&mut told, true) {
                    tracing::warn!(%error, "polling for new kinds, for lack of the right to watch them");
                }
                hints.send_modify(|hints| hints.working[index] = false);
            }
            _ => hints.send_modify(|hints| {
                hints.working[index] = true;
                hints.last_event = Some(Instant::now());
            }),
        }
    }
}

async fn keep_refreshing(cluster: &Cluster, shared: &Shared, mut hints: watch::Receiver<Hints>) {
    let mut discovery = Discovery::new(cluster.clone());
    let mut misses = shared.last_miss.subscribe();
    let mut backoff = Backoff::default();
    loop {
        let began = Instant::now();
        let outcome = discovery.refresh().await;
        let retry = match &outcome {
            Ok(_) => {
                backoff.reset();
                None
            }
            Err(_) => Some(Instant::now() + backoff.pause()),
        };
        // Resting as long as the work took bounds the cost of constant churn.
        let rest = match &outcome {
            Ok(_) => began.elapsed().clamp(SHORTEST_GAP, FRESH_FOR),
            Err(error) => error.retry_after().unwrap_or(SHORTEST_GAP),
        };
        shared.publish(began, outcome.map_err(|error| Unavailable(error.to_string())));
        sleep(rest).await;
        loop {
            let due =
                retry.unwrap_or_else(|| next_read(began, *hints.borrow_and_update(), discovery.is_cheap()));
            tokio::select! {
                () = sleep_until(due) => break,
                _ = misses.wait_for(|miss| began + FRESH_FOR <= *miss) => break,
                _ = hints.changed() => {}
            }
        }
    }
}

fn next_read(last_read: Instant, hints: Hints, is_cheap: bool) -> Instant {
    let poll = match hints.working {
        [true, true] => POLL_WHILE_WATCHING,
        _ if is_cheap => POLL_WITHOUT_WATCHES,
        _ => POLL_WITHOUT_ETAGS,
    };
    let after_event =
        hints.last_event.into_iter().flat_map(|event| READS_AFTER_EVENT.map(|delay| event + delay));
    after_event.filter(|due| *due > last_read).fold(last_read + poll, Instant::min)
}
