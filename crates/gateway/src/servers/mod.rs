//! The servers of one policy: which are running, and the catalog of what they offer.
//!
//! Each server has a life of its own, as a [`SupervisedServer`]. It outlasts a change of policy if its jail
//! would be the same, and principals share it unless its entry says otherwise.

mod install;
mod links;
mod start;
mod status;
mod supervisor;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
pub use links::Links;
use ravenclaws_config::{ByServer, Server, ServerId};
use ravenclaws_protocol::{ListKind, lock};
pub use status::{ConnectionState, ServerReport};
pub use supervisor::{ServerHost, ServerInPolicy, SupervisedServer};
use tokio::time::{Instant, timeout, timeout_at};

use crate::catalog::{Catalog, CatalogServer, ServerState};
use crate::launch::Launcher;
use crate::pins::{PinReview, Reviewer};
use crate::upstream::{Clients, START_WAIT, ServerHandshake, ServerLists, ServerStatus};

/// How long the handshake of `wrap` waits for its server's. Claude Code gives up after 3 s.
const WRAPPED_HANDSHAKE_WAIT: Duration = Duration::from_secs(2);

/// How often the servers are looked at for one catalog while they keep changing.
const MAX_CATALOG_ATTEMPTS: usize = 4;

/// The servers that one principal's calls go to.
pub struct Servers {
    launcher: Launcher,
    clients: Arc<Clients>,
    servers: ByServer<Arc<SupervisedServer>>,
    cached: Mutex<Option<CachedCatalog>>,
}

struct CachedCatalog {
    /// The count of changes to servers and policies when it was built.
    change_count: u64,
    catalog: Arc<Catalog>,
}

/// How the policy of `launcher` has a server's pins compared.
fn reviewer(launcher: &Launcher, id: ServerId) -> Reviewer {
    let planner = &launcher.planner;
    Reviewer {
        log: launcher.log.clone(),
        // A chained instance pins its own servers.
        accepts_changes: planner.config.servers[id].is_unpinned || planner.servers[id].is_chained,
    }
}

impl Servers {
    /// `servers` has one for each entry of the launcher's config.
    pub fn new(
        launcher: Launcher,
        clients: Arc<Clients>,
        servers: ByServer<Arc<SupervisedServer>>,
    ) -> Self {
        Self {
            launcher,
            clients,
            servers,
            cached: Mutex::default(),
        }
    }

    pub fn get(&self, id: ServerId) -> &Arc<SupervisedServer> {
        &self.servers[id]
    }

    pub fn id_of(&self, server: &Arc<SupervisedServer>) -> Option<ServerId> {
        self.servers.find_id(|other| Arc::ptr_eq(other, server))
    }

    /// Each server, with its id and its entry in the config.
    pub fn iter(&self) -> impl Iterator<Item = (ServerId, &Server, &Arc<SupervisedServer>)> {
        let entries = &self.launcher.planner.config.servers;
        self.servers
            .with_ids()
            .map(|(id, server)| (id, &entries[id], server))
    }

    /// The servers that start and end with this principal, as opposed to those that it shares.
    pub fn owned(&self) -> impl Iterator<Item = &Arc<SupervisedServer>> {
        let principal = &*self.launcher.planner.principal;
        self.servers
            .iter()
            .filter(move |server| server.principal() == principal)
    }

    async fn review(&self, id: ServerId, lists: &Arc<ServerLists>) -> Arc<PinReview> {
        self.servers[id]
            .pins
            .review(lists, reviewer(&self.launcher, id))
            .await
    }

    /// What is exposed right now.
    pub async fn catalog(&self) -> Arc<Catalog> {
        let change_count = *self.clients.changes.borrow();
        if let Some(cached) = &*lock(&self.cached)
            && cached.change_count == change_count
        {
            return cached.catalog.clone();
        }
        Box::pin(self.rebuild_catalog()).await
    }

    async fn rebuild_catalog(&self) -> Arc<Catalog> {
        // A server may change while another's pins are read. Reviews are kept, so a repeat is quick.
        let mut attempts = 0;
        let (change_count, servers) = loop {
            let change_count = *self.clients.changes.borrow();
            let servers = self.reviewed_servers().await;
            attempts += 1;
            if change_count == *self.clients.changes.borrow() || attempts == MAX_CATALOG_ATTEMPTS {
                break (change_count, servers);
            }
        };

        let planner = &self.launcher.planner;
        let catalog = Catalog::build(
            &planner.config,
            &planner.policy,
            &planner.principal,
            servers,
        );
        let catalog = Arc::new(catalog);
        *lock(&self.cached) = Some(CachedCatalog {
            change_count,
            catalog: catalog.clone(),
        });
        catalog
    }

    async fn reviewed_servers(&self) -> Vec<CatalogServer<'_>> {
        let planner = &self.launcher.planner;
        let mut servers = Vec::new();
        for (id, server) in self.servers.with_ids() {
            let last_lists = server.upstream.last_lists();
            let state = match server.upstream.status() {
                ServerStatus::Connected(lists) => ServerState::Connected {
                    review: self.review(id, &lists).await,
                    lists,
                },
                ServerStatus::Starting => ServerState::Starting { last_lists },
                ServerStatus::Down(why) => ServerState::Down { why, last_lists },
            };
            servers.push(CatalogServer {
                id,
                policy: &planner.servers[id].policy,
                state,
            });
        }
        servers
    }

    /// The catalog, once the servers that matter have started and this list of theirs is up to date.
    pub async fn fresh_catalog(
        &self,
        list: ListKind,
        matters: impl Fn(&Server) -> bool,
    ) -> Arc<Catalog> {
        self.wait_for(&matters).await;
        self.refresh(list, matters).await;
        self.catalog().await
    }

    /// Brings this list up to date for the servers that matter and are connected.
    pub async fn refresh(&self, list: ListKind, matters: impl Fn(&Server) -> bool) {
        let mut refreshes = Vec::new();
        for (_, entry, server) in self.iter() {
            if matters(entry) {
                refreshes.push(server.upstream.refresh(list));
            }
        }
        join_all(refreshes).await;
    }

    /// Waits, for a short while at most, as long as a server that matters is expected to connect.
    pub async fn wait_for(&self, matters: impl Fn(&Server) -> bool) {
        let mut changes = self.clients.changes.subscribe();
        let latest = Instant::now() + START_WAIT;
        while let Some(deadline) = self.expected_until(&matters) {
            if timeout_at(deadline.min(latest), changes.changed())
                .await
                .is_err()
            {
                return;
            }
        }
    }

    fn expected_until(&self, matters: impl Fn(&Server) -> bool) -> Option<Instant> {
        let mattering = self.iter().filter(|(_, entry, _)| matters(entry));
        mattering
            .filter_map(|(_, _, server)| server.expected_until())
            .max()
    }

    /// Waits as [`Self::wait_for`] does, for every server.
    pub async fn wait_for_all(&self) {
        self.wait_for(|_| true).await;
    }

    /// Waits longer than a call would, for a command that has the time.
    pub async fn settle(&self, patience: Patience) {
        self.wait_for_all().await;
        let planner = &self.launcher.planner;
        let mut changes = self.clients.changes.subscribe();
        let latest = Instant::now() + planner.config.limits.timeout();
        for (id, entry) in planner.config.servers.with_ids() {
            let is_starting =
                || matches!(self.servers[id].upstream.status(), ServerStatus::Starting);
            let may_be_installing = entry.is_container() || planner.has_launcher(id);
            if is_starting() && (may_be_installing || patience == Patience::ForAll) {
                tracing::info!("waiting for the `{}` server to start", entry.name);
                while is_starting() && timeout_at(latest, changes.changed()).await.is_ok() {}
            }
        }
    }

    /// The one server of `wrap`, whose names are passed on unchanged.
    fn wrapped_id(&self) -> Option<ServerId> {
        let (id, entry) = self.launcher.planner.config.servers.with_ids().next()?;
        entry.keeps_names.then_some(id)
    }

    /// The server of `wrap` and its lists, if it is connected.
    pub fn wrapped(&self) -> Option<(ServerId, Arc<ServerLists>)> {
        let id = self.wrapped_id()?;
        Some((id, self.servers[id].upstream.lists()?))
    }

    /// What the server of `wrap` says of itself, if it connects soon enough.
    pub async fn wrapped_handshake(&self) -> Option<Arc<ServerHandshake>> {
        self.wrapped_id()?;
        let _ = timeout(WRAPPED_HANDSHAKE_WAIT, self.wait_for_all()).await;
        let (_, lists) = self.wrapped()?;
        Some(lists.handshake.clone())
    }

    /// One report for each server of the config.
    pub async fn reports(&self) -> Vec<ServerReport> {
        let catalog = self.catalog().await;
        self.iter()
            .map(|(id, entry, server)| ServerReport::of(id, entry, server, &catalog))
            .collect()
    }

    /// What the servers tell a model. A handshake does not wait for a server that is starting, so
    /// that one is quoted from its pins.
    pub async fn instructions(&self) -> Vec<String> {
        let mut all = Vec::new();
        for (id, server) in self.servers.with_ids() {
            let text = match server.upstream.status() {
                ServerStatus::Connected(lists) => {
                    self.review(id, &lists).await.instructions.clone()
                }
                ServerStatus::Starting => {
                    server.pins.pinned_instructions().await.unwrap_or_default()
                }
                ServerStatus::Down(_) => continue,
            };
            if !text.trim().is_empty() {
                all.push(status::attributed(
                    &self.launcher.planner.config.servers[id],
                    text,
                ));
            }
        }
        all
    }
}

/// Which of the servers that are slow to start [`Servers::settle`] waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Those whose package or image may still be downloading.
    ForInstalls,
    ForAll,
}
