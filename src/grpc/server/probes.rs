//! The plain HTTP port: metrics and probes, and nothing that reads a policy or the cluster.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::sync::watch;

use super::listener::Listener;
use super::metrics::Metrics;

/// Anyone may connect here, so nobody may stay.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

pub async fn serve(listener: Listener, metrics: Arc<Metrics>, ready: watch::Receiver<bool>) {
    loop {
        let connection = TokioIo::new(listener.accept().await);
        let (metrics, ready) = (metrics.clone(), ready.clone());
        let handler = service_fn(move |request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &metrics, *ready.borrow())))
        });
        let served = http1::Builder::new().keep_alive(false).serve_connection(connection, handler);
        tokio::spawn(tokio::time::timeout(CONNECTION_LIFETIME, served));
    }
}

fn answer(path: &str, metrics: &Metrics, ready: bool) -> Response<String> {
    let (status, content_type, body) = match path {
        "/metrics" => (StatusCode::OK, OPEN_METRICS, metrics.to_string()),
        "/healthz" => (StatusCode::OK, TEXT, "alive\n".into()),
        "/readyz" if ready => (StatusCode::OK, TEXT, "SERVING\n".into()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, TEXT, "NOT_SERVING\n".into()),
        _ => (StatusCode::NOT_FOUND, TEXT, "only /metrics, /healthz and /readyz are served here\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
