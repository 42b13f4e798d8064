//! The work and memory that the expressions of one scope may use, and the making of all that counts.
//!
//! Bytes are counted when they are allocated and never given back, so they bound time as well.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::Value as Json;

use super::error::{Error, Result};
use super::library;
use super::value::{Built, Entries, Key, List, Map, NONE, Value};
use crate::expr::json;
use crate::expr::re2::Patterns;

pub const MAX_STEPS: usize = 5_000_000;
pub const MAX_BYTES: usize = 64 << 20;
const MAX_VALUE_DEPTH: usize = 128;

/// Reading this many bytes of text is one step.
const BYTES_PER_STEP: usize = 32;
/// A B-tree allocates a whole node for its first entry.
const MAP_BYTES: usize = 512;

#[derive(Default)]
pub struct Budget {
    steps: Cell<usize>,
    bytes: Cell<usize>,
    pub(super) patterns: Patterns,
}

impl Budget {
    pub fn step(&self, count: usize) -> Result<()> {
        self.steps.set(self.steps.get().saturating_add(count));
        match self.steps.get() {
            ..=MAX_STEPS => Ok(()),
            _ => Err(Error::limit(format!("evaluation takes more than the limit of {MAX_STEPS} steps"))),
        }
    }

    pub fn scan(&self, bytes: usize) -> Result<()> {
        self.step(1 + bytes / BYTES_PER_STEP)
    }

    pub fn allocate(&self, bytes: usize) -> Result<()> {
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        match self.bytes.get() {
            ..=MAX_BYTES => Ok(()),
            _ => {
                Err(Error::limit(format!("evaluation builds more than the limit of {} MiB", MAX_BYTES >> 20)))
            }
        }
    }

    pub fn string(&self, text: impl AsRef<str>) -> Result<Value<'static>> {
        self.allocate(text.as_ref().len() + size_of::<Value>())?;
        Ok(Value::string(text.as_ref()))
    }

    pub fn bytes(&self, bytes: impl AsRef<[u8]>) -> Result<Value<'static>> {
        self.allocate(bytes.as_ref().len() + size_of::<Value>())?;
        Ok(Value::Bytes(bytes.as_ref().into()))
    }

    /// Appends to a text that may grow much larger than its sources.
    pub fn append(&self, text: &mut String, more: &str) -> Result<()> {
        self.step(1)?;
        self.allocate(more.len())?;
        text.push_str(more);
        Ok(())
    }

    pub fn list<'a>(&self, items: impl IntoIterator<Item = Value<'a>>) -> Result<Value<'a>> {
        self.try_list(items.into_iter().map(Ok))
    }

    pub fn strings<'t>(&self, texts: impl IntoIterator<Item = &'t str>) -> Result<Value<'static>> {
        self.try_list(texts.into_iter().map(|text| self.string(text)))
    }

    pub fn try_list<'a>(&self, items: impl IntoIterator<Item = Result<Value<'a>>>) -> Result<Value<'a>> {
        let mut content = Vec::new();
        for item in items {
            self.allocate(size_of::<Value>())?;
            content.push(item?);
        }
        content.shrink_to_fit();
        let depth = content.iter().map(Value::depth).max();
        Ok(Value::List(List::Built(self.built(content, depth)?)))
    }

    pub fn map<'a>(&self, entries: Entries<'a>) -> Result<Value<'a>> {
        self.allocate(MAP_BYTES + entries.len() * size_of::<(Key, Value)>())?;
        let depth = entries.values().map(Value::depth).max();
        Ok(Value::Map(Map::Built(self.built(entries, depth)?)))
    }

    pub fn optional<'a>(&self, value: Option<Value<'a>>) -> Result<Value<'a>> {
        let Some(value) = value else { return Ok(NONE) };
        let depth = value.depth();
        Ok(Value::Optional(Some(self.built(value, Some(depth))?)))
    }

    fn built<T>(&self, content: T, deepest: Option<usize>) -> Result<Rc<Built<T>>> {
        self.allocate(size_of::<Built<T>>())?;
        match deepest.unwrap_or(0) + 1 {
            depth @ ..=MAX_VALUE_DEPTH => Ok(Rc::new(Built { content, depth })),
            _ => {
                Err(Error::limit(format!("a value nests deeper than the limit of {MAX_VALUE_DEPTH} levels")))
            }
        }
    }

    /// Copies JSON that will not outlive the call, reading its numbers with `number`.
    pub fn import(
        &self,
        json: &Json,
        number: fn(&serde_json::Number) -> Value<'static>,
    ) -> Result<Value<'static>> {
        match json {
            Json::Null => Ok(Value::Null),
            Json::Bool(value) => Ok(Value::Bool(*value)),
            Json::Number(value) => Ok(number(value)),
            Json::String(text) => self.string(text),
            Json::Array(items) => self.try_list(items.iter().map(|item| self.import(item, number))),
            Json::Object(object) => {
                let mut entries = Entries::new();
                for (key, value) in object {
                    self.allocate(key.len())?;
                    entries.insert(Key::string(key.as_str()), self.import(value, number)?);
                }
                self.map(entries)
            }
        }
    }

    /// The value as JSON. One that is shared is written out each time, so this is where its size shows.
    pub fn export(&self, value: &Value) -> Result<Json> {
        self.step(1)?;
        self.allocate(size_of::<Json>())?;
        Ok(match value {
            Value::Null | Value::Optional(None) => Json::Null,
            Value::Optional(Some(inner)) => self.export(&inner.content)?,
            Value::Bool(value) => (*value).into(),
            Value::Int(value) => (*value).into(),
            Value::Uint(value) => (*value).into(),
            Value::Double(value) => {
                json::number(*value).ok_or_else(|| Error::failed("JSON has no infinity and no NaN"))?.into()
            }
            Value::List(list) => {
                let mut items = Vec::new();
                for item in list.iter() {
                    items.push(self.export(&item)?);
                }
                items.into()
            }
            Value::Map(map) => {
                self.allocate(MAP_BYTES)?;
                let mut object = serde_json::Map::new();
                for (key, value) in map.iter() {
                    let Key::Str(key) = key else {
                        return Err(Error::failed("JSON has only strings as keys"));
                    };
                    self.allocate(key.len())?;
                    object.insert(key.to_string(), self.export(&value)?);
                }
                object.into()
            }
            other => {
                let text = library::json_text(other)?;
                self.allocate(text.len())?;
                text.into()
            }
        })
    }
}
