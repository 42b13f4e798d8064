//! Why an expression has no value.

use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The text is no expression, template or condition.
    Syntax,
    /// A key is absent. Most JMESPath operators read this as null.
    Missing,
    /// An argument has the wrong type or an impossible value.
    Failed,
    /// A stated limit was passed. No operator hides this.
    Limit,
    /// Something outside the expression could not be read. No operator hides this.
    Load { retryable: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// Never holds evaluated data.
    pub message: String,
}

impl Error {
    pub fn syntax(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Syntax, message: message.into() }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Failed, message: message.into() }
    }

    pub fn limit(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Limit, message: message.into() }
    }

    pub fn load(message: impl Into<String>, retryable: bool) -> Self {
        Self { kind: ErrorKind::Load { retryable }, message: message.into() }
    }

    /// Whether the same evaluation may succeed later.
    pub fn is_retryable(&self) -> bool {
        self.kind == ErrorKind::Load { retryable: true }
    }

    /// Says where the error arose.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}
