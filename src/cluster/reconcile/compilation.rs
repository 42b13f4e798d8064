//! The step of a pass that only computes: from what changed to what the cluster should hold.

use std::sync::Arc;

use super::configuration::Desired;
use super::policies::Changes;
use crate::catalog::Catalog;
use crate::compile::{Item, Live, Manifest, PolicySet, PolicyStatus, Stage};
use crate::diagnostic::{Diagnostic, ObjectRef};

pub struct Input {
    pub catalog: Arc<Catalog>,
    pub changes: Changes,
    /// Set if either configuration changed.
    pub live: Option<Vec<String>>,
}

/// What the policies call for.
#[derive(Clone)]
pub struct Goal {
    pub digest: String,
    /// By [`Stage`].
    pub desired: [Desired; 2],
    pub diagnostics: Vec<Diagnostic>,
}

/// Returns the goal, and the statuses that changed.
pub fn compile(set: &mut PolicySet, input: Input, before: Option<Goal>) -> (Goal, Vec<PolicyStatus>) {
    set.set_catalog(input.catalog);
    if let Some(texts) = input.live {
        // One that cannot be read carries nothing over, and is replaced.
        set.set_live(Live::read(&texts, set.options()).unwrap_or_default());
    }
    // Removals go first, as a policy whose CRD moved to another version is both removed and added.
    for (policy, _) in input.changes.iter().filter(|(_, stored)| stored.is_none()) {
        set.remove(policy);
    }
    let mut statuses = Vec::new();
    for (policy, stored) in input.changes {
        if let Some(Err(cause)) = stored.map(|stored| upsert(set, &stored.object.json)) {
            set.remove(&policy);
            statuses.push(unreadable(policy, &cause));
        }
    }
    let update = set.update();
    statuses.extend(update.policies);
    let desired = Stage::BOTH.map(|stage| Desired {
        json: match before.as_ref().filter(|_| !update.changed) {
            Some(before) => Arc::clone(&before.desired[stage as usize].json),
            None => update.configurations.of(stage).into(),
        },
        up_to_date: update.up_to_date[stage as usize],
    });
    (
        Goal { digest: update.configurations.digest.clone(), desired, diagnostics: update.diagnostics },
        statuses,
    )
}

fn upsert(set: &mut PolicySet, json: &str) -> Result<(), String> {
    let Manifest(items) = Manifest::read(json).map_err(|error| error.to_string())?;
    items.into_iter().try_for_each(|item| match item {
        Item::PassedOver(why) => Err(why.message),
        item => set.upsert(item).map_err(|error| error.to_string()),
    })
}

/// The API server stores more than the compiler's limits allow. Such a policy fails alone.
fn unreadable(policy: ObjectRef, cause: &str) -> PolicyStatus {
    let diagnostic = Diagnostic::error("unreadable-policy", format!("it is not routed: {cause}"));
    let diagnostics = vec![diagnostic.about(policy.clone())];
    PolicyStatus { policy, ready: false, paths: Vec::new(), stages: Vec::new(), diagnostics }
}
