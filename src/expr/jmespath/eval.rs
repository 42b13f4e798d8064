//! Evaluates a tree. Results borrow from the document wherever they can.
//!
//! Which operators hide which errors is Kyverno's choice, and policies rely on it.

use std::borrow::Cow;

use jpx_core::ast::Comparator;
use serde_json::{Map, Value};

use super::functions;
use super::tree::{Elements, Node, Projection};
use crate::expr::env::MAP_BYTES;
use crate::expr::{Env, Error, ErrorKind, Scope, json};

pub type Outcome<'v> = Result<Cow<'v, Value>, Error>;

const NULL: Cow<'static, Value> = Cow::Owned(Value::Null);

/// The current node.
#[derive(Clone, Copy)]
pub enum At<'v> {
    Scope(&'v dyn Scope),
    Value(&'v Value),
}

pub fn evaluate<'v>(node: &'v Node, at: At<'v>, env: &Env<'_>) -> Outcome<'v> {
    env.step(1)?;
    match node {
        Node::Current => current(at, env),
        Node::Literal(value) => Ok(Cow::Borrowed(value)),
        Node::Field(name) => field(name, at)?.ok_or_else(|| missing(name)),
        Node::Index(index) => Ok(element(*index, at).map_or(NULL, Cow::Borrowed)),
        Node::Path(sides) => then(evaluate(&sides[0], at, env)?, &sides[1], evaluate, env),
        Node::Pipe(sides) => then(or_null(&sides[0], at, env)?, &sides[1], or_null, env),
        Node::Or(sides) => match or_null(&sides[0], at, env)? {
            left if is_true(&left) => Ok(left),
            _ => or_null(&sides[1], at, env),
        },
        Node::And(sides) => match or_null(&sides[0], at, env)? {
            left if is_true(&left) => evaluate(&sides[1], at, env),
            left => Ok(left),
        },
        Node::Not(inner) => or_null(inner, at, env).map(|value| Cow::Owned((!is_true(&value)).into())),
        Node::Compare(comparator, sides) => compare(comparator, sides, at, env).map(Cow::Owned),
        Node::List(_) | Node::Hash(_) if matches!(at, At::Value(Value::Null)) => Ok(NULL),
        Node::List(items) => list(items, at, env).map(Cow::Owned),
        Node::Hash(entries) => hash(entries, at, env).map(Cow::Owned),
        Node::Project(projection) => project(projection, at, env).map(Cow::Owned),
        Node::Call(function, arguments) => function.call(arguments, at, env).map(Cow::Owned),
        Node::Unknown(name) => Err(functions::unknown(name)),
        Node::Reference(_) => Err(Error::failed("an `&expression` is not a value")),
    }
}

/// Evaluates with an absent key as null.
pub fn or_null<'v>(node: &'v Node, at: At<'v>, env: &Env<'_>) -> Outcome<'v> {
    match evaluate(node, at, env) {
        Err(error) if error.kind == ErrorKind::Missing => Ok(NULL),
        outcome => outcome,
    }
}

type Evaluator = for<'v> fn(&'v Node, At<'v>, &Env<'_>) -> Outcome<'v>;

/// Evaluates `next` on an earlier result, copying only if that result is about to be dropped.
fn then<'v>(earlier: Cow<'v, Value>, next: &'v Node, evaluator: Evaluator, env: &Env<'_>) -> Outcome<'v> {
    match earlier {
        Cow::Borrowed(value) => evaluator(next, At::Value(value), env),
        Cow::Owned(value) => env.own(evaluator(next, At::Value(&value), env)?).map(Cow::Owned),
    }
}

fn current<'v>(at: At<'v>, env: &Env<'_>) -> Outcome<'v> {
    let scope = match at {
        At::Value(value) => return Ok(Cow::Borrowed(value)),
        At::Scope(scope) => scope,
    };
    let mut whole = Map::new();
    for name in scope.names() {
        if let Some(value) = scope.get(&name)? {
            whole.insert(name, env.copy(value)?);
        }
    }
    Ok(Cow::Owned(whole.into()))
}

/// None when an object lacks the key. A field of anything else is null.
fn field<'v>(name: &str, at: At<'v>) -> Result<Option<Cow<'v, Value>>, Error> {
    Ok(match at {
        At::Scope(scope) => scope.get(name)?.map(Cow::Borrowed),
        At::Value(Value::Object(map)) => map.get(name).map(Cow::Borrowed),
        At::Value(_) => Some(NULL),
    })
}

fn missing(name: &str) -> Error {
    Error {
        kind: ErrorKind::Missing,
        message: format!("there is no key \"{name:.200}\"; `||` can give a default"),
    }
}

fn element(index: i32, at: At<'_>) -> Option<&Value> {
    let At::Value(Value::Array(items)) = at else { return None };
    let distance = index.unsigned_abs() as usize;
    items.get(if index < 0 { items.len().checked_sub(distance)? } else { distance })
}

fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
    }
}

fn compare(comparator: &Comparator, sides: &[Node; 2], at: At<'_>, env: &Env<'_>) -> Result<Value, Error> {
    let (left, right) = (or_null(&sides[0], at, env)?, or_null(&sides[1], at, env)?);
    env.visit(&right)?;
    let order = left.as_number().zip(right.as_number()).map(|(left, right)| json::compare(left, right));
    let holds = match comparator {
        Comparator::Equal => Some(json::equal(&left, &right)),
        Comparator::NotEqual => Some(!json::equal(&left, &right)),
        Comparator::LessThan => order.map(|order| order.is_lt()),
        Comparator::LessThanEqual => order.map(|order| order.is_le()),
        Comparator::GreaterThan => order.map(|order| order.is_gt()),
        Comparator::GreaterThanEqual => order.map(|order| order.is_ge()),
    };
    Ok(holds.into())
}

fn list(items: &[Node], at: At<'_>, env: &Env<'_>) -> Result<Value, Error> {
    items.iter().map(|item| env.own(or_null(item, at, env)?)).collect()
}

fn hash(entries: &[(String, Node)], at: At<'_>, env: &Env<'_>) -> Result<Value, Error> {
    env.allocate(MAP_BYTES + entries.iter().map(|(key, _)| key.len()).sum::<usize>())?;
    entries.iter().map(|(key, value)| Ok((key.clone(), env.own(or_null(value, at, env)?)?))).collect()
}

fn project(projection: &Projection, at: At<'_>, env: &Env<'_>) -> Result<Value, Error> {
    let Projection { source, elements, each } = projection;
    // These hide even a failed function on their left.
    let hides_failures = matches!(elements, Elements::Flattened | Elements::Values | Elements::Where(_));
    let source = match or_null(source, at, env) {
        Err(error) if error.kind == ErrorKind::Failed && hides_failures => NULL,
        source => source?,
    };
    let mut results = Vec::new();
    let mut collect = |element: &Value| {
        let at = At::Value(element);
        if let Elements::Where(predicate) = elements
            && !is_true(&*or_null(predicate, at, env)?)
        {
            return Ok(());
        }
        let result = or_null(each, at, env)?;
        if !result.is_null() {
            results.push(env.own(result)?);
        }
        Ok::<_, Error>(())
    };
    match (elements, &*source) {
        (Elements::Values, Value::Object(map)) => map.values().try_for_each(collect)?,
        (Elements::All | Elements::Where(_), Value::Array(items)) => items.iter().try_for_each(collect)?,
        (Elements::Flattened, Value::Array(items)) => {
            env.step(items.len())?;
            let mut inner = items
                .iter()
                .flat_map(|item| item.as_array().map_or(std::slice::from_ref(item), Vec::as_slice));
            inner.try_for_each(collect)?;
        }
        (&Elements::Slice { start, stop, step }, Value::Array(items)) => {
            slice(items.len(), start, stop, step)?.try_for_each(|index| collect(&items[index]))?;
        }
        _ => return Ok(Value::Null),
    }
    Ok(results.into())
}

fn slice(
    length: usize,
    start: Option<i32>,
    stop: Option<i32>,
    step: i32,
) -> Result<impl Iterator<Item = usize>, Error> {
    let (length, step) = (length as i64, i64::from(step));
    let (first, last) = match step {
        0 => return Err(Error::failed("a slice's step cannot be 0")),
        1.. => (0, length),
        _ => (length - 1, -1),
    };
    let bound = |index: i32| {
        (i64::from(index) + if index < 0 { length } else { 0 }).clamp(first.min(last), first.max(last))
    };
    let (start, stop) = (start.map_or(first, bound), stop.map_or(last, bound));
    let indexes = (0..).map(move |count| start + count * step);
    Ok(indexes.take_while(move |index| (stop - index) * step.signum() > 0).map(|index| index as usize))
}
