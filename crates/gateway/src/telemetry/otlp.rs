//! The log's lines as OTLP's JSON. Spans are made from records, so they hold nothing that the log has not redacted.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use ravenclaws_audit::read::LogLine;
use ravenclaws_protocol::{TraceContext, VERSION};
use serde_json::{Value, json};

/// Calls that wait for their result. Past this, the oldest gets no span.
const MAX_OPEN: usize = 10_000;
const SERVER_SPAN: u8 = 2;
const ERROR_STATUS: u8 = 2;
const INFO: u8 = 9;
const WARN: u8 = 13;

pub struct Encoder {
    resource: Value,
    sends_records: bool,
    /// By the call's record.
    open: BTreeMap<u64, Value>,
}

fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> Vec<Value> {
    let set = pairs.into_iter().filter(|(_, text)| !text.is_empty());
    set.map(|(key, text)| json!({"key": key, "value": {"stringValue": text}}))
        .collect()
}

fn nanoseconds(record: &LogLine) -> String {
    let time = humantime::parse_rfc3339(&record.text("time"))
        .unwrap_or_else(|_| std::time::SystemTime::now());
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos()
        .to_string()
}

fn span_of(
    call: &LogLine,
    TraceContext {
        id, span, parent, ..
    }: &TraceContext,
) -> Value {
    let (method, decision) = (call.get::<String>("method"), call.value("decision"));
    let name = method
        .clone()
        .unwrap_or_else(|| format!("tools/call {}", call.text("tool")));
    let said = |key: &str| decision[key].as_str().unwrap_or_default().to_owned();
    let known = [
        ("mcp.method.name", method.unwrap_or("tools/call".into())),
        ("gen_ai.tool.name", call.text("tool")),
        ("enduser.id", call.text("principal")),
        ("ravenclaws.server", call.text("server")),
        ("ravenclaws.decision", said("effect")),
        ("ravenclaws.rule", said("rule")),
        ("ravenclaws.seq", call.seq.to_string()),
    ];
    let (start, status) = (
        nanoseconds(call),
        if said("effect") == "deny" {
            json!({"code": ERROR_STATUS, "message": "denied"})
        } else {
            json!({})
        },
    );
    json!({
        "traceId": id, "spanId": span, "parentSpanId": parent.as_deref().unwrap_or_default(), "name": name, "kind": SERVER_SPAN,
        "startTimeUnixNano": start, "endTimeUnixNano": start, "attributes": attributes(known), "status": status,
    })
}

impl Encoder {
    pub fn new(service: &str, instance: &str, sends_records: bool) -> Self {
        let host = nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let about = [
            ("service.name", service.into()),
            ("service.version", VERSION.into()),
            ("service.instance.id", instance.into()),
            ("host.name", host),
        ];
        Self {
            resource: json!({"attributes": attributes(about)}),
            sends_records,
            open: BTreeMap::new(),
        }
    }

    /// The span that this record ends, if it ends one.
    fn span(&mut self, record: &LogLine, trace: Option<&TraceContext>) -> Option<Value> {
        if record.kind == "result" {
            let (mut span, outcome) = (
                self.open.remove(&record.subject()?)?,
                record.text("outcome"),
            );
            span["endTimeUnixNano"] = nanoseconds(record).into();
            span["status"] = if outcome == "ok" {
                json!({})
            } else {
                json!({"code": ERROR_STATUS, "message": outcome})
            };
            return Some(span);
        }
        let span = span_of(record, trace.filter(|trace| trace.is_sampled)?);
        if record.effect()? != "allow" {
            return Some(span);
        }
        self.open.insert(record.seq, span);
        (self.open.len() > MAX_OPEN).then(|| self.open.pop_first());
        None
    }

    /// The bodies for these lines, each with its path.
    pub fn encode(&mut self, lines: &[u8]) -> Vec<(&'static str, String)> {
        let (mut spans, mut logs) = (Vec::new(), Vec::new());
        for record in lines
            .split(|byte| *byte == b'\n')
            .filter_map(LogLine::parse)
        {
            let trace = record.get::<TraceContext>("trace");
            spans.extend(self.span(&record, trace.as_ref()));
            let severity = if record.effect().is_some_and(|effect| effect == "deny") {
                WARN
            } else {
                INFO
            };
            let (trace, span) = trace
                .map(|trace| (trace.id, trace.span))
                .unwrap_or_default();
            logs.extend(self.sends_records.then(|| {
                json!({
                    "timeUnixNano": nanoseconds(&record), "severityNumber": severity, "eventName": format!("ravenclaws.{}", record.kind),
                    "body": {"stringValue": record.line}, "traceId": trace, "spanId": span,
                })
            }));
        }
        let kinds = [
            ("traces", ["resourceSpans", "scopeSpans", "spans"], spans),
            ("logs", ["resourceLogs", "scopeLogs", "logRecords"], logs),
        ];
        let body = |(path, [outer, scoped, inner], items): (_, [&str; 3], Vec<Value>)| {
            (path, json!({outer: [{"resource": self.resource, scoped: [{"scope": {"name": "ravenclaws"}, inner: items}]}]}).to_string())
        };
        kinds
            .into_iter()
            .filter(|(.., items)| !items.is_empty())
            .map(body)
            .collect()
    }
}
