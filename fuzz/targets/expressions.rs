//! One text as JMESPath and as CEL, with the proof and the rewriting that Compile does to CEL.

#![no_main]

use policyc::expr::{FixedWorld, cel, jmespath};
use policyc_fuzz::VARIABLES;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let world = FixedWorld::default();
    drop(jmespath::compile(text).and_then(|query| query.search(&VARIABLES, &world)));
    drop(cel::evaluate(text, &VARIABLES, &world));
    if cel::condition::check(text).is_ok() {
        cel::compile(text).expect("what the API server accepts can be explained");
    }
    cel::rewrite::for_controller(text, "spec.template");
});
