//! The gateway's part in undo: it says whose changes a journal holds, logs what each call has
//! changed, and tells the model what git cannot bring back.
//!
//! The journals themselves are written by each jail's helper, and by the file tools.

mod reports;

use std::path::PathBuf;
use std::thread;

use ravenclaws_audit::Recorder;
use ravenclaws_audit::record::{ChangesRecord, RecordedChange};
use ravenclaws_config::{Config, UserDirs};
use ravenclaws_jail::ChangeReport;
use ravenclaws_sys::paths::real_path;
use ravenclaws_undo::{
    ChangeKind, ChangeSummary, Header, JournalSpec, StoreLimits, Subject, UndoStore,
};

pub use self::reports::{ChangeReports, ServerCalls};

/// How many of the deleted files a result names.
const MAX_NAMED_FILES: usize = 5;

pub fn store(places: &UserDirs) -> UndoStore {
    UndoStore::new(&real_path(&places.state).unwrap_or_else(|_| places.state.clone()))
}

/// Removes expired entries in the background, unless that was done lately.
pub fn sweep_if_due(store: UndoStore) {
    if store.needs_sweep() {
        // Whatever fails here is tried again at the next sweep.
        thread::spawn(move || store.sweep());
    }
}

/// A journal for changes within `grants`. It is `None` if undo is off.
pub fn journal_spec(
    config: &Config,
    store: &UndoStore,
    grants: Vec<PathBuf>,
    private_folders: Vec<PathBuf>,
) -> Option<JournalSpec> {
    let settings = config.undo;
    settings.enabled.then(|| JournalSpec {
        store: store.of_project(&config.workdir),
        limits: StoreLimits {
            keep_days: settings.keep_days,
            max_mb: settings.max_mb.into(),
        },
        header: Header::new(&config.workdir, &config.log, grants),
        private_folders,
    })
}

/// `spec`, for the call or launch that `recorder` stands for.
pub fn spec_for(spec: &JournalSpec, recorder: &Recorder) -> JournalSpec {
    let mut spec = spec.clone();
    spec.header.run = recorder.run().into();
    spec.header.seq = recorder.seq();
    if !recorder.is_of_call() {
        spec.header.subject = Subject::Launch;
    }
    spec
}

/// Logs `report`, if it says anything. Returns what the model is to be told of it.
pub fn record(recorder: &Recorder, report: ChangeReport) -> Option<String> {
    let has_programs = recorder.is_of_call() && !report.programs.is_empty();
    if report.changes.is_empty() && !has_programs {
        return None;
    }

    let note = deletion_note(&report.changes, recorder.seq());
    recorder.note_changes(ChangesRecord {
        programs: report.programs,
        more_programs: report.more_programs,
        overlapped: report.has_overlapped,
        ..changes_record(report.changes)
    });
    note
}

/// The record of `summary`. Its hashes are still to be salted.
pub fn changes_record(summary: ChangeSummary) -> ChangesRecord {
    let count = |kind| summary.counts.get(&kind).copied().unwrap_or(0);
    let total: u64 = summary.counts.values().sum();

    let mut files = Vec::new();
    for change in summary.listed {
        files.push(RecordedChange {
            path: change.path,
            kind: change.kind.name().into(),
            from: change.from,
            before: change.before,
            after: change.after,
            not_kept: !change.is_undoable,
        });
    }
    ChangesRecord {
        created: count(ChangeKind::Created),
        modified: count(ChangeKind::Modified),
        deleted: count(ChangeKind::Deleted),
        renamed: count(ChangeKind::Renamed),
        more_files: total.saturating_sub(files.len() as u64),
        files,
        more_left_out: summary
            .left_out_count
            .saturating_sub(summary.left_out.len() as u64),
        left_out: summary.left_out,
        ..ChangesRecord::default()
    }
}

fn deletion_note(summary: &ChangeSummary, seq: u64) -> Option<String> {
    let count = summary.not_in_git_count;
    if count == 0 {
        return None;
    }

    let named = summary.not_in_git.iter().take(MAX_NAMED_FILES);
    let mut names: Vec<String> = named.map(|path| path.replace('\n', "\\n")).collect();
    let unnamed = count.saturating_sub(names.len() as u64);
    if unnamed > 0 {
        names.push(format!("and {unnamed} more"));
    }
    let files = if count == 1 { "file" } else { "files" };
    Some(format!(
        "This call deleted {count} {files} that git does not hold: {}. If that was not meant, tell \
         the user, who can take the call back with `ravenclaws undo {seq}`.",
        names.join(", ")
    ))
}
