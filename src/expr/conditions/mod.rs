//! Preconditions: `key`, `operator` and `value`, under `any` and `all` or in a bare list.
//!
//! Both sides are templates. Evaluation stops as soon as the answer is known, and a variable that cannot
//! be resolved is an error, never false.

mod membership;
mod ordering;

use std::cmp::Ordering;

use serde_json::Value;

use self::membership::Quantifier;
use super::template::{Query, Template};
use super::{Env, Error};
use crate::diagnostic::nearest;

#[derive(Debug, Default)]
pub struct Conditions {
    /// An empty list, unlike an absent one, never holds.
    any: Option<Vec<Condition>>,
    all: Vec<Condition>,
}

#[derive(Debug)]
struct Condition {
    key: Template,
    operator: Operator,
    value: Template,
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Equals(bool),
    In(bool),
    Quantified(Quantifier, bool),
    Ordered(fn(Ordering) -> bool),
    DurationOrdered(fn(Ordering) -> bool),
}

const OPERATORS: [(&str, Operator); 18] = [
    ("Equals", Operator::Equals(true)),
    ("Equal", Operator::Equals(true)),
    ("NotEquals", Operator::Equals(false)),
    ("NotEqual", Operator::Equals(false)),
    ("In", Operator::In(true)),
    ("NotIn", Operator::In(false)),
    ("AnyIn", Operator::Quantified(Quantifier::Any, true)),
    ("AllIn", Operator::Quantified(Quantifier::All, true)),
    ("AnyNotIn", Operator::Quantified(Quantifier::Any, false)),
    ("AllNotIn", Operator::Quantified(Quantifier::All, false)),
    ("GreaterThan", Operator::Ordered(Ordering::is_gt)),
    ("GreaterThanOrEquals", Operator::Ordered(Ordering::is_ge)),
    ("LessThan", Operator::Ordered(Ordering::is_lt)),
    ("LessThanOrEquals", Operator::Ordered(Ordering::is_le)),
    ("DurationGreaterThan", Operator::DurationOrdered(Ordering::is_gt)),
    ("DurationGreaterThanOrEquals", Operator::DurationOrdered(Ordering::is_ge)),
    ("DurationLessThan", Operator::DurationOrdered(Ordering::is_lt)),
    ("DurationLessThanOrEquals", Operator::DurationOrdered(Ordering::is_le)),
];

impl Conditions {
    /// Null gives conditions that always hold.
    pub fn compile(conditions: &Value) -> Result<Self, Error> {
        let Value::Object(blocks) = conditions else {
            return Ok(Self { any: None, all: list(conditions, "")?.unwrap_or_default() });
        };
        if let Some(other) = blocks.keys().find(|key| !matches!(key.as_str(), "any" | "all")) {
            return Err(Error::syntax(format!("conditions go under `any` or `all`, not `{other:.200}`")));
        }
        Ok(Self {
            any: list(&conditions["any"], "any")?,
            all: list(&conditions["all"], "all")?.unwrap_or_default(),
        })
    }

    pub fn holds(&self, env: &Env<'_>) -> Result<bool, Error> {
        let one_is = |wanted: bool, conditions: &[Condition]| {
            let mut outcomes = conditions.iter().map(|condition| condition.holds(env));
            outcomes.find(|outcome| *outcome != Ok(!wanted)).transpose().map(|found| found.is_some())
        };
        Ok(self.any.as_deref().map_or(Ok(true), |any| one_is(true, any))? && !one_is(false, &self.all)?)
    }

    pub fn queries(&self) -> Vec<&Query> {
        let conditions = self.any.iter().flatten().chain(&self.all);
        conditions
            .flat_map(|condition| [&condition.key, &condition.value])
            .flat_map(Template::queries)
            .collect()
    }
}

fn list(conditions: &Value, name: &str) -> Result<Option<Vec<Condition>>, Error> {
    let items = match conditions {
        Value::Null => return Ok(None),
        Value::Array(items) => items.iter().enumerate(),
        _ => return Err(Error::syntax("conditions must be a list, or lists under `any` and `all`")),
    };
    let compiled = items.map(|(index, item)| {
        Condition::compile(item).map_err(|error| error.within(format_args!("{name}[{index}]")))
    });
    compiled.collect::<Result<_, _>>().map(Some)
}

impl Condition {
    fn compile(condition: &Value) -> Result<Self, Error> {
        let name = condition["operator"].as_str().unwrap_or_default();
        let Some(&(_, operator)) = OPERATORS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
        else {
            let hint = nearest(name, OPERATORS.map(|(known, _)| known))
                .map(|known| format!("; did you mean {known}?"));
            return Err(Error::syntax(format!(
                "there is no operator \"{name:.200}\"{}",
                hint.unwrap_or_default()
            )));
        };
        Ok(Self {
            key: Template::compile(&condition["key"])?,
            operator,
            value: Template::compile(&condition["value"])?,
        })
    }

    fn holds(&self, env: &Env<'_>) -> Result<bool, Error> {
        let (key, value) = (self.key.evaluate(env)?, self.value.evaluate(env)?);
        env.visit(&key)?;
        env.visit(&value)?;
        Ok(match self.operator {
            Operator::Equals(wanted) => !key.is_null() && ordering::equals(&key, &value, env)? == wanted,
            Operator::In(wanted) => membership::is_in(&key, &value, env)? == Some(wanted),
            Operator::Quantified(quantifier, wanted) => {
                membership::quantified(&key, &value, quantifier, wanted, env)?
            }
            Operator::Ordered(accepts) => ordering::compare(&key, &value).is_some_and(accepts),
            Operator::DurationOrdered(accepts) => {
                ordering::compare_durations(&key, &value).is_some_and(accepts)
            }
        })
    }
}
