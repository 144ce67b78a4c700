//! What is remembered of a principal for as long as its client runs. It is never on our disk, but replicas tell
//! each other.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ravenclaws_protocol::{NO_SESSION, lock, sha256_hex};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{SeenFiles, State};

/// A client with no session never says that it has ended, so this long a silence does.
const IDLE: Duration = Duration::from_secs(3600);
/// How long the store keeps a session, and what is known of its run.
pub const SESSION_LIFE: Duration = Duration::from_secs(24 * 3600);
/// Of each kind, a run remembers its first call and its latest ones.
const MAX_SOURCES: usize = 4;
pub const MAX_STOPPED: usize = 64;
const APPROVED: &str = "approved ";

/// A call that took in outside content, or read private data.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub call: u64,
    /// Its tool, and what that was for.
    pub what: String,
    /// Whether `call` is in another replica's log.
    #[serde(skip)]
    pub is_elsewhere: bool,
}

impl Source {
    pub fn add_to(self, sources: &mut Vec<Self>) {
        if !sources.contains(&self) {
            sources.push(self);
            sources.drain(1..sources.len().saturating_sub(MAX_SOURCES - 1).max(1));
        }
    }
}

#[derive(Default)]
pub struct Run {
    /// By the id of each approved tool: its pin at the time, and who approved it.
    pub approved: HashMap<String, (String, String)>,
    pub outside: Vec<Source>,
    pub private: Vec<Source>,
    /// Digests of the commands that were refused a connection for what those calls took in.
    pub stopped: Vec<String>,
    /// Each replica has its own.
    pub files: Arc<SeenFiles>,
    /// The fields that the store is known to have.
    told: HashMap<String, String>,
}

impl Run {
    /// What the store lacks. Of the sources it needs only the newest, to know that there are some.
    fn news(&self) -> Vec<(String, String)> {
        let sources = [("outside", &self.outside), ("private", &self.private)].into_iter();
        let sources = sources.filter_map(|(name, all)| {
            Some((
                name.into(),
                json!(all.last().filter(|it| !it.is_elsewhere)?),
            ))
        });
        let approved = self
            .approved
            .iter()
            .map(|(id, approval)| (format!("{APPROVED}{id}"), json!(approval)));
        let stopped = self
            .stopped
            .first()
            .map(|_| ("stopped".into(), json!(self.stopped)));
        let all = sources
            .chain(approved)
            .chain(stopped)
            .map(|(name, value)| (name, value.to_string()));
        all.filter(|(name, text)| self.told.get(name) != Some(text))
            .collect()
    }

    fn hear(&mut self, name: &str, text: &str) -> serde_json::Result<()> {
        let source = || {
            serde_json::from_str(text).map(|source| Source {
                is_elsewhere: true,
                ..source
            })
        };
        match (name, name.strip_prefix(APPROVED)) {
            ("outside", _) => source()?.add_to(&mut self.outside),
            ("private", _) => source()?.add_to(&mut self.private),
            (_, Some(id)) => drop(self.approved.insert(id.into(), serde_json::from_str(text)?)),
            _ => self.stopped = serde_json::from_str(text)?,
        }
        Ok(())
    }
}

/// Each with the time of its last call.
type ByPrincipal = HashMap<String, (Instant, Run)>;

/// There are only so many sessions, which bounds this.
#[derive(Default)]
pub struct Runs(Mutex<HashMap<u64, ByPrincipal>>);

impl Runs {
    pub fn with<T>(&self, run: u64, principal: &str, work: impl FnOnce(&mut Run) -> T) -> T {
        let (mut runs, now) = (lock(&self.0), Instant::now());
        let (used, kept) = runs
            .entry(run)
            .or_default()
            .entry(principal.into())
            .or_insert((now, Run::default()));
        if run == NO_SESSION && now - std::mem::replace(used, now) > IDLE {
            *kept = Run::default();
        }
        work(kept)
    }

    /// Tells the other replicas what is new here. If it `listens`, it also learns what they know.
    pub fn share(&self, store: &State, run: u64, principal: &str, listens: bool) -> io::Result<()> {
        let Some(shared) = &store.shared else {
            return Ok(());
        };
        let (name, life) = (
            format!("runs/{run}-{}", sha256_hex(principal)),
            if run == NO_SESSION {
                IDLE
            } else {
                SESSION_LIFE
            },
        );
        self.with(run, principal, |run| {
            let news = run.news();
            if news.is_empty() && !listens {
                return Ok(());
            }
            let all: HashMap<_, _> = shared.merge(&name, &news, life)?.into_iter().collect();
            run.told.extend(news);
            let heard: Vec<_> = all
                .iter()
                .filter(|(name, text)| run.told.get(*name) != Some(text))
                .collect();
            heard
                .into_iter()
                .try_for_each(|(name, text)| run.hear(name, text))?;
            // If the store has lost something, that is news again.
            run.told = all;
            Ok(())
        })
    }

    pub fn end(&self, run: u64) {
        lock(&self.0).remove(&run);
    }

    /// Forgets the principals that have been silent, which no count of sessions bounds.
    pub fn sweep(&self) {
        lock(&self.0)
            .get_mut(&NO_SESSION)
            .into_iter()
            .for_each(|all| all.retain(|_, (used, _)| used.elapsed() <= IDLE));
    }
}
