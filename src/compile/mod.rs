//! Policies to webhook configurations.
