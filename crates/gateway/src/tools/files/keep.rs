//! Keeps, for undo, what a file tool is about to change.

use std::io;
use std::path::Path;

use ravenclaws_audit::Recorder;
use ravenclaws_jail::ChangeReport;
use ravenclaws_undo::{Change, FileKind, Journal, JournalSpec, Location};

use crate::undo;

/// The journal of one call of a file tool. It does nothing if undo is off.
pub(super) struct FileJournal {
    journal: Option<Journal>,
    recorder: Recorder,
}

impl FileJournal {
    pub(super) fn new(spec: Option<&JournalSpec>, recorder: &Recorder) -> Self {
        Self {
            journal: spec.map(|spec| Journal::new(undo::spec_for(spec, recorder))),
            recorder: recorder.clone(),
        }
    }

    /// Calls `create`, which makes the folder at `path`.
    pub(super) fn create_folder(
        &mut self,
        path: &Path,
        create: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let location = Location::open(path)?;
        self.record(Change::Create(location.place(), FileKind::Folder), create)
    }

    /// Calls `write`, which makes the file at `path`, adds to it or replaces it.
    pub(super) fn write<T>(
        &mut self,
        path: &Path,
        write: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let location = Location::open(path)?;
        let change = if path.symlink_metadata().is_ok() {
            Change::Write(location.place())
        } else {
            Change::Create(location.place(), FileKind::File)
        };
        self.record(change, write)
    }

    fn record<T>(
        &mut self,
        change: Change<'_>,
        carry_out: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(journal) = &mut self.journal else {
            return carry_out();
        };
        journal.record(change, carry_out).map_err(|error| {
            let fix = error.fix();
            io::Error::other(format!("it was not changed, because {error}. Fix: {fix}."))
        })?
    }

    /// Ends the journal, and logs what it holds.
    pub(super) fn finish(self) {
        if let Some(journal) = self.journal {
            let report = ChangeReport {
                changes: journal.finish(None),
                ..ChangeReport::default()
            };
            undo::record(&self.recorder, report);
        }
    }
}
