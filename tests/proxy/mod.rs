//! A proxy on loopback in front of a test's API server, which fails in the ways that the test asks for.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream;
use http::header::{ACCEPT, HOST, RETRY_AFTER};
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::support::ApiServer;

type Body = UnsyncBoxBody<Bytes, kube::Error>;
type Rule = Box<dyn FnMut(&Call) -> Fault + Send>;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    /// With the query.
    pub url: String,
}

impl Call {
    pub fn is_watch(&self) -> bool {
        self.url.contains("watch=true")
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    /// Passes the request on without its wish for aggregated discovery.
    OldDiscovery,
    Slow(Duration),
    /// Answers with this status; a 429 asks for a pause of one second.
    Status(u16),
    /// Answers a watch with 200, and then with this error.
    InStream(u16),
    /// Answers with this JSON.
    Body(&'static str),
}

pub struct Proxy {
    pub kubeconfig: String,
    state: Arc<State>,
    _server: AbortOnDropHandle<()>,
}

struct State {
    upstream: kube::Client,
    /// Starts every path, in place of a token.
    secret: String,
    rule: Mutex<Rule>,
    calls: Mutex<Vec<Call>>,
    connections: Mutex<JoinSet<()>>,
    /// Watches whose URL holds this text deliver nothing.
    held: watch::Sender<Option<&'static str>>,
}

impl Proxy {
    pub async fn start(api: &ApiServer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(State {
            upstream: api.client(),
            secret: format!("/{:x}", rand::random::<u128>()),
            rule: Mutex::new(Box::new(|_| Fault::None)),
            calls: Mutex::default(),
            connections: Mutex::default(),
            held: watch::Sender::new(None),
        });
        let config = json!({
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{address}{}", state.secret)}}],
        });
        let kubeconfig = api.folder().join(format!("kubeconfig-proxy-{}", address.port()));
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        let shared = Arc::clone(&state);
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let state = Arc::clone(&shared);
                shared.connections.lock().spawn(async move {
                    let handler = service_fn(|request| Arc::clone(&state).answer(request));
                    http1::Builder::new().serve_connection(TokioIo::new(stream), handler).await.ok();
                });
            }
        });
        Self {
            kubeconfig: kubeconfig.to_str().unwrap().into(),
            state,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// Decides the fate of every request from now on.
    pub fn set(&self, rule: impl FnMut(&Call) -> Fault + Send + 'static) {
        *self.state.rule.lock() = Box::new(rule);
    }

    pub fn heal(&self) {
        self.set(|_| Fault::None);
        self.state.held.send_replace(None);
    }

    /// Closes every connection, and with them every watch.
    pub fn cut(&self) {
        self.state.connections.lock().abort_all();
    }

    /// Watches whose URL holds `text` stay open but fall silent, until [`Self::heal`].
    pub fn hold_watches(&self, text: &'static str) {
        self.state.held.send_replace(Some(text));
    }

    /// The calls since the last take.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.state.calls.lock())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}

impl State {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let (mut head, body) = request.into_parts();
        let Some(url) = head.uri.to_string().strip_prefix(&self.secret).map(str::to_owned) else {
            return Ok(respond(401, String::new()));
        };
        let call = Call { method: head.method.clone(), url };
        self.calls.lock().push(call.clone());
        let status = |code| json!({"kind": "Status", "code": code, "message": "made up by the proxy"});
        let fault = (self.rule.lock())(&call);
        match fault {
            Fault::None => {}
            Fault::OldDiscovery => drop(head.headers.remove(ACCEPT)),
            Fault::Slow(delay) => tokio::time::sleep(delay).await,
            Fault::Status(code) => return Ok(respond(code, status(code).to_string())),
            Fault::InStream(code) => {
                return Ok(respond(200, format!("{}\n", json!({"type": "ERROR", "object": status(code)}))));
            }
            Fault::Body(json) => return Ok(respond(200, json.to_owned())),
        }
        head.uri = call.url.parse().unwrap();
        head.headers.remove(HOST);
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let Ok(response) = self.upstream.send(Request::from_parts(head, body.into())).await else {
            return Ok(respond(502, String::new()));
        };
        self.released(&call).await;
        Ok(response.map(|body| {
            let frames = stream::unfold((body, self, call), |(mut body, state, call)| async {
                let frame = body.frame().await;
                state.released(&call).await;
                Some((frame?, (body, state, call)))
            });
            StreamBody::new(frames).boxed_unsync()
        }))
    }

    async fn released(&self, call: &Call) {
        let is_held = |text: &str| call.is_watch() && call.url.contains(text);
        self.held.subscribe().wait_for(|held| !held.is_some_and(is_held)).await.ok();
    }
}

fn respond(code: u16, body: String) -> Response<Body> {
    let response = Response::builder().status(code);
    let response = if code == 429 { response.header(RETRY_AFTER, "1") } else { response };
    response.body(Full::from(body).map_err(|never| match never {}).boxed_unsync()).unwrap()
}
