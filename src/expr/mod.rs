//! JMESPath, CEL and templates.

pub mod cel;
pub mod jmespath;
