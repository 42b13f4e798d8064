//! What is kept of a run of any size: as many steps as fit one response, with room held for failures.

use serde_json::Value;

use crate::generate::{Action, Outcome, Plan, RuleResult, Step};

/// Objects are kept up to the first, other steps up to the second, and failed steps up to the third.
const OBJECT_BYTES: usize = 1 << 20;
const STEP_BYTES: usize = 3 << 19;
const FAILURE_BYTES: usize = 1 << 21;

#[derive(Default)]
pub struct Summary {
    steps: Vec<Step>,
    bytes: usize,
    /// Stands for the steps that did not fit.
    rest: Option<RuleResult>,
    steps_left_out: usize,
    writes_left_out: usize,
}

impl Summary {
    pub fn extend(&mut self, steps: Vec<Step>) {
        steps.into_iter().for_each(|step| self.push(step));
    }

    fn push(&mut self, mut step: Step) {
        let failed = step.result.outcome == Outcome::Error;
        let named = |action: &Action| {
            200 + action.target.name.len() + step.result.policy.name.len() + step.result.rule.len()
        };
        let size = 400 + step.result.message.len() + step.actions.iter().map(named).sum::<usize>();
        if self.bytes + size > if failed { FAILURE_BYTES } else { STEP_BYTES } {
            return self.leave_out(step);
        }
        self.bytes += size;
        for action in &mut step.actions {
            let size = if self.bytes < OBJECT_BYTES { action.object.to_string().len() } else { OBJECT_BYTES };
            if self.bytes + size <= OBJECT_BYTES { self.bytes += size } else { action.object = Value::Null }
        }
        self.steps.push(step);
    }

    fn leave_out(&mut self, Step { result, actions, .. }: Step) {
        self.steps_left_out += 1;
        self.writes_left_out += actions.iter().filter(|action| action.applied).count();
        let rest =
            self.rest.get_or_insert_with(|| RuleResult { policy: result.policy, ..RuleResult::default() });
        rest.retryable |= result.retryable;
        if rest.outcome != Outcome::Error && result.outcome != Outcome::Skip {
            (rest.outcome, rest.code) = (result.outcome, result.code);
        }
    }

    pub fn into_plan(mut self) -> Plan {
        let (steps, writes) = (self.steps_left_out, self.writes_left_out);
        let message = format!("{steps} more results, with {writes} applied writes, do not fit one response");
        self.steps
            .extend(self.rest.map(|rest| Step { result: RuleResult { message, ..rest }, ..Step::default() }));
        Plan { steps: self.steps, next_page_token: String::new() }
    }
}
