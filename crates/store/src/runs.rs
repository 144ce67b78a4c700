//! What is remembered of a principal for as long as its client runs.
//!
//! It is never written to our disk. Replicas tell each other of it through the shared store.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ravenclaws_protocol::{Call, NO_SESSION, lock, sha256_hex};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::redis_store::RedisStore;
use crate::{MAX_MARKS, Mark, Marks, SeenFiles, Store};

/// A client with no session never says that it has ended, so a silence this long ends its run.
const IDLE: Duration = Duration::from_secs(3600);
/// How long the store keeps a session, and what is known of its run.
pub const SESSION_LIFE: Duration = Duration::from_secs(24 * 3600);
/// Of each kind of source, a run remembers the first and the latest ones, up to this many in all.
const MAX_SOURCES: usize = 4;
const MAX_BLOCKED_COMMANDS: usize = 64;
/// Data flow only asks whether all private data is from one or two given origins.
const MAX_PRIVATE_ORIGINS: usize = 3;
const MAX_APPROVALS: usize = 1024;

const RUNS_FOLDER: &str = "runs";
const MARKS_FOLDER: &str = "marks";

// The fields of a run's entry in the shared store.
const OUTSIDE_FIELD: &str = "outside";
const PRIVATE_FIELD: &str = "private";
const BLOCKED_FIELD: &str = "stopped";
const CHANGED_FIELD: &str = "changed";
const APPROVED_FIELD_PREFIX: &str = "approved ";
const ORIGIN_FIELD_PREFIX: &str = "origin ";
/// The value of a field that only has to be there.
const PRESENT: &str = "[]";

/// A call that took in outside content, or read private data.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DataSource {
    /// The `seq` of the call's record.
    pub call: u64,
    /// Its tool, and what the tool was used on.
    pub what: String,
    /// Whether `call` is in another replica's log.
    #[serde(skip)]
    pub is_elsewhere: bool,
    /// Whether `what` surely holds no address. If not, the shared store gets only the tool's name.
    #[serde(skip)]
    pub is_free_of_addresses: bool,
}

impl DataSource {
    /// Adds this source to a bounded list.
    pub fn add_to(self, sources: &mut Vec<Self>) {
        // A source that comes back from a chained instance has lost `is_free_of_addresses`.
        let is_same = |known: &Self| {
            (known.call, &known.what, known.is_elsewhere)
                == (self.call, &self.what, self.is_elsewhere)
        };
        if sources.iter().any(is_same) {
            return;
        }
        sources.push(self);
        while sources.len() > MAX_SOURCES {
            sources.remove(1);
        }
    }
}

/// A person's yes to a tool, for the rest of a run.
#[derive(Clone)]
pub struct RunApproval {
    /// The tool's pin at the time. The approval lapses when the tool changes.
    pub pin: String,
    /// Who approved it, and where.
    pub by: String,
}

/// What one principal has done and been granted in one session.
#[derive(Default)]
pub struct Run {
    /// Approvals for this run, by the id of the approved tool, or of the tool at one destination.
    pub approved: HashMap<String, RunApproval>,
    /// The calls that took in content which a stranger could have written.
    pub outside: Vec<DataSource>,
    /// The calls that read private data.
    pub private: Vec<DataSource>,
    /// What vouches for the destinations to which the run may send.
    pub marks: Marks,
    /// Whether files or a local server's data may have been changed since outside content came.
    pub has_changed_data: bool,
    /// The places from which the run's private data came.
    private_origins: Vec<Mark>,
    /// The versions of files that the run has read. Each replica has its own.
    pub files: Arc<SeenFiles>,
    /// Digests of the commands that data flow refused a connection, newest first.
    blocked_commands: Vec<String>,
    /// The fields that the shared store is known to have.
    stored_fields: HashMap<String, String>,
}

impl Run {
    /// Remembers that data flow refused a connection to the command with this digest.
    pub fn note_blocked(&mut self, digest: String) {
        self.blocked_commands.insert(0, digest);
        self.blocked_commands.truncate(MAX_BLOCKED_COMMANDS);
    }

    pub fn was_blocked(&self, digest: &str) -> bool {
        self.blocked_commands
            .iter()
            .any(|blocked| blocked == digest)
    }

    /// Remembers a yes for the run. Past the bound it covers only its own call.
    pub fn approve(&mut self, id: &str, approval: RunApproval) {
        if self.approved.len() < MAX_APPROVALS || self.approved.contains_key(id) {
            self.approved.insert(id.into(), approval);
        }
    }

    pub fn note_private_origin(&mut self, origin: Mark) {
        let origins = &mut self.private_origins;
        if origins.len() < MAX_PRIVATE_ORIGINS && !origins.contains(&origin) {
            origins.push(origin);
        }
    }

    pub fn private_origins(&self) -> &[Mark] {
        &self.private_origins
    }

    /// The fields that the store lacks. It needs only the newest source of each kind, to know that
    /// there are some.
    fn unstored_fields(&self) -> Vec<(String, String)> {
        let mut fields = Vec::new();
        for (name, sources) in [
            (OUTSIDE_FIELD, &self.outside),
            (PRIVATE_FIELD, &self.private),
        ] {
            if let Some(newest) = sources.last()
                && !newest.is_elsewhere
            {
                let what = match newest.what.split_once(' ') {
                    Some((tool, _)) if !newest.is_free_of_addresses => tool,
                    _ => &newest.what,
                };
                let value = json!({"call": newest.call, "what": what});
                fields.push((name.to_owned(), value.to_string()));
            }
        }
        for origin in &self.private_origins {
            let name = format!("{ORIGIN_FIELD_PREFIX}{}", String::from(*origin));
            fields.push((name, PRESENT.into()));
        }
        if self.has_changed_data {
            fields.push((CHANGED_FIELD.into(), PRESENT.into()));
        }
        for (id, approval) in &self.approved {
            let value = json!([approval.pin, approval.by]);
            fields.push((format!("{APPROVED_FIELD_PREFIX}{id}"), value.to_string()));
        }
        if !self.blocked_commands.is_empty() {
            fields.push((
                BLOCKED_FIELD.to_owned(),
                json!(self.blocked_commands).to_string(),
            ));
        }
        fields.retain(|(name, text)| self.stored_fields.get(name) != Some(text));
        fields
    }

    /// Takes in a field that another replica stored.
    fn learn(&mut self, name: &str, text: &str) -> serde_json::Result<()> {
        if let Some(id) = name.strip_prefix(APPROVED_FIELD_PREFIX) {
            let (pin, by) = serde_json::from_str(text)?;
            self.approve(id, RunApproval { pin, by });
            return Ok(());
        }
        if let Some(origin) = name.strip_prefix(ORIGIN_FIELD_PREFIX) {
            self.note_private_origin(serde_json::from_value(origin.into())?);
            return Ok(());
        }
        let sources = match name {
            OUTSIDE_FIELD => &mut self.outside,
            PRIVATE_FIELD => &mut self.private,
            BLOCKED_FIELD => {
                self.blocked_commands = serde_json::from_str(text)?;
                return Ok(());
            }
            _ => {
                self.has_changed_data |= name == CHANGED_FIELD;
                return Ok(());
            }
        };
        let source = DataSource {
            is_elsewhere: true,
            ..serde_json::from_str(text)?
        };
        source.add_to(sources);
        Ok(())
    }
}

/// Names one principal's run.
#[derive(Clone)]
pub struct RunKey {
    /// The session, or [`NO_SESSION`].
    pub session: u64,
    pub principal: String,
}

impl RunKey {
    pub fn of(call: &Call) -> Self {
        Self {
            session: call.session(),
            principal: call.caller.principal.key(),
        }
    }

    /// The name of the run's entry in one folder of the shared store.
    fn entry_in(&self, folder: &str) -> String {
        format!("{folder}/{}-{}", self.session, sha256_hex(&self.principal))
    }

    /// How long the shared store keeps that entry.
    fn life(&self) -> Duration {
        if self.session == NO_SESSION {
            IDLE
        } else {
            SESSION_LIFE
        }
    }
}

struct TrackedRun {
    run: Run,
    last_used: Instant,
}

/// All runs, by session and then by principal. The limit on sessions bounds it.
pub struct Runs {
    sessions: Mutex<HashMap<u64, HashMap<String, TrackedRun>>>,
    store: Store,
}

impl Runs {
    pub fn new(store: &Store) -> Self {
        Self {
            sessions: Mutex::default(),
            store: store.clone(),
        }
    }

    /// Whether other replicas have to be told of what happens here.
    pub fn are_shared(&self) -> bool {
        self.store.is_shared()
    }

    /// Reads or changes a run, which is started if it is new.
    pub fn with<T>(&self, key: &RunKey, work: impl FnOnce(&mut Run) -> T) -> T {
        let now = Instant::now();
        let mut sessions = lock(&self.sessions);
        let tracked = sessions
            .entry(key.session)
            .or_default()
            .entry(key.principal.clone())
            .or_insert_with(|| TrackedRun {
                run: Run::default(),
                last_used: now,
            });
        if key.session == NO_SESSION && now - tracked.last_used > IDLE {
            tracked.run = Run::default();
        }
        tracked.last_used = now;
        work(&mut tracked.run)
    }

    /// Tells the other replicas what is new here, and learns what they know.
    pub async fn synchronize(&self, key: &RunKey) -> io::Result<()> {
        match self.store.redis() {
            Some(redis) => Box::pin(self.exchange(redis, key)).await,
            None => Ok(()),
        }
    }

    /// Tells the other replicas what is new here, if anything is.
    pub async fn publish(&self, key: &RunKey) -> io::Result<()> {
        let Some(redis) = self.store.redis() else {
            return Ok(());
        };
        if !self.with(key, |run| run.unstored_fields()).is_empty() {
            self.synchronize(key).await?;
        }

        let (marks, count) = self.with(key, |run| run.marks.unstored());
        if !marks.is_empty() {
            let members: Vec<String> = marks.into_iter().map(String::from).collect();
            let name = key.entry_in(MARKS_FOLDER);
            redis
                .add_newest(&name, &members, MAX_MARKS, key.life())
                .await?;
            self.with(key, |run| run.marks.note_stored(count));
        }
        Ok(())
    }

    /// Takes in those of the `wanted` marks that other replicas have. A run can have thousands, so
    /// they are not exchanged with the rest.
    pub async fn fetch_marks(&self, key: &RunKey, mut wanted: Vec<Mark>) -> io::Result<()> {
        let Some(redis) = self.store.redis() else {
            return Ok(());
        };
        self.with(key, |run| wanted.retain(|mark| !run.marks.contains(*mark)));
        if wanted.is_empty() {
            return Ok(());
        }

        let members: Vec<String> = wanted.iter().copied().map(String::from).collect();
        let found = redis
            .has_each(&key.entry_in(MARKS_FOLDER), &members)
            .await?;
        self.with(key, |run| {
            for (mark, is_found) in wanted.into_iter().zip(found) {
                if is_found {
                    run.marks.add(mark);
                }
            }
        });
        Ok(())
    }

    async fn exchange(&self, redis: &Arc<RedisStore>, key: &RunKey) -> io::Result<()> {
        // Other calls of this run go on during the wait. The reply is therefore compared with what
        // was known when the command was sent, so that none of our own fields passes for foreign.
        let (unstored, mut expected) = self.with(key, |run| {
            (run.unstored_fields(), run.stored_fields.clone())
        });
        let stored = redis
            .merge(&key.entry_in(RUNS_FOLDER), &unstored, key.life())
            .await?;
        expected.extend(unstored);

        self.with(key, |run| {
            for (name, text) in &stored {
                if expected.get(name) != Some(text) {
                    run.learn(name, text)?;
                }
            }
            // A field that the store has lost is sent again next time.
            run.stored_fields = stored.into_iter().collect();
            Ok(())
        })
    }

    /// Forgets the runs of a session that has ended.
    pub fn end(&self, session: u64) {
        lock(&self.sessions).remove(&session);
    }

    /// Forgets the idle runs that have no session, since no limit on sessions bounds those.
    pub fn sweep(&self) {
        if let Some(runs) = lock(&self.sessions).get_mut(&NO_SESSION) {
            runs.retain(|_, tracked| tracked.last_used.elapsed() <= IDLE);
        }
    }
}
