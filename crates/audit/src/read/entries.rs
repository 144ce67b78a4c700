//! The records that a filter selects, in order, each call with its result. Memory is bounded however long the log is.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ravenclaws_policy::pattern::wildcard;

use super::Record;
use crate::chain::Head;
use crate::files::{Lines, Source};

/// A call waits for its result while this much is read. A later result is an entry of its own.
const WAITING_BYTES: usize = 4 << 20;
/// How many runs' projects, and how many selected calls, are remembered.
const MAX_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct Filter {
    pub since: Option<SystemTime>,
    pub until: Option<SystemTime>,
    /// The start of a run's id.
    pub run: Option<String>,
    /// A folder that is the run's workdir, or above it.
    pub project: Option<PathBuf>,
    /// Members of a call, and the patterns that they must match.
    pub members: Vec<(&'static str, String)>,
    pub decision: Option<String>,
    /// Whether every `approval` passes. One that a command recorded belongs to no project.
    pub keeps_answers: bool,
}

impl Filter {
    fn admits_run_and_time(&self, record: &Record, project: &str) -> bool {
        let time = || humantime::parse_rfc3339(&record.text("time")).ok();
        self.since
            .is_none_or(|since| time().is_some_and(|time| time >= since))
            && self
                .until
                .is_none_or(|until| time().is_some_and(|time| time < until))
            && self
                .run
                .as_ref()
                .is_none_or(|run| record.text("run").starts_with(run))
            && self
                .project
                .as_ref()
                .is_none_or(|folder| Path::new(project).starts_with(folder))
    }

    fn admits_call(&self, record: &Record) -> bool {
        self.members.iter().all(|(name, pattern)| {
            record
                .get::<String>(name)
                .is_some_and(|text| wildcard(pattern, &text))
        })
    }
}

pub struct Entry {
    pub record: Record,
    /// The workdir of its run.
    pub project: String,
    pub result: Option<Record>,
}

impl Entry {
    fn awaits_result(&self) -> bool {
        self.record.kind == "call"
            && self.result.is_none()
            && self.record.effect().is_some_and(|effect| effect == "allow")
    }
}

pub struct Entries {
    source: Source,
    lines: Lines,
    filter: Filter,
    origin: Option<String>,
    is_at_end: bool,
    projects: HashMap<String, String>,
    /// Calls and launches that match the filter's members, and whether they match its decision too.
    matched: BTreeMap<u64, bool>,
    waiting: VecDeque<Entry>,
    waiting_bytes: usize,
}

impl Entries {
    pub fn new(source: &Source, filter: Filter) -> io::Result<Self> {
        let (is_at_end, projects, matched, waiting, waiting_bytes) = Default::default();
        let (origin, lines, source) = (source.origin()?, source.lines()?, source.clone());
        Ok(Self {
            source,
            lines,
            filter,
            origin,
            is_at_end,
            projects,
            matched,
            waiting,
            waiting_bytes,
        })
    }

    /// Goes on to what has been written since the end was reached. Returns false if the log was cut or replaced meanwhile, and is read from its start.
    pub fn refresh(&mut self) -> io::Result<bool> {
        self.source.meter = None;
        let rest = if self.source.origin()? == self.origin {
            self.source.lines_at(self.lines.place)?
        } else {
            None
        };
        let Some(rest) = rest else {
            let had_lines = self.origin.is_some();
            *self = Self::new(&self.source, std::mem::take(&mut self.filter))?;
            return Ok(!had_lines);
        };
        (self.lines, self.is_at_end) = (rest, false);
        Ok(true)
    }

    pub fn next(&mut self) -> io::Result<Option<Entry>> {
        while !self.is_at_end
            && self.waiting_bytes < WAITING_BYTES
            && self.waiting.front().is_none_or(Entry::awaits_result)
        {
            self.is_at_end = !self.lines.advance()?;
            let is_record = !self.is_at_end
                && Head::of(&self.lines.line).is_some_and(|head| head.kind != "checkpoint");
            is_record
                .then(|| Record::parse(&self.lines.line))
                .flatten()
                .into_iter()
                .for_each(|record| self.take(record));
        }
        let entry = self.waiting.pop_front();
        self.waiting_bytes -= entry
            .iter()
            .map(|entry| entry.record.line.len())
            .sum::<usize>();
        Ok(entry)
    }

    fn take(&mut self, record: Record) {
        let subject = record.subject();
        let waiting = subject.and_then(|seq| {
            self.waiting
                .binary_search_by_key(&seq, |entry| entry.record.seq)
                .ok()
        });
        if let Some(index) =
            waiting.filter(|index| record.kind == "result" && self.waiting[*index].result.is_none())
        {
            self.waiting[index].result = Some(record);
            return;
        }
        if record.holds_policy() {
            if self.projects.len() >= MAX_REMEMBERED {
                self.projects.clear();
            }
            self.projects
                .insert(record.text("run"), record.text("workdir"));
        }
        let project = self
            .projects
            .get(&record.text("run"))
            .cloned()
            .unwrap_or_default();
        // What points to a call matches as that call does, but for any decision of its own.
        let followed = subject
            .filter(|_| record.kind != "call")
            .and_then(|seq| self.matched.get(&seq).copied());
        let matches = followed.is_some() || self.filter.admits_call(&record);
        let is_decided = |wanted: &String| {
            record
                .effect()
                .map_or(followed == Some(true), |effect| effect == *wanted)
        };
        let is_selected = matches && self.filter.decision.as_ref().is_none_or(is_decided);
        if matches && matches!(record.kind.as_str(), "call" | "launch") {
            self.matched.insert(record.seq, is_selected);
            if self.matched.len() > MAX_REMEMBERED {
                self.matched.pop_first();
            }
        }
        let is_answer = self.filter.keeps_answers && record.kind == "approval";
        if is_answer || (is_selected && self.filter.admits_run_and_time(&record, &project)) {
            self.waiting_bytes += record.line.len();
            self.waiting.push_back(Entry {
                record,
                project,
                result: None,
            });
        }
    }
}
