//! Counts for Prometheus, and traces and records for an OpenTelemetry collector. Nothing leaves unless it is configured.

mod export;
mod metrics;
mod otlp;

pub use export::Exporter;
pub use metrics::{Metrics, family};
