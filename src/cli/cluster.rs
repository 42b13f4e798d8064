//! The flags by which a command is given a cluster.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::runtime::{Builder, Runtime};

use crate::catalog::Catalog;
use crate::cluster::{self, Cluster, ConnectError};

#[derive(Clone, Debug, clap::Args)]
pub struct ClusterArgs {
    /// Use this cluster [default: in a Pod, its own; elsewhere none, and the embedded table of kinds]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Use no cluster, even in a Pod
    #[arg(long, conflicts_with = "kubeconfig")]
    pub offline: bool,
}

/// What a command that runs once needs of a cluster.
pub struct Connection {
    pub catalog: Arc<Catalog>,
    pub cluster: Option<Cluster>,
    /// Drives `cluster`, also while the command's own thread computes or blocks.
    pub runtime: Runtime,
}

impl ClusterArgs {
    /// The configured cluster, if any. Nothing is sent to it yet.
    pub async fn connect(&self) -> Result<Option<Cluster>, ConnectError> {
        if self.offline { Ok(None) } else { Cluster::connect(self.kubeconfig.as_deref()).await }
    }

    /// The configured cluster with its kinds, or no cluster and the embedded ones.
    pub fn open(&self) -> anyhow::Result<Connection> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let cluster = runtime.block_on(self.connect())?;
        let catalog = match &cluster {
            Some(cluster) => {
                runtime.block_on(cluster::discover(cluster)).context("cannot read the cluster's kinds")?
            }
            None => Catalog::embedded(),
        };
        Ok(Connection { catalog, cluster, runtime })
    }

    pub fn catalog(&self) -> anyhow::Result<Arc<Catalog>> {
        Ok(self.open()?.catalog)
    }
}
