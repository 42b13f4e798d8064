//! A policy's defaults, and the rules derived from it for Pod controllers.
