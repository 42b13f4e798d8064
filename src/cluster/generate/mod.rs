//! Carries generate plans out, and keeps generated objects in step.
