//! An immutable table of kinds and resources.
