//! The functions of `signatures.txt`.
//!
//! Each file matches on a name and its arguments, and answers `None` for what is not its own. Every
//! call pays for reading its text arguments here; a function pays itself for lists and for its result.

mod convert;
mod formats;
mod hosted;
mod kyverno;
mod lists;
mod math;
mod network;
mod operators;
mod patterns;
mod printf;
mod strings;
mod time;
mod url;
mod versions;

use std::sync::Arc;

pub use convert::json_text;

pub use kyverno::Image;
pub use lists::sort_by_key;
use regex::Regex;
pub use url::Url;

use super::budget::Budget;
use super::compare::text_length;
use super::error::{Error, Result};
use super::host::Host;
use super::signatures::Function;
use super::value::Value;
use crate::expr::World;

pub struct Context<'a> {
    pub budget: Budget,
    pub host: &'a dyn Host,
    world: &'a dyn World,
}

impl<'a> Context<'a> {
    pub fn new(world: &'a dyn World, host: &'a dyn Host) -> Self {
        Self { budget: Budget::default(), host, world }
    }

    /// The compiled pattern, paid for together with one search of `text`.
    fn regex(&self, pattern: &str, text: &str) -> Result<Arc<Regex>> {
        self.budget.scan(text.len().saturating_mul(1 + pattern.len() / 8))?;
        self.budget.patterns.get(pattern, |steps| self.budget.step(steps))
    }
}

type Answer<'a> = Result<Option<Value<'a>>>;
type Library = for<'a> fn(&Context, &str, &[Value<'a>]) -> Answer<'a>;

/// The most used come first.
const LIBRARIES: [Library; 13] = [
    operators::call,
    strings::call,
    convert::call,
    lists::call,
    patterns::call,
    hosted::call,
    time::call,
    math::call,
    versions::call,
    url::call,
    network::call,
    formats::call,
    kyverno::call,
];

pub fn call<'a>(context: &Context, function: &Function, arguments: &[Value<'a>]) -> Result<Value<'a>> {
    context.budget.scan(arguments.iter().map(text_length).sum())?;
    let answer = LIBRARIES.iter().find_map(|library| library(context, function.name, arguments).transpose());
    match answer {
        Some(Ok(value)) => Ok(value),
        Some(Err(error)) => {
            Err(Error { message: format!("`{}`: {}", function.label(), error.message), ..error })
        }
        None => {
            let types: Vec<_> = arguments.iter().take(8).map(Value::type_name).collect();
            Err(Error::failed(format!("`{}` cannot be applied to ({})", function.label(), types.join(", "))))
        }
    }
}

/// Turns the absence of a result into an error.
trait OrFail<T> {
    fn or_fail(self, message: &str) -> Result<T>;
}

impl<T> OrFail<T> for Option<T> {
    fn or_fail(self, message: &str) -> Result<T> {
        self.ok_or_else(|| Error::failed(message))
    }
}

/// A count where a negative number means all.
fn at_most(count: i64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::expr::FixedWorld;
    use crate::expr::cel::host::NoHost;
    use crate::expr::cel::signatures;
    use crate::expr::cel::types::Type;

    fn sample(of: &Type, budget: &Budget) -> Option<Value<'static>> {
        Some(match of {
            Type::List(element) => budget.list(sample(element, budget)).ok()?,
            Type::Map(..) => budget.map(Default::default()).ok()?,
            Type::Optional(value) => budget.optional(sample(value, budget)).ok()?,
            Type::Named("bool") => Value::Bool(true),
            Type::Named("int") => Value::Int(1),
            Type::Named("uint") => Value::Uint(1),
            Type::Named("double") => Value::Double(1.0),
            Type::Named("bytes") => Value::Bytes([1].into()),
            Type::Named("duration") => Value::Duration(1),
            Type::Named("timestamp") => Value::Timestamp(jiff::Timestamp::UNIX_EPOCH.into()),
            Type::Named("Quantity") => Value::Quantity(Rc::new(1.into())),
            Type::Named("Semver") => Value::Semver(Rc::new(semver::Version::new(1, 0, 0))),
            Type::Named("URL") => Value::Url(Rc::new(Url::parse("/a")?)),
            Type::Named("IP") => Value::Ip("::1".parse().ok()?),
            Type::Named("CIDR") => Value::Cidr("::1/8".parse().ok()?),
            Type::Named("Image") => Value::Image(Rc::new(Image::parse("nginx")?)),
            Type::Named("Format") => Value::Format("uuid"),
            Type::Named("string") | Type::Dyn | Type::Parameter(_) => Value::string("a"),
            // The authorizer's types have no values: it is always unknown.
            _ => return None,
        })
    }

    #[test]
    fn every_declared_overload_is_implemented() {
        let world = FixedWorld::default();
        // These two do not evaluate their second argument unless they must, so they are the evaluator's.
        for function in signatures::all().filter(|function| !matches!(function.name, ".or" | ".orValue")) {
            for parameters in function.overloads.iter().filter_map(|overload| overload.parameters.as_ref()) {
                let context = Context::new(&world, &NoHost);
                let arguments: Option<Vec<_>> =
                    parameters.iter().map(|of| sample(of, &context.budget)).collect();
                if let Some(Err(error)) = arguments.map(|arguments| call(&context, function, &arguments)) {
                    assert!(!error.message.contains("cannot be applied"), "{error}");
                }
            }
        }
    }
}
