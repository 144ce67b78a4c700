//! Encodes the log's lines as OTLP's JSON.
//!
//! Spans are made from the log's records, so they hold nothing that the log has not redacted.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use ravenclaws_audit::read::LogLine;
use ravenclaws_audit::record::{CallRecord, Record, RecordKind, RecordedOutcome};
use ravenclaws_protocol::{Effect, TraceContext, VERSION};
use serde::Serialize;
use serde_json::{Value, json};

/// How many spans may wait for their call's result. Past this, the oldest is dropped.
const MAX_OPEN_SPANS: usize = 10_000;

// Values of OTLP's enums.
const SPAN_KIND_SERVER: u8 = 2;
const STATUS_CODE_ERROR: u8 = 2;
const SEVERITY_INFO: u8 = 9;
const SEVERITY_WARN: u8 = 13;

/// One request to a collector.
pub(super) struct ExportRequest {
    /// `traces` or `logs`, which is the last part of the request's path.
    pub signal: &'static str,
    pub body: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Span {
    trace_id: String,
    span_id: String,
    parent_span_id: String,
    name: String,
    kind: u8,
    start_time_unix_nano: String,
    end_time_unix_nano: String,
    attributes: Vec<Attribute>,
    status: SpanStatus,
}

/// The default is OTLP's "unset", which a span that succeeded has.
#[derive(Default, Serialize)]
struct SpanStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'static str>,
}

impl SpanStatus {
    fn error(message: &'static str) -> Self {
        Self {
            code: Some(STATUS_CODE_ERROR),
            message: Some(message),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OtlpLogRecord {
    time_unix_nano: String,
    severity_number: u8,
    event_name: String,
    body: StringValue,
    /// This and `span_id` are empty unless the line is a call with a trace.
    trace_id: String,
    span_id: String,
}

#[derive(Serialize)]
struct Attribute {
    key: &'static str,
    value: StringValue,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StringValue {
    string_value: String,
}

/// Turns lines of the log into requests. It must be given the lines in order, because the span of
/// an allowed call begins with one line and ends with a later one.
pub(super) struct OtlpEncoder {
    /// Describes this instance.
    resource: Value,
    sends_records: bool,
    /// The spans of the calls that have no result yet, by the `seq` of the call.
    open_spans: BTreeMap<u64, Span>,
}

impl OtlpEncoder {
    pub fn new(service_name: &str, instance_id: &str, sends_records: bool) -> Self {
        let host_name = nix::unistd::gethostname().unwrap_or_default();
        let attributes = attributes(&[
            ("service.name", service_name),
            ("service.version", VERSION),
            ("service.instance.id", instance_id),
            ("host.name", &host_name.to_string_lossy()),
        ]);
        Self {
            resource: json!({"attributes": attributes}),
            sends_records,
            open_spans: BTreeMap::new(),
        }
    }

    /// The requests for `lines`: at most one for traces, and one for logs.
    pub fn encode(&mut self, lines: &[u8]) -> Vec<ExportRequest> {
        let mut spans = Vec::new();
        let mut log_records = Vec::new();
        for line in lines.split(|byte| *byte == b'\n') {
            let Some(line) = LogLine::parse(line) else {
                continue;
            };

            // Only these kinds make spans, so no other payload needs to be parsed.
            let record = match line.kind() {
                RecordKind::Call | RecordKind::Result => line.record(),
                _ => Record::Unknown,
            };
            let (ended_span, trace) = match record {
                Record::Call(call) => (self.begin_span(&line, &call), call.trace),
                Record::Result(result) => (self.end_span(&line, result.outcome), None),
                _ => (None, None),
            };

            if let Some(span) = ended_span {
                spans.push(span);
            }
            if self.sends_records {
                log_records.push(log_record(line, trace));
            }
        }

        let mut requests = Vec::new();
        if !spans.is_empty() {
            requests.push(self.traces_request(&spans));
        }
        if !log_records.is_empty() {
            requests.push(self.logs_request(&log_records));
        }
        requests
    }

    /// Begins the span of a call whose trace is sampled. A call that is not allowed has no result,
    /// so its span is returned at once.
    fn begin_span(&mut self, line: &LogLine, call: &CallRecord) -> Option<Span> {
        let trace = call.trace.as_ref()?;
        if !trace.is_sampled {
            return None;
        }
        let effect = call.decision.as_ref()?.effect;

        let span = call_span(line, call, trace, effect);
        if effect != Effect::Allow {
            return Some(span);
        }

        self.open_spans.insert(line.seq, span);
        if self.open_spans.len() > MAX_OPEN_SPANS {
            self.open_spans.pop_first();
        }
        None
    }

    /// Ends the span of the call whose result is `line`, if that call has one.
    fn end_span(&mut self, line: &LogLine, outcome: RecordedOutcome) -> Option<Span> {
        let mut span = self.open_spans.remove(&line.subject()?)?;
        span.end_time_unix_nano = unix_nanoseconds(line);
        if outcome != RecordedOutcome::Ok {
            span.status = SpanStatus::error(outcome.name());
        }
        Some(span)
    }

    fn traces_request(&self, spans: &[Span]) -> ExportRequest {
        let body = json!({
            "resourceSpans": [{
                "resource": self.resource,
                "scopeSpans": [{"scope": scope(), "spans": spans}],
            }],
        });
        ExportRequest {
            signal: "traces",
            body: body.to_string(),
        }
    }

    fn logs_request(&self, records: &[OtlpLogRecord]) -> ExportRequest {
        let body = json!({
            "resourceLogs": [{
                "resource": self.resource,
                "scopeLogs": [{"scope": scope(), "logRecords": records}],
            }],
        });
        ExportRequest {
            signal: "logs",
            body: body.to_string(),
        }
    }
}

/// The instrumentation scope of all spans and records.
fn scope() -> Value {
    json!({"name": "ravenclaws"})
}

/// A span that begins and ends at the time of the call's record.
fn call_span(line: &LogLine, call: &CallRecord, trace: &TraceContext, effect: Effect) -> Span {
    let name = match &call.method {
        Some(method) => method.clone(),
        None => format!("tools/call {}", call.tool),
    };
    let method = call.method.as_deref().unwrap_or("tools/call");
    let attributes = attributes(&[
        ("mcp.method.name", method),
        ("gen_ai.tool.name", &call.tool),
        ("enduser.id", &call.principal),
        ("ravenclaws.server", call.server.as_deref().unwrap_or("")),
        ("ravenclaws.decision", &effect.to_string()),
        ("ravenclaws.rule", &line.rule_name().unwrap_or_default()),
        ("ravenclaws.seq", &line.seq.to_string()),
    ]);
    let status = match effect {
        Effect::Deny => SpanStatus::error("denied"),
        Effect::Allow | Effect::Ask => SpanStatus::default(),
    };
    let time = unix_nanoseconds(line);

    Span {
        trace_id: trace.id.clone(),
        span_id: trace.span.clone(),
        parent_span_id: trace.parent.clone().unwrap_or_default(),
        name,
        kind: SPAN_KIND_SERVER,
        start_time_unix_nano: time.clone(),
        end_time_unix_nano: time,
        attributes,
        status,
    }
}

/// A record whose body is the line, exactly as it was written.
fn log_record(line: LogLine, trace: Option<TraceContext>) -> OtlpLogRecord {
    let severity_number = match line.effect() {
        Some(Effect::Deny) => SEVERITY_WARN,
        _ => SEVERITY_INFO,
    };
    let (trace_id, span_id) = match trace {
        Some(trace) => (trace.id, trace.span),
        None => (String::new(), String::new()),
    };

    OtlpLogRecord {
        time_unix_nano: unix_nanoseconds(&line),
        severity_number,
        event_name: format!("ravenclaws.{}", line.kind_name()),
        body: StringValue {
            string_value: line.line,
        },
        trace_id,
        span_id,
    }
}

/// An attribute for each key whose value is not empty.
fn attributes(pairs: &[(&'static str, &str)]) -> Vec<Attribute> {
    let mut attributes = Vec::new();
    for &(key, text) in pairs {
        if !text.is_empty() {
            let value = StringValue {
                string_value: text.into(),
            };
            attributes.push(Attribute { key, value });
        }
    }
    attributes
}

/// The time of a line. A line that has none, such as a checkpoint, gets the present time.
fn unix_nanoseconds(line: &LogLine) -> String {
    let time = line.timestamp().unwrap_or_else(SystemTime::now);
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_nanos().to_string()
}
