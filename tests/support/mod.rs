//! Real things for tests and benchmarks to run against, all on loopback and all cleaned up.
//!
//! ```text
//! let api = ApiServer::start().await;
//! api.install_kyverno_crds(&["clusterpolicies"]).await;
//! let sidecar = Sidecar::for_cluster(&api, &["--allow-writes"]).await;
//! sidecar.client().resolve(..).await
//! ```
//!
//! A test that starts an [`ApiServer`] is marked `#[ignore]`, and `scripts/test-cluster` runs it.

#![allow(dead_code, unused_imports, reason = "each test binary uses its own part")]

mod api;
mod api_server;
mod audit;
mod certificates;
mod process;
mod sidecar;
mod webhook;

use std::path::Path;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub use api::Api;
pub use api_server::{ApiServer, SIDECAR_USER};
pub use audit::ApiCall;
pub use certificates::{Authority, Identity};
pub use process::{Process, free_port};
pub use sidecar::{Client, Outcome, Sidecar, policyc, run};
pub use webhook::{Webhook, WebhookCall};

/// Long, because only a failing test waits this long, and a passing one may share its cores.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A free loopback address, as `--listen` takes it.
pub fn loopback() -> String {
    format!("127.0.0.1:{}", free_port())
}

/// The whole response of a plain HTTP server, from its status line on.
pub async fn http_get(address: &str, path: &str) -> String {
    let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n").as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

/// Tries `attempt` until it gives a value.
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = attempt().await {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "timed out waiting for {what}");
        let pause = (began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200));
        tokio::time::sleep(pause).await;
    }
}

/// Tries `holds` until it is true.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}
