//! The expressions in a Pod rule, pointed at a controller's template. Prose and literals stay as they are.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::expr::cel::rewrite::for_controller;

const CEL_FIELDS: [&str; 4] = ["expression", "messageExpression", "subjectExpression", "valueExpression"];

/// Rewrites every CEL expression below `value`.
pub fn cel_fields(value: &mut Value, template_path: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| cel_fields(item, template_path)),
        Value::Object(object) => {
            for (key, inner) in object {
                match inner {
                    Value::String(text) if CEL_FIELDS.contains(&key.as_str()) => {
                        *text = for_controller(text, template_path)
                    }
                    _ => cel_fields(inner, template_path),
                }
            }
        }
        _ => {}
    }
}

/// Rewrites every JMESPath expression below `value`: in `{{ }}`, keys included, and in the fields that hold a bare one.
pub fn jmespath_fields(value: &mut Value, template_path: &str) {
    match value {
        Value::String(text) => *text = jmespath(text, false, template_path),
        Value::Array(items) => items.iter_mut().for_each(|item| jmespath_fields(item, template_path)),
        Value::Object(object) => {
            let entry = |(key, mut inner): (String, Value)| {
                match &mut inner {
                    Value::String(text) if key == "list" || key == "jmesPath" => {
                        *text = jmespath(text, true, template_path)
                    }
                    _ => jmespath_fields(&mut inner, template_path),
                }
                (jmespath(&key, false, template_path), inner)
            };
            *object = std::mem::take(object).into_iter().map(entry).collect();
        }
        _ => {}
    }
}

/// Where the scanner is. A variable can open anywhere, also inside another one's string literal.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    Prose,
    Expression,
    /// Inside `{a: b}`, whose `}` closes no variable.
    Braces,
    Quoted(u8),
}

fn jmespath(text: &str, is_bare: bool, template_path: &str) -> String {
    if !text.contains("request") {
        return text.to_owned();
    }
    let (bytes, mut at, mut copied) = (text.as_bytes(), 0, 0);
    let (mut result, mut contexts) = (String::new(), Vec::from_iter(is_bare.then_some(Context::Expression)));
    // The last character that is no space; after a dot or within a name, `request` is another name.
    let mut previous = b' ';
    while at < bytes.len() {
        let context = contexts.last().copied().unwrap_or(Context::Prose);
        let mut length = 1;
        match (context, &bytes[at..]) {
            (_, [b'\\', b'{', b'{', ..]) => length = 3,
            (Context::Quoted(_), [b'\\', _, ..]) => length = 2,
            (_, [b'{', b'{', ..]) => {
                contexts.push(Context::Expression);
                length = 2;
            }
            (Context::Prose, _) => {}
            (Context::Quoted(quote), [byte, ..]) => {
                contexts.truncate(contexts.len() - usize::from(quote == *byte))
            }
            (Context::Expression, [b'}', b'}', ..]) => {
                contexts.pop();
                length = 2;
            }
            (Context::Braces, [b'}', ..]) => contexts.truncate(contexts.len() - 1),
            (_, [b'{', ..]) => contexts.push(Context::Braces),
            // Kyverno reads `\"` in a variable as `"`, so a backslash before a quoted name counts for nothing.
            (_, [b'\\', b'"', ..]) => length = 2,
            (_, [quote @ (b'\'' | b'`' | b'"'), ..]) => contexts.push(Context::Quoted(*quote)),
            (_, [b'r', ..])
                if !(previous == b'.' || previous == b'_' || previous.is_ascii_alphanumeric()) =>
            {
                if let Some(end) = end_of_moved_object(&text[at..]) {
                    result.extend([&text[copied..at + end], ".", template_path]);
                    copied = at + end;
                }
            }
            _ => {}
        }
        previous = if bytes[at].is_ascii_whitespace() { previous } else { bytes[at] };
        at += length;
    }
    result + &text[copied..]
}

/// If `text` starts by selecting what a template holds from the request's object, where that object's name ends.
fn end_of_moved_object(text: &str) -> Option<usize> {
    static SELECTION: LazyLock<Regex> = LazyLock::new(|| {
        let (space, name) = (r"[ \t\r\n]*", r#"([A-Za-z0-9_]+|"[^"]*")"#);
        let step = format!(r"{space}\.{space}{name}");
        Regex::new(&format!("^request{step}{step}(?:{step})?")).expect("a valid pattern")
    });
    let found = SELECTION.captures(text)?;
    let name = |index| found.get(index).map_or("", |name| name.as_str().trim_matches('"'));
    // A template has no name and no namespace of its own.
    let moves = name(2) == "spec" || (name(2) == "metadata" && !matches!(name(3), "name" | "namespace"));
    found.get(1).filter(|_| moves && matches!(name(1), "object" | "oldObject")).map(|object| object.end())
}

/// Points the `$(./../pattern/spec/...)` references of a message at the pattern's new place.
pub fn references(message: &str, template_path: &str) -> String {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(^|[^\\])\$\([./]*(?:validate/)?(?:pattern|anyPattern/[0-9]+)/")
            .expect("a valid pattern")
    });
    REFERENCE.replace_all(message, format!("${{0}}{}/", template_path.replace('.', "/"))).into_owned()
}
