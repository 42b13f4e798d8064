//! From what a rule wants to actions, by comparing with what exists.
//!
//! Nothing that the rule did not generate for this trigger is changed or deleted, unless it is adopted.

use std::collections::HashSet;

use serde_json::Value;

use super::compare;
use super::decide::{Decision, Occasion, Task, Wanted};
use super::desired::{Desired, fate};
use super::output::SERVER_METADATA;
use super::ownership::{Generated, digest, label};
use super::plan::{
    Action, Failure, Instance, Live, Outcome, RuleResult, Step, Verb, group_of, meta, same_place,
};
use super::planner::Planner;
use super::reads::Kind;
use super::session::Session;
use crate::admission::{Operation, Request};
use crate::diagnostic::{Diagnostic, ObjectRef};

/// By these Argo CD takes a copy for its own, and then prunes it.
const TRACKING_MARKS: [(&str, &str); 2] =
    [("annotations", "argocd.argoproj.io/tracking-id"), ("labels", "argocd.argoproj.io/instance")];

/// The places that a plan's earlier steps write to, in whichever version.
#[derive(Default)]
pub struct Claims(HashSet<String>);

impl Claims {
    fn key(target: &ObjectRef) -> String {
        [group_of(&target.api_version), &target.kind, &target.namespace, &target.name].join("/")
    }

    fn has(&self, target: &ObjectRef) -> bool {
        self.0.contains(&Self::key(target))
    }

    fn add(&mut self, target: &ObjectRef) {
        self.0.insert(Self::key(target));
    }
}

pub struct Settlement<'a> {
    pub planner: &'a Planner<'a>,
    pub session: &'a Session<'a>,
    pub claims: &'a mut Claims,
    pub task: Task,
    pub step: Step,
}

impl Settlement<'_> {
    pub fn settle(mut self, decision: Result<Decision, Failure>) -> Step {
        let task = &self.task;
        self.step.result = RuleResult {
            policy: task.policy.reference.clone(),
            rule: task.rule().name.clone(),
            trigger: task.trigger.clone(),
            ..RuleResult::default()
        };
        let outcome = decision.and_then(|decision| match decision {
            Decision::Skip(reason) => Ok((Outcome::Skip, reason)),
            Decision::Leave(reason) => self.leave().map(|()| (Outcome::Skip, reason.into())),
            Decision::Withdraw(reason) => {
                let owned = self.task.owned(self.session)?.iter().filter(|generated| !generated.terminating);
                self.step.actions.extend(owned.map(|generated| Action::on(Verb::Delete, generated)));
                Ok((if self.step.actions.is_empty() { Outcome::Skip } else { Outcome::Pass }, reason.into()))
            }
            Decision::Converge(wanted) => self.converge(*wanted).map(|()| (Outcome::Pass, self.summary())),
        });
        match outcome {
            Err(failure) => self.step.result.fail(failure),
            Ok(_) if self.step.result.outcome == Outcome::Error => {}
            Ok(passed) => (self.step.result.outcome, self.step.result.message) = passed,
        }
        self.step
    }

    fn summary(&self) -> String {
        let verbs = [
            (Verb::Create, "create"),
            (Verb::Update, "update"),
            (Verb::Delete, "delete"),
            (Verb::Keep, "keep"),
        ];
        let counts = verbs.map(|(verb, word)| {
            (word, self.step.actions.iter().filter(|action| action.verb == verb).count())
        });
        let parts: Vec<_> = counts
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(word, count)| format!("{word} {count}"))
            .collect();
        if parts.is_empty() { "the rule yields no object".into() } else { parts.join(", ") }
    }

    fn leave(&mut self) -> Result<(), Failure> {
        for generated in self.task.owned.take().unwrap_or_default() {
            self.keep(&generated)?;
        }
        Ok(())
    }

    /// Keeps one of the rule's objects. Only its label must follow the rule's settings, or it would be
    /// deleted with a policy that has since let go of it.
    fn keep(&mut self, generated: &Generated) -> Result<(), Failure> {
        let fate = fate(self.task.rule(), generated.source.is_some());
        if generated.goes_with_policy.is_none_or(|goes| goes == (fate == "delete")) {
            self.step.actions.push(Action::on(Verb::Keep, generated));
            return Ok(());
        }
        self.relabel(generated, |labels| labels[label::ON_POLICY_DELETE] = fate.into())
    }

    /// The object stays, and is nobody's.
    fn release(&mut self, generated: &Generated) -> Result<(), Failure> {
        let claims = [label::POLICY_NAME, label::POLICY_NAMESPACE, label::RULE_NAME, label::ON_POLICY_DELETE];
        self.relabel(generated, |labels| {
            if let Some(labels) = labels.as_object_mut() {
                labels.retain(|key, _| !claims.iter().any(|claim| key.starts_with(claim)));
            }
        })
    }

    fn relabel(&mut self, generated: &Generated, change: impl FnOnce(&mut Value)) -> Result<(), Failure> {
        let live = self.session.get_once(&generated.target)?;
        let Some(live) = live.filter(|live| Generated::read(live).is_some_and(|now| self.task.owns(&now)))
        else {
            return Ok(());
        };
        let mut object = Value::clone(&live);
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|field, _| !SERVER_METADATA.contains(&field.as_str()));
        }
        change(&mut object["metadata"]["labels"]);
        self.claims.add(&generated.target);
        self.step.actions.push(Action::new(
            Verb::Update,
            generated.target.clone(),
            Some(Live::of(&live)),
            object,
        ));
        Ok(())
    }

    fn converge(&mut self, wanted: Wanted) -> Result<(), Failure> {
        let Wanted { trigger, mut objects, rendered, may_add, conclusive } = wanted;
        self.task.trigger.clone_from(&trigger.instance);
        self.step.result.properties = rendered.properties;
        if rendered.mislabelled {
            let message = "a label's value is not a string, so the object gets none of the policy's labels; \
                           convert the value, as with to_string()";
            let warning = Diagnostic::warning("label-not-a-string", message);
            self.step.diagnostics.push(warning.about(self.task.policy.reference.clone()));
        }
        let surplus = self.find_drawn_names(&mut objects, &trigger.request)?;
        let (mut yielded, mut sources) = (Claims::default(), Claims::default());
        for desired in &objects {
            yielded.add(&desired.target);
            desired.source.iter().for_each(|source| sources.add(&source.object));
        }
        let mut failures = rendered.failures;
        let evaluated = failures.iter().all(|failure| failure.code == Failure::SOURCE_MISSING);
        let complete = failures.is_empty();
        for desired in objects {
            let is_source = sources.has(&desired.target);
            failures.extend(self.place(desired, may_add, is_source).err());
        }
        self.step.actions.extend(surplus.iter().map(|generated| Action::on(Verb::Delete, generated)));
        surplus.iter().for_each(|generated| yielded.add(&generated.target));

        let rule = self.task.rule();
        let prunes = conclusive && !self.task.policy.classic;
        let follows_sources = self.task.occasion != Occasion::Admission && evaluated;
        if rule.synchronize && (prunes || !rendered.mirrors.is_empty()) {
            failures.extend(self.task.owned(self.session).err());
        }
        let leftovers = self.task.owned.take().filter(|_| self.task.rule().synchronize).unwrap_or_default();
        let mut source_went = false;
        for generated in leftovers.iter().filter(|one| !yielded.has(&one.target) && !one.terminating) {
            let mirrored = generated.source.as_ref().is_some_and(|source| {
                rendered.mirrors.iter().any(|mirror| {
                    mirror.kind.holds(&generated.target)
                        && (&mirror.from, &mirror.to)
                            == (&source.object.namespace, &generated.target.namespace)
                })
            });
            if self.is_retargeted(generated) {
                // Until the rule renders, nobody knows whether it still wants this one.
                if complete { self.release(generated)? } else { self.keep(generated)? }
            } else if prunes || conclusive && mirrored {
                self.step.actions.push(Action::on(Verb::Delete, generated));
            } else if follows_sources && self.source_is_gone(generated)? {
                source_went = true;
                self.step.actions.push(Action::on(Verb::Delete, generated));
            } else {
                self.keep(generated)?;
            }
        }
        if let Some(disturbed) = self.task.disturbed.as_ref().filter(|_| follows_sources && !complete) {
            source_went |= self.source_is_gone(disturbed)?;
        }
        // A clone that follows its source into deletion is synchronized, not failed.
        failures.retain(|failure| !source_went || failure.code != Failure::SOURCE_MISSING);
        failures.into_iter().for_each(|failure| self.step.result.fail(failure));
        Ok(())
    }

    /// Gives each object whose name is drawn the name that it already has. Two sidecars at once may each
    /// have made one; those are returned, to be deleted.
    fn find_drawn_names(
        &self,
        objects: &mut [Desired],
        request: &Request,
    ) -> Result<Vec<Generated>, Failure> {
        let mut surplus = Vec::new();
        // Without synchronization each change is an occasion of its own, as for an audit trail.
        let repeats = matches!(request.operation, Operation::Update | Operation::Connect)
            || !request.subresource.is_empty();
        let per_request = repeats && !self.task.rule().synchronize;
        let mut drawn: Vec<_> = objects.iter_mut().filter(|desired| !desired.slot.is_empty()).collect();
        if drawn.is_empty() {
            return Ok(surplus);
        }
        let mut search = self.task.search(self.session);
        let mut kinds: Vec<_> = drawn.iter().map(|desired| Kind::of(&desired.target)).collect();
        kinds.sort();
        kinds.dedup();
        search.kinds = Some(kinds);
        for desired in &mut drawn {
            if per_request {
                let occasion =
                    if request.uid.is_empty() { request.object.to_string() } else { request.uid.clone() };
                desired.slot = format!("{}.{}", desired.slot, digest(occasion.as_bytes()));
            }
            search.labels.insert(label::SLOT.into(), desired.slot.clone());
            let mut found = self
                .session
                .search(&search)?
                .into_iter()
                .filter(|one| self.task.owns(one) && !one.terminating);
            if let Some(first) = found.next() {
                (desired.target.namespace, desired.target.name) = (first.target.namespace, first.target.name);
            }
            surplus.extend(found);
        }
        Ok(surplus)
    }

    fn place(&mut self, desired: Desired, may_add: bool, is_source: bool) -> Result<(), Failure> {
        let target = desired.target.clone();
        let synchronize = self.task.rule().synchronize;
        let disturbed =
            self.task.disturbed.as_ref().filter(|disturbed| same_place(&disturbed.target, &target));
        let is_named = !target.name.is_empty();
        if is_named && self.claims.has(&target) {
            let message = format!("{target} is generated by another rule, or for another trigger");
            return if synchronize { Err(Failure::lasting("target-owned", message)) } else { Ok(()) };
        }
        let live = if is_named { self.session.get_once(&target)? } else { None };
        let Some(live) = live else {
            let restores = disturbed.is_some()
                || self.task.disturbed.iter().any(|one| !one.slot.is_empty() && one.slot == desired.slot);
            if may_add || restores {
                self.write(desired, None);
            }
            return Ok(());
        };
        let keep = Action::new(Verb::Keep, target.clone(), Some(Live::of(&live)), Value::Null);
        // Taking an object's labels off is an edit like any other.
        let stripped = || disturbed.filter(|before| before.live.uid == meta(&live, "uid")).cloned();
        match Generated::read(&live).or_else(stripped) {
            Some(own) if self.task.owns(&own) => {
                if !synchronize || self.task.rule().renders.identity || own.terminating {
                    return self.keep(&own);
                }
                if self.is_retargeted(&own) && !same_source(own.source.as_deref(), desired.source.as_ref()) {
                    return self.release(&own);
                }
                self.write(desired, Some(&live));
            }
            _ if !synchronize || !may_add => self.step.actions.push(keep),
            Some(other) => {
                let owner = if other.owner.rule.is_empty() {
                    String::new()
                } else {
                    format!("rule {} of ", other.owner.rule)
                };
                let message = format!(
                    "{target} was generated by {owner}policy {}, for {}",
                    other.owner.policy, other.trigger.object
                );
                // What a renamed rule, or an earlier trigger of this name, left behind is about to be cleaned up.
                let (policy, trigger) = (&self.task.policy, &self.task.trigger);
                let is_left = match policy.rule(&other.owner.rule) {
                    Some(_) => {
                        same_place(&other.trigger.object, &trigger.object) && !other.trigger.is(trigger)
                    }
                    None => other.goes_with_policy != Some(false),
                };
                let retryable = other.terminating || policy.made(&other) && is_left;
                return Err(Failure { code: "target-owned", message, retryable });
            }
            None if is_source || self.is_a_source(&live) => {
                return Err(Failure::lasting(
                    "target-is-source",
                    format!("{target} is the source of a clone"),
                ));
            }
            None if self.planner.options.adopt => self.write(desired, Some(&live)),
            None => {
                let message = format!(
                    "{target} exists and no policy generated it; delete it, or set adopt to replace it"
                );
                return Err(Failure::lasting("target-exists", message));
            }
        }
        Ok(())
    }

    fn write(&mut self, desired: Desired, live: Option<&Value>) {
        let Task { policy, trigger, .. } = &self.task;
        let (target, source) = (desired.target.clone(), desired.source.clone());
        let is_own = live.is_some_and(|live| Generated::read(live).is_some());
        let keeps_values = is_own || self.task.disturbed.is_some();
        let mut object = desired.finish(policy, self.task.rule(), trigger, live.filter(|_| keeps_values));
        let verb = match live {
            None => Verb::Create,
            Some(live) if is_own && !compare::differs(&object, live, policy.server_side_apply) => Verb::Keep,
            Some(_) => Verb::Update,
        };
        let marked = TRACKING_MARKS.iter().find(|(field, key)| object["metadata"][field].get(key).is_some());
        if let Some((source, (_, key))) = source.zip(marked) {
            let message =
                format!("its copies keep {key}, so Argo CD will count them as its own and may prune them");
            self.step
                .diagnostics
                .push(Diagnostic::warning("copied-tracking-mark", message).about(source.object));
        }
        match (verb, live) {
            (Verb::Keep, _) => object = Value::Null,
            (_, Some(live)) if !policy.server_side_apply => compare::keep_the_rest(&mut object, live),
            _ => {}
        }
        if verb != Verb::Keep {
            self.claims.add(&target);
        }
        // An apply needs a name.
        let server_side_apply = policy.server_side_apply && !target.name.is_empty();
        self.step
            .actions
            .push(Action { server_side_apply, ..Action::new(verb, target, live.map(Live::of), object) });
    }

    /// Whether the rule has been given another target or source since it made the object.
    fn is_retargeted(&self, generated: &Generated) -> bool {
        let rule = self.task.rule();
        !rule.aim.is_empty()
            && if generated.aim.is_empty() { self.task.retargeted } else { generated.aim != rule.aim }
    }

    fn source_is_gone(&self, generated: &Generated) -> Result<bool, Failure> {
        let Some(source) = &generated.source else { return Ok(false) };
        let mut source = Instance::clone(source);
        let bound = &self.task.policy.reference.namespace;
        if !bound.is_empty() {
            source.object.namespace.clone_from(bound);
        }
        let found = self.session.locate(&source, &[&generated.target.name]);
        Ok(found.map_err(|failure| failure.within("the source"))?.is_none())
    }

    /// Whether some rule copies the object, as far as can be told without running them all.
    fn is_a_source(&self, object: &Value) -> bool {
        let policies = self.planner.policies.iter().chain([&self.task.policy]);
        let sources =
            policies.flat_map(|policy| &policy.rules).flat_map(|rule| rule.sources(self.session.catalog));
        object["metadata"]["labels"].get(label::CLONE_SOURCE).is_some()
            || sources.into_iter().any(|source| source.namespace.is_some() && source.selects(object))
    }
}

fn same_source(recorded: Option<&Instance>, wanted: Option<&Instance>) -> bool {
    match (recorded, wanted) {
        (Some(recorded), Some(wanted)) => same_place(&recorded.object, &wanted.object) || recorded.is(wanted),
        (recorded, wanted) => recorded.is_none() && wanted.is_none(),
    }
}
