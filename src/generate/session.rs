//! The reads of one plan: remembered for a batch of triggers, and with the change taken as stored.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::exceptions::Exceptions;
use super::ownership::Generated;
use super::plan::{Failure, Instance, group_of, meta, same_place};
use super::reads::{Kind, Query, Reads, Search};
use crate::admission::names::is_dns_label;
use crate::admission::{Operation, Request};
use crate::catalog::{Catalog, KindSelector, Resource};
use crate::diagnostic::ObjectRef;

/// A list that a policy asks for is held in memory whole.
pub const MAX_LISTED_OBJECTS: usize = 20_000;

type Objects = Rc<[Arc<Value>]>;
/// Each name is a namespace and a name.
type NamesByUid = HashMap<String, (String, String)>;

pub struct Session<'a> {
    pub reads: &'a dyn Reads,
    pub catalog: &'a Catalog,
    /// The exceptions that came with the policies, and not from the cluster.
    pub given_exceptions: &'a [Arc<Value>],
    pub exceptions: Exceptions,
    /// The one object whose change the reads do not show yet.
    assumed: Option<(ObjectRef, &'a Request)>,
    assumed_object: OnceCell<Arc<Value>>,
    objects: RefCell<HashMap<ObjectRef, Option<Arc<Value>>>>,
    lists: RefCell<Vec<(Query, Objects)>>,
    names_by_uid: RefCell<HashMap<(Kind, String), NamesByUid>>,
}

impl<'a> Session<'a> {
    pub fn new(
        reads: &'a dyn Reads,
        catalog: &'a Catalog,
        given_exceptions: &'a [Arc<Value>],
        assumed: Option<&'a Request>,
    ) -> Self {
        let changes_object = |request: &&Request| {
            request.operation != Operation::Connect && matches!(request.subresource.as_str(), "" | "status")
        };
        Self {
            reads,
            catalog,
            given_exceptions,
            exceptions: Exceptions::default(),
            assumed: assumed
                .filter(changes_object)
                .map(|request| (ObjectRef::of(request.subject()), request)),
            assumed_object: OnceCell::new(),
            objects: RefCell::default(),
            lists: RefCell::default(),
            names_by_uid: RefCell::default(),
        }
    }

    /// Ends a batch, so that a long pass holds little and sees changes.
    pub fn forget(&self) {
        self.objects.borrow_mut().clear();
        self.lists.borrow_mut().clear();
    }

    /// The resource of a kind. Without an `apiVersion` the kind must be in the core group or in only one.
    pub fn resource(&self, api_version: &str, kind: &str) -> Result<&'a Resource, Failure> {
        if let Some(resource) = self.catalog.by_kind(api_version, kind) {
            return Ok(resource);
        }
        if api_version.is_empty() {
            let named = self.preferred(|resource| resource.kind == kind);
            match named.as_slice() {
                [only] => return Ok(only),
                several => several.iter().find(|found| found.group.is_empty()).copied(),
            }
            .ok_or_else(|| self.unknown_kind(kind))
        } else {
            Err(self.unknown_kind(&format!("{api_version}/{kind}")))
        }
    }

    /// A kind in the version that is served now, which need not be the one that a label recorded.
    pub fn in_any_version(&self, api_version: &str, kind: &str) -> Option<&'a Resource> {
        let same = |resource: &Resource| resource.kind == kind && resource.group == group_of(api_version);
        self.catalog.by_kind(api_version, kind).or_else(|| self.preferred(same).pop())
    }

    fn preferred(&self, wanted: impl Fn(&Resource) -> bool) -> Vec<&'a Resource> {
        let all = self.catalog.resources().iter();
        all.filter(|resource| wanted(resource) && resource.preferred && !resource.is_subresource()).collect()
    }

    pub fn unknown_kind(&self, spelt: &str) -> Failure {
        let message = match KindSelector::parse(spelt) {
            Ok(_) => self.catalog.explain_miss(spelt),
            Err(_) => "the apiVersion and kind do not name a kind".into(),
        };
        Failure::retryable("unknown-kind", message)
    }

    /// Reads an object that many triggers may ask for.
    pub fn get(&self, object: &ObjectRef) -> Result<Option<Arc<Value>>, Failure> {
        if let Some(known) = self.objects.borrow().get(object) {
            return Ok(known.clone());
        }
        let found = self.get_once(object)?;
        self.objects.borrow_mut().insert(object.clone(), found.clone());
        Ok(found)
    }

    pub fn get_once(&self, object: &ObjectRef) -> Result<Option<Arc<Value>>, Failure> {
        check_name(object)?;
        match &self.assumed {
            Some((changed, _)) if same_place(changed, object) => Ok(self.assumed_object()),
            _ => Ok(self.reads.get(object)?),
        }
    }

    fn assumed_object(&self) -> Option<Arc<Value>> {
        let object = Some(&self.assumed.as_ref()?.1.object).filter(|object| !object.is_null())?;
        Some(Arc::clone(self.assumed_object.get_or_init(|| Arc::new(object.clone()))))
    }

    pub fn list(&self, query: &Query) -> Result<Objects, Failure> {
        if let Some((_, known)) = self.lists.borrow().iter().find(|(asked, _)| asked == query) {
            return Ok(Rc::clone(known));
        }
        let mut objects = Vec::new();
        self.each_page(query, |items| {
            objects.extend(items);
            if objects.len() > MAX_LISTED_OBJECTS {
                let message = format!("a list passed the limit of {MAX_LISTED_OBJECTS} objects");
                return Err(Failure::lasting("limit-exceeded", message));
            }
            Ok(true)
        })?;
        if let Some((changed, _)) = self.assumed.as_ref().filter(|(changed, _)| query.kind.holds(changed)) {
            let place = (changed.namespace.as_str(), changed.name.as_str());
            objects.retain(|object| (meta(object, "namespace"), meta(object, "name")) != place);
            let at =
                objects.partition_point(|object| (meta(object, "namespace"), meta(object, "name")) < place);
            objects.splice(at..at, self.assumed_object().filter(|object| query.selects(object)));
        }
        let objects = Objects::from(objects);
        self.lists.borrow_mut().push((query.clone(), Rc::clone(&objects)));
        Ok(objects)
    }

    /// Gives each page to `take`, for as long as it answers true.
    pub fn each_page(
        &self,
        query: &Query,
        mut take: impl FnMut(Vec<Arc<Value>>) -> Result<bool, Failure>,
    ) -> Result<(), Failure> {
        check_namespace(&query.namespace)?;
        let mut cursor = String::new();
        loop {
            let page = self.reads.list(query, &cursor)?;
            if !take(page.items)? || page.next.is_empty() {
                return Ok(());
            }
            cursor = page.next;
        }
    }

    /// The generated objects that a search selects, in a fixed order.
    pub fn search(&self, search: &Search) -> Result<Vec<Generated>, Failure> {
        check_namespace(&search.namespace)?;
        let mut found = self.reads.search(search)?;
        if let Some((changed, request)) = &self.assumed {
            found.retain(|generated| !same_place(&generated.target, changed));
            found.extend(search.select(&request.object));
        }
        found.sort_by(|one, other| one.target.cmp(&other.target));
        found.dedup_by(|one, other| same_place(&one.target, &other.target));
        Ok(found)
    }

    /// The live object of that uid, or None as proof that it is gone.
    ///
    /// Kyverno's own labels hold no name. Then `guesses` are tried, and after them the kind's metadata is
    /// listed, once for the whole plan.
    pub fn locate(&self, wanted: &Instance, guesses: &[&str]) -> Result<Option<Arc<Value>>, Failure> {
        let ObjectRef { api_version, kind, namespace, name } = &wanted.object;
        let resource = self.in_any_version(api_version, kind);
        let resource = resource.ok_or_else(|| self.unknown_kind(&format!("{api_version}/{kind}")))?;
        let kind = Kind::served_by(resource);
        let namespace = if resource.namespaced { namespace.as_str() } else { "" };
        let fetch = |namespace: &str, name: &str| {
            let found = self.get(&kind.named(namespace, name))?;
            let uid = found.as_ref().map_or("", |object| meta(object, "uid"));
            let replaced = !uid.is_empty() && !wanted.uid.is_empty() && uid != wanted.uid;
            Ok::<_, Failure>(found.filter(|_| !replaced))
        };
        let placed = !resource.namespaced || !namespace.is_empty();
        if placed && !name.is_empty() {
            return fetch(namespace, name);
        }
        if wanted.uid.is_empty() {
            let message = format!("the {} is named neither in full nor by its uid", kind.kind);
            return Err(Failure::lasting("invalid-name", message));
        }
        for guess in guesses.iter().filter(|guess| placed && is_segment(guess)) {
            if let Some(found) = fetch(namespace, guess)?.filter(|found| meta(found, "uid") == wanted.uid) {
                return Ok(Some(found));
            }
        }
        match self.name_by_uid(&kind, namespace, &wanted.uid)? {
            Some((namespace, name)) => fetch(&namespace, &name),
            None => Ok(None),
        }
    }

    fn name_by_uid(
        &self,
        kind: &Kind,
        namespace: &str,
        uid: &str,
    ) -> Result<Option<(String, String)>, Failure> {
        let key = (kind.clone(), namespace.to_owned());
        if !self.names_by_uid.borrow().contains_key(&key) {
            let entry = |object: &Arc<Value>| {
                let [uid, namespace, name] =
                    ["uid", "namespace", "name"].map(|key| meta(object, key).to_owned());
                (uid, (namespace, name))
            };
            let mut names = HashMap::new();
            self.each_page(&Query { metadata_only: true, ..Query::all(kind.clone(), namespace) }, |items| {
                names.extend(items.iter().map(entry));
                Ok(true)
            })?;
            if self.assumed.as_ref().is_some_and(|(changed, _)| kind.holds(changed)) {
                names.extend(self.assumed_object().iter().map(entry));
            }
            self.names_by_uid.borrow_mut().insert(key.clone(), names);
        }
        Ok(self.names_by_uid.borrow()[&key].get(uid).cloned())
    }
}

/// Whether `text` can be one segment of a path, which is all that every kind demands of a name.
pub fn is_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(|c: char| matches!(c, '/' | '%') || c.is_control())
}

/// Refuses a name that would change the shape of a URL. It is not quoted, since it may be a Secret's data.
pub fn check_name(object: &ObjectRef) -> Result<(), Failure> {
    if !is_segment(&object.name) {
        let message = format!("the name of a {} is empty, `.` or `..`, or holds `/` or `%`", object.kind);
        return Err(Failure::lasting("invalid-name", message));
    }
    check_namespace(&object.namespace)
}

pub fn check_namespace(namespace: &str) -> Result<(), Failure> {
    if namespace.is_empty() || is_dns_label(namespace) {
        return Ok(());
    }
    Err(Failure::lasting(
        "invalid-name",
        "a namespace is at most 63 lower-case letters, digits and inner `-`",
    ))
}
