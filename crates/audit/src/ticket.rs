//! What a running call or server holds of the log.
//!
//! A [`Ticket`] exists only once its `call` or `launch` record is written, and it queues exactly
//! one closing record, however it ends.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ravenclaws_protocol::Reply;
use serde::Serialize;

use crate::log::{Log, LogError};
use crate::record::{ChangesRecord, Record, RecordKind, RecordPosition, TicketEnding, now};
use crate::write::{EncodedRecord, WrittenRecord};

/// What a ticket was issued for.
#[derive(Clone, Copy)]
pub(crate) enum TicketKind {
    Call,
    Launch,
}

impl TicketKind {
    /// The kind of the first record. Later records point to it by a member of the same name.
    fn opening(self) -> RecordKind {
        match self {
            Self::Call => RecordKind::Call,
            Self::Launch => RecordKind::Launch,
        }
    }

    fn closing(self) -> RecordKind {
        match self {
            Self::Call => RecordKind::Result,
            Self::Launch => RecordKind::Exit,
        }
    }
}

/// Writes records that point back to one call or launch. A recorder may outlive its call, as a
/// background job does.
#[derive(Clone)]
pub struct Recorder {
    log: Log,
    ticket_kind: TicketKind,
    seq: u64,
    /// The origin of the log that holds the call or launch.
    origin: Arc<str>,
}

impl Recorder {
    /// The `seq` of the call or launch.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn run(&self) -> &str {
        self.log.run()
    }

    /// Whether this stands for a call, and not for a launch.
    pub fn is_of_call(&self) -> bool {
        matches!(self.ticket_kind, TicketKind::Call)
    }

    /// Like [`Self::note`]. The record's plain hashes are replaced with salted digests.
    pub fn note_changes(&self, record: ChangesRecord) {
        let time = now();
        let members = self.log.salted_members(&time, record);
        self.log
            .queue(self.encode(RecordKind::Changes, &time, &members));
    }

    /// Records something that is about to be done, and waits for the write.
    pub async fn record(&self, record: &Record) -> Result<(), LogError> {
        let encoded = self.encode_redacted(record.kind(), record);
        self.log.append(encoded).await?;
        Ok(())
    }

    /// Records something that has happened, with the next write.
    pub fn note(&self, record: &Record) {
        self.log.queue(self.encode_redacted(record.kind(), record));
    }

    fn encode_redacted(&self, kind: RecordKind, payload: &impl Serialize) -> EncodedRecord {
        self.encode(kind, &now(), &self.log.redacted_members(payload))
    }

    fn encode(&self, kind: RecordKind, time: &str, members: &str) -> EncodedRecord {
        let pointer = self.ticket_kind.opening().name();
        let members = format!("\"{pointer}\":{},{members}", self.seq);
        EncodedRecord {
            subject_origin: Some(self.origin.clone()),
            ..self.log.encode(kind, time, &members)
        }
    }
}

/// An action that the policy permitted, and whose intent is in the log.
///
/// Only the log makes a ticket, and the action in it cannot be changed. Executors take what they run
/// from a ticket, so they run exactly what was decided and recorded. A ticket that is dropped
/// before its action has run records a cancellation.
pub struct Ticket<A> {
    action: A,
    recorder: Recorder,
    issued_at: Instant,
    /// What the action returned, once it has run.
    reply: Option<Reply>,
    /// Whether the closing record has been queued.
    has_ended: bool,
}

/// A borrowed ticket for one part of its action, such as the program that a call starts.
pub struct TicketRef<'a, A> {
    action: &'a A,
    recorder: &'a Recorder,
}

impl<'a, A> TicketRef<'a, A> {
    pub fn action(&self) -> &'a A {
        self.action
    }

    /// Narrows the ticket to a part of its action, if the action has that part. `pick` is a plain
    /// function and captures nothing, so a caller cannot slip in a value that it has just built.
    pub fn part<B>(&self, pick: fn(&A) -> Option<&B>) -> Option<TicketRef<'a, B>> {
        let action = pick(self.action)?;
        Some(TicketRef {
            action,
            recorder: self.recorder,
        })
    }
}

impl<A> Clone for TicketRef<'_, A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A> Copy for TicketRef<'_, A> {}

impl<A> Deref for TicketRef<'_, A> {
    type Target = Recorder;

    fn deref(&self) -> &Recorder {
        self.recorder
    }
}

impl<A> Ticket<A> {
    pub(crate) fn new(
        log: &Log,
        ticket_kind: TicketKind,
        written: WrittenRecord,
        action: A,
    ) -> Self {
        let recorder = Recorder {
            log: log.clone(),
            ticket_kind,
            seq: written.seq,
            origin: written.origin,
        };
        Self {
            action,
            recorder,
            issued_at: Instant::now(),
            reply: None,
            has_ended: false,
        }
    }

    pub fn action(&self) -> &A {
        &self.action
    }

    /// Lends the ticket to an executor.
    pub fn by_ref(&self) -> TicketRef<'_, A> {
        TicketRef {
            action: &self.action,
            recorder: &self.recorder,
        }
    }

    /// Lends the ticket for a part of its action, as [`TicketRef::part`] does.
    pub fn part<B>(&self, pick: fn(&A) -> Option<&B>) -> Option<TicketRef<'_, B>> {
        self.by_ref().part(pick)
    }

    /// How long ago the ticket was issued.
    pub fn age(&self) -> Duration {
        self.issued_at.elapsed()
    }

    /// Keeps the action's reply, so that the log has it even if the client cancels the call before
    /// it is finished.
    pub fn keep_reply(&mut self, reply: Reply) {
        self.reply = Some(reply);
    }

    /// Ends a call with its reply. `inner` is where a chained instance recorded the same call.
    pub fn finish(mut self, reply: &Reply, inner: Option<&RecordPosition>) {
        self.end_with_reply(reply, inner);
    }

    fn end_with_reply(&mut self, reply: &Reply, inner: Option<&RecordPosition>) {
        let time = now();
        let body = reply.body().as_str();
        let digest = self.log.digest(&time, body);
        let ending = TicketEnding::Replied {
            succeeded: reply.succeeded(),
            digest: &digest,
            bytes: body.len(),
            inner,
        };
        self.end(&time, &ending);
    }

    /// Ends a launch, such as that of a server or an installer.
    pub fn exited(mut self, reason: &str) {
        self.end(&now(), &TicketEnding::Exited { reason });
    }

    fn end(&mut self, time: &str, ending: &TicketEnding<'_>) {
        let members = ending.encode(self.age(), &self.log.context.redactor);
        let record = self.encode(self.ticket_kind.closing(), time, &members);
        self.has_ended = true;
        self.log.queue(record);
    }
}

impl<A> Deref for Ticket<A> {
    type Target = Recorder;

    fn deref(&self) -> &Recorder {
        &self.recorder
    }
}

impl<A> Drop for Ticket<A> {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        match self.reply.take() {
            Some(reply) => self.end_with_reply(&reply, None),
            None => self.end(&now(), &TicketEnding::Cancelled),
        }
    }
}
