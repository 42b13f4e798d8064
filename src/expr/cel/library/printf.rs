//! `'%s'.format([..])`, with the output of version 2 of the strings extension, which Kubernetes pins.

use super::OrFail;
use super::convert::{self, with_full_exponent};
use super::strings::quote;
use crate::expr::cel::budget::Budget;
use crate::expr::cel::error::{Error, Result};
use crate::expr::cel::value::List;
use crate::expr::cel::value::Value::{self, Bool, Bytes, Double, Int, Str, Uint};

const MAX_PRECISION: usize = 100;

pub fn format(mut format: &str, arguments: &List, budget: &Budget) -> Result<String> {
    let (mut result, mut arguments) = (String::new(), arguments.iter());
    while let Some((text, rest)) = format.split_once('%') {
        budget.append(&mut result, text)?;
        let (precision, rest) = match rest.strip_prefix('.') {
            Some(rest) => {
                let (digits, rest) =
                    rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
                let precision = digits.parse().ok().filter(|precision| *precision <= MAX_PRECISION);
                (precision.or_fail("a precision must be a number of at most 100")?, rest)
            }
            None => (6, rest),
        };
        let mut rest = rest.chars();
        let text = match rest.next().or_fail("the format ends inside a clause")? {
            '%' => "%".to_owned(),
            verb => clause(verb, precision, &arguments.next().or_fail("too few arguments")?, budget)?,
        };
        // Writing out a large double is slow.
        budget.step(text.len() / 4)?;
        budget.append(&mut result, &text)?;
        format = rest.as_str();
    }
    budget.append(&mut result, format)?;
    Ok(result)
}

fn clause(verb: char, precision: usize, value: &Value, budget: &Budget) -> Result<String> {
    Ok(match (verb, value) {
        ('s', _) => plain(value, budget)?,
        ('f', Double(number)) => grouped(*number, precision),
        // The precision of `%e` has no effect in this version.
        ('e', Double(number)) => scientific(*number),
        ('b', Bool(value)) => u8::from(*value).to_string(),
        ('x', Str(text)) => hex::encode(&**text),
        ('X', Str(text)) => hex::encode_upper(&**text),
        ('x', Bytes(bytes)) => hex::encode(bytes),
        ('X', Bytes(bytes)) => hex::encode_upper(bytes),
        ('d' | 'b' | 'o' | 'x' | 'X', Int(_) | Uint(_)) => {
            let number = value.as_integer().unwrap_or_default();
            let (sign, size) = (if number < 0 { "-" } else { "" }, number.unsigned_abs());
            match verb {
                'b' => format!("{sign}{size:b}"),
                'o' => format!("{sign}{size:o}"),
                'x' => format!("{sign}{size:x}"),
                'X' => format!("{sign}{size:X}"),
                _ => number.to_string(),
            }
        }
        _ => {
            return Err(Error::failed(format!("a clause of the format cannot take a {}", value.type_name())));
        }
    })
}

fn plain(value: &Value, budget: &Budget) -> Result<String> {
    let join = |parts: Vec<String>| parts.join(", ");
    let text = match value {
        Value::Null => "null".to_owned(),
        Value::Type(name) => (*name).to_owned(),
        Value::List(list) => {
            format!("[{}]", join(list.iter().map(|item| nested(&item, budget)).collect::<Result<_>>()?))
        }
        Value::Map(map) => {
            let entry = |(key, value)| {
                Ok(format!("{}:{}", nested(&Value::from(key), budget)?, nested(&value, budget)?))
            };
            format!("{{{}}}", join(map.iter().map(entry).collect::<Result<_>>()?))
        }
        Value::Ip(_) | Value::Cidr(_) => {
            return Err(Error::failed("%s takes an address only through string()"));
        }
        other => convert::text(other)?
            .ok_or_else(|| Error::failed(format!("%s cannot take a {}", other.type_name())))?,
    };
    budget.allocate(size_of::<String>() + text.len())?;
    Ok(text)
}

/// Inside a list or a map, values are written as CEL.
fn nested(value: &Value, budget: &Budget) -> Result<String> {
    let text = plain(value, budget)?;
    Ok(match value {
        Str(_) => quote(&text),
        Bytes(_) => format!("b{}", quote(&text)),
        Double(number) if number.is_finite() => {
            let digits = format!("{number:.6}");
            budget.step(digits.len() / 4).map(|()| digits)?
        }
        Double(_) => quote(&text),
        Value::Duration(_) => format!("duration({})", quote(&text)),
        Value::Timestamp(_) => format!("timestamp({})", quote(&text)),
        _ => text,
    })
}

/// As in American English: `1,234.50`.
fn grouped(number: f64, precision: usize) -> String {
    if !number.is_finite() {
        return number.to_string().replace("inf", "∞");
    }
    let mut text = format!("{number:.precision$}");
    let (first, point) = (usize::from(text.starts_with('-')), text.find('.').unwrap_or(text.len()));
    for position in (first + 1..=point).rev().step_by(3).skip(1) {
        text.insert(position, ',');
    }
    text
}

/// `1.052033×10⁰³`.
fn scientific(number: f64) -> String {
    const SUPERSCRIPTS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    let text = with_full_exponent(&format!("{number:.6e}"));
    let Some((digits, exponent)) = text.split_once('e') else { return grouped(number, 0) };
    let raised = |character: char| character.to_digit(10).map_or('⁻', |digit| SUPERSCRIPTS[digit as usize]);
    format!("{digits}×10{}", exponent.trim_start_matches('+').chars().map(raised).collect::<String>())
}
