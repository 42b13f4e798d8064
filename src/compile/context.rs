//! The options and the catalog that one compilation works with, checked and prepared.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::labels::{Filter, Selector};
use super::options::{MAX_CONDITIONS, Options, OptionsError, require};
use crate::admission::names;
use crate::catalog::Catalog;
use crate::expr::cel::condition::{self, Refusal};

#[derive(Clone)]
pub struct Context {
    pub options: Options,
    pub catalog: Arc<Catalog>,
    /// What a request must satisfy not to be exempt, as the caller wrote it.
    pub namespace_selector: LabelSelector,
    pub object_selector: LabelSelector,
    /// The same, in the form that policies' filters have.
    pub not_exempt: Filter,
    /// Equal for contexts in which every policy makes the same demands.
    pub lowering_key: u64,
}

impl Context {
    pub fn new(options: Options, catalog: Arc<Catalog>) -> Result<Self, OptionsError> {
        options.validate()?;
        let (namespace_selector, object_selector) = options.exemption_selectors()?;
        let satisfiable = |selector: &LabelSelector| {
            let problem = || "the selector contradicts itself, so every request would be exempt".to_owned();
            Selector::of(selector).ok_or_else(|| OptionsError { option: "exemptions", problem: problem() })
        };
        let not_exempt =
            Filter { namespace: satisfiable(&namespace_selector)?, object: satisfiable(&object_selector)? };
        let mut context =
            Self { options, catalog, namespace_selector, object_selector, not_exempt, lowering_key: 0 };
        context.lowering_key = context.digest();
        let option = "exemptions.match_conditions";
        require(context.conditions().count() <= MAX_CONDITIONS, option, || {
            format!("there are more than {MAX_CONDITIONS}")
        })?;
        for (name, expression) in context.conditions() {
            require(names::is_label_key(name), option, || format!("{name:?} cannot be a condition's name"))?;
            context
                .check_condition(expression)
                .map_err(|refusal| OptionsError { option, problem: format!("{name}: {refusal}") })?;
        }
        Ok(context)
    }

    /// The conditions that every webhook gets.
    pub fn conditions(&self) -> impl Iterator<Item = (&String, &String)> {
        self.options.exemptions.iter().flat_map(|exemptions| &exemptions.match_conditions)
    }

    /// Whether this cluster's API server surely accepts the condition.
    pub fn check_condition(&self, expression: &str) -> Result<(), Refusal> {
        let minor = self.catalog.kubernetes_version().split('.').nth(1);
        match minor.and_then(|minor| minor.trim_end_matches('+').parse().ok()) {
            Some(minor) => condition::check_for(expression, minor),
            None => condition::check(expression),
        }
    }

    pub fn set_catalog(&mut self, catalog: Arc<Catalog>) {
        self.catalog = catalog;
        self.lowering_key = self.digest();
    }

    fn digest(&self) -> u64 {
        let Options { narrowing, force_ignore, timeout_seconds, .. } = &self.options;
        let conditions: Vec<_> = self.conditions().collect();
        let mut hasher = DefaultHasher::new();
        (narrowing, force_ignore, timeout_seconds, &self.not_exempt, conditions, self.catalog.fingerprint())
            .hash(&mut hasher);
        hasher.finish()
    }
}
