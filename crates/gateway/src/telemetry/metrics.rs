//! Metrics in Prometheus's text format. No label comes from a client, and servers' tools have only so many.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use ravenclaws_protocol::{Effect, lock};

const MAX_TOOLS: usize = 1000;
const OTHER_TOOLS: &str = "(other)";
const BUCKETS: [f64; 10] = [
    0.001,
    0.005,
    0.025,
    0.1,
    0.5,
    1.0,
    5.0,
    30.0,
    120.0,
    f64::INFINITY,
];

#[derive(Default)]
struct Histogram {
    counts: [u64; BUCKETS.len()],
    seconds: f64,
}

#[derive(Default)]
struct Counts {
    /// By server and tool, then by effect.
    calls: BTreeMap<String, BTreeMap<String, [u64; 3]>>,
    tools: usize,
    /// By server: of the calls that failed, and of those that succeeded.
    durations: BTreeMap<String, [Histogram; 2]>,
    refusals: BTreeMap<u16, u64>,
}

#[derive(Default)]
pub struct Metrics(Mutex<Counts>);

fn labels(pairs: &[(&str, &str)]) -> String {
    let escaped = |text: &str| {
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    };
    let all: Vec<_> = pairs
        .iter()
        .map(|(name, value)| format!("{name}=\"{}\"", escaped(value)))
        .collect();
    if all.is_empty() {
        String::new()
    } else {
        format!("{{{}}}", all.join(","))
    }
}

/// A metric with a sample for each set of labels.
pub fn family<'a, V: Display>(
    name: &str,
    kind: &str,
    help: &str,
    samples: impl IntoIterator<Item = (Vec<(&'a str, &'a str)>, V)>,
) -> String {
    let lines = samples
        .into_iter()
        .map(|(pairs, value)| format!("ravenclaws_{name}{} {value}\n", labels(&pairs)));
    format!(
        "# HELP ravenclaws_{name} {help}\n# TYPE ravenclaws_{name} {kind}\n{}",
        lines.collect::<String>()
    )
}

/// Allocates only for a new key.
fn entry<'a, V: Default>(map: &'a mut BTreeMap<String, V>, key: &str) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert(key.into(), V::default());
    }
    map.get_mut(key).expect("it was just put there")
}

impl Metrics {
    pub fn decided(&self, server: &str, tool: &str, effect: Effect) {
        let Counts { calls, tools, .. } = &mut *lock(&self.0);
        let by_tool = entry(calls, server);
        let tool = if by_tool.contains_key(tool) || *tools < MAX_TOOLS {
            tool
        } else {
            OTHER_TOOLS
        };
        *tools += usize::from(!by_tool.contains_key(tool));
        entry(by_tool, tool)[effect as usize] += 1;
    }

    pub fn ended(&self, server: &str, succeeded: bool, took: Duration) {
        let mut counts = lock(&self.0);
        let Histogram { counts, seconds } =
            &mut entry(&mut counts.durations, server)[usize::from(succeeded)];
        counts
            .iter_mut()
            .zip(BUCKETS)
            .filter(|(_, most)| took.as_secs_f64() <= *most)
            .for_each(|(count, _)| *count += 1);
        *seconds += took.as_secs_f64();
    }

    /// A request that was turned away before it became a call.
    pub fn refused(&self, status: u16) {
        *lock(&self.0).refusals.entry(status).or_default() += 1;
    }

    pub fn text(&self) -> String {
        let Counts {
            calls,
            durations,
            refusals,
            ..
        } = &*lock(&self.0);
        let tools = calls.iter().flat_map(|(server, tools)| {
            tools
                .iter()
                .map(move |(tool, counts)| (server, tool, counts))
        });
        let decided = tools.flat_map(|(server, tool, counts)| {
            let of_effect = move |(effect, count)| {
                (
                    vec![
                        ("server", &**server),
                        ("tool", &**tool),
                        ("decision", effect),
                    ],
                    count,
                )
            };
            ["allow", "ask", "deny"]
                .into_iter()
                .zip(counts)
                .filter(|(_, count)| **count > 0)
                .map(of_effect)
        });
        let statuses: Vec<_> = refusals
            .iter()
            .map(|(status, count)| (status.to_string(), count))
            .collect();
        let refused = statuses
            .iter()
            .map(|(status, count)| (vec![("status", &**status)], count));
        let mut text = family(
            "calls_total",
            "counter",
            "Calls, by their decision.",
            decided,
        ) + &family(
            "http_refusals_total",
            "counter",
            "Requests that were refused for their credentials or origin.",
            refused,
        ) + &family::<u64>(
            "call_duration_seconds",
            "histogram",
            "How long allowed calls ran.",
            [],
        );
        for (server, outcome, Histogram { counts, seconds }) in durations
            .iter()
            .flat_map(|(server, [error, ok])| [(server, "error", error), (server, "ok", ok)])
        {
            let own = [("server", &**server), ("outcome", outcome)];
            let line = |end: &str, pairs: &[(&str, &str)], value: &dyn Display| {
                format!(
                    "ravenclaws_call_duration_seconds_{end}{} {value}\n",
                    labels(pairs)
                )
            };
            for (most, count) in BUCKETS.iter().zip(counts) {
                text += &line(
                    "bucket",
                    &[
                        own[0],
                        own[1],
                        ("le", &most.to_string().replace("inf", "+Inf")),
                    ],
                    count,
                );
            }
            text.extend([
                line("sum", &own, seconds),
                line("count", &own, &counts[BUCKETS.len() - 1]),
            ]);
        }
        text
    }
}
