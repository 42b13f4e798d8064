//! Strings, as version 2 of CEL's extension has them. Positions count characters.

use super::{Answer, Context, OrFail, at_most, printf};
use crate::expr::cel::budget::Budget;
use crate::expr::cel::error::{Error, Result};
use crate::expr::cel::value::Value::{self, Bool, Int, List, Str};

const OUT_OF_RANGE: &str = "index out of range";

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let budget = &context.budget;
    Ok(Some(match (name, arguments) {
        (".startsWith", [Str(text), Str(part)]) => Bool(text.starts_with(&**part)),
        (".endsWith", [Str(text), Str(part)]) => Bool(text.ends_with(&**part)),
        (".contains", [Str(text), Str(part)]) => Bool(text.contains(&**part)),
        (".lowerAscii", [Str(text)]) => budget.string(text.to_ascii_lowercase())?,
        (".upperAscii", [Str(text)]) => budget.string(text.to_ascii_uppercase())?,
        (".trim", [Str(text)]) => budget.string(text.trim())?,
        (".charAt", [Str(text), Int(index)]) => {
            budget.string(from(text, *index)?.chars().take(1).collect::<String>())?
        }
        (".substring", [Str(text), Int(start)]) => budget.string(from(text, *start)?)?,
        (".substring", [Str(text), Int(start), Int(end)]) => {
            let before_end = &text[..text.len() - from(text, *end)?.len()];
            budget.string(from(before_end, *start)?)?
        }
        (".indexOf", [Str(text), Str(part)]) => characters_before(text, text.find(&**part)),
        (".lastIndexOf", [Str(text), Str(part)]) => characters_before(text, text.rfind(&**part)),
        (".indexOf" | ".lastIndexOf", [Str(text), Str(part), Int(offset)]) => {
            let offset = usize::try_from(*offset).ok().or_fail(OUT_OF_RANGE)?;
            let found = match text.char_indices().nth(offset) {
                None => part.is_empty().then_some(text.len()),
                Some((start, _)) if name == ".indexOf" => {
                    text[start..].find(&**part).map(|found| start + found)
                }
                Some((start, _)) => text[..text.floor_char_boundary(start + part.len())].rfind(&**part),
            };
            characters_before(text, found)
        }
        (".replace", [Str(text), Str(old), Str(new)]) => replace(text, old, new, usize::MAX, budget)?,
        (".replace", [Str(text), Str(old), Str(new), Int(count)]) => {
            replace(text, old, new, at_most(*count), budget)?
        }
        (".split", [Str(text), Str(separator)]) => split(text, separator, usize::MAX, budget)?,
        (".split", [Str(text), Str(separator), Int(count)]) => {
            split(text, separator, at_most(*count), budget)?
        }
        (".join", [List(list)]) => join(list.iter(), "", budget)?,
        (".join", [List(list), Str(separator)]) => join(list.iter(), separator, budget)?,
        (".format", [Str(format), List(list)]) => Value::string(printf::format(format, list, budget)?),
        ("strings.quote", [Str(text)]) => budget.string(quote(text))?,
        _ => return Ok(None),
    }))
}

/// The text from a position on, which may be its end.
fn from(text: &str, position: i64) -> Result<&str> {
    let mut starts = text.char_indices().map(|(start, _)| start).chain([text.len()]);
    position
        .try_into()
        .ok()
        .and_then(|position| starts.nth(position))
        .map(|start| &text[start..])
        .or_fail(OUT_OF_RANGE)
}

fn characters_before(text: &str, byte: Option<usize>) -> Value<'static> {
    byte.map_or(Int(-1), |byte| Value::count(text[..byte].chars().count()))
}

fn replace(text: &str, old: &str, new: &str, count: usize, budget: &Budget) -> Result<Value<'static>> {
    let matches = text.matches(old).take(count).count();
    budget.step(matches)?;
    budget.allocate(matches.saturating_mul(new.len()).saturating_add(text.len()))?;
    Ok(Value::string(text.replacen(old, new, count)))
}

fn split(text: &str, separator: &str, count: usize, budget: &Budget) -> Result<Value<'static>> {
    if !separator.is_empty() {
        return budget.strings(text.splitn(count, separator));
    }
    let pieces = text.char_indices().take(count).enumerate();
    budget.strings(pieces.map(|(index, (start, character))| match index + 1 == count {
        true => &text[start..],
        false => &text[start..start + character.len_utf8()],
    }))
}

fn join<'a>(
    items: impl Iterator<Item = Value<'a>>,
    separator: &str,
    budget: &Budget,
) -> Result<Value<'static>> {
    let mut joined = String::new();
    for (index, item) in items.enumerate() {
        let text = item
            .as_str()
            .ok_or_else(|| Error::failed(format!("expected strings, found {}", item.type_name())))?;
        budget.append(&mut joined, if index == 0 { "" } else { separator })?;
        budget.append(&mut joined, text)?;
    }
    Ok(Value::string(joined))
}

pub fn quote(text: &str) -> String {
    const ESCAPED: &str = "\x07\x08\x0C\n\r\t\x0B\\\"";
    const LETTERS: &[u8] = b"abfnrtv\\\"";
    let mut quoted = String::from('"');
    for character in text.chars() {
        match ESCAPED.find(character) {
            Some(index) => quoted.extend(['\\', LETTERS[index].into()]),
            None => quoted.push(character),
        }
    }
    quoted + "\""
}
