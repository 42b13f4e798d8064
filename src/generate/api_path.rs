//! A policy's `urlPath`, understood as the API server would, so that its bounds can be checked.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::form_urlencoded;

use super::plan::Failure;
use super::session::is_segment;

const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');

/// These lead past the API server, into a Pod or a node.
const TUNNELS: [&str; 4] = ["proxy", "exec", "attach", "portforward"];

#[derive(Debug)]
pub struct ApiPath {
    segments: Vec<String>,
    pub parameters: Vec<(String, String)>,
}

/// What a path below `/api` or `/apis` names. What it leaves out is empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Place<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

impl ApiPath {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let refused = |why: &str| Err(Failure::lasting("read-refused", format!("the urlPath {why}")));
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let segments = path.trim_matches('/').split('/');
        let segments: Vec<String> =
            segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into()).collect();
        if text.contains('#') || !segments.iter().all(|segment| is_segment(segment)) {
            return refused("has a `#`, or a segment that is empty, `.` or `..` or hides a `/`");
        }
        let path =
            Self { segments, parameters: form_urlencoded::parse(query.as_bytes()).into_owned().collect() };
        let place = path.place();
        if place.resource == "proxy" || TUNNELS.contains(&place.subresource) {
            return refused("leads past the API server");
        }
        if place.resource == "watch"
            || path.parameters.iter().any(|(key, _)| key == "watch" || key == "follow")
        {
            return refused("asks for a stream, which never ends");
        }
        Ok(path)
    }

    pub fn place(&self) -> Place<'_> {
        let segments: Vec<&str> = self.segments.iter().map(String::as_str).collect();
        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return Place::default(),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, inside @ ..] if !inside.is_empty() => (*namespace, inside),
            _ => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default();
        Place { group, version, namespace, resource: part(0), name: part(1), subresource: part(2) }
    }

    /// The path spelt anew from its parts, so that the server reads what was checked.
    pub fn to_url(&self) -> String {
        let segments =
            self.segments.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, RESERVED)));
        let path: String = segments.collect();
        if self.parameters.is_empty() {
            return path;
        }
        format!(
            "{path}?{}",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.parameters).finish()
        )
    }
}

impl Place<'_> {
    /// The namespace that the place is in, or that it is.
    pub fn bound(&self) -> &str {
        let is_namespace =
            self.group.is_empty() && self.resource == "namespaces" && self.namespace.is_empty();
        if is_namespace { self.name } else { self.namespace }
    }

    /// Whether a POST here asks a question and stores nothing.
    pub fn is_review(&self) -> bool {
        matches!(self.group, "authorization.k8s.io" | "authentication.k8s.io")
            && self.resource.ends_with("reviews")
    }
}
