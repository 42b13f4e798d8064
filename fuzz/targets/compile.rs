//! Compile and Default, from text: every webhook is valid, a second run changes nothing, and the
//! incremental compiler gives the same bytes.

#![no_main]

use policyc::admission::Configuration;
use policyc::catalog::Catalog;
use policyc::compile::{Compiler, Item, Manifest, Narrowing, Options, PolicySet};
use policyc::expr::cel::condition;
use policyc::manifest;
use policyc::policy::{Policy, defaults};

policyc_fuzz::document_target!("../seeds/compile.yaml", compile);

fn compile(text: &str) -> Option<()> {
    let narrowing = [Narrowing::Full, Narrowing::Full, Narrowing::Kyverno, Narrowing::None][text.len() % 4];
    let (options, catalog) = (Options { narrowing, ..Options::default() }, Catalog::embedded());
    let compiler = Compiler::new(1 << 20);
    let compiled = compiler.compile(&[text], &options, &[""; 0], &catalog).ok()?;
    let live = [&compiled.configurations.validating, &compiled.configurations.mutating];
    for json in live {
        let configuration: Configuration = serde_json::from_str(json).unwrap();
        assert_eq!(configuration.faults().find(|fault| fault.is_error()), None);
        for handed_over in configuration.webhooks.iter().flat_map(|webhook| &webhook.match_conditions) {
            assert_eq!(condition::check(&handed_over.expression), Ok(()));
        }
    }
    assert!(compiler.compile(&[text], &options, &live, &catalog).unwrap().up_to_date);

    // A set holds one object of each name, so only distinct policies can be compared.
    let (items, mut set) = (Manifest::read(text).unwrap().0, PolicySet::new(options, catalog).unwrap());
    let crds = items.iter().filter(|item| matches!(item, Item::Crd(_))).count();
    items.into_iter().for_each(|item| set.upsert(item).unwrap());
    let update = set.update();
    if update.policies.len() == compiled.policies.len() && crds < 2 {
        assert_eq!(update.configurations.digest, compiled.configurations.digest);
    }

    for document in manifest::read(text).unwrap() {
        let (policy, object) = (Policy::read(&document.json).ok()?, document.decode().ok()?);
        drop(defaults::apply(&policy, object, defaults::Options { inline_autogen: true }));
    }
    Some(())
}
