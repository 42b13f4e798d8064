//! Which policies are ready: those that compile, and whose routes the cluster has stored.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::configuration::Standing;
use super::policies::Stored;
use super::status;
use super::statuses::Verdict;
use crate::compile::{PolicyStatus, Stage};
use crate::diagnostic::{Diagnostic, ObjectRef};

#[derive(Default)]
pub struct Ledger {
    records: BTreeMap<ObjectRef, Record>,
    /// Those whose readiness may differ from what was last decided.
    undecided: BTreeSet<ObjectRef>,
}

struct Record {
    stored: Arc<Stored>,
    essence: u64,
    compiled: Option<PolicyStatus>,
    /// Whether the configurations were stored since the policy last changed.
    is_routed: bool,
    /// `None` until the first decision; then the refusal that it named, if any.
    decided: Option<Option<String>>,
    has_news: bool,
}

pub struct Decision {
    pub policy: ObjectRef,
    pub verdict: Verdict,
    /// Set if it differs from the last one.
    pub status: Option<PolicyStatus>,
}

impl Ledger {
    pub fn upsert(&mut self, policy: ObjectRef, stored: Arc<Stored>) {
        let essence = essence(&stored.object.json);
        let record = self.records.entry(policy.clone()).or_insert_with(|| Record {
            stored: Arc::clone(&stored),
            essence,
            compiled: None,
            is_routed: false,
            decided: None,
            has_news: true,
        });
        record.is_routed &= record.essence == essence;
        (record.stored, record.essence) = (stored, essence);
        self.undecided.insert(policy);
    }

    pub fn remove(&mut self, policy: &ObjectRef) {
        self.records.remove(policy);
        self.undecided.remove(policy);
    }

    pub fn compiled(&mut self, status: PolicyStatus) {
        let Some(record) = self.records.get_mut(&status.policy) else { return };
        if record.compiled.as_ref() != Some(&status) {
            self.undecided.insert(status.policy.clone());
            (record.compiled, record.is_routed, record.has_news) = (Some(status), false, true);
        }
    }

    /// Decides what `standings`, of the validating and the mutating configuration, allow to be decided.
    pub fn decide(&mut self, standings: &[Standing; 2]) -> Vec<Decision> {
        if standings.iter().any(|it| matches!(it, Standing::Refused { intact: false, .. })) {
            self.undecided.extend(self.records.keys().cloned());
        }
        let mut decisions = Vec::new();
        self.undecided.retain(|policy| {
            let Some(record) = self.records.get_mut(policy) else { return false };
            decisions.extend(record.decide(policy, standings));
            !record.is_routed || record.concerns(standings).any(|it| *it == Standing::Pending)
        });
        decisions
    }
}

impl Record {
    fn concerns<'a>(&self, standings: &'a [Standing; 2]) -> impl Iterator<Item = &'a Standing> + use<'a> {
        let needs =
            Stage::BOTH.map(|stage| self.compiled.as_ref().is_none_or(|it| it.stages.contains(&stage)));
        standings.iter().zip(needs).filter_map(|(standing, is_needed)| is_needed.then_some(standing))
    }

    fn decide(&mut self, policy: &ObjectRef, standings: &[Standing; 2]) -> Option<Decision> {
        if self.concerns(standings).any(|it| *it == Standing::Pending) {
            return None;
        }
        // A policy whose routes are still stored loses nothing when another's are refused.
        let refusal = self.concerns(standings).find_map(|standing| match standing {
            Standing::Refused { reason, intact } if !(*intact && self.is_routed) => Some(reason.clone()),
            _ => None,
        });
        self.is_routed = refusal.is_none();
        let mut status = self.compiled.clone()?;
        if let Some(reason) = &refusal {
            status.ready = false;
            status.diagnostics.push(Diagnostic::error("write-refused", reason).about(policy.clone()));
        }
        let has_news =
            std::mem::take(&mut self.has_news) | (self.decided.replace(refusal.clone()) != Some(refusal));
        let verdict = Verdict {
            stored: Arc::clone(&self.stored),
            essence: self.essence,
            fault: status::fault(&status),
        };
        Some(Decision { policy: policy.clone(), verdict, status: has_news.then_some(status) })
    }
}

/// A hash of all that a policy's author decides about its routes.
fn essence(json: &str) -> u64 {
    #[derive(Deserialize)]
    struct Policy<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
    }
    #[derive(Deserialize)]
    struct Metadata<'a> {
        uid: &'a str,
        generation: Option<i64>,
        #[serde(borrow)]
        annotations: Option<&'a RawValue>,
    }
    let mut hasher = DefaultHasher::new();
    match serde_json::from_str::<Policy<'_>>(json) {
        Ok(Policy { metadata }) => {
            (metadata.uid, metadata.generation, metadata.annotations.map(RawValue::get)).hash(&mut hasher);
        }
        Err(_) => json.hash(&mut hasher),
    }
    hasher.finish()
}
