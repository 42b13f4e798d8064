//! Mutual TLS from files that may be replaced at any time.
//!
//! The files are read for every new connection, which costs less than its handshake, so a rotation
//! needs neither a watcher nor a restart. While they do not fit together, as between the writes of a
//! certificate and its key, the last good ones serve.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::Mutex;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};
use tokio_rustls::server::TlsStream;

use super::address::Connection;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// PEM files.
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// A client needs a certificate that one of these signed.
    pub client_ca: PathBuf,
}

#[derive(PartialEq)]
struct Pem {
    certificate: Vec<u8>,
    key: Vec<u8>,
    client_ca: Vec<u8>,
}

impl TlsFiles {
    async fn read(&self) -> anyhow::Result<Pem> {
        let read = async |path: &PathBuf| {
            tokio::fs::read(path).await.with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Pem {
            certificate: read(&self.certificate).await?,
            key: read(&self.key).await?,
            client_ca: read(&self.client_ca).await?,
        })
    }

    fn acceptor(&self, pem: &Pem) -> anyhow::Result<TlsAcceptor> {
        let certificates = |pem: &[u8], path: &PathBuf| {
            let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
            found
                .filter(|certificates| !certificates.is_empty())
                .with_context(|| format!("{} holds no PEM certificate", path.display()))
        };
        let mut roots = RootCertStore::empty();
        for authority in certificates(&pem.client_ca, &self.client_ca)? {
            roots.add(authority).with_context(|| format!("{} is not usable", self.client_ca.display()))?;
        }
        let key = PrivateKeyDer::from_pem_slice(&pem.key)
            .with_context(|| format!("{} holds no PEM private key", self.key.display()))?;
        #[expect(deprecated, reason = "kube brings ring; the alternative would be a second crypto library")]
        let provider = Arc::new(crypto::ring::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(certificates(&pem.certificate, &self.certificate)?, key)
            .with_context(|| format!("{} does not fit {}", self.key.display(), self.certificate.display()))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }
}

pub struct MutualTls {
    files: TlsFiles,
    loaded: Mutex<(Pem, TlsAcceptor)>,
}

impl MutualTls {
    pub async fn load(files: TlsFiles) -> anyhow::Result<Self> {
        let pem = files.read().await?;
        let acceptor = files.acceptor(&pem)?;
        Ok(Self { files, loaded: Mutex::new((pem, acceptor)) })
    }

    pub async fn accept<C: Connection>(&self, connection: C) -> io::Result<TlsStream<C>> {
        let acceptor = {
            let mut loaded = self.loaded.lock().await;
            if let Err(error) = self.reload(&mut loaded).await {
                tracing::warn!("keeping the last good certificates: {error:#}");
            }
            loaded.1.clone()
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(connection)).await?
    }

    async fn reload(&self, loaded: &mut (Pem, TlsAcceptor)) -> anyhow::Result<()> {
        let pem = self.files.read().await?;
        if pem != loaded.0 {
            let acceptor = self.files.acceptor(&pem)?;
            *loaded = (pem, acceptor);
            tracing::info!("reloaded the certificates");
        }
        Ok(())
    }
}
