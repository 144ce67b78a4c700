//! The records that a filter selects, in order, each call with its result. Memory is bounded
//! however long the log is.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{io, mem};

use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_protocol::Effect;

use super::LogLine;
use crate::chain::LineHead;
use crate::files::{LogFiles, LogLines};
use crate::record::RecordKind;

/// A call waits for its result while this much is read. A later result is an entry of its own.
const MAX_PENDING_BYTES: usize = 4 << 20;
/// How many runs' projects, and how many matched calls, are remembered.
const MAX_REMEMBERED: usize = 100_000;

/// Which records to select. The default selects all.
#[derive(Default)]
pub struct EntryFilter {
    pub since: Option<SystemTime>,
    pub until: Option<SystemTime>,
    /// The start of a run's id.
    pub run: Option<String>,
    /// A folder that is the run's workdir, or above it.
    pub project: Option<PathBuf>,
    /// Members of a call, and the patterns that they must match.
    pub members: Vec<(&'static str, String)>,
    /// The name of an effect.
    pub decision: Option<String>,
    /// Select every `approval` too. One that a command recorded belongs to no project.
    pub includes_all_approvals: bool,
}

impl EntryFilter {
    fn matches_run_and_time(&self, line: &LogLine, project: &str) -> bool {
        if let Some(since) = self.since
            && line.timestamp().is_none_or(|time| time < since)
        {
            return false;
        }
        if let Some(until) = self.until
            && line.timestamp().is_none_or(|time| time >= until)
        {
            return false;
        }
        if let Some(run) = &self.run
            && !line.run().starts_with(run)
        {
            return false;
        }
        self.project
            .as_ref()
            .is_none_or(|folder| Path::new(project).starts_with(folder))
    }

    fn matches_members(&self, line: &LogLine) -> bool {
        self.members.iter().all(|(name, pattern)| {
            line.member::<String>(name)
                .is_some_and(|text| wildcard_matches(pattern, &text))
        })
    }

    /// A record with no decision of its own matches if its call or launch was selected.
    fn matches_decision(&self, line: &LogLine, is_subject_selected: bool) -> bool {
        let Some(wanted) = &self.decision else {
            return true;
        };
        match line.effect_name() {
            Some(effect) => effect == *wanted,
            None => is_subject_selected,
        }
    }
}

/// A selected line, with its result if it is a call and the result came soon enough.
pub struct LogEntry {
    pub record: LogLine,
    /// The workdir of the record's run.
    pub project: String,
    pub result: Option<LogLine>,
}

impl LogEntry {
    fn awaits_result(&self) -> bool {
        self.record.kind() == RecordKind::Call
            && self.result.is_none()
            && self.record.effect() == Some(Effect::Allow)
    }
}

/// Reads the entries of a log, and can follow the log as it grows.
pub struct LogEntries {
    files: LogFiles,
    lines: LogLines,
    filter: EntryFilter,
    origin: Option<String>,
    is_at_end: bool,
    /// The workdir of each run.
    projects: HashMap<String, String>,
    /// Calls and launches that match the filter's members, and whether they match its decision too.
    matched: BTreeMap<u64, bool>,
    /// Selected entries that have not been returned yet.
    pending: VecDeque<LogEntry>,
    pending_bytes: usize,
}

impl LogEntries {
    pub fn new(files: &LogFiles, filter: EntryFilter) -> io::Result<Self> {
        Ok(Self {
            origin: files.origin()?,
            lines: files.lines()?,
            files: files.clone(),
            filter,
            is_at_end: false,
            projects: HashMap::new(),
            matched: BTreeMap::new(),
            pending: VecDeque::new(),
            pending_bytes: 0,
        })
    }

    /// Goes on to what has been written since the end was reached. Returns false if the log was
    /// cut or replaced meanwhile, and is now read from its start.
    pub fn refresh(&mut self) -> io::Result<bool> {
        self.files.on_progress = None;
        if self.files.origin()? == self.origin
            && let Some(rest) = self.files.lines_at(self.lines.position)?
        {
            self.lines = rest;
            self.is_at_end = false;
            return Ok(true);
        }

        let was_empty = self.origin.is_none();
        *self = Self::new(&self.files, mem::take(&mut self.filter))?;
        Ok(was_empty)
    }

    /// The next entry, or `None` at the end of the log. Checkpoints are never entries.
    #[allow(clippy::should_implement_trait, reason = "reading can fail")]
    pub fn next(&mut self) -> io::Result<Option<LogEntry>> {
        while !self.is_at_end
            && self.pending_bytes < MAX_PENDING_BYTES
            && self.pending.front().is_none_or(LogEntry::awaits_result)
        {
            if !self.lines.advance()? {
                self.is_at_end = true;
            } else if let Some(head) = LineHead::parse(&self.lines.line)
                && head.kind != RecordKind::Checkpoint
                && let Some(line) = LogLine::parse(&self.lines.line)
            {
                self.add(line);
            }
        }

        let Some(entry) = self.pending.pop_front() else {
            return Ok(None);
        };
        self.pending_bytes -= entry.record.line.len();
        Ok(Some(entry))
    }

    fn add(&mut self, line: LogLine) {
        let kind = line.kind();
        let subject = line.subject();
        if kind == RecordKind::Result
            && let Some(seq) = subject
            && let Ok(index) = self
                .pending
                .binary_search_by_key(&seq, |entry| entry.record.seq)
            && self.pending[index].result.is_none()
        {
            self.pending[index].result = Some(line);
            return;
        }

        if kind.holds_policy() {
            if self.projects.len() >= MAX_REMEMBERED {
                self.projects.clear();
            }
            self.projects
                .insert(line.run(), line.member_text("workdir"));
        }
        let project = self.projects.get(&line.run()).cloned().unwrap_or_default();

        let is_selected = self.select(&line, subject);
        let is_wanted_approval = self.filter.includes_all_approvals && kind == RecordKind::Approval;
        if is_wanted_approval || (is_selected && self.filter.matches_run_and_time(&line, &project))
        {
            self.pending_bytes += line.line.len();
            self.pending.push_back(LogEntry {
                record: line,
                project,
                result: None,
            });
        }
    }

    /// Whether `line` matches the filter's members and decision. The answer is remembered for a
    /// call or a launch, because a record that points to one matches as that one does.
    fn select(&mut self, line: &LogLine, subject: Option<u64>) -> bool {
        let kind = line.kind();
        let subject_match = match subject {
            Some(seq) if kind != RecordKind::Call => self.matched.get(&seq).copied(),
            _ => None,
        };
        if subject_match.is_none() && !self.filter.matches_members(line) {
            return false;
        }

        let is_selected = self
            .filter
            .matches_decision(line, subject_match == Some(true));
        if kind.is_call_or_launch() {
            self.matched.insert(line.seq, is_selected);
            if self.matched.len() > MAX_REMEMBERED {
                self.matched.pop_first();
            }
        }
        is_selected
    }
}
