//! Kubernetes' two ordered types: quantities and semantic versions.

use std::cmp::Ordering;
use std::rc::Rc;

use semver::Version;

use super::{Answer, Context, OrFail};
use crate::expr::cel::value::Value::{self, Bool, Double, Int, Semver, Str};
use crate::expr::quantity::Quantity;

/// Quantities are decimals of any size, and cost about this much an operation.
const STEPS_PER_QUANTITY: usize = 10;

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let budget = &context.budget;
    let quantity = |quantity| budget.step(STEPS_PER_QUANTITY).map(|()| Value::Quantity(Rc::new(quantity)));
    let version = |text: &str, normalize| {
        budget.allocate(text.len() + size_of::<Version>())?;
        parse_version(text, normalize)
            .map(|version| Semver(Rc::new(version)))
            .or_fail("the string is no semantic version")
    };
    Ok(Some(match (name, arguments) {
        ("quantity", [Str(text)]) => {
            quantity(Quantity::parse(text).or_fail("the string is no quantity, such as 500Mi")?)?
        }
        ("isQuantity", [Str(text)]) => Bool(Quantity::parse(text).is_some()),
        ("sign", [Value::Quantity(a)]) => Int(a.sign()),
        (".isInteger", [Value::Quantity(a)]) => Bool(a.as_i64().is_some()),
        (".asInteger", [Value::Quantity(a)]) => {
            Int(a.as_i64().or_fail("the quantity is no 64-bit integer")?)
        }
        (".asApproximateFloat", [Value::Quantity(a)]) => Double(a.approximate()),
        (".add", [Value::Quantity(a), Value::Quantity(b)]) => quantity(a.add(b))?,
        (".sub", [Value::Quantity(a), Value::Quantity(b)]) => quantity(a.sub(b))?,
        (".add", [Value::Quantity(a), Int(b)]) => quantity(a.add(&(*b).into()))?,
        (".sub", [Value::Quantity(a), Int(b)]) => quantity(a.sub(&(*b).into()))?,

        ("semver", [Str(text)]) => version(text, false)?,
        ("semver", [Str(text), Bool(normalize)]) => version(text, *normalize)?,
        ("isSemver", [Str(text)]) => Bool(parse_version(text, false).is_some()),
        ("isSemver", [Str(text), Bool(normalize)]) => Bool(parse_version(text, *normalize).is_some()),
        (".major", [Semver(version)]) => Int(version.major.cast_signed()),
        (".minor", [Semver(version)]) => Int(version.minor.cast_signed()),
        (".patch", [Semver(version)]) => Int(version.patch.cast_signed()),

        (_, [Value::Quantity(a), Value::Quantity(b)]) => return Ok(comparison(name, a.cmp(b))),
        (_, [Semver(a), Semver(b)]) => return Ok(comparison(name, a.cmp_precedence(b))),
        _ => return Ok(None),
    }))
}

fn comparison(name: &str, order: Ordering) -> Option<Value<'static>> {
    match name {
        ".isGreaterThan" => Some(Bool(order.is_gt())),
        ".isLessThan" => Some(Bool(order.is_lt())),
        ".compareTo" => Some(Int(order as i64)),
        _ => None,
    }
}

/// Normalizing drops a `v` and leading zeros, and fills in a missing minor or patch number.
fn parse_version(text: &str, normalize: bool) -> Option<Version> {
    if !normalize {
        return text.parse().ok();
    }
    fn without_zeros(mut part: &str) -> &str {
        while let [b'0', b'0'..=b'9', ..] = part.as_bytes() {
            part = &part[1..];
        }
        part
    }
    let mut parts: Vec<_> =
        text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(without_zeros).collect();
    parts.resize(3, "0");
    parts.join(".").parse().ok()
}
