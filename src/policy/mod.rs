//! The policy kinds as types.

pub mod defaults;
pub mod matching;
