//! Upstream servers on stdio: their processes, their tools, and calls to them as raw frames.

mod connection;
mod handshake;
mod noise;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::process::{ChildStderr, ChildStdout};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::audit::Ticket;
use crate::jail::{Jail, Spec, Stop, Streams};
use crate::model::{Call, Limits, Reply, lock};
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
    stops: Mutex<Vec<Stop>>,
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
            stops: Mutex::default(),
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
        let stops = std::mem::take(&mut *lock(&self.stops));
        if !stops.is_empty() {
            ticket.note("jail", &json!({"stopped": stops}));
        }
        outcome.unwrap_or_else(|why| {
            Reply::failure(format!("The `{}` server failed during this call, which was not repeated: {why}", self.name))
        })
    }

    /// Runs the server until it is lost or `stop` is ready. Returns why it ended, and whether it had connected.
    pub async fn run(&self, ticket: &Ticket, spec: &Spec, stop: impl Future<Output = ()>) -> (String, bool) {
        let (mut jail, Streams { input, output, errors }) = match Jail::start(ticket, spec) {
            Ok(started) => started,
            Err(error) => return (format!("its jail did not start: {error}"), false),
        };
        *lock(&self.jail) = json!({"kind": spec.mode.kind(), "launch": ticket.seq()}).to_string();
        let connection = Arc::new(Connection::default());
        let mut readers = JoinSet::new();
        readers.spawn(read_frames(output, connection.clone(), self.noise.clone(), self.limits));
        readers.spawn(read_noise(errors, self.noise.clone()));
        let (outbox, stall) = (connection.outbox.clone(), Duration::from_secs(self.limits.stall_secs));
        let mut writer = tokio::spawn(async move { outbox.pump(input, stall).await });
        let on_stop = |stop| lock(&self.stops).push(stop);
        let why = tokio::select! {
            biased;
            ending = jail.wait(on_stop) => Err(ending),
            () = stop => Ok("ravenclaws is stopping".into()),
            Err(why) = self.converse(&connection) => Ok(why),
            // A broken pipe means that it is exiting, and its status says more.
            Ok(Err(error)) = &mut writer => match timeout(EXIT_GRACE, jail.wait(on_stop)).await {
                Ok(ending) => Err(ending),
                Err(_) => Ok(error.to_string()),
            },
        };
        let had_connected = lock(&self.connection).take().is_some();
        connection.outbox.close();
        if why.is_ok() && timeout(EXIT_GRACE, jail.wait(drop)).await.is_err() {
            jail.kill();
            jail.wait(drop).await;
        }
        // Replies that it wrote before it ended still count.
        let _ = timeout(EXIT_GRACE, readers.join_all()).await;
        writer.abort();
        let section = format!("the `{}` server's", self.name);
        let stopped: String =
            lock(&self.stops).drain(..).rev().take(3).map(|stop| format!("\n  {}", stop.explain(&section))).collect();
        let why = format!("{}{}{stopped}", why.unwrap_or_else(|ending| ending.to_string()), self.noise.take_last());
        connection.close(&why);
        (why, had_connected)
    }

    /// Greets the server, and keeps its tools up to date.
    async fn converse(&self, connection: &Arc<Connection>) -> Result<std::convert::Infallible, String> {
        let limit = self.limits.timeout();
        let silent = |_| format!("it gave no answer in {} s (timeout_secs)", limit.as_secs());
        let (era, has_tools) = timeout(limit, handshake::greet(connection)).await.map_err(silent)??;
        loop {
            let tools = timeout(limit, handshake::list_tools(connection, era, has_tools, &self.limits))
                .await
                .map_err(silent)??;
            *lock(&self.connection) = Some(connection.clone());
            self.set_status(Status::Connected(Arc::new(tools)));
            connection.tools_changed.notified().await;
            // However often a server announces a change, it is asked ten times a second at most.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn read_frames(output: ChildStdout, connection: Arc<Connection>, noise: Arc<Noise>, limits: Limits) {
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

async fn read_noise(errors: ChildStderr, noise: Arc<Noise>) {
    let mut lines = Lines::new(errors, STDERR_LINE_BYTES);
    while let Some(line) = lines.next().await {
        if let Line::Whole(line) = line {
            noise.hear(&line);
        }
        // A flood must not keep the runtime's one thread from other work.
        tokio::task::consume_budget().await;
    }
}
