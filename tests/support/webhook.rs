//! An admission webhook on loopback, for any path, that records what the API server sends it.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::Authority;

#[derive(Clone, Debug)]
pub struct WebhookCall {
    /// Without the query.
    pub path: String,
    /// The AdmissionReview; most of interest is under `request`.
    pub review: Value,
}

/// It runs on the test's runtime: a test that blocks while it is called needs a multi-threaded one.
pub struct Webhook {
    /// Such as `https://127.0.0.1:40123`.
    pub url: String,
    /// PEM.
    pub ca_bundle: String,
    state: Arc<State>,
    _server: AbortOnDropHandle<()>,
}

struct State {
    calls: Mutex<Vec<WebhookCall>>,
    respond: Box<dyn Fn(WebhookCall) -> BoxFuture<'static, Value> + Send + Sync>,
}

impl Webhook {
    /// Allows everything.
    pub async fn start() -> Self {
        Self::answering(async |_| json!({"allowed": true})).await
    }

    /// `respond` gives the review's `response`, such as `{"allowed": true}`; its `uid` is filled in.
    pub async fn answering<F>(respond: impl Fn(WebhookCall) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Value> + Send + 'static,
    {
        let authority = Authority::generate();
        let acceptor = authority.issue().acceptor();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let respond = Box::new(move |call| respond(call).boxed());
        let state = Arc::new(State { calls: Mutex::default(), respond });
        let shared = state.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (handshake, state) = (acceptor.accept(stream), shared.clone());
                connections.spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    let handler = service_fn(|request| state.clone().answer(request));
                    http1::Builder::new().serve_connection(stream, handler).await.ok()
                });
            }
        });
        Self { url, ca_bundle: authority.pem(), state, _server: AbortOnDropHandle::new(server) }
    }

    /// A webhook's `clientConfig` that leads to `path` here.
    pub fn client_config(&self, path: &str) -> Value {
        let ca_bundle = k8s_openapi::ByteString(self.ca_bundle.clone().into_bytes());
        json!({"url": format!("{}{path}", self.url), "caBundle": ca_bundle})
    }

    /// The calls since the last take. Each is recorded before it is answered.
    pub fn take_calls(&self) -> Vec<WebhookCall> {
        std::mem::take(&mut self.state.calls.lock())
    }
}

impl State {
    async fn answer(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> hyper::Result<http::Response<String>> {
        let path = request.uri().path().to_owned();
        let review: Value = serde_json::from_slice(&request.collect().await?.to_bytes()).unwrap();
        let mut answer = json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview"});
        let uid = review["request"]["uid"].clone();
        let call = WebhookCall { path, review };
        self.calls.lock().push(call.clone());
        answer["response"] = (self.respond)(call).await;
        answer["response"]["uid"] = uid;
        Ok(http::Response::builder()
            .header("content-type", "application/json")
            .body(answer.to_string())
            .unwrap())
    }
}
