//! JSON or YAML text to objects.
