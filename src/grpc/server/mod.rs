//! The life of a server: bind, serve, drain.
//!
//! ```text
//! listener -> TLS -> HTTP/2 -> the call layer -> PolicyService, health, reflection
//! metrics listener -> HTTP/1 -> /metrics, /healthz, /readyz
//! ```
//!
//! It is SERVING from its first catalog until it is told to stop. Then it takes no new call, ends
//! streams with UNAVAILABLE, and gives the other calls in flight until a deadline.

mod address;
mod framing;
mod layer;
mod limits;
mod listener;
mod metrics;
mod probes;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::Layer;

pub use self::address::{Address, Connection};
use self::layer::{CallLayer, Calls};
pub use self::limits::{Limits, MAX_RESPONSE_HEADER};
use self::listener::Listener;
use self::metrics::Metrics;
use self::tls::MutualTls;
pub use self::tls::TlsFiles;
use super::pb;
use super::pb::policy_service_server::{PolicyServiceServer, SERVICE_NAME};
use super::service::Service;

/// Large enough that a request of a thousand policies is sent without waiting for credit.
const FLOW_WINDOW_BYTES: u32 = 4 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;
/// A peer that vanished must not keep its Reconcile stream, and so go on writing.
const PING_INTERVAL: Duration = Duration::from_secs(20);

/// Where and how a server listens.
pub struct Config {
    pub listen: Vec<Address>,
    pub socket_mode: u32,
    /// Guards every TCP address in `listen`.
    pub tls: Option<TlsFiles>,
    pub metrics_listen: Option<SocketAddr>,
    pub limits: Limits,
    pub shutdown_timeout: Duration,
}

impl Config {
    /// A caller can read and write whatever the server can, so the network must prove who it is.
    fn check_exposure(&self) -> anyhow::Result<()> {
        match self.listen.iter().find(|address| !address.is_local()) {
            Some(address) if self.tls.is_none() => anyhow::bail!(
                "{address} is not loopback, and whoever reaches it would act with this server's rights in \
                 the cluster. Give --tls-cert, --tls-key and --tls-client-ca for mutual TLS, or listen on \
                 127.0.0.1 or unix:PATH"
            ),
            _ => Ok(()),
        }
    }
}

/// Serves until `stop` completes, and then until the calls in flight end or their time is up.
pub async fn serve(config: Config, service: Service, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    config.check_exposure()?;
    let tls = match config.tls {
        Some(files) => Some(Arc::new(MutualTls::load(files).await?)),
        None => None,
    };
    let bind = async |address: &Address| {
        Listener::bind(address, config.socket_mode)
            .await
            .with_context(|| format!("cannot listen on {address}"))
    };
    let mut listeners = Vec::new();
    for address in &config.listen {
        listeners.push(bind(address).await?);
    }

    let health = Health::not_serving().await;
    let metrics = Arc::new(Metrics::new(service.clone()));
    let _probes = match config.metrics_listen {
        Some(address) => {
            let listener = bind(&Address::Tcp(address)).await?;
            tracing::info!(address = %listener.address(), "serving metrics and probes");
            let probes = probes::serve(listener, metrics.clone(), health.ready.subscribe());
            Some(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(probes)))
        }
        None => None,
    };

    let stopping = CancellationToken::new();
    let layer = CallLayer::new(config.limits, metrics, stopping.clone());
    let calls = layer.layer(routes(service.clone(), &health)?);
    let connections = Connections { calls, stopping, tasks: TaskTracker::new() };
    let mut stop = std::pin::pin!(stop);
    let accepting = async {
        futures::future::join_all(listeners.iter().map(|listener| connections.accept(listener, tls.as_ref())))
            .await
    };
    let becoming_ready = async {
        service.catalogs.ready().await;
        health.set(ServingStatus::Serving).await;
        tracing::info!("serving");
    };
    tokio::select! {
        // Readiness comes first, so that a server with the embedded catalog never answers NOT_SERVING.
        biased;
        () = &mut stop => {}
        _ = futures::future::join(becoming_ready, accepting) => {}
    }

    tracing::info!("stopping");
    health.set(ServingStatus::NotServing).await;
    drop(listeners);
    connections.drain(config.shutdown_timeout).await;
    Ok(())
}

fn routes(service: Service, health: &Health) -> anyhow::Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let health = tonic_health::server::HealthService::from_health_reporter(health.reporter.clone());
    // The call layer holds the limit on size, because it can name the flag that raises it.
    Ok(Routes::new(PolicyServiceServer::new(service).max_decoding_message_size(usize::MAX))
        .add_service(tonic_health::pb::health_server::HealthServer::new(health))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .prepare())
}

/// One state, told both to gRPC health checks and to HTTP probes.
struct Health {
    reporter: HealthReporter,
    ready: watch::Sender<bool>,
}

impl Health {
    async fn not_serving() -> Self {
        let health = Self { reporter: HealthReporter::new(), ready: watch::Sender::new(false) };
        health.set(ServingStatus::NotServing).await;
        health
    }

    async fn set(&self, status: ServingStatus) {
        self.ready.send_replace(status == ServingStatus::Serving);
        for service in ["", SERVICE_NAME] {
            self.reporter.set_service_status(service, status).await;
        }
    }
}

#[derive(Clone)]
struct Connections {
    calls: Calls<Routes>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Connections {
    async fn accept(&self, listener: &Listener, tls: Option<&Arc<MutualTls>>) {
        let tls = tls.filter(|_| matches!(listener.address(), Address::Tcp(_)));
        tracing::info!(address = %listener.address(), mutual_tls = tls.is_some(), "listening");
        loop {
            let connection = listener.accept().await;
            self.tasks.spawn(self.clone().serve(connection, tls.cloned()));
        }
    }

    async fn serve(self, mut connection: Box<dyn Connection>, tls: Option<Arc<MutualTls>>) {
        if let Some(tls) = tls {
            match self.stopping.run_until_cancelled(tls.accept(connection)).await {
                Some(Ok(secured)) => connection = Box::new(secured),
                Some(Err(error)) => return tracing::warn!(%error, "refused a TLS connection"),
                None => return,
            }
        }
        let served = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(FLOW_WINDOW_BYTES)
            .initial_connection_window_size(2 * FLOW_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            // Past this a client would queue calls unseen, its health checks among them.
            .max_concurrent_streams(None)
            .keep_alive_interval(PING_INTERVAL)
            .serve_connection(TokioIo::new(connection), TowerToHyperService::new(self.calls));
        let mut served = std::pin::pin!(served);
        let ended = match self.stopping.run_until_cancelled(served.as_mut()).await {
            Some(ended) => ended,
            None => {
                served.as_mut().graceful_shutdown();
                served.await
            }
        };
        if let Err(error) = ended {
            tracing::debug!(?error, "a connection failed");
        }
    }

    async fn drain(self, timeout: Duration) {
        self.stopping.cancel();
        self.tasks.close();
        if tokio::time::timeout(timeout, self.tasks.wait()).await.is_err() {
            tracing::warn!(connections = self.tasks.len(), "dropping calls that did not end in time");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only decides: nothing is bound.
    fn exposure(address: &str, tls: Option<TlsFiles>) -> anyhow::Result<()> {
        let listen = vec!["127.0.0.1:1".parse().unwrap(), address.parse().unwrap()];
        let (limits, shutdown_timeout) = (Limits::DEFAULT, Duration::ZERO);
        Config { listen, socket_mode: 0, tls, metrics_listen: None, limits, shutdown_timeout }
            .check_exposure()
    }

    #[test]
    fn only_local_addresses_may_go_without_mutual_tls() {
        for local in ["127.0.0.2:1", "[::1]:1", "localhost:1", "unix:policyc.sock"] {
            exposure(local, None).unwrap();
        }
        for exposed in [":1", "0.0.0.0:1", "[::]:1"] {
            assert!(exposure(exposed, None).unwrap_err().to_string().contains("--tls-client-ca"));
            let files = TlsFiles { certificate: "a".into(), key: "b".into(), client_ca: "c".into() };
            exposure(exposed, Some(files)).unwrap();
        }
    }
}
