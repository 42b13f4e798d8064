//! A JSON tree that borrows its strings and skips what a policy does to a request, which is most
//! of its text and says nothing about which requests it needs.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

#[derive(Debug)]
pub enum Node<'a> {
    Null,
    Bool(bool),
    Number(f64),
    Text(Cow<'a, str>),
    List(Vec<Node<'a>>),
    Map(Vec<(Cow<'a, str>, Node<'a>)>),
    /// Present and not null, but not read.
    Skipped,
}

fn is_skipped(key: &str) -> bool {
    matches!(
        key,
        "anyPattern"
            | "attestations"
            | "attestors"
            | "conditions"
            | "configs"
            | "kubectl.kubernetes.io/last-applied-configuration"
            | "managedFields"
            | "message"
            | "mutations"
            | "patchStrategicMerge"
            | "pattern"
            | "policies.kyverno.io/description"
            | "validations"
            | "variables"
    )
}

impl<'a> Node<'a> {
    pub fn parse(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    /// Parses a `match` or `exclude` on its own.
    pub fn parse_whole(json: &'a str) -> serde_json::Result<Self> {
        serde_json::Deserializer::from_str(json).deserialize_any(Builder { skips: false })
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Null | Self::Skipped => Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Number(number) => (*number).into(),
            Self::Text(text) => text.as_ref().into(),
            Self::List(items) => items.iter().map(Self::to_value).collect(),
            Self::Map(entries) => {
                entries.iter().map(|(key, node)| (key.to_string(), node.to_value())).collect()
            }
        }
    }
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads a node; within a match, where a label may have any key, nothing is skipped.
#[derive(Clone, Copy)]
struct Builder {
    skips: bool,
}

impl<'de> Deserialize<'de> for Node<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder { skips: true })
    }
}

impl<'de> serde::de::DeserializeSeed<'de> for Builder {
    type Value = Node<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node<'de>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder {
    type Value = Node<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node<'de>, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Node<'de>, E> {
        Ok(Node::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Node<'de>, E> {
        Ok(Node::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Node<'de>, E> {
        Ok(Node::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Node<'de>, E> {
        Ok(Node::Number(number))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Node<'de>, E> {
        Ok(Node::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node<'de>, E> {
        Ok(Node::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node<'de>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node<'de>, A::Error> {
        let mut entries = Vec::new();
        while let Some(Key(key)) = access.next_key()? {
            let node = if self.skips && is_skipped(&key) {
                access.next_value::<Option<IgnoredAny>>()?.map_or(Node::Null, |_| Node::Skipped)
            } else {
                let holds_user_keys = matches!(key.as_ref(), "match" | "exclude" | "matchConstraints");
                access.next_value_seed(Builder { skips: self.skips && !holds_user_keys })?
            };
            entries.push((key, node));
        }
        Ok(Node::Map(entries))
    }
}
