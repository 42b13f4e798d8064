//! What a rule renders for one trigger: objects with a checked place, before any is compared.

use std::collections::BTreeMap;
use std::io;

use serde_json::{Map, Value};

use super::access::Access;
use super::ownership::label;
use super::plan::{Failure, Instance, meta, same_place};
use super::reads::Kind;
use super::session::check_name;
use crate::catalog::Resource;
use crate::diagnostic::ObjectRef;

/// For one rule and one trigger; also the most elements that its `foreach` lists may have.
pub const MAX_OBJECTS: usize = 10_000;
const MAX_BYTES: usize = 32 << 20;
/// No API server takes a larger request.
const MAX_OBJECT_BYTES: usize = 3 << 20;

/// The fields of `metadata` that describe one stored object, and mean nothing on a copy.
pub const SERVER_METADATA: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "selfLink",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
];

#[derive(Clone, Debug)]
pub struct Output {
    pub target: ObjectRef,
    /// Its `metadata` is a map, and so are the labels and annotations in it, if present.
    pub object: Value,
    pub source: Option<Instance>,
}

/// A `cloneList` with a fixed selector: a clone that it no longer yields has lost its source.
#[derive(Debug)]
pub struct Mirror {
    pub kind: Kind,
    pub from: String,
    pub to: String,
}

#[derive(Debug, Default)]
pub struct Rendered {
    pub outputs: Vec<Output>,
    pub failures: Vec<Failure>,
    pub mirrors: Vec<Mirror>,
    pub properties: BTreeMap<String, String>,
    /// Whether an object lost its labels because one was not a string.
    pub mislabelled: bool,
    /// Of the outputs, as JSON.
    pub bytes: usize,
}

/// Where a rule says that an object goes.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub resource: &'a Resource,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Rendered {
    pub fn failed(failure: Failure) -> Self {
        Self { failures: vec![failure], ..Self::default() }
    }

    /// Adds `body`, which is a copy of `source` if there is one. A copy onto its source is nothing.
    pub fn add(
        &mut self,
        access: &Access,
        Destination { resource, namespace, name }: Destination,
        body: Value,
        source: Option<Instance>,
    ) -> Result<(), Failure> {
        let target = access.place(resource, namespace, name)?;
        if source.as_ref().is_some_and(|source| same_place(&source.object, &target)) {
            return Ok(());
        }
        if !name.is_empty() || meta(&body, "generateName").is_empty() {
            check_name(&target)?;
        }
        let mut object = placed(body, &target)?;
        self.mislabelled |= drop_labels_unless_text(&mut object);
        let bytes = json_length(&object);
        self.bytes += bytes;
        let passed = if bytes > MAX_OBJECT_BYTES {
            format!("{} MiB for one object", MAX_OBJECT_BYTES >> 20)
        } else if self.bytes > MAX_BYTES || self.outputs.len() == MAX_OBJECTS {
            format!("{MAX_OBJECTS} objects or {} MiB for one trigger", MAX_BYTES >> 20)
        } else {
            self.outputs.push(Output { target, object, source });
            return Ok(());
        };
        Err(Failure::lasting("limit-exceeded", format!("the rule passed the limit of {passed}")))
    }
}

fn placed(body: Value, target: &ObjectRef) -> Result<Value, Failure> {
    let mut object = into_map(body, "the object")?;
    let mut metadata = into_map(object.remove("metadata").unwrap_or_default(), "its metadata")?;
    let from = metadata.get("namespace").and_then(Value::as_str).unwrap_or_default();
    // An owner in another namespace counts as gone, and the garbage collector would take the copy.
    if !from.is_empty() && from != target.namespace {
        metadata.remove("ownerReferences");
    }
    metadata.retain(|field, value| !value.is_null() && !SERVER_METADATA.contains(&field.as_str()));
    for field in ["labels", "annotations"] {
        if let Some(value) = metadata.remove(field) {
            let mut pairs = into_map(value, field)?;
            // The source may itself be generated, and nobody else gets to say who owns the copy.
            pairs.retain(|key, _| field != "labels" || !key.starts_with(label::PREFIX));
            metadata.insert(field.into(), pairs.into());
        }
    }
    for (field, text) in [("name", &target.name), ("namespace", &target.namespace)] {
        match text.as_str() {
            "" => metadata.remove(field),
            text => metadata.insert(field.into(), text.into()),
        };
    }
    object.insert("apiVersion".into(), target.api_version.as_str().into());
    object.insert("kind".into(), target.kind.as_str().into());
    object.insert("metadata".into(), metadata.into());
    Ok(object.into())
}

/// Kyverno takes labels of which one is a number, say, for none at all, and policies in use rely on the
/// object being made all the same. Null is an empty value.
fn drop_labels_unless_text(object: &mut Value) -> bool {
    let Some(Value::Object(labels)) = object["metadata"].get_mut("labels") else { return false };
    labels.values_mut().filter(|value| value.is_null()).for_each(|value| *value = "".into());
    let mislabelled = !labels.values().all(Value::is_string);
    if mislabelled {
        labels.clear();
    }
    mislabelled
}

fn into_map(value: Value, what: &str) -> Result<Map<String, Value>, Failure> {
    match value {
        Value::Object(map) => Ok(map),
        Value::Null => Ok(Map::new()),
        _ => Err(Failure::lasting("invalid-object", format!("{what} must be a map"))),
    }
}

/// The length of a value as compact JSON.
pub fn json_length(value: &Value) -> usize {
    struct Counter(usize);
    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    // A value always serialises, and the counter never fails.
    serde_json::to_writer(&mut counter, value).map_or(0, |()| counter.0)
}
