//! What outlasts a change of policy, and the gate that each principal has under the present one.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use ravenclaws_protocol::{Principal, lock};
use ravenclaws_store::{Answers, News, Runs, State};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Gate;
use crate::approval::Approvals;
use crate::telemetry::Metrics;
use crate::tools::Jobs;
use crate::upstream::Clients;

/// A principal that has been silent for this long, beyond the longest call, loses its own servers until it is back.
const IDLE: Duration = Duration::from_secs(30 * 60);

pub struct SharedState {
    pub audience: Arc<Clients>,
    /// Names this run to chained instances.
    pub instance: String,
    /// This machine's own.
    pub(super) state: State,
    /// The same, unless replicas share a store.
    pub store: State,
    pub runs: Runs,
    pub(super) answers: Answers,
    pub(super) approvals: Approvals,
    /// Whether a person can be asked at our own terminal.
    pub has_terminal: AtomicBool,
    /// Calls are counted only if something serves the counts.
    pub metrics: OnceLock<Metrics>,
    /// Where clients on other machines reach `/mcp`.
    pub public_url: OnceLock<String>,
    pub(super) jobs: Jobs,
    /// Changes when running commands have lost a grant.
    pub(super) narrowed: watch::Sender<()>,
    pub(super) paused: watch::Sender<bool>,
    /// What the shared store last said: whether calls are paused, and its news. It has none while it is lost.
    pub(super) heard: Mutex<(bool, Option<News>)>,
    /// URIs that results linked to, and their servers, newest first.
    pub(super) links: Mutex<VecDeque<(String, String)>>,
    /// The local principal's, which also has the servers that all share.
    pub(super) gate: Mutex<Weak<Gate>>,
    /// Each other principal's.
    pub(super) views: Mutex<HashMap<Arc<Principal>, View>>,
    pub(super) supervisors: Mutex<JoinSet<()>>,
}

/// A principal's gate, and when it was last asked for.
type View = (Arc<Gate>, Instant);

impl SharedState {
    pub fn new(audience: Arc<Clients>, state: State, store: State) -> std::io::Result<Arc<Self>> {
        let (
            runs,
            answers,
            has_terminal,
            metrics,
            public_url,
            jobs,
            narrowed,
            links,
            gate,
            views,
            supervisors,
        ) = Default::default();
        let heard = (
            store.is_shared() && super::pause::is_set(&store).unwrap_or(false),
            store.news().ok(),
        );
        Ok(Arc::new(Self {
            audience,
            instance: hex::encode(ravenclaws_protocol::random::<8>()?),
            approvals: Approvals::new(&store),
            paused: watch::Sender::new(heard.0 || super::is_paused(&state)),
            heard: Mutex::new(heard),
            state,
            store,
            runs,
            answers,
            has_terminal,
            metrics,
            public_url,
            jobs,
            narrowed,
            links,
            gate,
            views,
            supervisors,
        }))
    }

    /// The gate in force for a principal, if it has one.
    pub fn gate_of(&self, principal: &Principal) -> Option<Arc<Gate>> {
        match principal.is_local() {
            true => lock(&self.gate).upgrade(),
            false => lock(&self.views)
                .get(principal)
                .map(|(gate, _)| gate.clone()),
        }
    }

    pub(super) fn gates(&self) -> Vec<Arc<Gate>> {
        self.gate_of(Principal::local())
            .into_iter()
            .chain(lock(&self.views).values().map(|(gate, _)| gate.clone()))
            .collect()
    }

    pub fn has_store(&self) -> bool {
        lock(&self.heard).1.is_some()
    }

    fn end_views(&self, why: &str, is_over: impl Fn(&Gate, Instant) -> bool) {
        let ended: Vec<_> = lock(&self.views)
            .extract_if(|_, (gate, used)| is_over(gate, *used))
            .collect();
        ended
            .iter()
            .flat_map(|(_, (gate, _))| gate.own_servers())
            .for_each(|server| server.stop(why));
    }

    /// Ends all that runs for a principal whose access is revoked.
    pub fn dismiss(&self, principal: &Principal) {
        self.end_views("its principal's access was revoked", |gate, _| {
            gate.planner.principal.key() == principal.key()
        });
        self.jobs.interrupt_those_of(principal);
    }

    pub fn sweep(&self) {
        self.end_views("its principal was idle", |gate, used| {
            used.elapsed() > IDLE + gate.planner.config.limits.timeout()
        });
        self.runs.sweep();
    }

    /// Whether a principal has a gate, or can be given one. A gate with no servers of its own is only a cache.
    pub fn has_room_for(&self, principal: &Principal, most: u64) -> bool {
        let mut views = lock(&self.views);
        if principal.is_local() || views.contains_key(principal) || (views.len() as u64) < most {
            return true;
        }
        let spare = views
            .iter()
            .filter(|(_, (gate, _))| gate.own_servers().next().is_none());
        spare
            .min_by_key(|(_, (_, used))| *used)
            .map(|(oldest, _)| oldest.clone())
            .and_then(|oldest| views.remove(&oldest))
            .is_some()
    }
}

impl Gate {
    /// The gate in force for this one's principal.
    pub(super) fn current(self: &Arc<Self>) -> Arc<Self> {
        self.commons
            .gate_of(&self.planner.principal)
            .unwrap_or_else(|| self.clone())
    }

    /// The gate in force for a principal: the same policy, with its own listings and its own servers.
    pub fn view(self: &Arc<Self>, principal: &Arc<Principal>) -> Arc<Self> {
        let base = self
            .commons
            .gate_of(Principal::local())
            .unwrap_or_else(|| self.clone());
        if principal.is_local() {
            return base;
        }
        let mut views = lock(&self.commons.views);
        let (gate, used) = views
            .entry(principal.clone())
            .or_insert_with(|| (base.view_after(principal, None), Instant::now()));
        *used = Instant::now();
        gate.clone()
    }
}
