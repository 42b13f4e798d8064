//! Functions on arrays and objects, and conversions between types.

use std::borrow::{Borrow, Cow};
use std::cmp::Ordering;

use serde_json::{Map, Value};

use super::{Answer, Call, Function, VARIADIC, function, scalar_text};
use crate::expr::env::MAP_BYTES;
use crate::expr::{Error, json};

pub const FUNCTIONS: &[Function] = &[
    function("contains", 2, contains),
    function("items", 3, items),
    function("keys", 1, |call| Ok(call.object(0)?.keys().cloned().collect())),
    function("label_match", 2, label_match),
    function("length", 1, length),
    function("lookup", 2, lookup),
    function("map", 2, |call| {
        call.mapped(0, call.array(1)?)?.into_iter().map(|item| call.env.own(item)).collect()
    }),
    function("max", 1, |call| extreme(call.array(0)?, call.array(0)?, Ordering::Greater)),
    function("max_by", 2, |call| extreme(call.array(0)?, &sort_keys(call)?, Ordering::Greater)),
    function("merge", VARIADIC, merge),
    function("min", 1, |call| extreme(call.array(0)?, call.array(0)?, Ordering::Less)),
    function("min_by", 2, |call| extreme(call.array(0)?, &sort_keys(call)?, Ordering::Less)),
    function("not_null", VARIADIC, not_null),
    function("object_from_lists", 2, object_from_lists),
    function("reverse", 1, reverse),
    function("sort", 1, |call| sorted(call.array(0)?, call.array(0)?)),
    function("sort_by", 2, |call| sorted(call.array(0)?, &sort_keys(call)?)),
    function("to_array", 1, to_array),
    function("to_boolean", 1, to_boolean),
    function("to_number", 1, to_number),
    function("to_string", 1, |call| Ok(json::as_text(call.value(0)).into())),
    function("type", 1, |call| Ok(json::type_name(call.value(0)).into())),
    function("values", 1, |call| Ok(call.object(0)?.values().cloned().collect())),
];

fn contains(call: &Call<'_>) -> Answer {
    match (call.value(0), call.value(1)) {
        (Value::String(text), wanted) => {
            Ok(wanted.as_str().is_some_and(|wanted| text.contains(wanted)).into())
        }
        (Value::Array(items), wanted) => Ok(items.iter().any(|item| json::equal(item, wanted)).into()),
        _ => Err(call.mistyped(0, "a string or an array")),
    }
}

fn items(call: &Call<'_>) -> Answer {
    let (key_name, value_name) = (call.text(1)?, call.text(2)?);
    let entry = |key: Value, value: &Value| {
        call.env.allocate(MAP_BYTES + key_name.len() + value_name.len())?;
        Ok(Value::from_iter([(key_name, key), (value_name, value.clone())]))
    };
    match call.value(0) {
        Value::Object(map) => map.iter().map(|(key, value)| entry(key.as_str().into(), value)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, value)| entry(index.into(), value)).collect()
        }
        _ => Err(call.mistyped(0, "an object or an array")),
    }
}

fn label_match(call: &Call<'_>) -> Answer {
    let (wanted, labels) = (call.object(0)?, call.object(1)?);
    Ok(wanted
        .iter()
        .all(|(key, value)| labels.get(key).is_some_and(|found| json::equal(found, value)))
        .into())
}

fn length(call: &Call<'_>) -> Answer {
    match call.value(0) {
        Value::String(text) => call.env.scan(text.len()).map(|()| text.chars().count().into()),
        Value::Array(items) => Ok(items.len().into()),
        Value::Object(map) => Ok(map.len().into()),
        _ => Err(call.mistyped(0, "a string, an array or an object")),
    }
}

fn lookup(call: &Call<'_>) -> Answer {
    let found = match call.value(0) {
        Value::Object(map) => map.get(call.text(1)?),
        Value::Array(items) => usize::try_from(call.integer(1)?).ok().and_then(|index| items.get(index)),
        _ => return Err(call.mistyped(0, "an object or an array")),
    };
    Ok(found.cloned().unwrap_or_default())
}

fn merge(call: &Call<'_>) -> Answer {
    let mut merged = Map::new();
    for index in 0..call.values.len() {
        merged.extend(call.object(index)?.clone());
    }
    Ok(merged.into())
}

fn not_null(call: &Call<'_>) -> Answer {
    Ok(call.values.iter().find(|value| !value.is_null()).map(|value| Value::clone(value)).unwrap_or_default())
}

fn object_from_lists(call: &Call<'_>) -> Answer {
    let (keys, values) = (call.array(0)?, call.array(1)?);
    let entries = keys.iter().enumerate().map(|(index, key)| {
        let key = scalar_text(key)
            .ok_or_else(|| Error::failed("each key must be a string, a number or a boolean"))?;
        Ok((key.into_owned(), values.get(index).cloned().unwrap_or_default()))
    });
    entries.collect()
}

fn reverse(call: &Call<'_>) -> Answer {
    match call.value(0) {
        Value::String(text) => Ok(text.chars().rev().collect::<String>().into()),
        Value::Array(items) => Ok(items.iter().rev().cloned().collect()),
        _ => Err(call.mistyped(0, "a string or an array")),
    }
}

fn to_array(call: &Call<'_>) -> Answer {
    let value = call.value(0).clone();
    Ok(if value.is_array() { value } else { vec![value].into() })
}

fn to_boolean(call: &Call<'_>) -> Answer {
    call.parsed(0, "`true` or `false`", |text| text.to_ascii_lowercase().parse().ok().map(Value::Bool))
}

fn to_number(call: &Call<'_>) -> Answer {
    Ok(match call.value(0) {
        Value::Number(number) => number.clone().into(),
        Value::String(text) => json::parse_number(text).into(),
        _ => Value::Null,
    })
}

/// The keys that `f(array, &key)` orders by. Kyverno does not look at the key of a lone element.
fn sort_keys<'v>(call: &'v Call<'_>) -> Result<Vec<Cow<'v, Value>>, Error> {
    let items = call.array(0)?;
    if items.len() == 1 {
        return call.mapped(1, &[]).map(|_| vec![Cow::Owned(0.into())]);
    }
    let keys = call.mapped(1, items)?;
    keys.iter().try_for_each(|key| call.env.visit(key)).map(|()| keys)
}

/// Compares positions by their keys.
fn by_key<K: Borrow<Value>>(keys: &[K]) -> Result<impl Fn(&usize, &usize) -> Ordering, Error> {
    if !keys.iter().all(|key| key.borrow().is_number()) && !keys.iter().all(|key| key.borrow().is_string()) {
        return Err(Error::failed("only numbers alone, or strings alone, have an order"));
    }
    // Doubles first and exact integers as the tie-break: unlike `json::compare`, this is transitive.
    let exact = |value: &Value| {
        value.as_number().and_then(|number| number.as_i128().or(Some(json::float(number) as i128)))
    };
    Ok(move |left: &usize, right: &usize| {
        let (left, right) = (keys[*left].borrow(), keys[*right].borrow());
        let rough = left.as_f64().partial_cmp(&right.as_f64()).unwrap_or(Ordering::Equal);
        rough.then_with(|| (exact(left), left.as_str()).cmp(&(exact(right), right.as_str())))
    })
}

fn sorted<K: Borrow<Value>>(items: &[Value], keys: &[K]) -> Answer {
    let mut order: Vec<usize> = (0..items.len()).collect();
    order.sort_by(by_key(keys)?);
    Ok(order.into_iter().map(|index| items[index].clone()).collect())
}

/// The first item whose key no other key is `beyond`.
fn extreme<K: Borrow<Value>>(items: &[Value], keys: &[K], beyond: Ordering) -> Answer {
    let compare = by_key(keys)?;
    let best =
        (0..items.len()).reduce(|best, next| if compare(&next, &best) == beyond { next } else { best });
    Ok(best.map(|index| items[index].clone()).unwrap_or_default())
}
