//! A JMESPath expression into which the policy may splice variables.
//!
//! The policy's text fixes where each value goes. Inside a literal or a quoted name it is escaped; anywhere
//! else it must be one name or index. Such an expression holds data, so it is neither cached nor quoted.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::scan::{self, Part};
use crate::expr::jmespath::{self, Expression};
use crate::expr::{Env, Error, ErrorKind, json};

#[derive(Debug)]
pub struct Query {
    source: String,
    form: Form,
}

#[derive(Debug)]
enum Form {
    Fixed(Arc<Expression>),
    /// Each splice follows its text, and `tail` follows them all.
    Spliced {
        splices: Vec<(String, Place, Query)>,
        tail: String,
    },
}

/// Where in an expression's text a position is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Bare,
    QuotedName,
    RawString,
    Json,
    JsonString,
}

impl Query {
    pub fn compile(text: &str) -> Result<Self, Error> {
        Self::from_parts(text.trim(), scan::parts(text.trim())?)
    }

    pub(super) fn from_parts(source: &str, parts: Vec<Part<'_>>) -> Result<Self, Error> {
        let is_fixed = parts.iter().all(|part| matches!(part, Part::Literal(_)));
        let form = if is_fixed || source.len() > jmespath::MAX_SOURCE_BYTES {
            Form::Fixed(jmespath::compile(source).map_err(|error| in_expression(error, source))?)
        } else {
            let (mut splices, mut text, mut place) = (Vec::new(), String::new(), Place::Bare);
            for part in parts {
                match part {
                    Part::Literal(literal) => text = place.advance(literal),
                    Part::Variable { source, parts } => {
                        splices.push((std::mem::take(&mut text), place, Self::from_parts(source, parts)?));
                    }
                }
            }
            Form::Spliced { splices, tail: text }
        };
        Ok(Self { source: source.to_owned(), form })
    }

    /// The policy's text, with any nested variables.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether it reads the clock or draws random text, so that two evaluations may differ.
    pub fn is_volatile(&self) -> bool {
        match &self.form {
            Form::Fixed(expression) => expression.is_volatile(),
            Form::Spliced { splices, tail } => {
                let calls = |text: &str| {
                    jmespath::VOLATILE_FUNCTIONS.iter().any(|name| text.contains(&format!("{name}(")))
                };
                calls(tail) || splices.iter().any(|(text, _, query)| calls(text) || query.is_volatile())
            }
        }
    }

    /// Searches the scope of `env`.
    pub fn search(&self, env: &Env<'_>) -> Result<Value, Error> {
        env.own(self.evaluate(None, env)?)
    }

    /// Searches `document`. Nested variables still read the scope of `env`.
    pub fn search_in(&self, document: &Value, env: &Env<'_>) -> Result<Value, Error> {
        env.own(self.evaluate(Some(document), env)?)
    }

    /// Its value, with room paid for a copy as text.
    pub(super) fn paid_for<'v>(&'v self, env: &Env<'v>) -> Result<Cow<'v, Value>, Error> {
        let value = self.evaluate(None, env)?;
        env.hold(&value).map(|()| value)
    }

    pub(super) fn evaluate<'v>(
        &'v self,
        document: Option<&'v Value>,
        env: &Env<'v>,
    ) -> Result<Cow<'v, Value>, Error> {
        let outcome = match &self.form {
            Form::Fixed(expression) => expression.evaluate(document, env),
            Form::Spliced { splices, tail } => spliced_text(splices, tail, env).and_then(|text| {
                env.step(text.len() / 2)?;
                let value = Expression::parse(&text)
                    .and_then(|expression| env.own(expression.evaluate(document, env)?));
                value.map(Cow::Owned).map_err(without_data)
            }),
        };
        outcome.map_err(|error| in_expression(error, &self.source))
    }
}

fn in_expression(error: Error, source: &str) -> Error {
    error.within(format_args!("{{{{ {source:.200} }}}}"))
}

/// Drops the messages that quote a part of the expression.
fn without_data(error: Error) -> Error {
    let message = match error.kind {
        ErrorKind::Syntax => "it is no valid JMESPath once its variables are filled in",
        ErrorKind::Missing => "a key is absent; `||` can give a default",
        ErrorKind::Failed if error.message.contains(jmespath::NO_SUCH_FUNCTION) => {
            "there is no such function"
        }
        _ => return error,
    };
    Error { message: message.to_owned(), ..error }
}

fn spliced_text(splices: &[(String, Place, Query)], tail: &str, env: &Env<'_>) -> Result<String, Error> {
    let mut out = String::new();
    for (text, place, query) in splices {
        out += text;
        out += &place
            .fit(&json::as_text(&*query.paid_for(env)?))
            .map_err(|error| in_expression(error, &query.source))?;
    }
    Ok(out + tail)
}

impl Place {
    /// Moves past the policy's `text`, and gives it with raw strings as JSON literals: a raw string has no
    /// way to end in a backslash, so not every value could be spliced into one.
    fn advance(&mut self, text: &str) -> String {
        let (mut out, mut letters) = (String::new(), text.chars());
        while let Some(letter) = letters.next() {
            let escaped = if letter == '\\' && *self != Self::Bare { letters.next() } else { None };
            match (*self, letter, escaped) {
                (Self::Bare, '\'', _) => out += "`\"",
                (Self::RawString, '\'', _) => out += "\"`",
                (Self::RawString, _, Some('\'')) => out.push('\''),
                (Self::RawString, ..) => {
                    out += &escape(&String::from_iter([letter].into_iter().chain(escaped)))
                }
                _ => out.extend([letter].into_iter().chain(escaped)),
            }
            *self = match (*self, letter) {
                (Self::Bare, '\'') => Self::RawString,
                (Self::Bare, '"') => Self::QuotedName,
                (Self::Bare, '`') | (Self::JsonString, '"') => Self::Json,
                (Self::Json, '"') => Self::JsonString,
                (Self::RawString, '\'') | (Self::QuotedName, '"') | (Self::Json | Self::JsonString, '`') => {
                    Self::Bare
                }
                (place, _) => place,
            };
        }
        out
    }

    /// `text` in the form that keeps it one token here.
    fn fit(self, text: &str) -> Result<String, Error> {
        let is_word =
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match self {
            Self::QuotedName | Self::RawString | Self::JsonString => Ok(escape(text)),
            Self::Json if serde_json::from_str::<IgnoredAny>(text).is_ok() => Ok(text.replace('`', BACKTICK)),
            Self::Json => {
                Err(Error::failed("between backticks its value must be JSON; put text in single quotes"))
            }
            Self::Bare if is_word || text.parse::<i32>().is_ok() => Ok(text.to_owned()),
            Self::Bare => Err(Error::failed(
                "its value is not one name or index; put the variable in double quotes for a name, or in single quotes for text",
            )),
        }
    }
}

const BACKTICK: &str = r"\u0060";

/// The inside of a JSON string that can stand between backticks.
fn escape(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].replace('`', BACKTICK)
}
