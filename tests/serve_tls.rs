//! Mutual TLS: who gets an answer, before and after a rotation.

mod support;

use std::fs;
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use policyc::grpc::pb;
use support::{Authority, Client, Identity, Sidecar, free_port, run};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tonic::transport::Endpoint;

struct Files(TempDir);

impl Files {
    fn from(authority: &Authority) -> Self {
        let files = Self(TempDir::new().unwrap());
        files.issue_from(authority);
        files
    }

    fn issue_from(&self, authority: &Authority) {
        let identity = authority.issue();
        self.write("cert", &identity.certificate);
        self.write("key", &identity.key);
        self.write("client-ca", &authority.pem());
    }

    fn write(&self, name: &str, pem: &str) {
        fs::write(self.0.path().join(name), pem).unwrap();
    }

    fn flags(&self, port: u16) -> Vec<String> {
        let files = ["cert", "key", "client-ca"];
        let flags = files.map(|name| format!("--tls-{name}={}", self.0.path().join(name).display()));
        flags.into_iter().chain([format!("--listen=127.0.0.1:{port}")]).collect()
    }

    async fn serve(&self, port: u16) -> Sidecar {
        Sidecar::start(&self.flags(port).iter().map(String::as_str).collect::<Vec<_>>()).await
    }
}

async fn answers(port: u16, trusted: &Authority, identity: Option<Identity>) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(trusted.pem().as_bytes()).unwrap()).unwrap();
    let builder =
        ClientConfig::builder_with_provider(Identity::crypto()).with_safe_default_protocol_versions();
    let builder = builder.unwrap().with_root_certificates(roots);
    let mut config = match identity.as_ref().map(Identity::der) {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    let tls = TlsConnector::from(Arc::new(config));
    let connector = tower::service_fn(move |_| {
        let tls = tls.clone();
        async move {
            let stream = TcpStream::connect(("127.0.0.1", port)).await?;
            tls.connect("localhost".try_into().unwrap(), stream).await.map(TokioIo::new)
        }
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector);
    Client::new(channel).describe(pb::DescribeRequest {}).await.is_ok()
}

#[tokio::test]
async fn a_client_without_a_valid_certificate_gets_no_answer() {
    let (authority, port) = (Authority::generate(), free_port());
    let files = Files::from(&authority);
    let _sidecar = files.serve(port).await;
    // A connection that never says anything must not hold up the others.
    let _silent = TcpStream::connect(("127.0.0.1", port)).await.unwrap();

    assert!(!answers(port, &authority, None).await);
    assert!(!answers(port, &authority, Some(Authority::generate().issue())).await);
    assert_eq!(run(&["health", "--live", "--address", &format!("127.0.0.1:{port}")], "").code, 1);
    assert!(answers(port, &authority, Some(authority.issue())).await);
}

#[tokio::test]
async fn certificates_rotate_without_a_restart() {
    let (old, new, port) = (Authority::generate(), Authority::generate(), free_port());
    let files = Files::from(&old);
    let _sidecar = files.serve(port).await;

    files.write("cert", &new.issue().certificate);
    assert!(answers(port, &old, Some(old.issue())).await, "half a rotation leaves the old files in use");

    files.issue_from(&new);
    assert!(answers(port, &new, Some(new.issue())).await);
    assert!(!answers(port, &new, Some(old.issue())).await);
}

#[test]
fn unusable_files_keep_the_server_from_starting() {
    let authority = Authority::generate();
    for (name, content, complaint) in [
        ("client-ca", String::new(), "client-ca holds no PEM certificate"),
        ("key", authority.pem(), "key holds no PEM private key"),
        ("key", authority.issue().key, "key does not fit"),
    ] {
        let files = Files::from(&authority);
        files.write(name, &content);
        let outcome = support::Outcome::of(support::policyc().arg("serve").args(files.flags(0)), b"");
        assert_eq!(outcome.code, 2);
        assert!(outcome.stderr.contains(complaint), "{outcome:?}");
    }
}
