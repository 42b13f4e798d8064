//! Values. Those that come from JSON borrow it, so an expression pays only for the parts that it reads.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use ipnet::IpNet;
use serde_json::Value as Json;

use super::library::{Image, Url};
use super::syntax::Literal;
use crate::expr::quantity::Quantity;
use crate::expr::time::Time;

#[derive(Clone)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Text<'a>),
    Bytes(Arc<[u8]>),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Rc<Built<Value<'a>>>>),
    /// In nanoseconds.
    Duration(i64),
    Timestamp(Time),
    Type(&'static str),
    Quantity(Rc<Quantity>),
    Semver(Rc<semver::Version>),
    Url(Rc<Url>),
    Ip(IpAddr),
    Cidr(IpNet),
    Image(Rc<Image>),
    /// A named check on strings, such as `dns1123Label`.
    Format(&'static str),
    /// With the CA bundle that it trusts.
    HttpClient(Text<'a>),
}

/// A container that an expression made; see `Budget`.
pub struct Built<T> {
    pub content: T,
    pub depth: usize,
}

#[derive(Clone)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Shared(Arc<str>),
}

#[derive(Clone)]
pub enum List<'a> {
    Json(&'a [Json]),
    Built(Rc<Built<Vec<Value<'a>>>>),
}

/// Its entries come in the order of their keys.
#[derive(Clone)]
pub enum Map<'a> {
    Json(&'a serde_json::Map<String, Json>),
    Built(Rc<Built<Entries<'a>>>),
}

pub type Entries<'a> = BTreeMap<Key<'a>, Value<'a>>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key<'a> {
    Bool(bool),
    Int(i64),
    Uint(u64),
    Str(Text<'a>),
}

pub const NONE: Value<'static> = Value::Optional(None);

impl<'a> Value<'a> {
    pub fn string(text: impl Into<Arc<str>>) -> Self {
        Self::Str(Text::Shared(text.into()))
    }

    pub fn count(count: usize) -> Self {
        Self::Int(i64::try_from(count).unwrap_or(i64::MAX))
    }

    pub fn number(number: &serde_json::Number) -> Self {
        let integer = number.as_i64().map(Self::Int).or_else(|| number.as_u64().map(Self::Uint));
        integer.unwrap_or_else(|| Self::Double(crate::expr::json::float(number)))
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// The value of a whole number of any numeric type.
    pub fn as_integer(&self) -> Option<i128> {
        match *self {
            Self::Int(value) => Some(value.into()),
            Self::Uint(value) => Some(value.into()),
            Self::Double(value) if value.fract() == 0.0 => Some(value as i128),
            _ => None,
        }
    }

    pub fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Int(value) => Some(value as f64),
            Self::Uint(value) => Some(value as f64),
            Self::Double(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_key(&self) -> Option<Key<'a>> {
        match self {
            Self::Bool(value) => Some(Key::Bool(*value)),
            Self::Int(value) => Some(Key::Int(*value)),
            Self::Uint(value) => Some(Key::Uint(*value)),
            Self::Str(text) => Some(Key::Str(text.clone())),
            _ => None,
        }
    }

    /// How many built containers nest here. Borrowed JSON has its reader's limit.
    pub fn depth(&self) -> usize {
        match self {
            Self::List(List::Built(built)) => built.depth,
            Self::Map(Map::Built(built)) => built.depth,
            Self::Optional(Some(built)) => built.depth,
            _ => 0,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Str(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Type(_) => "type",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Url(_) => "kubernetes.URL",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Image(_) => "kyverno.image",
            Self::Format(_) => "kubernetes.NamedFormat",
            Self::HttpClient(_) => "http.Context",
        }
    }
}

impl<'a> From<&'a Json> for Value<'a> {
    fn from(json: &'a Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => Self::number(number),
            Json::String(text) => Self::Str(Text::Borrowed(text)),
            Json::Array(items) => Self::List(List::Json(items)),
            Json::Object(entries) => Self::Map(Map::Json(entries)),
        }
    }
}

impl From<&Literal> for Value<'_> {
    fn from(literal: &Literal) -> Self {
        match literal {
            Literal::Null => Self::Null,
            Literal::Bool(value) => Self::Bool(*value),
            Literal::Int(value) => Self::Int(*value),
            Literal::Uint(value) => Self::Uint(*value),
            Literal::Double(value) => Self::Double(*value),
            Literal::String(text) => Self::string(text.clone()),
            Literal::Bytes(bytes) => Self::Bytes(bytes.clone()),
            Literal::Type(name) => Self::Type(name),
        }
    }
}

impl<'a> From<Key<'a>> for Value<'a> {
    fn from(key: Key<'a>) -> Self {
        match key {
            Key::Bool(value) => Self::Bool(value),
            Key::Int(value) => Self::Int(value),
            Key::Uint(value) => Self::Uint(value),
            Key::Str(text) => Self::Str(text),
        }
    }
}

impl Key<'_> {
    pub fn string(text: impl Into<Arc<str>>) -> Self {
        Self::Str(Text::Shared(text.into()))
    }
}

impl<'a> List<'a> {
    fn parts(&self) -> (&'a [Json], &[Value<'a>]) {
        match self {
            Self::Json(items) => (items, &[]),
            Self::Built(built) => (&[], &built.content),
        }
    }

    pub fn len(&self) -> usize {
        let (borrowed, built) = self.parts();
        borrowed.len() + built.len()
    }

    pub fn get(&self, index: usize) -> Option<Value<'a>> {
        let (borrowed, built) = self.parts();
        borrowed.get(index).map(Value::from).or_else(|| built.get(index).cloned())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Value<'a>> + use<'a, '_> {
        let (borrowed, built) = self.parts();
        borrowed.iter().map(Value::from).chain(built.iter().cloned())
    }
}

impl<'a> Map<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Json(entries) => entries.len(),
            Self::Built(built) => built.content.len(),
        }
    }

    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        match self {
            Self::Json(entries) => entries.get(name).map(Value::from),
            Self::Built(built) => {
                let entries: &BTreeMap<Key<'_>, Value<'a>> = &built.content;
                entries.get(&Key::Str(Text::Borrowed(name))).cloned()
            }
        }
    }

    /// Numbers are the same key whatever their types.
    pub fn get(&self, key: &Value) -> Option<Value<'a>> {
        let find = |key: Key<'a>| match self {
            Self::Json(_) => None,
            Self::Built(built) => built.content.get(&key).cloned(),
        };
        match key {
            Value::Str(name) => self.field(name),
            Value::Bool(value) => find(Key::Bool(*value)),
            number => {
                let number = number.as_integer()?;
                let signed = number.try_into().ok().and_then(|number| find(Key::Int(number)));
                signed.or_else(|| find(Key::Uint(number.try_into().ok()?)))
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key<'a>, Value<'a>)> + use<'a, '_> {
        let (borrowed, built) = match self {
            Self::Json(entries) => (Some(*entries), None),
            Self::Built(built) => (None, Some(&built.content)),
        };
        let borrowed =
            borrowed.into_iter().flatten().map(|(key, value)| (Key::Str(Text::Borrowed(key)), value.into()));
        borrowed.chain(built.into_iter().flatten().map(|(key, value)| (key.clone(), value.clone())))
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Shared(text) => text,
        }
    }
}

impl PartialEq for Text<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Text<'_> {}

impl PartialOrd for Text<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Text<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(&**other)
    }
}
