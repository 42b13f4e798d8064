//! What the configurations mean for one policy.

use serde::Serialize;

use super::demand::{Lowered, Stage};
use super::routing::Routing;
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::policy::Policy;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PolicyStatus {
    pub policy: ObjectRef,
    /// Whether the configurations send every request that the policy acts on.
    pub ready: bool,
    /// Where its requests arrive.
    pub paths: Vec<String>,
    /// The configurations that hold those paths.
    #[serde(skip)]
    pub stages: Vec<Stage>,
    pub diagnostics: Vec<Diagnostic>,
}

impl PolicyStatus {
    pub(super) fn new(policy: &Policy, lowered: &Lowered, routing: &Routing) -> Self {
        let mut status = Self {
            policy: policy.reference.clone(),
            ready: lowered.ready,
            paths: Vec::new(),
            stages: lowered.claims.iter().map(|claim| claim.lane.stage).collect(),
            diagnostics: lowered.diagnostics.clone(),
        };
        for claim in &lowered.claims {
            let Some(path) = routing.paths.get(&claim.lane) else { continue };
            status.paths.push(path.to_string());
            status
                .diagnostics
                .extend(routing.risks.caused_by(claim, path).map(|it| it.about(status.policy.clone())));
        }
        status
    }
}
