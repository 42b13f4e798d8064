//! JSON input: one scan finds each object's bounds and type, and nothing is copied.

use serde::Deserialize;
use serde::de::{SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::{Document, Error, MAX_DEPTH, MAX_OBJECTS, is_list, weight};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header<'a> {
    #[serde(default)]
    api_version: String,
    #[serde(default)]
    kind: String,
    /// `Some(None)` is `"items": null`, which Go writes for an empty List.
    #[serde(borrow, default, deserialize_with = "present")]
    items: Option<Option<Items<'a>>>,
}

/// The items of an array, of which no more are kept than show that they are too many.
#[derive(Default)]
struct Items<'a>(Vec<&'a RawValue>);

impl<'de: 'a, 'a> Deserialize<'de> for Items<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Items::default())
    }
}

impl<'de> Visitor<'de> for Items<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0.extend((self.0.len() <= MAX_OBJECTS).then_some(item));
        }
        Ok(self)
    }
}

fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

pub fn documents(text: &str) -> Result<Vec<Document<'_>>, Error> {
    let mut scan = Scan { lines: Lines::new(text), documents: Vec::new() };
    let mut rest = text.trim_ascii_start();
    while !rest.is_empty() {
        rest = scan.take(rest)?.trim_ascii_start();
    }
    Ok(scan.documents)
}

pub fn value(text: &str) -> Result<Value, Error> {
    let mut lines = Lines::new(text);
    lines.check_depth(text)?;
    weight::check(text, 1)?;
    serde_json::from_str(text).map_err(|error| lines.place(text, &error))
}

/// The top-level values of `text`, each with its first line; `None` unless all of it is JSON.
pub fn roots(text: &str) -> Option<Vec<(&str, usize)>> {
    let mut lines = Lines::new(text);
    let roots = Deserializer::from_str(text).into_iter::<&RawValue>();
    roots.map(|root| root.ok().map(|root| (root.get(), lines.line_of(root.get())))).collect()
}

/// The message of `error` without its position.
fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    text.strip_suffix(&position).unwrap_or(&text).to_owned()
}

/// As [`cause`], and for a value of the wrong type the last key before it: `json` may be YAML's
/// translation, whose positions mean nothing to its author.
pub fn cause_in(json: &str, error: &serde_json::Error) -> String {
    let cause = cause(error);
    let line_start: usize =
        json.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let before = json.get(..line_start + error.column()).filter(|_| cause.starts_with("invalid"));
    match before.and_then(|text| text.rsplit_once("\":")?.0.rsplit_once('"')) {
        Some((_, key)) => format!("{key:.100}: {cause}"),
        None => cause,
    }
}

struct Scan<'a> {
    lines: Lines<'a>,
    documents: Vec<Document<'a>>,
}

impl<'a> Scan<'a> {
    /// Takes the objects of the value that opens `text`, and returns the text after it.
    fn take(&mut self, text: &'a str) -> Result<&'a str, Error> {
        if text.starts_with('[') {
            let (items, json) = self.first(text)?;
            self.take_items(items)?;
            return Ok(&text[json.len()..]);
        }
        let (Header { api_version, kind, items }, json) = self.first(text)?;
        match items {
            Some(items) if is_list(&kind) => {
                let start = self.documents.len();
                self.take_items(items.unwrap_or_default())?;
                let items = self.documents.split_off(start);
                self.documents.extend(items.into_iter().map(|item| item.typed_by_list(&api_version, &kind)));
            }
            _ => {
                let line = self.lines.line_of(json);
                let document = Document { json: json.into(), api_version, kind, line };
                self.documents.push(document.within_limits(self.documents.len())?);
            }
        }
        Ok(&text[json.len()..])
    }

    fn take_items(&mut self, Items(items): Items<'a>) -> Result<(), Error> {
        if let Some(item) = items.get(MAX_OBJECTS) {
            return Err(Error::too_many(self.lines.line_of(item.get())));
        }
        items.into_iter().try_for_each(|item| self.take(item.get()).map(drop))
    }

    /// The value that opens `text`, and the part of the text that it spans.
    fn first<T: Deserialize<'a>>(&mut self, text: &'a str) -> Result<(T, &'a str), Error> {
        let mut stream = Deserializer::from_str(text).into_iter();
        match stream.next() {
            Some(Ok(value)) => {
                let json = &text[..stream.byte_offset()];
                self.lines.check_depth(json)?;
                Ok((value, json))
            }
            Some(Err(error)) => Err(self.lines.place(text, &error)),
            None => Err(Error::syntax(self.lines.line_of(text), 1, "expected an object")),
        }
    }
}

/// Finds the lines of slices of one text, which must be asked for in order.
struct Lines<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, offset: 0, line: 1 }
    }

    fn line_of(&mut self, slice: &str) -> usize {
        let offset = slice.as_ptr().addr() - self.text.as_ptr().addr();
        self.line += count(&self.text[self.offset..offset], |byte| byte == b'\n');
        self.offset = offset;
        self.line
    }

    fn position_of(&mut self, slice: &str) -> (usize, usize) {
        let line = self.line_of(slice);
        (line, self.text[..self.offset].chars().rev().take_while(|&c| c != '\n').count() + 1)
    }

    /// Places an error that was met in `slice`.
    fn place(&mut self, slice: &str, error: &serde_json::Error) -> Error {
        let (line, column) = self.position_of(slice);
        match error.line() {
            0 | 1 => Error::syntax(line, column + error.column().saturating_sub(1), cause(error)),
            lines => Error::syntax(line + lines - 1, error.column().max(1), cause(error)),
        }
    }

    /// serde_json skips over any depth, but refuses to decode what is deep.
    fn check_depth(&mut self, json: &str) -> Result<(), Error> {
        if count(json, |byte| byte == b'{' || byte == b'[') <= MAX_DEPTH {
            return Ok(());
        }
        let (mut depth, mut quoted) = (0usize, false);
        let mut bytes = json.bytes().enumerate();
        while let Some((offset, byte)) = bytes.next() {
            match byte {
                b'"' => quoted = !quoted,
                b'\\' => drop(bytes.next()),
                b'{' | b'[' if !quoted && depth == MAX_DEPTH => {
                    let (line, column) = self.position_of(&json[offset..]);
                    return Err(Error::too_deep(line, column));
                }
                b'{' | b'[' if !quoted => depth += 1,
                b'}' | b']' if !quoted => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Sums in bytes, a chunk at a time, which the compiler turns into vector instructions.
pub(super) fn count(text: &str, wanted: impl Fn(u8) -> bool) -> usize {
    let in_chunk = |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(wanted(byte))).sum::<u8>();
    text.as_bytes().chunks(128).map(|chunk| usize::from(in_chunk(chunk))).sum()
}
