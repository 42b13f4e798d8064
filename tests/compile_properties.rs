//! What holds for any set of policies. `POLICYC_ROUNDS` asks for more than the quick default.

mod random;
mod routed;

use std::collections::BTreeMap;

use policyc::admission::rule::constraints_match;
use policyc::catalog::Catalog;
use policyc::compile::{Exemptions, Manifest, Narrowing, Options, PolicySet};
use policyc::diagnostic::ObjectRef;
use policyc::policy::matching::{Candidate, Matcher, Verdict};
use policyc::policy::{Body, Policy};
use random::Random;
use routed::{Change, Routed, options};
use serde_json::{Value, json};

fn rounds(quick: u64) -> std::ops::Range<u64> {
    0..std::env::var("POLICYC_ROUNDS").map_or(quick, |rounds| rounds.parse().unwrap())
}

fn policies(random: &mut Random) -> Vec<Value> {
    // A few large sets reach the limits at which filters are widened.
    let count = if random.chance(5) { 120 } else { 1 + random.below(8) };
    (0..count).map(|index| random.policy(&format!("p{index}"))).collect()
}

/// Whether the policy's own match accepts the request, by the engine's logic and not the compiler's.
fn acts_on(text: &Value, policy: &Policy, change: &Change) -> bool {
    let catalog = Catalog::embedded();
    let request = change.request(&catalog);
    if policy.namespace().is_some_and(|own| !request.is_namespaced() || own != request.namespace) {
        return false;
    }
    let labels = json!(change.namespace_labels);
    let Body::Classic(classic) = &policy.body else {
        return constraints_match(
            &serde_json::from_value(text["spec"]["matchConstraints"].clone()).unwrap(),
            &request,
            &labels,
        );
    };
    let rule = &classic.rules[0];
    let accepts = Matcher::new(&rule.matches, &rule.excludes).verdict(&Candidate::of(
        &request,
        &catalog,
        Some(&labels),
    ));
    // There is nothing to mutate in a deletion, unless the rule insists.
    let is_futile = rule.actions.mutates && request.operation.as_str() == "DELETE";
    accepts == Verdict::Yes && !is_futile
}

#[test]
fn every_request_that_a_policy_acts_on_is_routed_and_no_path_is_called_twice() {
    let (mut acted, mut spared) = (0, 0);
    for seed in rounds(150) {
        let mut random = Random::new(seed);
        let texts = policies(&mut random);
        let read: Vec<_> = texts.iter().map(|text| Policy::read(&text.to_string()).unwrap()).collect();
        let routed = Routed::new(&texts);
        for change in (0..60).map(|_| random.change()) {
            let mut paths = routed.paths(&change);
            for ((text, policy), (_, status)) in texts.iter().zip(&read).zip(&routed.compiled.policies) {
                if acts_on(text, policy, &change) {
                    acted += 1;
                    assert!(
                        status.paths.iter().any(|path| paths.contains(&path.as_str())),
                        "seed {seed}: {text} lost {change:?}"
                    );
                }
            }
            spared += usize::from(paths.is_empty());
            paths.sort_unstable();
            assert!(
                paths.is_sorted_by(|left, right| left < right),
                "seed {seed}: {change:?} went to {paths:?}"
            );
        }
    }
    assert!(acted > 1000 && spared > 1000, "the sample is lopsided: {acted} acted on, {spared} spared");
}

#[test]
fn adding_a_policy_takes_no_route_from_another() {
    for seed in rounds(50) {
        let mut random = Random::new(seed + (1 << 32));
        let texts = policies(&mut random);
        let exemptions = Exemptions {
            namespaces: vec!["shop".into()],
            object_selector: "tier!=db".into(),
            ..Exemptions::default()
        };
        let narrowing = random.one(&[Narrowing::Full, Narrowing::Full, Narrowing::Kyverno]);
        let options = Options { exemptions: random.chance(30).then_some(exemptions), ..options(narrowing) };
        let (alone, together) = (Routed::with(&texts[..1], &options), Routed::with(&texts, &options));
        for change in (0..60).map(|_| random.change()) {
            let mut paths = together.paths(&change);
            assert!(alone.paths(&change).iter().all(|path| paths.contains(path)), "seed {seed}: {change:?}");
            paths.sort_unstable();
            assert!(
                paths.is_sorted_by(|left, right| left < right),
                "seed {seed}: {change:?} went to {paths:?}"
            );
        }
    }
}

#[test]
fn order_does_not_matter() {
    for seed in rounds(50) {
        let mut random = Random::new(seed + (2 << 32));
        let mut texts = policies(&mut random);
        let options = options(random.one(&[Narrowing::Full, Narrowing::Full, Narrowing::Kyverno]));
        let first = Routed::with(&texts, &options).compiled.configurations;
        texts.sort_by_cached_key(|_| random.below(1000));
        assert_eq!(first, Routed::with(&texts, &options).compiled.configurations, "seed {seed}");
    }
}

#[test]
fn a_set_gives_the_same_as_compiling_what_it_holds() {
    let mut merged = 0;
    for seed in rounds(12) {
        let mut random = Random::new(seed + (3 << 32));
        let narrowing = random.one(&[Narrowing::Full, Narrowing::Full, Narrowing::Kyverno, Narrowing::None]);
        let is_crowded = seed % 6 == 0;
        // With this bundle only eleven webhooks fit, so paths fold and filters pool as policies come and go.
        let ca_bundle = if is_crowded { "-----BEGIN CERTIFICATE-----".repeat(2400) } else { String::new() };
        let options =
            Options { narrowing, ca_bundle, policy_names_in_paths: random.chance(30), ..Options::default() };
        let mut set = PolicySet::new(options.clone(), Catalog::embedded()).unwrap();
        let (mut held, mut statuses, mut last) = (BTreeMap::<ObjectRef, Value>::new(), BTreeMap::new(), None);
        for _ in 0..20 {
            for _ in 0..=random.below(if is_crowded { 8 } else { 3 }) {
                if random.chance(30) && !held.is_empty() {
                    let gone = held.keys().nth(random.below(held.len())).unwrap().clone();
                    assert!(set.remove(&gone) && held.remove(&gone).is_some());
                    statuses.remove(&gone);
                } else {
                    let name = format!("p{}", random.below(if is_crowded { 100 } else { 4 }));
                    let policy = random.policy(&name);
                    set.upsert(Manifest::read(&policy.to_string()).unwrap().0.remove(0)).unwrap();
                    held.insert(ObjectRef::of(&policy), policy);
                }
            }
            let update = set.update();
            merged += update.diagnostics.iter().filter(|it| it.code == "webhooks-merged").count();
            let whole = Routed::with(&held.values().cloned().collect::<Vec<_>>(), &options).compiled;
            assert_eq!(update.configurations, whole.configurations, "seed {seed}");
            assert_eq!(update.changed, last.replace(whole.configurations.digest.clone()) != last);
            for status in update.policies {
                assert_ne!(
                    statuses.insert(status.policy.clone(), status.clone()),
                    Some(status),
                    "seed {seed}"
                );
            }
            assert!(statuses.values().eq(whole.policies.iter().map(|(_, status)| status)), "seed {seed}");
        }
    }
    assert!(merged > 0, "no set reached the size limit");
}
