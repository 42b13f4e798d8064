//! What the fuzz targets share. A target fails on a panic, and on a broken promise that it asserts.

mod mutate;

use std::sync::LazyLock;

pub use mutate::mutate;
use policyc::expr::{Env, FixedWorld};
use policyc::manifest;
use serde_json::{Map, Value};

/// An object's author chose the text of `hostile`.
pub static VARIABLES: LazyLock<Value> = LazyLock::new(|| {
    let text = r#"
        hostile: "{{ canary }} $(./canary) ../a/b?c=d&e#f ' \" `"
        canary: tweet
        n: 3
        list: [1, 2.5, "1Gi", "2h", null, [true], {a: b}]
        object: &pod
          metadata: {name: web, namespace: shop, labels: {app: web, a.b/c: ü}}
          spec: {containers: [{name: a, image: "r.example/a:1.2.3"}, {name: b, image: b}]}
        request: {operation: CREATE, object: *pod}
    "#;
    manifest::value(text).unwrap()
});

pub fn with_env<T>(work: impl FnOnce(&Env<'_>) -> T) -> T {
    let names: &Map<String, Value> = VARIABLES.as_object().unwrap();
    work(&Env::new(names, &FixedWorld::default()))
}

/// A target whose input is YAML or JSON, and is mutated as a tree with parts of the target's seeds.
#[macro_export]
macro_rules! document_target {
    ($seeds:literal, $check:path) => {
        libfuzzer_sys::fuzz_target!(|text: &str| {
            _ = $check(text);
        });
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::mutate(include_str!($seeds), data, size, max_size, seed)
        });
    };
}
