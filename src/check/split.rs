//! Divides a webhook's rules by the relief that each operation on each resource needs, such that every
//! request is still covered, and by one part only.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;

use super::remedy::Relief;
use super::table::Probe;
use crate::admission::Operation;
use crate::admission::rule::{Rule, Target, entry_covers};

/// What one operation on one resource needs.
pub struct Need<'a> {
    pub probe: &'a Probe,
    pub relief: Relief,
}

pub struct Split<'n> {
    pub parts: BTreeMap<Relief, Vec<RuleWithOperations>>,
    /// The needs that a wildcard covers. They stay in the unrelieved part, for a condition to exclude.
    pub under_wildcard: Vec<&'n Need<'n>>,
}

pub fn entry(probe: &Probe) -> String {
    Target::of(&probe.request).entry()
}

impl Need<'_> {
    /// The groups under which a rule can name the resource.
    fn groups(&self) -> impl Iterator<Item = &str> {
        let request = &self.probe.request;
        let others = request.equivalents.iter().map(|other| &other.resource);
        std::iter::once(&request.resource).chain(others).map(|resource| resource.group.as_str())
    }

    /// The group under which `rule` covers it, in whatever version.
    fn group_in(&self, rule: &Rule) -> Option<&str> {
        let target = Target::of(&self.probe.request);
        let fits = rule.has_operation(target.operation) && rule.has_scope(target.namespaced);
        self.groups().find(|group| fits && rule.has_resource(&Target { group, ..target }))
    }

    fn is_under_wildcard(&self, rule: &Rule) -> bool {
        let target = Target::of(&self.probe.request);
        let is_wild =
            |entry: &String| entry.contains('*') && entry_covers(entry, target.resource, target.subresource);
        self.group_in(rule).is_some()
            && (rule.groups.iter().any(|it| it == "*") || rule.resources.iter().any(is_wild))
    }
}

pub fn rules<'n>(rules: &[RuleWithOperations], needs: &'n [Need<'n>]) -> Split<'n> {
    let (under_wildcard, named): (Vec<&Need>, Vec<&Need>) =
        needs.iter().partition(|need| rules.iter().any(|rule| need.is_under_wildcard(&rule.into())));
    let mut parts: BTreeMap<Relief, Vec<RuleWithOperations>> = BTreeMap::new();
    for original in rules {
        let rule = Rule::from(original);
        let mut cells = Cells::default();
        let covered: Vec<&Need> =
            named.iter().copied().filter(|need| need.group_in(&rule).is_some()).collect();
        let kept = cells.divide(&rule, &covered);
        if !kept.is_empty() {
            let rest = RuleWithOperations { resources: Some(kept), ..original.clone() };
            parts.entry(Relief::default()).or_default().push(rest);
        }
        for need in under_wildcard.iter().filter(|need| need.relief.needs_own_webhook()) {
            if let Some(group) = need.group_in(&rule) {
                cells.add(&need.relief, group, entry(need.probe), need.probe.request.operation);
            }
        }
        for (relief, rule) in cells.into_rules(original) {
            parts.entry(relief).or_default().push(rule);
        }
    }
    Split { parts, under_wildcard }
}

/// The operations of one rule, by relief, resource and group.
#[derive(Default)]
struct Cells(BTreeMap<(Relief, String, String), BTreeSet<Operation>>);

impl Cells {
    fn add(&mut self, relief: &Relief, group: &str, entry: String, operation: Operation) {
        self.0.entry((relief.clone(), entry, group.into())).or_default().insert(operation);
    }

    /// Takes the rule's resources that have a need, and returns the others.
    fn divide(&mut self, rule: &Rule, needs: &[&Need]) -> Vec<String> {
        let mut by_entry: BTreeMap<String, Vec<&Need>> = BTreeMap::new();
        needs.iter().for_each(|need| by_entry.entry(entry(need.probe)).or_default().push(need));
        for (entry, needs) in &by_entry {
            for group in rule.groups {
                for operation in Operation::ALL.into_iter().filter(|&it| rule.has_operation(it)) {
                    let relief = relief_of(needs, group, operation).cloned().unwrap_or_default();
                    self.add(&relief, group, entry.clone(), operation);
                }
            }
        }
        rule.resources.iter().filter(|entry| !by_entry.contains_key(*entry)).cloned().collect()
    }

    /// As few rules as say the same.
    fn into_rules(self, original: &RuleWithOperations) -> impl Iterator<Item = (Relief, RuleWithOperations)> {
        let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for ((relief, entry, group), operations) in self.0 {
            groups.entry((relief, operations, entry)).or_default().push(group);
        }
        let mut entries: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for ((relief, operations, entry), groups) in groups {
            entries.entry((relief, operations, groups)).or_default().push(entry);
        }
        entries.into_iter().map(|((relief, operations, groups), entries)| {
            let operations = match operations.len() == Operation::ALL.len() {
                true => original.operations.clone(),
                false => Some(operations.iter().map(Operation::to_string).collect()),
            };
            let (api_groups, resources) = (Some(groups), Some(entries));
            (relief, RuleWithOperations { operations, api_groups, resources, ..original.clone() })
        })
    }
}

/// A rule is a product of lists, so it also names what cannot happen, such as CONNECT of pods or the pods
/// of `apps`. That goes along with its neighbours, rather than making a part of its own.
fn relief_of<'n>(needs: &[&'n Need], group: &str, operation: Operation) -> Option<&'n Relief> {
    let has_group = |need: &&&Need| need.groups().any(|it| it == group);
    let is_built_in = !group.contains('.') || group.ends_with(".k8s.io");
    let stands_in = is_built_in && !needs.iter().any(|need| has_group(&need));
    let mut needs = needs.iter().filter(|need| stands_in || has_group(need));
    let need = needs.find(|Need { probe, .. }| {
        probe.request.operation == operation || !probe.possible.contains(&operation)
    });
    need.map(|need| &need.relief)
}
