//! Kyverno's wildcards: `*` is any run of characters and `?` is one. Nothing escapes them.

/// Whether `text` holds a wildcard.
pub fn is_pattern(text: &str) -> bool {
    text.bytes().any(|byte| matches!(byte, b'*' | b'?'))
}

/// Whether `pattern` matches the whole of `text`.
pub fn matches(pattern: &str, text: &str) -> bool {
    if pattern == "*" {
        true
    } else if is_pattern(pattern) {
        wildmatch::WildMatch::new(pattern).matches(text)
    } else {
        pattern == text
    }
}
