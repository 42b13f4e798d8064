//! Functions on text, with the edge cases of Go's `strings`, `regexp` and `path`.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use regex::Regex;
use serde_json::Value;
use url::{Host, Url};

use super::{Answer, Call, Function, function};
use crate::expr::{Error, image, random};

pub const FUNCTIONS: &[Function] = &[
    function("compare", 2, |call| Ok((call.text(0)?.cmp(call.text(1)?) as i8).into())),
    function("ends_with", 2, |call| Ok(call.text(0)?.ends_with(call.text(1)?).into())),
    function("equal_fold", 2, |call| Ok(folded(call.text(0)?).eq(folded(call.text(1)?)).into())),
    function("image_normalize", 1, |call| {
        Ok(call.parsed(0, "an image", image::Info::parse)?.reference.into())
    }),
    function("is_external_url", 1, is_external_url),
    function("join", 2, join),
    function("path_canonicalize", 1, |call| Ok(clean_path(call.text(0)?).into())),
    function("pattern_match", 2, |call| Ok(call.env.glob(call.text(0)?, &call.text_or_number(1)?)?.into())),
    function("random", 1, random),
    function("regex_match", 2, |call| Ok(regex(call)?.is_match(&call.text_or_number(1)?).into())),
    function("regex_replace_all", 3, |call| regex_replace(call, true)),
    function("regex_replace_all_literal", 3, |call| regex_replace(call, false)),
    function("replace", 4, |call| {
        replace(call, usize::try_from(call.float(3)? as i64).unwrap_or(usize::MAX))
    }),
    function("replace_all", 3, |call| replace(call, usize::MAX)),
    function("split", 2, split),
    function("starts_with", 2, |call| Ok(call.text(0)?.starts_with(call.text(1)?).into())),
    function("to_lower", 1, |call| Ok(call.text(0)?.chars().map(lower).collect::<String>().into())),
    function("to_upper", 1, |call| Ok(call.text(0)?.chars().map(upper).collect::<String>().into())),
    function("trim", 2, trim),
    function("trim_prefix", 2, |call| {
        Ok(call.text(0)?.strip_prefix(call.text(1)?).unwrap_or(call.text(0)?).into())
    }),
    function("truncate", 2, |call| {
        Ok(call.text(0)?.chars().take(call.float(1)? as usize).collect::<String>().into())
    }),
];

/// Go maps one character to one, so `ß` has no upper case.
fn upper(letter: char) -> char {
    let mut upper = letter.to_uppercase();
    if upper.len() == 1 { upper.next().unwrap_or(letter) } else { letter }
}

fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

fn folded(text: &str) -> impl Iterator<Item = char> {
    // The Turkish letters fold to nothing but themselves.
    text.chars().map(|letter| if matches!(letter, 'İ' | 'ı') { letter } else { lower(upper(letter)) })
}

fn join(call: &Call<'_>) -> Answer {
    let parts: Option<Vec<&str>> = call.array(1)?.iter().map(Value::as_str).collect();
    let parts = parts.ok_or_else(|| Error::failed("argument 2 must hold only strings"))?;
    call.env.allocate(call.text(0)?.len().saturating_mul(parts.len()))?;
    Ok(parts.join(call.text(0)?).into())
}

fn split(call: &Call<'_>) -> Answer {
    let (text, separator) = (call.text(0)?, call.text(1)?);
    let parts = text.split(separator).filter(|part| !separator.is_empty() || !part.is_empty());
    parts.map(|part| call.env.allocate(size_of::<Value>()).map(|()| part)).collect()
}

fn trim(call: &Call<'_>) -> Answer {
    let cut: HashSet<char> = call.text(1)?.chars().collect();
    Ok(call.text(0)?.trim_matches(|letter| cut.contains(&letter)).into())
}

fn replace(call: &Call<'_>, most: usize) -> Answer {
    let (text, old, new) = (call.text(0)?, call.text(1)?, call.text(2)?);
    let count = text.matches(old).take(most).count();
    call.env.step(count)?;
    call.env.allocate(count.saturating_mul(new.len()))?;
    Ok(text.replacen(old, new, count).into())
}

fn random(call: &Call<'_>) -> Answer {
    let (text, steps) = random::generate_counting(call.text(0)?, call.env.world)?;
    call.env.step(100 + steps).map(|()| text.into())
}

/// The pattern in the first argument, paid for as if run once over the second.
fn regex(call: &Call<'_>) -> Result<Arc<Regex>, Error> {
    let pattern = call.text(0)?;
    call.env.scan(call.text_or_number(1)?.len().saturating_mul(1 + pattern.len() / 4))?;
    call.env.regex(pattern)
}

fn regex_replace(call: &Call<'_>, expand: bool) -> Answer {
    let (text, replacement) = (call.text_or_number(1)?, call.text_or_number(2)?);
    let references = if expand { replacement.matches('$').count() } else { 0 };
    let (mut out, mut done) = (String::new(), 0);
    for captures in regex(call)?.captures_iter(&text) {
        let found = captures.get_match();
        call.env.step(4 + captures.len())?;
        call.env.allocate(replacement.len() + references.saturating_mul(found.len()))?;
        out += &text[done..found.start()];
        if expand {
            captures.expand(&replacement, &mut out)
        } else {
            out += &replacement
        }
        done = found.end();
    }
    Ok((out + &text[done..]).into())
}

fn clean_path(path: &str) -> String {
    let rooted = path.starts_with('/');
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            ".." if segments.last().is_some_and(|last| *last != "..") => _ = segments.pop(),
            ".." if rooted => {}
            "" | "." => {}
            _ => segments.push(segment),
        }
    }
    match segments.join("/") {
        cleaned if rooted => format!("/{cleaned}"),
        cleaned if cleaned.is_empty() && !path.is_empty() => ".".to_owned(),
        cleaned => cleaned,
    }
}

fn is_external_url(call: &Call<'_>) -> Answer {
    let host = call.parsed(0, "a URL with a host", |text| {
        let absolute = if text.starts_with("//") { format!("http:{text}") } else { text.to_owned() };
        // Only under a web scheme does `Url` itself recognise an address.
        Host::parse(Url::parse(&absolute).ok()?.host_str()?).ok()
    })?;
    let addresses = match host {
        Host::Ipv4(address) => vec![address.into()],
        Host::Ipv6(address) => vec![address.into()],
        Host::Domain(name) => call.env.step(50_000).and_then(|()| call.env.world.lookup_host(&name))?,
    };
    let is_internal = |address: &IpAddr| match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
    };
    Ok((!addresses.iter().any(is_internal)).into())
}
