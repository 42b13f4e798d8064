//! What no real handler can be made to do on demand: panic, or never answer.

use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use tower::{Layer, service_fn};

use super::*;

const ONE_CALL: Limits = Limits { calls: 1, ..Limits::DEFAULT };

fn layer() -> CallLayer {
    CallLayer::new(ONE_CALL, Arc::default(), CancellationToken::new())
}

fn request(path: &str, timeout: &str) -> Request<Body> {
    Request::post(path).header("grpc-timeout", timeout).body(Body::empty()).unwrap()
}

fn compile(timeout: &str) -> Request<Body> {
    request("/policyc.v1.PolicyService/Compile", timeout)
}

async fn code_of(response: Result<Response<Body>, Infallible>) -> Code {
    let (head, body) = response.unwrap().into_parts();
    let body = body.collect().await.unwrap();
    Status::from_header_map(body.trailers().unwrap_or(&head.headers)).unwrap().code()
}

async fn succeed(_: Request<Body>) -> Result<Response<Body>, Infallible> {
    Ok(Status::ok("").into_http())
}

async fn hang(_: Request<Body>) -> Result<Response<Body>, Infallible> {
    std::future::pending().await
}

#[tokio::test]
async fn a_panic_in_a_handler_or_a_stream_answers_internal() {
    let layer = layer();
    let handler = service_fn(async |_| -> Result<Response<Body>, Infallible> { panic!("a bug") });
    assert_eq!(code_of(layer.layer(handler).oneshot(compile("1M")).await).await, Code::Internal);

    let streamer = service_fn(async |_| {
        let frames = stream::poll_fn(|_| -> NextFrame { panic!("a bug") });
        Ok(Response::new(Body::new(StreamBody::new(frames))))
    });
    assert_eq!(code_of(layer.layer(streamer).oneshot(compile("1M")).await).await, Code::Internal);
    assert_eq!(code_of(layer.layer(service_fn(succeed)).oneshot(compile("1M")).await).await, Code::Ok);
}

#[tokio::test]
async fn a_call_ends_at_its_deadline() {
    let response = layer().layer(service_fn(hang)).oneshot(compile("5m")).await;
    assert_eq!(code_of(response).await, Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_full_server_sheds_calls_but_not_health_checks_until_one_is_abandoned() {
    let layer = layer();
    let mut stuck = layer.layer(service_fn(hang)).oneshot(compile("1H")).boxed();
    assert!((&mut stuck).now_or_never().is_none());

    let answer = async |request| code_of(layer.layer(service_fn(succeed)).oneshot(request).await).await;
    assert_eq!(answer(compile("1M")).await, Code::ResourceExhausted);
    assert_eq!(answer(request("/grpc.health.v1.Health/Check", "1M")).await, Code::Ok);
    drop(stuck);
    assert_eq!(answer(compile("1M")).await, Code::Ok);
}

#[test]
fn every_method_of_the_contract_is_classified_by_its_shape() {
    let contract = include_str!("../../../../proto/policyc/v1/service.proto");
    let methods: Vec<_> = contract.lines().filter_map(|line| line.trim().strip_prefix("rpc ")).collect();
    assert!(!methods.is_empty());
    for signature in methods {
        let name = signature.split('(').next().unwrap();
        let shape = if signature.contains("stream ") { Shape::Stream } else { Shape::Unary };
        assert!(classify(&format!("/policyc.v1.PolicyService/{name}")) == (name, shape), "{name}");
    }
}
