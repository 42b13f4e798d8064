//! A JSON tree that borrows its strings and skips what a policy does to a request, which is most
//! of its text and says nothing about which requests it needs.

use std::fmt;

use bumpalo::Bump;
use bumpalo::collections::Vec;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

#[derive(Clone, Copy, Debug)]
pub enum Node<'a> {
    Null,
    Bool(bool),
    Number(f64),
    Text(&'a str),
    List(&'a [Node<'a>]),
    Map(&'a [(&'a str, Node<'a>)]),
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
            | "expressions"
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
    pub fn parse(json: &'a str, arena: &'a Bump) -> serde_json::Result<Self> {
        Builder { arena, skips: true }.build(json)
    }

    /// Parses a `match` or `exclude` on its own.
    pub fn parse_whole(json: &'a str, arena: &'a Bump) -> serde_json::Result<Self> {
        Builder { arena, skips: false }.build(json)
    }

    /// About the bytes of a policy that is read from it. Rules and blocks, its large parts, are maps in lists.
    pub fn weight(&self) -> usize {
        match self {
            Self::Text(text) => 32 + text.len(),
            Self::List(items) => items
                .iter()
                .map(|item| item.weight() + if matches!(item, Self::Map(_)) { 320 } else { 32 })
                .sum(),
            Self::Map(entries) => entries.iter().map(|(key, node)| 16 + key.len() + node.weight()).sum(),
            _ => 0,
        }
    }

    pub fn to_value(self) -> Value {
        match self {
            Self::Null | Self::Skipped => Value::Null,
            Self::Bool(flag) => flag.into(),
            Self::Number(number) => number.into(),
            Self::Text(text) => text.into(),
            Self::List(items) => items.iter().copied().map(Self::to_value).collect(),
            Self::Map(entries) => {
                entries.iter().map(|(key, node)| (key.to_string(), node.to_value())).collect()
            }
        }
    }
}

/// Room for the nodes of a typical policy, so that reading one allocates once.
pub fn arena() -> Bump {
    Bump::with_capacity(7 << 10)
}

/// Reads a node; within a match, where a label may have any key, nothing is skipped.
#[derive(Clone, Copy)]
struct Builder<'a> {
    arena: &'a Bump,
    skips: bool,
}

impl<'a> Builder<'a> {
    fn build(self, json: &'a str) -> serde_json::Result<Node<'a>> {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        let node = self.deserialize(&mut deserializer)?;
        deserializer.end().map(|()| node)
    }
}

impl<'a> DeserializeSeed<'a> for Builder<'a> {
    type Value = Node<'a>;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<Node<'a>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Builder<'a> {
    type Value = Node<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node<'a>, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Node<'a>, E> {
        Ok(Node::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Node<'a>, E> {
        Ok(Node::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Node<'a>, E> {
        Ok(Node::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Node<'a>, E> {
        Ok(Node::Number(number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Node<'a>, E> {
        Ok(Node::Text(text))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node<'a>, E> {
        Ok(Node::Text(self.arena.alloc_str(text)))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut access: A) -> Result<Node<'a>, A::Error> {
        let mut items = Vec::new_in(self.arena);
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Node::List(items.into_bump_slice()))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut access: A) -> Result<Node<'a>, A::Error> {
        let mut entries = Vec::with_capacity_in(4, self.arena);
        while let Some(Node::Text(key)) = access.next_key_seed(self)? {
            let node = if self.skips && is_skipped(key) {
                access.next_value::<Option<IgnoredAny>>()?.map_or(Node::Null, |_| Node::Skipped)
            } else {
                let holds_user_keys = matches!(key, "match" | "exclude" | "matchConstraints");
                access.next_value_seed(Builder { skips: self.skips && !holds_user_keys, ..self })?
            };
            entries.push((key, node));
        }
        Ok(Node::Map(entries.into_bump_slice()))
    }
}
