//! What all calls share, and the dispatch to their handlers.

use std::sync::Arc;

use futures::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::pb;
use super::workers::Workers;
use crate::catalog::Catalog;
use crate::cluster::generate::{self, Generator};
use crate::cluster::{Catalogs, Cluster};
use crate::compile::Compiler;

/// The responses of a streaming call.
pub type Responses<T> = BoxStream<'static, Result<T, Status>>;

/// The state that all calls share. Clones are cheap.
#[derive(Clone)]
pub struct Service {
    pub catalogs: Catalogs,
    /// None when no cluster is configured.
    pub cluster: Option<Cluster>,
    pub compiler: Arc<Compiler>,
    /// None when no cluster is configured.
    pub generator: Option<Generator>,
    pub allow_writes: bool,
    /// Where UpdateRequests are stored.
    pub namespace: Arc<str>,
    /// The hosts that policies may call over HTTP.
    pub allowed_hosts: Arc<[String]>,
    /// Whether generating records reports.
    pub reports: bool,
    workers: Workers,
}

/// What the operator of a server decides about its calls.
pub struct Settings {
    pub allow_writes: bool,
    pub namespace: String,
    pub allowed_hosts: Vec<String>,
    pub reports: bool,
    pub cache_bytes: usize,
}

impl Service {
    /// Starts following the cluster's discovery, on the current runtime.
    pub fn new(cluster: Option<Cluster>, settings: Settings) -> Self {
        let catalogs = cluster.clone().map_or_else(Catalogs::embedded, Catalogs::watching);
        let (namespace, allowed_hosts) = (Arc::from(settings.namespace), Arc::from(settings.allowed_hosts));
        let generator = cluster.clone().map(|cluster| {
            Generator::new(generate::Settings {
                cluster,
                catalogs: catalogs.clone(),
                namespace: Arc::clone(&namespace),
                allowed_hosts: Arc::clone(&allowed_hosts),
                reports: settings.reports,
            })
        });
        Self {
            catalogs,
            cluster,
            generator,
            compiler: Arc::new(Compiler::new(settings.cache_bytes)),
            allow_writes: settings.allow_writes,
            namespace,
            allowed_hosts,
            reports: settings.reports,
            workers: Workers::for_this_machine(),
        }
    }

    /// UNAVAILABLE until the configured cluster has answered.
    pub fn catalog(&self) -> Result<Arc<Catalog>, Status> {
        Ok(self.catalogs.current()?)
    }

    /// The cluster, without which `what`, such as "Reconcile", is refused.
    pub fn require_cluster(&self, what: &str) -> Result<&Cluster, Status> {
        self.cluster.as_ref().ok_or_else(|| {
            Status::failed_precondition(format!(
                "{what} needs a cluster, and this server has none: run it in a Pod or with --kubeconfig"
            ))
        })
    }

    /// Refuses `what`, such as "MODE_APPLY", unless the server was started with `--allow-writes`.
    pub fn require_writes(&self, what: &str) -> Result<(), Status> {
        if self.allow_writes {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "{what} writes to the cluster, and this server was started without --allow-writes"
        )))
    }

    /// Runs CPU-heavy work off the connection threads, when its turn comes. A panic becomes INTERNAL.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Status> {
        self.workers.compute(work).await
    }

    /// As [`Self::compute`], for work that mostly waits for the cluster, and so takes nobody's turn.
    pub async fn block<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Status> {
        super::workers::on_own_thread(work).await
    }
}

#[tonic::async_trait]
impl pb::policy_service_server::PolicyService for Service {
    type SyncStream = Responses<pb::SyncResponse>;
    type ReconcileStream = Responses<pb::ReconcileResponse>;

    async fn compile(
        &self,
        request: Request<pb::CompileRequest>,
    ) -> Result<Response<pb::CompileResponse>, Status> {
        super::compile::call(self, request.into_inner()).await.map(Response::new)
    }

    async fn explain(
        &self,
        request: Request<pb::ExplainRequest>,
    ) -> Result<Response<pb::ExplainResponse>, Status> {
        super::explain::call(self, request.into_inner()).await.map(Response::new)
    }

    async fn default(
        &self,
        request: Request<pb::DefaultRequest>,
    ) -> Result<Response<pb::DefaultResponse>, Status> {
        super::default::call(self, request.into_inner()).await.map(Response::new)
    }

    async fn resolve(
        &self,
        request: Request<pb::ResolveRequest>,
    ) -> Result<Response<pb::ResolveResponse>, Status> {
        super::resolve::call(self, request.into_inner()).await.map(Response::new)
    }

    async fn check(&self, request: Request<pb::CheckRequest>) -> Result<Response<pb::CheckResponse>, Status> {
        super::check::call(self, request.into_inner()).await.map(Response::new)
    }

    async fn generate(
        &self,
        request: Request<pb::GenerateRequest>,
    ) -> Result<Response<pb::GenerateResponse>, Status> {
        super::generate::call(self, request.into_inner()).await.map(Response::new)
    }

    async fn evaluate(
        &self,
        request: Request<pb::EvaluateRequest>,
    ) -> Result<Response<pb::EvaluateResponse>, Status> {
        super::evaluate::call(self, request.into_inner()).await.map(Response::new)
    }

    async fn describe(
        &self,
        request: Request<pb::DescribeRequest>,
    ) -> Result<Response<pb::DescribeResponse>, Status> {
        super::describe::call(self, request.into_inner()).await.map(Response::new)
    }

    async fn sync(
        &self,
        request: Request<Streaming<pb::SyncRequest>>,
    ) -> Result<Response<Responses<pb::SyncResponse>>, Status> {
        super::sync::call(self, request.into_inner()).await.map(Response::new)
    }

    async fn reconcile(
        &self,
        request: Request<pb::ReconcileRequest>,
    ) -> Result<Response<Responses<pb::ReconcileResponse>>, Status> {
        super::reconcile::call(self, request.into_inner()).await.map(Response::new)
    }
}
