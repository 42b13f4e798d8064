//! The `In` family: is a key, or each of a list of keys, among the values? All is compared as text.
//!
//! The values are a list, or a string that is a pattern, a range or a JSON list. With a key or values of any
//! other type, an operator and its negation are both false.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashSet;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::expr::quantity::Quantity;
use crate::expr::{Env, Error, duration, json};
use crate::glob;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantifier {
    Any,
    All,
}

/// The deprecated `In`. None when neither it nor `NotIn` holds.
pub fn is_in(key: &Value, value: &Value, env: &Env<'_>) -> Result<Option<bool>, Error> {
    let Value::Array(keys) = key else {
        let Some(key) = scalar(key) else { return Ok(None) };
        return Ok(match value {
            Value::Array(values) => Some(Set::of(values).matches(&key, env)?),
            Value::String(value) if env.glob(value, &key)? => Some(true),
            Value::String(value) => json_list(value).map(|values| values.contains(&key)),
            _ => None,
        });
    };
    let values = match value {
        Value::String(_) if keys.as_slice() == std::slice::from_ref(value) => return Ok(Some(true)),
        Value::String(value) => json_list(value),
        Value::Array(values) => values.iter().map(|value| value.as_str().map(Cow::from)).collect(),
        _ => None,
    };
    let values = values.map(HashSet::<_>::from_iter);
    Ok(values.map(|values| keys.iter().all(|key| values.contains(&json::as_text(key)))))
}

/// `AnyIn` and `AllIn`, or with `wanted` false `AnyNotIn` and `AllNotIn`.
pub fn quantified(
    key: &Value,
    value: &Value,
    quantifier: Quantifier,
    wanted: bool,
    env: &Env<'_>,
) -> Result<bool, Error> {
    let Value::Array(keys) = key else {
        let Some(key) = scalar(key) else { return Ok(false) };
        return Ok(has_one(&key, value, env)? == Some(wanted));
    };
    let keys = keys.iter().map(json::as_text);
    let set = match value {
        Value::Array(values) => Set::of(values),
        Value::String(text) if keys.clone().eq([text.as_str()]) => return Ok(wanted),
        Value::String(text) if let Some(range) = Range::parse(text) => {
            env.step(20 * keys.len())?;
            let mut inside = keys.map(|key| range.contains(&key));
            return Ok(match quantifier {
                Quantifier::Any => inside.any(|inside| inside == Some(wanted)),
                Quantifier::All => inside.all(|inside| inside.unwrap_or(false) == wanted),
            });
        }
        Value::String(text) if let Some(values) = list_or_itself(text) => Set::new(values),
        Value::Number(_) | Value::Bool(_) if quantifier == Quantifier::Any => {
            Set::of(std::slice::from_ref(value))
        }
        _ => return Ok(false),
    };
    let decisive = quantifier == Quantifier::Any;
    for key in keys {
        if (set.matches(&key, env)? == wanted) == decisive {
            return Ok(decisive);
        }
    }
    Ok(!decisive)
}

fn has_one(key: &str, value: &Value, env: &Env<'_>) -> Result<Option<bool>, Error> {
    Ok(match value {
        Value::Array(values) => Some(Set::of(values).matches(key, env)?),
        Value::String(text) if env.glob(text, key)? => Some(true),
        Value::String(text) if let Some(range) = Range::parse(text) => {
            Some(range.contains(key) == Some(true))
        }
        Value::String(text) => list_or_itself(text).map(|values| values.contains(&key.into())),
        _ => None,
    })
}

fn scalar(value: &Value) -> Option<Cow<'_, str>> {
    matches!(value, Value::String(_) | Value::Number(_) | Value::Bool(_)).then(|| json::as_text(value))
}

fn json_list(text: &str) -> Option<Vec<Cow<'_, str>>> {
    serde_json::from_str::<Option<_>>(text).ok().map(Option::unwrap_or_default)
}

/// None for JSON that is no list of strings, such as `5`.
fn list_or_itself(text: &str) -> Option<Vec<Cow<'_, str>>> {
    if serde_json::from_str::<IgnoredAny>(text).is_ok() { json_list(text) } else { Some(vec![text.into()]) }
}

/// Values among which wildcards work from either side. Plain text is found by its hash.
struct Set<'a> {
    patterns: Vec<Cow<'a, str>>,
    plain: HashSet<Cow<'a, str>>,
}

impl<'a> Set<'a> {
    fn of(values: &'a [Value]) -> Self {
        Self::new(values.iter().map(json::as_text))
    }

    fn new(values: impl IntoIterator<Item = Cow<'a, str>>) -> Self {
        let (patterns, plain): (Vec<_>, Vec<_>) =
            values.into_iter().partition(|value| glob::is_pattern(value));
        Self { patterns, plain: plain.into_iter().collect() }
    }

    fn matches(&self, key: &str, env: &Env<'_>) -> Result<bool, Error> {
        if self.plain.contains(key) {
            return Ok(true);
        }
        for value in
            self.patterns.iter().chain(glob::is_pattern(key).then_some(&self.plain).into_iter().flatten())
        {
            if env.glob(value, key)? || env.glob(key, value)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// An inclusive range, such as `1-10` or `128Mi-1Gi`.
struct Range<'a>(&'a str, &'a str);

impl<'a> Range<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let dash = 1 + text.get(1..)?.find('-')?;
        let is_bound = |bound: &str| {
            let number = bound
                .strip_prefix(['-', '+'])
                .unwrap_or(bound)
                .trim_end_matches(|c: char| c.is_ascii_alphabetic());
            number
                .splitn(2, '.')
                .all(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
        };
        let (low, high) = (&text[..dash], &text[dash + 1..]);
        (is_bound(low) && is_bound(high)).then_some(Self(low, high))
    }

    /// None when the key cannot be compared with the bounds.
    fn contains(&self, key: &str) -> Option<bool> {
        let order = |bound: &str| -> Option<Ordering> {
            let as_durations =
                duration::parse(key).zip(duration::parse(bound)).map(|(key, bound)| key.cmp(&bound));
            as_durations.or_else(|| Some(Quantity::parse(key)?.cmp(&Quantity::parse(bound)?)))
        };
        Some(order(self.0)?.is_ge() && order(self.1)?.is_le())
    }
}
