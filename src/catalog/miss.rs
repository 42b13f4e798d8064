//! Why a name resolves to nothing, and what was probably meant.

use super::selector::MAX_LENGTH;
use super::{Catalog, KindSelector, Resource, Source};
use crate::diagnostic::nearest;

/// How many alternatives a message lists.
const SHOWN: usize = 5;

impl Catalog {
    /// Why `text`, a kind as policies spell it, resolves to nothing.
    pub fn explain_miss(&self, text: &str) -> String {
        let selector = match KindSelector::parse(text) {
            Ok(selector) => selector,
            Err(error) => return error.to_string(),
        };
        let hint = self
            .missing_subresource(text, &selector)
            .or_else(|| self.served_elsewhere(&selector))
            .or_else(|| self.subresource_kind(&selector.kind))
            .or_else(|| self.other_spelling(text));
        let stale = self.unseen_groups(&selector);
        let cause = match (hint, self.source) {
            (Some(hint), _) => hint,
            _ if !stale.is_empty() => format!("it may be in {}, which cannot be listed now", list(stale)),
            (None, Source::Cluster) => "is its CustomResourceDefinition installed?".to_owned(),
            (None, Source::Embedded) => {
                "pass its CustomResourceDefinition too, or use --kubeconfig".to_owned()
            }
        };
        format!("{} kind {text:?}; {cause}", self.lacks())
    }

    /// Why `text`, a resource as kubectl spells it, resolves to nothing.
    pub fn explain_resource_miss(&self, text: &str) -> String {
        if text.len() > MAX_LENGTH {
            return format!("a resource name of {} bytes is over the limit of {MAX_LENGTH}", text.len());
        }
        let (parent, subresource) = text.split_once('/').unwrap_or((text, ""));
        let word = parent.split('.').next().unwrap_or_default();
        let in_full = |it: &Resource| format!("{}.{}.{}", it.resource, it.version, it.group);
        let cause = if let Some(parent) = self.resolve_resource(parent).first() {
            self.subresource_hint(parent, subresource)
        } else if let elsewhere @ [_, ..] = &self.resolve_resource(word)[..] {
            format!("it is served as {}", list(elsewhere.iter().copied().map(in_full)))
        } else if let Some(near) = nearest(word, self.spellings.keys().map(String::as_str)) {
            format!("did you mean {near}?")
        } else {
            "write it as for kubectl, such as deployments.v1.apps, deploy or pods/exec".to_owned()
        };
        format!("{} resource {text:?}; {cause}", self.lacks())
    }

    fn lacks(&self) -> &'static str {
        match self.source {
            Source::Cluster => "the cluster serves no",
            Source::Embedded => "the embedded table has no",
        }
    }

    fn missing_subresource(&self, text: &str, selector: &KindSelector) -> Option<String> {
        if selector.subresource.is_empty() || selector.kind == "*" {
            return None;
        }
        let parents = self.resolve_kind(&KindSelector { subresource: String::new(), ..selector.clone() });
        let parent = parents.first()?;
        // `Deployment.apps` is kubectl's way to name a group, and a policy's way to name a subresource.
        Some(match self.resolve_resource(text).first().filter(|_| !text.contains('/')) {
            Some(meant) => format!("did you mean {}?", meant.selector()),
            None => self.subresource_hint(parent, &selector.subresource),
        })
    }

    fn subresource_hint(&self, parent: &Resource, typed: &str) -> String {
        let names: Vec<_> = self.subresources(parent).map(|it| it.subresource.as_str()).collect();
        match nearest(typed, names.iter().copied()) {
            Some(near) => format!("did you mean the subresource {near}?"),
            None if names.is_empty() => format!("{} has no subresources", parent.kind),
            None => format!("the subresources of {} are {}", parent.kind, names.join(", ")),
        }
    }

    fn served_elsewhere(&self, selector: &KindSelector) -> Option<String> {
        let anywhere = KindSelector { group: "*".to_owned(), version: "*".to_owned(), ..selector.clone() };
        let found = if selector.kind == "*" { Vec::new() } else { self.resolve_kind(&anywhere) };
        (!found.is_empty()).then(|| format!("it is served as {}", list(found.iter().map(|it| it.selector()))))
    }

    fn subresource_kind(&self, kind: &str) -> Option<String> {
        let of_kind =
            |it: &&Resource| it.kind == kind && it.parent_kind != kind && !it.parent_kind.is_empty();
        let found: Vec<_> = self.resources.iter().filter(of_kind).map(Resource::selector).collect();
        (!found.is_empty()).then(|| format!("a subresource is named by its parent, as in {}", list(found)))
    }

    /// A kind in another case, as a plural, slightly misspelt, or in the wrong position.
    fn other_spelling(&self, text: &str) -> Option<String> {
        let (_, last) = text.rsplit_once('/').unwrap_or(("", text));
        let words = || text.split('/').take_while(|part| *part != last).chain(last.split('.').take(1));
        let known = words().find_map(|word| match self.resolve_resource(word.trim())[..] {
            // A category such as `all` is no one kind.
            [first, ref rest @ ..] if rest.iter().all(|it| it.kind == first.kind) => {
                Some(first.kind.as_str())
            }
            _ => None,
        });
        let kinds = || self.kinds.keys().map(String::as_str).filter(|kind| !kind.is_empty());
        let kind = known
            .or_else(|| words().filter(|word| word.len() > 2).find_map(|word| nearest(word, kinds())))?;
        let is_misplaced = words().any(|word| word == kind);
        let in_full = self.find(&self.kinds, kind).next().filter(|_| is_misplaced).map(Resource::selector);
        Some(format!("did you mean {}?", in_full.as_deref().unwrap_or(kind)))
    }
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
