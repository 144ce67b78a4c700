//! Appends to the log and rotates it.
//!
//! Several processes share one log. A writer takes the file's lock, reads what the others have
//! added, and then makes a single write. It never waits for the lock.

mod batch;
mod file;
mod quarantine;
mod resume;
mod run_marker;
mod torn_lines;

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, OnceLock, Weak};

use ravenclaws_policy::redact::Redactor;
use ravenclaws_store::StateFolder;
use tracing::warn;

use self::file::{OpenLogFile, rename_no_replace};
use self::quarantine::Quarantine;
use self::run_marker::RunMarker;
use self::torn_lines::TornLines;
use crate::chain::{Chain, MAX_LINE_BYTES};
use crate::files::{FilePosition, LogFiles, segment_path};
use crate::key::SigningKeys;
use crate::record::{RecordKind, now};
use crate::saved_checkpoint::SavedCheckpoint;
use crate::tap::LogTap;

/// While the log cannot be written, no more records than this wait for it. The rest are counted.
const MAX_QUEUED: usize = 1 << 16;
/// The room that a record must leave in its line for what the writer adds.
const ENVELOPE_RESERVE_BYTES: usize = 1024;

/// A record as JSON, complete but for its head and its tag.
pub struct EncodedRecord {
    pub kind: RecordKind,
    /// The members, without braces.
    pub members: String,
    /// The origin of the log that holds the record to which this one points.
    pub subject_origin: Option<Arc<str>>,
}

impl EncodedRecord {
    fn fits_in_line(&self) -> bool {
        self.members.len() + ENVELOPE_RESERVE_BYTES <= MAX_LINE_BYTES
    }
}

/// A record whose write something waits for.
pub struct AwaitedRecord {
    record: EncodedRecord,
    /// Set by whichever append writes the record.
    pub written: OnceLock<WrittenRecord>,
}

/// Where a record was written. It may not be on disk yet.
#[derive(Clone)]
pub struct WrittenRecord {
    pub seq: u64,
    pub origin: Arc<str>,
    pub file: Arc<OpenLogFile>,
    /// The file's count of failed syncs before this write.
    pub earlier_sync_failures: u64,
}

/// A checkpoint that is written, and that may be saved once its file is synced.
pub struct UnsavedCheckpoint {
    pub file: Arc<OpenLogFile>,
    pub checkpoint: SavedCheckpoint,
}

/// The result of work that needs the log's lock.
pub enum LockAttempt<T> {
    Done(T),
    /// Another process has the lock.
    Busy,
}

/// A period in which the log could not be written.
struct Outage {
    since: String,
    cause: String,
    /// How many calls and connections were refused.
    refused: u64,
}

/// The file in which this run last wrote its `start` record.
#[derive(Clone)]
struct StartLocation {
    origin: Arc<str>,
    segment: u64,
}

/// Where a write needs this run's `start` record to be.
#[derive(Clone, Copy, PartialEq)]
enum StartNeeded {
    InThisLog,
    /// The write has a call or a launch, which pruning must never part from its policy.
    InThisSegment,
}

/// One run's writer.
pub struct Writer {
    files: LogFiles,
    state: StateFolder,
    run: String,
    pub keys: SigningKeys,

    // Settings, which follow the newest policy.
    /// The redacted members of this run's `RunDescription`.
    pub run_description: String,
    pub redactor: Arc<Redactor>,
    /// A file is rotated at the first checkpoint that takes it to this size.
    pub segment_bytes: u64,
    pub tap: Option<LogTap>,

    // What is known of the log.
    file: Option<Arc<OpenLogFile>>,
    pub chain: Chain,
    /// The index of the key under which the log's last line was written.
    generation: usize,
    /// Where the chain ends. This is only valid while `is_end_known`.
    pub end: FilePosition,
    is_end_known: bool,
    started_in: Option<StartLocation>,
    /// The length of the log up to and including the last line of ours that a witness must see.
    pub lines_to_witness: u64,

    // The records that go with the next write.
    queued: Vec<EncodedRecord>,
    awaited: VecDeque<Weak<AwaitedRecord>>,

    // What the next write reports in `recovery` records.
    dropped_records: u64,
    outage: Option<Outage>,
    quarantine: Option<Quarantine>,
    torn_lines: TornLines,
    dead_runs: Vec<RunMarker>,

    own_marker: Option<RunMarker>,
    is_rotation_failing: bool,
    /// The lines of the write in progress.
    buffer: Vec<u8>,
}

impl Writer {
    /// Marks `run` as begun, and queues a `recovery` record for each earlier run that died. The
    /// log itself is not opened until the first write.
    pub fn new(
        files: LogFiles,
        state: StateFolder,
        keys: SigningKeys,
        run: &str,
        redactor: Arc<Redactor>,
    ) -> Self {
        let (own_marker, dead_runs) = match RunMarker::begin(&state, &files.path, run) {
            Ok(markers) => (Some(markers.own), markers.dead),
            Err(error) => {
                warn!(
                    "if this run is killed, the audit log will not say so: \
                     the state folder cannot be written: {error}"
                );
                (None, Vec::new())
            }
        };

        let mut writer = Self {
            files,
            state,
            run: run.into(),
            keys,
            run_description: String::new(),
            redactor,
            segment_bytes: u64::MAX,
            tap: None,
            file: None,
            chain: Chain::default(),
            generation: 0,
            end: FilePosition::default(),
            is_end_known: false,
            started_in: None,
            lines_to_witness: 0,
            queued: Vec::new(),
            awaited: VecDeque::new(),
            dropped_records: 0,
            outage: None,
            quarantine: None,
            torn_lines: TornLines::default(),
            dead_runs,
            own_marker,
            is_rotation_failing: false,
            buffer: Vec::new(),
        };
        for dead_run in &writer.dead_runs {
            let record = writer.encode_recovery(dead_run.recovery_record());
            writer.queued.push(record);
        }
        writer
    }

    /// Queues a record for the next write, or counts it as dropped if there is no room.
    pub fn queue(&mut self, record: EncodedRecord) {
        if self.queued.len() < MAX_QUEUED && record.fits_in_line() {
            self.queued.push(record);
        } else {
            self.dropped_records += 1;
        }
    }

    /// Notes that a write has failed, and how many calls or connections were refused for it.
    pub fn note_failure(&mut self, cause: &io::Error, refused: u64) {
        if let Some(outage) = &mut self.outage {
            outage.refused += refused;
            return;
        }

        let cause = cause.to_string();
        if let Some(marker) = &self.own_marker {
            marker.set_failure_cause(&cause);
        }
        self.outage = Some(Outage {
            since: now(),
            cause,
            refused,
        });
    }

    /// Marks this run as having ended cleanly, after its last checkpoint.
    pub fn end_run(&mut self) {
        if let Some(marker) = self.own_marker.take() {
            marker.remove();
        }
    }

    /// Gives a record a place in the next append, for as long as the caller holds the result.
    pub fn register(&mut self, record: EncodedRecord) -> io::Result<Arc<AwaitedRecord>> {
        if !record.fits_in_line() {
            return Err(io::Error::other("the record is too large"));
        }

        while let Some(oldest) = self.awaited.front()
            && oldest.strong_count() == 0
        {
            self.awaited.pop_front();
        }

        let awaited = Arc::new(AwaitedRecord {
            record,
            written: OnceLock::new(),
        });
        self.awaited.push_back(Arc::downgrade(&awaited));
        Ok(awaited)
    }

    /// Writes the queued records and then all awaited ones, unless an earlier append has already
    /// written `own`.
    pub fn append(&mut self, own: &AwaitedRecord) -> io::Result<LockAttempt<WrittenRecord>> {
        if own.written.get().is_none() {
            self.with_file_lock(Self::write_awaited)?;
        }
        match own.written.get() {
            Some(written) => Ok(LockAttempt::Done(written.clone())),
            None => Ok(LockAttempt::Busy),
        }
    }

    fn write_awaited(&mut self, file: &Arc<OpenLogFile>) -> io::Result<()> {
        let all: Vec<_> = self.awaited.iter().filter_map(Weak::upgrade).collect();
        let needs_policy = all
            .iter()
            .any(|awaited| awaited.record.kind.is_call_or_launch());
        let start_needed = if needs_policy {
            StartNeeded::InThisSegment
        } else {
            StartNeeded::InThisLog
        };

        let earlier_sync_failures = file.sync_failures();
        self.write_batch(file, start_needed, |writer| {
            for awaited in &all {
                writer.add(&awaited.record);
            }
        })?;
        self.awaited.clear();

        let first_seq = self.chain.len() - all.len() as u64;
        for (awaited, seq) in all.iter().zip(first_seq..) {
            let _ = awaited.written.set(WrittenRecord {
                seq,
                origin: self.chain.origin.clone(),
                file: file.clone(),
                earlier_sync_failures,
            });
        }
        Ok(())
    }

    /// Writes the queued records, and then a checkpoint if any line lacks one. A file that is full
    /// is rotated after that checkpoint.
    pub fn checkpoint(&mut self) -> io::Result<LockAttempt<Option<UnsavedCheckpoint>>> {
        // If the key's file cannot be read just now, the key in hand still signs.
        let _ = self.refresh_keys();

        let mut has_rotated = false;
        let attempt = self.with_file_lock(|writer, file| {
            let checkpoint = writer.write_checkpoint(file)?;
            if checkpoint.is_some() && writer.end.offset >= writer.segment_bytes {
                has_rotated = writer.rotate(file);
            }
            Ok(checkpoint)
        })?;

        // Whichever process has the lock first begins the next file.
        if has_rotated
            && let LockAttempt::Done(Some(later)) = self.with_file_lock(Self::write_checkpoint)?
        {
            return Ok(LockAttempt::Done(Some(later)));
        }
        Ok(attempt)
    }

    fn write_checkpoint(
        &mut self,
        file: &Arc<OpenLogFile>,
    ) -> io::Result<Option<UnsavedCheckpoint>> {
        self.write_batch(file, StartNeeded::InThisLog, |writer| {
            if writer.chain.is_checkpointed() {
                return None;
            }

            let before = writer.chain.clone();
            let position = FilePosition {
                segment: writer.end.segment,
                offset: writer.end.offset + writer.buffer.len() as u64,
            };
            let note = writer
                .chain
                .add_checkpoint(&writer.keys, &mut writer.buffer);
            Some(UnsavedCheckpoint {
                file: file.clone(),
                checkpoint: SavedCheckpoint::new(note, &writer.files.path, position, &before),
            })
        })
    }

    /// Renames the active file as a full segment, and returns whether that succeeded.
    ///
    /// The file is on disk before it gives up its name, so that a power cut never leaves a later
    /// segment without it.
    fn rotate(&mut self, file: &OpenLogFile) -> bool {
        let active = &self.files.path;
        let segment = segment_path(active, self.end.segment);
        let rotated = file
            .sync()
            .and_then(|()| rename_no_replace(active, &segment));

        if let Err(error) = &rotated
            && !self.is_rotation_failing
        {
            warn!(
                "{} goes on growing, since it cannot become {}: {error}",
                active.display(),
                segment.display()
            );
        }
        self.is_rotation_failing = rotated.is_err();
        rotated.is_ok()
    }

    /// Takes up the new key, if another process has rotated the keys.
    fn refresh_keys(&mut self) -> io::Result<()> {
        if let Some(keys) = self.keys.load_if_rotated(&self.state)? {
            self.keys = keys;
        }
        Ok(())
    }

    /// Runs `work` under the log's lock, with the chain brought to the log's end.
    fn with_file_lock<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &Arc<OpenLogFile>) -> io::Result<T>,
    ) -> io::Result<LockAttempt<T>> {
        let LockAttempt::Done(file) = self.lock_and_catch_up()? else {
            return Ok(LockAttempt::Busy);
        };
        let result = work(self, &file);
        file.handle.unlock()?;
        result.map(LockAttempt::Done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_past_those_that_may_wait_are_counted() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::new(folder.path());
        let log = folder.path().join("audit.jsonl");
        let keys = SigningKeys::load_or_make(&state).unwrap();
        let redactor = Arc::new(Redactor::new(Vec::new()));
        let mut writer = Writer::new(LogFiles::new(&log), state, keys, "run", redactor);

        for _ in 0..65_536 + 3 {
            writer.queue(EncodedRecord {
                kind: RecordKind::Pin,
                members: "\"n\":1".into(),
                subject_origin: None,
            });
        }

        assert!(matches!(
            writer.checkpoint(),
            Ok(LockAttempt::Done(Some(_)))
        ));
        let text = std::fs::read_to_string(log).unwrap();
        assert_eq!(text.matches("\"pin\"").count(), 65_536);
        assert_eq!(text.matches("\"dropped\":3,").count(), 1);
    }
}
