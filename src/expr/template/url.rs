//! Splices values into a URL so that its shape stays the policy's.
//!
//! Encoding alone would not do: servers decode `%2F` before they route, and a selector after they decode.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Piece, Query};
use crate::expr::{Env, Error, json};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn render(pieces: &[Piece], env: &Env<'_>) -> Result<String, Error> {
    let mut out = String::new();
    let mut in_path = Vec::new();
    for piece in pieces {
        let query = match piece {
            Piece::Literal(text) => {
                out += text;
                continue;
            }
            Piece::Variable(query) => query,
        };
        let value = query.paid_for(env)?;
        let text = json::as_text(&value);
        env.scan(out.len())?;
        if let Some((_, parameters)) = out.split_once('?') {
            let parameter = parameters.rsplit('&').next().unwrap_or_default();
            let in_selector =
                parameter.starts_with("labelSelector=") || parameter.starts_with("fieldSelector=");
            if in_selector && text.contains(|c: char| c.is_whitespace() || ",=!()<>\\".contains(c)) {
                return Err(misfit(query, "one key or value of a selector"));
            }
        } else if out.split_once("://").is_some_and(|(_, rest)| !rest.contains('/')) {
            if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
                return Err(misfit(query, "one label of a host name"));
            }
        } else {
            // An apiVersion is the one value that stands for two segments.
            let is_api_version = out == "/apis/" && query.source().ends_with("apiVersion");
            let segments: Vec<&str> = text.split('/').collect();
            if segments.len() != if is_api_version { 2 } else { 1 } || value.is_null() {
                return Err(misfit(query, if is_api_version { "a group and a version" } else { SEGMENT }));
            }
            for (index, segment) in segments.into_iter().enumerate() {
                out += if index == 0 { "" } else { "/" };
                in_path.push((out.len(), query));
                out.extend(utf8_percent_encode(segment, RESERVED));
            }
            continue;
        }
        out.extend(utf8_percent_encode(&text, RESERVED));
    }
    for (at, query) in in_path {
        let start = out[..at].rfind('/').map_or(0, |slash| slash + 1);
        if matches!(out[start..].split(['/', '?', '#']).next(), Some("" | "." | "..")) {
            return Err(misfit(query, SEGMENT));
        }
    }
    Ok(out)
}

const SEGMENT: &str = "one segment of a path: not empty, `.` or `..`, and without `/`";

fn misfit(query: &Query, expected: &str) -> Error {
    Error::failed(format!("{{{{ {:.200} }}}}: in this URL its value must be {expected}", query.source()))
}
