//! An expression about a Pod, turned into one about the Pod template of a controller.
//!
//! The work is done on tokens, and only ever inserts: layout, comments and string literals stay as
//! they were written. A template path is `spec.template` or `spec.jobTemplate.spec.template`.

use std::sync::LazyLock;

use regex::Regex;

use super::syntax::macro_named;

/// Moves `spec` and `metadata` of `object` and `oldObject` into the template. `metadata.name` and
/// `metadata.namespace` stay, because a template has neither.
pub fn for_controller(expression: &str, template_path: &str) -> String {
    rewrite(expression, template_path, |field| !matches!(field, Some("name" | "namespace")))
}

/// As [`for_controller`], for a MutatingPolicy: of the metadata only labels and annotations move, and
/// the body of each `Object{...}` is nested in the template.
pub fn for_controller_mutation(expression: &str, template_path: &str) -> String {
    rewrite(expression, template_path, is_labels_or_annotations)
}

fn is_labels_or_annotations(field: Option<&str>) -> bool {
    matches!(field, Some("labels" | "annotations"))
}

#[derive(Clone, Copy)]
struct Token<'e> {
    text: &'e str,
    end: usize,
}

fn tokens(expression: &str) -> Vec<Token<'_>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let raw = r#"[bB]?[rR][bB]?(?:"""(?s:.*?)"""|'''(?s:.*?)'''|"[^"]*"?|'[^']*'?)"#;
        let long = r#""""(?s:\\.|[^\\])*?"""|'''(?s:\\.|[^\\])*?'''"#;
        let short = r#""(?s:\\.|[^\\"])*"?|'(?s:\\.|[^\\'])*'?|`[^`]*`?"#;
        Regex::new(&format!(r"//.*|{raw}|{long}|{short}|[A-Za-z0-9_]+|[^ \t\r\n\x0C]"))
            .expect("a valid pattern")
    });
    let tokens = TOKEN.find_iter(expression).map(|found| Token { text: found.as_str(), end: found.end() });
    tokens.filter(|token| !token.text.starts_with("//")).collect()
}

/// One step of a path: `.a`, `.?a`, `['a']` or `[?'a']`.
struct Step<'e, 't> {
    field: &'e str,
    optional: bool,
    rest: &'t [Token<'e>],
}

fn step<'e, 't>(tokens: &'t [Token<'e>]) -> Option<Step<'e, 't>> {
    let (opener, rest) = tokens.split_first()?;
    let optional = rest.first()?.text == "?";
    match (opener.text, &rest[usize::from(optional)..]) {
        (".", [name, rest @ ..]) => Some(Step { field: name.text, optional, rest }),
        ("[", [key, Token { text: "]", .. }, rest @ ..]) if key.text.starts_with(['\'', '"']) => {
            Some(Step { field: key.text.trim_matches(['\'', '"']), optional, rest })
        }
        _ => None,
    }
}

/// An open bracket, and what is known of the call that it belongs to.
#[derive(Default)]
struct Bracket<'e> {
    /// The variables that a macro declares, and the argument from which they are in scope.
    declares: Vec<&'e str>,
    visible_from: usize,
    argument: usize,
    /// Braces to add where it closes.
    nesting: usize,
}

impl<'e> Bracket<'e> {
    fn open(before: &[Token<'e>], after: &[Token<'e>]) -> Self {
        let [.., receiver, Token { text: ".", .. }, method] = before else { return Self::default() };
        let is_bind = (receiver.text, method.text) == ("cel", "bind");
        let variables = match after {
            _ if is_bind => 1,
            // A second name before a comma is a variable too, except in `map`, where it is the filter.
            [_, _, _, Token { text: ",", .. }, ..] => {
                macro_named(method.text, 3).map_or(0, |(_, count)| count)
            }
            _ => macro_named(method.text, 2).map_or(0, |(_, count)| count),
        };
        let declares = after.iter().step_by(2).take(variables).map(|token| token.text).collect();
        Self { declares, visible_from: if is_bind { 2 } else { 1 }, ..Self::default() }
    }
}

fn rewrite(expression: &str, template_path: &str, moves: fn(Option<&str>) -> bool) -> String {
    let tokens = tokens(expression);
    let mut insertions: Vec<(usize, String)> = Vec::new();
    let mut brackets: Vec<Bracket> = Vec::new();
    // For each name, the depth of the outermost macro that hides it.
    let mut hidden: [(&str, Option<usize>); 2] = [("object", None), ("oldObject", None)];

    for (index, token) in tokens.iter().enumerate() {
        let (before, after) = (&tokens[..index], &tokens[index + 1..]);
        let previous = |back: usize| index.checked_sub(back).map_or("", |index| tokens[index].text);
        let is_member =
            |back: usize| previous(back) == "." || (previous(back + 1), previous(back)) == (".", "?");
        match token.text {
            "{" if previous(1) == "Object"
                && !is_member(2)
                && after.first().is_some_and(|next| next.text != "}") =>
            {
                insertions.push((token.end, constructors(template_path)));
                brackets.push(Bracket { nesting: template_path.split('.').count(), ..Bracket::default() });
            }
            "(" => brackets.push(Bracket::open(before, after)),
            "[" | "{" => brackets.push(Bracket::default()),
            ")" | "]" | "}" => {
                hidden
                    .iter_mut()
                    .for_each(|(_, depth)| *depth = depth.filter(|depth| *depth < brackets.len()));
                insertions.extend(brackets.pop().map(|bracket| (token.end, "}".repeat(bracket.nesting))));
            }
            "," => {
                let depth = brackets.len();
                let Some(bracket) = brackets.last_mut() else { continue };
                bracket.argument += 1;
                for (name, hidden_at) in &mut hidden {
                    if bracket.argument == bracket.visible_from && bracket.declares.contains(name) {
                        hidden_at.get_or_insert(depth);
                    }
                }
            }
            "Object" if !is_member(1) => {
                insertions.extend(
                    path_after(after, template_path, is_labels_or_annotations).map(|path| (token.end, path)),
                );
            }
            // Classic rules may also spell it `request.object`.
            name if hidden.contains(&(name, None))
                && (!is_member(1) || (previous(2) == "request" && !is_member(3))) =>
            {
                insertions.extend(path_after(after, template_path, moves).map(|path| (token.end, path)));
            }
            _ => {}
        }
    }

    let (mut result, mut copied) = (String::new(), 0);
    for (position, text) in insertions {
        result.extend([&expression[copied..position], &text]);
        copied = position;
    }
    result + &expression[copied..]
}

/// The text to put between an object and `tokens`, if they select something that moves.
fn path_after(tokens: &[Token], template_path: &str, moves: fn(Option<&str>) -> bool) -> Option<String> {
    let first = step(tokens)?;
    let moved = first.field == "spec"
        || (first.field == "metadata" && moves(step(first.rest).map(|next| next.field)));
    // `object.?spec` tolerates a null object, and so must its replacement.
    let dot = if first.optional { ".?" } else { "." };
    moved.then(|| template_path.split('.').flat_map(|field| [dot, field]).collect())
}

/// `spec: Object.spec{template: Object.spec.template{`
fn constructors(template_path: &str) -> String {
    let mut type_name = "Object".to_owned();
    let constructor = |field| {
        type_name = format!("{type_name}.{field}");
        format!("{field}: {type_name}{{")
    };
    template_path.split('.').map(constructor).collect()
}
