//! The operations that a rule's preconditions leave possible.
//!
//! Only a condition on the operation alone is read. Any other may hold for every operation.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use super::Operations;
use super::reader::Field;
use super::tree::Node;
use crate::cache::Cache;
use crate::expr::conditions::Conditions;
use crate::expr::{Env, FixedWorld};

pub(super) fn operations(rule: &Field<'_>) -> Operations {
    let shadows_request =
        rule.get("context").items().any(|entry| entry.get("name").text() == Some("request"));
    let preconditions = rule.get("preconditions");
    let all_of = |list: &Field<'_>| list.items().fold(Operations::ALL, |left, item| left & allowed_by(&item));
    let classic = match preconditions.node {
        _ if shadows_request => Operations::ALL,
        Node::List(_) => all_of(&preconditions),
        _ => {
            let any = preconditions.get("any").items().map(|item| allowed_by(&item)).reduce(|a, b| a | b);
            all_of(&preconditions.get("all")) & any.unwrap_or(Operations::ALL)
        }
    };
    // Only a `validate.cel` rule reads these.
    if !rule.get("validate").get("cel").is_set() {
        return classic;
    }
    let expressions = rule.get("celPreconditions");
    expressions
        .items()
        .fold(classic, |left, item| left & allowed_by_cel(item.get("expression").text().unwrap_or("")))
}

fn allowed_by(condition: &Field<'_>) -> Operations {
    let is_literal =
        |node: &Node<'_>| matches!(node, Node::Text(text) if !text.contains("{{") && !text.contains("$("));
    let (key, value) = (condition.get("key"), condition.get("value"));
    let has_literal_value = match value.node {
        Node::List(items) => items.iter().all(is_literal),
        other => is_literal(other),
    };
    if !has_literal_value || !matches!(key.node, Node::Text(text) if is_operation_variable(text)) {
        return Operations::ALL;
    }
    // Policies spell this condition in a handful of ways.
    static KNOWN: LazyLock<Cache<Operations>> = LazyLock::new(|| Cache::new(64 << 10));
    let conditions = Value::Array(vec![condition.node.to_value()]);
    *KNOWN.get_or(&conditions.to_string(), || (tried(&conditions), 0))
}

fn tried(conditions: &Value) -> Operations {
    let Ok(compiled) = Conditions::compile(conditions) else { return Operations::ALL };
    let world = FixedWorld::default();
    Operations::those(|name| {
        let scope = Map::from_iter([("request".to_owned(), json!({ "operation": name }))]);
        compiled.holds(&Env::new(&scope, &world)).unwrap_or(true)
    })
}

/// `{{ request.operation }}`, with or without a fallback for when there is no request.
fn is_operation_variable(key: &str) -> bool {
    let inside = key.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
    let Some(rest) = inside.and_then(|inside| inside.trim().strip_prefix("request.operation")) else {
        return false;
    };
    let fallback =
        || rest.trim_start().strip_prefix("||")?.trim_start().strip_prefix('\'')?.strip_suffix('\'');
    rest.is_empty() || fallback().is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

/// The operations for which a CEL condition can hold.
pub fn allowed_by_cel(expression: &str) -> Operations {
    static COMPARISON: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let word = r#"(?:'[A-Z]+'|"[A-Z]+")"#;
        Regex::new(&format!(
            r"(?-u)^\s*request\.operation\s*(?:[=!]=\s*{word}|in\s*\[(?:\s*{word}\s*,?)*\s*\])\s*$"
        ))
        .ok()
    });
    let is_comparison = expression.trim_start().starts_with("request.operation")
        && COMPARISON.as_ref().is_some_and(|pattern| pattern.is_match(expression));
    if !is_comparison {
        return Operations::ALL;
    }
    let named = Operations::those(|name| expression.split(['\'', '"']).any(|word| word == name));
    if expression.contains("!=") { Operations::ALL - named } else { named }
}
