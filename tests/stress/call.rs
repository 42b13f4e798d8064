//! A request of any method as a value, and what its answer comes to.

use policyc::grpc::pb;
use policyc::grpc::server::MAX_RESPONSE_HEADER;
use prost::Message;
use serde_json::Value;
use tonic::{Request, Status};

use crate::support::Client;

#[derive(Clone)]
pub enum Call {
    Compile(pb::CompileRequest),
    Sync(pb::SyncRequest),
    Default(pb::DefaultRequest),
    Resolve(pb::ResolveRequest),
    Check(pb::CheckRequest),
    Explain(pb::ExplainRequest),
    Evaluate(pb::EvaluateRequest),
    Generate(pb::GenerateRequest),
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Compile(pb::CompileResponse),
    Sync(pb::SyncResponse),
    Default(pb::DefaultResponse),
    Resolve(pb::ResolveResponse),
    Check(pb::CheckResponse),
    Explain(pb::ExplainResponse),
    Evaluate(pb::EvaluateResponse),
    Generate(pb::GenerateResponse),
}

pub fn texts(objects: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    objects.into_iter().map(|object| object.to_string()).collect()
}

fn creation(object: impl ToString) -> pb::Event {
    pb::Event { object: object.to_string(), ..Default::default() }
}

impl Call {
    pub fn compile(manifests: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::Compile(pb::CompileRequest { manifests: texts(manifests), ..Default::default() })
    }

    pub fn sync(upserts: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::Sync(pb::SyncRequest { upserts: texts(upserts), synced: true, ..Default::default() })
    }

    pub fn default(policy: impl ToString) -> Self {
        let subject = Some(pb::default_request::Subject::Policy(policy.to_string()));
        Self::Default(pb::DefaultRequest { subject, inline_autogen: true })
    }

    pub fn resolve(kinds: Vec<String>, crds: Vec<String>) -> Self {
        Self::Resolve(pb::ResolveRequest { kinds, crds, resources: Vec::new() })
    }

    pub fn check(manifests: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::Check(pb::CheckRequest { manifests: texts(manifests), remediate: true, ..Default::default() })
    }

    pub fn explain(manifests: impl IntoIterator<Item = impl ToString>, created: impl ToString) -> Self {
        let request = Some(pb::explain_request::Request::Event(creation(created)));
        Self::Explain(pb::ExplainRequest { manifests: texts(manifests), request, ..Default::default() })
    }

    pub fn cel(expression: impl Into<String>, data: impl ToString) -> Self {
        let expression = Some(pb::evaluate_request::Expression::Cel(expression.into()));
        Self::Evaluate(pb::EvaluateRequest { expression, data: data.to_string() })
    }

    pub fn jmespath(expression: impl Into<String>, data: impl ToString) -> Self {
        let expression = Some(pb::evaluate_request::Expression::Jmespath(expression.into()));
        Self::Evaluate(pb::EvaluateRequest { expression, data: data.to_string() })
    }

    pub fn generate(policies: Vec<Value>, created: impl ToString, snapshot: Vec<Value>) -> Self {
        Self::Generate(pb::GenerateRequest {
            policies: texts(policies),
            cause: Some(pb::generate_request::Cause::Event(creation(created))),
            snapshot: Some(pb::Snapshot { objects: texts(snapshot) }),
            ..Default::default()
        })
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Compile(it) => it.encoded_len(),
            Self::Sync(it) => it.encoded_len(),
            Self::Default(it) => it.encoded_len(),
            Self::Resolve(it) => it.encoded_len(),
            Self::Check(it) => it.encoded_len(),
            Self::Explain(it) => it.encoded_len(),
            Self::Evaluate(it) => it.encoded_len(),
            Self::Generate(it) => it.encoded_len(),
        }
    }

    /// Sends it as a client that accepts a response of any size.
    pub async fn send(self, client: &mut Client) -> Result<Answer, Status> {
        fn request<T>(message: T) -> Request<T> {
            let mut request = Request::new(message);
            request.metadata_mut().insert(MAX_RESPONSE_HEADER, u32::MAX.into());
            request
        }
        Ok(match self {
            Self::Compile(it) => Answer::Compile(client.compile(request(it)).await?.into_inner()),
            Self::Default(it) => Answer::Default(client.default(request(it)).await?.into_inner()),
            Self::Resolve(it) => Answer::Resolve(client.resolve(request(it)).await?.into_inner()),
            Self::Check(it) => Answer::Check(client.check(request(it)).await?.into_inner()),
            Self::Explain(it) => Answer::Explain(client.explain(request(it)).await?.into_inner()),
            Self::Evaluate(it) => Answer::Evaluate(client.evaluate(request(it)).await?.into_inner()),
            Self::Generate(it) => Answer::Generate(client.generate(request(it)).await?.into_inner()),
            Self::Sync(it) => {
                let mut responses = client.sync(request(tokio_stream::once(it))).await?.into_inner();
                Answer::Sync(responses.message().await?.expect("a synced request is answered"))
            }
        })
    }
}

impl Answer {
    /// The messages of the rules that failed.
    pub fn failures(&self) -> Vec<&str> {
        let Self::Generate(plan) = self else { return Vec::new() };
        let failed = plan.results.iter().filter(|it| it.outcome() == pb::rule_result::Outcome::Error);
        failed.map(|it| it.message.as_str()).collect()
    }
}
