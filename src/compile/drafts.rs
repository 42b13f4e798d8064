//! Each path's webhooks, kept from one routing to the next, so that a change builds only the paths that it touches.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::value::{RawValue, to_raw_value};

use super::demand::Lane;
use super::live::Additions;
use super::risks::{self, Found};
use super::webhooks::Detail;
use crate::admission::Webhook;
use crate::check::Checker;

/// Valid for one context and one state of the live configurations.
#[derive(Default)]
pub struct Drafts {
    current: HashMap<Key, Arc<[Draft]>>,
    /// Those of the last routing that this one has not asked for.
    earlier: HashMap<Key, Arc<[Draft]>>,
}

/// All that a path's webhooks depend on.
#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    pub lane: Lane,
    pub name: String,
    pub detail: Detail,
    /// Of each lane that is served there.
    pub revisions: Vec<u64>,
}

/// A webhook as the policies ask for it, with the name that it would like.
pub struct Draft {
    pub webhook: Webhook,
    /// The length of its JSON.
    pub bytes: usize,
    finished: Mutex<Option<Arc<Finished>>>,
}

/// A webhook as it is written.
pub struct Finished {
    pub webhook: Webhook,
    pub json: Box<RawValue>,
    pub risks: Vec<Arc<Found>>,
}

impl Drafts {
    /// Forgets what was not used since the last call.
    pub fn turn(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }

    pub fn take(&mut self, key: &Key, build: impl FnOnce() -> Vec<Webhook>) -> Arc<[Draft]> {
        let known = self.earlier.remove(key).or_else(|| self.current.remove(key));
        known.unwrap_or_else(|| build().into_iter().map(Draft::new).collect())
    }

    pub fn keep(&mut self, key: Key, drafts: Arc<[Draft]>) {
        self.current.insert(key, drafts);
    }
}

impl Draft {
    fn new(webhook: Webhook) -> Self {
        Self { bytes: json(&webhook).get().len(), webhook, finished: Mutex::default() }
    }

    pub fn finish(&self, name: String, additions: &Additions<'_>, checker: &Checker) -> Arc<Finished> {
        let mut last = self.finished.lock();
        if let Some(finished) = last.as_ref().filter(|it| it.webhook.name == name) {
            return Arc::clone(finished);
        }
        let mut webhook = Webhook { name, ..self.webhook.clone() };
        additions.apply(&mut webhook);
        let finished = Finished { json: json(&webhook), risks: risks::of(&webhook, checker), webhook };
        Arc::clone(last.insert(finished.into()))
    }
}

fn json(webhook: &Webhook) -> Box<RawValue> {
    to_raw_value(webhook).expect("a webhook has only text as keys")
}
