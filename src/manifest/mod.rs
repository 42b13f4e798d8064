//! JSON or YAML text to objects, read as kubectl reads it.
//!
//! Text is a stream of documents, and a document is an object or a List of objects. JSON is scanned
//! once and lent out uncopied. Anything else is YAML, which becomes a tree and then JSON text, so
//! that the rest of the crate knows one format.

mod json;
mod locate;
mod scalar;
mod weight;
mod yaml;

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use crate::caller;
use crate::quota::Quota;

pub use locate::{Locator, locate};
pub use weight::{MAX_TOTAL_BYTES, weight};

/// How deep maps and lists may nest.
pub const MAX_DEPTH: usize = 100;
/// In one text.
const MAX_OBJECTS: usize = 100_000;

/// One object of the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document<'a> {
    /// The object as JSON text, borrowed when the input was JSON.
    pub json: Cow<'a, str>,
    /// Empty if the object does not state it.
    pub api_version: String,
    /// Empty if the object does not state it.
    pub kind: String,
    /// Where the object starts, from 1.
    pub line: usize,
}

impl Document<'_> {
    /// The object as a `T`. A failure is placed at the start of the object.
    pub fn decode<'s, T: Deserialize<'s>>(&'s self) -> Result<T, Error> {
        serde_json::from_str(&self.json).map_err(|error| self.error(json::cause_in(&self.json, &error)))
    }

    /// As [`Self::decode`], for a caller that keeps many. `memory` is a quota of [`MAX_TOTAL_BYTES`].
    pub fn keep<'s, T: Deserialize<'s>>(&'s self, memory: &Quota) -> Result<T, Error> {
        if memory.spend(weight::rough_weight(&self.json)) {
            self.decode()
        } else {
            Err(Error::too_heavy(self.line))
        }
    }

    /// An error at the start of the object.
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::syntax(self.line, 1, message)
    }

    pub fn into_owned(self) -> Document<'static> {
        Document { json: self.json.into_owned().into(), ..self }
    }

    /// Refuses an object that is too heavy, or that follows too many others in its text.
    fn within_limits(self, earlier: usize) -> Result<Self, Error> {
        caller::stop_if_gone();
        if earlier == MAX_OBJECTS {
            return Err(Error::too_many(self.line));
        }
        weight::check(&self.json, self.line).map(|()| self)
    }

    /// The API server leaves the type out of the items of a `PodList`; kubectl puts it back.
    fn typed_by_list(self, api_version: &str, list_kind: &str) -> Self {
        let kind = list_kind.strip_suffix("List").unwrap_or_default();
        if kind.is_empty() || !self.kind.is_empty() || !self.api_version.is_empty() {
            return self;
        }
        let Ok(Value::Object(mut object)) = self.decode() else { return self };
        object.insert("apiVersion".into(), api_version.into());
        object.insert("kind".into(), kind.into());
        let json = Value::Object(object).to_string().into();
        Self { json, api_version: api_version.into(), kind: kind.into(), line: self.line }
    }
}

/// Why text could not be read, and where. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct Error {
    pub line: usize,
    pub column: usize,
    pub message: String,
    limit: bool,
}

impl Error {
    fn syntax(line: usize, column: usize, message: impl Into<String>) -> Self {
        Self { line, column, message: message.into(), limit: false }
    }

    fn limit(line: usize, column: usize, message: impl Into<String>) -> Self {
        Self { limit: true, ..Self::syntax(line, column, message) }
    }

    fn too_deep(line: usize, column: usize) -> Self {
        Self::limit(line, column, format!("maps and lists nest deeper than the limit of {MAX_DEPTH}"))
    }

    fn too_many(line: usize) -> Self {
        Self::limit(line, 1, format!("one text holds more objects than the limit of {MAX_OBJECTS}"))
    }

    /// For the object at which a quota of [`MAX_TOTAL_BYTES`] runs out.
    pub fn too_heavy(line: usize) -> Self {
        let limit = MAX_TOTAL_BYTES >> 20;
        Self::limit(
            line,
            1,
            format!("in memory, all the objects together would pass the limit of {limit} MiB"),
        )
    }

    /// Whether the text passed a stated limit, as opposed to being malformed.
    pub fn is_limit(&self) -> bool {
        self.limit
    }
}

/// Every object in `text`, with Lists expanded and empty documents dropped.
pub fn read(text: &str) -> Result<Vec<Document<'_>>, Error> {
    json_or_yaml(text, json::documents, yaml::documents)
}

/// The objects of [`read`], decoded.
pub fn values(text: &str) -> Result<Vec<Value>, Error> {
    read(text)?.iter().map(Document::decode).collect()
}

/// The one value in `text`, of any type, with a List left as it is. Empty text is null.
pub fn value(text: &str) -> Result<Value, Error> {
    // Most optional fields of a request are empty, and need no parser.
    if text.is_empty() {
        return Ok(Value::Null);
    }
    json_or_yaml(text, json::value, yaml::value)
}

/// What opens as JSON may still be YAML, such as `{a: 1}` or JSON objects with `---` between them.
/// If it is neither, the reader that came further has the better message.
fn json_or_yaml<'a, T>(
    text: &'a str,
    json: impl FnOnce(&'a str) -> Result<T, Error>,
    yaml: impl FnOnce(&str) -> Result<T, Error>,
) -> Result<T, Error> {
    let text = text.trim_start_matches('\u{feff}');
    if !text.trim_ascii_start().starts_with(['{', '[']) {
        return yaml(text);
    }
    match json(text) {
        Err(as_json) if !as_json.limit => yaml(text).map_err(|as_yaml| {
            let further = (as_yaml.line, as_yaml.column) > (as_json.line, as_json.column);
            if further || as_yaml.limit { as_yaml } else { as_json }
        }),
        result => result,
    }
}

fn is_list(kind: &str) -> bool {
    kind.ends_with("List")
}
