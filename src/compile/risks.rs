//! The compiler's check of its own output: which critical requests its webhooks would hold up while
//! they are down, and which policy asked for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::demand::{Claim, Demand};
use super::target::{Place, Target};
use crate::admission::Webhook;
use crate::check::{Checker, Risk};
use crate::diagnostic::{Diagnostic, Severity};
use crate::policy::Operations;

/// By path, then by resource.
#[derive(Default, PartialEq)]
pub struct Risks(BTreeMap<Arc<str>, BTreeMap<String, Vec<Arc<Found>>>>);

#[derive(PartialEq, Eq)]
pub struct Found {
    target: Target,
    operation: Operations,
    /// Empty for any.
    namespace: String,
    severity: Severity,
    message: String,
}

pub fn of(webhook: &Webhook, checker: &Checker) -> Vec<Arc<Found>> {
    checker.risks(webhook).iter().map(|risk| Found::of(risk).into()).collect()
}

impl Risks {
    pub fn add(&mut self, path: &Arc<str>, risks: &[Arc<Found>]) {
        for found in risks {
            let by_resource = self.0.entry(Arc::clone(path)).or_default();
            by_resource.entry(found.target.resource.clone()).or_default().push(Arc::clone(found));
        }
    }

    /// A warning that gives the worst of the risks that the claim causes at its path.
    pub fn caused_by(&self, claim: &Claim, path: &str) -> Option<Diagnostic> {
        let by_resource = self.0.get(path)?;
        let mut worst: Option<&Found> = None;
        for demand in &claim.demands {
            let of_any = by_resource.values().filter(|_| demand.target.resource == "*");
            for found in by_resource.get(&demand.target.resource).into_iter().chain(of_any).flatten() {
                if worst.is_none_or(|worst| worst.severity < found.severity) && found.is_asked_by(demand) {
                    worst = Some(found);
                }
            }
        }
        let worst = worst?;
        let code = if worst.severity == Severity::Error { "lock-out-risk" } else { "availability-risk" };
        Some(Diagnostic::warning(code, worst.message.clone()).at("spec"))
    }
}

impl Found {
    fn of(risk: &Risk) -> Self {
        let request = risk.target();
        Self {
            target: Target::requested(&request),
            operation: Operations::named(request.operation.as_str()),
            namespace: risk.namespace.clone(),
            severity: risk.severity,
            message: risk.message(),
        }
    }

    fn is_asked_by(&self, demand: &Demand) -> bool {
        let is_in_any = self.namespace.is_empty() || self.target.place() == Place::Cluster;
        demand.operations.contains(self.operation)
            && demand.target.reaches(&self.target)
            && (is_in_any || demand.filter.namespace.allows_name(&self.namespace))
    }
}
