//! What a server takes on at once. Past a limit a call is refused, never queued.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tonic::metadata::MetadataValue;

/// The request header in which a client states how large a response it accepts.
pub const MAX_RESPONSE_HEADER: &str = "policyc-max-response-bytes";

/// What gRPC clients accept unless told otherwise.
const DEFAULT_CLIENT_LIMIT: usize = 4 << 20;

/// Requests up to this size are bounded by their number alone, so large ones cannot crowd them out.
const SMALL_REQUEST_BYTES: usize = 64 << 10;

/// The requests in flight may hold as many bytes as this many of the largest.
const LARGEST_REQUESTS_AT_ONCE: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub request_bytes: u32,
    /// Unary calls in flight.
    pub calls: u32,
    /// Open Sync and Reconcile streams.
    pub streams: u32,
}

impl Limits {
    pub const DEFAULT: Self = Self { request_bytes: 64 << 20, calls: 256, streams: 64 };
}

/// What is left of each limit. Dropping a permit returns its share.
pub struct Capacity {
    limits: Limits,
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    request_bytes: Arc<Semaphore>,
}

impl Capacity {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            calls: Arc::new(Semaphore::new(limits.calls as usize)),
            streams: Arc::new(Semaphore::new(limits.streams as usize)),
            request_bytes: Arc::new(Semaphore::new(LARGEST_REQUESTS_AT_ONCE * limits.request_bytes as usize)),
        }
    }

    pub fn admit_call(&self) -> Result<OwnedSemaphorePermit, Status> {
        let full = |_| busy(format!("{} calls are in flight (--max-calls)", self.limits.calls));
        self.calls.clone().try_acquire_owned().map_err(full)
    }

    pub fn admit_stream(&self) -> Result<OwnedSemaphorePermit, Status> {
        let full = |_| busy(format!("{} streams are open (--max-streams)", self.limits.streams));
        self.streams.clone().try_acquire_owned().map_err(full)
    }

    pub fn admit_request(&self, bytes: usize) -> Result<Option<OwnedSemaphorePermit>, Status> {
        let limit = self.limits.request_bytes;
        let Some(counted) = u32::try_from(bytes).ok().filter(|&bytes| bytes <= limit) else {
            return Err(Status::resource_exhausted(format!(
                "the request is {bytes} bytes, and the limit is {limit} (--max-request-bytes); Sync takes a \
                 large set of policies in several messages"
            )));
        };
        if bytes <= SMALL_REQUEST_BYTES {
            return Ok(None);
        }
        self.request_bytes.clone().try_acquire_many_owned(counted).map(Some).map_err(|_| {
            let total = LARGEST_REQUESTS_AT_ONCE * limit as usize;
            busy(format!("the requests in flight may hold {total} bytes (twice --max-request-bytes)"))
        })
    }
}

/// Unlike a request that is too large, this one may succeed later, and says so in gRPC's own way.
fn busy(limit: String) -> Status {
    let mut status =
        Status::resource_exhausted(format!("the server is at its limit: {limit}; try again shortly"));
    status.metadata_mut().insert("grpc-retry-pushback-ms", MetadataValue::from_static("200"));
    status
}

/// The size of the largest response message that one client accepts.
#[derive(Clone, Copy)]
pub struct ResponseLimit(usize);

impl ResponseLimit {
    pub fn of(request: &http::HeaderMap) -> Result<Self, Status> {
        let Some(stated) = request.get(MAX_RESPONSE_HEADER) else { return Ok(Self(DEFAULT_CLIENT_LIMIT)) };
        let bytes = stated.to_str().ok().and_then(|text| text.parse().ok());
        bytes.map(Self).ok_or_else(|| {
            Status::invalid_argument(format!("the header {MAX_RESPONSE_HEADER} must be a number of bytes"))
        })
    }

    /// A client drops a message that is too large, and reads nothing after it. So this is the only
    /// point at which it can be told what to do.
    pub fn admit(self, bytes: usize) -> Result<(), Status> {
        let Self(limit) = self;
        if bytes <= limit {
            return Ok(());
        }
        let enough = bytes.next_power_of_two();
        Err(Status::resource_exhausted(format!(
            "the response is {bytes} bytes, and this client is taken to accept {limit}. Raise its receive \
             limit and state that in the header {MAX_RESPONSE_HEADER}, as in: grpcurl -max-msg-sz {enough} \
             -H '{MAX_RESPONSE_HEADER}: {enough}'"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_requests_share_a_budget_that_small_ones_do_not_need() {
        let capacity = Capacity::new(Limits { request_bytes: 1 << 20, ..Limits::DEFAULT });
        let first = capacity.admit_request(1 << 20).unwrap();
        let _second = capacity.admit_request(1 << 20).unwrap();
        assert_eq!(capacity.admit_request(1 << 17).unwrap_err().code(), tonic::Code::ResourceExhausted);
        capacity.admit_request(100).unwrap();
        drop(first);
        capacity.admit_request(1 << 20).unwrap();
    }
}
