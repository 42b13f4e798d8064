//! Which objects an expression reads, as far as the literal arguments of its calls tell.

use std::sync::LazyLock;

use regex::Regex;

use crate::generate::policy::{KindName, SourcePattern};
use crate::generate::usage::literal_length;

static CALL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\bresource\s*\.\s*([gG]et|[lL]ist)\s*\(").expect("the pattern is a constant")
});

pub fn read_by(expression: &str) -> impl Iterator<Item = SourcePattern> {
    CALL.captures_iter(expression).map(|call| {
        let arguments = arguments(&expression[call.get(0).map_or(0, |whole| whole.end())..]);
        let literal = |index: usize| arguments.get(index).and_then(|argument| literal(argument));
        let gets = call[1].eq_ignore_ascii_case("get");
        // A namespaced policy's `get` may leave the namespace out.
        let names_namespace = !gets || arguments.len() > 3;
        SourcePattern {
            kind: literal(0)
                .zip(literal(1))
                .map(|(api_version, plural)| KindName::Plural { api_version, plural }),
            namespace: literal(2).filter(|namespace| names_namespace && !namespace.is_empty()),
            name: literal(arguments.len().saturating_sub(1)).filter(|_| gets),
            selector: Default::default(),
        }
    })
}

/// The arguments of a call, from just after its opening bracket.
fn arguments(text: &str) -> Vec<&str> {
    let (mut found, mut start, mut at, mut depth) = (Vec::new(), 0, 0, 0_usize);
    while let Some(&byte) = text.as_bytes().get(at) {
        match byte {
            b'"' | b'\'' => at += literal_length(&text[at..]) - 1,
            b'(' | b'[' | b'{' => depth += 1,
            b',' | b')' if depth == 0 => {
                found.push(text[start..at].trim());
                start = at + 1;
                if byte == b')' {
                    break;
                }
            }
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    found
}

fn literal(argument: &str) -> Option<String> {
    let inner = argument.strip_prefix(['"', '\''])?.strip_suffix(['"', '\''])?;
    (!inner.contains(['"', '\'', '\\'])).then(|| inner.to_owned())
}
