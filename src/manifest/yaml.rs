//! YAML input: the parser's events become a tree, one document at a time.
//!
//! An alias shares its anchor's subtree, and each node knows its expanded size and height. So an
//! alias bomb is refused by arithmetic, before anything is expanded.

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::HashMap;
use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::scalar::{self, Scalar};
use super::{Document, Error, MAX_DEPTH, is_list, weight};

/// Aliases may add this many times the text's size, and at most the text's size plus `ALIAS_BYTES`.
const ALIAS_FACTOR: usize = 100;
const ALIAS_BYTES: usize = 4 << 20;
/// In one document, whose tree is held whole. A List of 10,000 policies has about 800,000.
const MAX_NODES: usize = 1_200_000;
/// About what quotes and separators add to a node in JSON.
const NODE_BYTES: usize = 3;

#[derive(Clone)]
pub struct Node<'a> {
    pub content: Content<'a>,
    pub line: usize,
    column: usize,
    /// About the length of its JSON.
    size: usize,
    height: usize,
}

#[derive(Clone)]
pub enum Content<'a> {
    Scalar(Scalar<'a>),
    List(Rc<[Node<'a>]>),
    /// Sorted by key, each key once.
    Map(Rc<[Entry<'a>]>),
}

#[derive(Clone)]
pub struct Entry<'a> {
    pub key: Cow<'a, str>,
    /// The line of the key.
    pub line: usize,
    pub value: Node<'a>,
}

impl<'a> Node<'a> {
    pub fn entry(&self, key: &str) -> Option<&Entry<'a>> {
        let Content::Map(entries) = &self.content else { return None };
        entries.binary_search_by(|entry| (*entry.key).cmp(key)).ok().map(|index| &entries[index])
    }

    fn text_of(&self, key: &str) -> &str {
        match self.entry(key).map(|entry| &entry.value.content) {
            Some(Content::Scalar(Scalar::Text(text))) => text,
            _ => "",
        }
    }

    fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Scalar::Null))
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error::syntax(self.line, self.column, message)
    }

    fn json(&self) -> Result<String, Error> {
        serde_json::to_string(self).map_err(|error| self.error(error.to_string()))
    }

    /// Calls `found` with each object in this document, and the List that holds it.
    pub fn objects(
        &self,
        list: Option<&Self>,
        found: &mut impl FnMut(&Self, Option<&Self>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match &self.content {
            Content::Scalar(Scalar::Null) => Ok(()),
            Content::Scalar(Scalar::Text(text)) => {
                // Escaped, so that a no-break space after a colon shows.
                let start: String = text.chars().take(40).flat_map(char::escape_default).collect();
                Err(self.error(format!("expected an object, found text that starts with \"{start}\"")))
            }
            Content::Scalar(_) => Err(self.error("expected an object, found a single value")),
            Content::List(items) => items.iter().try_for_each(|item| item.objects(list, found)),
            Content::Map(_) => match self.entry("items") {
                Some(items) if is_list(self.text_of("kind")) => items.value.objects(Some(self), found),
                _ => found(self, list),
            },
        }
    }
}

impl Serialize for Node<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.content {
            Content::Scalar(scalar) => scalar.serialize(to),
            Content::List(items) => to.collect_seq(items.iter()),
            Content::Map(entries) => to.collect_map(entries.iter().map(|entry| (&entry.key, &entry.value))),
        }
    }
}

pub fn documents<'a>(text: &str) -> Result<Vec<Document<'a>>, Error> {
    let mut documents = Vec::new();
    parse(text, |root| {
        root.objects(None, &mut |object, list| {
            let document = Document {
                json: object.json()?.into(),
                api_version: object.text_of("apiVersion").into(),
                kind: object.text_of("kind").into(),
                line: object.line,
            };
            let document = document.within_limits(documents.len())?;
            documents.push(match list {
                Some(list) => document.typed_by_list(list.text_of("apiVersion"), list.text_of("kind")),
                None => document,
            });
            Ok(())
        })
    })?;
    Ok(documents)
}

pub fn value(text: &str) -> Result<Value, Error> {
    let mut value = Value::Null;
    parse(text, |root| {
        if !root.is_null() {
            if !value.is_null() {
                return Err(root.error("expected one document, found a second"));
            }
            if !weight::is_surely_light(root.size) {
                weight::check(&root.json()?, root.line)?;
            }
            value = serde_json::to_value(root).map_err(|error| root.error(error.to_string()))?;
        }
        Ok(())
    })?;
    Ok(value)
}

/// Calls `each` with the root of each document.
pub fn parse(text: &str, mut each: impl FnMut(&Node<'_>) -> Result<(), Error>) -> Result<(), Error> {
    // Files that were joined keep their byte order marks, and kubectl reads each document afresh.
    let text: Cow<str> =
        if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n").into() } else { text.into() };
    let alias_limit = text.len().saturating_mul(ALIAS_FACTOR).min(text.len() + ALIAS_BYTES);
    let mut tree = Tree { open: Vec::new(), anchors: HashMap::default(), nodes: 0, aliased: 0, alias_limit };
    for event in Parser::new_from_str_with_options(&text, granit_parser::options! { emit_comments: false }) {
        let (event, span) = event.map_err(|error| scan_error(&error))?;
        if let Some(root) = tree.push(event, span.start)? {
            each(&root)?;
            (tree.anchors, tree.nodes) = (HashMap::default(), 0);
        }
    }
    Ok(())
}

fn scan_error(error: &ScanError) -> Error {
    let (line, column) = (error.marker().line(), error.marker().col() + 1);
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => Error::too_deep(line, column),
        _ => Error::syntax(line, column, error.info()),
    }
}

struct Tree<'a> {
    open: Vec<Open<'a>>,
    anchors: HashMap<usize, Node<'a>>,
    nodes: usize,
    aliased: usize,
    alias_limit: usize,
}

/// A collection whose end has not come yet.
struct Open<'a> {
    start: Marker,
    anchor: usize,
    children: Children<'a>,
}

enum Children<'a> {
    List(Vec<Node<'a>>),
    Map(Vec<Entry<'a>>, Option<Key<'a>>),
}

/// A key that waits for its value.
enum Key<'a> {
    Merge,
    Name(Cow<'a, str>, usize),
}

impl<'a> Tree<'a> {
    /// Takes one event, and returns the root that it completes.
    fn push(&mut self, event: Event<'a>, at: Marker) -> Result<Option<Node<'a>>, Error> {
        let (line, column) = (at.line(), at.col() + 1);
        let (node, anchor) = match event {
            Event::SequenceStart { anchor_id, .. } => {
                return self.start(at, anchor_id, Children::List(Vec::new()));
            }
            Event::MappingStart { anchor_id, .. } => {
                return self.start(at, anchor_id, Children::Map(Vec::new(), None));
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(open) = self.open.pop() else { return Ok(None) };
                let anchor = open.anchor;
                (open.close(self.open.is_empty())?, anchor)
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                if value == "<<"
                    && matches!(style, ScalarStyle::Plain { .. })
                    && let Some(Open { children: Children::Map(_, key @ None), .. }) = self.open.last_mut()
                {
                    *key = Some(Key::Merge);
                    return Ok(None);
                }
                let size = value.len() + NODE_BYTES;
                let scalar = scalar::resolve(value, style, tag.as_deref());
                let content = Content::Scalar(scalar.map_err(|cause| Error::syntax(line, column, cause))?);
                (Node { content, line, column, size, height: 0 }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => (self.alias(anchor_id, line, column)?, 0),
            _ => return Ok(None),
        };
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            let message = format!(
                "a document has more keys and values than the limit of {MAX_NODES}; split it with ---"
            );
            return Err(Error::limit(line, column, message));
        }
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.add(node).map(|()| None),
            None => Ok(Some(node)),
        }
    }

    fn start(
        &mut self,
        start: Marker,
        anchor: usize,
        children: Children<'a>,
    ) -> Result<Option<Node<'a>>, Error> {
        if self.open.len() == MAX_DEPTH {
            return Err(Error::too_deep(start.line(), start.col() + 1));
        }
        self.open.push(Open { start, anchor, children });
        Ok(None)
    }

    fn alias(&mut self, anchor: usize, line: usize, column: usize) -> Result<Node<'a>, Error> {
        let node = self.anchors.get(&anchor);
        let node = node.ok_or_else(|| Error::syntax(line, column, "an anchor's value contains itself"))?;
        self.aliased += node.size;
        if self.aliased > self.alias_limit {
            let message =
                format!("aliases expand past the limit of {} bytes for this text", self.alias_limit);
            return Err(Error::limit(line, column, message));
        }
        if self.open.len() + node.height > MAX_DEPTH {
            return Err(Error::too_deep(line, column));
        }
        Ok(Node { line, column, ..node.clone() })
    }
}

impl<'a> Children<'a> {
    fn add(&mut self, node: Node<'a>) -> Result<(), Error> {
        match self {
            Self::List(items) => items.push(node),
            Self::Map(entries, pending) => match pending.take() {
                None => *pending = Some(key(node)?),
                Some(Key::Name(key, line)) => entries.push(Entry { key, line, value: node }),
                Some(Key::Merge) => merge(entries, &node)?,
            },
        }
        Ok(())
    }
}

fn key(node: Node<'_>) -> Result<Key<'_>, Error> {
    let name = match node.content {
        Content::Scalar(Scalar::Text(text)) => text,
        Content::Scalar(Scalar::Bool(flag)) => flag.to_string().into(),
        Content::Scalar(Scalar::Number(number)) => number.to_string().into(),
        Content::Scalar(Scalar::Null) => {
            return Err(node.error("a key is empty or null; quote it if it is text"));
        }
        Content::Map(_) => {
            return Err(node
                .error("a map is used as a key; quote a value that starts with {{, or render the template"));
        }
        Content::List(_) => return Err(node.error("a list is used as a key; quote it if it is text")),
    };
    Ok(Key::Name(name, node.line))
}

/// As in kubectl, `<<` overrides the keys before it, and the first map of a list wins.
fn merge<'a>(entries: &mut Vec<Entry<'a>>, source: &Node<'a>) -> Result<(), Error> {
    let maps = match &source.content {
        Content::List(maps) => maps,
        _ => std::slice::from_ref(source),
    };
    for map in maps.iter().rev() {
        let Content::Map(merged) = &map.content else {
            return Err(map.error("<< needs a map or a list of maps"));
        };
        entries.extend(merged.iter().cloned());
    }
    Ok(())
}

impl<'a> Open<'a> {
    fn close(self, is_root: bool) -> Result<Node<'a>, Error> {
        let (mut size, mut height) = (NODE_BYTES, 1);
        let mut measure = |key: &str, child: &Node| {
            size += key.len() + child.size;
            height = height.max(child.height + 1);
        };
        let content = match self.children {
            Children::List(items) => {
                items.iter().for_each(|item| measure("", item));
                Content::List(items.into())
            }
            Children::Map(mut entries, _) => {
                if is_root {
                    refuse_joined_objects(&entries)?;
                }
                // Of equal keys the last wins: reversed, it is the one that a stable sort puts first.
                entries.reverse();
                entries.sort_by(|a, b| a.key.cmp(&b.key));
                entries.dedup_by(|a, b| a.key == b.key);
                entries.iter().for_each(|entry| measure(&entry.key, &entry.value));
                Content::Map(entries.into())
            }
        };
        Ok(Node { content, line: self.start.line(), column: self.start.col() + 1, size, height })
    }
}

/// kubectl keeps only the last of two objects that lack a `---`, which would drop a policy unseen.
fn refuse_joined_objects(entries: &[Entry]) -> Result<(), Error> {
    let repeat = |key: &str| entries.iter().filter(|entry| entry.key == key).nth(1);
    match (repeat("kind"), repeat("metadata")) {
        (Some(kind), Some(_)) => Err(Error::syntax(
            kind.line,
            1,
            "kind and metadata appear twice; put a line with --- between objects",
        )),
        _ => Ok(()),
    }
}
