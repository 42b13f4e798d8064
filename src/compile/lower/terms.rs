//! A classic block's terms as a filter.
//!
//! For a match the filter may accept more than the block does; for an exclusion it may accept less.
//! Either way no request is lost.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::in_namespaces;
use crate::admission::{names, selector};
use crate::compile::demand::Stage;
use crate::compile::labels::{Filter, Selector};
use crate::compile::target::Place;
use crate::glob;
use crate::policy::filter::Block;

const NO_LABELS: &[(&str, &str)] = &[];

/// Whether the block tests anything that a filter could say.
pub fn has_filter(block: &Block) -> bool {
    !block.namespaces.is_empty()
        || !block.names.is_empty()
        || block.selector.is_some()
        || block.namespace_selector.is_some()
}

/// How many values the block's filter would list.
pub fn size(block: &Block) -> usize {
    let selectors = [&block.selector, &block.namespace_selector].into_iter().flatten();
    let in_selectors: usize =
        selectors.flat_map(|it| selector::terms(it)).map(|term| 1 + term.values.len()).sum();
    1 + block.namespaces.len() + block.names.len() + in_selectors
}

/// A filter that accepts all that the block matches; `None` if it matches nothing there.
pub fn at_least(block: &Block, place: Place, stage: Stage, generates: bool) -> Option<Filter> {
    let namespace = match place {
        Place::Namespaced => {
            names_at_least(&block.namespaces)?.and(&labels_at_least(&block.namespace_selector)?)?
        }
        // Kyverno's releases disagree on whether this matches, and users expect it to generate.
        Place::Namespace if block.namespace_selector.is_some() && !generates => return None,
        // While a Namespace is being mutated, its name label may still be missing.
        Place::Namespace if stage == Stage::Mutating => Selector::default(),
        Place::Namespace => names_at_least(&block.namespaces)?.and(&names_at_least(&block.names)?)?,
        Place::Cluster => {
            let in_none =
                block.namespaces.is_empty() || block.namespaces.iter().any(|it| glob::matches(it, ""));
            let unlabelled = labels_at_least(&block.namespace_selector)?.accepts(NO_LABELS);
            (in_none && unlabelled).then(Selector::default)?
        }
    };
    Some(Filter { namespace, object: labels_at_least(&block.selector)? })
}

/// A filter that accepts only what the block matches; `None` if no filter does.
pub fn at_most(block: &Block, place: Place, stage: Stage) -> Option<Filter> {
    if block.incomplete || block.is_empty() || block.tests_annotations() || block.tests_user() {
        return None;
    }
    let namespace = match place {
        Place::Namespaced if block.names.is_empty() => {
            names_at_most(&block.namespaces)?.and(&labels_exactly(&block.namespace_selector)?)?
        }
        _ if block.namespace_selector.is_some() => return None,
        Place::Namespace if stage == Stage::Validating => {
            names_at_most(&block.namespaces)?.and(&names_at_most(&block.names)?)?
        }
        _ => (block.names.is_empty() && block.namespaces.is_empty()).then(Selector::default)?,
    };
    Some(Filter { namespace, object: labels_exactly(&block.selector)? })
}

fn names_at_least(listed: &[String]) -> Option<Selector> {
    if listed.is_empty() || !listed.iter().all(|name| names::is_dns_label(name)) {
        return Some(Selector::default());
    }
    in_namespaces(listed)
}

fn names_at_most(listed: &[String]) -> Option<Selector> {
    if listed.is_empty() || listed.iter().any(|name| name == "*") {
        return Some(Selector::default());
    }
    in_namespaces(&listed.iter().filter(|name| names::is_dns_label(name)).cloned().collect::<Vec<_>>())
}

fn labels_at_least(written: &Option<Box<LabelSelector>>) -> Option<Selector> {
    let mut terms = written.iter().flat_map(|written| selector::terms(written));
    terms.try_fold(Selector::default(), |all, term| match () {
        () if glob::is_pattern(term.key) => Some(all),
        // The engine lets a wildcard key's match overwrite the value wanted of a literal one.
        () if term.values.iter().any(|value| glob::is_pattern(value))
            || is_overwritable(written, term.key) =>
        {
            all.with(term.key, "Exists", &[])
        }
        () => all.with(term.key, term.operator, term.values),
    })
}

fn is_overwritable(written: &Option<Box<LabelSelector>>, key: &str) -> bool {
    let labels = written.as_ref().and_then(|written| written.match_labels.as_ref());
    labels.is_some_and(|labels| {
        labels.contains_key(key)
            && labels.keys().any(|other| glob::is_pattern(other) && glob::matches(other, key))
    })
}

fn labels_exactly(written: &Option<Box<LabelSelector>>) -> Option<Selector> {
    match written {
        None => Some(Selector::default()),
        // A selector with wildcards is the only invalid one that is kept.
        Some(written) => selector::validate(written).ok().and_then(|()| Selector::of(written)),
    }
}
