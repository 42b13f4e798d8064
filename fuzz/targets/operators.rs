//! Preconditions, with the quantities, durations, versions, ranges and wildcards that they compare.

#![no_main]

use policyc::expr::conditions::Conditions;
use policyc::manifest;
use policyc_fuzz::{document_target, with_env};

document_target!("../seeds/operators.yaml", decide);

fn decide(text: &str) -> Option<bool> {
    let conditions = Conditions::compile(&manifest::value(text).ok()?).ok()?;
    with_env(|env| conditions.holds(env)).ok()
}
