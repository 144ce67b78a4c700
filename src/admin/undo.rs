//! Takes back the changes of calls, once that is logged.

use std::path::PathBuf;

use ravenclaws_audit::record::{ChangesRecord, RunDescription, UndoRecord};
use ravenclaws_audit::{Log, LogFiles, Record};
use ravenclaws_config::Config;
use ravenclaws_gateway::instance::{Environment, StartError};
use ravenclaws_gateway::undo::changes_record;
use ravenclaws_sys::process::user_name;
use ravenclaws_undo::{
    Entry, Header, JournalSpec, ProjectStore, RestorePlan, StoreLimits, Subject,
};

use super::{block_on, failure, open_log_for_run};

/// How many calls an `undo` record names.
const MAX_RECORDED_CALLS: usize = 10_000;

/// An undo that has been checked and agreed to.
pub struct UndoRequest<'a> {
    pub store: &'a ProjectStore,
    /// There is at least one.
    pub entries: &'a [&'a Entry],
    pub plan: &'a RestorePlan<'a>,
    pub conflicts: u64,
    pub force: bool,
}

pub struct CompletedUndo {
    /// The number of its record, by which it can be undone.
    pub seq: u64,
    pub remaining_folders: Vec<PathBuf>,
}

pub fn undo(
    environment: &Environment,
    config: &Config,
    request: &UndoRequest<'_>,
) -> Result<CompletedUndo, StartError> {
    let project = &request.entries[0].header.project;
    let description = RunDescription {
        command: Some("undo".into()),
        workdir: Some(project.to_string_lossy().into()),
        ..RunDescription::default()
    };
    let mut header = Header::new(project, &config.log, request.plan.grants());
    let names = request.entries.iter().map(|entry| entry.name().to_owned());
    header.subject = Subject::Undo(names.collect());

    // A store that is full must not keep a person from getting their files back.
    let limits = StoreLimits {
        keep_days: request.store.keep_days().unwrap_or(config.undo.keep_days),
        max_mb: u32::MAX.into(),
    };
    let spec = JournalSpec {
        store: request.store.clone(),
        limits,
        header,
        // A grant may cover the store, from which files are linked back.
        private_folders: vec![request.store.folder().into()],
    };

    block_on(async {
        let path = LogFiles::new(&config.log).path;
        let log = open_log_for_run(environment, config, &path, description)?;
        let completed = log_and_carry_out(&log, request, spec).await;
        log.seal().await?;
        completed
    })
}

/// The numbers of the calls that `entries` belong to. One call may have several entries in a row.
pub fn calls_of(entries: &[&Entry]) -> Vec<u64> {
    let mut calls: Vec<u64> = entries.iter().map(|entry| entry.header.seq).collect();
    calls.dedup();
    calls
}

async fn log_and_carry_out(
    log: &Log,
    request: &UndoRequest<'_>,
    mut spec: JournalSpec,
) -> Result<CompletedUndo, StartError> {
    let mut calls = calls_of(request.entries);
    calls.truncate(MAX_RECORDED_CALLS);
    let mut record = UndoRecord {
        calls,
        by: user_name(),
        forced: request.conflicts,
        failed: None,
    };
    let seq = log.record(&Record::Undo(record.clone())).await?;

    spec.header.run = log.run().into();
    spec.header.seq = seq;
    match request.plan.carry_out(spec, request.force) {
        Ok(restored) => {
            log.note_changes(ChangesRecord {
                undo: Some(seq),
                ..changes_record(restored.summary)
            });
            Ok(CompletedUndo {
                seq,
                remaining_folders: restored.remaining_folders,
            })
        }
        Err(error) => {
            record.failed = Some(error.to_string());
            log.note(&Record::Undo(record));
            Err(failure(error.to_string()))
        }
    }
}
