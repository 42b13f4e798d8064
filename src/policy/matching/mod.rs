//! Whether a policy acts on a request.
