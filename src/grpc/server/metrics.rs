//! Prometheus metrics. Calls are counted as they end; the rest is read from its owner at each scrape.

use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use tonic::Code;

use crate::cluster::Cluster;
use crate::grpc::service::Service;

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// As gRPC's own metrics spell them, by number.
const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub struct Metrics {
    registry: Registry,
    calls: Family<Labels<2>, Counter>,
    in_flight: Family<Labels<1>, Gauge>,
    latency: Family<Labels<1>, Histogram>,
}

impl Default for Metrics {
    /// Only those of calls.
    fn default() -> Self {
        let (calls, in_flight) = (Family::default(), Family::default());
        let latency: Family<_, _> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_125, 2.0, 17)));
        let mut registry = Registry::with_prefix("policyc");
        registry.register("calls", "Calls that ended, by method and status code", calls.clone());
        registry.register("calls_in_flight", "Calls and streams that are open", in_flight.clone());
        registry.register_with_unit("call_duration", "Time of unary calls", Unit::Seconds, latency.clone());
        Self { registry, calls, in_flight, latency }
    }
}

impl Metrics {
    pub fn new(service: Service) -> Self {
        let mut metrics = Self::default();
        metrics.registry.register_collector(Box::new(State(service)));
        metrics
    }

    pub fn call_began(&self, method: &'static str) {
        self.in_flight.get_or_create(&[("method", method)]).inc();
    }

    /// A stream has no latency: it lasts as long as its client likes.
    pub fn call_ended(&self, method: &'static str, code: Code, latency: Option<Duration>) {
        self.in_flight.get_or_create(&[("method", method)]).dec();
        self.calls.get_or_create(&[("method", method), ("code", CODE_NAMES[code as usize])]).inc();
        if let Some(latency) = latency {
            self.latency.get_or_create(&[("method", method)]).observe(latency.as_secs_f64());
        }
    }
}

/// What the service counts for itself.
struct State(Service);

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}

impl Collector for State {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Self(service) = self;
        let mut report = |name, help, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        let cache = service.compiler.cache_stats();
        report(
            "cache_hits",
            "Policies that were found compiled in the cache.",
            &ConstCounter::new(cache.hits),
        )?;
        report("cache_misses", "Policies that had to be compiled.", &ConstCounter::new(cache.misses))?;
        report("cache_bytes", "The size of that cache.", &ConstGauge::new(cache.bytes as u64))?;
        if let Some(age) = service.catalogs.age() {
            let help = "Time since the cluster last confirmed its kinds.";
            report("discovery_age_seconds", help, &ConstGauge::new(age.as_secs_f64()))?;
        }
        if let Some(writes) = service.cluster.as_ref().map(Cluster::writes) {
            report("writes", "Writes that the API server accepted.", &ConstCounter::new(writes.accepted))?;
            report("failed_writes", "Writes that it did not.", &ConstCounter::new(writes.failed))?;
        }
        Ok(())
    }
}

/// OpenMetrics text.
impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        prometheus_client::encoding::text::encode(f, &self.registry)
    }
}
