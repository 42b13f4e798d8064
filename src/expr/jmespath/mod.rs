//! Kyverno's JMESPath dialect.
