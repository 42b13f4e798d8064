//! Label selectors: what the API server accepts, what they select, and kubectl's syntax for them.

use std::collections::BTreeMap;

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde_json::Value;

use super::names::{NAMESPACE_NAME_LABEL, is_label_key, is_label_value};

/// A set of labels, however it is stored.
pub trait Labels {
    fn label(&self, key: &str) -> Option<&str>;
}

impl Labels for BTreeMap<String, String> {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }
}

/// The value of `metadata.labels`; null is no labels.
impl Labels for Value {
    fn label(&self, key: &str) -> Option<&str> {
        // Go decodes a null label as an empty one.
        self.get(key).map(|value| value.as_str().unwrap_or_default())
    }
}

impl Labels for [(&str, &str)] {
    fn label(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| *value)
    }
}

/// A namespace's labels with the name label, which the API server adds and manifests leave out.
pub struct NamespaceLabels<'a, L: ?Sized> {
    pub name: &'a str,
    pub labels: &'a L,
}

impl<L: Labels + ?Sized> Labels for NamespaceLabels<'_, L> {
    fn label(&self, key: &str) -> Option<&str> {
        if key == NAMESPACE_NAME_LABEL && !self.name.is_empty() {
            Some(self.name)
        } else {
            self.labels.label(key)
        }
    }
}

/// One requirement of a selector; an entry of `matchLabels` is an `In` with one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term<'a> {
    pub key: &'a str,
    pub operator: &'a str,
    pub values: &'a [String],
}

impl<'a> From<&'a LabelSelectorRequirement> for Term<'a> {
    fn from(term: &'a LabelSelectorRequirement) -> Self {
        Self { key: &term.key, operator: &term.operator, values: term.values.as_deref().unwrap_or_default() }
    }
}

impl Term<'_> {
    /// Whether the term holds when its key has `value`. An unknown operator never does.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        match self.operator {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            _ => false,
        }
    }

    /// Why the API server would refuse the term, if it would.
    pub fn validate(&self) -> Result<(), String> {
        let Self { key, operator, values } = *self;
        if !is_label_key(key) {
            return Err(format!("{key:?} is not a label key"));
        }
        match (operator, values.is_empty()) {
            ("In" | "NotIn", true) => return Err(format!("{operator} on {key} needs values")),
            ("Exists" | "DoesNotExist", false) => return Err(format!("{operator} on {key} takes no values")),
            ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => {}
            _ => return Err(format!("{operator:?} is not In, NotIn, Exists or DoesNotExist")),
        }
        match values.iter().find(|value| !is_label_value(value)) {
            Some(value) => Err(format!("{value:?} is not a label value")),
            None => Ok(()),
        }
    }
}

/// In kubectl's syntax.
impl std::fmt::Display for Term<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.operator, self.values) {
            ("Exists", _) => f.write_str(self.key),
            ("DoesNotExist", _) => write!(f, "!{}", self.key),
            ("In", [value]) => write!(f, "{}={value}", self.key),
            ("NotIn", [value]) => write!(f, "{}!={value}", self.key),
            (operator, values) => {
                write!(f, "{} {} ({})", self.key, operator.to_lowercase(), values.join(","))
            }
        }
    }
}

/// The requirements of a selector, all of which must hold.
pub fn terms(selector: &LabelSelector) -> impl Iterator<Item = Term<'_>> + Clone {
    let labels = selector.match_labels.iter().flatten();
    let expressions = selector.match_expressions.iter().flatten();
    labels
        .map(|(key, value)| Term { key, operator: "In", values: std::slice::from_ref(value) })
        .chain(expressions.map(Term::from))
}

/// Whether the selector has no requirement, and so selects everything.
pub fn is_empty(selector: &LabelSelector) -> bool {
    terms(selector).next().is_none()
}

/// Why the API server would refuse the selector, if it would.
pub fn validate(selector: &LabelSelector) -> Result<(), String> {
    terms(selector).try_for_each(|term| term.validate())
}

/// Whether a valid selector selects `labels`.
pub fn matches(selector: &LabelSelector, labels: &(impl Labels + ?Sized)) -> bool {
    failing_term(selector, labels).is_none()
}

/// The first requirement that `labels` does not meet.
pub fn failing_term<'a>(selector: &'a LabelSelector, labels: &(impl Labels + ?Sized)) -> Option<Term<'a>> {
    terms(selector).find(|term| !term.accepts(labels.label(term.key)))
}

/// The selector in kubectl's syntax. Validate it before it goes into a query: only then can no key or
/// value change the shape.
pub fn format(selector: &LabelSelector) -> String {
    terms(selector).map(|term| term.to_string()).collect::<Vec<_>>().join(",")
}

/// One entry of `matchExpressions`.
pub fn requirement<S: Into<String>>(
    key: &str,
    operator: &str,
    values: impl IntoIterator<Item = S>,
) -> LabelSelectorRequirement {
    let values: Vec<String> = values.into_iter().map(Into::into).collect();
    LabelSelectorRequirement {
        key: key.into(),
        operator: operator.into(),
        values: (!values.is_empty()).then_some(values),
    }
}

/// Reads kubectl's syntax, such as `app=web,tier notin (a,b),!legacy`, into a valid selector.
pub fn parse(text: &str) -> Result<LabelSelector, String> {
    let mut selector = LabelSelector::default();
    if text.trim().is_empty() {
        return Ok(selector);
    }
    let mut in_set = false;
    let parts = text.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    for part in parts.map(str::trim) {
        let term = parse_term(part).ok_or_else(|| {
            format!("{part:?} is not key, !key, key=value, key!=value, key in (a,b) or key notin (a,b)")
        })?;
        selector.match_expressions.get_or_insert_default().push(term);
    }
    validate(&selector)?;
    Ok(selector)
}

fn parse_term(text: &str) -> Option<LabelSelectorRequirement> {
    const NO_VALUES: [&str; 0] = [];
    if let Some(key) = text.strip_prefix('!') {
        return Some(requirement(key.trim_start(), "DoesNotExist", NO_VALUES));
    }
    let Some(end) = text.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)) else {
        return Some(requirement(text, "Exists", NO_VALUES));
    };
    let (key, rest) = (&text[..end], text[end..].trim_start());
    for (sign, operator) in [("==", "In"), ("=", "In"), ("!=", "NotIn")] {
        if let Some(value) = rest.strip_prefix(sign) {
            return Some(requirement(key, operator, [value.trim_start()]));
        }
    }
    let (word, set) = rest.strip_suffix(')')?.split_once('(')?;
    let operator = match word.trim_end() {
        "in" => "In",
        "notin" => "NotIn",
        _ => return None,
    };
    Some(requirement(key, operator, set.split(',').map(str::trim)))
}
