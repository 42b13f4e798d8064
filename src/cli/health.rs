//! `policyc health`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use hyper_util::rt::TokioIo;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::output;
use super::serve::DEFAULT_ADDRESS;
use crate::grpc::server::Address;

/// Ask a running server whether it is serving; for exec probes
///
/// Exits with 0 if it is, and with 1 if it is not or does not answer. It speaks no TLS: probe a server
/// that has only TLS addresses at its --metrics-listen port.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  policyc health
  policyc health --address unix:/run/policyc/policyc.sock --live")]
pub struct Args {
    /// IP:PORT or unix:PATH. Of several, as in the server's own environment, a Unix socket is preferred
    #[arg(long, env = "POLICYC_LISTEN", value_name = "ADDR")]
    #[arg(default_value = DEFAULT_ADDRESS, value_delimiter = ',')]
    address: Vec<Address>,

    /// Accept any answer, for a liveness probe: a restart does not help a server that waits for its cluster
    #[arg(long, env = "POLICYC_HEALTH_LIVE", value_parser = clap::builder::BoolishValueParser::new())]
    live: bool,

    /// Seconds to wait for the answer
    #[arg(long, env = "POLICYC_HEALTH_TIMEOUT", value_name = "SECONDS", default_value_t = 3)]
    timeout: u32,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let address =
        args.address.iter().min_by_key(|address| matches!(address, Address::Tcp(_))).context("no address")?;
    let timeout = Duration::from_secs(args.timeout.into());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async { tokio::time::timeout(timeout, check(address.clone())).await? });
    let healthy = match answer {
        Ok(status) => {
            output::print_line(status.as_str_name())?;
            args.live || status == ServingStatus::Serving
        }
        Err(error) => {
            output::print_error(&format!("no answer from {address}: {}", error.root_cause()));
            false
        }
    };
    Ok(output::exit_code(!healthy))
}

async fn check(address: Address) -> anyhow::Result<ServingStatus> {
    let connector = tower::service_fn(move |_| {
        let address = address.clone();
        async move { address.connect().await.map(TokioIo::new) }
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector(connector).await?;
    Ok(HealthClient::new(channel).check(HealthCheckRequest::default()).await?.into_inner().status())
}
