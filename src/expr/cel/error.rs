//! Why an expression has no value.

use crate::expr;

/// The message names the expression's own text and the types involved, never data: that may be a Secret's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Wrong whatever the data: syntax, types or names.
    Invalid,
    /// Wrong for this data, such as an absent key.
    Failed,
    /// Past a stated limit. Unlike other errors, `||` and `&&` never absorb it.
    Limit,
    /// The value depends on something that the caller does not know.
    Unknown,
}

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Invalid, message: message.into() }
    }

    pub(super) fn failed(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Failed, message: message.into() }
    }

    pub(super) fn limit(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Limit, message: message.into() }
    }

    pub(super) fn unknown(what: &str) -> Self {
        Self { kind: ErrorKind::Unknown, message: format!("depends on {what}, which is not known here") }
    }
}

impl From<expr::Error> for Error {
    fn from(error: expr::Error) -> Self {
        match error.kind {
            expr::ErrorKind::Limit => Self::limit(error.message),
            _ => Self::failed(error.message),
        }
    }
}
