//! The functions of the specification, and those that Kyverno adds, in one table per subject.
//!
//! A function reads its arguments through [`Call`], whose accessors check their types. Every call pays
//! for a pass over its arguments and for its result; one whose result can dwarf its arguments pays first.

mod arithmetic;
mod collections;
mod encodings;
mod strings;
mod times;
mod versions;

use std::borrow::Cow;

use serde_json::{Map, Number, Value};

use super::eval::{At, or_null};
use super::tree::Node;
use super::{NO_SUCH_FUNCTION, VOLATILE_FUNCTIONS};
use crate::diagnostic::nearest;
use crate::expr::{Env, Error, ErrorKind, json};

type Answer = Result<Value, Error>;

#[derive(Debug)]
pub struct Function {
    name: &'static str,
    arity: usize,
    run: fn(&Call<'_>) -> Answer,
}

/// The arity of a function that takes one argument or more.
const VARIADIC: usize = usize::MAX;

const fn function(name: &'static str, arity: usize, run: fn(&Call<'_>) -> Answer) -> Function {
    Function { name, arity, run }
}

fn all() -> impl Iterator<Item = &'static Function> {
    [
        collections::FUNCTIONS,
        strings::FUNCTIONS,
        arithmetic::FUNCTIONS,
        encodings::FUNCTIONS,
        times::FUNCTIONS,
        versions::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

pub fn find(name: &str) -> Option<&'static Function> {
    all().find(|function| function.name == name)
}

pub fn unknown(name: &str) -> Error {
    let hint =
        nearest(name, all().map(|function| function.name)).map(|name| format!("; did you mean {name}()?"));
    Error::failed(format!("{NO_SUCH_FUNCTION} {name:.200}(){}", hint.unwrap_or_default()))
}

impl Function {
    pub fn is_volatile(&self) -> bool {
        VOLATILE_FUNCTIONS.contains(&self.name)
    }

    pub fn call(&self, nodes: &[Node], at: At<'_>, env: &Env<'_>) -> Answer {
        let mut values = Vec::with_capacity(nodes.len());
        for node in nodes {
            let is_reference = matches!(node, Node::Reference(_));
            values.push(if is_reference { Cow::Owned(Value::Null) } else { or_null(node, at, env)? });
        }
        let answer = self.checked(&Call { nodes, values, at, env }).map_err(|error| match error.kind {
            ErrorKind::Limit => error,
            _ => error.within(format_args!("{}()", self.name)),
        })?;
        env.hold(&answer).map(|()| answer)
    }

    fn checked(&self, call: &Call<'_>) -> Answer {
        match (self.arity, call.values.len()) {
            (VARIADIC, 0) => return Err(Error::failed("it takes at least 1 argument")),
            // Kyverno ignores the arguments of a function that takes none.
            (VARIADIC | 0, _) => {}
            (arity, given) if arity != given => {
                return Err(Error::failed(format!("the number of arguments must be {arity}, not {given}")));
            }
            _ => {}
        }
        if !matches!(self.name, "length" | "lookup" | "type") {
            call.values.iter().try_for_each(|value| call.env.visit(value))?;
        }
        (self.run)(call)
    }
}

struct Call<'a> {
    nodes: &'a [Node],
    /// Null where the argument is an `&expression`.
    values: Vec<Cow<'a, Value>>,
    at: At<'a>,
    env: &'a Env<'a>,
}

impl Call<'_> {
    fn value(&self, index: usize) -> &Value {
        &self.values[index]
    }

    fn mistyped(&self, index: usize, expected: &str) -> Error {
        let found = json::type_name(self.value(index));
        Error::failed(format!("argument {} must be {expected}; its type is {found}", index + 1))
    }

    fn text(&self, index: usize) -> Result<&str, Error> {
        self.value(index).as_str().ok_or_else(|| self.mistyped(index, "a string"))
    }

    /// A string argument, read by `parse`.
    fn parsed<T>(&self, index: usize, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Error> {
        parse(self.text(index)?).ok_or_else(|| Error::failed(format!("argument {} is not {what}", index + 1)))
    }

    fn text_or_number(&self, index: usize) -> Result<Cow<'_, str>, Error> {
        let text = scalar_text(self.value(index)).filter(|_| !self.value(index).is_boolean());
        text.ok_or_else(|| self.mistyped(index, "a string or a number"))
    }

    fn number(&self, index: usize) -> Result<&Number, Error> {
        self.value(index).as_number().ok_or_else(|| self.mistyped(index, "a number"))
    }

    fn float(&self, index: usize) -> Result<f64, Error> {
        self.number(index).map(json::float)
    }

    fn integer(&self, index: usize) -> Result<i64, Error> {
        json::integer(self.number(index)?).ok_or_else(|| self.mistyped(index, "a whole number"))
    }

    fn array(&self, index: usize) -> Result<&[Value], Error> {
        self.value(index).as_array().map(Vec::as_slice).ok_or_else(|| self.mistyped(index, "an array"))
    }

    fn object(&self, index: usize) -> Result<&Map<String, Value>, Error> {
        self.value(index).as_object().ok_or_else(|| self.mistyped(index, "an object"))
    }

    /// The `&expression` at `index`, applied to each of `items`.
    fn mapped<'v>(&'v self, index: usize, items: &'v [Value]) -> Result<Vec<Cow<'v, Value>>, Error> {
        let Node::Reference(node) = &self.nodes[index] else {
            return Err(self.mistyped(index, "an `&expression`"));
        };
        items.iter().map(|item| or_null(node, At::Value(item), self.env)).collect()
    }
}

/// A scalar as Kyverno spells it where text is wanted: a fraction gets single precision.
fn scalar_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(number) if number.is_f64() => Some((json::float(number) as f32).to_string().into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    }
}
