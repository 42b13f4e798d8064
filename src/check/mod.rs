//! Finds webhooks that can lock a cluster out.
