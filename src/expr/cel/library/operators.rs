//! Operators, `size` and optionals.

use super::{Answer, Context, OrFail};
use crate::expr::cel::compare::{contains, equal, order};
use crate::expr::cel::error::{Error, Result};
use crate::expr::cel::eval::unwrap;
use crate::expr::cel::value::Value::{
    self, Bool, Bytes, Double, Duration, Int, List, Map, Optional, Str, Uint,
};

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let budget = &context.budget;
    Ok(Some(match (name, arguments) {
        ("_==_", [a, b]) => Bool(equal(a, b, budget)?),
        ("_!=_", [a, b]) => Bool(!equal(a, b, budget)?),
        ("_<_", [a, b]) => Bool(order(a, b, budget)?.is_lt()),
        ("_<=_", [a, b]) => Bool(order(a, b, budget)?.is_le()),
        ("_>_", [a, b]) => Bool(order(a, b, budget)?.is_gt()),
        ("_>=_", [a, b]) => Bool(order(a, b, budget)?.is_ge()),
        ("!_", [Bool(value)]) => Bool(!value),
        ("-_", [Int(value)]) => Int(value.checked_neg().or_fail("overflow")?),
        ("-_", [Double(value)]) => Double(-value),
        ("@in", [item, List(list)]) => Bool(contains(list, item, budget)?),
        ("@in", [key, Map(map)]) => Bool(map.get(key).is_some()),

        ("_+_", [Str(a), Str(b)]) => {
            budget.allocate(a.len() + b.len())?;
            Value::string([&**a, &**b].concat())
        }
        ("_+_", [Bytes(a), Bytes(b)]) => budget.bytes([&**a, &**b].concat())?,
        ("_+_", [List(a), List(b)]) => budget.list(a.iter().chain(b.iter()))?,
        ("_+_" | "_-_" | "_*_" | "_/_" | "_%_", [a, b]) => return arithmetic(name, a, b),

        ("_[_]" | "_[?_]", [Optional(None), _]) => Optional(None),
        ("_[_]" | "_[?_]", [Optional(Some(owner)), key]) => budget.optional(element(&owner.content, key)?)?,
        ("_[?_]", [owner, key]) => budget.optional(element(owner, key)?)?,
        ("_[_]", [owner @ List(_), key]) => element(owner, key)?.or_fail("index out of bounds")?,
        ("_[_]", [Map(map), key]) => map.get(key).or_fail("no such key")?,

        ("size" | ".size", [Str(text)]) => Value::count(text.chars().count()),
        ("size" | ".size", [Bytes(bytes)]) => Value::count(bytes.len()),
        ("size" | ".size", [List(list)]) => Value::count(list.len()),
        ("size" | ".size", [Map(map)]) => Value::count(map.len()),

        ("optional.of", [value]) => budget.optional(Some(value.clone()))?,
        ("optional.ofNonZeroValue", [value]) => budget.optional((!is_zero(value)).then(|| value.clone()))?,
        ("optional.none", []) => Optional(None),
        (".hasValue", [Optional(inner)]) => Bool(inner.is_some()),
        (".value", [optional @ Optional(_)]) => unwrap(optional)?.or_fail("the optional is empty")?,
        ("optional.unwrap" | ".unwrapOpt", [List(list)]) => {
            budget.step(list.len())?;
            budget.try_list(list.iter().filter_map(|item| unwrap(&item).transpose()))?
        }
        _ => return Ok(None),
    }))
}

pub fn arithmetic<'a>(operator: &str, left: &Value, right: &Value) -> Answer<'a> {
    fn whole<T: TryFrom<i128>>(operator: &str, a: impl Into<i128>, b: impl Into<i128>) -> Result<T> {
        let (a, b) = (a.into(), b.into());
        let exact = match operator {
            "_+_" => Some(a + b),
            "_-_" => Some(a - b),
            "_*_" => a.checked_mul(b),
            _ if b == 0 => return Err(Error::failed("division by zero")),
            "_/_" => Some(a / b),
            _ => Some(a % b),
        };
        exact.and_then(|exact| exact.try_into().ok()).or_fail("overflow")
    }
    Ok(Some(match (operator, left, right) {
        ("_%_", Int(i64::MIN), Int(-1)) => return Err(Error::failed("overflow")),
        (_, Int(a), Int(b)) => Int(whole(operator, *a, *b)?),
        (_, Uint(a), Uint(b)) => Uint(whole(operator, *a, *b)?),
        ("_+_" | "_-_", Duration(a), Duration(b)) => Duration(whole(operator, *a, *b)?),
        ("_+_", Double(a), Double(b)) => Double(a + b),
        ("_-_", Double(a), Double(b)) => Double(a - b),
        ("_*_", Double(a), Double(b)) => Double(a * b),
        ("_/_", Double(a), Double(b)) => Double(a / b),
        _ => return Ok(None),
    }))
}

fn element<'a>(owner: &Value<'a>, key: &Value) -> Answer<'a> {
    Ok(match owner {
        List(list) => {
            let index = key.as_integer().or_fail("the index of a list must be a whole number")?;
            index.try_into().ok().and_then(|index| list.get(index))
        }
        Map(map) => map.get(key),
        _ => None,
    })
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Bool(false) | Duration(0) => true,
        Str(text) => text.is_empty(),
        Bytes(bytes) => bytes.is_empty(),
        List(list) => list.len() == 0,
        Map(map) => map.len() == 0,
        number => number.as_integer() == Some(0),
    }
}
