//! `policyc serve`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use clap::value_parser;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::cluster::ClusterArgs;
use crate::admission::names;
use crate::grpc::server::{self, Address, Config, Limits, TlsFiles};
use crate::grpc::service::{Service, Settings};
use crate::parallel;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";

/// Serve the gRPC API, with health and reflection
///
/// Kinds come from the cluster, which is the Pod's own or that of --kubeconfig. With neither, they come
/// from a table built into policyc. Nothing is written to a cluster without --allow-writes.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  policyc serve
  policyc serve --listen unix:/run/policyc/policyc.sock --kubeconfig ~/.kube/config
  grpcurl -plaintext -d '{\"kinds\": [\"Pod\"]}' 127.0.0.1:50051 policyc.v1.PolicyService/Resolve")]
pub struct Args {
    /// IP:PORT or unix:PATH; may repeat. An address that is not loopback needs mutual TLS
    #[arg(long, env = "POLICYC_LISTEN", value_name = "ADDR")]
    #[arg(default_value = DEFAULT_ADDRESS, value_delimiter = ',')]
    listen: Vec<Address>,

    /// The permissions of Unix sockets, in octal
    #[arg(long, env = "POLICYC_SOCKET_MODE", value_name = "MODE", default_value = "0660")]
    #[arg(value_parser = parse_mode)]
    socket_mode: u32,

    /// The cluster to use, when not running in its Pod
    #[arg(long, env = "POLICYC_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Use no cluster, even in a Pod
    #[arg(long, env = "POLICYC_OFFLINE", value_parser = BoolishValueParser::new())]
    offline: bool,

    /// Let Reconcile, and Generate's writing modes, write to the cluster
    #[arg(long, env = "POLICYC_ALLOW_WRITES", value_parser = BoolishValueParser::new())]
    allow_writes: bool,

    /// Where UpdateRequests are stored [default: the Pod's own, or that of the kubeconfig's context]
    #[arg(long, env = "POLICYC_NAMESPACE", value_parser = parse_namespace)]
    namespace: Option<String>,

    /// A host that generate policies may call over HTTP; may repeat. By default there is none
    #[arg(long, env = "POLICYC_ALLOW_HOST", value_name = "HOST", value_delimiter = ',')]
    allow_host: Vec<String>,

    /// Write no reports of what was generated
    #[arg(long, env = "POLICYC_NO_REPORTS", value_parser = BoolishValueParser::new())]
    no_reports: bool,

    /// Seconds that calls in flight get to finish after SIGTERM
    #[arg(long, env = "POLICYC_SHUTDOWN_TIMEOUT", value_name = "SECONDS", default_value_t = 20)]
    shutdown_timeout: u32,

    #[command(flatten, next_help_heading = "Mutual TLS, on every TCP address")]
    tls: TlsArgs,

    #[command(flatten, next_help_heading = "Limits")]
    limits: LimitArgs,

    #[command(flatten, next_help_heading = "Logs and metrics")]
    telemetry: TelemetryArgs,
}

#[derive(clap::Args)]
struct TlsArgs {
    /// The server's certificate chain, as PEM. All three files are read again when they change
    #[arg(long, env = "POLICYC_TLS_CERT", value_name = "FILE", requires_all = ["tls_key", "tls_client_ca"])]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key
    #[arg(long, env = "POLICYC_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// The authorities, one of which must have signed a client's certificate
    #[arg(long, env = "POLICYC_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
}

#[derive(clap::Args)]
struct LimitArgs {
    /// The size of one request message
    #[arg(long, env = "POLICYC_MAX_REQUEST_BYTES", value_name = "N")]
    #[arg(default_value_t = Limits::DEFAULT.request_bytes, value_parser = value_parser!(u32).range(1..))]
    max_request_bytes: u32,

    /// Unary calls in flight
    #[arg(long, env = "POLICYC_MAX_CALLS", value_name = "N")]
    #[arg(default_value_t = Limits::DEFAULT.calls, value_parser = value_parser!(u32).range(1..))]
    max_calls: u32,

    /// Open Sync and Reconcile streams
    #[arg(long, env = "POLICYC_MAX_STREAMS", value_name = "N", default_value_t = Limits::DEFAULT.streams)]
    max_streams: u32,

    /// The size of the cache of compiled policies
    #[arg(long, env = "POLICYC_CACHE_BYTES", value_name = "N", default_value_t = 64 << 20)]
    cache_bytes: usize,
}

#[derive(clap::Args)]
struct TelemetryArgs {
    /// IP:PORT for plain HTTP: /metrics, /healthz and /readyz, and nothing else
    #[arg(long, env = "POLICYC_METRICS_LISTEN", value_name = "ADDR", value_parser = Address::parse_tcp)]
    metrics_listen: Option<SocketAddr>,

    /// The form of the log, which goes to stderr
    #[arg(long, env = "POLICYC_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    /// The least severe of policyc's messages to log: error, warn, info, or debug for every call
    #[arg(long, env = "POLICYC_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn parse_mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777).ok_or("expected octal, such as 0660")
}

fn parse_namespace(text: &str) -> Result<String, &'static str> {
    names::is_dns_label(text).then(|| text.into()).ok_or("expected lower-case letters, digits and hyphens")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    start_logging(&args.telemetry);
    // These threads only move bytes and answer from memory; heavy work has threads of its own.
    let connection_threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(4);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(connection_threads)
        .thread_stack_size(parallel::STACK_BYTES)
        .enable_all()
        .build()?;
    runtime.spawn(return_freed_memory());
    let outcome = runtime.block_on(serve(args));
    // Dropping it would wait for computations that have missed the deadline.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

/// The allocator returns memory only as it is called, so a server that falls idle would keep its peak.
async fn return_freed_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        mimalloc::collect(true);
        parallel::on_every_helper(|| mimalloc::collect(true));
    }
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    // Not left to clap, for which a variable set to false would conflict too.
    anyhow::ensure!(!args.offline || args.kubeconfig.is_none(), "--offline contradicts --kubeconfig");
    let cluster = ClusterArgs { kubeconfig: args.kubeconfig, offline: args.offline }.connect().await?;
    let own_namespace = || cluster.as_ref().map(|cluster| cluster.client().default_namespace().to_owned());
    let namespace = args.namespace.or_else(own_namespace).unwrap_or_default();
    let service = Service::new(
        cluster,
        Settings {
            allow_writes: args.allow_writes,
            namespace,
            allowed_hosts: args.allow_host,
            reports: !args.no_reports,
            cache_bytes: args.limits.cache_bytes,
        },
    );
    let tls = match args.tls {
        TlsArgs { tls_cert: Some(certificate), tls_key: Some(key), tls_client_ca: Some(client_ca) } => {
            Some(TlsFiles { certificate, key, client_ca })
        }
        _ => None,
    };
    let LimitArgs { max_request_bytes: request_bytes, max_calls: calls, max_streams: streams, .. } =
        args.limits;
    let config = Config {
        listen: args.listen,
        socket_mode: args.socket_mode,
        tls,
        metrics_listen: args.telemetry.metrics_listen,
        limits: Limits { request_bytes, calls, streams },
        shutdown_timeout: Duration::from_secs(args.shutdown_timeout.into()),
    };
    server::serve(config, service, stop).await
}

fn start_logging(args: &TelemetryArgs) {
    // Below warnings, libraries log the bodies of requests, and so Secrets.
    let libraries = args.log_level.min(tracing::Level::WARN);
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("{libraries},policyc={}", args.log_level)))
        .with_target(false)
        .with_writer(std::io::stderr);
    match args.log_format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}
