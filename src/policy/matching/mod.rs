//! Whether a classic rule's `match` and `exclude` accept a change, as Kyverno's engine decides it.
//!
//! The answer has three values, because a caller may not know who asks, by which operation, or how the
//! namespace is labelled. `No` then holds whatever those turn out to be.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Not;

use serde_json::Value;

use super::Operations;
use super::filter::{Block, Form, Match, Subject};
use crate::admission::selector::{self, LabelSelector, Labels, NamespaceLabels};
use crate::admission::{Request, User, names};
use crate::catalog::{Catalog, KindSelector};
use crate::glob;

/// In the labels and annotations of a match, or of an exclude. A wildcard costs its length times the text's,
/// and annotations may be 256 KiB.
pub const MAX_WILDCARD_BYTES: usize = 1024;

/// Ordered so that AND is the minimum and OR the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    Unknown,
    Yes,
}

impl Verdict {
    pub fn all(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts.into_iter().min().unwrap_or(Self::Yes)
    }

    pub fn any(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts.into_iter().max().unwrap_or(Self::No)
    }
}

impl From<bool> for Verdict {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

impl Not for Verdict {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Unknown => Self::Unknown,
            Self::Yes => Self::No,
        }
    }
}

/// All that a match sees of a change.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub group: &'a str,
    pub version: &'a str,
    /// For a subresource, its parent's kind.
    pub kind: &'a str,
    pub subresource: &'a str,
    /// The new object, or the old one of a DELETE.
    pub object: &'a Value,
    /// Empty for a cluster-scoped object, a Namespace included.
    pub namespace: &'a str,
    /// The `metadata.labels` of that namespace; None if unknown.
    pub namespace_labels: Option<&'a Value>,
    /// The operations that it may be: one, all if unknown, or none outside an admission.
    pub operations: Operations,
    /// None if unknown.
    pub user: Option<&'a User>,
}

impl<'a> Candidate<'a> {
    /// The catalog gives the parent's kind for a subresource.
    pub fn of(request: &'a Request, catalog: &'a Catalog, namespace_labels: Option<&'a Value>) -> Self {
        let resource = &request.resource;
        let parent = (!request.subresource.is_empty())
            .then(|| catalog.by_resource(&resource.group, &resource.version, &resource.resource, ""))
            .flatten();
        let (group, version, kind) = match parent {
            Some(parent) => (&parent.group, &parent.version, &parent.kind),
            None => (&request.kind.group, &request.kind.version, &request.kind.kind),
        };
        Self {
            group,
            version,
            kind,
            subresource: &request.subresource,
            object: request.subject(),
            namespace: if request.is_namespaced() { &request.namespace } else { "" },
            namespace_labels,
            operations: Operations::named(request.operation.as_str()),
            user: Some(&request.user),
        }
    }

    /// The same object, whoever changes it and however.
    #[must_use]
    pub fn object_alone(self) -> Self {
        Self { operations: Operations::ALL, user: None, ..self }
    }

    fn is_namespace(&self) -> bool {
        self.group.is_empty() && self.kind == "Namespace"
    }

    /// An object that is yet to be named is known by its prefix.
    fn name(&self) -> &'a str {
        let metadata = &self.object["metadata"];
        let name = metadata["name"].as_str().filter(|name| !name.is_empty());
        name.or(metadata["generateName"].as_str()).unwrap_or_default()
    }
}

/// A `match` less an `exclude`, ready to be asked many times.
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    matches: Side,
    excludes: Side,
    /// Whether a `namespaceSelector` is passed over for a Namespace, instead of refusing it.
    spares_namespaces: bool,
}

#[derive(Clone, Debug, Default)]
struct Side {
    form: Form,
    /// Each block with those of its kinds that can be parsed.
    blocks: Vec<(Block, Vec<KindSelector>)>,
    has_too_many_wildcards: bool,
}

impl Matcher {
    /// For a rule. A namespaced policy's own bound is the caller's to check.
    pub fn new(matches: &Match, excludes: &Match) -> Self {
        Self { matches: Side::new(matches), excludes: Side::new(excludes), spares_namespaces: false }
    }

    /// For a PolicyException.
    pub fn of_exception(matches: &Match) -> Self {
        Self { matches: Side::new(matches), excludes: Side::default(), spares_namespaces: true }
    }

    pub fn verdict(&self, candidate: &Candidate) -> Verdict {
        let matched = self.matches.combine(|block, kinds| self.block(block, kinds, candidate));
        if matched == Verdict::No {
            return Verdict::No;
        }
        let excluded = self.excludes.combine(|block, kinds| {
            if block.incomplete { Verdict::No } else { self.block(block, kinds, candidate) }
        });
        matched.min(!excluded)
    }

    /// Whether the match could accept some object of the candidate's kind.
    pub fn covers_kind(&self, candidate: &Candidate) -> bool {
        self.matches.combine(|block, kinds| has_kind(block, kinds, candidate).into()) == Verdict::Yes
    }

    /// The kinds that the match names.
    pub fn kinds(&self) -> impl Iterator<Item = &KindSelector> {
        self.matches.blocks.iter().flat_map(|(_, kinds)| kinds)
    }

    /// If so, labels and annotations are left out, and the blocks are incomplete.
    pub fn has_too_many_wildcards(&self) -> bool {
        self.matches.has_too_many_wildcards || self.excludes.has_too_many_wildcards
    }

    /// The blocks of the match and of the exclude.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.matches.blocks.iter().chain(&self.excludes.blocks).map(|(block, _)| block)
    }

    fn block(&self, block: &Block, kinds: &[KindSelector], candidate: &Candidate) -> Verdict {
        let metadata = &candidate.object["metadata"];
        // A Namespace is in itself, as far as `namespaces` goes.
        let namespace = if candidate.is_namespace() { candidate.name() } else { candidate.namespace };
        let own_name = if candidate.is_namespace() { metadata["name"].as_str().unwrap_or("") } else { "" };
        let on_the_object = !block.is_empty()
            && has_kind(block, kinds, candidate)
            && is_listed(&block.names, candidate.name())
            && is_listed(&block.namespaces, namespace)
            && block.annotations.iter().all(|wanted| has_pairs(wanted, &metadata["annotations"], ""))
            && block.selector.iter().all(|wanted| selects(wanted, &metadata["labels"], own_name));
        if !on_the_object {
            return Verdict::No;
        }
        let in_namespace = match (&block.namespace_selector, candidate.namespace_labels) {
            (None, _) => Verdict::Yes,
            (Some(_), _) if candidate.is_namespace() => self.spares_namespaces.into(),
            (Some(wanted), _) if namespace.is_empty() => selects(wanted, &Value::Null, "").into(),
            (Some(wanted), Some(labels)) => selects(wanted, labels, namespace).into(),
            (Some(_), None) => Verdict::Unknown,
        };
        let by_user = match candidate.user {
            _ if !block.tests_user() => Verdict::Yes,
            Some(user) => has_user(block, user).into(),
            None => Verdict::Unknown,
        };
        Verdict::all([in_namespace, by_user, has_operation(block.operations, candidate.operations)])
    }
}

impl Side {
    fn new(filter: &Match) -> Self {
        let parsed = |block: &Block| block.kinds.iter().flat_map(|kind| KindSelector::parse(kind)).collect();
        let has_too_many_wildcards =
            filter.blocks.iter().map(wildcard_bytes).sum::<usize>() > MAX_WILDCARD_BYTES;
        let kept = |block: Block| {
            if !has_too_many_wildcards {
                return block;
            }
            let annotations = Some(BTreeMap::new());
            Block { annotations, selector: None, namespace_selector: None, incomplete: true, ..block }
        };
        let blocks = filter.blocks.iter().map(|block| (kept(block.clone()), parsed(block))).collect();
        Self { form: filter.form, blocks, has_too_many_wildcards }
    }

    fn combine(&self, test: impl Fn(&Block, &[KindSelector]) -> Verdict) -> Verdict {
        let verdicts = self.blocks.iter().map(|(block, kinds)| test(block, kinds));
        if self.form == Form::All && !self.blocks.is_empty() {
            Verdict::all(verdicts)
        } else {
            Verdict::any(verdicts)
        }
    }
}

fn wildcard_bytes(block: &Block) -> usize {
    let labels = block.selector.iter().chain(&block.namespace_selector).flat_map(|it| &it.match_labels);
    let texts = labels.chain(&block.annotations).flatten().flat_map(|(key, value)| [key, value]);
    texts.filter(|text| glob::is_pattern(text)).map(String::len).sum()
}

fn has_kind(block: &Block, kinds: &[KindSelector], candidate: &Candidate) -> bool {
    let &Candidate { group, version, kind, subresource, .. } = candidate;
    let adds_containers = group.is_empty() && kind == "Pod" && subresource == "ephemeralcontainers";
    block.kinds.is_empty()
        || kinds.iter().any(|selector| {
            selector.matches(group, version, kind, subresource)
                || adds_containers && selector.matches(group, version, kind, &selector.subresource)
                || group.is_empty() && selector.option_kind() == Some((kind, subresource))
        })
}

fn has_operation(listed: Operations, possible: Operations) -> Verdict {
    if listed.is_empty() {
        Verdict::Yes
    } else if (listed & possible).is_empty() {
        Verdict::No
    } else if listed.contains(possible) {
        Verdict::Yes
    } else {
        Verdict::Unknown
    }
}

fn is_listed(patterns: &[String], text: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| glob::matches(pattern, text))
}

/// Whether each wanted pair, globs and all, is in a map of labels or annotations. `namespace` is the
/// name of the Namespace that has them, whose name label a manifest leaves out.
fn has_pairs(wanted: &BTreeMap<String, String>, map: &Value, namespace: &str) -> bool {
    wanted.iter().all(|(key, value)| {
        if !glob::is_pattern(key) {
            let labels = NamespaceLabels { name: namespace, labels: map };
            return labels.label(key).is_some_and(|found| glob::matches(value, found));
        }
        let stated = map.as_object().into_iter().flatten();
        let stated = stated.map(|(name, found)| (name.as_str(), found.as_str().unwrap_or_default()));
        let implied = (!namespace.is_empty()).then_some((names::NAMESPACE_NAME_LABEL, namespace));
        stated.chain(implied).any(|(name, found)| glob::matches(key, name) && glob::matches(value, found))
    })
}

fn selects(wanted: &LabelSelector, labels: &Value, namespace: &str) -> bool {
    let seen = NamespaceLabels { name: namespace, labels };
    // The terms start with `matchLabels`, which alone may hold globs.
    let pairs = wanted.match_labels.as_ref().map_or(0, BTreeMap::len);
    wanted.match_labels.iter().all(|pairs| has_pairs(pairs, labels, namespace))
        && selector::terms(wanted).skip(pairs).all(|term| term.accepts(seen.label(term.key)))
}

fn has_user(block: &Block, user: &User) -> bool {
    let holds_one = |wanted: &[String], held: &[String]| {
        wanted.is_empty() || wanted.iter().any(|role| held.contains(role))
    };
    holds_one(&block.roles, &user.roles)
        && holds_one(&block.cluster_roles, &user.cluster_roles)
        && (block.subjects.is_empty() || block.subjects.iter().any(|subject| is_subject(subject, user)))
}

fn is_subject(Subject { kind, name, namespace }: &Subject, user: &User) -> bool {
    match kind.as_str() {
        "User" => glob::matches(name, &user.username),
        "Group" => user.groups.iter().any(|group| glob::matches(name, group)),
        "ServiceAccount" => {
            glob::matches(&format!("system:serviceaccount:{namespace}:{name}"), &user.username)
        }
        _ => false,
    }
}
