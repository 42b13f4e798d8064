//! Reads an API server's discovery into a catalog.
//!
//! `/api` and `/apis` are asked for the aggregated form, with the ETag of the last answer. A server that
//! lacks that form names its group versions, and each of those is then fetched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use http::StatusCode;
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};

use super::{Cluster, Error, Request};
use crate::catalog::discovery::{Listing, Root};
use crate::catalog::{Catalog, GroupVersion, Source};

const ACCEPT_AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";
const TIMEOUT: Duration = Duration::from_secs(10);
/// A dead aggregated API must not hold up the others.
const GROUP_VERSION_TIMEOUT: Duration = Duration::from_secs(3);
const CONCURRENT_GROUP_VERSIONS: usize = 8;
/// An upgrade need not change discovery, so the version is asked for apart.
const VERSION_INTERVAL: Duration = Duration::from_secs(60);

/// The cluster's catalog, read once.
pub async fn discover(cluster: &Cluster) -> Result<Arc<Catalog>, Error> {
    Discovery::new(cluster.clone()).refresh().await
}

pub(super) struct Discovery {
    cluster: Cluster,
    /// The last catalog that was handed out, and the ETags of `/api` and `/apis` that it was made from.
    last: Option<Snapshot>,
    version: Option<(String, Instant)>,
}

#[derive(Clone)]
struct Snapshot {
    catalog: Arc<Catalog>,
    etags: [Option<String>; 2],
}

impl Discovery {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, last: None, version: None }
    }

    /// Whether a refresh that finds no change costs only two empty answers.
    pub fn is_cheap(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.etags.iter().all(Option::is_some))
    }

    pub async fn refresh(&mut self) -> Result<Arc<Catalog>, Error> {
        // A server that is starting lists its built-in kinds before its CRDs. So a first catalog, and one
        // that has lost something, counts only if it was read after the server said that it is ready.
        let snapshot = match self.last.as_ref().map(|last| Arc::clone(&last.catalog)) {
            Some(known) => {
                let read = self.read().await?;
                (Arc::ptr_eq(&read.catalog, &known) || read.catalog.covers(&known)).then_some(read)
            }
            None => None,
        };
        let snapshot = match snapshot {
            Some(snapshot) => snapshot,
            None => {
                self.check_ready().await?;
                self.read().await?
            }
        };
        Ok(Arc::clone(&self.last.insert(snapshot).catalog))
    }

    async fn check_ready(&self) -> Result<(), Error> {
        // Discovery is served from memory, so the health of etcd has no bearing on it.
        let request = Request::get("/readyz?exclude=etcd&exclude=etcd-readiness").timeout(TIMEOUT);
        match self.cluster.send(&request).await {
            Err(error) if error.code() == Some(500) => Err(Error::Unreachable("it is not ready".to_owned())),
            Err(error) if error.is_transient() => Err(error),
            // Some proxies hide this endpoint.
            _ => Ok(()),
        }
    }

    async fn read(&mut self) -> Result<Snapshot, Error> {
        let version = self.version().await?;
        let last = self.last.as_ref();
        let reusable = last.filter(|last| last.catalog.kubernetes_version() == version);
        let etag = |index: usize| reusable.and_then(|last| last.etags[index].as_deref());
        let (core, named) = tokio::try_join!(self.root("/api", etag(0)), self.root("/apis", etag(1)))?;
        let (core, named) = match (core, named, reusable) {
            (None, None, Some(last)) => return Ok(last.clone()),
            (core, named, _) => tokio::try_join!(self.or_read(core, "/api"), self.or_read(named, "/apis"))?,
        };
        let mut listings = self.listings(core.root).await?;
        listings.extend(self.listings(named.root).await?);
        let previous = last.map(|last| Arc::clone(&last.catalog));
        let catalog = Catalog::from_listings(Source::Cluster, version, listings, previous.as_deref());
        Ok(Snapshot { catalog: Arc::new(catalog), etags: [core.etag, named.etag] })
    }

    async fn version(&mut self) -> Result<String, Error> {
        if let Some((version, _)) =
            self.version.as_ref().filter(|(_, read)| read.elapsed() < VERSION_INTERVAL)
        {
            return Ok(version.clone());
        }
        let version = match self.cluster.send(&Request::get("/version").timeout(TIMEOUT)).await {
            Ok(response) => response.json()?["gitVersion"].as_str().unwrap_or_default().to_owned(),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => String::new(),
        };
        Ok(self.version.insert((version, Instant::now())).0.clone())
    }

    /// `None` if the document still has this ETag.
    async fn root(&self, path: &str, etag: Option<&str>) -> Result<Option<Document>, Error> {
        let mut request = Request::get(path).header(ACCEPT, ACCEPT_AGGREGATED).timeout(TIMEOUT);
        if let Some(etag) = etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response = self.cluster.send(&request).await?;
        if response.status == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        let root = Root::read(&response.body)?;
        // The older form names no resources, so its ETag would vouch for nothing.
        let etag = response.headers.get(ETAG).filter(|_| matches!(root, Root::Aggregated(_)));
        Ok(Some(Document { etag: etag.and_then(|etag| etag.to_str().ok()).map(str::to_owned), root }))
    }

    /// Reading the unchanged half again is cheaper than holding every listing twice.
    async fn or_read(&self, document: Option<Document>, path: &str) -> Result<Document, Error> {
        match document {
            Some(document) => Ok(document),
            None => self.root(path, None).await?.ok_or_else(|| Error::Unreadable(format!("{path} is empty"))),
        }
    }

    async fn listings(&self, root: Root) -> Result<Vec<Listing>, Error> {
        match root {
            Root::Aggregated(listings) => Ok(listings),
            Root::Legacy(versions) => {
                let fetches = stream::iter(versions).map(|version| self.listing(version));
                fetches.buffered(CONCURRENT_GROUP_VERSIONS).collect::<Vec<_>>().await.into_iter().collect()
            }
        }
    }

    async fn listing(&self, group_version: GroupVersion) -> Result<Listing, Error> {
        let is_core = group_version.group.is_empty();
        let request = Request::get(format!("/{}/{group_version}", if is_core { "api" } else { "apis" }));
        let request = if is_core { request } else { request.timeout(GROUP_VERSION_TIMEOUT).once() };
        let response = self.cluster.send(&request).await;
        match response.and_then(|response| Ok(Listing::read(group_version.clone(), &response.body)?)) {
            Err(_) if !is_core => Ok(Listing::unavailable(group_version)),
            listing => listing,
        }
    }
}

struct Document {
    root: Root,
    etag: Option<String>,
}
