//! Which webhooks a request reaches, and why.
