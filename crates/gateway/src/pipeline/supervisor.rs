//! The life of one server. Each start passes the policy and the log, and one that is lost is started again.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use ravenclaws_audit::Ticket;
use ravenclaws_protocol::text::say;
use ravenclaws_protocol::{Check, Decision, Principal, Reply, lock, wire};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{Gate, SharedState};
use crate::catalog::Review;
use crate::jail::Spec;
use crate::pins::Owner;
use crate::plan::{Installed, Launch, PackageStore, Tenant};
use crate::upstream::{Answerer, Ended, Next, START_WAIT, ServerLists, Status, Upstream};

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
const INSTALL_POLL: Duration = Duration::from_millis(100);
/// Calls that follow each other faster than this share one look at their server's folders.
const FOLDERS_CHECKED_EVERY: Duration = Duration::from_millis(1);
const FOLDERS_LOST: &str = "one of its private folders was deleted";

#[derive(Clone, PartialEq)]
enum Order {
    /// Each such order starts it anew, for the reason that it gives.
    Run(&'static str),
    Violation(String),
}

/// The private folders that a server was started with, each with its inode.
struct Folders {
    inodes: Vec<(PathBuf, Option<u64>)>,
    checked: Instant,
}

fn inode_of(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|about| about.ino())
}

impl Folders {
    fn of(paths: Vec<PathBuf>) -> Self {
        let inodes = paths
            .into_iter()
            .map(|path| (path.clone(), inode_of(&path)))
            .collect();
        Self {
            inodes,
            checked: Instant::now(),
        }
    }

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

pub(super) struct Supervised {
    pub upstream: Upstream,
    pub fingerprint: String,
    pub owner: Owner,
    /// How it compared with its pins, when it last showed its tools.
    pub review: Mutex<Option<(Arc<ServerLists>, Arc<Review>)>>,
    orders: watch::Sender<Order>,
    /// Until when calls wait for it: after its first start, a retry, or the moment that it was lost.
    expected: Mutex<Option<Instant>>,
    last_fault: Mutex<Option<String>>,
    folders: Mutex<Option<Folders>>,
    is_over: watch::Sender<bool>,
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

/// Ready, with the reason, once there is a new order.
async fn next_order(mut orders: watch::Receiver<Order>) -> String {
    let _ = orders.changed().await;
    match &*orders.borrow() {
        Order::Run(why) => why.to_string(),
        Order::Violation(why) => why.clone(),
    }
}

impl Supervised {
    pub fn new(
        upstream: Upstream,
        fingerprint: &str,
        owner: Owner,
        disabled: Option<&str>,
    ) -> Arc<Self> {
        disabled
            .into_iter()
            .for_each(|why| upstream.set_status(Status::Down(why.into())));
        let orders = watch::Sender::new(disabled.map_or(Order::Run("it is configured"), |why| {
            Order::Violation(why.into())
        }));
        let (review, expected, last_fault, is_over) = Default::default();
        let server = Arc::new(Self {
            upstream,
            fingerprint: fingerprint.into(),
            owner,
            review,
            orders,
            expected,
            last_fault,
            folders: Mutex::default(),
            is_over,
        });
        server.expect(disabled.is_none());
        server
    }

    /// Whose gate starts it.
    pub fn principal(&self) -> &Principal {
        self.upstream
            .terms
            .principal
            .as_ref()
            .unwrap_or(Principal::local())
    }

    fn expect(&self, is_coming: bool) {
        *lock(&self.expected) = is_coming.then(|| Instant::now() + START_WAIT);
    }

    pub fn expected_until(&self) -> Option<Instant> {
        lock(&self.expected)
            .filter(|until| *until > Instant::now() && self.upstream.offering().is_none())
    }

    pub fn last_fault(&self) -> Option<String> {
        lock(&self.last_fault).clone()
    }

    fn is_stopped(&self) -> bool {
        matches!(*self.orders.borrow(), Order::Violation(_))
    }

    pub fn stop(&self, why: &str) {
        if !self.is_stopped() {
            self.orders.send_replace(Order::Violation(why.into()));
        }
    }

    pub fn retry(&self) {
        self.restart("the user had it reconnected");
    }

    /// A jail cannot reach a folder that is made after its start, so the server has to start again. Returns whether it does.
    pub fn restart_if_folders_are_lost(&self) -> bool {
        let is_lost = lock(&self.folders).take_if(Folders::are_lost).is_some();
        if is_lost {
            say(format!(
                "the `{}` server is started again: {FOLDERS_LOST}",
                self.upstream.terms.name
            ));
            self.restart(FOLDERS_LOST);
        }
        is_lost
    }

    fn restart(&self, why: &'static str) {
        if !self.is_stopped() {
            self.orders.send_replace(Order::Run(why));
            self.expect(true);
            self.upstream.set_status(Status::Starting);
        }
    }

    /// The gate in force and this server's place in it, unless it has been replaced.
    fn place(self: &Arc<Self>, commons: &SharedState) -> Option<(Arc<Gate>, usize)> {
        let gate = commons.gate_of(self.principal())?;
        let index = gate
            .servers
            .iter()
            .position(|server| Arc::ptr_eq(server, self))?;
        Some((gate, index))
    }

    /// A lost server is started ever less eagerly. One that never worked waits for `mcp retry`.
    pub async fn supervise(self: Arc<Self>, commons: Arc<SharedState>, earlier: Option<Arc<Self>>) {
        // The one that it replaces may hold a port or a file.
        if let Some(mut is_over) = earlier.map(|earlier| earlier.is_over.subscribe()) {
            let _ = is_over.wait_for(|is_over| *is_over).await;
        }
        let (mut back_off, mut has_worked) = (FIRST_BACK_OFF, false);
        while let Some((gate, index)) = self.place(&commons).filter(|_| !self.is_stopped()) {
            let (orders, started) = (self.orders.subscribe(), Instant::now());
            let run = gate.run_server(index, &orders);
            let (Ok(Ended { why, next }) | Err(Ended { why, next })) = tokio::select! {
                ended = run => ended,
                never = self.keep_pinned(&commons) => match never {},
            };
            drop(gate);
            if started.elapsed() > LONGEST_BACK_OFF || orders.has_changed().unwrap_or(true) {
                back_off = FIRST_BACK_OFF;
            }
            if next == Next::AtOnce || orders.has_changed().unwrap_or(true) {
                continue;
            }
            has_worked |= next == Next::Restart;
            let why = self.upstream.screened(&why);
            if back_off == FIRST_BACK_OFF {
                say(format!(
                    "the `{}` server is not running: {}",
                    self.upstream.terms.name,
                    first_line(&why)
                ));
            }
            let was_connected = self.upstream.offering().is_some() && next != Next::Stay;
            self.expect(was_connected && back_off == FIRST_BACK_OFF);
            *lock(&self.last_fault) = Some(why.clone());
            self.upstream.set_status(Status::Down(why));
            let wait = if has_worked && next != Next::Stay {
                back_off
            } else {
                Duration::MAX
            };
            let is_ordered = timeout(wait, next_order(orders)).await.is_ok();
            back_off = if is_ordered {
                FIRST_BACK_OFF
            } else {
                (back_off * 2).min(LONGEST_BACK_OFF)
            };
            self.upstream.set_status(Status::Starting);
        }
        if let Order::Violation(why) = self.orders.borrow().clone() {
            self.expect(false);
            self.upstream.set_status(Status::Down(why));
        }
        self.is_over.send_replace(true);
    }

    /// Has all that it shows compared with its pins, whether or not a client asks for it.
    async fn keep_pinned(self: &Arc<Self>, commons: &SharedState) -> std::convert::Infallible {
        let mut changes = commons.audience.changes.subscribe();
        while changes.changed().await.is_ok() {
            if let Some(((gate, index), offering)) =
                self.place(commons).zip(self.upstream.offering())
            {
                gate.review(index, &offering);
            }
        }
        std::future::pending().await
    }
}

impl Gate {
    /// Decides and logs the start of a process or a connection.
    pub async fn admit_start(
        &self,
        rule: Check,
        obstacle: Option<Decision>,
        details: &Value,
    ) -> Result<Ticket, Ended> {
        let mut details = details.clone();
        if !self.planner.principal.is_local() {
            details["principal"] = self.planner.principal.name.as_str().into();
        }
        match self
            .log
            .launch(self.planner.policy.decide_launch(rule, obstacle), &details)
            .await
        {
            Err(error) => Err(Ended::new(error.to_string(), Next::Restart)),
            Ok(admitted) => admitted.map_err(|refusal| refused(&refusal)),
        }
    }

    pub(super) async fn admit_launch(
        &self,
        tenant: Tenant,
        Launch { spec, details }: Launch,
    ) -> Result<(Ticket, Spec), Ended> {
        let no_folders = |error| {
            Decision::deny(
                Check::Sandbox,
                format!("the jail's folders cannot be made: {error}"),
                "mend that folder",
            )
        };
        let spec = spec.and_then(|spec| {
            self.planner
                .prepare(tenant)
                .map(|()| spec)
                .map_err(no_folders)
        });
        let rule = if matches!(tenant, Tenant::Hook(_)) {
            Check::ToolHooks
        } else {
            Check::McpServers
        };
        let ticket = self
            .admit_start(rule, spec.as_ref().err().cloned(), &details)
            .await?;
        Ok((ticket, spec.map_err(|refusal| refused(&refusal))?))
    }

    /// The whole installation from which a launcher's server is to run. It is made or updated first, if that is due.
    async fn install(
        &self,
        index: usize,
        orders: &watch::Receiver<Order>,
    ) -> Result<Option<Installed>, Ended> {
        let Some(store) = self.planner.package_store(index) else {
            return Ok(None);
        };
        if let Some(installed) = in_store(&store, PackageStore::installed).await?
            && installed.is_fresh
        {
            return Ok(Some(installed));
        }
        self.planner
            .prepare(Tenant::Installer(index))
            .map_err(unusable_store)?;
        let _turn = self.turn_to_install(&store, orders).await?;
        // Another instance may have had its turn meanwhile.
        let earlier = in_store(&store, PackageStore::installed).await?;
        if earlier.as_ref().is_some_and(|installed| installed.is_fresh) {
            return Ok(earlier);
        }
        let installed = match self.run_installer(index, &store, orders).await {
            Ok(installed) => {
                // Its lock would keep it from being swept.
                drop(earlier);
                Ok(Some(installed))
            }
            // Offline, an earlier installation will do.
            Err(_) if earlier.is_some() && !orders.has_changed().unwrap_or(true) => Ok(earlier),
            Err(ended) => Err(ended),
        };
        in_store(&store, PackageStore::sweep).await?;
        installed
    }

    /// Another instance may be installing the same package; that ends within its own time limit.
    async fn turn_to_install(
        &self,
        store: &PackageStore,
        orders: &watch::Receiver<Order>,
    ) -> Result<File, Ended> {
        let turn = File::options()
            .create(true)
            .append(true)
            .open(store.lock_path())
            .map_err(unusable_store)?;
        let since = Instant::now();
        while turn.try_lock().is_err() {
            if since.elapsed() > self.planner.config.limits.timeout()
                || timeout(INSTALL_POLL, next_order(orders.clone()))
                    .await
                    .is_ok()
            {
                return Err(Ended::new(
                    "another instance is still installing its package".into(),
                    Next::Restart,
                ));
            }
        }
        Ok(turn)
    }

    async fn run_installer(
        &self,
        index: usize,
        store: &PackageStore,
        orders: &watch::Receiver<Order>,
    ) -> Result<Installed, Ended> {
        let failed = |why: &str| Ended::new(why.into(), Next::RestartIfItWorked);
        let folder = in_store(store, PackageStore::begin)
            .await?
            .map_err(unusable_store)?;
        let launch = self.planner.installer(index, &folder);
        let launch = launch.ok_or_else(|| {
            failed("its launcher's installer (npm, bun or uv) was not found; install it")
        })?;
        let (ticket, spec) = self.admit_launch(Tenant::Installer(index), launch).await?;
        let outcome = self.servers[index]
            .upstream
            .install(&ticket, &spec, next_order(orders.clone()))
            .await;
        ticket.exited(
            outcome
                .as_ref()
                .map_or_else(|why| first_line(why), |()| "installed"),
        );
        outcome.map_err(|why| failed(&why))?;
        in_store(store, move |store| store.commit(&folder))
            .await?
            .map_err(unusable_store)?;
        let installed = in_store(store, PackageStore::installed).await?;
        installed.ok_or_else(|| failed("its package was removed as it was installed; try again"))
    }

    /// The error is for a server that did not get as far as starting.
    async fn run_server(
        &self,
        index: usize,
        orders: &watch::Receiver<Order>,
    ) -> Result<Ended, Ended> {
        let (server, entry, stop) = (
            &self.servers[index],
            &self.planner.config.servers[index],
            next_order(orders.clone()),
        );
        let (ticket, ended) = if let Some(remote) = &entry.remote {
            let ticket = self
                .admit_start(
                    Check::McpServers,
                    None,
                    &json!({"server": entry.name, "url": remote.origin(), "jail": {"kind": "remote"}}),
                )
                .await?;
            let ended = server
                .upstream
                .connect(&ticket, remote, self.answerer(server), stop)
                .await;
            (ticket, ended)
        } else {
            let installed = self.install(index, orders).await?;
            let package = installed
                .as_ref()
                .map(|installed| installed.folder.as_path());
            let mut launch = self.planner.launch(index, package);
            if launch.spec.is_ok()
                && let Some(held) = self.changed_package(index, package).await
            {
                launch.spec = Err(held);
            }
            let (ticket, spec) = self.admit_launch(Tenant::Server(index), launch).await?;
            let mut folders = self.planner.folders_of_server(index);
            folders.extend(package.map(PathBuf::from));
            folders.extend(package.map(|_| spec.program.clone()));
            *lock(&server.folders) = Some(Folders::of(folders));
            let ended = server
                .upstream
                .run(&ticket, &spec, self.answerer(server), stop)
                .await;
            (ticket, ended)
        };
        ticket.exited(first_line(&ended.why));
        Ok(ended)
    }

    /// Puts each of a server's questions to the policy that is in force when it asks.
    fn answerer(&self, server: &Arc<Supervised>) -> Answerer {
        let (server, commons) = (Arc::downgrade(server), self.commons.clone());
        Arc::new(move |asked| {
            let place = server.upgrade().and_then(|server| server.place(&commons));
            async move {
                let Some((gate, index)) = place else {
                    return Reply::error(wire::DENIED, "this server is being stopped");
                };
                gate.answer(index, asked).await
            }
            .boxed()
        })
    }
}

fn refused(refusal: &Decision) -> Ended {
    Ended::new(
        format!(
            "{}; {}",
            refusal.reason,
            refusal.fix.as_deref().unwrap_or_default()
        ),
        Next::RestartIfItWorked,
    )
}

/// Work on a whole installation takes too long for the thread that serves calls.
async fn in_store<T: Send + 'static>(
    store: &PackageStore,
    work: impl FnOnce(&PackageStore) -> T + Send + 'static,
) -> Result<T, Ended> {
    let store = store.clone();
    tokio::task::spawn_blocking(move || work(&store))
        .await
        .map_err(|error| unusable_store(error.into()))
}

fn unusable_store(error: std::io::Error) -> Ended {
    Ended::new(
        format!("its package cannot be kept in the cache folder: {error}"),
        Next::RestartIfItWorked,
    )
}
