//! What goes into one write. All of it reaches the file, or none of it does.
//!
//! In order, a write has the records that open a file, a key or a run; `recovery` records; the
//! queued records; and last the awaited records or a checkpoint.

use std::io::{self, Write};
use std::mem;

use ravenclaws_protocol::random;
use ravenclaws_protocol::text::quoted;

use super::{EncodedRecord, OpenLogFile, Quarantine, StartLocation, StartNeeded, Writer};
use crate::chain::{Chain, FORMAT};
use crate::record::{
    KeyRecord, Record, RecordKind, RecoveryRecord, SegmentRecord, StartRecord, members_of, now,
};

/// A buffer that one large record has stretched is shrunk back to this size.
const MAX_IDLE_BUFFER_BYTES: usize = 1 << 20;
/// The size of the random part of a log's origin.
const ORIGIN_ID_BYTES: usize = 8;

/// The state that adding records changes, and that a failed write restores.
struct WriterSnapshot {
    chain: Chain,
    generation: usize,
    lines_to_witness: u64,
    started_in: Option<StartLocation>,
}

impl Writer {
    /// Makes one write, whose last lines `add_last` adds. The caller holds the log's lock.
    pub(super) fn write_batch<T>(
        &mut self,
        file: &OpenLogFile,
        start_needed: StartNeeded,
        add_last: impl FnOnce(&mut Self) -> T,
    ) -> io::Result<T> {
        let snapshot = WriterSnapshot {
            chain: self.chain.clone(),
            generation: self.generation,
            lines_to_witness: self.lines_to_witness,
            started_in: self.started_in.clone(),
        };

        self.buffer.clear();
        self.add_opening_records(start_needed)?;
        self.add_recovery_records();
        let queued = mem::take(&mut self.queued);
        for record in &queued {
            self.add(record);
        }
        self.queued = queued;
        let added = add_last(self);

        if let Err(error) = (&file.handle).write_all(&self.buffer) {
            // A full disk leaves a part of a line, which is taken back here. If that fails too,
            // the next writer finds a torn line.
            let _ = file.handle.set_len(self.end.offset);
            self.roll_back(snapshot);
            return Err(error);
        }
        self.commit();
        Ok(added)
    }

    fn roll_back(&mut self, snapshot: WriterSnapshot) {
        self.chain = snapshot.chain;
        self.generation = snapshot.generation;
        self.lines_to_witness = snapshot.lines_to_witness;
        self.started_in = snapshot.started_in;
    }

    /// Moves past the buffer's lines, and forgets everything that they have put on record.
    fn commit(&mut self) {
        self.end.offset += self.buffer.len() as u64;
        if let Some(tap) = &self.tap {
            tap.add(&self.buffer);
        }
        self.buffer.clear();
        self.buffer.shrink_to(MAX_IDLE_BUFFER_BYTES);

        self.queued.clear();
        self.dropped_records = 0;
        if self.outage.take().is_some()
            && let Some(marker) = &self.own_marker
        {
            marker.set_failure_cause("");
        }
        if self.quarantine.take().is_some() {
            Quarantine::forget(&self.state, &self.files.path);
        }
        self.torn_lines.forget(&self.state, &self.files.path);
        for marker in self.dead_runs.drain(..) {
            marker.remove();
        }
    }

    /// Adds what must come first: the head of a new segment, the change to a new key, and this
    /// run's `start`.
    fn add_opening_records(&mut self, start_needed: StartNeeded) -> io::Result<()> {
        let newest_generation = self.keys.current_index();
        if self.chain.is_empty() {
            let key_name = &self.keys.current().verifier.name;
            let id = hex::encode(random::<ORIGIN_ID_BYTES>()?);
            self.chain.origin = format!("{key_name}/{id}").into();
            self.generation = newest_generation;
        } else if self.end.offset == 0 {
            self.add_unredacted(&Record::Segment(SegmentRecord {
                format: FORMAT,
                origin: self.chain.origin.to_string(),
                peaks: self.chain.tree.hex_peaks(),
                handovers: self.keys.handovers[..self.generation].to_vec(),
            }));
        }

        if self.generation < newest_generation {
            self.generation = newest_generation;
            self.add_unredacted(&Record::Key(KeyRecord {
                key: self.keys.current().verifier.to_string(),
                handovers: self.keys.handovers.clone(),
            }));
        }

        self.add_start_if_missing(start_needed);
        Ok(())
    }

    fn add_start_if_missing(&mut self, start_needed: StartNeeded) {
        let mut repeated = false;
        if let Some(location) = &self.started_in
            && location.origin == self.chain.origin
        {
            if start_needed == StartNeeded::InThisLog || location.segment == self.end.segment {
                return;
            }
            repeated = true;
        }

        let mut start = StartRecord {
            format: FORMAT,
            origin: self.chain.origin.to_string(),
            repeated,
            ..StartRecord::default()
        };
        if !repeated && self.chain.is_empty() {
            start.handovers = self.keys.handovers.clone();
        }

        // The run's description was redacted and encoded beforehand, outside the log's lock. The
        // members before it are public, and redaction could break the handovers' signatures.
        let public_members = members_of(&Record::Start(start));
        let members = format!("{public_members},{}", self.run_description);
        self.add(&self.encode(RecordKind::Start, &members));
        self.started_in = Some(StartLocation {
            origin: self.chain.origin.clone(),
            segment: self.end.segment,
        });
    }

    fn add_recovery_records(&mut self) {
        if let Some(quarantine) = &self.quarantine {
            let found = quarantine.recovery_record(&self.files.path);
            self.add(&self.encode_recovery(found));
        }
        if let Some(outage) = &self.outage {
            let found = RecoveryRecord::Outage {
                since: outage.since.clone(),
                cause: outage.cause.clone(),
                refused: outage.refused,
            };
            self.add(&self.encode_recovery(found));
        }
        if self.dropped_records > 0 {
            let found = RecoveryRecord::DroppedRecords {
                dropped: self.dropped_records,
            };
            self.add(&self.encode_recovery(found));
        }
        for members in self.torn_lines.records.clone() {
            self.add(&self.encode(RecordKind::Recovery, &members));
        }
    }

    /// Adds a record to the chain and to the buffer.
    pub(super) fn add(&mut self, record: &EncodedRecord) {
        let key = &self.keys.generations[self.generation];
        if let Some(origin) = &record.subject_origin
            && *origin != self.chain.origin
        {
            // The record points into a log that has been quarantined. In this log, the same number
            // means another record.
            let members = format!("{},\"in_log\":{}", record.members, quoted(origin));
            self.chain
                .add_record(key, record.kind, &members, &mut self.buffer);
        } else {
            self.chain
                .add_record(key, record.kind, &record.members, &mut self.buffer);
        }

        if !record.kind.is_bookkeeping() {
            self.lines_to_witness = self.chain.len();
        }
    }

    fn add_unredacted(&mut self, record: &Record) {
        self.add(&self.encode(record.kind(), &members_of(record)));
    }

    pub(super) fn encode_recovery(&self, found: RecoveryRecord) -> EncodedRecord {
        self.encode(RecordKind::Recovery, &self.recovery_members(found))
    }

    /// The redacted members of a `recovery` record.
    pub(super) fn recovery_members(&self, found: RecoveryRecord) -> String {
        self.redactor
            .redact_json(members_of(&Record::Recovery(found)))
    }

    /// Puts the time and the run before the members of one of the writer's own records.
    fn encode(&self, kind: RecordKind, members: &str) -> EncodedRecord {
        EncodedRecord {
            kind,
            members: format!(r#""time":"{}","run":"{}",{members}"#, now(), self.run),
            subject_origin: None,
        }
    }
}
