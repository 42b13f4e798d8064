//! Edits to a JSON document, each recorded as JSON Patch operations and a message.

use std::fmt;

use serde_json::{Map, Value, json};

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// Such as `spec.rules[0].skipBackgroundRequests`.
    pub field: String,
    pub message: String,
    pub operations: Vec<Value>,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// A position in the document, spelled out only if something changes there.
pub enum Place<'p> {
    Root,
    Key(&'p Place<'p>, &'p str),
    Index(&'p Place<'p>, usize),
}

impl<'p> Place<'p> {
    pub fn key(&'p self, key: &'p str) -> Self {
        Self::Key(self, key)
    }

    pub fn index(&'p self, index: usize) -> Self {
        Self::Index(self, index)
    }

    pub fn pointer(&self) -> String {
        match self {
            Self::Root => String::new(),
            Self::Key(parent, key) => {
                format!("{}/{}", parent.pointer(), key.replace('~', "~0").replace('/', "~1"))
            }
            Self::Index(parent, index) => format!("{}/{index}", parent.pointer()),
        }
    }

    pub fn field(&self) -> String {
        match self {
            Self::Root => String::new(),
            Self::Key(Self::Root, key) => (*key).to_owned(),
            Self::Key(parent, key) => format!("{}.{key}", parent.field()),
            Self::Index(parent, index) => format!("{}[{index}]", parent.field()),
        }
    }

    /// `add` also replaces a key's value, and inserts into a list.
    pub fn add(&self, value: &Value) -> Value {
        json!({"op": "add", "path": self.pointer(), "value": value})
    }

    pub fn replace(&self, value: &Value) -> Value {
        json!({"op": "replace", "path": self.pointer(), "value": value})
    }

    pub fn remove(&self) -> Value {
        json!({"op": "remove", "path": self.pointer()})
    }
}

#[derive(Default)]
pub struct Changes(Vec<Change>);

impl Changes {
    pub fn record(&mut self, place: &Place, message: impl Into<String>, operations: impl Into<Vec<Value>>) {
        self.0.push(Change { field: place.field(), message: message.into(), operations: operations.into() });
    }

    /// Sets a key of the object at `parent`.
    pub fn set(&mut self, object: &mut Map<String, Value>, parent: &Place, key: &str, value: Value) {
        let place = parent.key(key);
        self.record(&place, format!("set to {value}"), [place.add(&value)]);
        object.insert(key.to_owned(), value);
    }

    pub fn into_vec(self) -> Vec<Change> {
        self.0
    }
}
