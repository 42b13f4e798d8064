//! What all calls share, and the dispatch to their handlers.

use futures::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::pb;

/// The responses of a streaming call.
pub type Responses<T> = BoxStream<'static, Result<T, Status>>;

/// The state that all calls share. Clones are cheap.
#[derive(Clone)]
pub struct Service {}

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
