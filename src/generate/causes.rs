//! Which rules and triggers a change to one object concerns, and which an UpdateRequest names.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::decide::{Occasion, Task};
use super::exceptions;
use super::ownership::{Generated, Owner, search_labels};
use super::passes::{Changed, removal};
use super::plan::{Action, Failure, Instance, Outcome, RuleResult, Step};
use super::planner::{Cause, Planner, Queue, Stage};
use super::policy::{Policy, Rule};
use super::reads::{Kind, Search};
use super::session::Session;
use super::trigger::{self, Trigger, Trust};
use super::update_request::{Entry, UpdateRequest};
use crate::admission::{Operation, Request};
use crate::diagnostic::ObjectRef;
use crate::policy::matching::Verdict;
use crate::policy::{Family, Operations, POLICY_KINDS, PolicyKind};

/// The parts of a cause, in the order in which they are planned.
#[derive(Clone, Copy)]
pub enum Part {
    Trigger,
    Generated,
    Source,
    Policy,
}

impl Part {
    pub fn stage(self, policy: &ObjectRef, within: [usize; 3]) -> Stage {
        // In the order of `Policy::key`.
        let classic = u8::from(!policy.kind.ends_with("GeneratingPolicy"));
        (self as u8, format!("{classic} {} {}", policy.namespace, policy.name), within)
    }
}

impl Queue<'_, '_> {
    pub fn add_cause(&mut self, cause: &Cause) {
        match cause {
            Cause::Admission(request) => self.add_admission(request),
            Cause::UpdateRequest(request) => self.add_update_request(request),
            Cause::Policy { old, new } => self.add_policy(old.as_ref(), new.as_ref()),
            Cause::Generated(generated) => self.add_generated(generated, true),
            Cause::Source(object) => self.add_source(Changed { versions: &[object], handled: None }),
        }
    }

    fn add_admission(&mut self, request: &Request) {
        let policies = self.planner.generating();
        let rules = || policies.iter().flat_map(|policy| &policy.rules);
        let trigger = self.admitted(request, self.planner.options.verify_stored, rules());
        let as_sent = trigger
            .clone()
            .unwrap_or_else(|_| Rc::new(Trigger::admitted(request.clone(), self.session.catalog)));
        for policy in &policies {
            for (index, rule) in policy.rules.iter().enumerate() {
                let waits = trigger.is_err() && rule.covers_kind(&as_sent, self.session.catalog);
                let known = Some(if waits { trigger.clone() } else { Ok(Rc::clone(&as_sent)) });
                let task =
                    Task { known, ..Task::new(policy, index, as_sent.instance.clone(), Occasion::Admission) };
                self.add(&Part::Trigger.stage(&policy.reference, [index, 0, 0]), String::new(), task);
            }
        }
        if request.operation == Operation::Connect || !request.subresource.is_empty() {
            return;
        }

        let Request { object, old_object, kind, .. } = &as_sent.request;
        let versions: Vec<&Value> =
            [object, old_object].into_iter().filter(|object| !object.is_null()).collect();
        let generated = Generated::read(old_object)
            .or_else(|| Generated::read(object).filter(|_| request.operation != Operation::Create));
        let is_policy = PolicyKind::find(&kind.api_version(), &kind.kind).is_some();
        if let Err(failure) = trigger {
            let copied = |rule: &Rule| {
                rule.sources(self.session.catalog).iter().any(|source| source.selects(request.subject()))
            };
            if generated.is_some() || is_policy || rules().any(copied) {
                self.fail(
                    &Part::Generated.stage(&ObjectRef::default(), [0; 3]),
                    &ObjectRef::default(),
                    "",
                    failure,
                );
            }
            return;
        }
        if let Some(generated) = generated {
            self.add_generated(&generated, false);
        }
        self.add_source(Changed { versions: &versions, handled: Some(&as_sent) });
        if is_policy {
            let [new, old] = [object, old_object]
                .map(|object| (!object.is_null()).then(|| Policy::from_value(object)).flatten());
            self.add_policy(old.as_ref(), new.as_ref());
        }
    }

    /// The trigger of an admission, with the requester's roles if some rule needs them.
    fn admitted<'r>(
        &self,
        request: &Request,
        verify: bool,
        rules: impl Iterator<Item = &'r Rule>,
    ) -> Result<Rc<Trigger>, Failure> {
        let request = if verify { trigger::as_stored(request, self.session)? } else { request.clone() };
        let mut trigger = Trigger::admitted(request, self.session.catalog);
        if !trigger.request.user.username.is_empty() || !trigger.request.user.groups.is_empty() {
            let mut concerned = rules.filter(|rule| rule.covers_kind(&trigger, self.session.catalog));
            let tested = |rule: &Rule| {
                (rule.tests | rule.renders).roles
                    || !rule.name.is_empty() && exceptions::test_roles(self.session)
            };
            if concerned.any(tested) {
                trigger.resolve_roles(self.session);
            }
        }
        Ok(Rc::new(trigger))
    }

    /// With `proves`, an object whose rule is not among the policies is looked into as well.
    fn add_generated(&mut self, before: &Generated, proves: bool) {
        let stage = Part::Generated.stage(&ObjectRef::default(), [0; 3]);
        let has_rule =
            |policy: &&Arc<Policy>| policy.made(before) && policy.rule(&before.owner.rule).is_some();
        let known = self.planner.generating().into_iter().rev().find(has_rule).cloned();
        if known.is_none() && !proves {
            return;
        }
        let Owner { policy: name, namespace, rule } = &before.owner;
        let reference = policy_kind(!rule.is_empty(), namespace.as_deref().unwrap_or_default())
            .named(namespace.as_deref().unwrap_or_default(), name);
        let planned = (|| {
            let live = self.session.get(&before.target)?.and_then(|object| Generated::read(&object));
            let live = live.filter(|live| live.owner == before.owner && live.trigger.is(&before.trigger));
            let stored = || match stored_policy(self.session, &reference)? {
                None if namespace.is_none() && !before.target.namespace.is_empty() => {
                    let namespace = &before.target.namespace;
                    stored_policy(
                        self.session,
                        &policy_kind(!rule.is_empty(), namespace).named(namespace, name),
                    )
                }
                found => Ok(found),
            };
            Ok((live, if known.is_some() { known } else { stored()? }))
        })();
        let (live, policy) = match planned {
            Ok(found) => found,
            Err(failure) => return self.fail(&stage, &reference, rule, failure),
        };
        let index = policy.as_ref().and_then(|policy| policy.rules.iter().position(|own| own.name == *rule));
        match policy.zip(index) {
            Some((policy, index)) => {
                let task = Task::new(&policy, index, before.trigger.clone(), Occasion::Upkeep);
                let task =
                    Task { owned: Some(live.into_iter().collect()), disturbed: Some(before.clone()), ..task };
                self.add(&stage, String::new(), task);
            }
            None if live.is_some() => {
                self.add(
                    &stage,
                    String::new(),
                    removal(&reference, live.as_slice(), |one| one.goes_with_policy == Some(true)),
                );
            }
            None => {}
        }
    }

    fn add_update_request(&mut self, request: &UpdateRequest) {
        let UpdateRequest { classic, policy_namespace, policy_name, .. } = request;
        let reference = policy_kind(*classic, policy_namespace).named(policy_namespace, policy_name);
        let named = |policy: &&Arc<Policy>| policy.key() == (*classic, policy_namespace, policy_name);
        let has_rules =
            |policy: &&Arc<Policy>| request.entries.iter().all(|entry| rule_of(policy, entry).is_some());
        let given = self.planner.policies.iter().rev().find(named);
        // That a policy or a rule is absent from those at hand proves nothing.
        let policy = match given.filter(has_rules) {
            Some(policy) => Some(Arc::clone(policy)),
            None => match stored_policy(self.session, &reference) {
                Ok(stored) => stored.or(given.cloned()),
                Err(failure) => {
                    return self.fail(&Part::Trigger.stage(&reference, [0; 3]), &reference, "", failure);
                }
            },
        };
        let admission =
            request.admission.clone().map(|request| request.with_equivalents(self.session.catalog));
        let changed = admission.as_ref().map(|request| trigger::instance_of(request, self.session.catalog));
        let mut admitted = None;
        let mut seen = std::collections::HashSet::new();
        for (number, entry) in request.entries.iter().enumerate() {
            let stage = Part::Trigger.stage(&reference, [number, 0, 0]);
            if !seen.insert((&entry.rule, &entry.trigger, entry.delete_downstream)) || !self.wants(&stage) {
                continue;
            }
            let skip =
                |reason: &str| Step { result: result_of(&reference, entry, reason), ..Step::default() };
            let rule = policy.as_ref().and_then(|policy| Some((policy, rule_of(policy, entry)?)));
            let Some((policy, index)) = rule.filter(|_| !entry.cache_restore) else {
                let step = if entry.cache_restore {
                    skip("policyc keeps no cache to restore")
                } else if policy.is_some() && !entry.delete_downstream {
                    skip("the policy has no such rule any more")
                } else {
                    self.leftovers(request, &reference, entry, number == 0)
                };
                self.add(&stage, String::new(), step);
                continue;
            };
            let occasion = if entry.delete_downstream { Occasion::Cleanup } else { Occasion::Existing };
            let mut task = Task::new(policy, index, entry.trigger.clone(), occasion);
            if let Some((admission, changed)) = admission.as_ref().zip(changed.as_ref()) {
                let unnamed = entry.trigger.object.name.is_empty() && entry.trigger.uid.is_empty();
                if unnamed || !admission.subresource.is_empty() || changed.is(&entry.trigger) {
                    let trigger =
                        admitted.get_or_insert_with(|| self.admitted(admission, true, policy.rules.iter()));
                    task.trigger = trigger.as_ref().map_or(changed, |trigger| &trigger.instance).clone();
                    task.known = Some(trigger.clone());
                    task.occasion = if entry.delete_downstream { occasion } else { Occasion::Admission };
                } else {
                    // The admission is that of a generated object, or of a source.
                    task.disturbed =
                        Generated::read(&admission.old_object).filter(|before| task.owns(before));
                }
            }
            self.add(&stage, String::new(), task);
        }
    }

    /// What a policy or a rule that is proven gone has left behind for one entry.
    fn leftovers(&self, request: &UpdateRequest, policy: &ObjectRef, entry: &Entry, first: bool) -> Step {
        let found = (|| {
            let is_its = |one: &Generated| {
                one.is_from(policy, request.classic) && (!request.classic || one.owner.rule == entry.rule)
            };
            let mut found = Vec::new();
            if request.leftovers.is_empty() && entry.trigger != Instance::default() {
                let labels = search_labels(
                    &policy.name,
                    if request.classic { &entry.rule } else { "" },
                    &entry.trigger.uid,
                );
                found = self.session.search(&Search {
                    kinds: None,
                    namespace: policy.namespace.clone(),
                    labels,
                })?;
                found.retain(|one| one.trigger.is(&entry.trigger));
            }
            // The list is the whole request's, so entries of one rule share it.
            let lists = first || request.entries.iter().find(|other| other.rule == entry.rule) == Some(entry);
            let in_bounds = |listed: &&Instance| {
                policy.namespace.is_empty() || listed.object.namespace == policy.namespace
            };
            for listed in request.leftovers.iter().filter(|_| lists).filter(in_bounds) {
                found.extend(self.session.get(&listed.object)?.and_then(|object| Generated::read(&object)));
            }
            found.retain(is_its);
            Ok(found)
        })();
        let mut result = result_of(policy, entry, "the policy or the rule is gone");
        let actions: Vec<Action> = match found {
            Ok(found) => {
                removal(policy, &found, |one| one.goes_with_policy.unwrap_or(entry.delete_downstream)).actions
            }
            Err(failure) => {
                result.fail(failure);
                return Step { result, ..Step::default() };
            }
        };
        result.outcome = if actions.is_empty() { Outcome::Skip } else { Outcome::Pass };
        Step { result, actions, ..Step::default() }
    }
}

impl Planner<'_> {
    /// One request for each policy that an admission concerns as a trigger, to be processed once the change
    /// is stored. It errs towards a request, and evaluates no expression, so that the webhook stays quick.
    pub fn update_requests(&self, request: &Request) -> Vec<UpdateRequest> {
        let session = Session::new(self.reads, self.catalog, &[], Some(request));
        let trigger = Trigger::admitted(request.clone(), self.catalog);
        let before = Request { object: Value::Null, ..request.clone() };
        let before = (!request.old_object.is_null()).then(|| Trigger::admitted(before, self.catalog));
        let by_itself = !self.options.own_user.is_empty() && request.user.username == self.options.own_user;
        let concerns = |policy: &Policy, rule: &Rule| {
            let may_select = |trigger, operations, trust| {
                rule.selects(trigger, &session, operations, trust) != Ok(Verdict::No)
            };
            // Roles are looked up later.
            let trust = if rule.tests.roles { Trust::Surroundings } else { Trust::Everything };
            let fires = policy.admission
                && !(by_itself && rule.skips_own_writes)
                && (request.operation != Operation::Delete || rule.fires_on_delete)
                && may_select(&trigger, Operations::named(request.operation.as_str()), trust);
            let tends = rule.synchronize && request.subresource.is_empty() && before.is_some();
            let may_have_objects = |trigger| may_select(trigger, Operations::ALL, Trust::ObjectAlone);
            rule.covers_kind(&trigger, self.catalog)
                && (fires || tends && before.iter().chain([&trigger]).any(may_have_objects))
        };
        let in_bounds = |policy: &&Arc<Policy>| {
            policy.reference.namespace.is_empty()
                || policy.reference.namespace == trigger.instance.object.namespace
        };
        let policies = self.generating().into_iter().filter(in_bounds).filter(|_| !request.dry_run);
        let requests = policies.filter_map(|policy| {
            let entry = |rule: &Rule| Entry {
                rule: rule.name.clone(),
                trigger: trigger.instance.clone(),
                ..Entry::default()
            };
            let entries: Vec<_> =
                policy.rules.iter().filter(|rule| concerns(policy, rule)).map(entry).collect();
            (!entries.is_empty()).then(|| UpdateRequest {
                classic: policy.classic,
                policy_name: policy.reference.name.clone(),
                policy_namespace: policy.reference.namespace.clone(),
                entries,
                admission: Some(request.clone()),
                ..UpdateRequest::default()
            })
        });
        requests.collect()
    }
}

/// Kyverno puts a GeneratingPolicy's own name where the rule's would be.
fn rule_of(policy: &Policy, entry: &Entry) -> Option<usize> {
    policy.rules.iter().position(|rule| !policy.classic || rule.name == entry.rule)
}

fn result_of(policy: &ObjectRef, entry: &Entry, message: &str) -> RuleResult {
    let (policy, rule, trigger) = (policy.clone(), entry.rule.clone(), entry.trigger.clone());
    RuleResult { policy, rule, trigger, message: message.into(), ..RuleResult::default() }
}

fn policy_kind(classic: bool, namespace: &str) -> Kind {
    let family = if classic { Family::Classic } else { Family::Generating };
    let kinds =
        POLICY_KINDS.iter().filter(|kind| kind.family == family && kind.namespaced != namespace.is_empty());
    kinds
        .map(|kind| Kind::new(format!("{}/{}", kind.group, kind.versions[0]), kind.kind))
        .next()
        .unwrap_or_default()
}

/// The policy as the cluster has it now. None is proof that it is gone.
fn stored_policy(session: &Session, policy: &ObjectRef) -> Result<Option<Arc<Policy>>, Failure> {
    let served = session.in_any_version(&policy.api_version, &policy.kind);
    let kind = served.map_or_else(|| Kind::of(policy), Kind::served_by);
    let stored = session
        .get(&kind.named(&policy.namespace, &policy.name))
        .map_err(|failure| failure.within("the policy"))?;
    Ok(stored.and_then(|object| Policy::from_value(&object)))
}
