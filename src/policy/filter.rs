//! A classic rule's `match` and `exclude`.
//!
//! Within a block, fields are ANDed and the items of a list are ORed. An empty list says nothing.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::Operations;
use super::reader::{Field, Findings};
use super::tree::{self, Node};
use crate::admission::names;
use crate::diagnostic::Diagnostic;
use crate::glob;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Match {
    pub form: Form,
    /// Empty when nothing is stated, which matches nothing.
    pub blocks: Vec<Block>,
}

/// How the blocks combine. Of several forms in one match, only the first counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    Any,
    All,
    /// One block, written without `any` or `all`.
    #[default]
    Bare,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    pub kinds: Vec<String>,
    /// Globs; `name` is among them.
    pub names: Vec<String>,
    /// Globs.
    pub namespaces: Vec<String>,
    /// Keys and values are globs. `Some` even when written empty, which turns autogen off.
    pub annotations: Option<BTreeMap<String, String>>,
    /// Keys and values of `matchLabels` are globs, here and in `namespace_selector`.
    pub selector: Option<Box<LabelSelector>>,
    pub namespace_selector: Option<Box<LabelSelector>>,
    /// Empty when none is listed.
    pub operations: Operations,
    pub subjects: Vec<Subject>,
    pub roles: Vec<String>,
    pub cluster_roles: Vec<String>,
    /// Whether a term was wrong or unknown, and is left out above. The block then matches more than
    /// its author meant, so nothing may be excluded by it.
    pub incomplete: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    pub kind: String,
    pub name: String,
    pub namespace: String,
}

impl Match {
    /// Reads a `match` that stands outside a policy, such as a PolicyException's.
    pub fn read(json: &str) -> serde_json::Result<(Self, Vec<Diagnostic>)> {
        let arena = tree::arena();
        let (tree, findings) = (Node::parse_whole(json, &arena)?, Findings::default());
        let read = Self::from_field(&Field::root(&tree, &findings));
        Ok((read, findings.finish(&Default::default())))
    }

    pub(super) fn from_field(field: &Field<'_>) -> Self {
        let stated = [(Form::Any, "any"), (Form::All, "all")].map(|(form, key)| (form, field.get(key)));
        let mut lists = stated.iter().filter(|(_, list)| list.is_set());
        let Some((form, list)) = lists.next() else {
            let blocks = if field.is_set() { vec![Block::read(field)] } else { Vec::new() };
            return Self { form: Form::Bare, blocks };
        };
        if lists.next().is_some() || field.get("resources").is_set() {
            field.error("invalid-match", "use one of any, all and resources; only the first of these counts");
        }
        Self { form: *form, blocks: list.items().map(|item| Block::read(&item)).collect() }
    }

    /// The path of a block below the match, such as `.any[1]`.
    pub fn path_of(&self, block: usize) -> String {
        match self.form {
            Form::Any => format!(".any[{block}]"),
            Form::All => format!(".all[{block}]"),
            Form::Bare => String::new(),
        }
    }

    pub fn kinds(&self) -> impl Iterator<Item = &String> {
        self.blocks.iter().flat_map(|block| &block.kinds)
    }
}

impl Block {
    /// Whether the block has no term at all. It then matches nothing.
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
            && self.names.is_empty()
            && self.namespaces.is_empty()
            && self.selector.is_none()
            && self.namespace_selector.is_none()
            && self.operations.is_empty()
            && !self.tests_annotations()
            && !self.tests_user()
    }

    pub fn tests_annotations(&self) -> bool {
        self.annotations.as_ref().is_some_and(|annotations| !annotations.is_empty())
    }

    pub fn tests_user(&self) -> bool {
        !(self.subjects.is_empty() && self.roles.is_empty() && self.cluster_roles.is_empty())
    }

    fn read(field: &Field<'_>) -> Self {
        let (block, understood) = field.understood(|| Self::read_terms(field));
        Self { incomplete: !understood, ..block }
    }

    fn read_terms(field: &Field<'_>) -> Self {
        field.expect_keys(&["resources", "subjects", "roles", "clusterRoles", "any", "all"]);
        let resources = field.get("resources");
        resources.expect_keys(&[
            "kinds",
            "operations",
            "namespaces",
            "names",
            "name",
            "selector",
            "namespaceSelector",
            "annotations",
        ]);
        let mut names = resources.get("names").all_strings();
        if let Some(name) = resources.get("name").text().filter(|name| !name.is_empty()) {
            if !names.is_empty() {
                resources.get("name").error("invalid-match", "use name or names, not both");
            }
            names.push(name.to_owned());
        }
        let annotations = resources.get("annotations");
        let subject = |item: Field<'_>| Subject {
            kind: item.get("kind").string(),
            name: item.get("name").string(),
            namespace: item.get("namespace").string(),
        };
        Self {
            kinds: resources.get("kinds").strings(),
            names,
            namespaces: resources.get("namespaces").all_strings(),
            annotations: (!annotations.is_null()).then(|| read_pairs(&annotations, |_, _| true)),
            selector: read_selector(&resources.get("selector"), true).map(Box::new),
            namespace_selector: read_selector(&resources.get("namespaceSelector"), true).map(Box::new),
            operations: Operations::read(&resources.get("operations"), false),
            subjects: field.get("subjects").items().map(subject).collect(),
            roles: field.get("roles").all_strings(),
            cluster_roles: field.get("clusterRoles").all_strings(),
            incomplete: false,
        }
    }
}

fn read_pairs(map: &Field<'_>, is_valid: impl Fn(&str, &str) -> bool) -> BTreeMap<String, String> {
    let pair = |(key, field): (&str, Field<'_>)| {
        let value = field.text()?;
        if !is_valid(key, value) {
            field.error("invalid-selector", format!("{key:?}: {value:?} cannot be a label"));
            return None;
        }
        Some((key.to_owned(), value.to_owned()))
    };
    map.entries().filter_map(pair).collect()
}

/// Reads a selector without its invalid terms, each of which is an error.
pub(super) fn read_selector(field: &Field<'_>, allows_globs: bool) -> Option<LabelSelector> {
    if field.is_null() {
        return None;
    }
    field.expect_keys(&["matchLabels", "matchExpressions"]);
    let is_glob = |text: &str| allows_globs && glob::is_pattern(text);
    let labels = read_pairs(&field.get("matchLabels"), |key, value| {
        (is_glob(key) || names::is_label_key(key)) && (is_glob(value) || names::is_label_value(value))
    });
    let terms: Vec<_> = field.get("matchExpressions").items().filter_map(|item| read_term(&item)).collect();
    Some(LabelSelector {
        match_labels: (!labels.is_empty()).then_some(labels),
        match_expressions: (!terms.is_empty()).then_some(terms),
    })
}

fn read_term(item: &Field<'_>) -> Option<LabelSelectorRequirement> {
    let (term, understood) = item.understood(|| {
        item.get("operator").choice(&["In", "NotIn", "Exists", "DoesNotExist"]);
        let values = item.get("values").strings();
        LabelSelectorRequirement {
            key: item.get("key").string(),
            operator: item.get("operator").string(),
            values: (!values.is_empty()).then_some(values),
        }
    });
    if understood && let Err(fault) = crate::admission::selector::Term::from(&term).validate() {
        item.error("invalid-selector", fault);
        return None;
    }
    understood.then_some(term)
}
