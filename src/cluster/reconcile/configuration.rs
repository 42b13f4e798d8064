//! One webhook configuration: what the cluster holds, and the writes that bring it in step.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use serde_json::Value;
use tokio::time::Instant;

use crate::cluster::{Backoff, Cluster, Detail, Error, FIELD_MANAGER, Fight, Object, Target, WatchEvent};
use crate::compile::OWN_TERMS_ANNOTATION;
use crate::diagnostic::{Diagnostic, ObjectRef};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
/// A 500 is how the server refuses an object too large for etcd, but also how it stumbles.
const FAILURES_THAT_MAKE_A_REFUSAL: u32 = 3;

/// What the policies call for.
#[derive(Clone, Debug)]
pub struct Desired {
    pub json: Arc<str>,
    /// Whether the live configuration says the same already.
    pub up_to_date: bool,
}

/// Where a pass leaves a configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Stored,
    /// Not stored yet, and nothing follows from that for any policy.
    Pending,
    Refused {
        reason: String,
        /// Whether the routes that were stored before are still there.
        intact: bool,
    },
}

pub struct Configuration {
    cluster: Cluster,
    reference: ObjectRef,
    collection: Target,
    events: BoxStream<'static, WatchEvent>,
    live: Option<Object>,
    /// What `live` was before it was deleted.
    deleted: Option<Object>,
    /// Of the newest state that was seen, a deletion included.
    revision: u64,
    has_changed: bool,
    /// During a list, what it has found.
    listing: Option<Option<Object>>,
    watch_failure: Option<Error>,
    /// The last content that was seen stored, and the revision at which it was.
    stored: Option<(Arc<str>, u64)>,
    /// A revision that someone else wrote knowing no more policies than this reconciler does.
    vouched: Option<u64>,
    failure: Option<Failure>,
    backoff: Backoff,
    fight: Fight,
    rival: Option<String>,
}

struct Failure {
    error: Error,
    content: Arc<str>,
    count: u32,
    retry: Instant,
}

impl Failure {
    fn is_refusal(&self) -> bool {
        let is_race = self.error.is_conflict() || self.error.is_not_found();
        let is_stuck = self.error.code() == Some(500) && self.count >= FAILURES_THAT_MAKE_A_REFUSAL;
        is_stuck || !(is_race || self.error.is_transient())
    }
}

impl Configuration {
    pub fn watch(cluster: Cluster, kind: &str, name: &str) -> Self {
        let collection = Target::new(API_VERSION, &format!("{}s", kind.to_lowercase()));
        // Selecting by name lets RBAC confine the reconciler to its own configurations.
        let selected = collection.clone().with("fieldSelector", format!("metadata.name={name}"));
        Self {
            events: cluster.watch(&selected, Detail::Whole),
            cluster,
            reference: ObjectRef {
                api_version: API_VERSION.to_owned(),
                kind: kind.to_owned(),
                namespace: String::new(),
                name: name.to_owned(),
            },
            collection,
            live: None,
            deleted: None,
            revision: 0,
            has_changed: false,
            listing: Some(None),
            watch_failure: None,
            stored: None,
            vouched: None,
            failure: None,
            backoff: Backoff::default(),
            fight: Fight::default(),
            rival: None,
        }
    }

    /// Takes in one event. Safe to cancel.
    pub async fn receive(&mut self) {
        let Some(event) = self.events.next().await else { return std::future::pending().await };
        // The answer to a write arrives before the events that led up to it.
        let is_news = |object: &Object| !(1..=self.revision).contains(&object.metadata.revision());
        match event {
            WatchEvent::Listing => self.listing = Some(None),
            WatchEvent::Listed(object) => self.listing = Some(Some(object)),
            WatchEvent::Synced => {
                let listed = self.listing.take().flatten();
                (self.revision, self.watch_failure) = (0, None);
                self.set_live(listed);
            }
            WatchEvent::Changed(object) if is_news(&object) => self.set_live(Some(object)),
            WatchEvent::Deleted(object) if is_news(&object) => {
                self.revision = object.metadata.revision();
                self.set_live(None);
            }
            WatchEvent::Changed(_) | WatchEvent::Deleted(_) => {}
            WatchEvent::Failed(error) => self.watch_failure = Some(error),
            WatchEvent::Resumed => self.watch_failure = None,
        }
    }

    fn set_live(&mut self, live: Option<Object>) {
        self.revision = live.as_ref().map_or(self.revision, |live| live.metadata.revision());
        self.has_changed |= live != self.live;
        let before = std::mem::replace(&mut self.live, live);
        self.deleted = before.or(self.deleted.take()).filter(|_| self.live.is_none());
    }

    pub fn exists(&self) -> bool {
        self.live.is_some()
    }

    /// Also after a deletion, so that the object comes back with its injected CA bundle.
    pub fn last_seen(&self) -> Option<&str> {
        self.live.as_ref().or(self.deleted.as_ref()).map(|object| object.json.as_str())
    }

    /// Whether the object has changed since [`Self::take_change`].
    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn is_known(&self) -> bool {
        self.listing.is_none() && self.watch_failure.is_none()
    }

    pub fn is_unreadable(&self) -> bool {
        self.watch_failure.is_some()
    }

    fn is_intact(&self) -> bool {
        self.live.is_some() && self.stored.as_ref().is_some_and(|(_, revision)| *revision == self.revision)
    }

    /// Whether a write is due that would replace someone else's. That may have been another reconciler's,
    /// with routes for policies that this one has not heard of yet.
    pub fn needs_vouching(&self, desired: &Desired) -> bool {
        let is_foreign = self.live.is_some() && !self.is_intact() && self.vouched != Some(self.revision);
        !desired.up_to_date && is_foreign && self.next_write(desired).is_none()
    }

    pub fn vouch(&mut self) {
        self.vouched = Some(self.revision);
    }

    fn is_restoration(&self, desired: &Desired) -> bool {
        self.stored.as_ref().is_some_and(|(content, _)| *content == desired.json)
    }

    /// When `desired` may be written, if not now. New content waits neither for a fight nor for a refusal.
    pub fn next_write(&self, desired: &Desired) -> Option<Instant> {
        let failure = self.failure.as_ref().filter(|it| it.content == desired.json || !it.is_refusal());
        let retry = failure.map(|failure| failure.retry).filter(|retry| *retry > Instant::now());
        retry.max(self.fight.paused_until().filter(|_| self.is_restoration(desired)))
    }

    pub async fn bring_in_step(&mut self, desired: &Desired) -> Standing {
        if !desired.up_to_date {
            if self.next_write(desired).is_some() || self.needs_vouching(desired) {
                return self.unstored();
            }
            if let Err(error) = self.write(desired).await {
                self.note_failure(error, desired).await;
                return self.unstored();
            }
        }
        self.stored = Some((Arc::clone(&desired.json), self.revision));
        self.failure = None;
        self.backoff.reset();
        Standing::Stored
    }

    fn unstored(&self) -> Standing {
        match self.failure.as_ref().filter(|failure| failure.is_refusal()) {
            Some(Failure { error, .. }) => Standing::Refused {
                reason: format!("{} cannot be stored: {error}", self.reference),
                intact: self.is_intact(),
            },
            None => Standing::Pending,
        }
    }

    async fn write(&mut self, desired: &Desired) -> Result<(), Error> {
        let wanted: Value = serde_json::from_str(&desired.json)?;
        let live = self.live.as_ref().map(Object::value).transpose()?;
        let rival = live.as_ref().and_then(last_other_writer);
        let stored = match live {
            Some(live) => self.cluster.replace(&self.target(), &over(live, wanted)).await?,
            None => self.cluster.create(&self.collection, &wanted).await?,
        };
        let is_restoration = self.is_restoration(desired);
        if is_restoration {
            self.fight.restored();
            self.rival = rival.or(self.rival.take());
        }
        tracing::info!(is_restoration, "stored {}", self.reference);
        self.set_live(Some(Object::try_from(&stored)?));
        Ok(())
    }

    async fn note_failure(&mut self, error: Error, desired: &Desired) {
        // The watch will tell who won a race, unless it has gone silent.
        if (error.is_conflict() || error.is_not_found())
            && let Ok(live) = self.cluster.get(&self.target()).await
            && let Ok(live) = live.as_ref().map(Object::try_from).transpose()
        {
            self.set_live(live);
        }
        let repeated = self.failure.take().filter(|before| before.error.code() == error.code());
        self.failure = Some(Failure {
            count: repeated.map_or(1, |before| before.count.saturating_add(1)),
            retry: Instant::now() + self.backoff.pause().max(error.retry_after().unwrap_or_default()),
            content: Arc::clone(&desired.json),
            error,
        });
    }

    fn target(&self) -> Target {
        self.collection.clone().name(&self.reference.name)
    }

    pub fn reference(&self) -> &ObjectRef {
        &self.reference
    }

    pub fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        let unknown = self.watch_failure.as_ref().map(|error| {
            Diagnostic::error("configuration-unknown", format!("cannot list and watch it: {error}"))
        });
        // Losing one race is routine.
        let failure =
            self.failure.as_ref().filter(|it| !it.error.is_conflict() || it.count > 1).map(|failure| {
                let code = if failure.is_refusal() { "write-refused" } else { "write-failed" };
                Diagnostic::error(code, format!("cannot store it, and will try again: {}", failure.error))
            });
        let fight = self.fight.is_on().then(|| {
            let rival = self.rival.as_deref().unwrap_or("someone");
            let advice = "if that is the platform, add its terms to the exemptions or platform_selector_keys";
            let message = format!("{rival} keeps undoing it, so it is restored ever less often; {advice}");
            Diagnostic::error("write-fight", message)
        });
        [unknown, failure, fight].into_iter().flatten().map(|it| it.about(self.reference.clone()))
    }
}

/// `wanted` with the metadata of `live`, which holds others' labels, annotations and owners, and the
/// resource version that makes the write fail if anyone came in between.
fn over(mut live: Value, mut wanted: Value) -> Value {
    let mut metadata = live["metadata"].take();
    if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
        annotations.remove(OWN_TERMS_ANNOTATION);
    }
    for field in ["labels", "annotations"] {
        for (key, value) in wanted["metadata"][field].as_object().into_iter().flatten() {
            metadata[field][key] = value.clone();
        }
    }
    wanted["metadata"] = metadata;
    wanted
}

fn last_other_writer(live: &Value) -> Option<String> {
    let entries = live["metadata"]["managedFields"].as_array()?.iter();
    let last = entries
        .filter(|entry| entry["manager"] != FIELD_MANAGER)
        .max_by_key(|entry| entry["time"].as_str())?;
    last["manager"].as_str().map(|manager| format!("the field manager {manager:?}"))
}
