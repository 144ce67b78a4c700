//! The servers as a whole: which ones a new policy keeps, starts and stops, and what is said of them.

use std::sync::{Arc, Mutex};

use ravenclaws_audit::{Log, Ticket};
use ravenclaws_policy::redact::Redactor;
use ravenclaws_policy::{Plan, READ_RESOURCES, Traffic, Verdict};
use ravenclaws_protocol::text::{suggestion, truncate};
use ravenclaws_protocol::{Check, Limits, Principal, lock};
use serde::{Deserialize, Serialize};

use super::supervisor::Supervised;
use super::{Gate, SharedState};
use crate::catalog;
use crate::catalog::Entry;
use crate::login::Account;
use crate::pins::{INSTRUCTIONS, Owner};
use crate::plan::{Particulars, Planner};
use crate::upstream::{Resource, ServerSettings, Status, Upstream};

/// Of one server's instructions.
const INSTRUCTION_BYTES: usize = 32 * 1024;

const STARTING: &str = "it is still starting";

/// What all the gates of one policy share.
type Frame<'a> = (&'a Log, &'a Arc<Redactor>, &'a Arc<SharedState>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Connected,
    Disconnected,
    Disabled,
}

/// One server, for `mcp status` and `/ready`.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    pub state: Standing,
    /// How many of its tools are exposed.
    pub tools: usize,
    pub error: Option<String>,
    pub stderr: Vec<String>,
    /// Whether it has asked for a login, or for a wider one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_login: bool,
}

impl Report {
    pub fn is_wanting(&self) -> bool {
        self.state == Standing::Disconnected
    }

    pub fn is_starting(&self) -> bool {
        self.error.as_deref() == Some(STARTING)
    }

    pub fn label(&self) -> &'static str {
        ["Connected", "Disconnected", "Disabled"][self.state as usize]
    }
}

impl Gate {
    /// A running server of the `earlier` gate is kept if its jail would be the same; all others start at once. The `base`
    /// is the local principal's gate, if this is another's.
    fn assemble(
        planner: Planner,
        (log, screen, commons): Frame<'_>,
        earlier: Option<&Self>,
        base: Option<&Self>,
    ) -> Arc<Self> {
        let running: Vec<_> = earlier.iter().flat_map(|gate| gate.own_servers()).collect();
        let mut supervisors = lock(&commons.supervisors);
        while supervisors.try_join_next().is_some() {}
        let servers = planner
            .config
            .servers
            .iter()
            .enumerate()
            .map(|(index, entry)| {
                if let Some(base) = base.filter(|_| !entry.is_per_principal()) {
                    return base.servers[index].clone();
                }
                let (namesake, plan) = (
                    running
                        .iter()
                        .find(|it| it.upstream.terms.name == entry.name),
                    &planner.servers[index],
                );
                let owner = Owner::new(
                    planner.config.main.as_deref(),
                    &entry.name,
                    &entry.identity(),
                );
                let has_own_account =
                    base.is_some() && entry.remote.as_ref().is_some_and(|it| it.may_log_in());
                let owner = if has_own_account {
                    owner.seen_by(&planner.principal)
                } else {
                    owner
                };
                if let Some(kept) = namesake
                    .filter(|it| it.fingerprint == plan.fingerprint && it.owner.key == owner.key)
                {
                    *lock(&kept.review) = None;
                    return Arc::clone(kept);
                }
                let limits = planner.config.limits;
                let terms = ServerSettings {
                    name: entry.name.clone(),
                    limits: Limits {
                        timeout_secs: entry.timeout_secs.map_or(limits.timeout_secs, u64::from),
                        ..limits
                    },
                    audience: commons.audience.clone(),
                    instance: commons.instance.clone(),
                    needs_roots: planner.needs_roots(index),
                    opening: entry.handshake,
                    principal: entry.is_per_principal().then(|| planner.principal.clone()),
                    account: Account::of(
                        &commons.store,
                        entry,
                        &plan.policy.hosts,
                        &planner.principal,
                    ),
                };
                let server = Supervised::new(
                    Upstream::new(terms, screen.clone()),
                    &plan.fingerprint,
                    owner,
                    entry.disabled.as_deref(),
                );
                supervisors.spawn(
                    server
                        .clone()
                        .supervise(commons.clone(), namesake.copied().cloned()),
                );
                server
            });
        let servers: Vec<_> = servers.collect();
        let retired = running
            .iter()
            .filter(|old| !servers.iter().any(|new| Arc::ptr_eq(new, old)));
        retired.for_each(|server| server.stop("the user changed its config"));
        let (log, commons, screen) = (log.clone(), commons.clone(), screen.clone());
        Arc::new(Self {
            planner,
            log,
            commons,
            screen,
            servers,
            catalog: Mutex::default(),
        })
    }

    pub(super) fn view_after(
        &self,
        principal: &Arc<Principal>,
        earlier: Option<&Self>,
    ) -> Arc<Self> {
        Self::assemble(
            self.planner.for_principal(principal),
            (&self.log, &self.screen, &self.commons),
            earlier,
            Some(self),
        )
    }

    /// Those that start and end with this gate's principal.
    pub(super) fn own_servers(&self) -> impl Iterator<Item = &Arc<Supervised>> {
        self.servers
            .iter()
            .filter(|server| *server.principal() == *self.planner.principal)
    }

    /// Puts a policy in force, for every principal.
    pub fn open(
        planner: Planner,
        log: &Log,
        screen: &Arc<Redactor>,
        commons: &Arc<SharedState>,
    ) -> Arc<Self> {
        let earlier = commons.gate_of(Principal::local());
        if earlier
            .as_ref()
            .is_some_and(|earlier| planner.narrows(&earlier.planner))
        {
            commons.narrowed.send_replace(());
            commons.jobs.interrupt();
        }
        let gate = Self::assemble(planner, (log, screen, commons), earlier.as_deref(), None);
        *lock(&commons.gate) = Arc::downgrade(&gate);
        lock(&commons.views)
            .iter_mut()
            .for_each(|(principal, (view, _))| *view = gate.view_after(principal, Some(view)));
        commons
            .audience
            .keep_subscriptions(|resource| gate.allows(resource));
        commons.audience.changed();
        gate
    }

    fn allows(
        &self,
        Resource {
            server: name,
            principal,
            ..
        }: &Resource,
    ) -> bool {
        self.planner
            .config
            .servers
            .iter()
            .enumerate()
            .filter(|(_, server)| server.name == *name)
            .any(|(index, server)| {
                let entry = Entry::for_method(
                    index,
                    server,
                    Traffic::Content,
                    READ_RESOURCES,
                    String::new(),
                );
                // No URI is given, so a rule that reads one counts against them all.
                let unknown = Particulars {
                    principal,
                    arguments: &serde_json::Value::Null.into(),
                    definition: "",
                };
                matches!(
                    self.planner
                        .decide(self.subject(&entry), &Plan::default(), unknown),
                    Verdict::Allow(_)
                )
            })
    }

    /// Ends every server and background command.
    pub async fn close(&self) {
        let gates = self.commons.gates();
        gates
            .iter()
            .flat_map(|gate| gate.own_servers())
            .for_each(|server| server.stop("ravenclaws is stopping"));
        lock(&self.commons.views).clear();
        let supervisors = std::mem::take(&mut *lock(&self.commons.supervisors));
        tokio::join!(supervisors.join_all(), self.commons.jobs.stop_all());
    }

    /// Connects anew to the `named` server, or else to each that is not connected, for every principal.
    pub fn retry(&self, named: Option<&str>) {
        let is_meant = |server: &&Arc<Supervised>| match named {
            Some(name) => server.upstream.terms.name == name,
            None => matches!(server.upstream.status(), Status::Down(_)),
        };
        self.commons
            .gates()
            .iter()
            .flat_map(|gate| gate.own_servers())
            .filter(is_meant)
            .for_each(|server| server.retry());
    }

    /// This gate's principal at a server, and the ticket for its dealings with that server's authorization server.
    pub async fn account(&self, name: &str) -> Result<(Arc<Account>, Ticket), String> {
        let names = || {
            self.planner
                .config
                .servers
                .iter()
                .map(|server| server.name.as_str())
        };
        let index = names()
            .position(|it| it == name)
            .ok_or_else(|| format!("there is no server `{name}`{}", suggestion(name, names())))?;
        let (entry, server) = (&self.planner.config.servers[index], &self.servers[index]);
        let none = || {
            format!(
                "the `{name}` server has no login: it has no `url`, or has credentials in its entry"
            )
        };
        let (account, remote) = server
            .upstream
            .terms
            .account
            .clone()
            .zip(entry.remote.as_ref())
            .ok_or_else(none)?;
        if *server.principal() != *self.planner.principal {
            return Err(format!(
                "the `{name}` server has per_principal = false, so it uses the owner's login"
            ));
        }
        let details = serde_json::json!({"login": name, "principal": self.planner.principal.name, "url": remote.origin()});
        Ok((
            account,
            self.admit_start(Check::Oauth, None, &details)
                .await
                .map_err(|ended| ended.why)?,
        ))
    }

    pub fn reports(&self) -> Vec<Report> {
        let catalog = self.catalog();
        let reports = self
            .planner
            .config
            .servers
            .iter()
            .zip(&self.servers)
            .enumerate()
            .map(|(index, (entry, server))| {
                let (state, error) = match server.upstream.status() {
                    _ if entry.disabled.is_some() => (Standing::Disabled, entry.disabled.clone()),
                    Status::Connected(_) => (Standing::Connected, None),
                    Status::Starting => (
                        Standing::Disconnected,
                        Some(server.last_fault().unwrap_or(STARTING.into())),
                    ),
                    Status::Down(why) => (Standing::Disconnected, Some(why)),
                };
                let tools = catalog
                    .entries
                    .iter()
                    .filter(|tool| tool.behind().is_some_and(|it| it.server == index))
                    .count();
                let wants_login = server
                    .upstream
                    .terms
                    .account
                    .as_ref()
                    .is_some_and(|account| account.is_wanted());
                Report {
                    name: entry.name.clone(),
                    state,
                    tools,
                    error,
                    stderr: server.upstream.noise(),
                    wants_login,
                }
            });
        reports.collect()
    }

    /// What the servers tell a model. A handshake does not wait, so one that is starting is quoted from its pins.
    pub fn instructions(&self) -> Vec<String> {
        let said = self
            .planner
            .config
            .servers
            .iter()
            .zip(&self.servers)
            .enumerate()
            .filter_map(|(index, (entry, server))| {
                let text = match server.upstream.status() {
                    Status::Connected(offering) => {
                        self.review(index, &offering).instructions.clone()
                    }
                    Status::Starting => server
                        .owner
                        .load(&self.commons.store)
                        .ok()?
                        .accepted(INSTRUCTIONS, "")?
                        .into(),
                    Status::Down(_) => return None,
                };
                let heading = format!(
                    "The `{}` server, whose tools start with `{}`, says:",
                    entry.name,
                    catalog::plain(&entry.prefix)
                );
                let quoted = || format!("{heading}\n{}", truncate(&text, INSTRUCTION_BYTES));
                (!text.trim().is_empty()).then(|| {
                    if entry.keeps_names {
                        text.clone()
                    } else {
                        quoted()
                    }
                })
            });
        said.collect()
    }
}
