//! The way back to a client: what it can do, and how notifications and questions reach it.

use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Raw, Reply};

/// The severity of a log message, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// A server's request to a client.
#[derive(Clone)]
pub struct Question {
    pub method: String,
    /// A JSON object.
    pub params: Raw,
}

/// What a transport does for a [`Peer`].
pub trait ClientChannel: Send + Sync {
    /// Never waits. Returns false if the client reads too slowly, or does not want it.
    fn notify(&self, method: &str, params: &Raw) -> bool;

    /// Returns a reply for each question. Dropping the future withdraws them.
    fn ask(&self, questions: Vec<Question>) -> BoxFuture<'_, Vec<Reply>>;
}

/// The run that a principal's calls share when they come with no session.
pub const NO_SESSION: u64 = 0;

type Filter = Box<dyn Fn(&Raw) -> Raw + Send + Sync>;

pub struct Peer {
    /// The same for all calls that are known to come from one client.
    pub client: u64,
    /// The session that the call belongs to. What is remembered of a run ends with it.
    pub run: u64,
    /// Whether it speaks the stateless era.
    pub is_modern: bool,
    /// A JSON object, as the client declared it.
    pub capabilities: Raw,
    pub log_level: Option<Level>,
    pub wants_progress: bool,
    /// The parameters with which the client cancelled this call.
    pub cancellation: OnceLock<Raw>,
    /// Set once a person has said yes to this call.
    pub approval: OnceLock<()>,
    /// What this call's notifications pass through, if its result is redacted.
    pub filter: OnceLock<Filter>,
    pub way: Box<dyn ClientChannel>,
}

impl Peer {
    pub const PROGRESS: &str = "notifications/progress";

    /// Progress is advice, so a client that reads too slowly misses some.
    pub fn progress(&self, params: &Raw) -> bool {
        self.notify(Self::PROGRESS, params)
    }

    pub fn notify(&self, method: &str, params: &Raw) -> bool {
        let filtered = self.filter.get().map(|filter| filter(params));
        self.way.notify(method, filtered.as_ref().unwrap_or(params))
    }
}
