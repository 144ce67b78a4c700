//! A chained call is in two logs, or twice in one: the outer instance's `result` says where the inner one recorded it.
//! This checks that the record there is the same call. Both logs must have been verified.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use ravenclaws_policy::pattern::wildcard;
use ravenclaws_policy::redact::MARK;
use ravenclaws_protocol::sha256_hex;
use serde_json::Value;

use super::chain::Head;
use super::files::Source;
use super::log::Position;
use super::read::Record;

/// So much of calls is held while their results are awaited, and as much again until they are looked up in the inner logs.
const HELD_BYTES: usize = 8 << 20;

/// Whether `exposed` is what `own`, a tool of `server`, can be called in front of it.
fn is_renamed(exposed: &str, server: &str, own: &str) -> bool {
    let plain: String = own
        .chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        })
        .collect();
    let digits = &sha256_hex(format!("{server}/{own}"))[..8];
    !own.is_empty()
        && [own, &plain, &format!("_{digits}")]
            .iter()
            .any(|end| exposed.ends_with(end))
}

/// Equal, but for what one instance knew as a secret and the other did not.
fn is_alike(a: &Value, b: &Value) -> bool {
    let covers = |redacted: &str, other| {
        redacted.contains(MARK) && wildcard(&redacted.replace(MARK, "*"), other)
    };
    match (a, b) {
        (Value::String(a), Value::String(b)) => a == b || covers(a, b) || covers(b, a),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_alike(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(name, a)| b.get(name).is_some_and(|b| is_alike(a, b)))
        }
        _ => a == b,
    }
}

/// The start of a call's arguments up to any redaction, and their size if it is known.
fn outline(call: &Record) -> (String, Option<u64>) {
    let (arguments, raw) = (
        call.value("arguments"),
        call.raw("arguments").unwrap_or_default(),
    );
    let (start, bytes) = match call.get("abridged") {
        Some(true) => (
            arguments["preview"].as_str().unwrap_or_default(),
            arguments["bytes"].as_u64(),
        ),
        _ => (raw, Some(raw.len() as u64).filter(|_| !raw.contains(MARK))),
    };
    // An escape may have been respelt by a redaction later in its string.
    (
        start.split(['[', '\\']).next().unwrap_or_default().into(),
        bytes,
    )
}

fn has_same_arguments(outer: &Record, inner: &Record) -> bool {
    if outer.raw("abridged").or(inner.raw("abridged")).is_none() {
        let parsed = outer.get("arguments").zip(inner.get("arguments"));
        return outer.raw("arguments") == inner.raw("arguments")
            || parsed.is_some_and(|(a, b)| is_alike(&a, &b));
    }
    let ((a, a_bytes), (b, b_bytes)) = (outline(outer), outline(inner));
    (a.starts_with(&b) || b.starts_with(&a)) && a_bytes.zip(b_bytes).is_none_or(|(a, b)| a == b)
}

/// How the inner record fails to be the outer call, if it does.
pub fn difference(outer: &Record, inner: &Record) -> Option<String> {
    let why = if inner.kind != "call" {
        "is no call"
    } else if outer.raw("method") != inner.raw("method") {
        "has another method"
    } else if outer.raw("method").is_some() {
        // Names and URIs in other methods' parameters are rewritten on the way.
        return None;
    } else if !is_renamed(
        &outer.text("tool"),
        &outer.text("server"),
        &inner.text("tool"),
    ) {
        "calls another tool"
    } else if !has_same_arguments(outer, inner) {
        "has other arguments"
    } else {
        return None;
    };
    Some(format!(
        "call {} went on as record {} of the inner log, which {why}",
        outer.seq, inner.seq
    ))
}

#[derive(Debug, Default)]
pub struct Links {
    /// Chained calls that are the same in both logs.
    pub matched: u64,
    /// Those whose inner record is pruned, or in a log that was not given; and those logs' origins.
    pub unchecked: u64,
    pub lacking: BTreeSet<String>,
    /// How the first that differs does.
    pub broken: Option<String>,
}

/// Outer calls, by the origin and `seq` of their inner records.
type Batch = BTreeMap<String, BTreeMap<u64, Record>>;

/// Checks every chained call of `outer`. `inner_log` finds and verifies the log of an origin, and says where it starts.
pub fn check<E: From<io::Error>>(
    outer: &Source,
    mut inner_log: impl FnMut(&str) -> Result<Option<(Source, u64)>, E>,
) -> Result<Links, E> {
    let (mut links, mut lines) = (Links::default(), outer.lines()?);
    let (mut running, mut running_bytes) = (BTreeMap::<u64, Vec<u8>>::new(), 0);
    let (mut batch, mut batch_bytes, mut first) = (Batch::new(), 0, None);
    while links.broken.is_none() && lines.advance()? {
        let Some(head) = Head::of(&lines.line) else {
            continue;
        };
        let first = *first.get_or_insert(head.seq);
        if head.kind == "call" {
            running_bytes += lines.line.len();
            running.insert(head.seq, lines.line.clone());
        }
        while running_bytes > HELD_BYTES {
            running_bytes -= running
                .pop_first()
                .map_or(running_bytes, |(_, line)| line.len());
        }
        let Some(result) = (head.kind == "result")
            .then(|| Record::parse(&lines.line))
            .flatten()
        else {
            continue;
        };
        let Some(seq) = result.subject().filter(|seq| *seq >= first) else {
            continue;
        };
        let held = running
            .remove(&seq)
            .inspect(|line| running_bytes -= line.len());
        let Some(Position { origin, seq: inner }) = result.get("inner") else {
            continue;
        };
        let call = held
            .and_then(|line| Record::parse(&line))
            .map_or_else(|| Record::at(outer, seq), Ok)?;
        batch_bytes += call.line.len();
        if let Some(other) = batch.entry(origin).or_default().insert(inner, call) {
            links.broken = Some(format!(
                "calls {} and {seq} both went on as record {inner} of the inner log",
                other.seq
            ));
        }
        if batch_bytes > HELD_BYTES {
            links.look_up(std::mem::take(&mut batch), &mut inner_log)?;
            batch_bytes = 0;
        }
    }
    links.look_up(batch, &mut inner_log)?;
    Ok(links)
}

impl Links {
    fn look_up<E: From<io::Error>>(
        &mut self,
        batch: Batch,
        inner_log: &mut impl FnMut(&str) -> Result<Option<(Source, u64)>, E>,
    ) -> Result<(), E> {
        for (origin, mut calls) in batch {
            let log = inner_log(&origin)?;
            let mut findable = calls.split_off(&log.as_ref().map_or(u64::MAX, |(_, first)| *first));
            self.unchecked += calls.len() as u64;
            self.lacking.extend(calls.first_key_value().map(|_| origin));
            let Some(((source, _), (from, _))) = log.zip(findable.first_key_value()) else {
                continue;
            };
            let mut lines = source.lines_near(*from)?;
            while !findable.is_empty() && lines.advance()? {
                let Some(call) = Head::of(&lines.line).and_then(|head| findable.remove(&head.seq))
                else {
                    continue;
                };
                match Record::parse(&lines.line)
                    .map_or(Some("its inner record is not text".into()), |inner| {
                        difference(&call, &inner)
                    }) {
                    Some(why) => drop(self.broken.get_or_insert(why)),
                    None => self.matched += 1,
                }
            }
            if let Some((inner, call)) = findable.first_key_value() {
                let why = format!(
                    "call {} went on as record {inner} of the inner log, which ends before that",
                    call.seq
                );
                self.broken.get_or_insert(why);
            }
        }
        Ok(())
    }
}
