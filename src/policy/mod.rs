//! The policy kinds as types, holding what decides which requests a policy acts on.
//!
//! Reading never fails on content: a field that is wrong becomes a diagnostic, and is replaced by
//! whatever makes the policy act on more requests rather than fewer.

pub mod cel;
pub mod classic;
pub mod controllers;
pub mod defaults;
pub mod filter;
mod kind;
pub mod matching;
mod operations;
mod preconditions;
mod reader;
mod tree;

use crate::admission::names;
use crate::diagnostic::{Diagnostic, ObjectRef};
pub use cel::CelPolicy;
pub use classic::ClassicPolicy;
pub use kind::{Family, POLICY_KINDS, PolicyKind, supported_kinds};
pub use operations::Operations;
pub use preconditions::allowed_by_cel;
use reader::{Field, Findings};
use tree::Node;

/// The API server allows a webhook this many seconds at most.
pub const MAX_TIMEOUT_SECONDS: i32 = 30;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub reference: ObjectRef,
    pub kind: &'static PolicyKind,
    pub webhook: WebhookSettings,
    pub body: Body,
    /// What is wrong with the policy's text.
    pub diagnostics: Vec<Diagnostic>,
    /// About what it takes in memory.
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Classic(ClassicPolicy),
    Cel(CelPolicy),
}

/// What a policy asks of the webhook that serves it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WebhookSettings {
    /// Whether the policy acts on admission requests at all.
    pub admission: bool,
    /// Whether its status says that an admission policy of the API server's own enforces it.
    pub enforced_natively: bool,
    pub failure_policy: FailurePolicy,
    pub timeout_seconds: Option<i32>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

/// One of a policy's `matchConditions`.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub name: String,
    pub expression: String,
    pub field: String,
}

/// Why a text is no policy.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Json(#[from] serde_json::Error),
    #[error("{0} is not a kind of policy that acts on admission requests")]
    OtherKind(ObjectRef),
}

impl Policy {
    /// Reads one object, given as JSON text.
    pub fn read(json: &str) -> Result<Self, ReadError> {
        let arena = tree::arena();
        let tree = Node::parse(json, &arena)?;
        let findings = Findings::default();
        let root = Field::root(&tree, &findings);
        let metadata = root.get("metadata");
        let mut reference = ObjectRef {
            api_version: root.get("apiVersion").string(),
            kind: root.get("kind").string(),
            namespace: metadata.get("namespace").string(),
            name: metadata.get("name").string(),
        };
        let Some(kind) = PolicyKind::intended(&root, &reference) else {
            return Err(ReadError::OtherKind(reference));
        };
        if !kind.namespaced {
            // The API server disregards it too.
            reference.namespace.clear();
        }
        root.expect_keys(&["apiVersion", "kind", "metadata", "spec", "status"]);
        check_identity(&metadata, &reference, kind);
        let (webhook, body) = match kind.family {
            Family::Classic => classic::read(&root),
            family => cel::read(&root, family),
        };
        let diagnostics = findings.finish(&reference);
        let bytes =
            size_of::<Self>() + tree.weight() + diagnostics.iter().map(Diagnostic::bytes).sum::<usize>();
        Ok(Self { reference, kind, webhook, body, diagnostics, bytes })
    }

    /// The one namespace that the policy acts in, if it has one and states it.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.reference.namespace.as_str()).filter(|namespace| names::is_dns_label(namespace))
    }
}

fn check_identity(metadata: &Field<'_>, reference: &ObjectRef, kind: &PolicyKind) {
    if reference.name.is_empty() {
        metadata.get("name").error("invalid-name", "the policy has no name");
    } else if !names::is_dns_subdomain(&reference.name) {
        let message =
            format!("{:?} is not a name: use lower-case letters, digits, '-' and '.'", reference.name);
        metadata.get("name").error("invalid-name", message);
    }
    if kind.namespaced && reference.namespace.is_empty() {
        let message = "the policy names no namespace, so its kinds are routed from every namespace";
        metadata.get("namespace").warning("missing-namespace", message);
    } else if kind.namespaced && !names::is_dns_label(&reference.namespace) {
        let message = format!("{:?} cannot be the name of a namespace", reference.namespace);
        metadata.get("namespace").error("invalid-name", message);
    }
}

impl FailurePolicy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fail => "Fail",
            Self::Ignore => "Ignore",
        }
    }

    fn read(field: &Field<'_>) -> Option<Self> {
        // A misspelling must not open the webhook, so only the exact word does.
        field.choice(&["Fail", "Ignore"])?;
        Some(if field.text() == Some("Ignore") { Self::Ignore } else { Self::Fail })
    }
}

fn read_timeout(field: &Field<'_>) -> Option<i32> {
    let seconds = field.integer()?;
    let allowed = seconds.clamp(1, MAX_TIMEOUT_SECONDS.into());
    if allowed != seconds {
        let message = format!("{seconds} is outside 1 to {MAX_TIMEOUT_SECONDS} seconds; {allowed} is used");
        field.error("invalid-value", message);
    }
    allowed.try_into().ok()
}

fn read_conditions(list: &Field<'_>) -> Vec<Condition> {
    list.items()
        .map(|item| Condition {
            name: item.get("name").string(),
            expression: item.get("expression").string(),
            field: item.path(),
        })
        .collect()
}
