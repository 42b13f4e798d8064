//! Finds the variables in a string.
//!
//! A variable is `{{ ... }}` around text with at most one level of single braces, unless a backslash comes
//! before it. Kyverno substitutes the innermost and looks again; here the innermost are masked instead,
//! which finds the same nesting without evaluating anything.

use std::cmp::Reverse;
use std::iter::Peekable;
use std::ops::Range;

use crate::expr::Error;

const MAX_NESTING: usize = 8;

pub enum Part<'a> {
    Literal(&'a str),
    /// `source` is the expression without its braces, and `parts` is that text taken apart.
    Variable {
        source: &'a str,
        parts: Vec<Part<'a>>,
    },
}

pub fn parts(text: &str) -> Result<Vec<Part<'_>>, Error> {
    let mut spans = if text.contains("{{") { spans(text)? } else { Vec::new() };
    spans.sort_unstable_by_key(|span| (span.start, Reverse(span.end)));
    Ok(assemble(text, 0..text.len(), &mut spans.into_iter().peekable()))
}

fn spans(text: &str) -> Result<Vec<Range<usize>>, Error> {
    let (mut masked, mut spans) = (text.as_bytes().to_vec(), Vec::new());
    for _ in 0..=MAX_NESTING {
        let (known, mut at) = (spans.len(), 0);
        while at < masked.len() {
            match variable_length(&masked[at..]).filter(|_| at == 0 || masked[at - 1] != b'\\') {
                Some(length) => {
                    masked[at..at + length].fill(b'_');
                    spans.push(at..at + length);
                    at += length;
                }
                None => at += 1,
            }
        }
        if spans.len() == known {
            return Ok(spans);
        }
    }
    Err(Error::limit(format!("variables passed the limit of {MAX_NESTING} levels of nesting")))
}

/// The length of the variable that `text` starts with, if that holds no other.
fn variable_length(text: &[u8]) -> Option<usize> {
    let inside = text.strip_prefix(b"{{")?;
    let mut in_braces = false;
    for (at, byte) in inside.iter().enumerate() {
        match byte {
            b'{' if in_braces => return None,
            b'}' if !in_braces => return (inside.get(at + 1) == Some(&b'}')).then_some(at + 4),
            b'{' | b'}' => in_braces = !in_braces,
            _ => {}
        }
    }
    None
}

fn assemble<'a>(
    text: &'a str,
    within: Range<usize>,
    spans: &mut Peekable<impl Iterator<Item = Range<usize>>>,
) -> Vec<Part<'a>> {
    let (mut parts, mut done) = (Vec::new(), within.start);
    while let Some(span) = spans.next_if(|span| span.start < within.end) {
        if done < span.start {
            parts.push(Part::Literal(&text[done..span.start]));
        }
        // `{{- x }}` asks that the value is not scanned again, and none is.
        let inside = text[span.start + 2..span.end - 2].trim_start();
        let inside = inside.strip_prefix('-').unwrap_or(inside).trim_start();
        let (start, source) = (span.end - 2 - inside.len(), inside.trim_end());
        parts.push(Part::Variable { source, parts: assemble(text, start..start + source.len(), spans) });
        done = span.end;
    }
    if done < within.end {
        parts.push(Part::Literal(&text[done..within.end]));
    }
    parts
}
