//! Turns the filters that policies ask for into filters of which a request passes at most one.
//!
//! A request has one namespace, so namespace selectors can be made disjoint. Object selectors
//! cannot: on UPDATE the old object may pass one and the new object another. So a *region* is cut
//! along namespaces only, and each of its cells has the one object selector that covers all who
//! meet there. Whatever would take too many cells is widened, which only routes more.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ptr;
use std::rc::Rc;

use foldhash::HashMap;

use super::labels::{Filter, Selector};
use super::target::{Class, Target};
use crate::admission::names::NAMESPACE_NAME_LABEL;
use crate::policy::cel::Scope;

/// For one resource and operation: how many filters are cut against each other, into how many cells.
const MAX_FILTERS: usize = 32;
const MAX_CELLS: usize = 12;
const MAX_COMPARISONS: usize = 1_000_000;

/// Cells with disjoint namespace selectors.
pub type Region = Rc<[Rc<Filter>]>;

/// Remembers regions, because a rule asks the same of several resources and operations.
#[derive(Default)]
pub struct Regions(HashMap<Vec<*const Filter>, Region>);

/// The targets of one class, and the filters on any of them.
struct Member<'a> {
    class: Class<'a>,
    targets: Vec<&'a Target>,
    filters: Vec<&'a Filter>,
    region: Region,
}

impl Member<'_> {
    fn covers(&self, other: &Self) -> bool {
        other.targets.iter().all(|theirs| self.targets.iter().any(|mine| mine.covers(theirs)))
    }

    fn is_unfiltered(&self) -> bool {
        matches!(&*self.region, [cell] if cell.accepts_all())
    }
}

impl Regions {
    /// For one operation, the cells in which each target is to be routed. The filters must outlive `self`.
    pub fn assign<'a>(&mut self, wanted: Vec<(&'a Target, Vec<&'a Filter>)>) -> Vec<(&'a Target, Region)> {
        let mut classes: BTreeMap<Class<'_>, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for (target, mut filters) in wanted {
            let (targets, all) = classes.entry(target.class()).or_default();
            targets.push(target);
            all.append(&mut filters);
        }
        let mut members: Vec<_> = (classes.into_iter())
            .map(|(class, (targets, filters))| {
                let filters = distinct(filters);
                Member { region: self.of(&filters), class, targets, filters }
            })
            .collect();
        for in_scope in members.chunk_by_mut(|left, right| left.class.scope == right.class.scope) {
            separate(in_scope);
        }
        members
            .iter()
            .flat_map(|it| it.targets.iter().map(|target| (*target, Rc::clone(&it.region))))
            .collect()
    }

    fn of(&mut self, filters: &[&Filter]) -> Region {
        let key = filters.iter().map(|filter| ptr::from_ref(*filter)).collect();
        Rc::clone(self.0.entry(key).or_insert_with(|| shared(region(filters))))
    }
}

/// Thousands of demands may share one filter, which may list thousands of namespaces.
fn distinct(mut filters: Vec<&Filter>) -> Vec<&Filter> {
    filters.sort_unstable_by_key(|filter| ptr::from_ref(*filter));
    filters.dedup_by_key(|filter| ptr::from_ref(*filter));
    filters
}

fn shared(cells: Vec<Filter>) -> Region {
    cells.into_iter().map(Rc::new).collect()
}

/// A rule cannot say "all but Secrets", so a resource gives up the cells in which a wildcard
/// already routes it.
fn separate(members: &mut [Member<'_>]) {
    let wildcards: Vec<_> =
        (0..members.len()).filter(|&at| members[at].targets.iter().any(|it| it.is_wildcard())).collect();
    if wildcards.len() * members.len() > MAX_COMPARISONS {
        return unite(members, |_| true);
    }
    let mut above: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    let mut overlapping = vec![false; members.len()];
    let mut is_tangled = false;
    for &wide in &wildcards {
        for at in
            (0..members.len()).filter(|&at| at != wide && members[at].class.overlaps(&members[wide].class))
        {
            let (wildcard, other) = (&members[wide], &members[at]);
            (overlapping[wide], overlapping[at]) = (true, true);
            if wildcard.covers(other) {
                above.entry(at).or_default().push(wide);
            } else {
                // Two that merely cross are routed once only if they are in the same webhooks.
                is_tangled |= !(other.covers(wildcard) || wildcard.is_unfiltered() && other.is_unfiltered());
            }
        }
    }
    if is_tangled || subtract(members, &above).is_none() {
        unite(members, |at| overlapping[at]);
    }
}

fn subtract(members: &mut [Member<'_>], above: &BTreeMap<usize, Vec<usize>>) -> Option<()> {
    let mut rests = Vec::new();
    for (&at, wildcards) in above {
        let mut rest: Vec<_> = members[at].region.iter().map(|cell| Filter::clone(cell)).collect();
        for taken in wildcards.iter().flat_map(|&wide| members[wide].region.iter()) {
            rest = rest.iter().flat_map(|cell| outside(cell, &taken.namespace)).collect();
            (rest.len() <= MAX_CELLS).then_some(())?;
        }
        rests.push((at, rest));
    }
    let asked: Vec<_> = above.keys().map(|&at| Rc::clone(&members[at].region)).collect();
    for (at, rest) in rests {
        members[at].region = shared(rest);
    }
    // What a wildcard takes over, it must take for all objects that the resource asked for.
    for (asked, wildcards) in asked.iter().zip(above.values()) {
        for &wide in wildcards {
            let widen = |cell: &Rc<Filter>| {
                let meeting = asked
                    .iter()
                    .filter(|it| !cell.object.accepts_all() && it.namespace.meets(&cell.namespace));
                let object = Selector::hull(meeting.map(|it| &it.object).chain([&cell.object]));
                if object == cell.object {
                    Rc::clone(cell)
                } else {
                    Rc::new(Filter { namespace: cell.namespace.clone(), object })
                }
            };
            members[wide].region = members[wide].region.iter().map(widen).collect();
        }
    }
    Some(())
}

/// Gives the chosen members one region, and so the same webhooks.
fn unite(members: &mut [Member<'_>], is_chosen: impl Fn(usize) -> bool) {
    let chosen: Vec<_> = (0..members.len()).filter(|&at| is_chosen(at)).collect();
    let filters = distinct(chosen.iter().flat_map(|&at| members[at].filters.iter().copied()).collect());
    let united = match members.first().map(|it| it.class.scope) {
        Some(Scope::Namespaced) => region(&filters),
        // A cluster-scoped object passes every namespace selector, so there can be only one cell.
        _ => vec![Filter::on_object(Selector::hull(filters.iter().map(|it| &it.object)))],
    };
    let united = shared(united);
    chosen.into_iter().for_each(|at| members[at].region = Rc::clone(&united));
}

fn outside(cell: &Filter, taken: &Selector) -> Vec<Filter> {
    let parts = cell.namespace.minus(taken).into_iter();
    parts.map(|namespace| Filter { namespace, object: cell.object.clone() }).collect()
}

/// Cells that together accept all that the filters do, as narrowly as the limits allow.
fn region(filters: &[&Filter]) -> Vec<Filter> {
    if filters.iter().any(|filter| filter.accepts_all()) {
        return vec![Filter::default()];
    }
    cut(join_names(filters))
        .or_else(|| cut(hulls(filters, |it| (keys(&it.namespace), keys(&it.object)))))
        .or_else(|| cut(hulls(filters, |it| keys(&it.namespace))))
        .unwrap_or_else(|| vec![Filter::hull(filters)])
}

pub fn keys(selector: &Selector) -> Vec<&str> {
    selector.keys().collect()
}

/// Joins the filters that differ only in the namespaces that they name, which loses nothing.
fn join_names(filters: &[&Filter]) -> Vec<Filter> {
    hulls(filters, |it| {
        (it.namespace.sides().filter(|(key, _)| *key != NAMESPACE_NAME_LABEL).collect::<Vec<_>>(), &it.object)
    })
}

fn hulls<'a, K: Hash + Eq>(filters: &[&'a Filter], key: impl Fn(&'a Filter) -> K) -> Vec<Filter> {
    let mut groups: HashMap<K, Vec<&Filter>> = HashMap::default();
    for filter in filters {
        groups.entry(key(filter)).or_default().push(filter);
    }
    groups.values().map(|group| Filter::hull(group)).collect()
}

fn cut(mut filters: Vec<Filter>) -> Option<Vec<Filter>> {
    (filters.len() <= MAX_FILTERS).then_some(())?;
    // The widest go first and stay whole. The order is total, so that the input's does not matter.
    let terms = |it: &Filter| (it.object.keys().count(), it.namespace.keys().count());
    filters.sort_by(|left, right| (terms(left), left).cmp(&(terms(right), right)));
    filters.dedup();
    let mut cells: Vec<Filter> = Vec::new();
    for new in filters.iter().filter(|it| !filters.iter().any(|other| other != *it && it.is_within(other))) {
        let (mut rest, mut next) = (vec![new.clone()], Vec::new());
        for cell in cells {
            rest = rest.iter().flat_map(|part| outside(part, &cell.namespace)).collect();
            (rest.len() <= MAX_FILTERS).then_some(())?;
            let shared = (!new.object.is_within(&cell.object)).then(|| cell.namespace.and(&new.namespace));
            match shared.flatten() {
                Some(namespace) => {
                    next.extend(outside(&cell, &new.namespace));
                    next.push(Filter { namespace, object: Selector::hull([&cell.object, &new.object]) });
                }
                None => next.push(cell),
            }
        }
        next.append(&mut rest);
        cells = join_names(&next.iter().collect::<Vec<_>>());
        (cells.len() <= MAX_CELLS).then_some(())?;
        cells.sort();
    }
    Some(cells)
}
