//! What the caller does not know about its variables.
//!
//! Each path that an expression spells is tested before it is read. A value with a gap in it can be
//! selected from, but never used whole, so no gap can slip into a list or a macro's variable.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::error::{Error, Result};
use super::syntax::Node;

/// Dotted paths.
#[derive(Default)]
pub struct Gaps<'a> {
    pub unknown: Vec<&'a str>,
    /// Maps that may have more keys than they show.
    pub partial: Vec<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Whole,
    /// Only whether it is there: `has(a.b)`, `a == null`.
    Presence,
}

impl Gaps<'_> {
    /// Fails if this use of `node` needs what is not known.
    pub fn admit(&self, node: &Node, usage: Use, bound: &BTreeMap<&str, &Json>) -> Result<()> {
        if self.unknown.is_empty() && self.partial.is_empty() {
            return Ok(());
        }
        let Some(path) = path(node) else { return Ok(()) };
        let overlaps = |gap: &&&str| gap.split('.').zip(&path).all(|(a, b)| a == *b);
        let length = |gap: &str| gap.split('.').count();
        let is_needed = |gap: &&&str| usage == Use::Whole || length(gap) <= path.len();
        if let Some(gap) = self.unknown.iter().filter(overlaps).find(is_needed) {
            return Err(Error::unknown(gap));
        }
        for gap in self.partial.iter().filter(overlaps) {
            let mut keys = gap.split('.');
            let root = keys.next().and_then(|name| bound.get(name));
            let Some(Json::Object(shown)) = root.map(|root| keys.fold(*root, |json, key| &json[key])) else {
                continue;
            };
            match path.get(length(gap)) {
                Some(key) if !shown.contains_key(*key) => {
                    return Err(Error::unknown(&format!("{gap}.{key:.100}")));
                }
                None if usage == Use::Whole => return Err(Error::unknown(&format!("all of {gap}"))),
                _ => {}
            }
        }
        Ok(())
    }
}

/// The variable and the fields that a node spells, if that is all it does.
fn path(mut node: &Node) -> Option<Vec<&str>> {
    let mut parts = Vec::new();
    while let Some((operand, field, _)) = node.as_selection() {
        parts.push(field);
        node = operand;
    }
    let Node::Variable(name) = node else { return None };
    parts.push(name);
    parts.reverse();
    Some(parts)
}
