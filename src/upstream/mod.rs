//! Upstream servers on stdio: their processes, their tools, and calls to them as raw frames.

mod connection;
mod handshake;
mod noise;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncRead;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::audit::Ticket;
use crate::jail::{Ending, Jail, Spec, Stops, Streams, Weight};
use crate::model::{Call, Limits, Raw, Reply, lock};
use crate::policy::section_of;
use crate::screen::Screen;
use crate::wire::{Frame, Line, Lines, Object};
use connection::Connection;
use noise::Noise;

/// How long a server may take to exit once its input is closed.
const EXIT_GRACE: Duration = Duration::from_millis(500);
const STDERR_LINE_BYTES: usize = 64 * 1024;

pub struct Tool {
    /// The server's own name for it.
    pub name: String,
    pub definition: Object,
}

#[derive(Clone)]
pub enum Status {
    Starting,
    Connected(Arc<Vec<Tool>>),
    /// Why it is not running.
    Down(String),
}

pub struct Upstream {
    name: String,
    limits: Limits,
    status: Mutex<Status>,
    connection: Mutex<Option<Arc<Connection>>>,
    /// Counts the changes of every server's status.
    changes: watch::Sender<u64>,
    noise: Arc<Noise>,
    /// What a call's record says of the jail: its kind, and the `launch` record that describes it.
    jail: Mutex<String>,
    /// What the jail stopped since the last call ended.
    stops: Stops,
    /// How a fix names this server's entry.
    section: String,
}

impl Upstream {
    pub fn new(name: &str, limits: Limits, screen: Arc<Screen>, changes: watch::Sender<u64>) -> Self {
        let (status, noise) = (Mutex::new(Status::Starting), Arc::new(Noise::new(name, screen)));
        Self {
            name: name.into(),
            limits,
            status,
            connection: Mutex::default(),
            changes,
            noise,
            jail: Mutex::new("null".into()),
            stops: Stops::default(),
            section: section_of(name),
        }
    }

    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }

    pub fn jail(&self) -> String {
        lock(&self.jail).clone()
    }

    pub fn set_status(&self, status: Status) {
        *lock(&self.status) = status;
        self.changes.send_modify(|count| *count += 1);
    }

    pub async fn call(&self, ticket: &Ticket, tool: &str, call: &Call) -> Reply {
        let connection = lock(&self.connection).clone();
        let outcome = match connection {
            None => Err("it is not running".into()),
            Some(connection) => timeout(self.limits.timeout(), connection.call(tool, call))
                .await
                .unwrap_or_else(|_| Err(format!("it gave no answer in {} s (timeout_secs)", self.limits.timeout_secs))),
        };
        let failure = |why| {
            Reply::failure(format!("The `{}` server failed during this call, which was not repeated: {why}", self.name))
        };
        let reply = outcome.unwrap_or_else(failure);
        let notes = self.stops.report(
            ticket,
            &self.section,
            if reply.succeeded() { Weight::Unnoticed } else { Weight::Routine },
        );
        if notes.is_empty() { reply } else { with_notes(reply, &notes) }
    }

    /// `why` a process ended, with the last that it printed and what its jail stopped.
    fn account(&self, ticket: &Ticket, why: &str) -> String {
        let stopped = self.stops.report(ticket, &self.section, Weight::Routine);
        format!(
            "{why}{}{}",
            self.noise.take_last(),
            stopped.iter().map(|note| format!("\n  {note}")).collect::<String>()
        )
    }

    /// Runs the installer of this server's package to its end.
    pub async fn install(&self, ticket: &Ticket, spec: &Spec, stop: impl Future<Output = ()>) -> Result<(), String> {
        let started = Jail::start(ticket, spec, &self.stops);
        let (mut jail, Streams { output, errors, .. }) =
            started.map_err(|error| format!("its jail did not start: {error}"))?;
        let ending = jail.wait_unless(async { _ = timeout(self.limits.timeout(), stop).await });
        let ending =
            tokio::join!(ending, read_noise(output, self.noise.clone()), read_noise(errors, self.noise.clone())).0;
        let why = ending.as_ref().map_or("it was stopped before it was done".into(), ToString::to_string);
        let account = self.account(ticket, &format!("its package could not be installed: {why}"));
        if ending == Some(Ending::Code(0)) { Ok(()) } else { Err(account) }
    }

    /// Runs the server until it is lost or `stop` is ready. Returns why it ended, and whether it had connected.
    pub async fn run(&self, ticket: &Ticket, spec: &Spec, stop: impl Future<Output = ()>) -> (String, bool) {
        let (mut jail, Streams { input, output, errors }) = match Jail::start(ticket, spec, &self.stops) {
            Ok(started) => started,
            Err(error) => return (format!("its jail did not start: {error}"), false),
        };
        *lock(&self.jail) = json!({"kind": spec.mode.kind(), "launch": ticket.seq()}).to_string();
        let connection = Arc::new(Connection::default());
        let mut readers = JoinSet::new();
        readers.spawn(read_frames(output, connection.clone(), self.noise.clone(), self.limits));
        readers.spawn(read_noise(errors, self.noise.clone()));
        // A server that does one thing at a time reads nothing for as long as a call takes.
        let (outbox, stall) =
            (connection.outbox.clone(), Duration::from_secs(self.limits.stall_secs).max(self.limits.timeout()));
        let mut writer = tokio::spawn(async move { outbox.pump(input, stall).await });
        let why = tokio::select! {
            biased;
            ending = jail.wait() => Err(ending),
            () = stop => Ok("ravenclaws is stopping".into()),
            Err(why) = self.converse(ticket, &connection) => Ok(why),
            // A broken pipe means that it is exiting, and its status says more.
            Ok(Err(error)) = &mut writer => match timeout(EXIT_GRACE, jail.wait()).await {
                Ok(ending) => Err(ending),
                Err(_) => Ok(error.to_string()),
            },
        };
        let had_connected = lock(&self.connection).take().is_some();
        connection.outbox.close();
        jail.wait_unless(tokio::time::sleep(EXIT_GRACE)).await;
        // Replies that it wrote before it ended still count.
        let _ = timeout(EXIT_GRACE, readers.join_all()).await;
        writer.abort();
        let why = self.account(ticket, &why.unwrap_or_else(|ending| ending.to_string()));
        connection.close(&why);
        (why, had_connected)
    }

    /// Greets the server, and keeps its tools up to date.
    async fn converse(
        &self,
        ticket: &Ticket,
        connection: &Arc<Connection>,
    ) -> Result<std::convert::Infallible, String> {
        let limit = self.limits.timeout();
        let silent = |_| format!("it gave no answer in {} s (timeout_secs)", limit.as_secs());
        let (era, has_tools) = timeout(limit, handshake::greet(connection)).await.map_err(silent)??;
        loop {
            let tools = timeout(limit, handshake::list_tools(connection, era, has_tools, &self.limits))
                .await
                .map_err(silent)??;
            // What was stopped while it started belongs to no call.
            self.stops.report(ticket, &self.section, Weight::Unnoticed);
            *lock(&self.connection) = Some(connection.clone());
            self.set_status(Status::Connected(Arc::new(tools)));
            connection.tools_changed.notified().await;
            // However often a server announces a change, it is asked ten times a second at most.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn read_frames(output: impl AsyncRead + Unpin, connection: Arc<Connection>, noise: Arc<Noise>, limits: Limits) {
    let mut lines = Lines::new(output, limits.message_bytes());
    while let Some(line) = lines.next().await {
        let Line::Whole(line) = line else {
            connection
                .fail_all(&format!("it sent a message larger than {} MiB ([limits] message_mb)", limits.message_mb));
            continue;
        };
        let starts_object = line.trim_ascii_start().starts_with(b"{") || line.starts_with("\u{feff}{".as_bytes());
        if !starts_object || memchr::memmem::find(&line, b"\"jsonrpc\"").is_none() {
            noise.hear(&line);
            tokio::task::consume_budget().await;
            continue;
        }
        match Frame::parse(line, limits.message_depth) {
            Ok(frame) => connection.receive(frame.message).await,
            // It may have been the reply to any of them.
            Err(why) => connection.fail_all(&format!("it sent a message that cannot be read: {why}")),
        }
    }
}

async fn read_noise(errors: impl AsyncRead + Unpin, noise: Arc<Noise>) {
    let mut lines = Lines::new(errors, STDERR_LINE_BYTES);
    while let Some(line) = lines.next().await {
        if let Line::Whole(line) = line {
            noise.hear(&line);
        }
        // A flood must not keep the runtime's one thread from other work.
        tokio::task::consume_budget().await;
    }
}

/// Adds what the jail stopped as one more block of a result, or to an error's message. The server's own bytes stay.
fn with_notes(reply: Reply, notes: &[String]) -> Reply {
    let text = notes.iter().map(|note| format!("[ravenclaws] {note}")).collect::<Vec<_>>().join("\n");
    let Some(body) = Object::new(reply.body()) else { return reply };
    let replacing = |key: &str, json: String| Raw::new(body.without(&[key]).with(key, &json).finish());
    let blocks = body.text("content").and_then(|list| list.strip_prefix('[')?.strip_suffix(']')).map(str::trim);
    match (&reply, blocks) {
        (Reply::Result { failed, .. }, Some(blocks)) => {
            let (comma, note) = (if blocks.is_empty() { "" } else { "," }, json!({"type": "text", "text": text}));
            Reply::Result { body: replacing("content", format!("[{blocks}{comma}{note}]")), failed: *failed }
        }
        (Reply::Error(_), _) => Reply::Error(replacing(
            "message",
            json!(format!("{}\n{text}", body.string("message").unwrap_or_default())).to_string(),
        )),
        _ => reply,
    }
}
