//! Starts the servers, each through the policy and the log, and keeps the catalog in step with them.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Gate;
use crate::audit::{Log, Ticket};
use crate::catalog::{self, Catalog};
use crate::jail::Spec;
use crate::model::text::say;
use crate::model::{Decision, Limits, lock};
use crate::plan::{Installer, Launch, Planner, Tenant};
use crate::screen::Screen;
use crate::tools::Jobs;
use crate::upstream::{Status, Upstream};

/// How long a listing or a call waits for servers that are still starting.
const START_WAIT: Duration = Duration::from_secs(10);
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
const INSTALL_POLL: Duration = Duration::from_millis(100);

/// Why a server is not running, and whether another try might work.
type Down = (String, bool);

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

impl Gate {
    /// Starts every server at once. `changes` is told whenever the catalog may have changed.
    pub fn open(planner: Planner, log: Log, screen: &Arc<Screen>, changes: watch::Sender<u64>) -> Arc<Self> {
        let upstreams = planner.config.servers.iter().map(|server| {
            let limits = planner.config.limits;
            let limits = Limits { timeout_secs: server.timeout_secs.map_or(limits.timeout_secs, u64::from), ..limits };
            Upstream::new(&server.name, limits, screen.clone(), changes.clone())
        });
        let (upstreams, is_stopping) = (upstreams.collect(), watch::Sender::new(false));
        let gate = Arc::new(Self {
            planner,
            log,
            upstreams,
            jobs: Jobs::default(),
            changes,
            catalog: Mutex::default(),
            is_stopping,
            supervisors: Mutex::default(),
        });
        for (index, server) in gate.planner.config.servers.iter().enumerate() {
            match &server.disabled {
                Some(why) => gate.upstreams[index].set_status(Status::Down(why.clone())),
                None => drop(lock(&gate.supervisors).spawn(gate.clone().supervise(index))),
            }
        }
        gate
    }

    async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    /// A server that is lost is started again, ever less eagerly. One that never worked is left down.
    async fn supervise(self: Arc<Self>, index: usize) {
        let (mut back_off, mut has_worked) = (FIRST_BACK_OFF, false);
        loop {
            let started = Instant::now();
            let (Ok((why, is_worth_retrying)) | Err((why, is_worth_retrying))) = self.run_server(index).await;
            has_worked |= is_worth_retrying;
            self.upstreams[index].set_status(Status::Down(why.clone()));
            if *self.is_stopping.borrow() {
                return;
            }
            if started.elapsed() > LONGEST_BACK_OFF {
                back_off = FIRST_BACK_OFF;
            }
            if back_off == FIRST_BACK_OFF {
                say(format!(
                    "the `{}` server is not running: {}",
                    self.planner.config.servers[index].name,
                    first_line(&why)
                ));
            }
            if !has_worked || tokio::time::timeout(back_off, self.stopping()).await.is_ok() {
                return;
            }
            back_off = (back_off * 2).min(LONGEST_BACK_OFF);
            self.upstreams[index].set_status(Status::Starting);
        }
    }

    /// Decides and logs the start of a process.
    async fn admit_launch(&self, tenant: Tenant, Launch { spec, details }: Launch) -> Result<(Ticket, Spec), Down> {
        let no_folders = |error| {
            Decision::deny("sandbox", format!("the jail's folders cannot be made: {error}"), "mend that folder")
        };
        let spec = spec.and_then(|spec| self.planner.prepare(tenant).map(|()| spec).map_err(no_folders));
        let verdict = self.planner.policy.decide_launch(spec.as_ref().err().cloned());
        match (self.log.launch(verdict, &details).await, spec) {
            (Err(error), _) => Err((error.to_string(), true)),
            (Ok(Err(refusal)), _) | (_, Err(refusal)) => {
                Err((format!("{}; {}", refusal.reason, refusal.fix.unwrap_or_default()), false))
            }
            (Ok(Ok(ticket)), Ok(spec)) => Ok((ticket, spec)),
        }
    }

    async fn install(&self, index: usize) -> Result<(), Down> {
        let Some(Installer { marker, .. }) = self.planner.installer(index) else { return Ok(()) };
        let unusable = |error: std::io::Error| (format!("{}: {error}", marker.display()), false);
        self.planner.prepare(Tenant::Installer(index)).map_err(unusable)?;
        let mut marker_file = File::options().create(true).append(true).open(&marker).map_err(unusable)?;
        // Another instance may be installing the same package; that ends within its own time limit.
        let since = Instant::now();
        while marker_file.try_lock().is_err() {
            if since.elapsed() > self.planner.config.limits.timeout()
                || tokio::time::timeout(INSTALL_POLL, self.stopping()).await.is_ok()
            {
                return Err(("another instance is still installing its package".into(), true));
            }
        }
        let Some(Installer { launch, .. }) = self.planner.installer(index) else { return Ok(()) };
        let (ticket, spec) = self.admit_launch(Tenant::Installer(index), launch).await?;
        let installed = self.upstreams[index].install(&ticket, &spec, self.stopping()).await;
        ticket.exited(installed.as_ref().map_or_else(|why| first_line(why), |()| "installed"));
        match installed {
            Ok(()) => marker_file.set_len(0).and_then(|()| marker_file.write_all(b"installed\n")).map_err(unusable),
            // Offline, an earlier installation will do.
            Err(_) if marker_file.metadata().is_ok_and(|about| about.len() > 0) && !*self.is_stopping.borrow() => {
                Ok(())
            }
            Err(why) => Err((why, false)),
        }
    }

    async fn run_server(&self, index: usize) -> Result<Down, Down> {
        self.install(index).await?;
        let (ticket, spec) = self.admit_launch(Tenant::Server(index), self.planner.launch(index)).await?;
        let (why, had_connected) = self.upstreams[index].run(&ticket, &spec, self.stopping()).await;
        ticket.exited(first_line(&why));
        Ok((why, had_connected))
    }

    /// Ends every server and background command.
    pub async fn close(&self) {
        self.is_stopping.send_replace(true);
        let supervisors = std::mem::take(&mut *lock(&self.supervisors));
        tokio::join!(supervisors.join_all(), self.jobs.stop_all());
    }

    /// What is exposed right now.
    pub fn catalog(&self) -> Arc<Catalog> {
        let count = *self.changes.borrow();
        let mut kept = lock(&self.catalog);
        if let Some((_, catalog)) = kept.as_ref().filter(|(built_at, _)| *built_at == count) {
            return catalog.clone();
        }
        let servers = self
            .planner
            .servers
            .iter()
            .zip(&self.upstreams)
            .map(|(server, upstream)| (&server.policy, upstream.status()));
        kept.insert((count, Arc::new(Catalog::build(&self.planner.config, &self.planner.policy, servers)))).1.clone()
    }

    async fn catalog_once_started(&self, matters: impl Fn(&str) -> bool) -> Arc<Catalog> {
        let is_ready = || {
            let mut servers = self.planner.config.servers.iter().zip(&self.upstreams);
            !servers.any(|(server, upstream)| matches!(upstream.status(), Status::Starting) && matters(&server.prefix))
        };
        if !is_ready() {
            let _ = tokio::time::timeout(START_WAIT, self.changes.subscribe().wait_for(|_| is_ready())).await;
        }
        self.catalog()
    }

    /// The catalog, once no server is starting.
    pub async fn settled_catalog(&self) -> Arc<Catalog> {
        self.catalog_once_started(|_| true).await
    }

    /// The catalog, once no server that could own `tool` is starting.
    pub(super) async fn catalog_with(&self, tool: &str) -> Arc<Catalog> {
        let is_builtin = || self.planner.config.has_builtin_tools && crate::tools::Builtin::named(tool).is_some();
        // A long name is cut, so only the start of a prefix is sure to be in it.
        self.catalog_once_started(|prefix| {
            !is_builtin() && tool.starts_with(crate::model::text::cut(&catalog::plain(prefix), 55))
        })
        .await
    }
}
