//! The compiler's check of its own output.

use std::sync::Arc;

use super::context::Context;
use super::demand::Claim;
use super::webhooks::Webhook;
use crate::diagnostic::Diagnostic;

#[derive(Default, PartialEq)]
pub struct Risks {}

impl Risks {
    pub fn find<'a>(&mut self, _context: &Context, _webhooks: impl Iterator<Item = (&'a Webhook, &'a Arc<str>)>) {}

    pub fn caused_by(&self, _claim: &Claim, _path: &str) -> Option<Diagnostic> {
        None
    }
}
