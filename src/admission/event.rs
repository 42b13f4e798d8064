//! From a change as a caller states it to the request that the API server would admit.

use serde_json::{Value, json};

use super::{Equivalent, Event, GroupVersionKind, GroupVersionResource, Operation, Request, RequestError};
use crate::catalog::{Catalog, Resource};

impl Event {
    /// The resource, or subresource, that the event is for.
    pub fn resource<'c>(&self, catalog: &'c Catalog) -> Result<&'c Resource, RequestError> {
        let subject = if self.object.is_null() { &self.old_object } else { &self.object };
        if subject.is_null() {
            return Err(RequestError::Invalid("the event has neither an object nor an old object".into()));
        }
        let (Some(api_version), Some(kind)) = (subject["apiVersion"].as_str(), subject["kind"].as_str())
        else {
            return Err(RequestError::Invalid("the event's object needs an apiVersion and a kind".into()));
        };
        let unknown = |name: String| RequestError::UnknownKind(catalog.explain_miss(&name));
        let parent =
            catalog.by_kind(api_version, kind).ok_or_else(|| unknown(format!("{api_version}/{kind}")))?;
        if self.subresource.is_empty() {
            return Ok(parent);
        }
        catalog
            .by_resource(&parent.group, &parent.version, &parent.resource, &self.subresource)
            .ok_or_else(|| unknown(format!("{api_version}/{kind}/{}", self.subresource)))
    }
}

impl Request {
    pub fn from_event(event: Event, catalog: &Catalog) -> Result<Self, RequestError> {
        let resource = event.resource(catalog)?;
        Ok(Self::for_resource(event, resource)?.with_equivalents(catalog))
    }

    /// For a caller that has found the resource itself. As with kubectl, a namespaced object that
    /// names no namespace goes to `default`; as on the server, a cluster-scoped one loses its namespace.
    pub fn for_resource(event: Event, resource: &Resource) -> Result<Self, RequestError> {
        let Event { operation, object, old_object, user, .. } = event;
        let (mut object, mut old_object) = match operation {
            Operation::Delete if old_object.is_null() => (Value::Null, object),
            Operation::Delete => (Value::Null, old_object),
            Operation::Update => (object, old_object),
            Operation::Create | Operation::Connect => (object, Value::Null),
        };
        let subject = if operation == Operation::Delete { &old_object } else { &object };
        if !subject.is_object() {
            return Err(RequestError::Invalid(format!("a {operation} event needs an object")));
        }
        let stated = |key: &str| subject["metadata"][key].as_str().filter(|text| !text.is_empty());
        let name = stated("name").unwrap_or_default().to_owned();
        let namespace = resource.namespaced.then(|| stated("namespace").unwrap_or("default").to_owned());
        for object in [&mut object, &mut old_object] {
            if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
                match &namespace {
                    Some(namespace) => metadata.insert("namespace".into(), namespace.as_str().into()),
                    None => metadata.remove("namespace"),
                };
            }
            if resource.is_subresource() && resource.kind != resource.parent_kind && !object.is_null() {
                *object = subresource_body(resource, operation, object);
            }
        }
        let mut request = Self { name, object, old_object, user, ..Self::blank(operation, resource) };
        request.namespace =
            if request.is_for_namespace() { request.name.clone() } else { namespace.unwrap_or_default() };
        Ok(request)
    }

    /// A request with no name, namespace, object or user yet.
    pub fn blank(operation: Operation, resource: &Resource) -> Self {
        let options = |kind: &str| json!({"apiVersion": "meta.k8s.io/v1", "kind": kind});
        let Equivalent { resource: group_version_resource, kind } = resource.into();
        Self {
            operation,
            kind,
            resource: group_version_resource,
            subresource: resource.subresource.clone(),
            options: match operation {
                Operation::Create => options("CreateOptions"),
                Operation::Update => options("UpdateOptions"),
                Operation::Delete => options("DeleteOptions"),
                Operation::Connect => Value::Null,
            },
            ..Self::default()
        }
    }

    /// Fills `equivalents`. A resource that the catalog lacks has none.
    #[must_use]
    pub fn with_equivalents(mut self, catalog: &Catalog) -> Self {
        let GroupVersionResource { group, version, resource } = &self.resource;
        if let Some(resource) = catalog.by_resource(group, version, resource, &self.subresource) {
            self.equivalents = catalog.equivalents(resource).into_iter().map(Equivalent::from).collect();
        }
        self
    }
}

impl From<&Resource> for Equivalent {
    fn from(resource: &Resource) -> Self {
        Self {
            resource: GroupVersionResource::new(&resource.group, &resource.version, &resource.resource),
            kind: kind_of(resource),
        }
    }
}

fn kind_of(resource: &Resource) -> GroupVersionKind {
    let Resource { kind_group, kind_version, kind, .. } = resource;
    GroupVersionKind { group: kind_group.clone(), version: kind_version.clone(), kind: kind.clone() }
}

/// A Scale, Eviction or Binding names its parent and has none of its labels. The options of a CONNECT
/// have no metadata at all.
fn subresource_body(resource: &Resource, operation: Operation, parent: &Value) -> Value {
    let mut body = json!({"apiVersion": kind_of(resource).api_version(), "kind": resource.kind});
    if operation != Operation::Connect {
        body["metadata"] = json!({"name": parent["metadata"]["name"]});
        if resource.namespaced {
            body["metadata"]["namespace"] = parent["metadata"]["namespace"].clone();
        }
    }
    body
}
