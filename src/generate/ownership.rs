//! Who generated an object, as its labels say. They are Kyverno's, so each program recognises the
//! other's objects, and nothing is lost in a restart.
//!
//! A text that is no valid label value is shortened there, and spelt out in hex in numbered labels
//! beside it: a GET needs the whole name.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::plan::{Instance, Live, group_of, meta};
use crate::admission::GroupVersionKind;
use crate::admission::names::is_label_value;
use crate::diagnostic::ObjectRef;

/// The field manager of every write, under which Kyverno applies too.
pub const FIELD_MANAGER: &str = "kyverno-generate";

/// The labels on a generated object.
pub mod label {
    pub const PREFIX: &str = "generate.kyverno.io/";
    pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
    /// Every generated object has this one.
    pub const POLICY_NAME: &str = "generate.kyverno.io/policy-name";
    pub const POLICY_NAMESPACE: &str = "generate.kyverno.io/policy-namespace";
    /// Absent for a GeneratingPolicy.
    pub const RULE_NAME: &str = "generate.kyverno.io/rule-name";
    pub const TRIGGER_UID: &str = "generate.kyverno.io/trigger-uid";
    pub const SOURCE_UID: &str = "generate.kyverno.io/source-uid";
    /// Kyverno writes this on what it clones from.
    pub const CLONE_SOURCE: &str = "generate.kyverno.io/clone-source";
    /// `delete` or `keep`: the policy cannot say so once it is gone.
    pub const ON_POLICY_DELETE: &str = "generate.kyverno.io/on-policy-delete";
    /// A digest of how the rule spelt its target and source, which tells a renamed one.
    pub const AIM: &str = "generate.kyverno.io/aim";
    /// A digest of the object's own kind and name. Controllers copy labels, as from a Service to its
    /// Endpoints, and the copy is not generated.
    pub const PLACE: &str = "generate.kyverno.io/place";
    /// Stands for the name of an object whose name is drawn anew each time.
    pub const SLOT: &str = "generate.kyverno.io/slot";
    /// Digests of what was last rendered, which tell a field that the policy dropped.
    pub const RECORD: &str = "generate.kyverno.io/record";
    /// Digests of the labels, annotations and finalizers that were rendered; the rest are others'.
    pub const KEYS: &str = "generate.kyverno.io/keys";
}

const LONGEST_VALUE: usize = 63;

/// The rule that generated an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub policy: String,
    /// Empty for a cluster-wide policy. None where Kyverno left it out, as it does for either scope of
    /// GeneratingPolicy.
    pub namespace: Option<String>,
    /// Empty for a GeneratingPolicy.
    pub rule: String,
}

/// A generated object, as far as its metadata tells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generated {
    pub target: ObjectRef,
    pub live: Live,
    pub owner: Owner,
    pub trigger: Instance,
    /// Set for a clone.
    pub source: Option<Arc<Instance>>,
    /// Whether it goes with its policy. None if Kyverno generated it.
    pub goes_with_policy: Option<bool>,
    /// See [`label::AIM`]. Empty if Kyverno generated it.
    pub aim: String,
    /// See [`label::SLOT`]. Empty for a fixed name.
    pub slot: String,
    pub terminating: bool,
}

impl Generated {
    /// None for an object that no policy generated. It must state its own `apiVersion` and `kind`.
    pub fn read(object: &Value) -> Option<Self> {
        let labels = object["metadata"]["labels"].as_object()?;
        let text = |key: &str| read_text(labels, key).unwrap_or_default();
        let owner = Owner {
            policy: read_text(labels, label::POLICY_NAME).filter(|name| !name.is_empty())?,
            namespace: read_text(labels, label::POLICY_NAMESPACE),
            rule: text(label::RULE_NAME),
        };
        let target = ObjectRef::of(object);
        // Anyone can set labels, and a namespaced policy owns nothing elsewhere.
        if owner.namespace.as_ref().is_some_and(|own| !own.is_empty() && *own != target.namespace) {
            return None;
        }
        let slot = text(label::SLOT);
        let copied = match labels.get(label::PLACE) {
            Some(place) => *place != place_of(&target, !slot.is_empty()),
            None => matches!(target.kind.as_str(), "Endpoints" | "EndpointSlice"),
        };
        if copied {
            return None;
        }
        let source = labels.contains_key(label::SOURCE_UID) || labels.contains_key(&part("source", "name"));
        let source = source.then(|| {
            let mut source = read_instance(labels, "source");
            (source.object.api_version, source.object.kind) =
                (target.api_version.clone(), target.kind.clone());
            Arc::new(source)
        });
        let mut trigger = read_instance(labels, "trigger");
        if trigger.object.kind == "Namespace" && trigger.object.api_version == "v1" {
            trigger.object.namespace.clear();
        }
        let policy_deletion = labels.get(label::ON_POLICY_DELETE);
        Some(Self {
            target,
            live: Live::of(object),
            owner,
            trigger,
            source,
            goes_with_policy: policy_deletion.map(|value| value == "delete"),
            aim: text(label::AIM),
            slot,
            terminating: !meta(object, "deletionTimestamp").is_empty(),
        })
    }

    /// Whether this policy generated it, by any rule.
    pub fn is_from(&self, policy: &ObjectRef, classic: bool) -> bool {
        self.owner.policy == policy.name
            && self.owner.rule.is_empty() != classic
            && match &self.owner.namespace {
                Some(namespace) => *namespace == policy.namespace,
                None => policy.namespace.is_empty() || policy.namespace == self.target.namespace,
            }
    }
}

/// The labels that name a rule and its trigger.
pub fn owner_labels(policy: &ObjectRef, rule: &str, trigger: &Instance) -> Map<String, Value> {
    let mut labels = Map::new();
    labels.insert(label::MANAGED_BY.into(), "kyverno".into());
    write_text(&mut labels, label::POLICY_NAME.into(), &policy.name);
    write_text(&mut labels, label::POLICY_NAMESPACE.into(), &policy.namespace);
    if !rule.is_empty() {
        write_text(&mut labels, label::RULE_NAME.into(), rule);
    }
    write_instance(&mut labels, "trigger", trigger);
    labels
}

/// See [`label::PLACE`]. A name that is drawn, perhaps by the server, is left out.
pub fn place_of(target: &ObjectRef, name_is_drawn: bool) -> String {
    let name = if name_is_drawn { "" } else { &target.name };
    digest([group_of(&target.api_version), &target.kind, &target.namespace, name].join("/").as_bytes())
}

/// Adds the labels that name a clone's source.
pub fn add_source(labels: &mut Map<String, Value>, source: &Instance) {
    write_instance(labels, "source", source);
}

/// The labels to search by for what a policy generated, or one rule of it, or that for one trigger.
pub fn search_labels(policy: &str, rule: &str, trigger_uid: &str) -> BTreeMap<String, String> {
    [(label::POLICY_NAME, policy), (label::RULE_NAME, rule), (label::TRIGGER_UID, trigger_uid)]
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(key, text)| (key.to_owned(), label_value(text).into_owned()))
        .collect()
}

/// `text` if a label can hold it, or else its start and a digest.
pub fn label_value(text: &str) -> Cow<'_, str> {
    if is_label_value(text) {
        return text.into();
    }
    let start = text.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' });
    let short = format!("{}-{}", start.take(40).collect::<String>(), digest(text.as_bytes()));
    short.trim_start_matches('-').to_owned().into()
}

/// Sixteen hex digits that stand for `bytes`, in every release.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}

/// Writes hex digits of any number into the labels `KEY-0`, `KEY-1` and so on.
pub fn write_numbered(labels: &mut Map<String, Value>, key: &str, digits: &str) {
    for (index, chunk) in digits.as_bytes().chunks(LONGEST_VALUE).enumerate() {
        labels.insert(format!("{key}-{index}"), String::from_utf8_lossy(chunk).into());
    }
}

/// The inverse of [`write_numbered`].
pub fn read_numbered(labels: &Map<String, Value>, key: &str) -> String {
    (0..).map_while(|index| labels.get(&format!("{key}-{index}"))?.as_str()).collect()
}

fn write_text(labels: &mut Map<String, Value>, key: String, text: &str) {
    let value = label_value(text);
    if value != text {
        write_numbered(labels, &key, &hex::encode(text));
    }
    labels.insert(key, value.into());
}

fn read_text(labels: &Map<String, Value>, key: &str) -> Option<String> {
    let value = labels.get(key)?.as_str()?;
    let whole = hex::decode(read_numbered(labels, key)).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    Some(whole.filter(|whole| label_value(whole) == value).unwrap_or_else(|| value.into()))
}

fn part(role: &str, field: &str) -> String {
    [label::PREFIX, role, "-", field].concat()
}

fn write_instance(labels: &mut Map<String, Value>, role: &str, Instance { object, uid }: &Instance) {
    let (group, version) = object.api_version.split_once('/').unwrap_or(("", &object.api_version));
    let fields = [
        ("group", group),
        ("version", version),
        ("kind", &object.kind),
        ("namespace", &object.namespace),
        ("name", &object.name),
        ("uid", uid),
    ];
    for (field, text) in fields {
        write_text(labels, part(role, field), text);
    }
}

fn read_instance(labels: &Map<String, Value>, role: &str) -> Instance {
    let field = |field| read_text(labels, &part(role, field)).unwrap_or_default();
    let kind = GroupVersionKind { group: field("group"), version: field("version"), kind: field("kind") };
    let (api_version, namespace, name) = (kind.api_version(), field("namespace"), field("name"));
    Instance { object: ObjectRef { api_version, kind: kind.kind, namespace, name }, uid: field("uid") }
}
