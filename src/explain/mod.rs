//! Which webhooks a request reaches, what decided, and which policy rules are the reason.
//!
//! Policies are compiled first, and their configurations then stand beside those that were given. The
//! routing itself is [`crate::admission::chain`].

mod question;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

pub use self::question::{Question, Subject};
use crate::admission::chain::{self, Step};
use crate::admission::inventory::Inventory;
use crate::admission::route::Outcome;
use crate::admission::{Configuration, rule};
use crate::catalog::Catalog;
use crate::check::Lookups;
use crate::compile::{self, Compiled, Compiler, Endpoint, Options, Position, RuleRef, Stage};
use crate::diagnostic::{Diagnostic, Severity};
use crate::manifest;
use crate::quota::Quota;

/// The webhooks that a request meets, and what surrounds them.
pub struct Setup {
    /// A caller with a cluster adds its configurations and labels here.
    pub inventory: Inventory,
    /// The warnings and errors about the manifests.
    pub diagnostics: Vec<(Option<Position>, Diagnostic)>,
    compiled: Compiled,
    /// The indexes of the configurations that were compiled.
    own: std::ops::Range<usize>,
    base_url: String,
}

/// One webhook's part in a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Route {
    /// `Mutating` or `Validating`.
    #[serde(rename = "type")]
    pub stage: &'static str,
    pub configuration: String,
    pub webhook: String,
    pub path: String,
    pub outcome: Outcome,
    pub reason: String,
    /// The policy rules that ask for the request. A skipped webhook has some if an exemption or a
    /// condition keeps the request from them.
    pub rules: Vec<RuleRef>,
    /// Whether a rule covers the request, whatever became of it then.
    #[serde(skip)]
    pub is_covered: bool,
}

impl Setup {
    pub fn read(
        manifests: &[impl AsRef<str>],
        options: &Options,
        compiler: &Compiler,
        catalog: &Arc<Catalog>,
    ) -> Result<Self, compile::Error> {
        let compiled = compiler.compile(manifests, options, &[] as &[&str], catalog)?;
        let (mut inventory, mut diagnostics) = (Inventory::default(), Vec::new());
        let memory = Quota::new(manifest::MAX_TOTAL_BYTES);
        for (index, text) in manifests.iter().enumerate() {
            let unreadable = |error| compile::Error::Manifest { index, error };
            for (document, object) in manifest::read(text.as_ref()).map_err(unreadable)?.iter().enumerate() {
                let before = inventory.configurations.len();
                inventory.add(object, &memory).map_err(unreadable)?;
                let faults = inventory.configurations[before..].iter().flat_map(Configuration::faults);
                diagnostics.extend(faults.map(|fault| (Some(Position { manifest: index, document }), fault)));
            }
        }
        let of_policies = compiled.policies.iter().flat_map(|(position, status)| {
            status.diagnostics.iter().map(|diagnostic| (Some(*position), diagnostic))
        });
        let of_compiler = compiled.diagnostics.iter().map(|(at, it)| (*at, it)).chain(of_policies);
        diagnostics.extend(
            of_compiler.filter(|(_, it)| it.severity > Severity::Info).map(|(at, it)| (at, it.clone())),
        );

        let given = inventory.configurations.len();
        if !compiled.policies.is_empty() {
            let read = |stage| serde_json::from_str(compiled.configurations.of(stage));
            let own = Stage::BOTH.map(|stage| read(stage).expect("the compiler writes configurations"));
            inventory.configurations.extend(own);
        }
        let base_url = match &options.endpoint {
            Endpoint::Url(base) => base.trim_end_matches('/').into(),
            Endpoint::Service { .. } => String::new(),
        };
        Ok(Self { own: given..inventory.configurations.len(), inventory, diagnostics, compiled, base_url })
    }

    /// With the manifests' CRDs.
    pub fn catalog(&self) -> &Catalog {
        &self.compiled.catalog
    }

    /// Whether a policy names a kind that fresher discovery might have.
    pub fn has_unknown_kinds(&self) -> bool {
        self.compiled.has_unknown_kinds()
    }

    /// Every webhook, in the order in which the API server considers them.
    pub fn explain(&self, Question { request, gaps }: &Question) -> Vec<Route> {
        let Inventory { configurations, surroundings, .. } = &self.inventory;
        let steps = chain::follow(configurations, request, surroundings, gaps);
        let mut routes: Vec<Route> = steps
            .iter()
            .map(|Step { configuration, webhook, route }| Route {
                stage: if configuration.is_mutating() { "Mutating" } else { "Validating" },
                configuration: configuration.name().into(),
                webhook: webhook.name.clone(),
                path: webhook.path().into(),
                outcome: route.outcome,
                reason: route.reason.clone(),
                rules: Vec::new(),
                is_covered: rule::covering(&webhook.rules, webhook.match_policy.as_deref(), request)
                    .is_some(),
            })
            .collect();

        // Several webhooks may share a path. The rules go to those that get the request, or else to the first.
        let mut by_path: BTreeMap<_, Vec<&mut Route>> = BTreeMap::new();
        for (Step { configuration, webhook, .. }, route) in steps.iter().zip(&mut routes) {
            if route.is_covered
                && configurations[self.own.clone()].iter().any(|it| std::ptr::eq(it, *configuration))
            {
                let stage = if configuration.is_mutating() { Stage::Mutating } else { Stage::Validating };
                let url = webhook.client_config.url.as_deref();
                let path = url.and_then(|url| url.strip_prefix(&self.base_url)).unwrap_or(webhook.path());
                by_path.entry((stage, path)).or_default().push(route);
            }
        }
        let labels = surroundings.namespaces.get(&request.namespace).map(|labels| json!(labels));
        for ((stage, path), routes) in by_path {
            let rules = self.compiled.rules_asking(stage, path, request, labels.as_ref());
            let is_lost = routes.iter().all(|route| route.outcome == Outcome::Skipped);
            let takers = routes.into_iter().filter(|route| is_lost || route.outcome != Outcome::Skipped);
            takers
                .take(if is_lost { 1 } else { usize::MAX })
                .for_each(|route| route.rules.clone_from(&rules));
        }
        routes
    }
}

impl Question {
    /// What a caller with a cluster should read before it asks.
    pub fn lookups(&self) -> Lookups {
        let namespace = self.request.is_namespaced().then(|| self.request.namespace.clone());
        let crds = self.request.resource.crd_name().into_iter().collect();
        Lookups { namespaces: namespace.into_iter().collect(), crds, ..Lookups::default() }
    }
}
