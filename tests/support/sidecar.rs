//! The real `policyc` binary, as a server and as a command.

use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use policyc::grpc::pb::policy_service_client::PolicyServiceClient;
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::{ApiServer, Process, checkout, eventually, until};

pub type Client = PolicyServiceClient<Channel>;

/// The binary, run from the checkout, with nothing in its environment that could name a cluster.
pub fn policyc() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_policyc"));
    command.env_clear().current_dir(checkout());
    command
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command, stdin: &[u8]) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let mut pipe = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            // The command need not read it all.
            scope.spawn(move || pipe.write_all(stdin).ok());
            child.wait_with_output().unwrap()
        });
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let code = output.status.code().unwrap_or_else(|| panic!("{command:?} was killed: {stderr}"));
        Self { code, stdout, stderr }
    }

    /// The standard output of a command that must have exited with 0.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Runs a subcommand to its end.
pub fn run(args: &[&str], stdin: &str) -> Outcome {
    Outcome::of(policyc().args(args), stdin.as_bytes())
}

/// `policyc serve` on a Unix socket. Dereferences to its [`Process`].
pub struct Sidecar {
    process: Process,
    channel: Channel,
    folder: TempDir,
}

impl Sidecar {
    /// Returns once it is SERVING.
    pub async fn start(flags: &[&str]) -> Self {
        let mut sidecar = Self::listening(flags).await;
        sidecar.serving().await;
        sidecar
    }

    /// As [`Self::start`], with the server's kubeconfig.
    pub async fn for_cluster(api: &ApiServer, flags: &[&str]) -> Self {
        Self::start(&[&["--kubeconfig", api.kubeconfig()], flags].concat()).await
    }

    /// Returns once it takes connections, whether or not it has a catalog.
    pub async fn listening(flags: &[&str]) -> Self {
        let folder = TempDir::with_prefix("policyc-").unwrap();
        let address = format!("unix://{}/policyc.sock", folder.path().display());
        let log = folder.path().join("policyc.log");
        let mut process = Process::spawn(policyc().args(["serve", "--listen", &address]).args(flags), &log);
        let endpoint = Endpoint::from_shared(address).unwrap();
        let channel = eventually("policyc to listen", async || {
            process.assert_running();
            endpoint.connect().await.ok()
        })
        .await;
        Self { process, channel, folder }
    }

    pub async fn serving(&mut self) {
        until("policyc to be SERVING", async || {
            self.process.assert_running();
            self.is_serving().await
        })
        .await;
    }

    pub async fn is_serving(&self) -> bool {
        let answer = HealthClient::new(self.channel()).check(HealthCheckRequest::default()).await;
        answer.is_ok_and(|answer| answer.get_ref().status() == ServingStatus::Serving)
    }

    pub fn client(&self) -> Client {
        Client::new(self.channel()).max_decoding_message_size(usize::MAX)
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("policyc.sock")
    }

    /// As gRPC clients take it.
    pub fn address(&self) -> String {
        format!("unix://{}", self.socket().display())
    }
}

impl Deref for Sidecar {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Sidecar {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
