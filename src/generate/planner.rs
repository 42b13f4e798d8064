//! The planner's face, and the queue between a cause and its steps.
//!
//! A cause turns into tasks in a fixed order. They are worked off in batches, so that a pass over a large
//! cluster holds little and its reads can be fetched together.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::decide::{Decision, Task};
use super::output::json_length;
use super::ownership::Generated;
use super::plan::{Action, Failure, Outcome, Plan, RuleResult, Step, Verb};
use super::policy::Policy;
use super::reads::Reads;
use super::session::{Session, check_name};
use super::settle::{Claims, Settlement};
use super::update_request::UpdateRequest;
use crate::admission::{Event, Request, RequestError};
use crate::caller;
use crate::catalog::Catalog;
use crate::diagnostic::ObjectRef;
use crate::expr::World;

const BATCH_TASKS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;
/// With the last step's result and the diagnostics, a page stays under the 4 MiB that clients accept.
const PAGE_BYTES: usize = 3 << 20;

/// A change that may concern generate rules.
pub enum Cause {
    /// An admission, or an event. The object may be a trigger, a source, a generated object or a policy.
    Admission(Box<Request>),
    UpdateRequest(Box<UpdateRequest>),
    /// A policy was created, changed or deleted; `new` being None is taken as proof of that. With no `old`
    /// this is also the pass that repairs what happened while nobody was looking.
    Policy {
        old: Option<Arc<Policy>>,
        new: Option<Arc<Policy>>,
    },
    /// A generated object was edited, deleted or found, and had these labels before.
    Generated(Box<Generated>),
    /// An object that a rule may copy was created, edited or deleted. Its kind and metadata are enough.
    Source(Arc<Value>),
}

impl Cause {
    /// An AdmissionReview, or its `request`. One written by hand may leave out what its object tells.
    pub fn of_review(review: Value, catalog: &Catalog) -> Result<Self, RequestError> {
        let request = Request::from_review(review)?;
        if !request.subject().is_object() {
            return Err(RequestError::Invalid(format!("the {} request has no object", request.operation)));
        }
        if !request.kind.kind.is_empty() && !request.resource.resource.is_empty() {
            let mut request = request.with_equivalents(catalog);
            let namespace = request.is_namespaced().then(|| Value::from(request.namespace.as_str()));
            for object in [&mut request.object, &mut request.old_object] {
                if let (Some(Value::Object(metadata)), Some(namespace)) =
                    (object.get_mut("metadata"), &namespace)
                {
                    metadata.entry("namespace").or_insert_with(|| namespace.clone());
                }
            }
            return Ok(Self::Admission(request.into()));
        }
        let Request { uid, dry_run, operation, object, old_object, subresource, user, .. } = request;
        let event = Event { operation, object, old_object, subresource, user };
        Ok(Self::Admission(Request { uid, dry_run, ..Request::from_event(event, catalog)? }.into()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Lets a synchronized rule replace an object that no policy generated.
    pub adopt: bool,
    /// Whether an admission's change must show in the reads, instead of being taken as stored. An
    /// UpdateRequest's always must.
    pub verify_stored: bool,
    /// The user that carries plans out, whose own writes trigger nothing; empty if unknown.
    pub own_user: String,
}

pub struct Planner<'a> {
    pub policies: &'a [Arc<Policy>],
    /// PolicyExceptions that count beside those which `reads` lists.
    pub exceptions: &'a [Arc<Value>],
    pub catalog: &'a Catalog,
    pub reads: &'a dyn Reads,
    pub world: &'a dyn World,
    pub options: Options,
}

#[derive(Debug, thiserror::Error)]
#[error("the page token is not one that an earlier response gave")]
pub struct BadPageToken;

/// Where a step stands among those of its cause. It names objects and not counts of them, so a page that
/// follows changes to the cluster skips nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Position {
    pub stage: Stage,
    pub key: String,
}

/// The part of a cause, the policy, and the rule, phase and kind within it.
pub(super) type Stage = (u8, String, [usize; 3]);

type Sink<'s> = &'s mut dyn FnMut(Vec<(Position, Step)>) -> ControlFlow<()>;

impl Planner<'_> {
    /// Gives every step to `sink`, a batch at a time, until it breaks.
    pub fn stream(&self, cause: &Cause, sink: &mut dyn FnMut(Vec<Step>) -> ControlFlow<()>) {
        self.run(cause, Position::default(), None, &mut |steps| {
            sink(steps.into_iter().map(|(_, step)| step).collect())
        });
    }

    /// The whole plan, however large.
    pub fn plan(&self, cause: &Cause) -> Plan {
        let mut plan = Plan::default();
        self.stream(cause, &mut |steps| {
            plan.steps.extend(steps);
            ControlFlow::Continue(())
        });
        plan
    }

    /// As much of the plan as fits one response, from the previous page's token, or from an empty one.
    pub fn page(&self, cause: &Cause, token: &str) -> Result<Plan, BadPageToken> {
        let (start, done): (Position, usize) = match token {
            "" => Default::default(),
            _ => {
                let json = BASE64_URL_SAFE_NO_PAD.decode(token).map_err(|_| BadPageToken)?;
                serde_json::from_slice(&json).map_err(|_| BadPageToken)?
            }
        };
        // An UpdateRequest's response holds an event and a status entry for each action as well.
        let overhead = if matches!(cause, Cause::UpdateRequest(_)) { 2048 } else { 32 };
        let (mut plan, mut bytes) = (Plan::default(), 0);
        self.run(cause, start.clone(), None, &mut |steps| {
            for (position, mut step) in steps {
                let skipped = if position == start { done.min(step.actions.len()) } else { 0 };
                step.actions.drain(..skipped);
                let RuleResult { policy, rule, trigger, message, .. } = &step.result;
                let names = weight(policy) + rule.len();
                let is_first = bytes == 0;
                bytes +=
                    overhead + names + weight(&trigger.object) + message.len() + 512 * step.diagnostics.len();
                let overflow =
                    step.actions.iter().enumerate().position(|(index, Action { target, object, .. })| {
                        bytes += overhead + names + weight(target) + json_length(object);
                        bytes > PAGE_BYTES && !(is_first && index == 0)
                    });
                let Some(fitting) = overflow.or((bytes > PAGE_BYTES && !is_first).then_some(0)) else {
                    plan.steps.push(step);
                    continue;
                };
                step.actions.truncate(fitting);
                plan.steps.extend((fitting > 0).then_some(step));
                let next = serde_json::to_vec(&(position, skipped + fitting)).unwrap_or_default();
                plan.next_page_token = BASE64_URL_SAFE_NO_PAD.encode(next);
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        Ok(plan)
    }

    /// Reads and plans one step of `cause` anew, as after a conflict. None if nothing is left of it.
    pub fn again(&self, cause: &Cause, step: &Step) -> Option<Step> {
        let mut found = None;
        self.run(cause, Position::default(), Some(&step.result), &mut |steps| {
            found = steps
                .into_iter()
                .map(|(_, step)| step)
                .find(|step| step.result.outcome != Outcome::Skip || !step.actions.is_empty());
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        found
    }

    fn run(&self, cause: &Cause, start: Position, only: Option<&RuleResult>, sink: Sink) {
        let assumed = match cause {
            Cause::Admission(request) if !self.options.verify_stored => Some(&**request),
            _ => None,
        };
        let session = Session::new(self.reads, self.catalog, self.exceptions, assumed);
        let (pending, claims, warned) = Default::default();
        let mut queue = Queue {
            planner: self,
            session: &session,
            start,
            only,
            sink,
            pending,
            claims,
            warned,
            stopped: false,
        };
        queue.add_cause(cause);
        queue.flush();
    }

    /// The policies that generate, in a fixed order. Of two with one name, the last counts.
    pub(super) fn generating(&self) -> Vec<&Arc<Policy>> {
        let mut policies: Vec<_> =
            self.policies.iter().rev().filter(|policy| !policy.rules.is_empty()).collect();
        policies.sort_by_key(|policy| policy.key());
        policies.dedup_by(|one, other| one.has_the_name_of(other));
        policies
    }
}

fn weight(object: &ObjectRef) -> usize {
    16 + object.api_version.len() + object.kind.len() + object.namespace.len() + object.name.len()
}

pub(super) enum Work {
    Task(Box<Task>),
    Done(Box<Step>),
}

pub(super) struct Queue<'a, 's> {
    pub planner: &'a Planner<'a>,
    pub session: &'a Session<'a>,
    /// Earlier pages have covered all before this.
    start: Position,
    /// The one rule and trigger that is wanted, if not all are.
    pub only: Option<&'a RuleResult>,
    sink: Sink<'s>,
    /// Each with whether it is worth a step even if nothing comes of it.
    pending: Vec<(Position, Work, bool)>,
    claims: Claims,
    warned: HashSet<ObjectRef>,
    pub stopped: bool,
}

impl Queue<'_, '_> {
    /// Whether anything of this stage is still wanted.
    pub fn wants(&self, stage: &Stage) -> bool {
        !self.stopped && *stage >= self.start.stage
    }

    /// Adds work whose skip explains to the caller why nothing happens.
    pub fn add(&mut self, stage: &Stage, key: String, work: impl Into<Work>) {
        self.push(Position { stage: stage.clone(), key }, work.into(), true);
    }

    /// Adds work of a pass, in which most objects are of no concern.
    pub fn add_quietly(&mut self, stage: &Stage, key: String, work: impl Into<Work>) {
        self.push(Position { stage: stage.clone(), key }, work.into(), false);
    }

    /// Adds a failure that no one trigger caused. It comes last in its stage, and so on some page.
    pub fn fail(&mut self, stage: &Stage, policy: &ObjectRef, rule: &str, failure: Failure) {
        let mut result = RuleResult { policy: policy.clone(), rule: rule.into(), ..RuleResult::default() };
        result.fail(failure);
        let position = Position { stage: stage.clone(), key: char::MAX.into() };
        self.pending.push((position, Step { result, ..Step::default() }.into(), true));
    }

    pub fn is_due(&self, stage: &Stage, key: &str) -> bool {
        !self.stopped && (stage, key) >= (&self.start.stage, self.start.key.as_str())
    }

    fn push(&mut self, position: Position, work: Work, explains: bool) {
        let (policy, rule, trigger) = match &work {
            Work::Task(task) => (&task.policy.reference, &task.rule().name, &task.trigger),
            Work::Done(step) => (&step.result.policy, &step.result.rule, &step.result.trigger),
        };
        let is_wanted =
            |only: &RuleResult| only.policy == *policy && only.rule == *rule && only.trigger.is(trigger);
        if self.is_due(&position.stage, &position.key) && self.only.is_none_or(is_wanted) {
            self.pending.push((position, work, explains));
        }
        if self.pending.len() >= BATCH_TASKS {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let pending = std::mem::take(&mut self.pending);
        let fetched = pending.iter().filter_map(|(_, work, _)| match work {
            Work::Task(task) if task.needs_trigger() => Some(task.trigger.object.clone()),
            _ => None,
        });
        if let Some(triggers) = worth_prefetching(fetched) {
            self.session.reads.prefetch(&triggers);
        }
        let (mut decided, mut bytes) = (Vec::new(), 0);
        for (position, mut work, explains) in pending {
            if self.stopped {
                return;
            }
            caller::stop_if_gone();
            let decision = match &mut work {
                Work::Task(task) => {
                    Some(task.decide(self.session, self.planner.world, &self.planner.options.own_user))
                }
                Work::Done(_) => None,
            };
            if let Some(Ok(Decision::Converge(wanted))) = &decision {
                bytes += wanted.rendered.bytes;
            }
            decided.push(Decided { position, work, explains, decision });
            if bytes > BATCH_BYTES {
                self.settle(std::mem::take(&mut decided));
                bytes = 0;
            }
        }
        self.settle(decided);
        self.session.forget();
    }

    fn settle(&mut self, decided: Vec<Decided>) {
        let wanted = decided.iter().flat_map(|decided| match &decided.decision {
            Some(Ok(Decision::Converge(wanted))) => wanted.objects.as_slice(),
            _ => &[],
        });
        let targets = wanted.filter(|desired| desired.slot.is_empty()).map(|desired| desired.target.clone());
        if let Some(targets) = worth_prefetching(targets) {
            self.session.reads.prefetch_targets(&targets);
        }
        let mut steps = Vec::with_capacity(decided.len());
        for Decided { position, work, explains, decision } in decided {
            let step = match (work, decision) {
                (Work::Task(task), Some(decision)) => self.settle_task(*task, decision),
                (Work::Done(step), _) => *step,
                (Work::Task(_), None) => continue,
            };
            let writes = step.actions.iter().any(|action| action.verb != Verb::Keep);
            if explains || writes || step.result.outcome != Outcome::Skip || !step.diagnostics.is_empty() {
                steps.push((position, step));
            }
        }
        if !steps.is_empty() && !self.stopped {
            self.stopped = (self.sink)(steps).is_break();
        }
    }

    fn settle_task(&mut self, task: Task, decision: Result<Decision, Failure>) -> Step {
        let policy = &task.policy;
        let applies = !matches!(decision, Ok(Decision::Skip(_)));
        let warns = applies && !policy.warnings().is_empty() && self.warned.insert(policy.reference.clone());
        let step = Step {
            diagnostics: if warns { policy.warnings().to_vec() } else { Vec::new() },
            ..Step::default()
        };
        Settlement { planner: self.planner, session: self.session, claims: &mut self.claims, task, step }
            .settle(decision)
    }
}

struct Decided {
    position: Position,
    work: Work,
    explains: bool,
    /// None for work that is done already.
    decision: Option<Result<Decision, Failure>>,
}

/// The distinct, well-formed names, if there are several.
fn worth_prefetching(objects: impl Iterator<Item = ObjectRef>) -> Option<Vec<ObjectRef>> {
    let mut objects: Vec<_> = objects.filter(|object| check_name(object).is_ok()).collect();
    objects.sort();
    objects.dedup();
    (objects.len() > 1).then_some(objects)
}

impl From<Task> for Work {
    fn from(task: Task) -> Self {
        Self::Task(Box::new(task))
    }
}

impl From<Step> for Work {
    fn from(step: Step) -> Self {
        Self::Done(Box::new(step))
    }
}
