//! The demands of a set of policies, counted, so that adding or removing a policy costs only what
//! that policy touches.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use super::demand::{Demand, Lane, Lowered, Settings};
use super::labels::Filter;
use super::target::Target;
use crate::policy::Operations;

#[derive(Default)]
pub struct Merged {
    pub lanes: BTreeMap<Lane, Traffic>,
    changes: u64,
}

/// All that is asked of one lane.
#[derive(Default)]
pub struct Traffic {
    pub settings: Counter<Settings>,
    /// Counted only when paths list them.
    pub names: Counter<String>,
    pub targets: HashMap<Arc<Target>, Wanted>,
    /// Becomes a number that no lane has had, whenever this one's webhooks may differ.
    pub revision: u64,
}

/// All that is asked of one target.
#[derive(Default)]
pub struct Wanted {
    /// The operations, and whether they are written as `*`. A handful at most.
    unfiltered: Vec<((Operations, bool), u32)>,
    filtered: Counter<(Operations, Arc<Filter>)>,
}

pub struct Counter<T>(HashMap<T, u32>);

impl<T> Default for Counter<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Add,
    Remove,
}

impl Change {
    /// Applies itself to a count, and tells whether that came from or went to zero.
    fn apply(self, count: &mut u32) -> bool {
        *count = if self == Self::Add { *count + 1 } else { count.saturating_sub(1) };
        *count == u32::from(self == Self::Add)
    }
}

impl<T: Hash + Eq + Clone> Counter<T> {
    /// Tells whether the distinct items changed.
    fn count(&mut self, item: &T, change: Change) -> bool {
        let Some(count) = self.0.get_mut(item) else {
            return change == Change::Add && self.0.insert(item.clone(), 1).is_none();
        };
        change.apply(count) && self.0.remove(item).is_some()
    }

    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.0.keys()
    }
}

impl Wanted {
    /// The operations that are asked for whatever the labels, apart from any written as `*`.
    pub fn spelt_out(&self) -> Operations {
        self.unfiltered
            .iter()
            .filter(|((_, any), _)| !any)
            .fold(Operations::NONE, |all, ((it, _), _)| all | *it)
    }

    pub fn any_operation(&self) -> bool {
        self.unfiltered.iter().any(|((_, any), _)| *any)
    }

    pub fn unfiltered(&self) -> Operations {
        if self.any_operation() { Operations::ALL } else { self.spelt_out() }
    }

    pub fn filters(&self, operation: Operations) -> impl Iterator<Item = &Filter> {
        self.filtered
            .items()
            .filter(move |(operations, _)| operations.contains(operation))
            .map(|(_, it)| &**it)
    }

    /// Those with an operation that is not asked for anyway.
    pub fn filters_that_count(&self) -> impl Iterator<Item = &Filter> {
        let unfiltered = self.unfiltered();
        self.filtered
            .items()
            .filter(move |(operations, _)| !unfiltered.contains(*operations))
            .map(|(_, it)| &**it)
    }

    fn count(&mut self, demand: &Demand, change: Change) -> bool {
        if !demand.filter.accepts_all() {
            let changed = self.filtered.count(&(demand.operations, Arc::clone(&demand.filter)), change);
            return changed && !self.unfiltered().contains(demand.operations);
        }
        let key = (demand.operations, demand.any_operation);
        let known = self.unfiltered.iter().position(|(known, _)| *known == key);
        if known.is_some_and(|at| !change.apply(&mut self.unfiltered[at].1)) {
            return false;
        }
        let before = (self.spelt_out(), self.any_operation());
        match known {
            Some(at) => drop(self.unfiltered.swap_remove(at)),
            None => self.unfiltered.push((key, 1)),
        }
        before != (self.spelt_out(), self.any_operation())
    }

    fn is_empty(&self) -> bool {
        self.unfiltered.is_empty() && self.filtered.0.is_empty()
    }
}

impl Merged {
    /// Adds a policy, or removes one that was added. Tells whether the webhooks may differ now.
    pub fn count(&mut self, policy: &Lowered, change: Change, names_matter: bool) -> bool {
        let before = self.changes;
        for claim in &policy.claims {
            let traffic = match self.lanes.get_mut(&claim.lane) {
                Some(traffic) => traffic,
                None => self.lanes.entry(claim.lane.clone()).or_default(),
            };
            let mut changed = traffic.settings.count(&claim.settings, change);
            changed |= names_matter && traffic.names.count(&policy.path_name, change);
            for demand in &claim.demands {
                let wanted = match traffic.targets.get_mut(&demand.target) {
                    Some(wanted) => wanted,
                    None => traffic.targets.entry(Arc::clone(&demand.target)).or_default(),
                };
                changed |= wanted.count(demand, change);
                if wanted.is_empty() {
                    traffic.targets.remove(&demand.target);
                }
            }
            if changed {
                self.changes += 1;
                traffic.revision = self.changes;
            }
            if traffic.targets.is_empty() {
                self.lanes.remove(&claim.lane);
            }
        }
        self.changes != before
    }
}
