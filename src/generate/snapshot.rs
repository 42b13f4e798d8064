//! A set of objects that stands in for a cluster.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use serde_json::Value;

use super::ownership::Generated;
use super::plan::{group_of, meta};
use super::policy::Policy;
use super::reads::{Call, Kind, Page, Query, ReadError, Reads, Search};
use crate::catalog::{Catalog, CrdError, crd};
use crate::diagnostic::ObjectRef;
use crate::policy::POLICY_KINDS;

const PAGE_SIZE: usize = 500;

pub struct Snapshot {
    catalog: Arc<Catalog>,
    /// By kind and group, and then by [`list_key`].
    objects: BTreeMap<(String, String), BTreeMap<String, Arc<Value>>>,
    /// The generated objects by their trigger's uid, so that many triggers cost no more each than one.
    generated: BTreeMap<String, Vec<Arc<Value>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error(transparent)]
    Crd(#[from] CrdError),
    #[error("an object lacks its apiVersion, kind or metadata.name: it has {:?}, {:?} and {:?}", .0.api_version, .0.kind, .0.name)]
    Unnamed(ObjectRef),
}

/// What the API server orders a list by.
pub fn list_key(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}

impl Snapshot {
    /// The kinds are those of `catalog` and of the definitions among the objects. As with kubectl, a
    /// namespaced object that names no namespace is in `default`, and the last of two namesakes counts.
    pub fn new(objects: Vec<Value>, catalog: Arc<Catalog>) -> Result<Self, SnapshotError> {
        let is_crd = |object: &&Value| {
            crd::is_crd(object["apiVersion"].as_str().unwrap_or(""), object["kind"].as_str().unwrap_or(""))
        };
        let crds: Vec<Value> = objects.iter().filter(is_crd).cloned().collect();
        let catalog = if crds.is_empty() { catalog } else { Arc::new(catalog.with_crds(&crds)?) };
        let mut kinds: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for mut object in objects {
            let mut name = ObjectRef::of(&object);
            if name.api_version.is_empty() || name.kind.is_empty() || name.name.is_empty() {
                return Err(SnapshotError::Unnamed(name));
            }
            let namespaced = catalog.by_kind(&name.api_version, &name.kind).map(|found| found.namespaced);
            if let Some(metadata) = object["metadata"].as_object_mut() {
                if namespaced == Some(false) {
                    metadata.remove("namespace");
                    name.namespace.clear();
                } else if namespaced == Some(true) && name.namespace.is_empty() {
                    name.namespace = "default".into();
                    metadata.insert("namespace".into(), "default".into());
                }
            }
            let of_kind = kinds.entry((name.kind, group_of(&name.api_version).to_owned())).or_default();
            of_kind.insert(list_key(&name.namespace, &name.name), Arc::new(object));
        }
        let mut generated: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for object in kinds.values().flat_map(BTreeMap::values) {
            let labels = &object["metadata"]["labels"];
            if labels.get(super::label::POLICY_NAME).is_some() {
                let trigger = super::plan::text(&labels[super::label::TRIGGER_UID]);
                generated.entry(trigger).or_default().push(Arc::clone(object));
            }
        }
        Ok(Self { catalog, objects: kinds, generated })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The policies among the objects.
    pub fn policies(&self) -> Vec<Arc<Policy>> {
        let of_kinds =
            POLICY_KINDS.iter().filter_map(|kind| self.objects.get(&(kind.kind.into(), kind.group.into())));
        of_kinds.flat_map(BTreeMap::values).filter_map(|object| Policy::from_value(object)).collect()
    }

    fn of_kind(&self, api_version: &str, kind: &str) -> Option<&BTreeMap<String, Arc<Value>>> {
        self.objects.get(&(kind.to_owned(), group_of(api_version).to_owned()))
    }
}

impl Reads for Snapshot {
    fn get(&self, object: &ObjectRef) -> Result<Option<Arc<Value>>, ReadError> {
        let of_kind = self.of_kind(&object.api_version, &object.kind);
        Ok(of_kind.and_then(|objects| objects.get(&list_key(&object.namespace, &object.name))).cloned())
    }

    fn list(&self, query: &Query, cursor: &str) -> Result<Page, ReadError> {
        let Kind { api_version, kind } = &query.kind;
        let Some(objects) = self.of_kind(api_version, kind) else { return Ok(Page::default()) };
        let prefix = if query.namespace.is_empty() { String::new() } else { list_key(&query.namespace, "") };
        let rest = objects.range::<str, _>((Bound::Excluded(cursor.max(prefix.as_str())), Bound::Unbounded));
        let inside = rest.take_while(|(key, _)| key.starts_with(&prefix)).map(|(_, object)| object);
        let items: Vec<_> = inside.filter(|object| query.selects(object)).take(PAGE_SIZE).cloned().collect();
        let last = items.get(PAGE_SIZE - 1);
        let next = last.map(|last| list_key(meta(last, "namespace"), meta(last, "name"))).unwrap_or_default();
        Ok(Page { items, next })
    }

    fn search(&self, search: &Search) -> Result<Vec<Generated>, ReadError> {
        let groups: Vec<_> = match search.labels.get(super::label::TRIGGER_UID) {
            Some(uid) => self.generated.get(uid).into_iter().collect(),
            None => self.generated.values().collect(),
        };
        Ok(groups.into_iter().flatten().filter_map(|object| search.select(object)).collect())
    }

    fn call_api_server(&self, _: &Call) -> Result<Value, ReadError> {
        Err(ReadError::Refused("a snapshot answers only for an object, or for a list by labels".into()))
    }

    fn call_service(&self, _: &Call) -> Result<(u16, Value), ReadError> {
        Err(ReadError::Refused("no service is called while a snapshot stands in for the cluster".into()))
    }
}
