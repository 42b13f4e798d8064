//! Sends a batch's writes, many at a time, each with the preconditions that it was planned under.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::ledger::Ledger;
use crate::cluster::reads::lookup::Lookup;
use crate::cluster::{Cluster, Error, Target};
use crate::diagnostic::ObjectRef;
use crate::expr::json;
use crate::generate::{Action, FIELD_MANAGER, Failure, Kind, Live, Step, Verb, as_stored};

/// For the whole server.
pub const CONCURRENT_WRITES: usize = 16;

const BATCH_GAP: Duration = Duration::from_millis(200);

pub struct Writer {
    turns: Semaphore,
    last_write: Mutex<Option<Instant>>,
    pub ledger: Ledger,
}

enum Refusal {
    /// The object is not as it was when the step was planned.
    Outrun(String),
    Failed(Failure),
}

/// What others may depend on is written first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wave {
    MakeRoom,
    Containers,
    Identities,
    Rest,
    Deletions,
}

impl Default for Writer {
    fn default() -> Self {
        Self {
            turns: Semaphore::new(CONCURRENT_WRITES),
            last_write: Mutex::default(),
            ledger: Ledger::default(),
        }
    }
}

impl Writer {
    /// Also in the gap between two batches.
    pub fn is_busy(&self) -> bool {
        self.turns.available_permits() < CONCURRENT_WRITES
            || self.last_write.lock().is_some_and(|last| last.elapsed() < BATCH_GAP)
    }

    /// Marks what was applied and fails the steps that were refused. For each step, gives the server's
    /// reason if it must be planned again.
    pub async fn write(&self, lookup: &Lookup, steps: &mut [Step]) -> Vec<Option<String>> {
        let mut pending = Vec::new();
        for (index, step) in steps.iter_mut().enumerate() {
            let waves: Vec<_> = step.actions.iter().map(|action| wave(action, &step.actions)).collect();
            pending.extend(
                waves
                    .into_iter()
                    .zip(&mut step.actions)
                    .filter_map(|(wave, action)| Some((wave?, index, action))),
            );
        }
        pending.sort_by_key(|(wave, ..)| *wave);
        let mut refusals = Vec::new();
        for wave in pending.chunk_by_mut(|one, next| one.0 == next.0) {
            let writes = wave.iter_mut().map(|(_, index, action)| {
                async { self.send(lookup, action).await.err().map(|refusal| (*index, refusal)) }.boxed()
            });
            let outcomes: Vec<_> =
                stream::iter(Vec::from_iter(writes)).buffer_unordered(CONCURRENT_WRITES).collect().await;
            refusals.extend(outcomes.into_iter().flatten());
        }
        let mut conflicts = vec![None; steps.len()];
        for (index, refusal) in refusals {
            match refusal {
                Refusal::Outrun(reason) => conflicts[index] = Some(reason),
                Refusal::Failed(failure) => steps[index].result.fail(failure),
            }
        }
        conflicts
    }

    async fn send(&self, lookup: &Lookup, action: &mut Action) -> Result<(), Refusal> {
        let collection = lookup.collection(&Kind::of(&action.target), &action.target.namespace);
        let collection = collection.map_err(|error| Refusal::Failed(error.into()))?;
        let _turn = self.turns.acquire().await;
        let entry = self.ledger.begin(&action.target);
        // The request is boxed so that a batch of writes that wait their turn stays small.
        let stored = Box::pin(request(&lookup.cluster, collection, action))
            .await
            .map_err(|error| refusal(action, &error))?;
        if action.verb != Verb::Delete {
            action.target.name = ObjectRef::of(&stored).name;
            action.live = Some(Live::of(&stored));
        }
        action.applied = true;
        *self.last_write.lock() = Some(Instant::now());
        entry.accepted(action);
        Ok(())
    }
}

/// None for an action with nothing to write.
fn wave(action: &Action, of_step: &[Action]) -> Option<Wave> {
    let is_created_anew =
        || of_step.iter().any(|other| other.verb == Verb::Create && other.target == action.target);
    Some(match (action.verb, action.target.kind.as_str()) {
        _ if action.applied => return None,
        (Verb::Keep, _) => return None,
        (Verb::Delete, _) if is_created_anew() => Wave::MakeRoom,
        (Verb::Delete, _) => Wave::Deletions,
        (_, "Namespace" | "CustomResourceDefinition") => Wave::Containers,
        (_, "Role" | "ClusterRole" | "ServiceAccount") => Wave::Identities,
        _ => Wave::Rest,
    })
}

async fn request(cluster: &Cluster, collection: Target, action: &Action) -> Result<Value, Error> {
    let live = action.live.clone().unwrap_or_default();
    if action.verb == Verb::Delete {
        let target = collection.name(&action.target.name).with("propagationPolicy", "Background");
        return cluster.delete(&target, &live.uid, &live.resource_version).await.map(|()| Value::Null);
    }
    let collection = collection.with("fieldManager", FIELD_MANAGER);
    if action.verb == Verb::Create && (!action.server_side_apply || action.target.name.is_empty()) {
        return cluster.create(&collection, &action.object).await;
    }
    let (target, mut object) = (collection.name(&action.target.name), action.object.clone());
    if action.verb == Verb::Create {
        // An apply ignores the version when it creates, and no existing object has this one.
        object["metadata"]["resourceVersion"] = "1".into();
    } else {
        object["metadata"]["uid"] = live.uid.into();
        object["metadata"]["resourceVersion"] = live.resource_version.into();
    }
    if action.server_side_apply {
        cluster.apply(&target, &as_stored(&object)).await
    } else {
        cluster.replace(&target, &object).await
    }
}

fn refusal(action: &Action, error: &Error) -> Refusal {
    let verb = match action.verb {
        Verb::Create => "create",
        Verb::Delete => "delete",
        Verb::Update | Verb::Keep => "update",
    };
    let message =
        format!("cannot {verb} {}: {}", action.target, without_values(&error.to_string(), &action.object));
    let is_retryable = match error.code() {
        Some(409) => return Refusal::Outrun(message),
        Some(404) if action.verb != Verb::Create => return Refusal::Outrun(message),
        // A missing namespace, a quota or a right may change; a namespace on its way out will not.
        Some(403 | 404) => !message.contains("because it is being terminated"),
        _ => error.is_transient(),
    };
    Refusal::Failed(Failure { code: "write-refused", message, retryable: is_retryable })
}

/// The server and its webhooks quote what they refuse, and any field may have been made from a Secret.
fn without_values(message: &str, object: &Value) -> String {
    const HIDDEN: &str = "(hidden)";
    let mut message = message.to_owned();
    if object["kind"] == "Secret" {
        let values =
            ["data", "stringData"].into_iter().filter_map(|field| object[field].as_object()).flatten();
        for text in values.map(|(_, value)| json::as_text(value)) {
            let decoded = STANDARD.decode(&*text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            // Hiding every `a` would hide the reason, and show which letter the secret is.
            for form in [STANDARD.encode(&*text), text.into_owned()]
                .into_iter()
                .chain(decoded)
                .filter(|form| form.len() > 3)
            {
                message = message.replace(&form, HIDDEN);
            }
        }
    }
    let mut parts = message.split(" value: ");
    let opening = parts.next().unwrap_or_default().to_owned();
    parts.fold(opening, |out, part| {
        let mut values = serde_json::Deserializer::from_str(part).into_iter::<serde::de::IgnoredAny>();
        // Go's own notation for a struct is no JSON, and has no end that can be told.
        let rest = match values.next() {
            Some(Ok(_)) => &part[values.byte_offset()..],
            _ => part.rfind(": ").map_or("", |colon| &part[colon..]),
        };
        format!("{out} value: {HIDDEN}{rest}")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_keeps_its_reason_and_loses_the_values() {
        let secret =
            json!({"kind": "Secret", "data": {"a": "aHVudGVyMg=="}, "stringData": {"b": "swordfish"}});
        assert_eq!(
            without_values("no hunter2, aHVudGVyMg== or swordfish", &secret),
            "no (hidden), (hidden) or (hidden)"
        );
        assert_eq!(
            without_values(
                r#"labels: Invalid value: "a\": b": too odd, x: Invalid value: T{A:"b"}: immutable"#,
                &json!({})
            ),
            "labels: Invalid value: (hidden): too odd, x: Invalid value: (hidden): immutable"
        );
    }
}
