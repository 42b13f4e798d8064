//! Writes targets and their operations as a webhook's rules.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;

use super::target::Target;
use crate::policy::Operations;
use crate::policy::cel::Scope;

const MAX_COMPARISONS: usize = 1_000_000;

/// What one webhook is to receive.
#[derive(Default)]
pub struct Entries<'a> {
    spelt_out: BTreeMap<&'a Target, Operations>,
    any_operation: BTreeSet<&'a Target>,
}

impl<'a> Entries<'a> {
    pub fn add(&mut self, target: &'a Target, operations: Operations) {
        let known = self.spelt_out.entry(target).or_default();
        *known = *known | operations;
    }

    pub fn add_for_any_operation(&mut self, target: &'a Target) {
        self.any_operation.insert(target);
    }

    pub fn first(&self) -> Option<&'a Target> {
        self.spelt_out.keys().next().copied()
    }

    /// Drops what a wildcard covers.
    pub fn prune(&mut self) {
        let is_wide = |it: &Target| it.is_wildcard() || it.version == "*";
        let wide: Vec<_> =
            self.spelt_out.iter().filter(|(it, _)| is_wide(it)).map(|(it, ops)| (*it, *ops)).collect();
        if wide.len() * self.spelt_out.len() > MAX_COMPARISONS {
            return;
        }
        for (target, operations) in &mut self.spelt_out {
            let covering = wide.iter().filter(|(other, _)| other != target && other.covers(target));
            *operations = covering.fold(*operations, |left, (_, covered)| left - *covered);
        }
    }

    /// Sorted, with one rule for each group, version, scope and set of operations.
    pub fn rules(&self) -> Vec<RuleWithOperations> {
        let spelt_out =
            self.spelt_out.iter().filter(|(_, it)| !it.is_empty()).map(|(target, it)| (*target, Some(*it)));
        let mut scopes = BTreeMap::new();
        for (target, operations) in spelt_out.chain(self.any_operation.iter().map(|target| (*target, None))) {
            let key =
                (&target.group, &target.version, target.entry(), target.has_wildcard_entry(), operations);
            scopes.entry(key).and_modify(|both| *both = Scope::Any).or_insert(target.scope);
        }
        let mut grouped: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for ((group, version, entry, is_wildcard, operations), scope) in scopes {
            // The API server refuses a rule that lists a wildcard and then something that it covers.
            let alone = is_wildcard.then(|| entry.clone());
            grouped.entry((group, version, alone, operations, scope)).or_default().push(entry);
        }
        let rule = |((group, version, _, operations, scope), resources): (
            (&String, &String, _, Option<Operations>, Scope),
            _,
        )| {
            RuleWithOperations {
                api_groups: Some(vec![group.clone()]),
                api_versions: Some(vec![version.clone()]),
                operations: Some(
                    operations.map_or(vec!["*".to_owned()], |it| it.names().map(str::to_owned).collect()),
                ),
                resources: Some(resources),
                scope: Some(scope.as_str().to_owned()),
            }
        };
        grouped.into_iter().map(rule).collect()
    }
}
