//! What one rule wants for one trigger: to generate, to keep in step, to clean up, or nothing.
//!
//! Firing is judged on the request as it was made. Whether a trigger has stopped matching is judged on
//! the object alone, so who made a change, or by which operation, never deletes anything.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::access::Access;
use super::desired::{self, Desired};
use super::exceptions::{self, Exemption};
use super::output::Rendered;
use super::ownership::{Generated, search_labels};
use super::plan::{Failure, Instance};
use super::policy::{Policy, Rule};
use super::reads::Search;
use super::session::Session;
use super::trigger::{Evaluation, Trigger, Trust};
use crate::admission::{Operation, Request};
use crate::diagnostic::ObjectRef;
use crate::expr::{self, World};
use crate::policy::Operations;
use crate::policy::matching::Verdict;

/// One rule and one trigger.
pub struct Task {
    pub policy: Arc<Policy>,
    pub rule: usize,
    pub trigger: Instance,
    /// The trigger, if it is at hand; otherwise it is fetched.
    pub known: Option<Result<Rc<Trigger>, Failure>>,
    pub occasion: Occasion,
    /// What the rule has generated for the trigger, if that is known; otherwise it is searched for.
    pub owned: Option<Vec<Generated>>,
    /// An object of the rule's as it was before someone edited or deleted it.
    pub disturbed: Option<Generated>,
    /// Whether the rule was aimed elsewhere before, for objects that do not record their aim.
    pub retargeted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Admission,
    /// `generateExisting`, or an UpdateRequest without an admission.
    Existing,
    /// The trigger came after the policy, and its admission may have been missed.
    CatchUp,
    /// Only what exists is kept in step.
    Upkeep,
    /// An UpdateRequest asks for cleanup, which still needs proof.
    Cleanup,
}

pub enum Decision {
    Skip(String),
    /// The objects stay as they are, for this reason.
    Leave(&'static str),
    /// The objects go, for this reason.
    Withdraw(&'static str),
    Converge(Box<Wanted>),
}

pub struct Wanted {
    pub trigger: Rc<Trigger>,
    pub objects: Vec<Desired>,
    pub rendered: Rendered,
    /// Whether objects that the rule does not have yet may be made. Labels can be forged, so they alone
    /// never stand in for a test of the requester.
    pub may_add: bool,
    /// Whether what the rule does not yield now is surely not wanted.
    pub conclusive: bool,
}

enum Firing {
    Yes(Value),
    No(&'static str),
    Excepted(ObjectRef),
}

/// What a namespaced policy sees of the world: it may not reach a name server either.
struct Confined<'a>(&'a dyn World);

impl World for Confined<'_> {
    fn now(&self) -> jiff::Timestamp {
        self.0.now()
    }

    fn random(&self) -> u64 {
        self.0.random()
    }

    fn lookup_host(&self, _: &str) -> Result<Vec<IpAddr>, expr::Error> {
        Err(expr::Error::load("a namespaced policy cannot look up host names", false))
    }
}

impl Task {
    pub fn new(policy: &Arc<Policy>, rule: usize, trigger: Instance, occasion: Occasion) -> Self {
        let policy = Arc::clone(policy);
        Self { policy, rule, trigger, known: None, occasion, owned: None, disturbed: None, retargeted: false }
    }

    pub fn rule(&self) -> &Rule {
        &self.policy.rules[self.rule]
    }

    pub fn owns(&self, generated: &Generated) -> bool {
        self.policy.made(generated)
            && generated.owner.rule == self.rule().name
            && generated.trigger.is(&self.trigger)
    }

    pub fn search(&self, session: &Session) -> Search {
        Search {
            kinds: self.rule().target_kinds(session.catalog),
            namespace: self.policy.reference.namespace.clone(),
            labels: search_labels(&self.policy.reference.name, &self.rule().name, &self.trigger.uid),
        }
    }

    pub fn owned(&mut self, session: &Session) -> Result<&[Generated], Failure> {
        if self.owned.is_none() {
            let mut found = session.search(&self.search(session))?;
            found.retain(|generated| self.owns(generated));
            self.owned = Some(found);
        }
        Ok(self.owned.as_deref().unwrap_or_default())
    }

    /// Whether the trigger will be fetched.
    pub fn needs_trigger(&self) -> bool {
        self.known.is_none()
            && self.is_in_bounds()
            && (self.rule().synchronize || self.occasion != Occasion::Upkeep)
    }

    fn is_in_bounds(&self) -> bool {
        let bound = &self.policy.reference.namespace;
        bound.is_empty() || *bound == self.trigger.object.namespace
    }

    fn fetch_trigger(&self, session: &Session) -> Result<Option<Rc<Trigger>>, Failure> {
        if let Some(known) = &self.known {
            return known.clone().map(Some);
        }
        let generated = self.disturbed.iter().chain(self.owned.iter().flatten()).take(1);
        let guesses: Vec<&str> =
            generated.flat_map(|one| [&*one.target.namespace, &*one.target.name]).collect();
        let found =
            session.locate(&self.trigger, &guesses).map_err(|failure| failure.within("the trigger"))?;
        found.map(|object| Trigger::existing(object, session).map(Rc::new)).transpose()
    }

    pub fn decide(
        &mut self,
        session: &Session,
        world: &dyn World,
        own_user: &str,
    ) -> Result<Decision, Failure> {
        let policy = Arc::clone(&self.policy);
        let rule = &policy.rules[self.rule];
        if !self.is_in_bounds() {
            return Ok(Decision::Skip("the trigger is outside the policy's namespace".into()));
        }
        if self.known.is_none() && !self.needs_trigger() {
            return Ok(Decision::Leave("the rule is not synchronized"));
        }
        let cleans_up = (rule.synchronize || self.occasion == Occasion::Cleanup) && !rule.fires_on_delete;
        let withdraw = |reason| match &rule.fault {
            _ if !cleans_up => {
                Ok(Decision::Skip(format!("{reason}, and the rule does not clean up after it")))
            }
            Some(fault) => Err(fault.clone()),
            None => Ok(Decision::Withdraw(reason)),
        };
        let Some(trigger) = self.fetch_trigger(session)? else {
            return match self.occasion {
                Occasion::Existing => Err(super::trigger::gone(&self.trigger)),
                _ => withdraw("the trigger is gone"),
            };
        };
        if self.trigger.object.name.is_empty() {
            self.trigger.object.name.clone_from(&trigger.instance.object.name);
        }
        if !rule.covers_kind(&trigger, session.catalog) && trigger.admitted {
            return Ok(Decision::Skip(rule.explain_other_kind(&trigger, session.catalog)));
        }
        let operation = trigger.request.operation;
        let deleted = operation == Operation::Delete;
        if deleted && !rule.fires_on_delete {
            return withdraw("the trigger is gone");
        }
        if !deleted && trigger.is_terminating() && (rule.synchronize || !trigger.admitted) {
            return withdraw("the trigger is being deleted");
        }

        let access = Access::new(session, &policy.reference.namespace);
        let confined = Confined(world);
        let world = if access.bound.is_empty() { world } else { &confined };
        let evaluation = Evaluation { trigger: &trigger, access: &access, world, allowances: &Value::Null };
        let new = trigger.admitted && operation == Operation::Create;
        if new && self.owned.is_none() && trigger.request.subresource.is_empty() {
            self.owned = Some(Vec::new());
        }
        let (allowances, may_add) = match self.firing(evaluation, own_user)? {
            Firing::Excepted(exception) => {
                return Ok(Decision::Skip(format!("{exception} exempts the trigger")));
            }
            Firing::Yes(allowances) => (allowances, true),
            Firing::No(reason) => {
                let tends = rule.synchronize || self.occasion == Occasion::Cleanup;
                let stored =
                    !deleted && operation != Operation::Connect && trigger.request.subresource.is_empty();
                if !tends || !stored || self.owned(session)?.is_empty() && self.disturbed.is_none() {
                    return Ok(Decision::Skip(reason.into()));
                }
                match self.standing(evaluation)? {
                    Standing::Excepted(exception) => {
                        return Ok(Decision::Skip(format!("{exception} exempts the trigger")));
                    }
                    Standing::Lapsed if rule.momentary || access.doubtful.get() => {
                        return Ok(Decision::Leave(reason));
                    }
                    Standing::Lapsed => return Ok(Decision::Withdraw("the trigger does not match any more")),
                    Standing::Holds { .. } if !rule.synchronize => {
                        return Ok(Decision::Leave("the trigger still matches"));
                    }
                    Standing::Holds { .. } if rule.renders.identity => {
                        return Ok(Decision::Leave(USES_REQUESTER));
                    }
                    Standing::Holds { allowances, surely } => (allowances, surely),
                }
            }
        };
        if rule.synchronize && rule.renders.identity && !trigger.admitted {
            return Ok(Decision::Leave(USES_REQUESTER));
        }
        let (objects, rendered) = desired::render(rule, Evaluation { allowances: &allowances, ..evaluation });
        let conclusive =
            may_add && rendered.failures.is_empty() && !access.doubtful.get() && !rule.renders.admission;
        Ok(Decision::Converge(Box::new(Wanted {
            trigger: Rc::clone(&trigger),
            objects,
            rendered,
            may_add,
            conclusive,
        })))
    }

    fn firing(&self, evaluation: Evaluation, own_user: &str) -> Result<Firing, Failure> {
        let (rule, trigger) = (self.rule(), evaluation.trigger);
        let by_itself = if trigger.admitted {
            !own_user.is_empty() && trigger.request.user.username == own_user
        } else {
            Generated::read(trigger.object())
                .is_some_and(|made| self.occasion == Occasion::CatchUp || self.policy.made(&made))
        };
        let reason = match self.occasion {
            Occasion::Upkeep | Occasion::Cleanup => "the rule has generated nothing for the trigger",
            Occasion::Admission | Occasion::CatchUp if !self.policy.admission => {
                "the policy ignores admissions"
            }
            Occasion::CatchUp if rule.tests.identity => "who made the trigger is not known",
            _ if by_itself && rule.skips_own_writes => "the trigger was itself generated",
            _ => {
                let firing = self.fires(rule, evaluation)?;
                let earlier = &self.policy.rules[..if self.policy.first_rule_only { self.rule } else { 0 }];
                // One that fails has had its turn too.
                let had_turn = |other| matches!(self.fires(other, evaluation), Ok(Firing::Yes(_)) | Err(_));
                let superseded = matches!(firing, Firing::Yes(_)) && earlier.iter().any(had_turn);
                return Ok(if superseded {
                    Firing::No("an earlier rule applies, and applyRules is One")
                } else {
                    firing
                });
            }
        };
        Ok(Firing::No(reason))
    }

    fn fires(&self, rule: &Rule, evaluation: Evaluation) -> Result<Firing, Failure> {
        let Evaluation { trigger, access, .. } = evaluation;
        let operations = match self.occasion {
            Occasion::Existing => Operations::NONE,
            _ => Operations::named(trigger.request.operation.as_str()),
        };
        if let Some(failure) = trigger.roles_failure.as_ref().filter(|_| (rule.tests | rule.renders).roles) {
            return Err(failure.clone());
        }
        let selected = rule.selects(trigger, access.session, operations, Trust::Everything)? == Verdict::Yes;
        if let Some(fault) =
            rule.fault.as_ref().filter(|_| selected || rule.trigger_kinds(access.session.catalog).is_empty())
        {
            return Err(fault.clone());
        }
        if !selected || operations == Operations::DELETE && !rule.fires_on_delete {
            return Ok(Firing::No("the rule does not match"));
        }
        let allowances = match exceptions::exemption(&self.policy, rule, evaluation)? {
            Exemption::Whole(exception) => return Ok(Firing::Excepted(exception)),
            Exemption::Allowances(allowances) => allowances,
        };
        let holds =
            rule.conditions(Evaluation { allowances: &allowances, ..evaluation }, Trust::Everything)?;
        Ok(if holds == Verdict::Yes {
            Firing::Yes(allowances)
        } else {
            Firing::No("the conditions do not hold")
        })
    }

    /// Whether a trigger that has objects still matches, on the object alone.
    fn standing(&self, evaluation: Evaluation) -> Result<Standing, Failure> {
        let (rule, Evaluation { trigger, access, .. }) = (self.rule(), evaluation);
        if let Some(fault) = &rule.fault {
            return Err(fault.clone());
        }
        if rule.selects(trigger, access.session, Operations::ALL, Trust::ObjectAlone)? == Verdict::No {
            return Ok(Standing::Lapsed);
        }
        let allowances = match exceptions::exemption(&self.policy, rule, evaluation)? {
            Exemption::Whole(exception) => return Ok(Standing::Excepted(exception)),
            Exemption::Allowances(allowances) => allowances,
        };
        let evaluation = Evaluation { allowances: &allowances, ..evaluation };
        if rule.conditions(evaluation, Trust::ObjectAlone)? == Verdict::No {
            return Ok(Standing::Lapsed);
        }
        // A condition on other objects may turn false by the rule's own doing, as "unless one exists" does.
        // So it counts only if this very change turned it.
        let refused = rule.tests.outside && rule.conditions(evaluation, Trust::Surroundings)? == Verdict::No;
        if refused && !trigger.request.old_object.is_null() {
            let request = Request { object: trigger.request.old_object.clone(), ..trigger.request.clone() };
            let before = Trigger::admitted(request, access.session.catalog);
            if rule.conditions(Evaluation { trigger: &before, ..evaluation }, Trust::Surroundings)?
                != Verdict::No
            {
                return Ok(Standing::Lapsed);
            }
        }
        Ok(Standing::Holds { surely: !refused && !rule.tests.identity && !rule.momentary, allowances })
    }
}

const USES_REQUESTER: &str = "the rule renders who made the request, so it cannot be rendered again";

enum Standing {
    Lapsed,
    Excepted(ObjectRef),
    Holds { allowances: Value, surely: bool },
}
