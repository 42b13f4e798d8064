//! Whether a stored object is still what a rule wants, and what to submit if it is not.
//!
//! A changed, removed or added field is a difference. Defaults, status, and others' labels, annotations,
//! finalizers and owners are none; under server-side apply, nor are other managers' fields. A field that
//! the policy dropped shows in the record label.

mod server;
mod writers;

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use self::server::Spot;
pub use self::writers::Written;
use super::ownership::{self, label};
use super::plan::{group_of, items, text};

/// Six hex digits stand for each label, annotation, finalizer and owner in [`label::KEYS`].
const KEY_DIGITS: usize = 6;
const MAPS: [&str; 2] = ["labels", "annotations"];
const LISTS: [&str; 2] = ["finalizers", "ownerReferences"];

/// `desired` has all its labels.
pub fn differs(desired: &Value, live: &Value, server_side_apply: bool) -> bool {
    let recorded = live["metadata"]["labels"].get(label::RECORD).is_some();
    if metadata_differs(&desired["metadata"], &live["metadata"], recorded) {
        return true;
    }
    let others = if recorded { Written::by_others(live, !server_side_apply) } else { Written::Untracked };
    // Without a record, only applying again shows what the policy has dropped.
    if server_side_apply && !recorded && !items(&live["metadata"]["managedFields"]).is_empty() {
        return true;
    }
    let spot = Spot::root(group_of(desired["apiVersion"].as_str().unwrap_or_default()));
    Comparison { server_side_apply }.differs(&as_stored(desired), live, spot, &others)
}

fn metadata_differs(desired: &Value, live: &Value, recorded: bool) -> bool {
    let map_differs = |field: &str| {
        pairs(&desired[field]).any(|(key, value)| match live[field].get(key) {
            // One trigger is served in several versions.
            Some(stored) => {
                stored != value && !value.is_null() && key != "generate.kyverno.io/trigger-version"
            }
            // Kyverno writes fewer labels, and its objects are not rewritten just for that.
            None => recorded || !key.starts_with(label::PREFIX),
        })
    };
    let list_differs = |field: &str| {
        items(&desired[field])
            .iter()
            .any(|item| items(&live[field]).iter().all(|stored| key_of(stored) != key_of(item)))
    };
    MAPS.into_iter().any(map_differs) || LISTS.into_iter().any(list_differs)
}

struct Comparison {
    server_side_apply: bool,
}

impl Comparison {
    fn differs(&self, desired: &Value, live: &Value, spot: Spot, others: &Written) -> bool {
        match (desired, live) {
            (Value::Object(wanted), Value::Object(stored)) => {
                let compared = |(name, _): &(&String, &Value)| !spot.name.is_empty() || is_content(name);
                let changed = wanted.iter().filter(compared).any(|(name, value)| match &live[name] {
                    _ if value.is_null() => false,
                    Value::Null => !spot.field(name).drops(value),
                    found => self.differs(value, found, spot.field(name), &others.field(name)),
                });
                let mut extra =
                    stored.iter().filter(compared).filter(|(name, _)| desired[name.as_str()].is_null());
                changed
                    || extra.any(|(name, value)| self.is_added(value, spot.field(name), &others.field(name)))
            }
            (Value::Array(wanted), Value::Array(stored)) => {
                // Items that admission or another manager put in may stand anywhere among the wanted ones.
                let mut wanted = wanted.iter().peekable();
                let added = stored.iter().any(|item| {
                    let others = others.item(item);
                    let is_wanted = wanted.next_if(|next| !self.differs(next, item, spot, &others)).is_some();
                    !(is_wanted || others.is_nothing() || self.server_side_apply && others.is_certain())
                });
                added || wanted.peek().is_some()
            }
            _ => !spot.stores_alike(desired, live),
        }
    }

    /// Whether a field that the rule does not give is someone's edit.
    fn is_added(&self, value: &Value, spot: Spot, others: &Written) -> bool {
        match others {
            Written::Sets(_) => others.is_certain() && !self.server_side_apply && !spot.fills_always(value),
            Written::Untracked if self.server_side_apply => false,
            Written::Untracked | Written::Whole => !spot.may_fill(value),
        }
    }
}

fn is_content(field: &str) -> bool {
    !matches!(field, "apiVersion" | "kind" | "metadata" | "status")
}

/// A Secret with its `stringData` folded into `data`, as the server does; anything else as it is.
pub fn as_stored(object: &Value) -> Cow<'_, Value> {
    if object["kind"] != "Secret" || object["apiVersion"] != "v1" || !object["stringData"].is_object() {
        return Cow::Borrowed(object);
    }
    let encoded = pairs(&object["stringData"])
        .map(|(key, value)| (key.clone(), BASE64_STANDARD.encode(text(value)).into()));
    let data: Map<_, _> =
        pairs(&object["data"]).map(|(key, value)| (key.clone(), value.clone())).chain(encoded).collect();
    let mut folded = object.clone();
    folded["data"] = data.into();
    folded.as_object_mut().and_then(|fields| fields.remove("stringData"));
    Cow::Owned(folded)
}

/// The digits for [`label::KEYS`], from metadata that has only what the policy gave it.
pub fn keys(metadata: &Value) -> String {
    let in_maps = MAPS
        .into_iter()
        .flat_map(|field| pairs(&metadata[field]).map(move |(key, _)| key_digits(field, key)));
    let in_lists = LISTS
        .into_iter()
        .flat_map(|field| items(&metadata[field]).iter().map(move |item| key_digits(field, key_of(item))));
    in_maps.chain(in_lists).collect()
}

fn key_digits(field: &str, key: &str) -> String {
    let mut digits = ownership::digest([field, key].concat().as_bytes());
    digits.truncate(KEY_DIGITS);
    digits
}

/// A finalizer's name, or an owner's uid.
fn key_of(item: &Value) -> &str {
    item.as_str().or(item["uid"].as_str()).unwrap_or_default()
}

fn pairs(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// Adds to a replacement all that it must not take away: others' metadata, and what the server set.
pub fn keep_the_rest(desired: &mut Value, live: &Value) {
    let stored = &live["metadata"];
    let rendered = stored["labels"]
        .as_object()
        .map(|labels| ownership::read_numbered(labels, label::KEYS))
        .unwrap_or_default();
    let is_others = |field: &str, key: &str| {
        let digits = key_digits(field, key);
        !rendered.as_bytes().chunks(KEY_DIGITS).any(|chunk| chunk == digits.as_bytes())
            && (field != "labels" || !key.starts_with(label::PREFIX) || key == label::CLONE_SOURCE)
    };
    let metadata = &mut desired["metadata"];
    for field in MAPS {
        for (key, value) in pairs(&stored[field]).filter(|(key, _)| is_others(field, key)) {
            if metadata[field].get(key).is_none() {
                metadata[field][key] = value.clone();
            }
        }
    }
    for field in LISTS {
        let wanted = items(&metadata[field]);
        let is_new = |item: &&Value| wanted.iter().all(|own| key_of(own) != key_of(item));
        let kept = items(&stored[field]).iter().filter(|item| is_others(field, key_of(item))).filter(is_new);
        let all: Vec<Value> = wanted.iter().chain(kept).cloned().collect();
        if !all.is_empty() {
            metadata[field] = all.into();
        }
    }
    keep_unwritten(desired, live, &Written::by_clients(live), true);
}

/// Some of what no client wrote is immutable, such as a claim's volume or a Job's selector.
fn keep_unwritten(desired: &mut Value, live: &Value, clients: &Written, is_root: bool) {
    let Value::Object(wanted) = desired else { return };
    for (name, stored) in pairs(live).filter(|(name, _)| !is_root || is_content(name)) {
        let clients = clients.field(name);
        match wanted.get_mut(name) {
            Some(inner) => keep_unwritten(inner, stored, &clients, false),
            None if clients.is_nothing() => _ = wanted.insert(name.clone(), stored.clone()),
            None => {}
        }
    }
}
