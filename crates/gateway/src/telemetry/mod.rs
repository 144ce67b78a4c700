//! Metrics for Prometheus, and traces and records for an OpenTelemetry collector. Nothing is sent
//! anywhere unless the config names a collector.

mod export;
mod metrics;
mod otlp;

pub use export::Exporter;
pub use metrics::{InstanceGauges, METRICS_CONTENT_TYPE, Metrics, ServerHealth};
