//! What `/metrics` shows, in Prometheus's text format.
//!
//! No label comes from a client. Servers choose the names of their tools, so the number of those
//! labels is limited, and the encoder escapes their values.
//!
//! The counts are kept in maps that a borrowed name can look up, and not in the library's
//! `Family`, whose owned labels would cost each call an allocation.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use ravenclaws_protocol::{Effect, lock};

/// The content type of what [`Metrics::encode`] returns.
pub const METRICS_CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

const NAME_PREFIX: &str = "ravenclaws";
/// This many tools, of all servers together, get a label of their own.
const MAX_TOOLS: usize = 1000;
/// The label that the remaining tools of a server share.
const OTHER_TOOLS: &str = "(other)";
/// The upper bounds of the duration's buckets, in seconds. The library adds `+Inf`.
const DURATION_BUCKETS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0];

/// Counts the calls and the refused requests of one instance.
#[derive(Default)]
pub struct Metrics {
    counts: Arc<Mutex<CallCounts>>,
}

impl Metrics {
    /// Counts a decision on a call. `server` is empty for a built-in tool.
    pub fn decided(&self, server: &str, tool: &str, effect: Effect) {
        let counts = &mut *lock(&self.counts);
        let tools = get_or_default(&mut counts.decisions, server);

        let has_own_label = tools.contains_key(tool) || counts.tool_labels < MAX_TOOLS;
        let label = if has_own_label { tool } else { OTHER_TOOLS };
        if !tools.contains_key(label) {
            counts.tool_labels += 1;
        }

        let decisions = get_or_default(tools, label);
        match effect {
            Effect::Allow => decisions.allow += 1,
            Effect::Ask => decisions.ask += 1,
            Effect::Deny => decisions.deny += 1,
        }
    }

    /// Counts the end of an allowed call.
    pub fn ended(&self, server: &str, succeeded: bool, took: Duration) {
        let mut counts = lock(&self.counts);
        let durations = get_or_default(&mut counts.durations, server);
        let histogram = if succeeded {
            &durations.ok
        } else {
            &durations.error
        };
        histogram.observe(took.as_secs_f64());
    }

    /// Counts an HTTP request that was refused with this status before it became a call.
    pub fn refused(&self, status: u16) {
        *lock(&self.counts).refusals.entry(status).or_default() += 1;
    }

    /// The counts so far, followed by `status`.
    pub fn encode(&self, status: InstanceGauges) -> String {
        let mut registry = Registry::with_prefix(NAME_PREFIX);
        registry.register_collector(Box::new(CountsCollector(Arc::clone(&self.counts))));
        registry.register_collector(Box::new(status));

        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}

/// Like `entry(key).or_default()`, but allocates only for a new key.
fn get_or_default<'a, V: Default>(map: &'a mut BTreeMap<String, V>, key: &str) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert(key.into(), V::default());
    }
    map.get_mut(key).expect("the key was just inserted")
}

#[derive(Debug, Default)]
struct CallCounts {
    /// By server, and then by tool.
    decisions: BTreeMap<String, BTreeMap<String, DecisionCounts>>,
    /// How many tools `decisions` holds in all.
    tool_labels: usize,
    /// By server.
    durations: BTreeMap<String, CallDurations>,
    /// By HTTP status.
    refusals: BTreeMap<u16, u64>,
}

#[derive(Debug, Default)]
struct DecisionCounts {
    allow: u64,
    ask: u64,
    deny: u64,
}

impl DecisionCounts {
    fn by_label(&self) -> [(&'static str, u64); 3] {
        [
            ("allow", self.allow),
            ("ask", self.ask),
            ("deny", self.deny),
        ]
    }
}

#[derive(Debug)]
struct CallDurations {
    error: Histogram,
    ok: Histogram,
}

impl Default for CallDurations {
    fn default() -> Self {
        Self {
            error: Histogram::new(DURATION_BUCKETS),
            ok: Histogram::new(DURATION_BUCKETS),
        }
    }
}

impl CallCounts {
    fn encode_decisions(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Calls, by their decision.";
        let mut metric = encoder.encode_descriptor("calls", help, None, MetricType::Counter)?;
        for (server, tools) in &self.decisions {
            for (tool, decisions) in tools {
                for (decision, count) in decisions.by_label() {
                    if count == 0 {
                        continue;
                    }
                    let labels = [
                        ("server", server.as_str()),
                        ("tool", tool.as_str()),
                        ("decision", decision),
                    ];
                    ConstCounter::new(count).encode(metric.encode_family(&labels)?)?;
                }
            }
        }
        Ok(())
    }

    fn encode_refusals(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let name = "http_refusals";
        let help = "Requests that were refused for their credentials or origin.";
        let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        for (&status, &count) in &self.refusals {
            let labels = [("status", status)];
            ConstCounter::new(count).encode(metric.encode_family(&labels)?)?;
        }
        Ok(())
    }

    fn encode_durations(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let name = "call_duration_seconds";
        let help = "How long allowed calls ran.";
        let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (server, durations) in &self.durations {
            for (outcome, histogram) in [("error", &durations.error), ("ok", &durations.ok)] {
                let labels = [("server", server.as_str()), ("outcome", outcome)];
                histogram.encode(metric.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

#[derive(Debug)]
struct CountsCollector(Arc<Mutex<CallCounts>>);

impl Collector for CountsCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let counts = lock(&self.0);
        counts.encode_decisions(&mut encoder)?;
        counts.encode_refusals(&mut encoder)?;
        counts.encode_durations(&mut encoder)
    }
}

/// The values that are not counted here, but read from the instance for each scrape.
#[derive(Debug)]
pub struct InstanceGauges {
    pub servers: Vec<ServerHealth>,
    pub running_calls: usize,
    pub sessions: usize,
    pub is_paused: bool,
    pub is_store_reachable: bool,
    /// The lines of the log that were dropped before they could be sent to the collector.
    pub dropped_lines: u64,
}

/// Whether a server is connected.
#[derive(Debug)]
pub struct ServerHealth {
    pub name: String,
    pub is_up: bool,
}

impl InstanceGauges {
    fn encode_servers(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Whether a server is connected.";
        let mut metric = encoder.encode_descriptor("server_up", help, None, MetricType::Gauge)?;
        for server in &self.servers {
            let labels = [("server", server.name.as_str())];
            ConstGauge::new(u64::from(server.is_up)).encode(metric.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

impl Collector for InstanceGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_servers(&mut encoder)?;
        encode_unlabelled(
            &mut encoder,
            "calls_running",
            "Requests that run or wait.",
            ConstGauge::new(self.running_calls),
        )?;
        encode_unlabelled(
            &mut encoder,
            "sessions",
            "Sessions of older clients.",
            ConstGauge::new(self.sessions),
        )?;
        encode_unlabelled(
            &mut encoder,
            "paused",
            "Whether calls are paused.",
            ConstGauge::new(u64::from(self.is_paused)),
        )?;
        encode_unlabelled(
            &mut encoder,
            "store_up",
            "Whether the state can be reached.",
            ConstGauge::new(u64::from(self.is_store_reachable)),
        )?;
        encode_unlabelled(
            &mut encoder,
            "telemetry_dropped",
            "Lines that the collector was too slow for.",
            ConstCounter::new(self.dropped_lines),
        )
    }
}

fn encode_unlabelled(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    metric: impl EncodeMetric,
) -> fmt::Result {
    metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
}
