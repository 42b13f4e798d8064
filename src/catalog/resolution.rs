//! One name looked up, with what the caller should know about the answer.

use serde::Serialize;

use super::{Catalog, KindSelector, Resource, Source};
use crate::diagnostic::Diagnostic;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Resolution<'a> {
    pub query: &'a str,
    /// Empty when nothing matches; `diagnostics` then says why.
    pub resources: Vec<&'a Resource>,
    #[serde(skip)]
    pub diagnostics: Vec<Diagnostic>,
}

impl Catalog {
    /// Looks up a kind as policies spell it.
    pub fn kind_resolution<'a>(&'a self, query: &'a str) -> Resolution<'a> {
        match KindSelector::parse(query) {
            Ok(selector) => {
                let miss = || Diagnostic::error("unknown-kind", self.explain_miss(query));
                self.resolution(query, self.resolve_kind(&selector), miss)
            }
            Err(error) => {
                self.resolution(query, Vec::new(), || Diagnostic::error("invalid-kind", error.to_string()))
            }
        }
    }

    /// Looks up a resource as kubectl spells it.
    pub fn resource_resolution<'a>(&'a self, query: &'a str) -> Resolution<'a> {
        let miss = || Diagnostic::error("unknown-resource", self.explain_resource_miss(query));
        self.resolution(query, self.resolve_resource(query), miss)
    }

    /// Why a rule's resource looks misspelt. A rule lists every combination of its groups and resources, so
    /// only a name that no group has is suspect.
    pub fn doubt_about_resource(&self, group: &str, resource: &str) -> Option<String> {
        let may_be_custom = self.source() != Source::Cluster && group.contains('.');
        let served = (!may_be_custom && resource != "*").then(|| self.resolve_resource(resource))?;
        served.iter().all(|it| it.resource != resource).then(|| {
            let hint = served.first().map_or(String::new(), |it| format!("; did you mean {}?", it.resource));
            format!("no resource called {resource:?} is served{hint}")
        })
    }

    fn resolution<'a>(
        &self,
        query: &'a str,
        resources: Vec<&'a Resource>,
        miss: impl FnOnce() -> Diagnostic,
    ) -> Resolution<'a> {
        let is_used = |stale: &&String| {
            let (group, version) = super::split_api_version(stale);
            resources.iter().any(|it| it.group == group && it.version == version)
        };
        let warn = |stale| {
            let message = format!("the cluster cannot list {stale} now; these are its last known resources");
            Diagnostic::warning("stale-discovery", message)
        };
        let diagnostics = if resources.is_empty() {
            vec![miss()]
        } else {
            self.stale.iter().filter(is_used).map(warn).collect()
        };
        Resolution { query, resources, diagnostics }
    }
}
