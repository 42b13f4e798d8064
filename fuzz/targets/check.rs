//! Check, from text: each webhook gets a verdict under both profiles, remedies included.

#![no_main]

use policyc::admission::inventory::Inventory;
use policyc::catalog::Catalog;
use policyc::check::{self, Options, Profile};
use policyc::manifest;
use policyc::quota::Quota;

policyc_fuzz::document_target!("../seeds/check.yaml", judge);

fn judge(text: &str) -> Option<()> {
    let mut inventory = Inventory::default();
    let memory = Quota::new(manifest::MAX_TOTAL_BYTES);
    manifest::read(text).ok()?.iter().try_for_each(|document| inventory.add(document, &memory)).ok()?;
    let catalog = inventory.catalog(Catalog::embedded()).ok()?;
    let webhooks: usize = inventory.configurations.iter().map(|it| it.webhooks.len()).sum();
    for profile in [Profile::Kubernetes, Profile::Gardener] {
        let report = check::check(
            inventory.clone(),
            &catalog,
            &Options { profile, remediate: true, matchers: vec![] },
        )
        .ok()?;
        assert_eq!(report.verdicts.len(), webhooks);
    }
    Some(())
}
