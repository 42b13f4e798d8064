//! JSON values as Go programs see them: one type of number, and `encoding/json`'s text.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::io;

use serde::Serialize;
use serde_json::ser::Formatter;
use serde_json::{Number, Value};

/// Deep equality, with numbers compared by value.
pub fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => compare(left, right).is_eq(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| equal(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| equal(left, right)))
        }
        _ => left == right,
    }
}

/// Orders two integers exactly, and other numbers as doubles.
pub fn compare(left: &Number, right: &Number) -> Ordering {
    match (left.as_i128(), right.as_i128()) {
        (Some(left), Some(right)) => left.cmp(&right),
        _ => float(left).partial_cmp(&float(right)).unwrap_or(Ordering::Equal),
    }
}

pub fn float(number: &Number) -> f64 {
    number.as_f64().unwrap_or_default()
}

/// The number as an integer, however it is written.
pub fn integer(number: &Number) -> Option<i64> {
    number.as_i64().or_else(|| whole(float(number)))
}

fn whole(value: f64) -> Option<i64> {
    (value.fract() == 0.0 && value.abs() <= (1_u64 << 53) as f64).then_some(value as i64)
}

/// A double as JSON. A whole one becomes an integer, since the API server refuses `3.0` replicas.
pub fn number(value: f64) -> Option<Number> {
    whole(value).map(Number::from).or_else(|| Number::from_f64(value))
}

/// Reads a decimal number; an integer stays exact.
pub fn parse_number(text: &str) -> Option<Number> {
    text.parse::<i64>().ok().map(Number::from).or_else(|| number(text.parse().ok()?))
}

pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// A string as it is, and anything else as JSON.
pub fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| to_text(value).into(), Cow::Borrowed)
}

/// Compact JSON with sorted keys, as `json.Marshal` writes it.
pub fn to_text(value: &Value) -> String {
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), GoFormatter);
    value.serialize(&mut serializer).expect("a value can be written to memory");
    String::from_utf8(serializer.into_inner()).expect("JSON is UTF-8")
}

struct GoFormatter;

impl Formatter for GoFormatter {
    fn write_f64<W: ?Sized + io::Write>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        match value.abs() {
            size if size >= 1e21 => out.write_all(format!("{value:e}").replace('e', "e+").as_bytes()),
            size if size != 0.0 && size < 1e-6 => write!(out, "{value:e}"),
            _ => write!(out, "{value}"),
        }
    }

    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
        for piece in text.split_inclusive(ESCAPED) {
            match (piece.strip_suffix(ESCAPED), piece.chars().next_back()) {
                (Some(plain), Some(last)) => write!(out, "{plain}\\u{:04x}", u32::from(last))?,
                _ => out.write_all(piece.as_bytes())?,
            }
        }
        Ok(())
    }
}
