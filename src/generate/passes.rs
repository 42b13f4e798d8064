//! The changes that concern many triggers at once: to a policy, or to a source.
//!
//! A pass first tends what a rule has generated, trigger by trigger. Then it walks the objects that could
//! be triggers and have nothing yet.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::causes::Part;
use super::decide::{Occasion, Task};
use super::ownership::{Generated, search_labels};
use super::plan::{Action, Failure, Instance, Outcome, RuleResult, Step, Verb, meta, same_place};
use super::planner::{Queue, Stage};
use super::policy::{Moment, Policy, Rule};
use super::reads::{Kind, Query, Search};
use super::snapshot::list_key;
use super::trigger::Trigger;
use crate::diagnostic::ObjectRef;

/// An object that may be a source.
#[derive(Clone, Copy)]
pub struct Changed<'a> {
    /// As it is and as it was, as far as they are known.
    pub versions: &'a [&'a Value],
    /// The same object as a trigger, if it has been planned as one.
    pub handled: Option<&'a Trigger>,
}

/// One rule's objects by their trigger.
type Groups = BTreeMap<String, Vec<Generated>>;

/// One rule's part of a pass.
struct Pass<'p> {
    part: Part,
    policy: &'p Arc<Policy>,
    rule: usize,
    retargeted: bool,
    /// A trigger that is left out.
    handled: Option<&'p Instance>,
}

fn key_of(trigger: &Instance) -> String {
    let ObjectRef { kind, namespace, name, .. } = &trigger.object;
    if trigger.uid.is_empty() { format!("{kind}/{namespace}/{name}") } else { trigger.uid.clone() }
}

/// The step for objects of one trigger whose rule is gone. A clone always stays.
pub fn removal(policy: &ObjectRef, objects: &[Generated], goes: impl Fn(&Generated) -> bool) -> Step {
    let verb = |one: &Generated| {
        if one.source.is_none() && !one.terminating && goes(one) { Verb::Delete } else { Verb::Keep }
    };
    let (rule, trigger) =
        objects.first().map(|one| (one.owner.rule.clone(), one.trigger.clone())).unwrap_or_default();
    let message = "the policy or the rule is gone".into();
    Step {
        result: RuleResult {
            policy: policy.clone(),
            rule,
            trigger,
            outcome: Outcome::Pass,
            message,
            ..RuleResult::default()
        },
        actions: objects.iter().map(|one| Action::on(verb(one), one)).collect(),
        diagnostics: Vec::new(),
    }
}

impl Queue<'_, '_> {
    pub fn add_policy(&mut self, old: Option<&Arc<Policy>>, new: Option<&Arc<Policy>>) {
        // A policy that was deleted and has been made again has only changed.
        let successor = old.and_then(|old| {
            let succeeds = |other: &&Arc<Policy>| {
                other.has_the_name_of(old)
                    && other.uid != old.uid
                    && !other.uid.is_empty()
                    && !old.uid.is_empty()
            };
            self.planner.policies.iter().find(succeeds)
        });
        let new = new.or(successor);
        let Some(named) = new.or(old) else { return };
        let rules = || old.iter().chain(&new).flat_map(|policy| &policy.rules);
        if old.is_some() && rules().next().is_none() {
            return;
        }
        // Without the old policy, nobody knows which kinds it used to generate.
        let kinds = rules().map(|rule| rule.target_kinds(self.session.catalog)).collect::<Option<Vec<_>>>();
        let kinds = kinds.filter(|_| old.is_some()).map(|kinds| kinds.concat());
        let last = Part::Policy.stage(&named.reference, [usize::MAX, 0, 0]);
        let mut by_rule = match self.owned_by(named, "", kinds) {
            Ok(by_rule) => by_rule,
            Err(failure) => return self.fail(&last, &named.reference, "", failure),
        };
        for (policy, (index, rule)) in
            new.iter().flat_map(|policy| policy.rules.iter().enumerate().map(move |rule| (policy, rule)))
        {
            let groups = by_rule.remove(&rule.name).unwrap_or_default();
            if let Some(fault) = &rule.fault {
                self.fail(
                    &Part::Policy.stage(&policy.reference, [index, 0, 0]),
                    &policy.reference,
                    &rule.name,
                    fault.clone(),
                );
                continue;
            }
            let retargeted =
                old.and_then(|old| old.rule(&rule.name)).is_some_and(|before| before.aim != rule.aim);
            let pass = Pass { part: Part::Policy, policy, rule: index, retargeted, handled: None };
            let tended = self.tend(&pass, groups, |_| true);
            self.walk(&pass, &tended);
        }
        for (rule, groups) in by_rule {
            let before = old.and_then(|old| old.rule(&rule)).map(Rule::takes_its_objects);
            for (key, objects) in groups {
                let step =
                    removal(&named.reference, &objects, |one| before.or(one.goes_with_policy) == Some(true));
                self.add(&last, format!("{rule}\0{key}"), step);
            }
        }
    }

    pub fn add_source(&mut self, Changed { versions, handled }: Changed) {
        let Some(source) = versions.first().map(|object| Instance::of(object)) else { return };
        for policy in self.planner.generating() {
            let bound = &policy.reference.namespace;
            if !bound.is_empty() && *bound != source.object.namespace {
                continue;
            }
            for (index, rule) in policy
                .rules
                .iter()
                .enumerate()
                .filter(|(_, rule)| rule.synchronize && !rule.sources.is_empty())
            {
                let mut patterns = rule.sources(self.session.catalog);
                patterns.retain(|pattern| pattern.has_place_for(&source.object));
                let stage = Part::Source.stage(&policy.reference, [index, usize::MAX, 0]);
                if patterns.is_empty() && rule.sources.iter().all(|pattern| pattern.kind.is_some())
                    || !self.wants(&stage)
                {
                    continue;
                }
                // Where the trigger decides on the source's namespace, only a clone can show a connection.
                patterns.retain(|pattern| pattern.namespace.is_some() || !bound.is_empty());
                let concerns_all =
                    patterns.iter().any(|pattern| versions.iter().any(|object| pattern.selects(object)));
                let kinds = rule.target_kinds(self.session.catalog);
                let kinds = if concerns_all { kinds } else { Some(vec![Kind::of(&source.object)]) };
                let found = self.owned_by(policy, &rule.name, kinds).and_then(|mut by_rule| {
                    let exists = concerns_all && self.session.get(&source.object)?.is_some();
                    Ok((by_rule.remove(&rule.name).unwrap_or_default(), exists))
                });
                let (groups, exists) = match found {
                    Ok(found) => found,
                    Err(failure) => {
                        self.fail(&stage, &policy.reference, &rule.name, failure);
                        continue;
                    }
                };
                let is_its_clone = |one: &Generated| {
                    one.source
                        .as_deref()
                        .is_some_and(|from| from.is(&source) || same_place(&from.object, &source.object))
                };
                let is_new = exists && !groups.values().flatten().any(is_its_clone);
                let handled = handled.filter(|trigger| rule.covers_kind(trigger, self.session.catalog));
                let handled = handled.map(|trigger| &trigger.instance);
                let pass = Pass { part: Part::Source, policy, rule: index, retargeted: false, handled };
                let tended = self.tend(&pass, groups, |objects| exists || objects.iter().any(is_its_clone));
                if is_new {
                    self.walk(&pass, &tended);
                }
            }
        }
    }

    /// What a policy, or one rule of it, has generated, by rule.
    fn owned_by(
        &self,
        policy: &Policy,
        rule: &str,
        mut kinds: Option<Vec<Kind>>,
    ) -> Result<BTreeMap<String, Groups>, Failure> {
        if let Some(kinds) = &mut kinds {
            kinds.sort();
            kinds.dedup();
        }
        let ObjectRef { namespace, name, .. } = &policy.reference;
        let labels = search_labels(name, rule, self.only.map_or("", |only| &only.trigger.uid));
        let mut by_rule: BTreeMap<String, Groups> = BTreeMap::new();
        for one in self.session.search(&Search { kinds, namespace: namespace.clone(), labels })? {
            if policy.made(&one) {
                let groups = by_rule.entry(one.owner.rule.clone()).or_default();
                groups.entry(key_of(&one.trigger)).or_insert_with(|| Vec::with_capacity(1)).push(one);
            }
        }
        Ok(by_rule)
    }

    /// Adds the triggers whose objects are `concerned`, and returns the keys of all that have objects.
    fn tend(
        &mut self,
        pass: &Pass,
        groups: Groups,
        concerned: impl Fn(&[Generated]) -> bool,
    ) -> HashSet<String> {
        let (rule, stage) = (&pass.policy.rules[pass.rule], pass.stage(0, 0));
        let keys = groups.keys().cloned().collect();
        for (key, objects) in groups.into_iter().filter(|(_, objects)| concerned(objects)) {
            let Some(trigger) = objects.first().map(|one| one.trigger.clone()) else { continue };
            if pass.handled.is_some_and(|handled| handled.is(&trigger)) {
                continue;
            }
            let task = Task::new(pass.policy, pass.rule, trigger, Occasion::Upkeep);
            self.add_quietly(&stage, key, Task { owned: Some(objects), retargeted: pass.retargeted, ..task });
        }
        // Without synchronization nothing was rendered above, and a trigger may lack one of several objects.
        if rule.synchronize { keys } else { HashSet::new() }
    }

    /// Adds the objects that may fire the rule without an admission, except those that were `tended`.
    fn walk(&mut self, pass: &Pass, tended: &HashSet<String>) {
        let (policy, rule, session) = (pass.policy, &pass.policy.rules[pass.rule], self.session);
        // What a synchronized rule made for a trigger that is newer than the policy should exist, even if
        // it was deleted, or the admission was missed, while nobody was looking.
        let catches_up = rule.synchronize && policy.admission && !(rule.tests | rule.renders).identity;
        let since = policy.since.filter(|_| catches_up);
        if !rule.generate_existing && since.is_none() {
            return;
        }
        let bound = &policy.reference.namespace;
        for (number, resource) in rule.trigger_kinds(session.catalog).into_iter().enumerate() {
            let (stage, kind) = (pass.stage(1, number), Kind::served_by(resource));
            if !self.wants(&stage) || !bound.is_empty() && !resource.namespaced {
                continue;
            }
            let only = self.only;
            let mut visit = |objects: Vec<Arc<Value>>| {
                for object in objects {
                    let (trigger, key) =
                        (Instance::of(&object), list_key(meta(&object, "namespace"), meta(&object, "name")));
                    let is_newer = since.is_some_and(|since| Moment::created(&object) > Some(since));
                    let is_done = tended.contains(&key_of(&trigger))
                        || pass.handled.is_some_and(|handled| handled.is(&trigger));
                    if is_done || !rule.generate_existing && !is_newer || !self.is_due(&stage, &key) {
                        continue;
                    }
                    let occasion =
                        if rule.generate_existing { Occasion::Existing } else { Occasion::CatchUp };
                    let known = Some(Trigger::existing(object, session).map(Rc::new));
                    let task = Task {
                        known,
                        owned: Some(Vec::new()),
                        ..Task::new(policy, pass.rule, trigger, occasion)
                    };
                    self.add_quietly(&stage, key, task);
                }
                Ok(!self.stopped)
            };
            let walked = match only {
                None => session.each_page(&Query::all(kind, bound), visit),
                Some(only) if kind.holds(&only.trigger.object) => session
                    .locate(&only.trigger, &[])
                    .and_then(|found| visit(Vec::from_iter(found)))
                    .map(drop),
                Some(_) => Ok(()),
            };
            if let Err(failure) = walked {
                self.fail(&stage, &policy.reference, &rule.name, failure);
            }
        }
    }
}

impl Pass<'_> {
    fn stage(&self, phase: usize, kind: usize) -> Stage {
        self.part.stage(&self.policy.reference, [self.rule, phase, kind])
    }
}
