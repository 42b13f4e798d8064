//! Proof that the API server accepts an expression as a webhook's matchCondition.
//!
//! One refused condition freezes a whole configuration, so whatever cannot be proved is refused here.
//! The API server checks types, and then computes the constant parts while it plans the program; both
//! steps can fail.

use std::sync::LazyLock;

use regex_syntax::ast::{self, Ast};

use super::error::{Error, Result};
use super::syntax::{self, Literal, MacroKind, Node};
use super::typecheck::{self, Question};
use super::types::BOOL;
use crate::cache::Cache;

/// The minor version of Kubernetes that [`check`] assumes.
const KUBERNETES_MINOR: u32 = 34;
/// The API server copies the receiver of each `optMap`, so a chain of them grows exponentially.
const MAX_OPTIONAL_MACROS: usize = 8;
const CACHE_BYTES: usize = 4 << 20;

/// Why a condition cannot be handed to the API server.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub reason: String,
}

/// `Ok` only if Kubernetes 1.34 surely accepts the expression, and it does not read `namespaceObject`.
pub fn check(expression: &str) -> Result<(), Refusal> {
    check_for(expression, KUBERNETES_MINOR)
}

/// As [`check`], for the API server of Kubernetes 1.`minor`: each release adds functions.
pub fn check_for(expression: &str, minor: u32) -> Result<(), Refusal> {
    static VERDICTS: LazyLock<Cache<Result<(), Refusal>>> = LazyLock::new(|| Cache::new(CACHE_BYTES));

    let verdict = VERDICTS.get_or(&format!("{minor} {expression}"), || {
        let verdict = prove(expression, minor).map_err(|error| Refusal { reason: error.message });
        let weight = verdict.as_ref().map_or_else(|refusal| refusal.reason.len(), |()| 0);
        (verdict, weight)
    });
    (*verdict).clone()
}

fn prove(expression: &str, minor: u32) -> Result<()> {
    let tree = syntax::parse(expression)?;
    let result = typecheck::infer(&tree, Question::SurelyAccepted(minor))?;
    if result != BOOL {
        return Err(Error::invalid(format!("its type is {result}, and the API server requires bool")));
    }
    let mut optional_macros = 0;
    tree.walk(&mut |node| {
        let doubt = match node {
            Node::Call(function, arguments) => doubt_about_call(function.name, arguments),
            Node::Map(entries) if entries.iter().any(|(key, _)| is_constant(key) && !is_key(key)) => {
                Some("a constant key that is no string, integer or bool")
            }
            Node::Macro(call) if matches!(call.kind, MacroKind::OptMap | MacroKind::OptFlatMap) => {
                optional_macros += 1;
                (optional_macros > MAX_OPTIONAL_MACROS).then_some("so many optMap() calls")
            }
            _ => None,
        };
        doubt.map_or(Ok(()), |what| Err(Error::invalid(format!("the API server may refuse {what}"))))
    })
}

fn doubt_about_call(name: &str, arguments: &[Node]) -> Option<&'static str> {
    match (name, arguments) {
        ("_[_]" | "_[?_]", [_, key]) if is_constant(key) && !is_key(key) => {
            Some("a constant index that is no string, integer or bool")
        }
        // The API server validates the first argument of this form as if it were the pattern.
        ("matches", [Node::Literal(_), _]) => Some("matches() on a literal; write text.matches(pattern)"),
        ("matches" | ".matches" | ".find" | ".findAll", [_, pattern, ..]) if is_constant(pattern) => {
            (!pattern.as_string().is_some_and(is_surely_re2)).then_some("this regular expression")
        }
        ("@in", [_, list]) if is_constant(list) && !matches!(list, Node::List(_) | Node::Map(_)) => {
            Some("`in` on a converted constant")
        }
        (_, [value]) if is_conversion(name) && is_constant(value) => {
            (!surely_converts(name, value)).then_some("this conversion of a constant")
        }
        _ => None,
    }
}

fn is_conversion(name: &str) -> bool {
    ["bool", "bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint"]
        .contains(&name)
}

/// Whether the API server may compute it while planning.
fn is_constant(node: &Node) -> bool {
    match node {
        Node::Literal(_) => true,
        Node::List(items) => items.iter().all(|item| is_constant(&item.value)),
        Node::Map(entries) => entries.iter().all(|(key, item)| is_constant(key) && is_constant(&item.value)),
        Node::Call(function, arguments) => match (function.name, arguments.as_slice()) {
            ("@in", [_, Node::List(items)]) => items.is_empty(),
            (name, [value]) => is_conversion(name) && is_constant(value),
            _ => false,
        },
        _ => false,
    }
}

fn is_key(node: &Node) -> bool {
    matches!(node, Node::Literal(Literal::String(_) | Literal::Int(_) | Literal::Uint(_) | Literal::Bool(_)))
}

fn surely_converts(conversion: &str, constant: &Node) -> bool {
    static DURATION: LazyLock<Option<regex::Regex>> = LazyLock::new(|| {
        regex::Regex::new(r"^-?(?:[0-9]{1,5}(?:\.[0-9]{1,5})?(?:h|m|s|ms|us|ns)){1,6}$").ok()
    });

    let Node::Literal(literal) = constant else { return matches!(conversion, "dyn" | "type") };
    match (conversion, literal) {
        ("dyn" | "type", _)
        | ("bytes", Literal::String(_))
        | ("double", Literal::Int(_) | Literal::Double(_)) => true,
        ("string", literal) => !matches!(literal, Literal::Bytes(_) | Literal::Null | Literal::Type(_)),
        ("int" | "uint", Literal::Int(value)) => *value >= 0,
        ("int", Literal::String(text)) => text.parse::<i64>().is_ok(),
        ("bool", Literal::String(text)) => text.parse::<bool>().is_ok(),
        ("duration", Literal::String(text)) => DURATION.as_ref().is_some_and(|form| form.is_match(text)),
        ("timestamp", Literal::String(text)) => {
            text.starts_with(['1', '2'])
                && text.parse::<jiff::Timestamp>().is_ok_and(|time| time.to_string() == **text)
        }
        _ => false,
    }
}

/// Whether the pattern keeps to the syntax that RE2 and the `regex` crate share, within RE2's size limits.
fn is_surely_re2(pattern: &str) -> bool {
    let tree = ast::parse::ParserBuilder::new().nest_limit(64).build().parse(pattern);
    tree.ok().and_then(|tree| repetitions(&tree)).is_some_and(|count| count * pattern.len() <= 1_000_000)
}

/// How often the innermost part may repeat, or `None` if RE2 could refuse the pattern.
fn repetitions(tree: &Ast) -> Option<usize> {
    let most = |parts: &[Ast]| parts.iter().try_fold(1, |most, part| Some(repetitions(part)?.max(most)));
    let flags_exist = |flags: &ast::Flags| {
        use ast::Flag::{CRLF, IgnoreWhitespace, Unicode};
        [CRLF, IgnoreWhitespace, Unicode].into_iter().all(|flag| flags.flag_state(flag).is_none())
    };
    match tree {
        Ast::Empty(_) | Ast::Dot(_) | Ast::ClassPerl(_) => Some(1),
        Ast::Flags(set) => flags_exist(&set.flags).then_some(1),
        Ast::Literal(literal) => is_re2_literal(literal).then_some(1),
        Ast::Assertion(assertion) => {
            use ast::AssertionKind::{EndLine, EndText, NotWordBoundary, StartLine, StartText, WordBoundary};
            matches!(
                assertion.kind,
                StartLine | EndLine | StartText | EndText | WordBoundary | NotWordBoundary
            )
            .then_some(1)
        }
        Ast::ClassUnicode(class) => is_re2_category(class).then_some(1),
        Ast::ClassBracketed(class) => {
            matches!(&class.kind, ast::ClassSet::Item(item) if is_re2_member(item)).then_some(1)
        }
        Ast::Repetition(repeated) if matches!(*repeated.ast, Ast::Repetition(_)) => None,
        Ast::Repetition(repeated) => {
            use ast::RepetitionRange::{AtLeast, Bounded, Exactly};
            let count = match repeated.op.kind {
                ast::RepetitionKind::Range(Exactly(count) | AtLeast(count) | Bounded(_, count)) => {
                    count.clamp(1, 1001)
                }
                _ => 1,
            };
            Some(repetitions(&repeated.ast)? * count as usize).filter(|count| *count <= 1000)
        }
        Ast::Group(group) => match &group.kind {
            ast::GroupKind::NonCapturing(flags) if !flags_exist(flags) => None,
            ast::GroupKind::CaptureName { starts_with_p, name }
                if !starts_with_p
                    || !name.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') =>
            {
                None
            }
            _ => repetitions(&group.ast),
        },
        Ast::Alternation(alternation) => most(&alternation.asts),
        Ast::Concat(concatenation) => most(&concatenation.asts),
    }
}

fn is_re2_literal(literal: &ast::Literal) -> bool {
    use ast::LiteralKind::{HexFixed, Meta, Special, Superfluous, Verbatim};
    matches!(literal.kind, Verbatim | Meta | Superfluous | Special(_) | HexFixed(ast::HexLiteralKind::X))
}

fn is_re2_category(class: &ast::ClassUnicode) -> bool {
    match &class.kind {
        ast::ClassUnicodeKind::OneLetter(letter) => "LMNPSZ".contains(*letter),
        ast::ClassUnicodeKind::Named(name) => {
            ["L", "Ll", "Lu", "M", "N", "Nd", "P", "S", "Z"].contains(&name.as_str())
        }
        ast::ClassUnicodeKind::NamedValue { .. } => false,
    }
}

fn is_re2_member(item: &ast::ClassSetItem) -> bool {
    match item {
        ast::ClassSetItem::Ascii(_) | ast::ClassSetItem::Perl(_) => true,
        ast::ClassSetItem::Literal(literal) => is_re2_literal(literal),
        ast::ClassSetItem::Range(range) => is_re2_literal(&range.start) && is_re2_literal(&range.end),
        ast::ClassSetItem::Unicode(class) => is_re2_category(class),
        ast::ClassSetItem::Union(union) => {
            // In `[]-a]` and `[--a]`, RE2 reads a range where the crate reads three members.
            let is_literal = |index: usize, wanted: &[char]| matches!(union.items.get(index), Some(ast::ClassSetItem::Literal(literal)) if wanted.contains(&literal.c));
            !(is_literal(0, &[']', '-']) && is_literal(1, &['-'])) && union.items.iter().all(is_re2_member)
        }
        ast::ClassSetItem::Empty(_) | ast::ClassSetItem::Bracketed(_) => false,
    }
}
