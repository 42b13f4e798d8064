//! The Evaluate call.

use tonic::Status;

use super::pb::evaluate_request::Expression;
use super::service::Service;
use super::{convert, pb};
use crate::cluster::reads::SystemWorld;
use crate::expr::{self, cel, jmespath};

pub async fn call(service: &Service, request: pb::EvaluateRequest) -> Result<pb::EvaluateResponse, Status> {
    let world = SystemWorld::allowing(&service.allowed_hosts);
    let expression = request.expression.ok_or_else(|| Status::invalid_argument("set `jmespath` or `cel`"))?;
    let evaluate = move || {
        let data = convert::value("data", &request.data)?;
        let value = match expression {
            Expression::Cel(text) => cel::evaluate(&text, &data, &world)
                .map_err(|error| refusal(error.kind == cel::ErrorKind::Limit, error.message)),
            Expression::Jmespath(text) => jmespath::compile(&text)
                .and_then(|query| query.search(&data, &world))
                .map_err(|error| refusal(error.kind == expr::ErrorKind::Limit, error.message)),
        };
        Ok(pb::EvaluateResponse { value: value?.to_string() })
    };
    service.compute(evaluate).await?
}

fn refusal(is_limit: bool, message: String) -> Status {
    if is_limit { Status::resource_exhausted(message) } else { Status::invalid_argument(message) }
}
