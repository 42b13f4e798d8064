//! Changes a document as a tree. Most changes to its bytes would get no further than the parser.

use std::sync::OnceLock;

use libfuzzer_sys::fuzzer_mutate;
use policyc::manifest;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

/// Every value in the seeds, with its key if it has one.
type Parts = Vec<(String, Value)>;

pub fn mutate(seeds: &str, data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    static PARTS: OnceLock<Parts> = OnceLock::new();
    let parts = PARTS.get_or_init(|| {
        let mut parts = Parts::new();
        manifest::values(seeds).unwrap().iter().for_each(|document| collect("", document, &mut parts));
        parts
    });
    let mut rng = StdRng::seed_from_u64(seed.into());
    let tree = str::from_utf8(&data[..size]).ok().and_then(|text| manifest::value(text).ok());
    if let Some(mut tree) = tree.filter(|_| rng.random_ratio(9, 10)) {
        let mut place = rng.random_range(0..count(&tree));
        visit("", &mut tree, &mut place, &mut |key, node| change(key, node, parts, &mut rng));
        let text = tree.to_string();
        if text.len() <= max_size {
            data[..text.len()].copy_from_slice(text.as_bytes());
            return text.len();
        }
    }
    fuzzer_mutate(data, size, max_size)
}

fn collect(key: &str, node: &Value, parts: &mut Parts) {
    parts.push((key.into(), node.clone()));
    match node {
        Value::Array(items) => items.iter().for_each(|item| collect(&format!("{key}[]"), item, parts)),
        Value::Object(map) => map.iter().for_each(|(key, value)| collect(key, value, parts)),
        _ => {}
    }
}

fn count(node: &Value) -> usize {
    1 + match node {
        Value::Array(items) => items.iter().map(count).sum(),
        Value::Object(map) => map.values().map(count).sum(),
        _ => 0,
    }
}

/// Calls `change` on the node that is `place` steps ahead, and tells whether it was found.
fn visit(key: &str, node: &mut Value, place: &mut usize, change: &mut impl FnMut(&str, &mut Value)) -> bool {
    if *place == 0 {
        change(key, node);
        return true;
    }
    *place -= 1;
    match node {
        Value::Array(items) => items.iter_mut().any(|item| visit(&format!("{key}[]"), item, place, change)),
        Value::Object(map) => map.iter_mut().any(|(key, value)| visit(key, value, place, change)),
        _ => false,
    }
}

fn change(key: &str, node: &mut Value, parts: &Parts, rng: &mut StdRng) {
    let namesake = |key: &str, rng: &mut StdRng| {
        let namesakes: Vec<_> = parts.iter().filter(|(name, _)| name == key).collect();
        namesakes.choose(rng).map_or(Value::Null, |(_, value)| value.clone())
    };
    match (rng.random_range(0..10), node) {
        (0..4, Value::String(text)) => {
            let (mut bytes, size) = (text.as_bytes().to_vec(), text.len());
            bytes.resize(size + 64, 0);
            let size = fuzzer_mutate(&mut bytes, size, size + 64);
            *text = String::from_utf8_lossy(&bytes[..size]).into();
        }
        (0, Value::Array(items)) => items.retain(|_| rng.random()),
        (1..4, Value::Array(items)) => items.push(namesake(&format!("{key}[]"), rng)),
        (0, Value::Object(map)) => map.retain(|_, _| rng.random_ratio(3, 4)),
        (1..4, Value::Object(map)) => map.extend(namesake(key, rng).as_object().cloned().unwrap_or_default()),
        (4, node) => {
            let odd =
                json!([null, true, false, 0, -1, u64::MAX, i64::MIN, 1e308, "", "*", "ü", [], {}, [null]]);
            *node = odd.as_array().unwrap().choose(rng).unwrap().clone();
        }
        (5, node) => *node = parts.choose(rng).unwrap().1.clone(),
        (_, node) => *node = namesake(key, rng),
    }
}
