//! kubectl's syntax for resources: `name[[.version].group][/subresource]`, in any case.
//!
//! The name is a plural, a singular, a kind, a short name or a category, and the group may be cut short.

use super::selector::MAX_LENGTH;
use super::{Catalog, Resource};
use crate::glob;

/// Every word that kubectl takes for `resource`, in lower case.
pub(super) fn words(resource: &Resource) -> Vec<String> {
    if resource.is_subresource() {
        return Vec::new();
    }
    let names = [&resource.resource, &resource.singular, &resource.kind].into_iter();
    let all = names.chain(&resource.short_names).chain(&resource.categories);
    let mut words: Vec<_> = all.filter(|word| !word.is_empty()).map(|word| word.to_lowercase()).collect();
    words.sort();
    words.dedup();
    words
}

impl Catalog {
    /// Every resource that a spelling of kubectl's could mean. The first is the one that kubectl takes.
    pub fn resolve_resource(&self, text: &str) -> Vec<&Resource> {
        if text.len() > MAX_LENGTH {
            return Vec::new();
        }
        let text = text.to_lowercase();
        let Some((parent, subresource)) = text.split_once('/') else {
            return self.top_level(&text);
        };
        let parents = self.top_level(parent).into_iter();
        parents
            .flat_map(|it| self.subresources(it))
            .filter(|it| glob::matches(subresource, &it.subresource))
            .collect()
    }

    pub(super) fn subresources<'a>(&'a self, parent: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        self.find(&self.plurals, &parent.resource)
            .filter(|it| it.is_subresource() && it.group == parent.group && it.version == parent.version)
    }

    fn top_level(&self, text: &str) -> Vec<&Resource> {
        let (word, qualifier) = text.split_once('.').unwrap_or((text, ""));
        let ranked: Vec<_> = self
            .find(&self.spellings, word)
            .filter_map(|it| Some(((qualifier_rank(it, qualifier)?, word_rank(it, word)), it)))
            .collect();
        let best = ranked.iter().map(|(rank, _)| *rank).min();
        ranked.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, resource)| resource).collect()
    }
}

/// A resource's own name beats another's short name, and that beats a category.
fn word_rank(resource: &Resource, word: &str) -> u8 {
    let is_word = |name: &String| name.eq_ignore_ascii_case(word);
    if [&resource.resource, &resource.singular, &resource.kind].into_iter().any(is_word) {
        0
    } else if resource.short_names.iter().any(is_word) {
        1
    } else {
        2
    }
}

/// A version with its group beats a whole group, and that beats the start of one.
fn qualifier_rank(resource: &Resource, qualifier: &str) -> Option<u8> {
    let (version, group) = qualifier.split_once('.').unwrap_or((qualifier, ""));
    if qualifier.is_empty() || (resource.version == version && resource.group == group) {
        Some(0)
    } else if resource.group == qualifier {
        Some(1)
    } else {
        resource.group.starts_with(qualifier).then_some(2)
    }
}
