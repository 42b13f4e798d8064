//! CEL's `math` extension, and Kyverno's rounding to a number of places.

use std::cmp::Ordering;

use super::lists::extreme;
use super::{Answer, Context, OrFail};
use crate::expr::cel::value::Value::{self, Bool, Double, Int, List, Uint};

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let Some(name) = name.strip_prefix("math.") else { return Ok(None) };
    Ok(Some(match (name, arguments) {
        ("greatest" | "least", _) => {
            let wanted = if name == "least" { Ordering::Less } else { Ordering::Greater };
            let found = match arguments {
                [List(list)] => extreme(list.iter(), wanted, &context.budget)?,
                _ => extreme(arguments.iter().cloned(), wanted, &context.budget)?,
            };
            return Ok(found.as_double().map(|_| found));
        }
        ("ceil", [Double(x)]) => Double(x.ceil()),
        ("floor", [Double(x)]) => Double(x.floor()),
        ("round", [Double(x)]) => Double(x.round()),
        ("round", [Double(x), Int(places)]) => {
            let shift = 10f64.powf(*places as f64);
            Double((x * shift).round() / shift)
        }
        ("trunc", [Double(x)]) => Double(x.trunc()),
        ("isInf", [Double(x)]) => Bool(x.is_infinite()),
        ("isNaN", [Double(x)]) => Bool(x.is_nan()),
        ("isFinite", [Double(x)]) => Bool(x.is_finite()),
        ("sqrt", [x]) => return Ok(x.as_double().map(|x| Double(x.sqrt()))),
        ("abs", [Int(x)]) => Int(x.checked_abs().or_fail("overflow")?),
        ("abs", [Uint(x)]) => Uint(*x),
        ("abs", [Double(x)]) => Double(x.abs()),
        ("sign", [Int(x)]) => Int(x.signum()),
        ("sign", [Uint(x)]) => Uint((*x).min(1)),
        ("sign", [Double(x)]) => Double(if *x == 0.0 { 0.0 } else { x.signum() }),
        ("bitNot", [Int(x)]) => Int(!x),
        ("bitNot", [Uint(x)]) => Uint(!x),
        ("bitAnd", [Int(a), Int(b)]) => Int(a & b),
        ("bitAnd", [Uint(a), Uint(b)]) => Uint(a & b),
        ("bitOr", [Int(a), Int(b)]) => Int(a | b),
        ("bitOr", [Uint(a), Uint(b)]) => Uint(a | b),
        ("bitXor", [Int(a), Int(b)]) => Int(a ^ b),
        ("bitXor", [Uint(a), Uint(b)]) => Uint(a ^ b),
        ("bitShiftLeft" | "bitShiftRight", [x, Int(by)]) => {
            let by = u32::try_from((*by).min(64)).ok().or_fail("the offset is negative")?;
            // The right shift brings in zeros, also for a negative number.
            let shift = if name == "bitShiftLeft" { u64::unbounded_shl } else { u64::unbounded_shr };
            match x {
                Int(x) => Int(shift(x.cast_unsigned(), by).cast_signed()),
                Uint(x) => Uint(shift(*x, by)),
                _ => return Ok(None),
            }
        }
        _ => return Ok(None),
    }))
}
