//! The log as the pipeline uses it. An intent is written before its call runs; results, signatures,
//! syncs and witnesses are shared and kept off the call's path.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use ravenclaws_config::Config;
use ravenclaws_config::audit::{Durability, Keeping};
use ravenclaws_policy::Permit;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::{Decision, lock, sha256_hex};
use ravenclaws_store::State;
use serde_json::{Value, json};

use super::files::Source;
use super::key::Keys;
use super::record::{Intent, digest, members, now};
use super::ticket::Ticket;
use super::upkeep::Upkeep;
use super::write::{Draft, Due, Locked, Writer, Written};

const LOCK_RETRY: Duration = Duration::from_micros(500);

#[derive(Debug, thiserror::Error)]
#[error("the audit log {} cannot be written: {cause}", path.display())]
pub struct LogError {
    path: PathBuf,
    cause: io::Error,
}

/// What the records of one policy snapshot share.
pub struct Context {
    pub policy_hash: String,
    pub screen: Arc<Redactor>,
    pub keeping: Keeping,
    pub lock_wait: Duration,
    pub sandbox_enabled: bool,
    pub tap: Option<super::Tap>,
}

/// The config as a `start` record holds it. The hash of this text names the policy in other records.
pub fn recorded_policy(config: &Config, screen: &Redactor) -> serde_json::Result<String> {
    Ok(screen.json(serde_json::to_string(config)?))
}

impl Context {
    /// `policy` is the config as it is recorded.
    pub fn new(config: &Config, policy: &str, screen: Arc<Redactor>) -> Self {
        Self {
            policy_hash: sha256_hex(policy),
            screen,
            keeping: config.keeping.clone(),
            lock_wait: Duration::from_secs(config.limits.log_lock_secs),
            sandbox_enabled: config.sandbox_enabled,
            tap: None,
        }
    }
}

/// Where a record lies.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Position {
    pub origin: String,
    pub seq: u64,
}

pub(super) struct Shared {
    /// As the config spells it.
    path: PathBuf,
    pub source: Source,
    pub state: State,
    run: String,
    pub writer: Mutex<Writer>,
    /// The newest, which upkeep follows.
    context: Mutex<Arc<Context>>,
    pub upkeep: Upkeep,
}

#[derive(Clone)]
pub struct Log {
    pub(super) shared: Arc<Shared>,
    pub(super) context: Arc<Context>,
}

/// Unlike tokio's `yield_now`, this costs no poll for I/O.
async fn let_others_run() {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// If a call is given up after its record was written, but before it has its ticket, this ends it on record.
struct Unclaimed<'a>(Option<&'a Log>, &'a Due);

impl Drop for Unclaimed<'_> {
    fn drop(&mut self) {
        if let Some((log, written)) = self.0.zip(self.1.written.get()) {
            drop(Ticket::new(log, "call", written.clone(), "result"));
        }
    }
}

impl Log {
    /// Opens the log and records the start of this run, with the members of `start`.
    pub fn open(
        path: &Path,
        state: &State,
        context: Context,
        start: &Value,
    ) -> Result<Self, LogError> {
        let fault = |cause| LogError {
            path: path.into(),
            cause,
        };
        let keys = Keys::load_or_make(state)
            .map_err(|error| io::Error::other(format!("no signing key: {error}")))
            .map_err(fault)?;
        let (run, source) = (
            hex::encode(ravenclaws_protocol::random::<8>().map_err(fault)?),
            Source::new(path),
        );
        let writer = Mutex::new(Writer::new(
            source.clone(),
            state.clone(),
            keys,
            &run,
            context.screen.clone(),
        ));
        let (context, upkeep) = (Mutex::new(Arc::new(context)), Upkeep::default());
        let log = Self::newest(Arc::new(Shared {
            path: path.into(),
            source,
            state: state.clone(),
            run,
            writer,
            context,
            upkeep,
        }));
        log.instruct_writer(start);
        log.begin_upkeep();
        Ok(log)
    }

    pub(super) fn newest(shared: Arc<Shared>) -> Self {
        let context = lock(&shared.context).clone();
        Self { shared, context }
    }

    fn instruct_writer(&self, start: &Value) {
        let mut writer = lock(&self.shared.writer);
        writer.start = self.context.screen.json(members(start));
        writer.tap = self.context.tap.clone();
        writer.screen = self.context.screen.clone();
        writer.segment_bytes = u64::from(self.context.keeping.segment_kb) << 10;
    }

    /// The same run under another policy, which is recorded.
    pub fn reloaded(&self, context: Context, start: &Value) -> Self {
        *lock(&self.shared.context) = Arc::new(context);
        let log = Self::newest(self.shared.clone());
        log.instruct_writer(start);
        log.note("reload", start);
        log
    }

    pub fn path(&self) -> &Path {
        &self.shared.path
    }

    pub fn run(&self) -> &str {
        &self.shared.run
    }

    pub fn policy_hash(&self) -> &str {
        &self.context.policy_hash
    }

    /// The position of a record that this run has just written.
    pub fn position(&self, seq: u64) -> Position {
        Position {
            origin: lock(&self.shared.writer).chain.origin.to_string(),
            seq,
        }
    }

    /// Records something about the run as a whole, with the next write.
    pub fn note(&self, kind: &'static str, details: &Value) {
        self.queue(self.draft(kind, &now(), &self.context.screen.json(members(details))));
    }

    /// The same, for something that is about to be done.
    pub async fn record(&self, kind: &'static str, details: &Value) -> Result<(), LogError> {
        self.append(self.draft(kind, &now(), &self.context.screen.json(members(details))))
            .await
            .map(drop)
    }

    pub(super) fn fault(&self, cause: io::Error) -> LogError {
        LogError {
            path: self.shared.path.clone(),
            cause,
        }
    }

    pub(super) fn draft(&self, kind: &'static str, time: &str, members: &str) -> Draft {
        let sandbox = if self.context.sandbox_enabled {
            ""
        } else {
            ",\"sandbox_enabled\":false"
        };
        let members = [
            "\"time\":\"",
            time,
            "\",\"run\":\"",
            &self.shared.run,
            "\",",
            members,
            sandbox,
        ]
        .concat();
        Draft {
            kind,
            members,
            about: None,
        }
    }

    /// The digest of `bytes` for this run's record of that `time`.
    pub(super) fn digest(&self, time: &str, bytes: &str) -> String {
        let salt = lock(&self.shared.writer)
            .keys
            .current()
            .salt(&self.shared.run, time);
        digest(&salt, bytes.as_bytes())
    }

    /// `refused` counts what cannot go ahead if `work` fails.
    pub(super) async fn locked<T>(
        &self,
        refused: u64,
        mut work: impl FnMut(&mut Writer) -> io::Result<Locked<T>>,
    ) -> Result<T, LogError> {
        let mut since = None;
        let cause = loop {
            match work(&mut lock(&self.shared.writer)) {
                Ok(Locked::Done(done)) => return Ok(done),
                Ok(Locked::Busy) => {}
                Err(cause) => break cause,
            }
            if since.get_or_insert_with(Instant::now).elapsed() > self.context.lock_wait {
                let seconds = self.context.lock_wait.as_secs();
                break io::Error::other(format!(
                    "another process has held its lock for {seconds} s ([limits] log_lock_secs)"
                ));
            }
            tokio::time::sleep(LOCK_RETRY).await;
        };
        Err(self.failed(cause, refused))
    }

    fn failed(&self, cause: io::Error, refused: u64) -> LogError {
        lock(&self.shared.writer).failed(&cause, refused);
        self.shared.upkeep.unsealed.notify_one();
        self.fault(cause)
    }

    pub(super) async fn append(&self, draft: Draft) -> Result<Written, LogError> {
        self.write(&*self.expect(draft)?).await
    }

    fn expect(&self, draft: Draft) -> Result<Arc<Due>, LogError> {
        let due = lock(&self.shared.writer).expect(draft);
        due.map_err(|cause| self.failed(cause, 1))
    }

    async fn write(&self, due: &Due) -> Result<Written, LogError> {
        let written = self.locked(1, |writer| writer.append(due)).await?;
        self.shared.upkeep.unsealed.notify_one();
        if self.context.keeping.durability == Durability::Sync {
            written
                .disk
                .synced(written.failures)
                .await
                .map_err(|cause| self.failed(cause, 1))?;
        }
        Ok(written)
    }

    /// Queues a record for the next write, at most 100 ms away.
    pub(super) fn queue(&self, draft: Draft) {
        lock(&self.shared.writer).queue(draft);
        self.shared.upkeep.unsealed.notify_one();
    }

    fn call(&self, intent: &Intent<'_>, decision: &Decision) -> Draft {
        let time = now();
        let mut members = intent.members(decision, &self.context.screen, |arguments| {
            self.digest(&time, arguments)
        });
        members.extend([",\"policy\":\"", &self.context.policy_hash, "\""]);
        self.draft("call", &time, &members)
    }

    /// Records a call that does not run.
    pub async fn refuse(&self, intent: &Intent<'_>, decision: &Decision) -> Result<u64, LogError> {
        Ok(self.append(self.call(intent, decision)).await?.seq)
    }

    /// Records a call that is about to run. No executor runs without the ticket.
    pub async fn begin(&self, permit: Permit, intent: &Intent<'_>) -> Result<Ticket, LogError> {
        let due = self.expect(self.call(intent, permit.decision()))?;
        let mut unclaimed = Unclaimed(Some(self), &due);
        // Calls that came together share a write.
        let_others_run().await;
        let written = self.write(&due).await?;
        unclaimed.0 = None;
        Ok(Ticket::new(self, "call", written, "result"))
    }

    /// Records the start of a server, whose ticket lasts as long as its process.
    pub async fn launch(
        &self,
        verdict: Result<Permit, Decision>,
        details: &Value,
    ) -> Result<Result<Ticket, Decision>, LogError> {
        let decision = verdict
            .as_ref()
            .map_or_else(|refusal| refusal, Permit::decision);
        let tail = members(&json!({"decision": decision, "policy": self.context.policy_hash}));
        let members = self
            .context
            .screen
            .json(format!("{},{tail}", members(details)));
        let written = self.append(self.draft("launch", &now(), &members)).await?;
        Ok(verdict.map(|_| Ticket::new(self, "launch", written, "exit")))
    }
}
