//! The compiler's check of its own output: which critical requests its webhooks would hold up while
//! they are down, and which policy asked for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::demand::{Claim, Demand};
use super::target::{Place, Target};
use crate::admission::Webhook;
use crate::catalog::Catalog;
use crate::check::{Checker, Risk};
use crate::diagnostic::{Diagnostic, Severity};
use crate::policy::Operations;

/// By path, then by resource.
#[derive(Default, PartialEq)]
pub struct Risks(BTreeMap<Arc<str>, BTreeMap<String, Vec<Found>>>);

#[derive(PartialEq)]
struct Found {
    target: Target,
    operation: Operations,
    /// Empty for any.
    namespace: String,
    severity: Severity,
    message: String,
}

/// Preparing the table costs more than compiling a policy, and a server has one catalog at a time.
fn checker(catalog: &Catalog) -> Arc<Checker> {
    static LAST: Mutex<Option<(u64, Arc<Checker>)>> = Mutex::new(None);
    if let Some((_, checker)) = LAST.lock().as_ref().filter(|(known, _)| *known == catalog.fingerprint()) {
        return Arc::clone(checker);
    }
    let checker = Arc::new(Checker::new(catalog));
    *LAST.lock() = Some((catalog.fingerprint(), Arc::clone(&checker)));
    checker
}

impl Risks {
    pub fn find<'a>(
        &mut self,
        catalog: &Catalog,
        webhooks: impl Iterator<Item = (&'a Webhook, &'a Arc<str>)>,
    ) {
        let checker = checker(catalog);
        for (webhook, path) in webhooks {
            for found in checker.risks(webhook).iter().map(Found::of) {
                let by_resource = self.0.entry(Arc::clone(path)).or_default();
                by_resource.entry(found.target.resource.clone()).or_default().push(found);
            }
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
