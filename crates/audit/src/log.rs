//! The log as the pipeline uses it.
//!
//! A call's intent is written before the call runs. Results, signatures, syncs and witnessing are
//! shared among calls, and kept off the call's path.

use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use ravenclaws_config::Config;
use ravenclaws_config::audit::{AuditSettings, Durability};
use ravenclaws_policy::redact::Redactor;
use ravenclaws_policy::{LaunchPermit, Permit};
use ravenclaws_protocol::{Decision, lock, random, sha256_hex};
use ravenclaws_store::StateFolder;
use serde::Serialize;
use serde_json::Value;

use crate::files::LogFiles;
use crate::key::SigningKeys;
use crate::maintenance::Maintenance;
use crate::record::{
    CallIntent, ChangesRecord, LaunchRecord, Record, RecordKind, RecordPosition, RunDescription,
    members_of, now, salted_digest,
};
use crate::tap::LogTap;
use crate::ticket::{Ticket, TicketKind};
use crate::write::{AwaitedRecord, EncodedRecord, LockAttempt, Writer, WrittenRecord};

const LOCK_RETRY_INTERVAL: Duration = Duration::from_micros(500);
const RUN_ID_BYTES: usize = 8;

/// A record could not be written, so whatever needed the record must not go ahead.
#[derive(Debug, thiserror::Error)]
#[error("the audit log {} cannot be written: {cause}", path.display())]
pub struct LogError {
    path: PathBuf,
    cause: io::Error,
}

/// What all records that are written under one policy share.
pub struct LogContext {
    pub policy_hash: String,
    pub redactor: Arc<Redactor>,
    pub settings: AuditSettings,
    /// How long a write waits for another process to release the log's lock.
    pub lock_wait: Duration,
    pub sandbox_enabled: bool,
    pub tap: Option<LogTap>,
}

/// The config as a `start` record holds it. Other records name the policy by this text's hash.
pub fn recorded_policy(config: &Config, redactor: &Redactor) -> serde_json::Result<String> {
    Ok(redactor.redact_json(serde_json::to_string(config)?))
}

impl LogContext {
    /// `policy` is the config as [`recorded_policy`] gives it.
    pub fn new(config: &Config, policy: &str, redactor: Arc<Redactor>) -> Self {
        Self {
            policy_hash: sha256_hex(policy),
            redactor,
            settings: config.audit.clone(),
            lock_wait: Duration::from_secs(config.limits.log_lock_secs),
            sandbox_enabled: config.sandbox_enabled,
            tap: None,
        }
    }
}

/// What all handles to one run's log share, whatever their policy.
pub(crate) struct SharedLog {
    /// The path as the config spells it.
    path: PathBuf,
    pub files: LogFiles,
    pub state: StateFolder,
    run: String,
    pub writer: Mutex<Writer>,
    /// The context of the newest policy, which maintenance follows.
    newest_context: Mutex<Arc<LogContext>>,
    pub maintenance: Maintenance,
}

/// A handle to the log, for one run under one policy. Clones are cheap.
#[derive(Clone)]
pub struct Log {
    pub(crate) shared: Arc<SharedLog>,
    pub(crate) context: Arc<LogContext>,
}

/// Whether a failed write makes a call or a connection fail. The `recovery` record counts those.
#[derive(Clone, Copy)]
pub(crate) enum OnWriteFailure {
    CountRefusal,
    CountNothing,
}

// Opening and reloading.
impl Log {
    /// Opens the log and records the start of this run.
    pub fn open(
        path: &Path,
        state: &StateFolder,
        context: LogContext,
        description: &RunDescription,
    ) -> Result<Self, LogError> {
        let log_error = |cause| LogError {
            path: path.into(),
            cause,
        };
        let keys = SigningKeys::load_or_make(state)
            .map_err(|error| log_error(io::Error::other(format!("no signing key: {error}"))))?;
        let run = hex::encode(random::<RUN_ID_BYTES>().map_err(log_error)?);
        let files = LogFiles::new(path);
        let redactor = context.redactor.clone();
        let writer = Writer::new(files.clone(), state.clone(), keys, &run, redactor);

        let log = Self::with_newest_context(Arc::new(SharedLog {
            path: path.into(),
            files,
            state: state.clone(),
            run,
            writer: Mutex::new(writer),
            newest_context: Mutex::new(Arc::new(context)),
            maintenance: Maintenance::default(),
        }));
        log.configure_writer(description);
        log.start_maintenance();
        Ok(log)
    }

    /// A handle for the same run under another policy. The change is recorded.
    pub fn reloaded(&self, context: LogContext, description: &RunDescription) -> Self {
        let log = self.switch_context(context, description);
        log.note(&Record::Reload(description.clone()));
        log
    }

    fn switch_context(&self, context: LogContext, description: &RunDescription) -> Self {
        *lock(&self.shared.newest_context) = Arc::new(context);
        let log = Self::with_newest_context(self.shared.clone());
        log.configure_writer(description);
        log
    }

    pub(crate) fn with_newest_context(shared: Arc<SharedLog>) -> Self {
        let context = lock(&shared.newest_context).clone();
        Self { shared, context }
    }

    fn configure_writer(&self, description: &RunDescription) {
        let mut writer = lock(&self.shared.writer);
        writer.run_description = self.redacted_members(description);
        writer.tap = self.context.tap.clone();
        writer.redactor = self.context.redactor.clone();
        writer.segment_bytes = u64::from(self.context.settings.segment_kb) * 1024;
    }

    /// The log's path as the config spells it.
    pub fn path(&self) -> &Path {
        &self.shared.path
    }

    /// This run's id.
    pub fn run(&self) -> &str {
        &self.shared.run
    }

    pub fn policy_hash(&self) -> &str {
        &self.context.policy_hash
    }

    /// The position of a record that this run has just written.
    pub fn position(&self, seq: u64) -> RecordPosition {
        let origin = lock(&self.shared.writer).chain.origin.to_string();
        RecordPosition { origin, seq }
    }
}

// Recording.
impl Log {
    /// Records a call that is about to run. No executor runs without the ticket.
    pub async fn begin<A>(
        &self,
        permit: Permit<A>,
        intent: &CallIntent<'_>,
    ) -> Result<Ticket<A>, LogError> {
        let awaited = self.register(self.encode_call(intent, permit.decision()))?;
        let mut guard = AbandonedCallGuard {
            log: self,
            call: &awaited,
            is_armed: true,
        };

        // Calls that arrived together share a write.
        yield_to_other_tasks().await;
        let written = self.write(&awaited).await?;

        guard.is_armed = false;
        Ok(Ticket::new(
            self,
            TicketKind::Call,
            written,
            permit.into_action(),
        ))
    }

    /// Records a call that was denied or is being asked about, and returns its `seq`.
    pub async fn record_refusal(
        &self,
        intent: &CallIntent<'_>,
        decision: &Decision,
    ) -> Result<u64, LogError> {
        let written = self.append(self.encode_call(intent, decision)).await?;
        Ok(written.seq)
    }

    /// Records the start of a server or the like, whose ticket lasts as long as it runs.
    /// `details` is a JSON object, which becomes [`LaunchRecord::details`].
    pub async fn begin_launch<A>(
        &self,
        permit: LaunchPermit<A>,
        details: &Value,
    ) -> Result<Ticket<A>, LogError> {
        let record = self.encode_launch(permit.decision(), details);
        let written = self.append(record).await?;
        Ok(Ticket::new(
            self,
            TicketKind::Launch,
            written,
            permit.into_action(),
        ))
    }

    /// Records a launch that does not go ahead.
    pub async fn record_refused_launch(
        &self,
        refusal: &Decision,
        details: &Value,
    ) -> Result<(), LogError> {
        self.append(self.encode_launch(refusal, details)).await?;
        Ok(())
    }

    /// Records something about the run as a whole that has happened, with the next write.
    pub fn note(&self, record: &Record) {
        self.queue(self.encode_redacted(record.kind(), record));
    }

    /// Records something about the run as a whole that is about to be done, and waits for the
    /// write. Returns the record's `seq`.
    pub async fn record(&self, record: &Record) -> Result<u64, LogError> {
        let encoded = self.encode_redacted(record.kind(), record);
        Ok(self.append(encoded).await?.seq)
    }

    /// Like [`Self::note`]. The record's plain hashes are replaced with salted digests.
    pub fn note_changes(&self, record: ChangesRecord) {
        let time = now();
        let members = self.salted_members(&time, record);
        self.queue(self.encode(RecordKind::Changes, &time, &members));
    }
}

// Encoding.
impl Log {
    pub(crate) fn redacted_members(&self, payload: &impl Serialize) -> String {
        self.context.redactor.redact_json(members_of(payload))
    }

    /// Puts this run's part of the envelope around `members`, which must be redacted already.
    pub(crate) fn encode(&self, kind: RecordKind, time: &str, members: &str) -> EncodedRecord {
        debug_assert!(kind.can_be_appended(), "`{kind}` cannot be appended");

        let run = &self.shared.run;
        let sandbox = if self.context.sandbox_enabled {
            ""
        } else {
            r#","sandbox_enabled":false"#
        };
        let parts = [
            "\"time\":\"",
            time,
            "\",\"run\":\"",
            run,
            "\",",
            members,
            sandbox,
        ];
        EncodedRecord {
            kind,
            members: parts.concat(),
            subject_origin: None,
        }
    }

    fn encode_redacted(&self, kind: RecordKind, payload: &impl Serialize) -> EncodedRecord {
        self.encode(kind, &now(), &self.redacted_members(payload))
    }

    /// Encodes a record that holds only public values, which redaction could only damage.
    pub(crate) fn encode_unredacted(&self, record: &Record) -> EncodedRecord {
        self.encode(record.kind(), &now(), &members_of(record))
    }

    fn encode_call(&self, intent: &CallIntent<'_>, decision: &Decision) -> EncodedRecord {
        let time = now();
        let members = intent.encode(
            decision,
            &self.context.policy_hash,
            &self.context.redactor,
            |arguments| self.digest(&time, arguments),
        );
        self.encode(RecordKind::Call, &time, &members)
    }

    fn encode_launch(&self, decision: &Decision, details: &Value) -> EncodedRecord {
        let record = Record::Launch(LaunchRecord {
            details: details.as_object().cloned().unwrap_or_default(),
            decision: decision.clone(),
            policy: self.context.policy_hash.clone(),
        });
        self.encode_redacted(record.kind(), &record)
    }

    /// The salted digest of `text`, for this run's record of that `time`.
    pub(crate) fn digest(&self, time: &str, text: &str) -> String {
        salted_digest(&self.salt(time), text.as_bytes())
    }

    /// The members of a `changes` record of that `time`.
    pub(crate) fn salted_members(&self, time: &str, mut record: ChangesRecord) -> String {
        if !record.files.is_empty() {
            record.salt_hashes(&self.salt(time));
        }
        self.redacted_members(&record)
    }

    fn salt(&self, time: &str) -> String {
        let writer = lock(&self.shared.writer);
        writer.keys.current().salt(&self.shared.run, time)
    }
}

// Driving the writer.
impl Log {
    /// Queues a record for the next write, which is at most 100 ms away.
    pub(crate) fn queue(&self, record: EncodedRecord) {
        lock(&self.shared.writer).queue(record);
        self.shared.maintenance.request_checkpoint();
    }

    /// Writes a record, and returns once it is as durable as the config demands.
    pub(crate) async fn append(&self, record: EncodedRecord) -> Result<WrittenRecord, LogError> {
        let awaited = self.register(record)?;
        self.write(&awaited).await
    }

    fn register(&self, record: EncodedRecord) -> Result<Arc<AwaitedRecord>, LogError> {
        // The guard must be released before `write_failed` locks the writer again.
        let registered = lock(&self.shared.writer).register(record);
        registered.map_err(|cause| self.write_failed(cause, OnWriteFailure::CountRefusal))
    }

    async fn write(&self, awaited: &AwaitedRecord) -> Result<WrittenRecord, LogError> {
        let written = self
            .retry_while_busy(OnWriteFailure::CountRefusal, |writer| {
                writer.append(awaited)
            })
            .await?;
        self.shared.maintenance.request_checkpoint();

        if self.context.settings.durability == Durability::Sync {
            written
                .file
                .wait_for_sync(written.earlier_sync_failures)
                .await
                .map_err(|cause| self.write_failed(cause, OnWriteFailure::CountRefusal))?;
        }
        Ok(written)
    }

    /// Runs `work` again for as long as another process holds the log's lock, up to the
    /// configured limit.
    pub(crate) async fn retry_while_busy<T>(
        &self,
        on_failure: OnWriteFailure,
        mut work: impl FnMut(&mut Writer) -> io::Result<LockAttempt<T>>,
    ) -> Result<T, LogError> {
        let mut busy_since = None;
        let cause = loop {
            match work(&mut lock(&self.shared.writer)) {
                Ok(LockAttempt::Done(value)) => return Ok(value),
                Ok(LockAttempt::Busy) => {}
                Err(cause) => break cause,
            }

            if busy_since.get_or_insert_with(Instant::now).elapsed() > self.context.lock_wait {
                let seconds = self.context.lock_wait.as_secs();
                break io::Error::other(format!(
                    "another process has held its lock for {seconds} s ([limits] log_lock_secs)"
                ));
            }
            tokio::time::sleep(LOCK_RETRY_INTERVAL).await;
        };
        Err(self.write_failed(cause, on_failure))
    }

    /// Notes the outage for a later `recovery` record, and makes maintenance try the log again.
    fn write_failed(&self, cause: io::Error, on_failure: OnWriteFailure) -> LogError {
        let refused = match on_failure {
            OnWriteFailure::CountRefusal => 1,
            OnWriteFailure::CountNothing => 0,
        };
        lock(&self.shared.writer).note_failure(&cause, refused);
        self.shared.maintenance.request_checkpoint();
        self.error(cause)
    }

    pub(crate) fn error(&self, cause: io::Error) -> LogError {
        LogError {
            path: self.shared.path.clone(),
            cause,
        }
    }
}

/// Records a call as cancelled if it is abandoned after its record was written, but before it has
/// a ticket that would record this.
struct AbandonedCallGuard<'a> {
    log: &'a Log,
    call: &'a AwaitedRecord,
    is_armed: bool,
}

impl Drop for AbandonedCallGuard<'_> {
    fn drop(&mut self) {
        if self.is_armed
            && let Some(written) = self.call.written.get()
        {
            drop(Ticket::new(self.log, TicketKind::Call, written.clone(), ()));
        }
    }
}

/// Lets the other ready tasks run. Unlike tokio's `yield_now`, this costs no poll for I/O.
async fn yield_to_other_tasks() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
