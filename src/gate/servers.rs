//! Starts the servers, each through the policy and the log, and keeps the catalog in step with them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Gate;
use crate::audit::Log;
use crate::catalog::{self, Catalog};
use crate::model::text::say;
use crate::model::{Decision, Limits, lock};
use crate::plan::Planner;
use crate::screen::Screen;
use crate::upstream::{Status, Upstream};

/// How long a listing or a call waits for servers that are still starting.
const START_WAIT: Duration = Duration::from_secs(10);
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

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
            let (why, is_worth_retrying) = self.run_server(index).await;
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
                    why.lines().next().unwrap_or_default()
                ));
            }
            if !has_worked || tokio::time::timeout(back_off, self.stopping()).await.is_ok() {
                return;
            }
            back_off = (back_off * 2).min(LONGEST_BACK_OFF);
            self.upstreams[index].set_status(Status::Starting);
        }
    }

    /// Returns why the server ended or never ran, and whether another try might work.
    async fn run_server(&self, index: usize) -> (String, bool) {
        let (spec, details) = self.planner.launch(index);
        let no_folders = |error| {
            Decision::deny("sandbox", format!("the jail's folders cannot be made: {error}"), "mend that folder")
        };
        let spec = spec.and_then(|spec| self.planner.prepare(Some(index)).map(|()| spec).map_err(no_folders));
        let verdict = self.planner.policy.decide_launch(spec.as_ref().err().cloned());
        match (self.log.launch(verdict, &details).await, spec) {
            (Err(error), _) => (error.to_string(), true),
            (Ok(Err(refusal)), _) | (_, Err(refusal)) => {
                (format!("{}; {}", refusal.reason, refusal.fix.unwrap_or_default()), false)
            }
            (Ok(Ok(ticket)), Ok(spec)) => {
                let (why, had_connected) = self.upstreams[index].run(&ticket, &spec, self.stopping()).await;
                ticket.exited(why.lines().next().unwrap_or_default());
                (why, had_connected)
            }
        }
    }

    /// Ends every server.
    pub async fn close(&self) {
        self.is_stopping.send_replace(true);
        let supervisors = std::mem::take(&mut *lock(&self.supervisors));
        supervisors.join_all().await;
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
