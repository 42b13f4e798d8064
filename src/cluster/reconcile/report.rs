//! What the caller has yet to be told. A slow reader gets the latest state of each policy, not a queue.

use std::collections::{BTreeMap, HashSet};

use crate::catalog::split_api_version;
use crate::compile::PolicyStatus;
use crate::diagnostic::{Diagnostic, ObjectRef, Severity};

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Of the configurations that the policies call for. Empty until every policy has been reported.
    pub digest: String,
    /// All of them in the first report with a digest; then those that changed.
    pub policies: Vec<PolicyStatus>,
    pub removed: Vec<ObjectRef>,
    /// All that holds now.
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Default)]
pub struct Outbox {
    digest: String,
    diagnostics: Vec<Diagnostic>,
    /// These are keyed by [`identity`].
    changed: BTreeMap<ObjectRef, PolicyStatus>,
    removed: BTreeMap<ObjectRef, ObjectRef>,
    told: HashSet<ObjectRef>,
    has_news: bool,
}

impl Outbox {
    pub fn set_digest(&mut self, digest: &str) {
        self.has_news |= self.digest != digest;
        digest.clone_into(&mut self.digest);
    }

    pub fn set_diagnostics(&mut self, diagnostics: Vec<Diagnostic>) {
        if diagnostics == self.diagnostics {
            return;
        }
        let is_new = |it: &&Diagnostic| it.severity > Severity::Info && !self.diagnostics.contains(it);
        for Diagnostic { code, message, object, .. } in diagnostics.iter().filter(is_new) {
            tracing::warn!(code, object = object.as_ref().map(ToString::to_string), "{message}");
        }
        (self.diagnostics, self.has_news) = (diagnostics, true);
    }

    pub fn change(&mut self, status: PolicyStatus) {
        let identity = identity(&status.policy);
        self.removed.remove(&identity);
        self.changed.insert(identity, status);
        self.has_news = true;
    }

    pub fn remove(&mut self, policy: ObjectRef) {
        let identity = identity(&policy);
        self.changed.remove(&identity);
        if self.told.contains(&identity) {
            self.removed.insert(identity, policy);
            self.has_news = true;
        }
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn take(&mut self) -> Report {
        self.has_news = false;
        let mut report = Report {
            digest: self.digest.clone(),
            diagnostics: self.diagnostics.clone(),
            ..Report::default()
        };
        for (identity, policy) in std::mem::take(&mut self.removed) {
            self.told.remove(&identity);
            report.removed.push(policy);
        }
        for (identity, status) in std::mem::take(&mut self.changed) {
            self.told.insert(identity);
            report.policies.push(status);
        }
        report
    }
}

/// A policy stays the same one when its CRD moves to another version.
fn identity(policy: &ObjectRef) -> ObjectRef {
    ObjectRef { api_version: split_api_version(&policy.api_version).0.to_owned(), ..policy.clone() }
}
