//! Upstream servers, on stdio or at a URL: their state, their lists, and requests to them.
//!
//! An [`Upstream`] stands for one server across all of its restarts. Each start makes a new
//! [`Connection`], over a process ([`process`]) or over HTTP ([`remote`]), which [`lifecycle`]
//! takes through its handshake and then keeps in step with the clients.
//!
//! Frames are forwarded as raw bytes. A request that may have reached its server is never sent a
//! second time, since it may have taken effect.

mod attribution;
mod clients;
mod connection;
mod error;
mod handshake;
mod http;
mod incoming;
mod lifecycle;
mod link;
mod lists;
mod log_level;
mod messages;
mod offer;
mod pending;
mod process;
mod questions;
mod recent;
mod remote;
mod request;
mod settings;
mod state;
mod stderr;
mod subscriptions;
mod tally;
mod tasks;
mod violations;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use attribution::Attribution;
pub use clients::{ClientRegistration, Clients, SubscribedResource};
pub use connection::Connection;
pub use error::{RestartPolicy, ServerExit, TransportError};
pub use lists::{ListItem, ServerLists};
pub use offer::ClientOffer;
pub use questions::{IncomingQuestion, QuestionHandler};
use ravenclaws_audit::Ticket;
use ravenclaws_config::RemoteEndpoint;
use ravenclaws_policy::redact::Redactor;
pub use ravenclaws_protocol::compat::server::ServerHandshake;
use ravenclaws_protocol::{ListKind, Method, Reply, lock, wire};
pub use request::UpstreamRequest;
pub use settings::ServerSettings;
pub use state::ServerStatus;
use state::UpstreamState;
use stderr::StderrLog;
pub use tasks::{ServerTask, poll_interval};
use tokio::time::timeout;
use violations::ServerViolations;

use crate::jail::ProgramSpec;

/// How long a listing or a call waits for servers that are still starting.
pub const START_WAIT: Duration = Duration::from_secs(10);

/// One upstream server, whether or not it is running.
pub struct Upstream {
    pub settings: Arc<ServerSettings>,
    state: UpstreamState,
    stderr: Arc<StderrLog>,
    violations: ServerViolations,
    /// Whether the server's process has ended on `server/discover`, and so is sent `initialize`.
    fails_probes: AtomicBool,
}

impl Upstream {
    pub fn new(settings: ServerSettings, redactor: Arc<Redactor>) -> Self {
        let settings = Arc::new(settings);
        Self {
            state: UpstreamState::new(settings.clone()),
            stderr: Arc::new(StderrLog::new(&settings.name, redactor)),
            violations: ServerViolations::new(&settings.name, settings.advice.clone()),
            fails_probes: AtomicBool::new(false),
            settings,
        }
    }

    pub fn status(&self) -> ServerStatus {
        self.state.status()
    }

    /// Sets the status, and tells the clients that what can be listed may have changed.
    pub fn set_status(&self, status: ServerStatus) {
        self.state.set_status(status);
    }

    /// The server's lists, if it is connected.
    pub fn lists(&self) -> Option<Arc<ServerLists>> {
        self.state.lists()
    }

    /// The lists that the server had when it was last connected.
    pub fn last_lists(&self) -> Option<Arc<ServerLists>> {
        self.state.last_lists()
    }

    /// The JSON by which a call's record describes the server's jail.
    pub fn jail(&self) -> String {
        self.state.jail()
    }

    /// Warns if a guarded path in the mounts of the server's container is newer than the container,
    /// and so has no cover. Returns whether it did, which it does only once for a container.
    pub fn report_uncovered_path(&self) -> bool {
        let mut container = lock(&self.violations.container);
        let Some(path) = container.as_ref().and_then(|watch| watch.uncovered_path()) else {
            return false;
        };
        *container = None;
        tracing::warn!(
            "warning: {} is guarded, and was made or replaced while the `{}` server's container \
             had its folder mounted. If you did not do that, check the file.",
            path.display(),
            self.settings.name
        );
        true
    }

    /// One of the calls that the server is working on, if they are all of one client.
    pub fn only_client(&self) -> Option<Attribution> {
        let connection = self.state.connection()?;
        let requests = connection.pending.lock();
        let mut calls = requests.values().filter_map(|it| it.attribution.as_ref());
        let first = calls.next()?;
        let is_alone = calls.all(|other| other.client() == first.client());
        is_alone.then(|| first.clone())
    }

    /// The last lines of the server's stderr.
    pub fn last_stderr(&self) -> Vec<String> {
        self.stderr.last_lines()
    }

    /// Redacts text that came from the server.
    pub fn redact(&self, text: &str) -> String {
        self.stderr.redact(text)
    }

    /// Runs the installer of the server's package to its end. The error says why that failed.
    pub async fn install(
        &self,
        ticket: &Ticket<ProgramSpec>,
        stop: impl Future<Output = String>,
    ) -> Result<(), String> {
        process::install(self, ticket, stop).await
    }

    /// Runs the server in its jail, until it is lost or `stop` gives a reason to end it.
    pub async fn run(
        &self,
        ticket: &Ticket<ProgramSpec>,
        answerer: QuestionHandler,
        stop: impl Future<Output = String>,
    ) -> ServerExit {
        process::run(self, ticket, answerer, stop).await
    }

    /// Talks to the server at its URL, until it is lost or `stop` gives a reason to end.
    pub async fn connect(
        &self,
        ticket: &Ticket<RemoteEndpoint>,
        answerer: QuestionHandler,
        stop: impl Future<Output = String>,
    ) -> ServerExit {
        remote::connect(self, ticket, answerer, stop).await
    }

    /// Brings a list up to date for a client. Many servers that promise to announce changes do not,
    /// so every server is asked.
    pub async fn refresh(&self, list: ListKind) {
        if let Some(connection) = self.state.connection()
            && let Some(lists) = self.state.lists()
        {
            lists::refresh(&connection, &lists, list).await;
        }
    }

    /// Does the `work` of one call within the time limit. A failure of the transport becomes the
    /// reply, and what the jail blocked meanwhile is added to it.
    ///
    /// `written_paths` are those that the call's arguments name for writing.
    pub async fn serve<A, F>(
        &self,
        ticket: &Ticket<A>,
        method: Method,
        written_paths: impl Iterator<Item = String>,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Reply
    where
        F: Future<Output = Result<Reply, TransportError>>,
    {
        let mut changes_note = None;
        let outcome = match self.state.connection() {
            Some(connection) => {
                connection.list_caches.get(ListKind::Tools).mark_served();
                let mut limited = pin!(timeout(self.settings.limits.timeout(), work(connection)));
                let server_calls = lock(&self.state.server_calls).clone();
                let outcome;
                if let Some(calls) = server_calls {
                    let followed = calls.during(ticket, written_paths, limited.as_mut());
                    (outcome, changes_note) = Box::pin(followed).await;
                } else {
                    outcome = limited.await;
                }
                outcome.unwrap_or_else(|_| Err(self.settings.timed_out()))
            }
            None => Err("it is not running".into()),
        };
        let reply = outcome.unwrap_or_else(|error| self.failure_reply(method, &error));
        self.violations.add_to_reply(ticket, reply, changes_note)
    }

    fn failure_reply(&self, method: Method, error: &TransportError) -> Reply {
        let text = format!(
            "The `{}` server failed during this call, which was not repeated: {}",
            self.settings.name,
            self.stderr.redact(&error.why)
        );
        if method == Method::CallTool {
            Reply::failure(text)
        } else {
            Reply::error(wire::INTERNAL_ERROR, text)
        }
    }
}
