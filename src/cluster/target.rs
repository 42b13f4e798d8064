//! The URL of an object or a collection, built so that no name can change its shape.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Error;
use crate::catalog::{Resource, split_api_version};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A collection, until it is given a name. A part that cannot stand in a path fails the request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    api_version: String,
    resource: String,
    namespace: String,
    name: Option<String>,
    subresource: Option<String>,
    parameters: Vec<(&'static str, String)>,
}

impl Target {
    /// All objects of a resource, such as `Target::new("apps/v1", "deployments")`.
    pub fn new(api_version: &str, resource: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            resource: resource.to_owned(),
            namespace: String::new(),
            name: None,
            subresource: None,
            parameters: Vec::new(),
        }
    }

    pub fn of(resource: &Resource) -> Self {
        let target = Self::new(&resource.api_version(), &resource.resource);
        if resource.is_subresource() { target.subresource(&resource.subresource) } else { target }
    }

    /// Empty means none: a cluster-scoped resource, or all namespaces.
    #[must_use]
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    #[must_use]
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    #[must_use]
    pub fn subresource(self, subresource: &str) -> Self {
        Self { subresource: Some(subresource.to_owned()), ..self }
    }

    /// Sets a query parameter, such as `labelSelector` or `limit`.
    #[must_use]
    pub fn with(mut self, parameter: &'static str, value: impl Into<String>) -> Self {
        self.parameters.retain(|(set, _)| *set != parameter);
        self.parameters.push((parameter, value.into()));
        self
    }

    pub(super) fn has(&self, parameter: &str) -> bool {
        self.parameters.iter().any(|(set, _)| *set == parameter)
    }

    /// The path and the query.
    pub fn url(&self) -> Result<String, Error> {
        let mut segments = match split_api_version(&self.api_version) {
            ("", version) => vec!["api", version],
            (group, version) => vec!["apis", group, version],
        };
        if !self.namespace.is_empty() {
            segments.extend(["namespaces", &self.namespace]);
        }
        segments.push(&self.resource);
        segments.extend(self.name.as_deref());
        segments.extend(self.subresource.as_deref());
        let mut url = String::new();
        for segment in segments {
            // The server decodes a path before it splits it, so escaping these would not help.
            if matches!(segment, "" | "." | "..") || segment.contains(['/', '%']) {
                return Err(Error::Invalid(format!("{segment:?} is not a possible name in Kubernetes")));
            }
            url.push('/');
            url.extend(utf8_percent_encode(segment, ESCAPED));
        }
        for (index, (parameter, value)) in self.parameters.iter().enumerate() {
            url.extend([if index == 0 { "?" } else { "&" }, parameter, "="]);
            url.extend(utf8_percent_encode(value, ESCAPED));
        }
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_parameters_stay_text() {
        let roles = Target::new("rbac.authorization.k8s.io/v1", "roles").namespace("a");
        assert_eq!(
            roles.name("x:y?z#").with("labelSelector", "a=b&watch=1").url().unwrap(),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/a/roles/x%3Ay%3Fz%23?labelSelector=a%3Db%26watch%3D1"
        );
    }

    #[test]
    fn a_name_that_would_leave_its_collection_is_refused() {
        for name in ["", ".", "..", "../secrets", "a/status", "%2e%2e"] {
            let url = Target::new("v1", "configmaps").namespace("a").name(name).url();
            assert!(matches!(url, Err(Error::Invalid(_))), "{name}: {url:?}");
        }
    }
}
