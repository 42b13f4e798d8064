//! Regular expressions: `matches`, Kubernetes' `find`, and CEL's `regex` extension.

use regex::{Captures, Regex};

use super::{Answer, Context, OrFail, at_most};
use crate::expr::cel::budget::Budget;
use crate::expr::cel::error::{Error, Result};
use crate::expr::cel::value::Value::{self, Bool, Int, Str};

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let budget = &context.budget;
    let [Str(text), Str(pattern), rest @ ..] = arguments else { return Ok(None) };
    let regex = || context.regex(pattern, text);
    let find_all = |count| {
        let regex = regex()?;
        budget.try_list(
            matches(&regex, text, budget).take(count).map(|found| budget.string(found?.get_match().as_str())),
        )
    };
    Ok(Some(match (name, rest) {
        ("matches" | ".matches", []) => Bool(regex()?.is_match(text)),
        (".find", []) => budget.string(regex()?.find(text).map_or("", |found| found.as_str()))?,
        (".findAll", []) => find_all(usize::MAX)?,
        (".findAll", [Int(count)]) => find_all(at_most(*count))?,
        ("regex.replace", [Str(new)]) => replace(&*regex()?, text, new, usize::MAX, budget)?,
        ("regex.replace", [Str(new), Int(count)]) => replace(&*regex()?, text, new, at_most(*count), budget)?,
        ("regex.extract", []) => {
            let found = with_one_group(&*regex()?)?.captures(text).and_then(|found| extracted(&found));
            budget.optional(found.map(|found| budget.string(found)).transpose()?)?
        }
        ("regex.extractAll", []) => {
            let regex = regex()?;
            let found = matches(with_one_group(&regex)?, text, budget);
            let parts = found.filter_map(|found| found.map(|found| extracted(&found)).transpose());
            budget.try_list(parts.map(|part| budget.string(part?)))?
        }
        _ => return Ok(None),
    }))
}

/// Each search may read all the rest of the text, so each pays for a part of that.
fn matches<'t>(regex: &Regex, text: &'t str, budget: &Budget) -> impl Iterator<Item = Result<Captures<'t>>> {
    regex
        .captures_iter(text)
        .map(|found| budget.scan((text.len() - found.get_match().end()) / 2).map(|()| found))
}

fn with_one_group(regex: &Regex) -> Result<&Regex> {
    (regex.captures_len() <= 2).then_some(regex).or_fail("the pattern has more than one capturing group")
}

/// The group unless it is empty, or the whole match if there is no group.
fn extracted<'t>(found: &Captures<'t>) -> Option<&'t str> {
    let last = found.len() - 1;
    found.get(last).map(|part| part.as_str()).filter(|part| last == 0 || !part.is_empty())
}

/// In `replacement`, `\1` is a group and `\\` a backslash.
fn replace(
    regex: &Regex,
    text: &str,
    replacement: &str,
    count: usize,
    budget: &Budget,
) -> Result<Value<'static>> {
    let (mut result, mut copied) = (String::new(), 0);
    for found in matches(regex, text, budget).take(count) {
        let found = found?;
        let whole = found.get_match();
        budget.append(&mut result, &text[copied..whole.start()])?;
        copied = whole.end();
        let mut rest = replacement;
        while let Some((literal, escape)) = rest.split_once('\\') {
            let inserted = match escape.bytes().next() {
                Some(b'\\') => "\\",
                Some(digit @ b'0'..=b'9') if usize::from(digit - b'0') < found.len() => {
                    found.get(usize::from(digit - b'0')).map_or("", |group| group.as_str())
                }
                _ => return Err(Error::failed("a backslash must precede another, or the number of a group")),
            };
            budget.append(&mut result, literal)?;
            budget.append(&mut result, inserted)?;
            rest = &escape[1..];
        }
        budget.append(&mut result, rest)?;
    }
    budget.append(&mut result, &text[copied..])?;
    Ok(Value::string(result))
}
