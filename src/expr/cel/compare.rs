//! Equality, which holds between any two values, and order, which only some have.

use std::cmp::Ordering;

use super::budget::Budget;
use super::error::{Error, Result};
use super::value::{List, Value};

pub fn equal(left: &Value, right: &Value, budget: &Budget) -> Result<bool> {
    budget.step(1)?;
    Ok(match (left, right) {
        (Value::Null, Value::Null) | (Value::Optional(None), Value::Optional(None)) => true,
        (Value::Optional(Some(a)), Value::Optional(Some(b))) => equal(&a.content, &b.content, budget)?,
        (Value::Str(a), Value::Str(b)) => a.len() == b.len() && budget.scan(a.len()).map(|()| **a == **b)?,
        (Value::Bytes(a), Value::Bytes(b)) => a.len() == b.len() && budget.scan(a.len()).map(|()| a == b)?,
        (Value::List(a), Value::List(b)) if a.len() == b.len() => {
            for (a, b) in a.iter().zip(b.iter()) {
                if !equal(&a, &b, budget)? {
                    return Ok(false);
                }
            }
            true
        }
        (Value::Map(a), Value::Map(b)) if a.len() == b.len() => {
            for (key, a) in a.iter() {
                let key = Value::from(key);
                budget.scan(key.as_str().map_or(0, str::len))?;
                match b.get(&key) {
                    Some(b) if equal(&a, &b, budget)? => {}
                    _ => return Ok(false),
                }
            }
            true
        }
        (Value::Type(a), Value::Type(b)) | (Value::Format(a), Value::Format(b)) => a == b,
        (Value::Quantity(a), Value::Quantity(b)) => a == b,
        (Value::Semver(a), Value::Semver(b)) => {
            budget.scan(a.pre.len()).map(|()| a.cmp_precedence(b).is_eq())?
        }
        (Value::Url(a), Value::Url(b)) => budget.scan(a.text.len()).map(|()| a.text == b.text)?,
        (Value::Ip(a), Value::Ip(b)) => a == b,
        (Value::Cidr(a), Value::Cidr(b)) => a == b,
        (Value::Image(a), Value::Image(b)) => a == b,
        _ => partial_order(left, right) == Some(Ordering::Equal),
    })
}

pub fn contains(list: &List, wanted: &Value, budget: &Budget) -> Result<bool> {
    Ok(position(list.iter(), wanted, budget)?.is_some())
}

pub fn position<'a>(
    items: impl Iterator<Item = Value<'a>>,
    wanted: &Value,
    budget: &Budget,
) -> Result<Option<usize>> {
    for (index, item) in items.enumerate() {
        if equal(&item, wanted, budget)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

pub fn order(left: &Value, right: &Value, budget: &Budget) -> Result<Ordering> {
    budget.scan(text_length(left).min(text_length(right)))?;
    partial_order(left, right).ok_or_else(|| {
        Error::failed(format!("cannot order this {} and this {}", left.type_name(), right.type_name()))
    })
}

pub fn text_length(value: &Value) -> usize {
    match value {
        Value::Str(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Url(url) => url.text.len(),
        Value::Semver(version) => version.pre.len(),
        _ => 0,
    }
}

pub fn partial_order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        (Value::Str(a), Value::Str(b)) => Some((**a).cmp(&**b)),
        (Value::Bytes(a), Value::Bytes(b)) => Some(a.cmp(b)),
        (Value::Duration(a), Value::Duration(b)) => Some(a.cmp(b)),
        (Value::Timestamp(a), Value::Timestamp(b)) => Some(a.unix_nanos().cmp(&b.unix_nanos())),
        (Value::Double(_), _) | (_, Value::Double(_)) => left.as_double()?.partial_cmp(&right.as_double()?),
        _ => Some(left.as_integer()?.cmp(&right.as_integer()?)),
    }
}
