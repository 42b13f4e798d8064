//! Which API server to talk to, and as whom.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// One API server. Clones share their connections.
#[derive(Clone)]
pub struct Cluster(Arc<Connection>);

struct Connection {
    /// `None` in a Pod.
    kubeconfig: Option<PathBuf>,
    /// The client, and when its credentials were read.
    client: Mutex<(kube::Client, Instant)>,
    writes: Mutex<Writes>,
}

/// How many requests other than reads were made, not counting retries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Writes {
    pub accepted: u64,
    pub failed: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig {}: {cause}", path.display())]
    Kubeconfig { path: PathBuf, cause: String },
    #[error("cannot use this Pod's service account: {0}; mount its token, or pass --kubeconfig")]
    InCluster(String),
}

impl Cluster {
    /// The cluster of `kubeconfig`, else the one that this Pod runs in, else none. Nothing is sent yet.
    /// The user's current context is never taken unasked.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Option<Self>, ConnectError> {
        if kubeconfig.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_none_or(|it| it.is_empty())
        {
            return Ok(None);
        }
        let client = Mutex::new((load(kubeconfig).await?, Instant::now()));
        let kubeconfig = kubeconfig.map(Path::to_owned);
        Ok(Some(Self(Arc::new(Connection { kubeconfig, client, writes: Mutex::default() }))))
    }

    /// The bare client, without timeouts or retries. Its default namespace is the Pod's or the context's.
    pub fn client(&self) -> kube::Client {
        self.0.client.lock().0.clone()
    }

    pub fn writes(&self) -> Writes {
        *self.0.writes.lock()
    }

    pub(super) fn count_write(&self, was_accepted: bool) {
        let writes = &mut *self.0.writes.lock();
        *(if was_accepted { &mut writes.accepted } else { &mut writes.failed }) += 1;
    }

    /// Takes a new client. Credentials that were refused may have been rotated; and when one connection
    /// has fallen silent, so probably have the idle ones, each of which would cost another timeout.
    pub(super) async fn reconnect(&self) {
        {
            let (_, loaded) = &mut *self.0.client.lock();
            if loaded.elapsed() < RELOAD_INTERVAL {
                return;
            }
            *loaded = Instant::now();
        }
        match load(self.0.kubeconfig.as_deref()).await {
            Ok(client) => self.0.client.lock().0 = client,
            Err(error) => tracing::warn!(%error, "keeping the earlier credentials"),
        }
    }
}

async fn load(kubeconfig: Option<&Path>) -> Result<kube::Client, ConnectError> {
    let client = async {
        let mut config = match kubeconfig {
            None => kube::Config::incluster()?,
            Some(path) => {
                let options = KubeConfigOptions::default();
                kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
        };
        // kube's own retries hold a call to a dead aggregated API for minutes.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(kube::Client::try_from(config)?)
    };
    client.await.map_err(|cause| match kubeconfig {
        Some(path) => ConnectError::Kubeconfig { path: path.to_owned(), cause: cause.to_string() },
        None => ConnectError::InCluster(cause.to_string()),
    })
}
