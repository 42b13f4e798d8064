//! The syntax that Kubernetes demands of names and labels.

use sha2::{Digest, Sha256};

/// The label that the API server puts on every namespace, and that nobody can change.
pub const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The name of a namespace or a Service: at most 63 lower-case letters, digits and inner `-`.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_dns_word(text)
}

/// The name of most objects: such words, of any length, joined by dots, at most 253 bytes in all.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

/// Eight hex digits that stand for `text` in a name or path.
pub fn short_digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..4])
}

/// A label's key or a matchCondition's name: a label value that is not empty, after an optional
/// subdomain and `/`.
pub fn is_label_key(text: &str) -> bool {
    let name = match text.split_once('/') {
        Some((prefix, name)) if is_dns_subdomain(prefix) => name,
        _ => text,
    };
    !name.is_empty() && is_label_value(name)
}

/// Empty, or at most 63 letters, digits and inner `-`, `_` and `.`.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn is_word(text: &str, anywhere: impl Fn(&u8) -> bool, inside: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(&anywhere)
        && bytes.last().is_some_and(&anywhere)
        && bytes.iter().all(|byte| anywhere(byte) || inside.contains(byte))
}
