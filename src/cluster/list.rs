//! Lists, a page at a time, of objects that stay text until someone needs more than their names.

use std::collections::BTreeMap;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http::header::ACCEPT;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Cluster, Error, Request, Target};

const PAGE_SIZE: &str = "250";

/// How much of each object the server sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Whole,
    /// Each object arrives as a `PartialObjectMetadata`, so that a Secret's data never does.
    Metadata,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub metadata: Metadata,
    /// With `apiVersion` and `kind`, also where the server leaves them out of a list's items.
    pub json: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub labels: BTreeMap<String, String>,
    pub deletion_timestamp: Option<String>,
}

#[derive(Debug)]
pub struct Page {
    pub objects: Vec<Object>,
    /// The same on every page of a list, and where a watch goes on from.
    pub resource_version: String,
}

impl Metadata {
    /// Orders the versions of one resource's objects; 0 from a server whose versions are not numbers.
    pub fn revision(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}

impl Object {
    pub fn value(&self) -> Result<Value, Error> {
        Ok(serde_json::from_str(&self.json)?)
    }

    /// `type_fields` is the start of an object, which stands in for the brace of one that has no kind.
    pub(super) fn read(raw: &RawValue, type_fields: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Head {
            kind: Option<serde::de::IgnoredAny>,
            metadata: Metadata,
        }
        let Head { kind, metadata } = serde_json::from_str(raw.get())?;
        let json = match kind {
            Some(_) => raw.get().to_owned(),
            None => raw.get().replacen('{', type_fields, 1),
        };
        Ok(Self { metadata, json })
    }
}

impl Cluster {
    /// A consistent list of the collection `target`, which may set `labelSelector`, `fieldSelector` and
    /// `limit`. It is whole only if the stream ends without an error; after minutes, the next page is a 410.
    pub fn pages(&self, target: &Target, detail: Detail) -> BoxStream<'static, Result<Page, Error>> {
        let first =
            if target.has("limit") { target.clone() } else { target.clone().with("limit", PAGE_SIZE) };
        stream::try_unfold((self.clone(), Some(first)), move |(cluster, target)| async move {
            let Some(target) = target else { return Ok(None) };
            let (page, token) = cluster.page(&target, detail).await?;
            let next = (!token.is_empty()).then(|| target.with("continue", token));
            Ok(Some((page, (cluster, next))))
        })
        .boxed()
    }

    /// All of [`Self::pages`] at once.
    pub async fn list(&self, target: &Target, detail: Detail) -> Result<Vec<Object>, Error> {
        self.pages(target, detail).map_ok(|page| page.objects).try_concat().await
    }

    /// One page, and the token of the next.
    pub(super) async fn page(&self, target: &Target, detail: Detail) -> Result<(Page, String), Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct List<'a> {
            api_version: String,
            kind: String,
            metadata: ListMetadata,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct ListMetadata {
            resource_version: String,
            r#continue: String,
        }
        let mut request = Request::get(target.url()?);
        if detail == Detail::Metadata {
            request =
                request.header(ACCEPT, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
        }
        let response = self.send(&request).await?;
        let list: List<'_> = serde_json::from_slice(&response.body)?;
        let kind = list.kind.strip_suffix("List").unwrap_or(&list.kind);
        let type_fields = format!(r#"{{"apiVersion":{},"kind":{},"#, json!(list.api_version), json!(kind));
        let objects = list.items.into_iter().flatten().map(|raw| Object::read(raw, &type_fields));
        let objects = objects.collect::<Result<_, _>>()?;
        Ok((Page { objects, resource_version: list.metadata.resource_version }, list.metadata.r#continue))
    }
}

impl TryFrom<&Value> for Object {
    type Error = Error;

    fn try_from(object: &Value) -> Result<Self, Error> {
        Ok(Self { metadata: Metadata::deserialize(&object["metadata"])?, json: object.to_string() })
    }
}
