//! What a policy needs to see, in terms that no longer depend on its kind.

use std::sync::Arc;

use super::labels::Filter;
use super::target::Target;
use crate::admission::webhook;
use crate::diagnostic::Diagnostic;
use crate::policy::controllers::Template;
use crate::policy::{FailurePolicy, Family, Operations};

/// Which of the two configurations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    Validating,
    Mutating,
}

impl Stage {
    pub const BOTH: [Self; 2] = [Self::Validating, Self::Mutating];

    pub fn kind(self) -> &'static str {
        match self {
            Self::Validating => webhook::VALIDATING,
            Self::Mutating => webhook::MUTATING,
        }
    }
}

/// Stands for one URL path. The webhooks of a lane are disjoint, so a request takes it at most once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    pub stage: Stage,
    pub family: Family,
    /// Namespaced CEL policies have lanes of their own; classic ones do not.
    pub namespaced: bool,
    pub failure_policy: FailurePolicy,
    pub sharing: Sharing,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Sharing {
    Shared {
        /// Policies that may run twice cannot share a path with those that may not.
        reinvoked: bool,
        /// Kyverno groups CEL policies by their selectors; this is their digest, if they have any.
        selectors: Option<String>,
    },
    /// A fine-grained lane, for one policy. The namespace is empty for a cluster-wide one.
    Own { namespace: String, name: String, reinvoked: bool },
}

impl Sharing {
    pub const PLAIN: Self = Self::Shared { reinvoked: false, selectors: None };

    pub fn is_reinvoked(&self) -> bool {
        matches!(self, Self::Shared { reinvoked: true, .. } | Self::Own { reinvoked: true, .. })
    }
}

/// What a policy asks of its lane's webhooks, beside rules and filters.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Settings {
    pub timeout_seconds: i32,
    pub exact: bool,
    /// Names and expressions that the API server is known to accept.
    pub conditions: Vec<(String, String)>,
    /// Selectors to copy as they are: the JSON of `[namespaceSelector, objectSelector]`.
    pub written_selectors: Option<String>,
}

/// One thing that a policy needs to see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    pub target: Arc<Target>,
    pub operations: Operations,
    /// Whether the operations are to be copied as `*`.
    pub any_operation: bool,
    pub filter: Arc<Filter>,
    /// The rule that asks: its index, and the prefix of its name if it is derived.
    pub rule: Origin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub index: u32,
    pub derived: Option<Template>,
}

/// A policy's demands on one lane.
#[derive(Clone, Debug)]
pub struct Claim {
    pub lane: Lane,
    pub settings: Settings,
    pub demands: Vec<Demand>,
}

/// A policy, lowered for one set of options and one catalog.
#[derive(Clone, Debug, Default)]
pub struct Lowered {
    pub claims: Vec<Claim>,
    /// The policy's name, in a form that is valid in a path.
    pub path_name: String,
    /// Those of the policy's text, then those of lowering.
    pub diagnostics: Vec<Diagnostic>,
    pub ready: bool,
    /// About what it takes in memory.
    pub bytes: usize,
}

impl Lowered {
    pub fn new(claims: Vec<Claim>, path_name: String, diagnostics: Vec<Diagnostic>, ready: bool) -> Self {
        let lowered = Self { claims, path_name, diagnostics, ready, bytes: 0 };
        Self { bytes: lowered.heap_bytes(), ..lowered }
    }

    /// A CEL policy's targets are its own; a classic one shares them.
    fn heap_bytes(&self) -> usize {
        let of_claim = |claim: &Claim| {
            let runs = claim.demands.chunk_by(|left, right| Arc::ptr_eq(&left.filter, &right.filter));
            let conditions: usize =
                claim.settings.conditions.iter().map(|(_, expression)| expression.len()).sum();
            let each = if claim.lane.family == Family::Classic { 64 } else { 400 };
            600 + conditions
                + claim.demands.len() * each
                + runs.map(|run| run[0].filter.size() * 500).sum::<usize>()
        };
        self.claims.iter().map(of_claim).sum::<usize>()
            + self.diagnostics.iter().map(Diagnostic::bytes).sum::<usize>()
    }
}
