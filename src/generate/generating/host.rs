//! What stands behind `generator`, `resource`, `globalContext` and `http`. Applying only collects.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use crate::admission::selector::LabelSelector;
use crate::diagnostic::ObjectRef;
use crate::expr::cel::{self, HttpRequest};
use crate::generate::access::NOT_FOUND;
use crate::generate::output::{Destination, Rendered};
use crate::generate::plan::{Failure, Instance, meta};
use crate::generate::reads::Call;
use crate::generate::trigger::Evaluation;

pub struct Host<'a> {
    evaluation: Evaluation<'a>,
    /// Conditions only read.
    generates: bool,
    read: RefCell<HashMap<ObjectRef, Arc<Value>>>,
    rendered: RefCell<Rendered>,
}

impl<'a> Host<'a> {
    pub fn new(evaluation: Evaluation<'a>, generates: bool) -> Self {
        Self { evaluation, generates, read: RefCell::default(), rendered: RefCell::default() }
    }

    pub fn finish(&self) -> Rendered {
        self.rendered.take()
    }

    /// `namespace`, unless empty, overrides each object's own. A List stands for its items.
    pub fn add(&self, namespace: &str, objects: Vec<Value>) -> Result<(), Failure> {
        let access = self.evaluation.access;
        let expanded = objects.into_iter().flat_map(|mut object| {
            let is_list = object["kind"].as_str().is_none_or(|kind| kind.ends_with("List"));
            match object.get_mut("items").filter(|_| is_list) {
                Some(Value::Array(items)) => std::mem::take(items),
                _ => vec![object],
            }
        });
        for object in expanded {
            let own = ObjectRef::of(&object);
            if own.api_version.is_empty() || own.kind.is_empty() {
                return Err(Failure::lasting("invalid-object", "each object needs an apiVersion and a kind"));
            }
            let destination = Destination {
                resource: access.session.resource(&own.api_version, &own.kind)?,
                namespace: if namespace.is_empty() { &own.namespace } else { namespace },
                name: &own.name,
            };
            let source = self.is_copy(&own, &object).then(|| Instance::of(&object));
            self.rendered.borrow_mut().add(access, destination, object, source)?;
        }
        Ok(())
    }

    /// Whether the object is one that was read, and not one that the policy built under the same name.
    fn is_copy(&self, name: &ObjectRef, object: &Value) -> bool {
        let same = |read: &Value| read["metadata"] == object["metadata"];
        !meta(object, "resourceVersion").is_empty() && !meta(object, "uid").is_empty()
            || self.read.borrow().get(name).is_some_and(|read| same(read))
            || same(self.evaluation.trigger.object()) && self.evaluation.trigger.instance.object == *name
    }

    fn remember(&self, object: &Arc<Value>) -> Value {
        self.read.borrow_mut().insert(ObjectRef::of(object), Arc::clone(object));
        Value::clone(object)
    }

    /// CEL's `||` can absorb an error, and a read that failed must then still keep objects from deletion.
    fn report<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, String> {
        let access = self.evaluation.access;
        work().map_err(|failure| {
            let is_an_answer = [NOT_FOUND, Failure::SOURCE_MISSING].contains(&failure.code);
            access.doubtful.set(access.doubtful.get() || !is_an_answer);
            access.note(failure).message
        })
    }
}

impl cel::Host for Host<'_> {
    fn namespace(&self) -> Option<&str> {
        Some(self.evaluation.access.bound).filter(|bound| !bound.is_empty())
    }

    fn apply(&self, namespace: &str, objects: Vec<Value>) -> Result<(), String> {
        if !self.generates {
            return Err("a condition cannot generate".into());
        }
        self.report(|| self.add(namespace, objects))
    }

    fn get(&self, api_version: &str, resource: &str, namespace: &str, name: &str) -> Result<Value, String> {
        let access = self.evaluation.access;
        self.report(|| {
            let place = access.place(access.plural(api_version, resource)?, namespace, name)?;
            Ok(self.remember(&access.get(&place, Failure::SOURCE_MISSING)?))
        })
    }

    fn list(
        &self,
        api_version: &str,
        resource: &str,
        namespace: &str,
        labels: &BTreeMap<String, String>,
    ) -> Result<Vec<Value>, String> {
        let access = self.evaluation.access;
        let selector = LabelSelector { match_labels: Some(labels.clone()), match_expressions: None };
        self.report(|| {
            let listed = access.list(access.plural(api_version, resource)?, namespace, selector)?;
            Ok(listed.iter().map(|object| self.remember(object)).collect())
        })
    }

    fn post(&self, api_version: &str, resource: &str, namespace: &str, body: Value) -> Result<Value, String> {
        let access = self.evaluation.access;
        self.report(|| {
            let resource = access.plural(api_version, resource)?;
            let root = if resource.group.is_empty() { "api" } else { "apis" };
            let inside = match access.namespace_for(resource, namespace)?.as_str() {
                "" => String::new(),
                namespace => format!("/namespaces/{namespace}"),
            };
            let path = format!("/{root}/{}{inside}/{}", resource.api_version(), resource.resource);
            access.call_api_server(&path, Some(body))
        })
    }

    fn resource_of(&self, api_version: &str, kind: &str) -> Result<String, String> {
        self.report(|| Ok(self.evaluation.access.session.resource(api_version, kind)?.resource.clone()))
    }

    /// As in Kyverno, an entry that does not exist is null.
    fn global_context(&self, name: &str, projection: &str) -> Result<Value, String> {
        let Evaluation { access, world, .. } = self.evaluation;
        self.report(|| Ok(access.global_context(name, projection, world)?.unwrap_or_default()))
    }

    fn http(
        &self,
        HttpRequest { url, headers, body, ca_bundle, .. }: HttpRequest,
    ) -> Result<(u16, Value), String> {
        let call = Call { url, body, headers: headers.into_iter().collect(), ca_bundle };
        self.report(|| self.evaluation.access.call_service(call))
    }
}
