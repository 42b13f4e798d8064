//! Equality and order between a key and a value, where a string may be a duration, a quantity, a number,
//! a version or a pattern, tried in that order.

use std::cmp::Ordering;

use semver::Version;
use serde_json::{Number, Value};

use crate::expr::quantity::Quantity;
use crate::expr::{Env, Error, duration, json};

pub fn equals(key: &Value, value: &Value, env: &Env<'_>) -> Result<bool, Error> {
    if key.is_string()
        && let Some(order) = as_durations(key, value)
    {
        return Ok(order.is_eq());
    }
    match (key, value) {
        (Value::String(key), Value::String(value)) => match Quantity::parse(key) {
            Some(key) => Ok(Quantity::parse(value) == Some(key)),
            None => env.glob(value, key),
        },
        (Value::Number(_), _) => Ok(as_numbers(key, value).is_some_and(Ordering::is_eq)),
        _ => Ok(json::equal(key, value)),
    }
}

/// None when the two have no order.
pub fn compare(key: &Value, value: &Value) -> Option<Ordering> {
    let texts = key.as_str().zip(value.as_str());
    as_durations(key, value)
        .or_else(|| texts.and_then(|(key, value)| Some(Quantity::parse(key)?.cmp(&Quantity::parse(value)?))))
        // A key such as "90" is a number of seconds beside a duration.
        .or_else(|| as_durations(&number(key)?.into(), value))
        .or_else(|| as_numbers(key, value))
        .or_else(|| {
            texts.and_then(|(key, value)| {
                Some(Version::parse(key).ok()?.cmp_precedence(&Version::parse(value).ok()?))
            })
        })
}

pub fn compare_durations(key: &Value, value: &Value) -> Option<Ordering> {
    Some(nanos(key)?.cmp(&nanos(value)?))
}

/// Compares as durations if at least one side spells a unit.
fn as_durations(key: &Value, value: &Value) -> Option<Ordering> {
    let applies = (key.is_string() || value.is_string()) && key != "0" && value != "0";
    compare_durations(key, value).filter(|_| applies)
}

/// A duration, or a number of whole seconds.
fn nanos(value: &Value) -> Option<i64> {
    match value {
        Value::String(text) => duration::parse(text),
        _ => value.as_f64().map(|seconds| (seconds as i64).saturating_mul(duration::SECOND)),
    }
}

fn as_numbers(key: &Value, value: &Value) -> Option<Ordering> {
    Some(json::compare(&number(key)?, &number(value)?))
}

fn number(value: &Value) -> Option<Number> {
    value.as_number().cloned().or_else(|| json::parse_number(value.as_str()?))
}
