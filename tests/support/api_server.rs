//! A real etcd and kube-apiserver of the test's own. No controller runs: nothing is garbage-collected,
//! a deleted Namespace stays Terminating, and ClusterRoles are not aggregated.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use serde_json::json;
use tempfile::TempDir;

use super::{Api, ApiCall, Authority, Process, audit, checkout, free_port, until};

/// The user of [`ApiServer::kubeconfig`], who may do anything. The test's own requests are another's.
pub const SIDECAR_USER: &str = "policyc";
const TEST_USER: &str = "test";

/// Dereferences to an [`Api`] with every right.
pub struct ApiServer {
    api: Api,
    command: Command,
    server: Process,
    etcd: Process,
    port: u16,
    kubeconfig: PathBuf,
    folder: TempDir,
}

impl Deref for ApiServer {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl ApiServer {
    pub async fn start() -> Self {
        Self::with_flags(&[]).await
    }

    /// With further flags for kube-apiserver.
    pub async fn with_flags(flags: &[&str]) -> Self {
        let folder = TempDir::with_prefix("policyc-cluster-").unwrap();
        let write = |name: &str, content: &str| fs::write(folder.path().join(name), content).unwrap();
        let authority = Authority::generate();
        let identity = authority.issue();
        write("ca.crt", &authority.pem());
        write("server.crt", &identity.certificate);
        write("server.key", &identity.key);
        write("audit-policy.json", &audit::policy(TEST_USER).to_string());
        // Other users of this machine can reach the port, but cannot guess a token.
        let [test_token, sidecar_token] = [(); 2].map(|()| format!("{:x}", rand::random::<u128>()));
        let users = [(&test_token, TEST_USER), (&sidecar_token, SIDECAR_USER)];
        write(
            "tokens.csv",
            &users.map(|(token, user)| format!("{token},{user},{user},system:masters\n")).concat(),
        );

        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let etcd = Process::spawn(
            tool("etcd", folder.path())
                .args(["--data-dir=etcd", "--unsafe-no-fsync"])
                .args(["--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url])
                .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
                .arg(format!("--initial-cluster=default={peer_url}")),
            &folder.path().join("etcd.log"),
        );

        let port = free_port();
        let mut command = tool("kube-apiserver", folder.path());
        command
            .args(["--etcd-servers", &etcd_url, "--secure-port", &port.to_string()])
            .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"])
            .args(["--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"])
            .args(["--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--cert-dir=."])
            .args(["--service-account-key-file=server.crt", "--service-account-signing-key-file=server.key"])
            .args([
                "--service-account-issuer=https://localhost",
                "--disable-admission-plugins=ServiceAccount",
            ])
            .args(["--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--allow-privileged"])
            .args(["--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log"])
            .args(flags);
        let server = Process::spawn(&mut command, &folder.path().join("kube-apiserver.log"));

        let url = format!("https://127.0.0.1:{port}");
        let api = Api::connect(&write_kubeconfig(folder.path(), &url, &test_token)).await;
        let kubeconfig = write_kubeconfig(folder.path(), &url, &sidecar_token);
        let mut started = Self { api, command, server, etcd, port, kubeconfig, folder };
        started.ready().await;
        started
    }

    async fn ready(&mut self) {
        until("the API server to be ready", async || {
            self.etcd.assert_running();
            self.server.assert_running();
            self.api.answers("/readyz").await && self.api.answers("/api/v1/namespaces/default").await
        })
        .await;
    }

    /// Kills kube-apiserver. etcd keeps the objects.
    pub fn stop(&mut self) {
        self.server.kill();
    }

    /// Starts it again on the same port, after stopping it if it runs.
    pub async fn restart(&mut self) {
        self.stop();
        self.server = Process::spawn(&mut self.command, &self.folder.path().join("kube-apiserver.log"));
        self.ready().await;
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Scratch space that goes away with the server.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// For [`SIDECAR_USER`].
    pub fn kubeconfig(&self) -> &str {
        self.kubeconfig.to_str().unwrap()
    }

    /// As [`Self::kubeconfig`], through a TCP proxy on this loopback port.
    pub fn kubeconfig_through(&self, port: u16) -> String {
        let direct = fs::read_to_string(&self.kubeconfig).unwrap();
        let path = self.folder().join(format!("kubeconfig-through-{port}"));
        fs::write(&path, direct.replace(&format!("127.0.0.1:{}", self.port), &format!("127.0.0.1:{port}")))
            .unwrap();
        path.to_str().unwrap().into()
    }

    pub fn kubeconfig_with_token(&self, token: &str) -> String {
        let url = format!("https://127.0.0.1:{}", self.port);
        write_kubeconfig(self.folder(), &url, token).to_str().unwrap().into()
    }

    /// A kubeconfig for a ServiceAccount, which is created if need be and has only the rights bound to
    /// it. Its user is `system:serviceaccount:NAMESPACE:NAME`.
    pub async fn kubeconfig_of_service_account(&self, namespace: &str, name: &str) -> String {
        self.kubeconfig_with_token(&self.service_account_token(namespace, name).await)
    }

    /// Every request that `user` has begun so far, in order.
    pub fn calls_of(&self, user: &str) -> Vec<ApiCall> {
        audit::calls(&self.folder().join("audit.log"), user)
    }

    /// Installs the CRDs with these plural names, such as "clusterpolicies", or with no names all of
    /// them. All of them cost the API server several seconds.
    pub async fn install_kyverno_crds(&self, plurals: &[&str]) {
        let folder = env::var_os("KYVERNO_CRDS")
            .map_or_else(|| checkout().join("../shared/corpus/kyverno-crds"), PathBuf::from);
        assert!(folder.is_dir(), "no {}: set KYVERNO_CRDS, or run scripts/test-cluster", folder.display());
        let entries = walkdir::WalkDir::new(&folder).into_iter();
        let files: Vec<_> = entries.map(|entry| entry.unwrap().into_path()).collect();
        let is_crd_of =
            |file: &Path, plural: &str| file.to_str().unwrap().ends_with(&format!("_{plural}.yaml"));
        for plural in plurals {
            assert!(files.iter().any(|file| is_crd_of(file, plural)), "Kyverno has no CRD for {plural}");
        }
        let wanted = files.iter().filter(|file| match plurals {
            [] => file.extension().is_some_and(|extension| extension == "yaml"),
            _ => plurals.iter().any(|plural| is_crd_of(file, plural)),
        });
        for file in wanted {
            self.install_crd(&fs::read_to_string(file).unwrap()).await;
        }
    }
}

fn tool(name: &str, folder: &Path) -> Command {
    let assets = env::var_os("KUBEBUILDER_ASSETS").map(|assets| std::path::absolute(assets).unwrap());
    let mut command = Command::new(assets.unwrap_or_default().join(name));
    command.current_dir(folder);
    command
}

fn write_kubeconfig(folder: &Path, url: &str, token: &str) -> PathBuf {
    static WRITTEN: AtomicUsize = AtomicUsize::new(0);
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": folder.join("ca.crt")}}],
        "users": [{"name": "test", "user": {"token": token}}],
    });
    let path = folder.join(format!("kubeconfig-{}", WRITTEN.fetch_add(1, Ordering::Relaxed)));
    fs::write(&path, config.to_string()).unwrap();
    path
}
