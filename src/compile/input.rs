//! What the compiler keeps of a manifest's text.

use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::demand::Lowered;
use super::lower::Lowerer;
use crate::catalog::crd::{self, Definition};
use crate::diagnostic::{Diagnostic, ObjectRef, Severity};
use crate::manifest::{self, Document};
use crate::parallel;
use crate::policy::{Policy, ReadError};
use crate::quota::Quota;

/// One for each object of a text, in order.
pub struct Manifest(pub Vec<Item>);

#[derive(Clone)]
pub enum Item {
    Policy(Arc<Entry>),
    /// Counts as installed.
    Crd(Arc<Definition>),
    /// Why the object plays no part.
    PassedOver(Box<Diagnostic>),
}

/// A policy, and its demands in the last context that it was lowered for.
pub struct Entry {
    pub policy: Policy,
    /// Tells apart two policies that differ only in what they do to a request.
    pub(super) text_digest: u64,
    lowered: Mutex<Option<(u64, Arc<Lowered>)>>,
}

impl Manifest {
    pub fn read(text: &str) -> Result<Self, manifest::Error> {
        Self::read_within(text, &Quota::new(manifest::MAX_TOTAL_BYTES))
    }

    pub(super) fn read_within(text: &str, memory: &Quota) -> Result<Self, manifest::Error> {
        let read = |document: &Document<'_>| {
            let item = memory.make(|| Item::read(document), |item| item.as_ref().map_or(0, Item::bytes));
            item.unwrap_or_else(|| Err(manifest::Error::too_heavy(document.line)))
        };
        parallel::map(&manifest::read(text)?, read).into_iter().collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(Item::bytes).sum()
    }
}

impl Item {
    fn bytes(&self) -> usize {
        match self {
            Self::Policy(entry) => entry.policy.bytes,
            Self::Crd(definition) => definition.bytes(),
            Self::PassedOver(why) => why.bytes(),
        }
    }

    fn read(document: &Document<'_>) -> Result<Self, manifest::Error> {
        if crd::is_crd(&document.api_version, &document.kind) {
            return Ok(match Definition::read(&document.decode()?) {
                Ok(definition) => Self::Crd(Arc::new(definition)),
                Err(fault) => Self::PassedOver(Box::new(fault.into())),
            });
        }
        match Policy::read(&document.json) {
            Ok(policy) => {
                let text_digest = foldhash::quality::FixedState::default().hash_one(&document.json);
                Ok(Self::Policy(Arc::new(Entry { policy, text_digest, lowered: Mutex::default() })))
            }
            Err(ReadError::OtherKind(object)) => Ok(Self::PassedOver(Box::new(passed_over(object)))),
            // Such as a number out of range. Decoding it again gives the error a place in the text.
            Err(ReadError::Json(error)) => {
                document.decode::<Value>()?;
                Ok(Self::PassedOver(Box::new(Diagnostic::error("invalid-type", error.to_string()))))
            }
        }
    }
}

fn passed_over(object: ObjectRef) -> Diagnostic {
    let (severity, message) = if object.kind.is_empty() {
        (Severity::Warning, "the object has no kind, and is passed over")
    } else {
        (Severity::Info, "not a policy that acts on admission requests; passed over")
    };
    Diagnostic::new(severity, "not-a-policy", message).about(object)
}

impl Entry {
    /// The policy's demands, and whether they were at hand.
    pub(super) fn lowered(&self, lowerer: &mut Lowerer<'_>) -> (Arc<Lowered>, bool) {
        if let Some((_, lowered)) = self.lowered.lock().as_ref().filter(|(key, _)| *key == lowerer.key()) {
            return (Arc::clone(lowered), true);
        }
        let lowered = Arc::new(lowerer.lower(&self.policy));
        *self.lowered.lock() = Some((lowerer.key(), Arc::clone(&lowered)));
        (lowered, false)
    }
}
