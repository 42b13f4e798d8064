//! The one tower layer around every call: its span, deadline, limits and metrics.
//!
//! A [`Call`] exists from the request's headers until the response's last frame, or until the client
//! goes away. It holds the call's share of the server's capacity, and is counted when it is dropped,
//! so no path out of a handler can skip either.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use http::{HeaderMap, Request, Response};
use http_body::{Body as HttpBody, Frame};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;
use tracing::{Instrument, Span};

use super::framing::Framing;
use super::limits::{Capacity, Limits, ResponseLimit};
use super::metrics::Metrics;
use crate::grpc::workers::internal_error;

/// For unary calls that set none, so that a stuck client cannot hold its place for ever.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Unary,
    Stream,
    /// Health and reflection cost next to nothing, and must answer when the server is full.
    Introspection,
}

/// The name under which a call is logged and counted. Callers cannot make up new ones.
fn classify(path: &str) -> (&'static str, Shape) {
    const UNARY: [&str; 8] =
        ["Compile", "Resolve", "Generate", "Default", "Check", "Explain", "Evaluate", "Describe"];
    match path.strip_prefix("/policyc.v1.PolicyService/") {
        Some("Sync") => ("Sync", Shape::Stream),
        Some("Reconcile") => ("Reconcile", Shape::Stream),
        Some(method) => (UNARY.into_iter().find(|&known| known == method).unwrap_or("unknown"), Shape::Unary),
        None if path.starts_with("/grpc.health.") => ("health", Shape::Introspection),
        None if path.starts_with("/grpc.reflection.") => ("reflection", Shape::Introspection),
        None => ("unknown", Shape::Unary),
    }
}

/// Reads `grpc-timeout`: a number and one letter for its unit.
fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

#[derive(Clone)]
pub struct CallLayer(Arc<Shared>);

struct Shared {
    capacity: Capacity,
    metrics: Arc<Metrics>,
    stopping: CancellationToken,
}

impl CallLayer {
    pub fn new(limits: Limits, metrics: Arc<Metrics>, stopping: CancellationToken) -> Self {
        Self(Arc::new(Shared { capacity: Capacity::new(limits), metrics, stopping }))
    }
}

impl<S> tower::Layer<S> for CallLayer {
    type Service = Calls<S>;

    fn layer(&self, inner: S) -> Calls<S> {
        Calls { inner, shared: self.0.clone() }
    }
}

#[derive(Clone)]
pub struct Calls<S> {
    inner: S,
    shared: Arc<Shared>,
}

impl<S, B> tower::Service<Request<B>> for Calls<S>
where
    S: tower::Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: HttpBody<Data = Bytes, Error: Into<tower::BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut call = Call::begin(self.shared.clone(), request.uri().path(), timeout(request.headers()));
        let (inner, request, span) = (self.inner.clone(), request.map(Body::new), call.span.clone());
        let answered = async move {
            let (response, limit) = match call.answer(inner, request).await {
                Ok(answer) => answer,
                Err(status) => {
                    let response = status.into_http();
                    call.note_status(response.headers());
                    return Ok(response);
                }
            };
            // A call that failed before its first message has its status in the headers, and no body.
            call.note_status(response.headers());
            let framing = Framing::default();
            Ok(response.map(|body| Body::new(Outgoing { body: Some(body), framing, limit, call })))
        };
        answered.instrument(span).boxed()
    }
}

struct Call {
    shared: Arc<Shared>,
    method: &'static str,
    shape: Shape,
    span: Span,
    began: Instant,
    /// Cancelled until the call ends in another way.
    code: Code,
    /// Completes if the call must end early.
    interruption: BoxFuture<'static, Status>,
    place: Option<OwnedSemaphorePermit>,
    /// Shared with the request's body, which tonic drops long before the decoded request.
    request_bytes: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
}

impl Call {
    fn begin(shared: Arc<Shared>, path: &str, timeout: Option<Duration>) -> Self {
        let (method, shape) = classify(path);
        let timeout = timeout.or((shape == Shape::Unary).then_some(DEFAULT_DEADLINE));
        let deadline = OptionFuture::from(timeout.map(tokio::time::sleep));
        // Unary calls are left to finish; streams would never.
        let stopping =
            OptionFuture::from((shape != Shape::Unary).then(|| shared.stopping.clone().cancelled_owned()));
        let interruption = async {
            tokio::select! {
                Some(()) = deadline => Status::deadline_exceeded("the call's deadline passed"),
                Some(()) = stopping => Status::unavailable("the server is shutting down"),
            }
        };
        shared.metrics.call_began(method);
        Self {
            shared,
            method,
            shape,
            span: tracing::info_span!("call", method),
            began: Instant::now(),
            code: Code::Cancelled,
            interruption: interruption.boxed(),
            place: None,
            request_bytes: Arc::default(),
        }
    }

    async fn answer<S>(
        &mut self,
        inner: S,
        request: Request<Body>,
    ) -> Result<(Response<Body>, ResponseLimit), Status>
    where
        S: tower::Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    {
        self.place = match self.shape {
            Shape::Unary => Some(self.shared.capacity.admit_call()?),
            Shape::Stream => Some(self.shared.capacity.admit_stream()?),
            Shape::Introspection => None,
        };
        let limit = ResponseLimit::of(request.headers())?;
        let (shared, held) = (self.shared.clone(), self.request_bytes.clone());
        let held =
            if self.shape == Shape::Stream { Hold::WhileArriving(None) } else { Hold::ForTheCall(held) };
        let request =
            request.map(|body| Body::new(Incoming { body, framing: Framing::default(), shared, held }));
        tokio::select! {
            biased;
            answer = AssertUnwindSafe(inner.oneshot(request)).catch_unwind() => {
                let Ok(response) = answer.map_err(|_| internal_error())?;
                Ok((response, limit))
            }
            status = &mut self.interruption => Err(status),
        }
    }

    fn note_status(&mut self, headers: &HeaderMap) {
        if let Some(code) = headers.get(Status::GRPC_STATUS) {
            self.code = Code::from_bytes(code.as_bytes());
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let (code, elapsed) = (self.code, self.began.elapsed());
        self.shared.metrics.call_ended(self.method, code, (self.shape == Shape::Unary).then_some(elapsed));
        // The status's message is for the caller alone: it can quote the caller's objects.
        match code {
            Code::Ok | Code::Cancelled => tracing::debug!(parent: &self.span, ?code, ?elapsed, "ended"),
            _ => tracing::info!(parent: &self.span, ?code, ?elapsed, "failed"),
        }
    }
}

/// How long a request message counts against the bytes in flight.
enum Hold {
    ForTheCall(Arc<Mutex<Option<OwnedSemaphorePermit>>>),
    /// A stream may then idle for days.
    WhileArriving(Option<OwnedSemaphorePermit>),
}

/// A request's body, which fails as soon as it announces a message that there is no room for.
struct Incoming {
    body: Body,
    framing: Framing,
    shared: Arc<Shared>,
    held: Hold,
}

impl Incoming {
    fn admit(&mut self, chunk: &[u8]) -> Result<(), Status> {
        if let Some(bytes) = self.framing.largest_announced(chunk) {
            let permit = self.shared.capacity.admit_request(bytes)?;
            match &mut self.held {
                Hold::ForTheCall(held) => *held.lock() = permit,
                Hold::WhileArriving(held) => *held = permit,
            }
        }
        if let Hold::WhileArriving(held) = &mut self.held
            && !self.framing.is_within_message()
        {
            *held = None;
        }
        Ok(())
    }
}

type NextFrame = Poll<Option<Result<Frame<Bytes>, Status>>>;

impl HttpBody for Incoming {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> NextFrame {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context)?);
        if let Some(chunk) = frame.as_ref().and_then(Frame::data_ref) {
            self.admit(chunk)?;
        }
        Poll::Ready(frame.map(Ok))
    }
}

/// A response's body, which ends with a status of the layer's own when the handler's cannot be had.
struct Outgoing {
    /// Dropped when the call ends, which frees a stream's work.
    body: Option<Body>,
    framing: Framing,
    limit: ResponseLimit,
    call: Call,
}

impl Outgoing {
    fn poll_handler(&mut self, context: &mut Context<'_>) -> NextFrame {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let _entered = self.call.span.enter();
        let polled = catch_unwind(AssertUnwindSafe(|| Pin::new(body).poll_frame(context)));
        let Poll::Ready(frame) = polled.map_err(|_| internal_error())?? else {
            return self.call.interruption.poll_unpin(context).map(|status| Some(Err(status)));
        };
        let chunk = frame.as_ref().and_then(Frame::data_ref);
        if let Some(bytes) = chunk.and_then(|chunk| self.framing.largest_announced(chunk)) {
            self.limit.admit(bytes)?;
        }
        Poll::Ready(frame.map(Ok))
    }
}

impl HttpBody for Outgoing {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> NextFrame {
        let frame = match ready!(self.poll_handler(context)) {
            None => return Poll::Ready(None),
            Some(Ok(frame)) => frame,
            Some(Err(status)) => {
                let mut trailers = HeaderMap::new();
                status.add_header(&mut trailers)?;
                Frame::trailers(trailers)
            }
        };
        if let Some(trailers) = frame.trailers_ref() {
            self.call.note_status(trailers);
            self.body = None;
        }
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }
}

#[cfg(test)]
mod tests;
