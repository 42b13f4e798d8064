//! One request to the API server, with a timeout and a few retries.
//!
//! A request is repeated only when that is harmless: the server turned it away unread (429, or 401 with
//! rotated credentials), or it is a read. Whoever writes decides what to do about the rest.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderName, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, Method, StatusCode};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Backoff, Cluster, Error, Metadata, Target};

/// The name under which the API server records policyc's writes.
pub const FIELD_MANAGER: &str = "policyc";

const JSON: &str = "application/json";
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// A write may wait 30 s for an admission webhook.
const WRITE_TIMEOUT: Duration = Duration::from_secs(35);
const ATTEMPTS_WHEN_THROTTLED: u32 = 6;
const ATTEMPTS_WHEN_FAILING: u32 = 3;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Request {
    method: Method,
    url: String,
    headers: Vec<(HeaderName, String)>,
    body: Bytes,
    timeout: Duration,
    retries: bool,
}

/// An answer with a status below 400.
#[derive(Debug)]
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    /// `url` is a path and a query that are already escaped, as [`Target::url`] gives them.
    pub fn new(method: Method, url: impl Into<String>) -> Self {
        let timeout = if method == Method::GET { READ_TIMEOUT } else { WRITE_TIMEOUT };
        let agent = concat!("policyc/", env!("CARGO_PKG_VERSION"));
        let headers = vec![(ACCEPT, JSON.to_owned()), (USER_AGENT, agent.to_owned())];
        Self { method, url: url.into(), headers, body: Bytes::new(), timeout, retries: true }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new(Method::GET, url)
    }

    #[must_use]
    pub fn header(mut self, name: HeaderName, value: impl Into<String>) -> Self {
        self.headers.retain(|(set, _)| *set != name);
        self.headers.push((name, value.into()));
        self
    }

    #[must_use]
    pub fn body(self, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self.header(CONTENT_TYPE, content_type) }
    }

    /// For each attempt.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Without retries, for a caller that has a loop of its own.
    #[must_use]
    pub fn once(self) -> Self {
        Self { retries: false, ..self }
    }

    fn attempts_after(&self, error: &Error) -> u32 {
        match error.code() {
            _ if !self.retries => 1,
            Some(429) => ATTEMPTS_WHEN_THROTTLED,
            Some(401) => 2,
            _ if self.method == Method::GET && error.is_transient() => ATTEMPTS_WHEN_FAILING,
            _ => 1,
        }
    }
}

impl Response {
    pub fn json(&self) -> Result<Value, Error> {
        Ok(serde_json::from_slice(&self.body)?)
    }

    /// Of the object in the answer, without building the rest.
    pub fn metadata(&self) -> Result<Metadata, Error> {
        #[derive(serde::Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        Ok(serde_json::from_slice::<Head>(&self.body)?.metadata)
    }
}

impl Cluster {
    pub async fn send(&self, request: &Request) -> Result<Response, Error> {
        let mut backoff = Backoff::default();
        let mut attempts = 0;
        loop {
            attempts += 1;
            let exchange = async {
                let (head, body) = self.open(request).await?.into_parts();
                Ok(Response { status: head.status, headers: head.headers, body: collect(body).await? })
            };
            let answer = timeout(request.timeout, exchange).await;
            if answer.is_err() {
                self.reconnect().await;
            }
            match answer.unwrap_or_else(|_| Err(Error::silent(request.timeout))) {
                Err(error) if attempts < request.attempts_after(&error) => {
                    sleep(backoff.pause().max(error.retry_after().unwrap_or_default())).await;
                }
                outcome => {
                    if request.method != Method::GET {
                        self.count_write(outcome.is_ok());
                    }
                    return outcome;
                }
            }
        }
    }

    /// Sends `request` once and returns as soon as a good answer begins. The caller keeps the time.
    pub(super) async fn open(&self, request: &Request) -> Result<http::Response<Body>, Error> {
        let mut builder = http::Request::builder().method(request.method.clone()).uri(&request.url);
        for (name, value) in &request.headers {
            builder = builder.header(name, value);
        }
        let built = builder
            .body(Body::from(request.body.clone()))
            .map_err(|error| Error::Invalid(format!("cannot request {:?}: {error}", request.url)))?;
        let response = self.client().send(built).await.map_err(|error| Error::unreachable(&error))?;
        let status = response.status();
        if status.is_success() || status == StatusCode::NOT_MODIFIED {
            return Ok(response);
        }
        if status == StatusCode::UNAUTHORIZED {
            self.reconnect().await;
        }
        let seconds = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let retry_after = seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER));
        Err(Error::refused(status.as_u16(), &collect(response.into_body()).await?, retry_after))
    }

    /// `None` when the server says that there is no such object.
    pub async fn get(&self, target: &Target) -> Result<Option<Value>, Error> {
        match self.send(&Request::get(target.url()?)).await {
            Err(error) if error.is_not_found() => Ok(None),
            response => response?.json().map(Some),
        }
    }

    /// Adds `object` to the collection `target`. Like every write, returns what was stored.
    pub async fn create(&self, target: &Target, object: &Value) -> Result<Value, Error> {
        self.write(Method::POST, target.clone(), JSON, object).await
    }

    /// The `uid` and `resourceVersion` in `object` are preconditions.
    pub async fn replace(&self, target: &Target, object: &Value) -> Result<Value, Error> {
        self.write(Method::PUT, target.clone(), JSON, object).await
    }

    /// A JSON merge patch. A `uid` or `resourceVersion` in it is a precondition.
    pub async fn merge(&self, target: &Target, patch: &Value) -> Result<Value, Error> {
        self.write(Method::PATCH, target.clone(), "application/merge-patch+json", patch).await
    }

    /// A server-side apply that takes over conflicting fields.
    pub async fn apply(&self, target: &Target, object: &Value) -> Result<Value, Error> {
        let target = target.clone().with("force", "true");
        self.write(Method::PATCH, target, "application/apply-patch+yaml", object).await
    }

    /// Deletes the object if it still has this `uid` and `resource_version`; an empty one is not checked.
    pub async fn delete(&self, target: &Target, uid: &str, resource_version: &str) -> Result<(), Error> {
        let stated = |value: &'_ str| (!value.is_empty()).then(|| value.to_owned());
        let options =
            json!({"preconditions": {"uid": stated(uid), "resourceVersion": stated(resource_version)}});
        self.send(&Request::new(Method::DELETE, target.url()?).body(JSON, options.to_string()))
            .await
            .map(drop)
    }

    async fn write(&self, method: Method, target: Target, media: &str, body: &Value) -> Result<Value, Error> {
        let target =
            if target.has("fieldManager") { target } else { target.with("fieldManager", FIELD_MANAGER) };
        self.send(&Request::new(method, target.url()?).body(media, body.to_string())).await?.json()
    }
}

async fn collect(body: Body) -> Result<Bytes, Error> {
    body.collect_bytes().await.map_err(|error| Error::unreachable(&error))
}
