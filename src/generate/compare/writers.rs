//! Who wrote which field of a stored object, from its `managedFields`. That is how a field which somebody
//! added is told from one which the server filled in.

use serde_json::Value;

use crate::generate::ownership::label;
use crate::generate::plan::items;

/// What these write, such as a claim's volume or an account's token, is as good as a default.
const CONTROL_PLANE: [&str; 5] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "clusterrole-aggregation-controller",
];

/// What some writers own of one part of an object.
#[derive(Clone, Debug)]
pub enum Written<'a> {
    /// The object keeps no record of its writers.
    Untracked,
    /// They own something around this part as a whole, so any of it may be theirs.
    Whole,
    /// Their `fieldsV1` for this part; empty if they own none of it.
    Sets(Vec<&'a Value>),
}

impl<'a> Written<'a> {
    /// By every client, policyc included.
    pub fn by_clients(object: &'a Value) -> Self {
        Self::by(object, |_| true)
    }

    /// By the clients that did not generate the object. With `lately`, only since it was last replaced:
    /// what they still own from before that is what the server filled in again.
    pub fn by_others(object: &'a Value, lately: bool) -> Self {
        let generates = |entry: &Value| {
            let labels = &entry["fieldsV1"]["f:metadata"]["f:labels"];
            [label::POLICY_NAME, label::RECORD].iter().any(|key| labels.get(format!("f:{key}")).is_some())
        };
        let own = items(&object["metadata"]["managedFields"]).iter().filter(|entry| generates(entry));
        let since = own.filter_map(|entry| entry["time"].as_str()).max().filter(|_| lately);
        Self::by(object, |entry| {
            !generates(entry) && entry["time"].as_str().is_none_or(|time| Some(time) >= since)
        })
    }

    fn by(object: &'a Value, wanted: impl Fn(&Value) -> bool) -> Self {
        let entries = items(&object["metadata"]["managedFields"]);
        if entries.is_empty() {
            return Self::Untracked;
        }
        let is_client = |entry: &Value| !CONTROL_PLANE.iter().any(|manager| entry["manager"] == *manager);
        let entries = entries.iter().filter(|entry| is_client(entry) && wanted(entry));
        Self::Sets(entries.map(|entry| &entry["fieldsV1"]).filter(|set| !is_leaf(set)).collect())
    }

    pub fn field(&self, name: &str) -> Self {
        self.below(|set| set.get(format!("f:{name}")))
    }

    pub fn item(&self, item: &Value) -> Self {
        self.below(|set| {
            set.as_object()?.iter().find(|(key, _)| names_item(key, item)).map(|(_, below)| below)
        })
    }

    fn below(&self, child: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        match self {
            Self::Sets(sets) if sets.iter().any(|set| is_leaf(set)) => Self::Whole,
            Self::Sets(sets) => Self::Sets(sets.iter().copied().filter_map(child).collect()),
            other => other.clone(),
        }
    }

    pub fn is_nothing(&self) -> bool {
        matches!(self, Self::Sets(sets) if sets.is_empty())
    }

    /// Whether they wrote this very part.
    pub fn is_certain(&self) -> bool {
        matches!(self, Self::Sets(sets) if !sets.is_empty())
    }
}

fn is_leaf(set: &Value) -> bool {
    set.as_object().is_none_or(|below| below.is_empty())
}

/// An item of a list is named by its key fields, as `k:{"name":"a"}`, or by its value, as `v:"a"`.
fn names_item(key: &str, item: &Value) -> bool {
    match key.split_once(':').map(|(form, json)| (form, serde_json::from_str(json))) {
        Some(("k", Ok(Value::Object(fields)))) => fields.iter().all(|(name, value)| item[name] == *value),
        Some(("v", Ok(value))) => *item == value,
        _ => false,
    }
}
