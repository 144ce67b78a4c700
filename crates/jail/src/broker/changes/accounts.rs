//! Puts each change, and each program that starts, down to a call.
//!
//! A server does not say which of its calls a change is for. While it has several, a change goes to
//! the one whose arguments name that path, or else to the newest.

use std::collections::BTreeSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use ravenclaws_undo::{Change, HeldFiles, Journal, JournalSpec, KeepError, Subject, bounded};

use crate::broker::caller::CallingThread;
use crate::broker::policy::path_for_report;
use crate::spec::ChangeReport;

/// What a server does between its calls is reported once it has changed nothing for this long.
const QUIET_TIME: Duration = Duration::from_secs(2);
const MAX_REMEMBERED_PROGRAMS: usize = 4096;
const MAX_REPORTED_PROGRAMS: usize = 100;
const MAX_REPORTED_PROGRAMS_BYTES: usize = 8 * 1024;

/// What one call has done so far.
struct Account {
    journal: Journal,
    programs: BTreeSet<PathBuf>,
    /// The last thread whose program was noted for a change.
    last_writer: Option<Pid>,
}

struct CallAccount {
    seq: u64,
    /// The paths that the call's arguments name for writing.
    paths: Vec<String>,
    has_overlapped: bool,
    account: Account,
}

pub struct Accounts {
    spec: JournalSpec,
    /// The account of whatever started the jail. It takes what happens while there is no call.
    background: Account,
    last_background_change: Instant,
    /// Oldest first.
    calls: Vec<CallAccount>,
    held_files: HeldFiles,
}

impl Account {
    fn new(spec: JournalSpec) -> Self {
        Self {
            journal: Journal::new(spec),
            programs: BTreeSet::new(),
            last_writer: None,
        }
    }

    fn note_program(&mut self, caller: CallingThread) {
        let program = caller.executable();
        if self.programs.len() < MAX_REMEMBERED_PROGRAMS && program.is_absolute() {
            self.programs.insert(program);
        }
    }

    fn into_report(self, held_files: Option<&mut HeldFiles>) -> ChangeReport {
        let all = self.programs.iter().map(|program| path_for_report(program));
        let programs = bounded(all, MAX_REPORTED_PROGRAMS, MAX_REPORTED_PROGRAMS_BYTES);
        ChangeReport {
            changes: self.journal.finish(held_files),
            more_programs: (self.programs.len() - programs.len()) as u64,
            programs,
            ..ChangeReport::default()
        }
    }
}

impl CallAccount {
    /// A server writes a file by way of a longer name beside it, and makes the folders above it.
    fn names(&self, path: &Path) -> bool {
        let text = path.to_string_lossy();
        let mut named = self.paths.iter();
        named.any(|named| text.starts_with(named) || Path::new(named).starts_with(path))
    }

    fn into_report(self, held_files: Option<&mut HeldFiles>) -> ChangeReport {
        ChangeReport {
            call: Some(self.seq),
            has_overlapped: self.has_overlapped,
            ..self.account.into_report(held_files)
        }
    }
}

impl Accounts {
    pub fn new(spec: JournalSpec) -> Self {
        Self {
            background: Account::new(spec.clone()),
            last_background_change: Instant::now(),
            calls: Vec::new(),
            held_files: HeldFiles::default(),
            spec,
        }
    }

    pub fn record<T>(
        &mut self,
        caller: CallingThread,
        change: Change<'_>,
        carry_out: impl FnOnce() -> nix::Result<T>,
    ) -> Result<nix::Result<T>, KeepError> {
        let path = change.path();
        let account = match self.owner_of(path) {
            Some(index) => &mut self.calls[index].account,
            None => {
                self.last_background_change = Instant::now();
                &mut self.background
            }
        };

        // Not every program can be seen to start, but none changes a file unnamed.
        if account.last_writer.replace(caller.thread) != Some(caller.thread) {
            account.note_program(caller);
        }
        self.held_files.add_change_at(path, &mut account.journal);
        account.journal.record(change, carry_out)
    }

    /// The running call that a change at `path` counts for: the first whose arguments give just
    /// that path, or else the first that names it at all, or else the newest.
    fn owner_of(&self, path: &Path) -> Option<usize> {
        let newest = self.calls.len().checked_sub(1)?;
        if newest == 0 {
            return Some(newest);
        }
        for (index, call) in self.calls.iter().enumerate() {
            if call.paths.iter().any(|named| Path::new(named) == path) {
                return Some(index);
            }
        }
        let naming = self.calls.iter().position(|call| call.names(path));
        Some(naming.unwrap_or(newest))
    }

    pub fn note_program(&mut self, caller: CallingThread) {
        match self.calls.last_mut() {
            Some(call) => call.account.note_program(caller),
            None => self.background.note_program(caller),
        }
    }

    pub fn unsettle(&mut self, path: &Path) {
        self.background.journal.unsettle(path);
    }

    pub fn settle_closed_files(&mut self) {
        self.background.journal.settle_closed_files();
        for call in &mut self.calls {
            call.account.journal.settle_closed_files();
        }
    }

    /// Returns the report of what the server has changed since its last call, if it has.
    pub fn begin_call(&mut self, seq: u64, paths: Vec<String>) -> Option<ChangeReport> {
        let mut spec = self.spec.clone();
        spec.header.seq = seq;
        spec.header.subject = Subject::Call;

        for other in &mut self.calls {
            other.has_overlapped = true;
        }
        self.calls.push(CallAccount {
            seq,
            paths,
            has_overlapped: !self.calls.is_empty(),
            account: Account::new(spec),
        });
        self.end_background()
    }

    pub fn end_call(&mut self, seq: u64) -> ChangeReport {
        let Some(index) = self.calls.iter().position(|call| call.seq == seq) else {
            return ChangeReport {
                call: Some(seq),
                ..ChangeReport::default()
            };
        };
        let mut call = self.calls.remove(index);
        self.held_files.add_changes_to(&mut call.account.journal);
        call.into_report(Some(&mut self.held_files))
    }

    pub fn end_background_if_quiet(&mut self) -> Option<ChangeReport> {
        if self.last_background_change.elapsed() < QUIET_TIME {
            return None;
        }
        self.end_background()
    }

    fn end_background(&mut self) -> Option<ChangeReport> {
        if !self.background.journal.has_changes() {
            return None;
        }
        Some(self.restart_background())
    }

    /// Returns the report of all that has happened outside calls so far.
    pub fn restart_background(&mut self) -> ChangeReport {
        let ended = mem::replace(&mut self.background, Account::new(self.spec.clone()));
        ended.into_report(Some(&mut self.held_files))
    }

    pub fn end_all(mut self) -> Vec<ChangeReport> {
        let mut reports = Vec::new();
        while let Some(call) = self.calls.last() {
            reports.push(self.end_call(call.seq));
        }
        self.held_files.add_changes_to(&mut self.background.journal);
        reports.push(self.background.into_report(None));
        reports
    }
}
