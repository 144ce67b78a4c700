//! Upstream servers, on stdio or at a URL: their state, their lists, and requests to them as raw frames.

mod audience;
mod cause;
mod connection;
mod handshake;
mod http;
mod incoming;
mod lists;
mod noise;
mod process;
mod questions;
mod remote;
mod streams;
mod tasks;
mod wishes;

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use audience::{Clients, Offer, Resource, Seat};
pub use cause::Attribution;
use connection::Link;
pub use connection::{Connection, Lost, Request};
use futures_util::future::{BoxFuture, try_join_all};
pub use handshake::Handshake;
pub use lists::{Item, ServerLists};
use noise::Noise;
pub use questions::Asked;
use ravenclaws_audit::{Recorder, Ticket};
use ravenclaws_config::HandshakeMethod;
use ravenclaws_jail::ViolationSeverity;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_policy::server_section;
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Limits, ListKind, Method, Principal, Reply, lock, wire};
use serde_json::json;
pub use tasks::{Task, poll_interval};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::jail::Violations;
use crate::login::Account;

/// How long a listing or a call waits for servers that are still starting.
pub const START_WAIT: Duration = Duration::from_secs(10);
/// How long a server's start waits for the stream on which it announces changes.
const STREAM_WAIT: Duration = Duration::from_millis(300);
const CIRCLE: &str =
    "the chained instances go round in a circle; remove one of the servers that form it";

/// Takes a server's question through the pipeline.
pub type Answerer = Arc<dyn Fn(Asked) -> BoxFuture<'static, Reply> + Send + Sync>;

/// What holds for every connection to one server.
pub struct ServerSettings {
    pub name: String,
    pub limits: Limits,
    pub audience: Arc<Clients>,
    /// Our own id, by which a circle of instances is found.
    pub instance: String,
    /// Whether it is offered roots even where the client has none.
    pub needs_roots: bool,
    pub opening: Option<HandshakeMethod>,
    /// Whose it is, unless all share it.
    pub principal: Option<Arc<Principal>>,
    pub account: Option<Arc<Account>>,
}

impl ServerSettings {
    /// Whether this is the `server` that a principal's calls go to.
    fn is(&self, server: &str, principal: &Principal) -> bool {
        self.name == server && self.principal.as_deref().is_none_or(|own| own == principal)
    }
}

#[derive(Clone)]
pub enum Status {
    Starting,
    Connected(Arc<ServerLists>),
    /// Why it is not running.
    Down(String),
}

/// Whether a server that has ended is started again.
#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    AtOnce,
    Restart,
    RestartIfItWorked,
    /// A pause has kept it from starting.
    AfterResume,
    Stay,
}

pub struct Ended {
    pub why: String,
    pub next: Next,
}

impl Ended {
    pub fn new(why: String, next: Next) -> Self {
        Self {
            next: if why.starts_with(CIRCLE) {
                Next::Stay
            } else {
                next
            },
            why,
        }
    }
}

pub struct Upstream {
    pub terms: Arc<ServerSettings>,
    status: Mutex<Status>,
    /// What it had when it was last connected.
    last_offering: Mutex<Option<Arc<ServerLists>>>,
    connection: Mutex<Option<Arc<Connection>>>,
    noise: Arc<Noise>,
    /// What a call's record says of the jail: its kind, and the `launch` record that describes it.
    jail: Mutex<String>,
    /// What the jail stopped since the last call ended.
    stops: Violations,
    /// How a fix names this server's entry.
    section: String,
    /// Whether it has ended on `server/discover`, and so is greeted with `initialize`.
    fails_probes: AtomicBool,
}

impl Upstream {
    pub fn new(terms: ServerSettings, screen: Arc<Redactor>) -> Self {
        Self {
            status: Mutex::new(Status::Starting),
            last_offering: Mutex::default(),
            connection: Mutex::default(),
            noise: Arc::new(Noise::new(&terms.name, screen)),
            jail: Mutex::new("null".into()),
            stops: Violations::default(),
            section: server_section(&terms.name),
            fails_probes: AtomicBool::new(false),
            terms: Arc::new(terms),
        }
    }

    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }

    pub fn offering(&self) -> Option<Arc<ServerLists>> {
        if let Status::Connected(offering) = &*lock(&self.status) {
            Some(offering.clone())
        } else {
            None
        }
    }

    pub fn last_offering(&self) -> Option<Arc<ServerLists>> {
        lock(&self.last_offering).clone()
    }

    pub fn jail(&self) -> String {
        lock(&self.jail).clone()
    }

    /// The last lines of its stderr.
    pub fn noise(&self) -> Vec<String> {
        self.noise.last()
    }

    pub fn screened(&self, text: &str) -> String {
        self.noise.screened(text)
    }

    pub fn set_status(&self, status: Status) {
        *lock(&self.status) = status;
        self.terms.audience.changed();
    }

    fn silence(&self) -> Lost {
        format!(
            "it gave no answer in {} s (timeout_secs)",
            self.terms.limits.timeout_secs
        )
        .into()
    }

    /// Does the `work` of one call within the time limit. The reply tells of a failure, and of what the jail stopped.
    pub async fn serve<A, F>(
        &self,
        ticket: &Ticket<A>,
        method: Method,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Reply
    where
        F: Future<Output = Result<Reply, Lost>>,
    {
        let connection = lock(&self.connection).clone();
        connection
            .iter()
            .for_each(|connection| connection.shelves[ListKind::Tools as usize].served());
        let outcome = match connection {
            None => Err("it is not running".into()),
            Some(connection) => timeout(self.terms.limits.timeout(), work(connection))
                .await
                .unwrap_or_else(|_| Err(self.silence())),
        };
        let reply = outcome.unwrap_or_else(|Lost { why, .. }| {
            let (name, why) = (&self.terms.name, self.noise.screened(&why));
            let text = format!(
                "The `{name}` server failed during this call, which was not repeated: {why}"
            );
            if method == Method::CallTool {
                Reply::failure(text)
            } else {
                Reply::error(wire::INTERNAL_ERROR, text)
            }
        });
        let least = if reply.succeeded() {
            ViolationSeverity::Unnoticed
        } else {
            ViolationSeverity::Routine
        };
        let notes = self.stops.report(ticket, &self.section, least);
        if notes.is_empty() {
            reply
        } else {
            with_notes(reply, &notes)
        }
    }

    async fn greet(
        &self,
        connection: &Arc<Connection>,
        opening: HandshakeMethod,
        prefers_older: bool,
    ) -> Result<Handshake, Lost> {
        let _ = connection.offer.set(self.terms.audience.offer().await);
        timeout(
            self.terms.limits.timeout(),
            connection.greet(opening, prefers_older),
        )
        .await
        .map_err(|_| self.silence())?
    }

    /// Reads the server's tools, and from then on keeps it and its clients in step.
    async fn converse(
        &self,
        ticket: &Recorder,
        connection: &Arc<Connection>,
        greeting: Handshake,
    ) -> Result<Infallible, Lost> {
        if greeting.instance.as_ref() == Some(&self.terms.instance) {
            return Err(CIRCLE.into());
        }
        let greeting = connection
            .greeting
            .get_or_init(|| Arc::new(greeting))
            .clone();
        let (opened, is_open) = oneshot::channel();
        let listen = async {
            match &connection.link {
                _ if greeting.era == Era::Modern => connection.listen_for_changes(opened).await,
                Link::Http(http) if !http.is_one_stream() => {
                    http.listen(connection, || drop(opened)).await
                }
                _ => drop(opened),
            }
            connection.closed().await
        };
        let serve = async {
            let _ = timeout(STREAM_WAIT, is_open).await;
            let offering = self
                .first_offering(connection, greeting.clone(), ticket)
                .await?;
            // What was stopped while it started belongs to no call.
            self.stops
                .report(ticket, &self.section, ViolationSeverity::Unnoticed);
            self.publish(offering)?;
            *lock(&self.connection) = Some(connection.clone());
            tokio::select! {
                Err(lost) = try_join_all(ListKind::ALL.map(|list| self.keep_list(connection, list, ticket))) => Err(lost),
                never = connection.follow_wishes() => Ok(never),
            }
        };
        tokio::select! {
            lost = connection.closed() => Err(lost),
            lost = listen => Err(lost),
            outcome = serve => outcome,
            never = connection.incoming.keep_tally(ticket) => Ok(never),
        }
    }
}

/// Adds what the jail stopped as one more block of a result, or to an error's message. The server's own bytes stay.
fn with_notes(reply: Reply, notes: &[String]) -> Reply {
    let text = notes
        .iter()
        .map(|note| format!("[ravenclaws] {note}"))
        .collect::<Vec<_>>()
        .join("\n");
    let Some(body) = Object::new(reply.body()) else {
        return reply;
    };
    let blocks = body
        .json("content")
        .and_then(|list| list.strip_prefix('[')?.strip_suffix(']'))
        .map(str::trim);
    let body = match (&reply, blocks) {
        (Reply::Result { .. }, Some(blocks)) => {
            let (comma, note) = (
                if blocks.is_empty() { "" } else { "," },
                json!({"type": "text", "text": text}),
            );
            body.set("content", &format!("[{blocks}{comma}{note}]"))
        }
        (Reply::Error(_), _) => body.set(
            "message",
            &json!(format!(
                "{}\n{text}",
                body.string("message").unwrap_or_default()
            ))
            .to_string(),
        ),
        _ => return reply,
    };
    reply.with_body(body.into())
}
