//! A `generate[].template`: YAML documents whose `(( ))` hold CEL.
//!
//! The YAML is parsed first and values are put in afterwards, so no value can change its shape.

use std::sync::Arc;

use serde_json::Value;

use crate::expr::cel::{self, Program, Scope};
use crate::expr::json;
use crate::generate::plan::Failure;
use crate::generate::usage::literal_length;
use crate::manifest::MAX_DEPTH;

/// The text of all scalars, with aliases expanded.
const MAX_SCALAR_BYTES: usize = 4 << 20;

pub struct Template(Vec<Node>);

enum Node {
    Fixed(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    Text(Vec<Piece>),
}

enum Piece {
    Literal(String),
    Placeholder(Arc<Program>),
}

impl Template {
    /// Adds the text of each placeholder to `expressions`.
    pub fn compile(yaml: &str, interpolate: bool, expressions: &mut Vec<String>) -> Result<Self, String> {
        // Kyverno reads these as YAML 1.2, in which `on` and `no` are text; kubectl's reading would differ.
        let options = serde_saphyr::options! {
            strict_booleans: true,
            legacy_octal_numbers: true,
            with_snippet: false,
            budget: serde_saphyr::budget! { max_total_scalar_bytes: MAX_SCALAR_BYTES, max_depth: MAX_DEPTH },
        };
        let mut documents: Vec<Value> =
            serde_saphyr::from_multiple_with_options(yaml, options).map_err(|error| error.to_string())?;
        documents.retain(|document| !document.is_null());
        if documents.is_empty() {
            return Err("the template holds no document".into());
        }
        let compile = |document| {
            if interpolate { Node::compile(document, expressions) } else { Ok(Node::Fixed(document)) }
        };
        documents.into_iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    pub fn render(&self, scope: &Scope) -> Result<Vec<Value>, Failure> {
        let documents = self.0.iter().zip(1..).map(|(document, number)| {
            document.render(scope).map_err(|failure| failure.within(format_args!("document {number}")))
        });
        documents.collect()
    }
}

impl Node {
    fn compile(value: Value, expressions: &mut Vec<String>) -> Result<Self, String> {
        Ok(match value {
            Value::Array(items) => Self::List(
                items.into_iter().map(|item| Self::compile(item, expressions)).collect::<Result<_, _>>()?,
            ),
            Value::Object(map) => {
                let entries = map.into_iter().map(|(key, value)| {
                    if key.replace(r"\((", "").contains("((") {
                        return Err(format!(
                            "the key {key:.100} holds a placeholder; put one on the whole map"
                        ));
                    }
                    Ok((key, Self::compile(value, expressions)?))
                });
                Self::Map(entries.collect::<Result<_, _>>()?)
            }
            Value::String(text) if text.contains("((") => Self::Text(scan(&text, expressions)?),
            fixed => Self::Fixed(fixed),
        })
    }

    fn render(&self, scope: &Scope) -> Result<Value, Failure> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::List(items) => items.iter().map(|item| item.render(scope)).collect(),
            Self::Map(entries) => {
                let rendered = entries.iter().map(|(key, node)| {
                    Ok((key.clone(), node.render(scope).map_err(|failure| failure.within(key))?))
                });
                rendered.collect()
            }
            Self::Text(pieces) => match pieces.as_slice() {
                [Piece::Placeholder(program)] => Ok(scope.evaluate(program)?),
                _ => pieces
                    .iter()
                    .map(|piece| piece.render(scope))
                    .collect::<Result<String, _>>()
                    .map(Value::from),
            },
        }
    }
}

impl Piece {
    fn render(&self, scope: &Scope) -> Result<String, Failure> {
        let value = match self {
            Self::Literal(text) => return Ok(text.clone()),
            Self::Placeholder(program) => scope.evaluate(program)?,
        };
        if value.is_null() || value.is_array() || value.is_object() {
            let message =
                format!("a placeholder inside text must give a scalar, not {}", json::type_name(&value));
            return Err(Failure::lasting("evaluation-failed", message));
        }
        Ok(json::as_text(&value).into_owned())
    }
}

fn scan(text: &str, expressions: &mut Vec<String>) -> Result<Vec<Piece>, String> {
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once("((") {
        if let Some(before) = before.strip_suffix('\\') {
            pieces.push(Piece::Literal(format!("{before}((")));
            rest = after;
            continue;
        }
        let end = closing(after).ok_or_else(|| format!("the placeholder (({after:.60} is not closed"))?;
        let expression = after[..end].trim();
        let program =
            cel::compile(expression).map_err(|error| format!("(( {expression:.100} )): {error}"))?;
        pieces.extend((!before.is_empty()).then(|| Piece::Literal(before.into())));
        pieces.push(Piece::Placeholder(program));
        expressions.push(expression.into());
        rest = &after[end + 2..];
    }
    pieces.extend((!rest.is_empty()).then(|| Piece::Literal(rest.into())));
    Ok(pieces)
}

/// Where the `))` stands that is outside the expression's own brackets and strings.
fn closing(text: &str) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match text.as_bytes().get(at)? {
            b'"' | b'\'' => at += literal_length(&text[at..]) - 1,
            b'(' => depth += 1,
            b')' if depth == 0 => return text[at..].starts_with("))").then_some(at),
            b')' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}
