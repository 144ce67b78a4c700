//! Checks that a chained call is the same call in both instances that recorded it.
//!
//! A chained call is in two logs, or twice in one: the outer instance's `result` says where the
//! inner one recorded it. Both logs must have been verified. Members are compared as they were
//! written, so a record cannot escape the comparison by not fitting its type.

use std::collections::{BTreeMap, BTreeSet};
use std::{io, mem};

use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_policy::redact::REDACTION_MARK;
use ravenclaws_protocol::sha256_hex;
use serde_json::Value;

use crate::chain::LineHead;
use crate::files::LogFiles;
use crate::read::LogLine;
use crate::record::{RecordKind, RecordPosition};

/// So much of calls is held while their results are awaited, and as much again until they are
/// looked up in the inner logs.
const MAX_HELD_BYTES: usize = 8 << 20;
/// How many hex digits of a hash end an exposed name that could not keep the tool's own.
const NAME_HASH_DIGITS: usize = 8;

/// What the comparison of a log's chained calls found.
#[derive(Debug, Default)]
pub struct ChainedReport {
    /// How many chained calls are the same in both logs.
    pub matched: u64,
    /// How many have an inner record that is pruned, or in a log that was not given.
    pub unchecked: u64,
    /// The origins of the logs that hold those records.
    pub unchecked_origins: BTreeSet<String>,
    /// How the first call that differs does so.
    pub mismatch: Option<String>,
}

/// Outer calls, by the `seq` of their inner records.
type CallsByInnerSeq = BTreeMap<u64, LogLine>;

/// The lines of the latest calls that have no result yet, which saves reading them again.
#[derive(Default)]
struct RunningCalls {
    lines: BTreeMap<u64, Vec<u8>>,
    bytes: usize,
}

impl RunningCalls {
    fn insert(&mut self, seq: u64, line: &[u8]) {
        self.bytes += line.len();
        self.lines.insert(seq, line.to_vec());
        while self.bytes > MAX_HELD_BYTES {
            match self.lines.pop_first() {
                Some((_, oldest)) => self.bytes -= oldest.len(),
                None => self.bytes = 0,
            }
        }
    }

    fn remove(&mut self, seq: u64) -> Option<Vec<u8>> {
        let line = self.lines.remove(&seq)?;
        self.bytes -= line.len();
        Some(line)
    }
}

/// Checks every chained call of `outer`. `inner_log` finds and verifies the log of an origin, and
/// gives it with the `seq` of its first line.
pub fn check<E: From<io::Error>>(
    outer: &LogFiles,
    mut inner_log: impl FnMut(&str) -> Result<Option<(LogFiles, u64)>, E>,
) -> Result<ChainedReport, E> {
    let mut report = ChainedReport::default();
    let mut running = RunningCalls::default();
    let mut batch: BTreeMap<String, CallsByInnerSeq> = BTreeMap::new();
    let mut batch_bytes = 0;
    let mut first_seq = None;

    let mut lines = outer.lines()?;
    while report.mismatch.is_none() && lines.advance()? {
        let Some(head) = LineHead::parse(&lines.line) else {
            continue;
        };
        let first_seq = *first_seq.get_or_insert(head.seq);
        if head.kind == RecordKind::Call {
            running.insert(head.seq, &lines.line);
        }
        if head.kind != RecordKind::Result {
            continue;
        }

        let Some(result) = LogLine::parse(&lines.line) else {
            continue;
        };
        let Some(seq) = result.subject().filter(|&seq| seq >= first_seq) else {
            continue;
        };
        let held = running.remove(seq);
        let Some(RecordPosition { origin, seq: inner }) = result.member("inner") else {
            continue;
        };
        let call = match held.and_then(|line| LogLine::parse(&line)) {
            Some(call) => call,
            None => LogLine::at(outer, seq)?,
        };

        batch_bytes += call.line.len();
        if let Some(other) = batch.entry(origin).or_default().insert(inner, call) {
            report.mismatch = Some(format!(
                "calls {} and {seq} both went on as record {inner} of the inner log",
                other.seq
            ));
        }
        if batch_bytes > MAX_HELD_BYTES {
            report.look_up(mem::take(&mut batch), &mut inner_log)?;
            batch_bytes = 0;
        }
    }

    report.look_up(batch, &mut inner_log)?;
    Ok(report)
}

impl ChainedReport {
    /// Compares the calls of each origin in `batch` with their inner records.
    fn look_up<E: From<io::Error>>(
        &mut self,
        batch: BTreeMap<String, CallsByInnerSeq>,
        inner_log: &mut impl FnMut(&str) -> Result<Option<(LogFiles, u64)>, E>,
    ) -> Result<(), E> {
        for (origin, mut calls) in batch {
            let log = inner_log(&origin)?;
            let first_findable = log.as_ref().map_or(u64::MAX, |(_, first_seq)| *first_seq);
            let findable = calls.split_off(&first_findable);

            if !calls.is_empty() {
                self.unchecked += calls.len() as u64;
                self.unchecked_origins.insert(origin);
            }
            if let Some((files, _)) = log {
                self.compare(&files, findable)?;
            }
        }
        Ok(())
    }

    fn compare(&mut self, inner_log: &LogFiles, mut calls: CallsByInnerSeq) -> io::Result<()> {
        let Some(&first_wanted) = calls.keys().next() else {
            return Ok(());
        };

        let mut lines = inner_log.lines_near(first_wanted)?;
        while !calls.is_empty() && lines.advance()? {
            let Some(call) = LineHead::parse(&lines.line).and_then(|head| calls.remove(&head.seq))
            else {
                continue;
            };
            let mismatch = match LogLine::parse(&lines.line) {
                Some(inner) => describe_mismatch(&call, &inner),
                None => Some("its inner record is not text".into()),
            };
            match mismatch {
                Some(reason) => self.note_mismatch(reason),
                None => self.matched += 1,
            }
        }

        if let Some((inner, call)) = calls.first_key_value() {
            self.note_mismatch(format!(
                "call {} went on as record {inner} of the inner log, which ends before that",
                call.seq
            ));
        }
        Ok(())
    }

    fn note_mismatch(&mut self, reason: String) {
        if self.mismatch.is_none() {
            self.mismatch = Some(reason);
        }
    }
}

/// How the inner record fails to be the outer call, if it does.
pub fn describe_mismatch(outer: &LogLine, inner: &LogLine) -> Option<String> {
    let reason = mismatch_reason(outer, inner)?;
    Some(format!(
        "call {} went on as record {} of the inner log, which {reason}",
        outer.seq, inner.seq
    ))
}

fn mismatch_reason(outer: &LogLine, inner: &LogLine) -> Option<&'static str> {
    if inner.kind() != RecordKind::Call {
        return Some("is no call");
    }

    let method = outer.member_json("method");
    if method != inner.member_json("method") {
        return Some("has another method");
    }
    if method.is_some() {
        // Names and URIs in other methods' parameters are rewritten on the way.
        return None;
    }

    let exposed = outer.member_text("tool");
    let server = outer.member_text("server");
    if !is_exposed_name_of(&exposed, &server, &inner.member_text("tool")) {
        return Some("calls another tool");
    }
    if !has_same_arguments(outer, inner) {
        return Some("has other arguments");
    }
    None
}

/// Whether an instance in front of `server` can offer that server's `tool` as `exposed`.
fn is_exposed_name_of(exposed: &str, server: &str, tool: &str) -> bool {
    if tool.is_empty() {
        return false;
    }
    let sanitised = tool.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let hash = sha256_hex(format!("{server}/{tool}"));
    let hashed = format!("_{}", &hash[..NAME_HASH_DIGITS]);
    exposed.ends_with(tool) || exposed.ends_with(&sanitised) || exposed.ends_with(&hashed)
}

fn has_same_arguments(outer: &LogLine, inner: &LogLine) -> bool {
    if outer.member_json("abridged").is_some() || inner.member_json("abridged").is_some() {
        return ArgumentsOutline::of(outer).agrees_with(&ArgumentsOutline::of(inner));
    }
    if outer.member_json("arguments") == inner.member_json("arguments") {
        return true;
    }
    match (outer.member("arguments"), inner.member("arguments")) {
        (Some(outer), Some(inner)) => is_equal_but_for_redaction(&outer, &inner),
        _ => false,
    }
}

/// One instance may have known something as a secret that the other did not.
fn is_equal_but_for_redaction(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::String(a), Value::String(b)) => {
            a == b || is_redaction_of(a, b) || is_redaction_of(b, a)
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len()
                && a.iter()
                    .zip(b)
                    .all(|(a, b)| is_equal_but_for_redaction(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter().all(|(name, a)| {
                    b.get(name)
                        .is_some_and(|b| is_equal_but_for_redaction(a, b))
                })
        }
        _ => a == b,
    }
}

fn is_redaction_of(redacted: &str, original: &str) -> bool {
    redacted.contains(REDACTION_MARK)
        && wildcard_matches(&redacted.replace(REDACTION_MARK, "*"), original)
}

/// What can be compared of a call's arguments when those of either call are abridged.
struct ArgumentsOutline {
    /// The start of the JSON, up to any redaction.
    start: String,
    /// The original size, if it is known.
    bytes: Option<u64>,
}

impl ArgumentsOutline {
    fn of(call: &LogLine) -> Self {
        if call.member("abridged") == Some(true) {
            let abridged = call.member_value("arguments");
            let preview = abridged["preview"].as_str().unwrap_or_default();
            return Self::new(preview, abridged["bytes"].as_u64());
        }

        let json = call.member_json("arguments").unwrap_or_default();
        let bytes = if json.contains(REDACTION_MARK) {
            None
        } else {
            Some(json.len() as u64)
        };
        Self::new(json, bytes)
    }

    fn new(json: &str, bytes: Option<u64>) -> Self {
        // A redaction starts with a bracket, and may have respelt an escape earlier in its string.
        let start = json.split(['[', '\\']).next().unwrap_or_default();
        Self {
            start: start.into(),
            bytes,
        }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        if let (Some(ours), Some(theirs)) = (self.bytes, other.bytes)
            && ours != theirs
        {
            return false;
        }
        self.start.starts_with(&other.start) || other.start.starts_with(&self.start)
    }
}
