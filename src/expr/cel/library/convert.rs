//! Conversions between types, and how values read as text.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;

use super::{Answer, Context, OrFail, time};
use crate::expr::cel::error::{Error, Result};
use crate::expr::cel::value::Value::{self, Bool, Bytes, Double, Duration, Int, Str, Timestamp, Uint};
use crate::expr::duration;

const OUT_OF_RANGE: &str = "out of range";

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let budget = &context.budget;
    let [value] = arguments else { return Ok(None) };
    Ok(Some(match (name, value) {
        ("dyn", _)
        | ("bool", Bool(_))
        | ("bytes", Bytes(_))
        | ("int", Int(_))
        | ("uint", Uint(_))
        | ("string", Str(_))
        | ("duration", Duration(_))
        | ("timestamp", Timestamp(_)) => value.clone(),
        ("type", _) => Value::Type(value.type_name()),
        ("bool", Str(text)) => Bool(match &**text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => return Err(Error::failed("the string is neither true nor false")),
        }),
        ("bytes", Str(text)) => budget.bytes(text.as_bytes())?,
        ("int", Uint(value)) => Int((*value).try_into().ok().or_fail(OUT_OF_RANGE)?),
        ("int", Double(value)) => {
            Int((value.abs() < i64::MAX as f64).then_some(*value as i64).or_fail(OUT_OF_RANGE)?)
        }
        ("int", Str(text)) => Int(text.parse().ok().or_fail("the string is no integer")?),
        ("int", Duration(nanos)) => Int(*nanos),
        ("int", Timestamp(time)) => Int(time.unix_nanos().div_euclid(duration::SECOND.into()) as i64),
        ("uint", Int(value)) => Uint((*value).try_into().ok().or_fail(OUT_OF_RANGE)?),
        ("uint", Double(value)) => {
            Uint((0.0..u64::MAX as f64).contains(value).then_some(*value as u64).or_fail(OUT_OF_RANGE)?)
        }
        ("uint", Str(text)) => Uint(
            text.parse()
                .ok()
                .filter(|_| !text.starts_with('+'))
                .or_fail("the string is no unsigned integer")?,
        ),
        ("double", Str(text)) => {
            let overflows =
                |number: &f64| number.is_infinite() && text.contains(|c: char| c.is_ascii_digit());
            Double(text.parse().ok().filter(|number| !overflows(number)).or_fail("the string is no number")?)
        }
        ("double", _) => return Ok(value.as_double().map(Double)),
        ("string", _) => return text(value)?.map(|text| budget.string(text)).transpose(),
        ("base64.encode", Bytes(bytes)) => budget.string(BASE64_STANDARD.encode(bytes))?,
        ("base64.decode", Str(text)) => {
            budget.bytes(decode_base64(text).or_fail("the string is not base64")?)?
        }
        _ => return Ok(None),
    }))
}

/// As Go reads it: line breaks are skipped, and the padding may be left out.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let lenient = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&base64::alphabet::STANDARD, lenient).decode(text.replace(['\r', '\n'], "")).ok()
}

/// What `string()` gives, for the types that it takes.
pub fn text(value: &Value) -> Result<Option<String>> {
    Ok(Some(match value {
        Bool(value) => value.to_string(),
        Int(value) => value.to_string(),
        Uint(value) => value.to_string(),
        Double(value) => double(*value),
        Str(text) => text.to_string(),
        Bytes(bytes) => std::str::from_utf8(bytes).ok().or_fail("the bytes are not UTF-8")?.to_owned(),
        Duration(nanos) => format!("{}s", duration::seconds(*nanos)),
        Timestamp(time) => time::rfc3339(*time),
        Value::Ip(address) => address.to_string(),
        Value::Cidr(network) => network.to_string(),
        _ => return Ok(None),
    }))
}

/// The string that stands in JSON for a value of a type that JSON lacks.
pub fn json_text(value: &Value) -> Result<String> {
    Ok(match value {
        Bytes(bytes) => BASE64_STANDARD.encode(bytes),
        Value::Type(name) => (*name).to_owned(),
        Value::Quantity(quantity) => quantity.to_string(),
        Value::Semver(version) => version.to_string(),
        Value::Url(url) => url.text.clone(),
        other => {
            text(other)?.ok_or_else(|| Error::failed(format!("a {} has no JSON form", other.type_name())))?
        }
    })
}

/// Go's `%g`.
fn double(value: f64) -> String {
    match value.abs() {
        f64::INFINITY => if value > 0.0 { "+Inf" } else { "-Inf" }.to_owned(),
        size if size == 0.0 || size.is_nan() || (1e-4..1e6).contains(&size) => value.to_string(),
        _ => with_full_exponent(&format!("{value:e}")),
    }
}

/// `1e6` as `1e+06`.
pub fn with_full_exponent(scientific: &str) -> String {
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => scientific.to_owned(),
    }
}
