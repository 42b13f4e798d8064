//! What JSON would take in memory, told without decoding it.
//!
//! Small maps take a hundred times their text, so a limit on a request's size does not bound memory.

use super::Error;
use super::json::count;

/// About 100,000 maps; the largest objects of real clusters have some ten thousand.
const MAX_OBJECT_BYTES: usize = 64 << 20;
/// For all that is kept of the objects in one request field.
pub const MAX_TOTAL_BYTES: usize = 256 << 20;

/// A map's first node has room for eleven entries, and a list's for four items.
const MAP_BYTES: usize = 640;
const LIST_BYTES: usize = 128;
const VALUE_BYTES: usize = 64;
/// The most that one byte of text adds: each map or list takes two at least.
const MOST_FOR_A_BYTE: usize = MAP_BYTES / 2 + 1;

/// About the bytes that `json` takes as a `Value`.
pub fn weight(json: &str) -> usize {
    let (mut total, mut quoted, mut bytes) = (json.len(), false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => quoted = !quoted,
            b'\\' => drop(bytes.next()),
            b'{' if !quoted => total += MAP_BYTES,
            b'[' if !quoted => total += LIST_BYTES,
            b',' if !quoted => total += VALUE_BYTES,
            _ => {}
        }
    }
    total
}

/// As [`weight`] and many times as fast, but brackets and commas count inside strings too.
pub(super) fn rough_weight(json: &str) -> usize {
    let of = |mark: u8, bytes: usize| count(json, |byte| byte == mark) * bytes;
    json.len() + of(b'{', MAP_BYTES) + of(b'[', LIST_BYTES) + of(b',', VALUE_BYTES)
}

/// Whether JSON of this length is too short to be too heavy, and so need not be scanned.
pub(super) fn is_surely_light(length: usize) -> bool {
    length <= MAX_OBJECT_BYTES / MOST_FOR_A_BYTE
}

/// Refuses one object or value that is too heavy to decode.
pub(super) fn check(json: &str, line: usize) -> Result<(), Error> {
    if is_surely_light(json.len()) || weight(json) <= MAX_OBJECT_BYTES {
        return Ok(());
    }
    let limit = MAX_OBJECT_BYTES >> 20;
    Err(Error::limit(line, 1, format!("in memory, its maps and lists would pass the limit of {limit} MiB")))
}
