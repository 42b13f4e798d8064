//! Lenient access to a policy's fields. Each field knows its path, so that a wrong value can be
//! reported where it stands while reading goes on.

use std::cell::{Cell, RefCell};

use super::tree::Node;
use crate::diagnostic::{Diagnostic, ObjectRef, nearest};

#[derive(Default)]
pub struct Findings {
    found: RefCell<Vec<Diagnostic>>,
    doubts: Cell<usize>,
}

impl Findings {
    pub fn finish(self, policy: &ObjectRef) -> Vec<Diagnostic> {
        self.found.into_inner().into_iter().map(|finding| finding.about(policy.clone())).collect()
    }

    fn add(&self, finding: Diagnostic) {
        self.doubts.set(self.doubts.get() + 1);
        finding.add_to(&mut self.found.borrow_mut());
    }
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Root,
    Key(&'a Field<'a>, &'a str),
    Index(&'a Field<'a>, usize),
}

/// A place in a policy. An absent field reads as null.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub node: &'a Node<'a>,
    step: Step<'a>,
    findings: &'a Findings,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node<'a>, findings: &'a Findings) -> Self {
        Self { node, step: Step::Root, findings }
    }

    pub fn path(&self) -> String {
        match self.step {
            Step::Root => String::new(),
            Step::Key(Field { step: Step::Root, .. }, key) => key.to_owned(),
            Step::Key(parent, key) => parent.path() + "." + key,
            Step::Index(parent, index) => format!("{}[{index}]", parent.path()),
        }
    }

    pub fn error(&self, code: &'static str, message: impl Into<String>) {
        self.findings.add(Diagnostic::error(code, message).at(self.path()));
    }

    pub fn warning(&self, code: &'static str, message: impl Into<String>) {
        self.findings.add(Diagnostic::warning(code, message).at(self.path()));
    }

    /// Runs `read`, and tells whether it understood all that it met.
    pub fn understood<T>(&self, read: impl FnOnce() -> T) -> (T, bool) {
        let before = self.findings.doubts.get();
        let value = read();
        (value, self.findings.doubts.get() == before)
    }

    fn mismatch(&self, expected: &str) {
        let found = match self.node {
            Node::Null | Node::Skipped => return,
            Node::Bool(flag) => format!("the boolean {flag}"),
            Node::Number(number) => format!("the number {number}"),
            Node::Text(text) => format!("the string {:?}", text.chars().take(80).collect::<String>()),
            Node::List(_) => "a list".to_owned(),
            Node::Map(_) => "a map".to_owned(),
        };
        self.error("invalid-type", format!("expected {expected}, found {found}"));
    }

    fn pairs(&self) -> &'a [(&'a str, Node<'a>)] {
        match self.node {
            Node::Map(entries) => entries,
            _ => {
                self.mismatch("a map");
                &[]
            }
        }
    }

    pub fn get(&'a self, key: &'a str) -> Self {
        // The last of two equal keys counts, as for the API server.
        let found = self.pairs().iter().rfind(|(name, _)| *name == key);
        Self { node: found.map_or(&Node::Null, |(_, node)| node), step: Step::Key(self, key), ..*self }
    }

    pub fn entries(&'a self) -> impl Iterator<Item = (&'a str, Self)> {
        self.pairs().iter().map(|(key, node)| (*key, Self { node, step: Step::Key(self, key), ..*self }))
    }

    /// A list's items. A lone value, the usual slip, is an error and counts as the only item.
    pub fn items(&'a self) -> impl ExactSizeIterator<Item = Self> {
        let nodes = match self.node {
            Node::List(items) => *items,
            Node::Null | Node::Skipped => &[],
            other => {
                self.mismatch("a list");
                std::slice::from_ref(other)
            }
        };
        nodes.iter().enumerate().map(|(index, node)| Self { node, step: Step::Index(self, index), ..*self })
    }

    /// Whether the field holds anything.
    pub fn is_set(&self) -> bool {
        match self.node {
            Node::Null => false,
            Node::Text(text) => !text.is_empty(),
            Node::List(items) => !items.is_empty(),
            Node::Map(entries) => !entries.is_empty(),
            _ => true,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node, Node::Null)
    }

    pub fn text(&self) -> Option<&'a str> {
        if let Node::Text(text) = self.node {
            return Some(text);
        }
        self.mismatch("a string");
        None
    }

    pub fn string(&self) -> String {
        self.text().unwrap_or_default().to_owned()
    }

    /// The items that are strings; any other is an error.
    pub fn strings(&self) -> Vec<String> {
        let items = self.items();
        let mut strings = Vec::with_capacity(items.len());
        for item in items {
            if item.is_null() {
                item.error("invalid-type", "expected a string, found nothing");
            }
            strings.extend(item.text().map(str::to_owned));
        }
        strings
    }

    /// All the strings of a list, or none if one is unreadable: half a list would match too little.
    pub fn all_strings(&self) -> Vec<String> {
        let strings = self.strings();
        if strings.len() == self.items().count() { strings } else { Vec::new() }
    }

    pub fn flag(&self) -> Option<bool> {
        if let Node::Bool(flag) = self.node {
            return Some(*flag);
        }
        self.mismatch("true or false");
        None
    }

    pub fn integer(&self) -> Option<i64> {
        match self.node {
            Node::Number(number) if number.fract() == 0.0 => Some(*number as i64),
            _ => {
                self.mismatch("a whole number");
                None
            }
        }
    }

    /// One of `choices`. A misspelling is an error, and stands for the choice that it resembles.
    pub fn choice(&self, choices: &[&'static str]) -> Option<&'static str> {
        let text = self.text()?;
        if let Some(choice) = choices.iter().find(|choice| **choice == text) {
            return Some(choice);
        }
        let meant = nearest(text, choices.iter().copied());
        let hint = meant.map_or(String::new(), |meant| format!("; did you mean {meant}?"));
        self.error("invalid-value", format!("{text:?} is not one of {}{hint}", choices.join(", ")));
        meant
    }

    /// Warns of keys that resemble a known one. Others are tolerated, though not understood.
    pub fn expect_keys(&self, known: &[&'static str]) {
        for (key, field) in self.entries().filter(|(key, _)| !known.contains(key)) {
            match nearest(key, known.iter().copied()) {
                Some(meant) => {
                    field.warning("misspelt-field", format!("{key:?} is not a field; did you mean {meant}?"));
                }
                None => self.findings.doubts.set(self.findings.doubts.get() + 1),
            }
        }
    }
}
