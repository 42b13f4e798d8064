//! What a YAML scalar means to kubectl: YAML 1.1's words for booleans, and Go's number syntax.

use std::borrow::Cow;

use base64::Engine;
use granit_parser::{ScalarStyle, Tag};
use serde::Serialize;
use serde_json::Number;

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
}

pub fn resolve<'a>(text: Cow<'a, str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Scalar<'a>, String> {
    let Some(tag) = tag else {
        return if matches!(style, ScalarStyle::Plain { .. }) { plain(text) } else { Ok(Scalar::Text(text)) };
    };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("binary") => {
            let encoded: String = text.split_ascii_whitespace().collect();
            let bytes = base64::engine::general_purpose::STANDARD.decode(encoded);
            let bytes = bytes.map_err(|error| format!("!!binary needs base64: {error}"))?;
            Ok(Scalar::Text(String::from_utf8_lossy(&bytes).into_owned().into()))
        }
        Some(name @ ("null" | "bool" | "int" | "float")) => match (name, plain(text.clone())?) {
            ("null", scalar @ Scalar::Null)
            | ("bool", scalar @ Scalar::Bool(_))
            | ("float", scalar @ Scalar::Number(_)) => Ok(scalar),
            ("int", Scalar::Number(number)) if number.is_i64() => Ok(Scalar::Number(number)),
            _ => Err(format!("{text:?} is not a !!{name}")),
        },
        _ => Ok(Scalar::Text(text)),
    }
}

fn plain(text: Cow<'_, str>) -> Result<Scalar<'_>, String> {
    Ok(match &*text {
        "" | "~" | "null" | "Null" | "NULL" => Scalar::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Scalar::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Scalar::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf"
        | "-.Inf" | "-.INF" => return Err(format!("JSON has no number {text}; quote it if it is text")),
        other => number(other).map_or(Scalar::Text(text), Scalar::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    if !matches!(text.as_bytes(), [b'0'..=b'9' | b'+' | b'-', ..] | [b'.', b'0'..=b'9', ..]) {
        return None;
    }
    let text = text.replace('_', "");
    if let Some(integer) = integer(&text) {
        return i64::try_from(integer).map_or(Number::from_f64(integer as f64), |exact| Some(exact.into()));
    }
    // `from_f64` refuses what Rust reads and YAML does not: `+inf`, `-nan` and overflow.
    let float: f64 = text.parse().ok()?;
    if float.fract() == 0.0 && float.abs() < i64::MAX as f64 {
        Some((float as i64).into())
    } else {
        Number::from_f64(float)
    }
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}
