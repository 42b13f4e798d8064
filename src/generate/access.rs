//! What one evaluation of a policy may read. Every read that a policy asks for passes through here,
//! after substitution, and so does every place that it writes to.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Value, json};

use super::api_path::ApiPath;
use super::plan::{Failure, items, text};
use super::reads::{Call, Kind, Query, ReadError};
use super::session::{Session, check_namespace};
use crate::admission::selector::{self, LabelSelector};
use crate::catalog::{Resource, split_api_version};
use crate::diagnostic::ObjectRef;
use crate::expr::{World, jmespath};

/// Reads and calls that one rule may make for one trigger.
const MAX_READS: usize = 10_000;

/// The code for an object, or an answer, that is not there.
pub const NOT_FOUND: &str = "not-found";

pub struct Access<'a> {
    pub session: &'a Session<'a>,
    /// The one namespace of a namespaced policy; empty otherwise.
    pub bound: &'a str,
    /// Whether a read failed and a default stood in. Nothing may then be deleted.
    pub doubtful: Cell<bool>,
    /// Whether this rendering only finds out what is random, and so must call nobody.
    pub rehearsing: Cell<bool>,
    reads: Cell<usize>,
    answers: RefCell<Vec<(Call, (u16, Value))>>,
    last_failure: RefCell<Option<Failure>>,
}

impl<'a> Access<'a> {
    pub fn new(session: &'a Session<'a>, bound: &'a str) -> Self {
        let (doubtful, rehearsing, reads, answers, last_failure) = Default::default();
        Self { session, bound, doubtful, rehearsing, reads, answers, last_failure }
    }

    /// Remembers a failure that is about to cross an evaluator, which keeps only its message.
    pub fn note(&self, failure: Failure) -> Failure {
        self.last_failure.replace(Some(failure.clone()));
        failure
    }

    /// An evaluator's error, with the code of the noted failure if that is what it reports.
    pub fn explain(&self, error: Failure) -> Failure {
        match self.last_failure.take() {
            Some(noted) if error.message.contains(&noted.message) => {
                Failure { message: error.message, ..noted }
            }
            _ => error,
        }
    }

    /// The namespace in which the policy reads or writes a resource, given the one that it names.
    pub fn namespace_for(&self, resource: &Resource, named: &str) -> Result<String, Failure> {
        if !resource.namespaced {
            self.require_cluster_wide(format_args!("the cluster-scoped kind {}", resource.kind))?;
            return Ok(String::new());
        }
        check_namespace(named)?;
        if !named.is_empty() && named != self.bound {
            self.require_cluster_wide(format_args!("a {} in another namespace", resource.kind))?;
        }
        Ok(if named.is_empty() { self.bound } else { named }.to_owned())
    }

    fn require_cluster_wide(&self, wanted: std::fmt::Arguments) -> Result<(), Failure> {
        if self.bound.is_empty() {
            return Ok(());
        }
        let message = format!("a policy in namespace {} cannot reach {wanted}", self.bound);
        Err(Failure::lasting("outside-namespace", message))
    }

    /// Where an object of this name is, or is to be.
    pub fn place(&self, resource: &Resource, namespace: &str, name: &str) -> Result<ObjectRef, Failure> {
        let namespace = self.namespace_for(resource, namespace)?;
        if resource.namespaced && namespace.is_empty() {
            let message = format!("a {} is namespaced, and no namespace is given", resource.kind);
            return Err(Failure::lasting("invalid-name", message));
        }
        Ok(Kind::served_by(resource).named(&namespace, name))
    }

    /// The resource of an `apiVersion` and a plural.
    pub fn plural(&self, api_version: &str, plural: &str) -> Result<&'a Resource, Failure> {
        let (group, version) = split_api_version(api_version);
        self.session.catalog.by_resource(group, version, plural, "").ok_or_else(|| {
            Failure::retryable("unknown-kind", format!("{api_version:.100} serves no resource {plural:.100}"))
        })
    }

    /// The object, which must exist; `code` is the failure's if it does not.
    pub fn get(&self, object: &ObjectRef, code: &'static str) -> Result<Arc<Value>, Failure> {
        self.count()?;
        self.session.get(object)?.ok_or_else(|| Failure::retryable(code, format!("{object} does not exist")))
    }

    pub fn list(
        &self,
        resource: &Resource,
        namespace: &str,
        selector: LabelSelector,
    ) -> Result<Rc<[Arc<Value>]>, Failure> {
        self.count()?;
        if selector::validate(&selector).is_err() {
            let message = "the selector has a key, a value or an operator that no label selector may have";
            return Err(Failure::lasting("invalid-selector", message));
        }
        let namespace = self.namespace_for(resource, namespace)?;
        self.session.list(&Query { selector, ..Query::all(Kind::served_by(resource), &namespace) })
    }

    /// A GET, or the POST of a review. Plain objects and lists are read as such, so a snapshot has them.
    pub fn call_api_server(&self, url: &str, body: Option<Value>) -> Result<Value, Failure> {
        let path = ApiPath::parse(url)?;
        let place = path.place();
        if place.bound() != self.bound {
            self.require_cluster_wide(format_args!("a path outside it"))?;
        }
        if body.is_some() && !place.is_review() {
            let message =
                "a policy may POST only reviews, such as a SubjectAccessReview, which store nothing";
            return Err(Failure::lasting("read-refused", message));
        }
        let resource = self.session.catalog.by_resource(place.group, place.version, place.resource, "");
        if let Some(resource) = resource.filter(|_| body.is_none() && place.subresource.is_empty()) {
            let scoped = resource.namespaced != place.namespace.is_empty();
            let labels = match path.parameters.as_slice() {
                [] => Some(LabelSelector::default()),
                [(key, labels)] if key == "labelSelector" => selector::parse(labels).ok(),
                _ => None,
            };
            if !place.name.is_empty() && scoped && path.parameters.is_empty() {
                let object =
                    self.get(&Kind::served_by(resource).named(place.namespace, place.name), NOT_FOUND)?;
                return Ok(Value::clone(&object));
            }
            if let Some(labels) = labels.filter(|_| place.name.is_empty() && (scoped || resource.namespaced))
            {
                let listed = self.list(resource, place.namespace, labels)?;
                let kind = format!("{}List", resource.kind);
                return Ok(json!({
                    "apiVersion": resource.api_version(), "kind": kind, "metadata": {}, "items": &*listed,
                }));
            }
        }
        let call = Call { url: path.to_url(), body, ..Call::default() };
        self.call_once(call, |call| Ok((200, self.session.reads.call_api_server(call)?)))
            .map(|(_, body)| body)
    }

    pub fn call_service(&self, call: Call) -> Result<(u16, Value), Failure> {
        self.require_cluster_wide(format_args!("a service"))?;
        self.call_once(call, |call| self.session.reads.call_service(call))
    }

    /// An `apiCall` block, with its variables already substituted.
    pub fn api_call(&self, block: &Value) -> Result<Value, Failure> {
        let pairs = |list| items(list).iter().map(|pair| (text(&pair["key"]), pair["value"].clone()));
        let body = match block["method"].as_str().unwrap_or("GET") {
            "GET" | "" => None,
            "POST" => Some(pairs(&block["data"]).collect()),
            _ => return Err(Failure::lasting("invalid-policy", "the method must be GET or POST")),
        };
        if let Some(path) = block["urlPath"].as_str().filter(|path| !path.is_empty()) {
            return self.call_api_server(path, body);
        }
        let service = &block["service"];
        let headers = pairs(&service["headers"]).map(|(key, value)| (key, text(&value))).collect();
        let call = Call { url: text(&service["url"]), body, headers, ca_bundle: text(&service["caBundle"]) };
        match self.call_service(call)? {
            (200..300, answer) => Ok(answer),
            (404, _) => Err(Failure::retryable(NOT_FOUND, "the service answered 404")),
            (status, _) => Err(Failure::retryable("read-failed", format!("the service answered {status}"))),
        }
    }

    /// The data of a GlobalContextEntry, or one projection of it. It is read now, and not from a cache.
    /// None if there is no such entry.
    pub fn global_context(
        &self,
        name: &str,
        projection: &str,
        world: &dyn World,
    ) -> Result<Option<Value>, Failure> {
        self.require_cluster_wide(format_args!("a GlobalContextEntry"))?;
        let (api_version, kind) = ("kyverno.io/v2", "GlobalContextEntry");
        let served = self.session.in_any_version(api_version, kind);
        let kind = served.map_or_else(|| Kind::new(api_version, kind), Kind::served_by);
        let Some(entry) = self.session.get(&kind.named("", name))? else { return Ok(None) };
        let (spec, wanted) = (&entry["spec"], &entry["spec"]["kubernetesResource"]);
        let data = if wanted.is_object() {
            let [group, version, plural, namespace] =
                ["group", "version", "resource", "namespace"].map(|key| text(&wanted[key]));
            let api_version = if group.is_empty() { version } else { format!("{group}/{version}") };
            json!(&*self.list(self.plural(&api_version, &plural)?, &namespace, LabelSelector::default())?)
        } else {
            self.api_call(&spec["apiCall"])?
        };
        if projection.is_empty() {
            return Ok(Some(data));
        }
        let Some(found) = items(&spec["projections"]).iter().find(|item| item["name"] == projection) else {
            let message = format!("GlobalContextEntry {name} has no projection {projection:.100}");
            return Err(Failure::retryable(NOT_FOUND, message));
        };
        Ok(Some(jmespath::compile(&text(&found["jmesPath"]))?.search(&data, world)?))
    }

    /// A call may have effects, so conditions, rendering and rehearsals share its one answer.
    fn call_once(
        &self,
        call: Call,
        send: impl FnOnce(&Call) -> Result<(u16, Value), ReadError>,
    ) -> Result<(u16, Value), Failure> {
        self.count()?;
        let answered = |same: &dyn Fn(&Call) -> bool| {
            self.answers.borrow().iter().find(|(made, _)| same(made)).map(|(_, answer)| answer.clone())
        };
        if let Some(answer) = answered(&|made| *made == call) {
            return Ok(answer);
        }
        if self.rehearsing.get() {
            let unanswered = || Failure::retryable("read-failed", "the call was not answered");
            return answered(&|made| made.url == call.url).ok_or_else(unanswered);
        }
        let answer = send(&call).map_err(|error| match error {
            ReadError::NotFound(message) => Failure::retryable(NOT_FOUND, message),
            other => other.into(),
        })?;
        self.answers.borrow_mut().push((call, answer.clone()));
        Ok(answer)
    }

    fn count(&self) -> Result<(), Failure> {
        self.reads.set(self.reads.get() + usize::from(!self.rehearsing.get()));
        if self.reads.get() > MAX_READS {
            return Err(Failure::lasting(
                "limit-exceeded",
                format!("the rule passed the limit of {MAX_READS} reads"),
            ));
        }
        Ok(())
    }
}
