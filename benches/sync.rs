//! One changed policy in a set, as Sync and Reconcile handle it: reading the text included.

mod workload;

use policyc::catalog::Catalog;
use policyc::compile::{Manifest, Options, PolicySet, Update};
use serde_json::json;
use workload::{Workload, median, timed};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn upsert(set: &mut PolicySet, texts: &[String]) -> Update {
    texts.iter().flat_map(|text| Manifest::read(text).unwrap().0).for_each(|item| set.upsert(item).unwrap());
    set.update()
}

fn main() {
    println!(
        "{:>26} {:>12} {:>12} {:>10} {:>10}",
        "policies", "same routes", "new routes", "output", "ns a byte"
    );
    // A policy with conditions has a webhook of its own, so only with those does the output grow.
    for has_conditions in [false, true] {
        for count in [100, 1000, 10_000] {
            let mut policies = Workload::new().policies(count);
            if !has_conditions {
                policies
                    .iter_mut()
                    .for_each(|text| *text = text.replace("matchConditions", "auditAnnotations"));
            }
            let mut set = PolicySet::new(Options::default(), Catalog::embedded()).unwrap();
            upsert(&mut set, &policies);
            let edited = |round: usize| {
                let text = [policies[round * 7919 % count].replace("medium", &round.to_string())];
                timed(|| assert!(!upsert(&mut set, &text).changed))
            };
            let same = median((0..2001).map(edited).collect());
            let mut bytes = 0;
            let rerouted = |round: usize| {
                let matches =
                    json!({"resources": {"kinds": ["LimitRange"], "namespaces": [format!("n{round}")]}});
                let spec = json!({"rules": [{"name": "r", "match": matches, "validate": {"deny": {}}}]});
                let text = [json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "moving"}, "spec": spec}).to_string()];
                timed(|| {
                    let update = upsert(&mut set, &text);
                    assert!(update.changed);
                    bytes = update.configurations.validating.len() + update.configurations.mutating.len();
                })
            };
            let new = median((0..101).map(rerouted).collect());
            let label = format!("{count}{}", if has_conditions { ", 4% with conditions" } else { "" });
            println!(
                "{label:>26} {same:>12.2?} {new:>12.2?} {bytes:>10} {:>10}",
                new.as_nanos() / bytes as u128
            );
        }
    }
}
