//! The client's side of a call: what the client can do, and how notifications and requests for
//! input reach it.

use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::compat::Era;
use crate::{Raw, Reply};

/// The severity of an MCP log message, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// A server's request to a client, such as an elicitation.
#[derive(Clone)]
pub struct Question {
    pub method: String,
    /// A JSON object.
    pub params: Raw,
}

/// How a transport carries messages to a [`Peer`].
pub trait ClientChannel: Send + Sync {
    /// Sends a notification without waiting. Returns false if the client reads too slowly, or does
    /// not want the notification.
    fn notify(&self, method: &str, params: &Raw) -> bool;

    /// Returns a reply for each question. Dropping the future withdraws the questions.
    fn ask(&self, questions: Vec<Question>) -> BoxFuture<'_, Vec<Reply>>;
}

/// The run that a principal's calls share when they come with no session.
pub const NO_SESSION: u64 = 0;

/// Rewrites the parameters of a notification.
type NotificationFilter = Box<dyn Fn(&Raw) -> Raw + Send + Sync>;

/// The client that made a call, as that one call sees it.
pub struct Peer {
    /// An id that is the same for all calls that are known to come from one client.
    pub client: u64,
    /// The id of the session that the call belongs to. What is remembered about a run is forgotten
    /// when its session ends.
    pub session: u64,
    pub era: Era,
    /// A JSON object, as the client declared it.
    pub capabilities: Raw,
    /// The least severe log message that the client has asked for.
    pub log_level: Option<LogLevel>,
    pub wants_progress: bool,
    /// The parameters with which the client cancelled this call.
    pub cancellation: OnceLock<Raw>,
    /// Set once a person has approved this call.
    pub approval: OnceLock<()>,
    /// Set if this call's result is redacted, so that its notifications are redacted too.
    pub notification_filter: OnceLock<NotificationFilter>,
    pub channel: Box<dyn ClientChannel>,
}

impl Peer {
    /// The method of a progress notification.
    pub const PROGRESS: &str = "notifications/progress";

    /// Notes that a person has approved this call, which then holds for its later rounds.
    pub fn mark_approved(&self) {
        let _ = self.approval.set(());
    }

    pub fn is_approved(&self) -> bool {
        self.approval.get().is_some()
    }

    /// Sends a progress notification. A client that reads too slowly misses some.
    pub fn notify_progress(&self, params: &Raw) -> bool {
        self.notify(Self::PROGRESS, params)
    }

    /// Sends a notification through the call's filter, if it has one. Returns whether it was taken.
    pub fn notify(&self, method: &str, params: &Raw) -> bool {
        match self.notification_filter.get() {
            Some(filter) => self.channel.notify(method, &filter(params)),
            None => self.channel.notify(method, params),
        }
    }
}
