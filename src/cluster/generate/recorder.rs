//! Stores events and reports. Neither is ever worth failing a request for, or an outage.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use http::header::ACCEPT;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::Records;
use crate::cluster::reads::lookup::Lookup;
use crate::cluster::{Error, Request};
use crate::diagnostic::ObjectRef;
use crate::generate::Kind;

const CONCURRENT_RECORDS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(5);

/// Reports are for another controller to consume, which may be absent or behind.
const MAX_STORED_REPORTS: usize = 10_000;
const MAX_FAILURES_IN_A_ROW: u32 = 5;
const PAUSE: Duration = Duration::from_secs(30);

pub struct Recorder {
    events: Breaker,
    /// None when reports are turned off.
    reports: Option<Breaker>,
    /// How many reports are stored, and when they were last counted.
    census: tokio::sync::Mutex<Option<(usize, Instant)>>,
}

impl Recorder {
    pub fn new(reports: bool) -> Self {
        Self { events: Breaker::default(), reports: reports.then(Breaker::default), census: None.into() }
    }

    pub async fn record(&self, lookup: &Lookup, records: Records) {
        let mut writes =
            Vec::from_iter(records.events.iter().map(|event| store(lookup, &self.events, event).boxed()));
        if let Some(breaker) = &self.reports {
            let room = self.claim_room(lookup, breaker, records.reports.len()).await;
            writes.extend(
                records.reports.iter().take(room).map(|report| store(lookup, breaker, report).boxed()),
            );
        }
        stream::iter(writes).buffer_unordered(CONCURRENT_RECORDS).count().await;
    }

    /// How many of `wanted` reports may be stored.
    async fn claim_room(&self, lookup: &Lookup, breaker: &Breaker, wanted: usize) -> usize {
        if wanted == 0 || breaker.is_open() {
            return 0;
        }
        let mut census = self.census.lock().await;
        if census.is_none_or(|(_, taken)| taken.elapsed() > PAUSE) {
            let stored = count_reports(lookup).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "writing no reports, because the stored ones cannot be counted");
                usize::MAX
            });
            if (MAX_STORED_REPORTS..usize::MAX).contains(&stored) {
                tracing::warn!(stored, "writing no reports until the stored ones are consumed");
            }
            *census = Some((stored, Instant::now()));
        }
        let Some((stored, _)) = &mut *census else { return 0 };
        let room = wanted.min(MAX_STORED_REPORTS.saturating_sub(*stored));
        *stored += room;
        room
    }
}

async fn count_reports(lookup: &Lookup) -> Result<usize, Error> {
    let mut stored = 0;
    for kind in ["EphemeralReport", "ClusterEphemeralReport"] {
        let Ok(reports) = lookup.collection(&Kind::new("reports.kyverno.io/v1", kind), "") else { continue };
        let request = Request::get(reports.with("limit", "1").url()?).timeout(PATIENCE).once();
        let request =
            request.header(ACCEPT, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
        let list = lookup.cluster.send(&request).await?.json()?;
        stored += list["items"].as_array().map_or(0, Vec::len);
        stored += list["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize;
    }
    Ok(stored)
}

async fn store(lookup: &Lookup, breaker: &Breaker, record: &Value) {
    let object = ObjectRef::of(record);
    // A cluster need not have the report kinds.
    let Ok(collection) = lookup.collection(&Kind::of(&object), &object.namespace) else { return };
    if breaker.is_open() {
        return;
    }
    let outcome = timeout(PATIENCE, lookup.cluster.create(&collection, record)).await;
    match outcome.unwrap_or_else(|_| Err(Error::silent(PATIENCE))) {
        Ok(_) => *breaker.0.lock() = (0, None),
        // It is recorded already, or its namespace is gone or going.
        Err(error)
            if error.is_conflict()
                || error.is_not_found()
                || error.to_string().contains("being terminated") => {}
        Err(error) => breaker.note_failure(&object.kind, &error),
    }
}

/// The failures in a row, and when the last of too many happened.
#[derive(Default)]
struct Breaker(Mutex<(u32, Option<Instant>)>);

impl Breaker {
    fn is_open(&self) -> bool {
        self.0.lock().1.is_some_and(|opened| opened.elapsed() < PAUSE)
    }

    fn note_failure(&self, kind: &str, error: &Error) {
        let (failures, opened) = &mut *self.0.lock();
        *failures = failures.saturating_add(1);
        if *failures >= MAX_FAILURES_IN_A_ROW {
            *opened = Some(Instant::now());
        }
        tracing::warn!(kind, %error, pausing = opened.is_some(), "cannot store a record");
    }
}
