//! Label selectors as sets, so that they can be intersected, subtracted and widened.
//!
//! A selector allows each key a set of values, one of which is "absent". It is a box with one side
//! for each key: the intersection of two is a box, and the difference is several.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::admission::names::NAMESPACE_NAME_LABEL;
use crate::admission::selector::{self, Labels, requirement};

/// The values that one key may have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Values {
    absent: bool,
    /// Whether `listed` are the values that it may not have.
    all_but: bool,
    listed: BTreeSet<String>,
}

impl Values {
    fn complement(mut self) -> Self {
        (self.absent, self.all_but) = (!self.absent, !self.all_but);
        self
    }

    fn unite(&mut self, other: &Self) {
        self.absent |= other.absent;
        match (self.all_but, other.all_but) {
            (false, false) => self.listed.extend(other.listed.iter().cloned()),
            (true, true) => self.listed.retain(|value| other.listed.contains(value)),
            (true, false) => other.listed.iter().for_each(|value| drop(self.listed.take(value))),
            (false, true) => {
                self.listed = other.listed.difference(&self.listed).cloned().collect();
                self.all_but = true;
            }
        }
    }

    fn intersection(&self, other: &Self) -> Self {
        let (mine, theirs) = (&self.listed, &other.listed);
        let listed = match (self.all_but, other.all_but) {
            (false, false) => mine & theirs,
            (false, true) => mine - theirs,
            (true, false) => theirs - mine,
            (true, true) => mine | theirs,
        };
        Self { absent: self.absent && other.absent, all_but: self.all_but && other.all_but, listed }
    }

    fn is_within(&self, other: &Self) -> bool {
        (other.absent || !self.absent)
            && match (self.all_but, other.all_but) {
                (false, false) => self.listed.is_subset(&other.listed),
                (false, true) => self.listed.is_disjoint(&other.listed),
                (true, false) => false,
                (true, true) => other.listed.is_subset(&self.listed),
            }
    }

    fn allows(&self, value: Option<&str>) -> bool {
        value.map_or(self.absent, |value| self.listed.contains(value) != self.all_but)
    }

    fn is_none(&self) -> bool {
        !self.absent && !self.all_but && self.listed.is_empty()
    }

    fn is_any(&self) -> bool {
        self.absent && self.all_but && self.listed.is_empty()
    }

    /// "Absent, or one of these" is the one set that ANDed terms cannot say.
    fn needs_two_selectors(&self) -> bool {
        self.absent && !self.all_but && !self.listed.is_empty()
    }

    /// The same set in parts that one selector each can say.
    fn sayable_parts(self) -> Vec<Self> {
        if self.needs_two_selectors() {
            let only_absent = Self { absent: true, all_but: false, listed: BTreeSet::new() };
            vec![only_absent, Self { absent: false, ..self }]
        } else if self.is_none() {
            Vec::new()
        } else {
            vec![self]
        }
    }
}

/// A selector that something satisfies. The default accepts everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(BTreeMap<String, Values>);

impl Selector {
    /// `None` if nothing satisfies the selector, which must be valid.
    pub fn of(selector: &LabelSelector) -> Option<Self> {
        selector::terms(selector)
            .try_fold(Self::default(), |all, term| all.with(term.key, term.operator, term.values))
    }

    /// This selector and one more term.
    pub fn with(self, key: &str, operator: &str, values: &[String]) -> Option<Self> {
        let listed = values.iter().cloned().collect();
        let (absent, all_but) =
            (matches!(operator, "NotIn" | "DoesNotExist"), matches!(operator, "NotIn" | "Exists"));
        self.restricted(key, Values { absent, all_but, listed })
    }

    fn restricted(mut self, key: &str, mut values: Values) -> Option<Self> {
        if let Some(known) = self.0.get(key) {
            values = values.intersection(known);
        }
        if values.is_none() {
            return None;
        }
        if !values.is_any() {
            self.0.insert(key.to_owned(), values);
        }
        Some(self)
    }

    pub fn accepts_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn accepts(&self, labels: &(impl Labels + ?Sized)) -> bool {
        self.0.iter().all(|(key, values)| values.allows(labels.label(key)))
    }

    /// Whether a namespace of this name can satisfy it, whatever its other labels.
    pub fn allows_name(&self, namespace: &str) -> bool {
        self.0.get(NAMESPACE_NAME_LABEL).is_none_or(|values| values.allows(Some(namespace)))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Each key with a description of its values that can be compared and hashed.
    pub fn sides(&self) -> impl Iterator<Item = (&str, Side<'_>)> {
        self.0.iter().map(|(key, values)| (key.as_str(), Side(values)))
    }

    pub fn and(&self, other: &Self) -> Option<Self> {
        other.0.iter().try_fold(self.clone(), |both, (key, values)| both.restricted(key, values.clone()))
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.0
            .iter()
            .all(|(key, mine)| other.0.get(key).is_none_or(|theirs| !mine.intersection(theirs).is_none()))
    }

    pub fn is_within(&self, other: &Self) -> bool {
        other.0.iter().all(|(key, theirs)| self.0.get(key).is_some_and(|mine| mine.is_within(theirs)))
    }

    /// Disjoint selectors that together accept what this does and `other` does not.
    pub fn minus(&self, other: &Self) -> Vec<Self> {
        if !self.meets(other) {
            return vec![self.clone()];
        }
        let (mut parts, mut inside) = (Vec::new(), Some(self.clone()));
        for (key, values) in &other.0 {
            let Some(so_far) = inside else { break };
            let outside = values.clone().complement().sayable_parts();
            parts.extend(outside.into_iter().filter_map(|values| so_far.clone().restricted(key, values)));
            inside = so_far.restricted(key, values.clone());
        }
        parts
    }

    /// The narrowest selector that accepts all that these do. Their order does not matter.
    pub fn hull<'a>(selectors: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut selectors = selectors.into_iter();
        let mut hull = selectors.next().cloned().unwrap_or_default();
        for other in selectors {
            hull.0.retain(|key, values| other.0.get(key).map(|theirs| values.unite(theirs)).is_some());
        }
        hull.0.retain(|_, values| !values.is_any() && !values.needs_two_selectors());
        hull
    }

    /// Only the term on a namespace's name, which unlike its labels never changes.
    pub fn name_only(&self) -> Self {
        Self(
            self.0
                .get_key_value(NAMESPACE_NAME_LABEL)
                .map(|(k, v)| (k.clone(), v.clone()))
                .into_iter()
                .collect(),
        )
    }

    /// Without mention of the namespaces that `required` rules out anyway; `None` if there is none.
    pub fn without_names_outside(&self, required: &Self) -> Option<Self> {
        let names = self.0.get(NAMESPACE_NAME_LABEL)?;
        if names.listed.iter().all(|name| required.allows_name(name)) {
            return None;
        }
        let mut shorter = self.clone();
        shorter.0.get_mut(NAMESPACE_NAME_LABEL)?.listed.retain(|name| required.allows_name(name));
        shorter.0.retain(|_, values| !values.is_any());
        Some(shorter)
    }

    pub fn requirements(&self) -> Vec<LabelSelectorRequirement> {
        let mut terms = Vec::new();
        for (key, Values { absent, all_but, listed }) in &self.0 {
            if absent != all_but {
                terms.push(requirement::<&str>(key, if *absent { "DoesNotExist" } else { "Exists" }, []));
            }
            if !listed.is_empty() {
                terms.push(requirement(key, if *all_but { "NotIn" } else { "In" }, listed));
            }
        }
        terms
    }

    /// How many keys and values it lists.
    fn size(&self) -> usize {
        self.0.values().map(|values| 1 + values.listed.len()).sum()
    }
}

/// The values that a selector allows one key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Side<'a>(&'a Values);

impl<'a> Side<'a> {
    pub fn requires_key(self) -> bool {
        !self.0.absent
    }

    pub fn listed(self) -> impl Iterator<Item = &'a str> {
        self.0.listed.iter().map(String::as_str)
    }
}

/// What the labels of a request's namespace and object must be.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Filter {
    pub namespace: Selector,
    pub object: Selector,
}

impl Filter {
    pub fn terms(&self) -> usize {
        self.namespace.0.len() + self.object.0.len()
    }

    pub fn size(&self) -> usize {
        self.namespace.size() + self.object.size()
    }

    pub fn accepts_all(&self) -> bool {
        self.namespace.accepts_all() && self.object.accepts_all()
    }

    pub fn and(&self, other: &Self) -> Option<Self> {
        Some(Self {
            namespace: self.namespace.and(&other.namespace)?,
            object: self.object.and(&other.object)?,
        })
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.namespace.is_within(&other.namespace) && self.object.is_within(&other.object)
    }

    pub fn minus(&self, other: &Self) -> Vec<Self> {
        let Some(both) = self.and(other) else { return vec![self.clone()] };
        let elsewhere = self.namespace.minus(&other.namespace).into_iter();
        let other_objects = self.object.minus(&other.object).into_iter();
        elsewhere
            .map(|namespace| Self { namespace, object: self.object.clone() })
            .chain(other_objects.map(|object| Self { namespace: both.namespace.clone(), object }))
            .collect()
    }

    pub fn hull(filters: &[&Self]) -> Self {
        Self {
            namespace: Selector::hull(filters.iter().map(|filter| &filter.namespace)),
            object: Selector::hull(filters.iter().map(|filter| &filter.object)),
        }
    }

    pub fn on_namespace(namespace: Selector) -> Self {
        Self { namespace, object: Selector::default() }
    }

    pub fn on_object(object: Selector) -> Self {
        Self { namespace: Selector::default(), object }
    }
}
