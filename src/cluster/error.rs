//! How a request to the API server fails.

use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The server answered with an error. `reason` is its word for machines, such as `AlreadyExists`.
    #[error("the API server answered {code}: {message}")]
    Refused { code: u16, reason: String, message: String, retry_after: Option<Duration> },
    /// No answer came, so a write may or may not have happened.
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the API server's answer cannot be read: {0}")]
    Unreadable(String),
    /// Nothing was sent, because the request would not mean what its parts say.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// The error that `body` describes: a `Status`, or plain text from a proxy or an aggregated API.
    pub(super) fn refused(code: u16, body: &[u8], retry_after: Option<Duration>) -> Self {
        #[derive(Deserialize)]
        struct Status {
            code: Option<u16>,
            #[serde(default)]
            reason: String,
            message: String,
        }
        let Status { code: stated, reason, message } =
            serde_json::from_slice(body).unwrap_or_else(|_| Status {
                code: None,
                reason: String::new(),
                message: String::from_utf8_lossy(body).trim().chars().take(300).collect(),
            });
        Self::Refused { code: stated.unwrap_or(code), reason, message, retry_after }
    }

    pub(super) fn unreachable(error: &dyn std::error::Error) -> Self {
        // The outer layers only name the libraries that the error passed through.
        let causes = std::iter::successors(Some(error), |error| error.source());
        Self::Unreachable(causes.last().unwrap_or(error).to_string())
    }

    pub(super) fn silent(waited: Duration) -> Self {
        Self::Unreachable(format!("no answer in {} s", waited.as_secs()))
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Someone else wrote first: the object exists already, or a precondition no longer holds.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the cluster is at fault rather than the request, so that the same request may work later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused { code, .. } => matches!(code, 401 | 408 | 429 | 500..),
            Self::Unreachable(_) | Self::Unreadable(_) => true,
            Self::Invalid(_) => false,
        }
    }

    /// How long the server asked its clients to stay away.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}
