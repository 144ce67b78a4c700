//! The life of one server. A server that is lost is started again, ever less eagerly. One that
//! never worked waits for `mcp retry`.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_config::ServerId;
use ravenclaws_protocol::{Principal, lock};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{reviewer, start};
use crate::egress::RequestAsker;
use crate::launch::Launcher;
use crate::pins::ServerPins;
use crate::upstream::{
    QuestionHandler, RestartPolicy, START_WAIT, ServerExit, ServerStatus, Upstream,
};

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
/// Calls that follow each other faster than this share one look at their server's folders.
const FOLDERS_CHECKED_EVERY: Duration = Duration::from_millis(1);
const FOLDERS_LOST: &str = "one of its private folders was deleted";
const MOUNTS_CHANGED: &str = "a guarded file in its mounts is new";

/// What a server needs of the pipeline. A server may outlast the policy that first started it, so it
/// asks each time for the one in force.
pub trait ServerHost: Send + Sync {
    /// The server's place under the policy in force. Returns `None` once it has been replaced.
    fn locate(&self, server: &Arc<SupervisedServer>) -> Option<ServerInPolicy>;

    /// Takes the server's questions to its client through the pipeline.
    fn answerer(self: Arc<Self>, server: &Arc<SupervisedServer>) -> QuestionHandler;
}

/// A server's id under one policy, and the launcher of that policy.
pub struct ServerInPolicy {
    pub launcher: Launcher,
    /// Asks a person about what the server's jail would send.
    pub asker: Arc<dyn RequestAsker>,
    pub id: ServerId,
}

/// What a server's supervisor is told to do, and why.
#[derive(Clone, PartialEq)]
enum Command {
    /// Each such command starts the server anew.
    Run(&'static str),
    Stop(String),
}

/// Notices the commands that are given after it was made.
#[derive(Clone)]
pub(super) struct Interrupt(watch::Receiver<Command>);

impl Interrupt {
    pub fn has_come(&self) -> bool {
        self.0.has_changed().unwrap_or(true)
    }

    /// Waits for a command, and returns its reason.
    pub async fn wait(mut self) -> String {
        let _ = self.0.changed().await;
        match &*self.0.borrow() {
            Command::Run(why) => (*why).to_owned(),
            Command::Stop(why) => why.clone(),
        }
    }
}

/// The private folders that a server was started with, each with its inode.
struct Folders {
    inodes: Vec<(PathBuf, Option<u64>)>,
    checked: Instant,
}

fn inode_of(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| metadata.ino())
}

impl Folders {
    fn are_lost(&mut self) -> bool {
        if self.checked.elapsed() < FOLDERS_CHECKED_EVERY {
            return false;
        }
        self.checked = Instant::now();
        self.inodes
            .iter()
            .any(|(path, inode)| inode_of(path) != *inode)
    }
}

/// One server, across its starts.
pub struct SupervisedServer {
    pub upstream: Upstream,
    pub pins: Arc<ServerPins>,
    /// Stands for its command and its jail. A policy with another fingerprint needs a new server.
    pub fingerprint: String,
    commands: watch::Sender<Command>,
    /// Until when calls wait for it: after its first start, a retry, or the moment that it was lost.
    expected_until: Mutex<Option<Instant>>,
    last_fault: Mutex<Option<String>>,
    folders: Mutex<Option<Folders>>,
    waits_for_resume: AtomicBool,
    has_ended: watch::Sender<bool>,
}

pub(super) fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

impl SupervisedServer {
    /// Nothing runs until [`Self::supervise`] does. `disabled` says why it must never run.
    pub fn new(
        upstream: Upstream,
        pins: Arc<ServerPins>,
        fingerprint: &str,
        disabled: Option<&str>,
    ) -> Arc<Self> {
        let server = Self {
            upstream,
            pins,
            fingerprint: fingerprint.into(),
            commands: watch::Sender::new(Command::Run("it is configured")),
            expected_until: Mutex::default(),
            last_fault: Mutex::default(),
            folders: Mutex::default(),
            waits_for_resume: AtomicBool::new(false),
            has_ended: watch::Sender::new(false),
        };
        match disabled {
            Some(why) => {
                server.stop(why);
                server.upstream.set_status(ServerStatus::Down(why.into()));
            }
            None => server.expect_soon(),
        }
        Arc::new(server)
    }

    pub fn name(&self) -> &str {
        &self.upstream.settings.name
    }

    /// The principal whose server it is. One that all share is the local principal's.
    pub fn principal(&self) -> &Principal {
        self.upstream
            .settings
            .principal
            .as_ref()
            .unwrap_or(Principal::local())
    }

    fn expect_soon(&self) {
        *lock(&self.expected_until) = Some(Instant::now() + START_WAIT);
    }

    fn stop_expecting(&self) {
        *lock(&self.expected_until) = None;
    }

    /// Until when a call should wait for it, if it is about to connect.
    pub(super) fn expected_until(&self) -> Option<Instant> {
        let until = (*lock(&self.expected_until))?;
        if until <= Instant::now() || self.upstream.lists().is_some() {
            return None;
        }
        Some(until)
    }

    pub(super) fn last_fault(&self) -> Option<String> {
        lock(&self.last_fault).clone()
    }

    /// Whether only a pause keeps it from starting.
    pub fn waits_for_resume(&self) -> bool {
        self.waits_for_resume.load(Ordering::Relaxed)
    }

    fn is_stopped(&self) -> bool {
        matches!(*self.commands.borrow(), Command::Stop(_))
    }

    /// Ends it for good.
    pub fn stop(&self, why: &str) {
        if !self.is_stopped() {
            self.commands.send_replace(Command::Stop(why.into()));
        }
    }

    pub fn retry(&self) {
        self.restart("the user had it reconnected");
    }

    fn restart(&self, why: &'static str) {
        if !self.is_stopped() {
            self.commands.send_replace(Command::Run(why));
            self.expect_soon();
            self.upstream.set_status(ServerStatus::Starting);
        }
    }

    pub(super) fn watch_folders(&self, paths: Vec<PathBuf>) {
        let inodes = paths
            .into_iter()
            .map(|path| (path.clone(), inode_of(&path)))
            .collect();
        *lock(&self.folders) = Some(Folders {
            inodes,
            checked: Instant::now(),
        });
    }

    /// A jail cannot reach a folder that is made after its start, so a server whose private folder
    /// was deleted has to start again. So does a container whose mounts have a new guarded file.
    /// Returns whether it does.
    pub fn restart_if_folders_are_lost(&self) -> bool {
        let why = if lock(&self.folders).take_if(Folders::are_lost).is_some() {
            FOLDERS_LOST
        } else if self.upstream.report_uncovered_path() {
            MOUNTS_CHANGED
        } else {
            return false;
        };
        tracing::info!("the `{}` server is started again: {why}", self.name());
        self.restart(why);
        true
    }

    /// Runs the server until it is stopped or no policy has it any more.
    pub async fn supervise(
        self: Arc<Self>,
        host: Arc<dyn ServerHost>,
        predecessor: Option<Arc<Self>>,
    ) {
        // The server that it replaces may hold a port or a file.
        if let Some(mut has_ended) = predecessor.map(|server| server.has_ended.subscribe()) {
            let _ = has_ended.wait_for(|has_ended| *has_ended).await;
        }

        let mut history = History {
            back_off: FIRST_BACK_OFF,
            has_worked: false,
        };
        while !self.is_stopped()
            && let Some(in_policy) = host.locate(&self)
        {
            let interrupt = Interrupt(self.commands.subscribe());
            let started = Instant::now();
            let answerer = host.clone().answerer(&self);
            let ended = tokio::select! {
                ended = start::run(&self, &in_policy, answerer, &interrupt) => ended,
                never = self.keep_reviewed(&*host) => match never {},
            };
            let pause = in_policy.launcher.pause.clone();
            drop(in_policy);

            if started.elapsed() > LONGEST_BACK_OFF || interrupt.has_come() {
                history.back_off = FIRST_BACK_OFF;
            }
            if ended.next == RestartPolicy::AtOnce || interrupt.has_come() {
                continue;
            }
            if ended.next == RestartPolicy::AfterResume {
                self.wait_out_pause(ended.why, pause.resumed(), interrupt)
                    .await;
            } else {
                self.back_off(&ended, &mut history, interrupt).await;
            }
            self.upstream.set_status(ServerStatus::Starting);
        }

        let command = self.commands.borrow().clone();
        if let Command::Stop(why) = command {
            self.stop_expecting();
            self.upstream.set_status(ServerStatus::Down(why));
        }
        self.pins.finish_review().await;
        self.has_ended.send_replace(true);
    }

    async fn wait_out_pause(
        &self,
        why: String,
        resumed: impl Future<Output = ()>,
        interrupt: Interrupt,
    ) {
        self.waits_for_resume.store(true, Ordering::Relaxed);
        self.stop_expecting();
        self.upstream.set_status(ServerStatus::Down(why));
        tokio::select! {
            () = resumed => {}
            _ = interrupt.wait() => {}
        }
        self.expect_soon();
        self.waits_for_resume.store(false, Ordering::Relaxed);
    }

    /// Reports that the server has ended, and waits until it is due to start again.
    async fn back_off(&self, ended: &ServerExit, history: &mut History, interrupt: Interrupt) {
        let why = self.upstream.redact(&ended.why);
        let is_first_failure = history.back_off == FIRST_BACK_OFF;
        let may_restart = ended.next != RestartPolicy::Never;
        if is_first_failure {
            tracing::warn!(
                "the `{}` server is not running: {}",
                self.name(),
                first_line(&why)
            );
        }
        if is_first_failure && may_restart && self.upstream.lists().is_some() {
            self.expect_soon();
        } else {
            self.stop_expecting();
        }
        *lock(&self.last_fault) = Some(why.clone());
        self.upstream.set_status(ServerStatus::Down(why));

        history.has_worked |= ended.next == RestartPolicy::AfterBackOff;
        let wait = if history.has_worked && may_restart {
            history.back_off
        } else {
            Duration::MAX
        };
        history.back_off = match timeout(wait, interrupt.wait()).await {
            Ok(_) => FIRST_BACK_OFF,
            Err(_) => (history.back_off * 2).min(LONGEST_BACK_OFF),
        };
    }

    /// Compares all that the server shows with its pins, whether or not a client asks for it.
    async fn keep_reviewed(self: &Arc<Self>, host: &dyn ServerHost) -> Infallible {
        let mut changes = self.upstream.settings.clients.changes.subscribe();
        while changes.changed().await.is_ok() {
            if let Some(ServerInPolicy { launcher, id, .. }) = host.locate(self)
                && let Some(lists) = self.upstream.lists()
            {
                self.pins.review(&lists, reviewer(&launcher, id)).await;
            }
        }
        std::future::pending().await
    }
}

/// How a server's earlier starts went.
struct History {
    back_off: Duration,
    has_worked: bool,
}
