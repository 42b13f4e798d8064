//! The functions that exist and their types, read once from `signatures.txt`.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::error::Error;
use super::types::Type;
use crate::diagnostic::nearest;

#[derive(Debug)]
pub struct Function {
    /// `size`, `sets.contains`, `_+_`; a method's starts with a dot.
    pub name: &'static str,
    pub overloads: Vec<Overload>,
}

#[derive(Debug)]
pub struct Overload {
    /// `None` takes anything.
    pub parameters: Option<Vec<Type>>,
    pub result: Type,
    /// The minor version of the first API server that accepts it in a matchCondition.
    pub since: Option<u32>,
}

impl Function {
    /// The name as people write it.
    pub fn label(&self) -> &'static str {
        match self.name {
            "_[_]" | "_[?_]" => "[]",
            name => name.trim_matches(['_', '.', '@']),
        }
    }
}

const FAMILIES: [(&str, &[&str]); 3] = [
    ("NUM", &["int", "uint", "double"]),
    ("SUM", &["int", "uint", "double", "duration"]),
    ("ORD", &["int", "uint", "double", "bool", "duration", "timestamp", "string", "bytes"]),
];

static FUNCTIONS: LazyLock<HashMap<&'static str, Function>> = LazyLock::new(|| {
    let mut functions = HashMap::<&'static str, Function>::default();
    let mut since = None;
    for line in
        include_str!("signatures.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let Some((names, signature)) = line.split_once('(') else {
            since = line.trim_start_matches("[1.").trim_end_matches(']').parse().ok();
            continue;
        };
        let signatures = match FAMILIES.iter().find(|(family, _)| signature.contains(family)) {
            Some((family, members)) => {
                members.iter().map(|member| signature.replace(family, member)).collect()
            }
            None => vec![signature.to_owned()],
        };
        for name in names.split('|') {
            let function = functions.entry(name).or_insert_with(|| Function { name, overloads: Vec::new() });
            function.overloads.extend(signatures.iter().map(|signature| overload(signature, since)));
        }
    }
    functions
});

fn overload(signature: &str, since: Option<u32>) -> Overload {
    let (parameters, result) = signature.split_once(") ").expect("a signature has a result");
    let parameters =
        (parameters != "...").then(|| parameters.split_terminator(", ").map(Type::parse).collect());
    Overload { parameters, result: Type::parse(result), since }
}

pub fn find(name: &str) -> Option<&'static Function> {
    FUNCTIONS.get(name)
}

pub fn unknown(name: &str) -> Error {
    let bare = name.trim_start_matches('.');
    let hint = match nearest(name, FUNCTIONS.keys().copied()) {
        Some(near) if near.strip_prefix('.') == Some(name) => format!("; it is a method: x{near}()"),
        Some(near) if near == bare => format!("; it is no method: {near}(x)"),
        Some(near) => format!("; did you mean {}?", near.trim_start_matches('.')),
        None => String::new(),
    };
    Error::invalid(format!("unknown function {bare:.100}{hint}"))
}

#[cfg(test)]
pub fn all() -> impl Iterator<Item = &'static Function> {
    FUNCTIONS.values()
}
