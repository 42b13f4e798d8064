//! Functions that encode, decode or hash text.

use std::borrow::Cow;

use base64::engine::general_purpose::{GeneralPurpose, PAD, STANDARD};
use base64::{Engine, alphabet};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::{Answer, Call, Function, function};
use crate::expr::jmespath::eval::or_null;
use crate::expr::jmespath::tree::Node;
use crate::expr::{Error, x509};
use crate::manifest;

pub const FUNCTIONS: &[Function] = &[
    function("base64_decode", 1, |call| {
        Ok(String::from_utf8_lossy(&call.parsed(0, "base64", decode)?).into())
    }),
    function("base64_encode", 1, |call| Ok(STANDARD.encode(bytes(call)?).into())),
    function("md5", 1, hash::<Md5>),
    function("parse_json", 1, parse_json),
    function("parse_yaml", 1, parse_yaml),
    function("sha1", 1, hash::<Sha1>),
    function("sha256", 1, hash::<Sha256>),
    function("x509_decode", 1, |call| call.env.step(2000).and_then(|()| x509::decode(call.text(0)?))),
];

/// As lenient as Go: line breaks are skipped, and the last character's spare bits are ignored.
fn decode(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    LENIENT.decode(text.replace(['\r', '\n'], "")).ok()
}

/// The bytes of the argument. Go's strings hold any bytes and ours do not, so binary data that comes
/// straight from `base64_decode` is decoded afresh.
fn bytes<'a>(call: &'a Call<'_>) -> Result<Cow<'a, [u8]>, Error> {
    let text = call.text(0)?;
    if text.contains(char::REPLACEMENT_CHARACTER)
        && let Node::Call(inner, arguments) = &call.nodes[0]
        && inner.name == "base64_decode"
        && let Some(bytes) = or_null(&arguments[0], call.at, call.env)?.as_str().and_then(decode)
    {
        return Ok(bytes.into());
    }
    Ok(text.as_bytes().into())
}

fn hash<D: Digest>(call: &Call<'_>) -> Answer {
    Ok(hex::encode(D::digest(bytes(call)?)).into())
}

/// Text that is about to be parsed, with the work paid for.
fn document<'a>(call: &'a Call<'_>) -> Result<&'a str, Error> {
    let text = call.text(0)?;
    call.env.step(10 + text.len() / 2).map(|()| text)
}

fn parse_json(call: &Call<'_>) -> Answer {
    serde_json::from_str(document(call)?).map_err(|error| {
        Error::failed(format!("argument 1 is not JSON, at line {}, column {}", error.line(), error.column()))
    })
}

fn parse_yaml(call: &Call<'_>) -> Answer {
    match manifest::value(document(call)?) {
        Ok(value) => Ok(value),
        Err(error) if error.is_limit() => Err(Error::limit("parse_yaml(): the text passed a limit on YAML")),
        Err(error) => Err(Error::failed(format!("argument 1 is not YAML, at line {}", error.line))),
    }
}
