//! The newest calls in the log, followed as it grows.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_audit::LogFiles;
use ravenclaws_audit::read::words::{outcome, summarize};
use ravenclaws_audit::read::{EntryFilter, LogEntries, LogEntry, LogLine};
use ravenclaws_protocol::lock;
use ravenclaws_protocol::text::truncate;
use serde_json::{Value, json};

const POLL: Duration = Duration::from_millis(200);
const MAX_CALLS: usize = 5000;
const MAX_LAUNCHES: usize = 1000;
const MAX_BYTES: usize = 32 << 20;
/// Of the records that point to one call.
const MAX_RELATED: usize = 50;
const GIST_BYTES: usize = 240;

struct Call {
    /// When it last changed.
    version: u64,
    row: Value,
    line: String,
    /// Its own, or that of its server.
    jail: Value,
    related: Vec<Value>,
}

#[derive(Default)]
struct Tail {
    version: u64,
    /// A page that has an earlier version has calls of a log that is gone.
    began: u64,
    calls: BTreeMap<u64, Call>,
    bytes: usize,
    jails: BTreeMap<u64, Value>,
    error: Option<String>,
}

pub struct Activity {
    pub log: LogFiles,
    tail: Arc<Mutex<Tail>>,
}

impl Tail {
    fn take(
        &mut self,
        LogEntry {
            record,
            project,
            result,
        }: LogEntry,
    ) {
        self.version += 1;
        if record.kind == "launch" {
            self.jails.insert(record.seq, record.value("jail"));
            (self.jails.len() > MAX_LAUNCHES).then(|| self.jails.pop_first());
        } else if record.kind == "call" {
            // Many servers ask for their roots at every start.
            let is_routine = record.text("method") == ravenclaws_policy::ROOTS
                && record.effect().is_some_and(|it| it == "allow");
            (!is_routine).then(|| self.add(record, &project, result.as_ref()));
        } else if let Some(call) = record
            .get("call")
            .and_then(|seq: u64| self.calls.get_mut(&seq))
        {
            if record.kind == "result" {
                (call.row["outcome"], call.version) = (outcome(&record).into(), self.version);
            } else if call.related.len() < MAX_RELATED {
                let said = truncate(&summarize(&record), 4 * GIST_BYTES).to_owned();
                self.bytes += said.len();
                call.related
                    .push(json!({"type": record.kind, "effect": record.effect(), "what": said}));
            }
        }
    }

    fn add(&mut self, record: LogLine, project: &str, result: Option<&LogLine>) {
        let row = json!({
            "seq": record.seq, "time": record.text("time"), "project": project, "tool": record.text("tool"),
            "principal": record.text("principal"), "effect": record.effect(), "rule": record.value("decision")["rule"],
            "what": truncate(&summarize(&record), GIST_BYTES), "outcome": result.map(outcome),
        });
        let own = record.value("jail");
        let jail = own["launch"]
            .as_u64()
            .and_then(|seq| self.jails.get(&seq))
            .cloned()
            .unwrap_or(own);
        self.bytes += record.line.len();
        self.calls.insert(
            record.seq,
            Call {
                version: self.version,
                row,
                line: record.line,
                jail,
                related: Vec::new(),
            },
        );
        while (self.calls.len() > MAX_CALLS || self.bytes > MAX_BYTES)
            && let Some((_, old)) = self.calls.pop_first()
        {
            self.bytes -= old.line.len()
                + old
                    .related
                    .iter()
                    .map(|it| it["what"].as_str().map_or(0, str::len))
                    .sum::<usize>();
        }
    }

    fn begin_again(&mut self) {
        *self = Self {
            version: self.version + 1,
            began: self.version + 1,
            ..Self::default()
        };
    }
}

fn read_on(log: &LogFiles, tail: &Mutex<Tail>) -> std::io::Result<()> {
    let mut entries = LogEntries::new(log, EntryFilter::default())?;
    lock(tail).begin_again();
    loop {
        while let Some(entry) = entries.next()? {
            lock(tail).take(entry);
        }
        std::thread::sleep(POLL);
        if !entries.refresh()? {
            lock(tail).begin_again();
        }
    }
}

impl Activity {
    pub fn follow(log: LogFiles) -> Self {
        let tail = Arc::new(Mutex::new(Tail::default()));
        let (followed, shared) = (log.clone(), tail.clone());
        std::thread::spawn(move || {
            while let Err(error) = read_on(&followed, &shared) {
                lock(&shared).error =
                    (error.kind() != std::io::ErrorKind::NotFound).then(|| error.to_string());
                std::thread::sleep(5 * POLL);
            }
        });
        Self { log, tail }
    }

    pub fn since(&self, version: u64) -> Value {
        let tail = lock(&self.tail);
        let rows: Vec<&Value> = tail
            .calls
            .values()
            .filter(|call| call.version > version)
            .map(|call| &call.row)
            .collect();
        let first = tail.calls.keys().next();
        json!({"version": tail.version, "is_new": version < tail.began, "first": first, "rows": rows, "error": tail.error})
    }

    pub fn call(&self, seq: u64) -> Option<Value> {
        let tail = lock(&self.tail);
        let Call {
            row,
            line,
            jail,
            related,
            ..
        } = tail.calls.get(&seq)?;
        let record = LogLine::parse(line.as_bytes())?;
        Some(json!({
            "row": row, "client": record.text("client"), "arguments": ravenclaws_protocol::wire::indented(record.raw("arguments").unwrap_or("{}")),
            "decision": record.value("decision"), "plan": record.value("plan"), "jail": jail, "related": related,
        }))
    }
}
