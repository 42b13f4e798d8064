//! Kyverno's variables, `{{ expression }}`, in a document, a string, a URL or another expression.
//!
//! A template is taken apart once, from the policy's text alone. What a variable yields is put in place
//! and never scanned, so text from an object cannot become a variable, an expression or a part of a URL.

mod query;
mod references;
mod scan;
mod url;

use std::borrow::Cow;

use serde_json::{Map, Value};

pub use self::query::Query;
use self::references::{Location, Resolver};
use self::scan::Part;
use super::env::MAP_BYTES;
use super::{Env, Error, json};

/// A JSON document whose keys and strings may hold variables and `$(./path)` references.
#[derive(Debug)]
pub struct Template(Node);

#[derive(Debug)]
enum Node {
    Constant(Value),
    Text(Text),
    Array(Vec<Node>),
    Object(Vec<(Text, Node)>),
}

impl Template {
    pub fn compile(document: &Value) -> Result<Self, Error> {
        Node::compile(document, &mut Vec::new(), &mut Resolver::new(document)).map(Self)
    }

    pub fn render(&self, env: &Env<'_>) -> Result<Value, Error> {
        self.0.render(env)
    }

    /// Its value, borrowed if it is a scalar or one variable.
    pub(super) fn evaluate<'v>(&'v self, env: &Env<'v>) -> Result<Cow<'v, Value>, Error> {
        match &self.0 {
            Node::Constant(value) => Ok(Cow::Borrowed(value)),
            Node::Text(text) => text.evaluate(env),
            node => node.render(env).map(Cow::Owned),
        }
    }

    /// Its outermost variables.
    pub fn queries(&self) -> Vec<&Query> {
        let (mut queries, mut pending) = (Vec::new(), vec![&self.0]);
        while let Some(node) = pending.pop() {
            match node {
                Node::Constant(_) => {}
                Node::Text(text) => queries.extend(text.queries()),
                Node::Array(items) => pending.extend(items),
                Node::Object(entries) => {
                    queries.extend(entries.iter().flat_map(|(key, _)| key.queries()));
                    pending.extend(entries.iter().map(|(_, value)| value));
                }
            }
        }
        queries
    }
}

impl Node {
    fn compile<'d>(
        value: &'d Value,
        at: &mut Location<'d>,
        resolver: &mut Resolver<'d>,
    ) -> Result<Self, Error> {
        let mut child = |step: Cow<'d, str>, value: &'d Value, resolver: &mut Resolver<'d>| {
            at.push(step);
            let node = Self::compile(value, at, resolver);
            at.pop();
            node
        };
        match value {
            Value::String(text) => resolver.text(text, at).map(Self::Text),
            Value::Array(items) => {
                let nodes = items
                    .iter()
                    .enumerate()
                    .map(|(index, item)| child(index.to_string().into(), item, resolver));
                nodes.collect::<Result<_, _>>().map(Self::Array)
            }
            Value::Object(map) => {
                let nodes = map.iter().map(|(key, value)| child(key.into(), value, resolver));
                let nodes: Vec<Self> = nodes.collect::<Result<_, _>>()?;
                let entries = map.keys().zip(nodes).map(|(key, node)| Ok((resolver.text(key, at)?, node)));
                entries.collect::<Result<_, _>>().map(Self::Object)
            }
            scalar => Ok(Self::Constant(scalar.clone())),
        }
    }

    fn render(&self, env: &Env<'_>) -> Result<Value, Error> {
        match self {
            Self::Constant(value) => env.copy(value),
            Self::Text(text) => text.render(env),
            Self::Array(items) => items.iter().map(|item| item.render(env)).collect(),
            Self::Object(entries) => {
                env.allocate(MAP_BYTES)?;
                let mut map = Map::new();
                for (key, value) in entries {
                    let Value::String(name) = key.render(env)? else {
                        let source = key.queries().next().map(Query::source).unwrap_or_default();
                        return Err(Error::failed(format!(
                            "the key {{{{ {source:.200} }}}} must be a string"
                        )));
                    };
                    map.insert(name, value.render(env)?);
                }
                Ok(map.into())
            }
        }
    }
}

/// One string that may hold variables.
#[derive(Debug)]
pub struct Text {
    pieces: Vec<Piece>,
}

#[derive(Debug)]
enum Piece {
    Literal(String),
    Variable(Query),
}

impl Text {
    pub fn compile(text: &str) -> Result<Self, Error> {
        Self::compile_at(text, &[])
    }

    fn compile_at(text: &str, at: &[Cow<'_, str>]) -> Result<Self, Error> {
        let pieces = scan::parts(text)?.into_iter().map(|part| match part {
            Part::Literal(text) => Ok(Piece::Literal(text.replace(r"\{{", "{{"))),
            Part::Variable { source: "@", .. } => {
                Query::compile(&references::same_field(at)).map(Piece::Variable)
            }
            Part::Variable { source, parts } => Query::from_parts(source, parts).map(Piece::Variable),
        });
        Ok(Self { pieces: pieces.collect::<Result<_, _>>()? })
    }

    /// A string that is exactly one variable takes its value, of whatever type.
    pub fn render(&self, env: &Env<'_>) -> Result<Value, Error> {
        env.own(self.evaluate(env)?)
    }

    fn evaluate<'v>(&'v self, env: &Env<'v>) -> Result<Cow<'v, Value>, Error> {
        match self.pieces.as_slice() {
            [Piece::Variable(query)] => query.evaluate(None, env),
            _ => Ok(Cow::Owned(self.render_text(env)?.into())),
        }
    }

    /// Values that are no strings go in as JSON.
    pub fn render_text(&self, env: &Env<'_>) -> Result<String, Error> {
        let mut out = String::new();
        for piece in &self.pieces {
            match piece {
                Piece::Literal(text) => env.allocate(text.len()).map(|()| out += text)?,
                Piece::Variable(query) => out += &json::as_text(&*query.paid_for(env)?),
            }
        }
        Ok(out)
    }

    /// Renders a URL, or a path with its query. A value fills the place that the policy gave it: it cannot
    /// add or remove a path segment, a parameter or a selector's term.
    pub fn render_url(&self, env: &Env<'_>) -> Result<String, Error> {
        url::render(&self.pieces, env)
    }

    pub fn queries(&self) -> impl Iterator<Item = &Query> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Variable(query) => Some(query),
            Piece::Literal(_) => None,
        })
    }
}
