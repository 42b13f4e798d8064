//! The syntax of kinds and of resources: a query finds resources or says why not.

#![no_main]

use policyc::catalog::{Catalog, KindSelector};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let catalog = Catalog::embedded();
    for resolution in [catalog.kind_resolution(text), catalog.resource_resolution(text)] {
        assert!(!resolution.resources.is_empty() || !resolution.diagnostics.is_empty());
    }
    let Ok(selector) = KindSelector::parse(text) else { return };
    for found in catalog.resolve_kind(&selector) {
        assert!(selector.matches(&found.group, &found.version, &found.parent_kind, &found.subresource));
    }
});
