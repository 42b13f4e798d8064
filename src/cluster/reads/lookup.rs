//! Objects by kind and name, where the rest of this folder speaks of resources and URLs.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::admission::selector;
use crate::catalog::{Catalog, Resource};
use crate::cluster::{Cluster, Detail, Error, Metadata, Target};
use crate::diagnostic::ObjectRef;
use crate::generate::{Generated, Kind, Page, Query, ReadError, Search};

pub const CONCURRENT_READS: usize = 16;
const PAGE_SIZE: &str = "256";

#[derive(Clone)]
pub struct Lookup {
    pub cluster: Cluster,
    pub catalog: Arc<Catalog>,
}

impl Lookup {
    pub fn resource(&self, kind: &Kind) -> Result<&Resource, ReadError> {
        self.catalog.by_kind(&kind.api_version, &kind.kind).ok_or_else(|| ReadError::Unserved(kind.clone()))
    }

    /// A cluster-scoped kind ignores `namespace`.
    pub fn collection(&self, kind: &Kind, namespace: &str) -> Result<Target, ReadError> {
        let resource = self.resource(kind)?;
        Ok(Target::of(resource).namespace(if resource.namespaced { namespace } else { "" }))
    }

    /// None only if the server says that this very object does not exist.
    pub async fn get(&self, object: &ObjectRef) -> Result<Option<Arc<Value>>, ReadError> {
        let kind = Kind::of(object);
        if object.namespace.is_empty() && self.resource(&kind)?.namespaced {
            return Err(ReadError::Refused(format!("a {} cannot be read without a namespace", kind.kind)));
        }
        let url = self.collection(&kind, &object.namespace)?.name(&object.name).url()?;
        match self.cluster.send(&crate::cluster::Request::get(url)).await {
            Ok(response) => Ok(Some(response.json()?.into())),
            // A version that is no longer served is a 404 too, with other words.
            Err(Error::Refused { code: 404, message, .. }) if message.ends_with("\" not found") => Ok(None),
            Err(error) => Err(unserved_or(error, &kind)),
        }
    }

    pub async fn list(&self, query: &Query, cursor: &str) -> Result<Page, ReadError> {
        let mut target = self.collection(&query.kind, &query.namespace)?.with("limit", PAGE_SIZE);
        if !selector::is_empty(&query.selector) {
            target = target.with("labelSelector", selector::format(&query.selector));
        }
        if !cursor.is_empty() {
            target = target.with("continue", cursor);
        }
        let detail = if query.metadata_only { Detail::Metadata } else { Detail::Whole };
        let (page, next) =
            self.cluster.page(&target, detail).await.map_err(|error| unserved_or(error, &query.kind))?;
        let items = page.objects.iter().map(|object| {
            let mut item = object.value()?;
            (item["apiVersion"], item["kind"]) = (json!(query.kind.api_version), json!(query.kind.kind));
            Ok(item.into())
        });
        Ok(Page { items: items.collect::<Result<_, Error>>()?, next })
    }

    /// Where `search` names no kinds, it covers those of `otherwise` that may be listed.
    pub async fn search(&self, search: &Search, otherwise: &[Kind]) -> Result<Vec<Generated>, ReadError> {
        let terms: Vec<_> = search.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let selector = terms.join(",");
        let lists = search.kinds.as_deref().unwrap_or(otherwise).iter().map(async |kind| {
            let resource = self.resource(kind).ok().filter(|it| it.namespaced || search.namespace.is_empty());
            let Some(resource) = resource else { return Ok(Vec::new()) };
            let target = Target::of(resource).namespace(&search.namespace).with("labelSelector", &selector);
            let pages = self.cluster.pages(&target, Detail::Metadata);
            let found = pages.map_ok(|page| {
                Vec::from_iter(page.objects.iter().filter_map(|it| generated(kind, &it.metadata)))
            });
            match found.try_concat().await {
                Err(error) if error.is_not_found() || (error.is_forbidden() && search.kinds.is_none()) => {
                    Ok(Vec::new())
                }
                found => found,
            }
        });
        let mut found = stream::iter(lists).buffer_unordered(CONCURRENT_READS).try_concat().await?;
        // Events are served by two groups.
        let mut seen = HashSet::new();
        found.retain(|object| seen.insert(object.live.uid.clone()));
        Ok(found)
    }

    /// Every kind in which a rule could have generated something, in one version each.
    pub fn generable_kinds(&self) -> Vec<Kind> {
        let is_stale =
            |resource: &Resource| self.catalog.stale_group_versions().contains(&resource.api_version());
        let resources = self.catalog.resources().iter().filter(|resource| {
            resource.preferred
                && !resource.is_subresource()
                && ["create", "list", "watch"].iter().all(|verb| resource.allows(verb))
                && !is_stale(resource)
                // These carry their policy's name in the label that generated objects do.
                && (resource.group.as_str(), resource.kind.as_str()) != ("kyverno.io", "UpdateRequest")
        });
        resources.map(|resource| Kind::new(resource.api_version(), &resource.kind)).collect()
    }
}

/// As much of an object as ownership needs.
pub fn outline(kind: &Kind, metadata: &Metadata) -> Value {
    json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {
            "namespace": metadata.namespace,
            "name": metadata.name,
            "uid": metadata.uid,
            "resourceVersion": metadata.resource_version,
            "deletionTimestamp": metadata.deletion_timestamp,
            "labels": metadata.labels,
        },
    })
}

pub fn generated(kind: &Kind, metadata: &Metadata) -> Option<Generated> {
    Generated::read(&outline(kind, metadata))
}

/// The field selector for one name.
pub fn name_selector(name: &str) -> String {
    format!("metadata.name={}", name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="))
}

fn unserved_or(error: Error, kind: &Kind) -> ReadError {
    if error.is_not_found() { ReadError::Unserved(kind.clone()) } else { error.into() }
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        match error.code() {
            Some(404) => Self::NotFound(error.to_string()),
            // A right may be granted, and a list that has expired starts afresh.
            Some(403 | 409 | 410) => Self::Unavailable(error.to_string()),
            _ if error.is_transient() => Self::Unavailable(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}
