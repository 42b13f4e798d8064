//! Records that wait to be stored. Objects matter more, so records slow to a trickle while those are written.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Follower;
use crate::cluster::generate::records;
use crate::generate::{Step, Verb};

const MAX_STEPS: usize = 16_384;
const STEPS_AT_ONCE: usize = 32;
const GLANCE: Duration = Duration::from_millis(50);
const GLANCES_BEFORE_GOING_AHEAD: usize = 100;

#[derive(Default)]
pub struct Backlog {
    /// Steps are far smaller than the records that are made of them.
    steps: Mutex<VecDeque<(Box<Step>, Timestamp)>>,
    news: Notify,
}

impl Backlog {
    pub fn push(&self, step: &Step) {
        let mut steps = self.steps.lock();
        if steps.len() < MAX_STEPS {
            let mut step = step.clone();
            step.actions.retain(|action| action.verb != Verb::Keep);
            step.actions.iter_mut().for_each(|action| action.object = Value::Null);
            steps.push_back((step.into(), Timestamp::now()));
            self.news.notify_one();
            if steps.len() == MAX_STEPS {
                tracing::warn!(
                    "dropping events and reports, because {MAX_STEPS} results wait to be recorded"
                );
            }
        }
    }
}

impl Follower {
    pub(super) async fn drain_backlog(self: Arc<Self>) {
        let shared = &self.generator.0;
        loop {
            if self.backlog.steps.lock().is_empty() {
                self.backlog.news.notified().await;
            }
            for _ in 0..GLANCES_BEFORE_GOING_AHEAD {
                if !shared.writer.is_busy() {
                    break;
                }
                sleep(GLANCE).await;
            }
            let (steps, times): (Vec<Step>, Vec<Timestamp>) = {
                let mut waiting = self.backlog.steps.lock();
                let count = waiting.len().min(STEPS_AT_ONCE);
                waiting.drain(..count).map(|(step, time)| (*step, time)).unzip()
            };
            if let (Ok(lookup), Some(time)) = (self.generator.lookup(), times.last()) {
                shared
                    .recorder
                    .record(&lookup, records::of_steps(&steps, &self.policies().await, *time))
                    .await;
            }
        }
    }
}
