//! Keeps the catalog in step with the servers, and answers a client's listings from it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ravenclaws_config::Server;
use ravenclaws_protocol::text::say;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::wire::era::{self, Era};
use ravenclaws_protocol::{List, Raw, Reply, lock, wire};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::Gate;
use super::chain::is_chained;
use crate::catalog::Catalog;
use crate::upstream::{Handshake, START_WAIT, ServerLists, Status};

/// How long the handshake of `wrap` waits for its server's. Claude Code gives up after 3 s.
const GREETING_WAIT: Duration = Duration::from_secs(2);

impl Gate {
    /// What is exposed right now.
    pub fn catalog(&self) -> Arc<Catalog> {
        let count = *self.commons.audience.changes.borrow();
        let mut kept = lock(&self.catalog);
        if let Some((_, catalog)) = kept.as_ref().filter(|(built_at, _)| *built_at == count) {
            return catalog.clone();
        }
        let servers = self
            .planner
            .servers
            .iter()
            .zip(&self.servers)
            .map(|(plan, server)| (&plan.policy, &server.upstream));
        let catalog = Catalog::build(
            &self.planner.config,
            (&self.planner.policy, &self.planner.principal),
            servers,
            |index, it| self.review(index, it),
        );
        kept.insert((count, Arc::new(catalog))).1.clone()
    }

    /// Waits while a server is expected that `matters`.
    pub async fn started(&self, matters: impl Fn(&Server) -> bool) {
        let (mut changes, latest) = (
            self.commons.audience.changes.subscribe(),
            Instant::now() + START_WAIT,
        );
        let expected_until = || {
            let servers = self.planner.config.servers.iter().zip(&self.servers);
            servers
                .filter_map(|(entry, server)| server.expected_until().filter(|_| matters(entry)))
                .max()
        };
        while let Some(deadline) = expected_until()
            && timeout_at(deadline.min(latest), changes.changed())
                .await
                .is_ok()
        {}
    }

    /// Like [`Self::started`], for a caller that has time: a server that is still being installed is waited for too,
    /// and with `needs_all` any that is starting.
    pub async fn settled(&self, needs_all: bool) {
        self.started(|_| true).await;
        let is_due = |index: &usize| {
            let is_installed = self.planner.config.servers[*index].is_container()
                || self.planner.has_launcher(*index);
            (needs_all || is_installed)
                && matches!(self.servers[*index].upstream.status(), Status::Starting)
        };
        let (mut changes, latest) = (
            self.commons.audience.changes.subscribe(),
            Instant::now() + self.planner.config.limits.timeout(),
        );
        for index in 0..self.servers.len() {
            is_due(&index).then(|| {
                say(format!(
                    "waiting for the `{}` server to start",
                    self.planner.config.servers[index].name
                ))
            });
            while is_due(&index) && timeout_at(latest, changes.changed()).await.is_ok() {}
        }
    }

    /// The catalog, once those servers have started and this list of theirs is up to date.
    pub async fn fresh_catalog(
        &self,
        list: List,
        matters: impl Fn(&Server) -> bool,
    ) -> Arc<Catalog> {
        self.started(&matters).await;
        let servers = self
            .planner
            .config
            .servers
            .iter()
            .zip(&self.servers)
            .filter(|(entry, _)| matters(entry));
        let refreshes: Vec<_> = servers
            .map(|(_, server)| server.upstream.refresh(list))
            .collect();
        join_all(refreshes).await;
        self.catalog()
    }

    /// The server of `wrap`, if it is connected.
    pub(super) fn wrapped(&self) -> Option<Arc<ServerLists>> {
        self.planner
            .config
            .servers
            .first()
            .filter(|server| server.keeps_names)?;
        self.servers[0].upstream.offering()
    }

    /// What the server of `wrap` says of itself, if it says so soon enough.
    pub async fn wrapped_greeting(&self) -> Option<Arc<Handshake>> {
        self.planner
            .config
            .servers
            .first()
            .filter(|server| server.keeps_names)?;
        let _ = tokio::time::timeout(GREETING_WAIT, self.started(|_| true)).await;
        Some(self.wrapped()?.greeting.clone())
    }

    /// The whole list, on one page. `meta` is the request's.
    pub async fn list(self: &Arc<Self>, list: List, era: Era, meta: Option<&Raw>) -> Reply {
        self.fresh_catalog(list, |_| true).await;
        let gate = self.current();
        let mut result = Object::empty();
        match gate
            .wrapped()
            .as_ref()
            .map(|offering| (offering.has(list), offering.list(list)))
        {
            Some((false, _)) => {
                return Reply::error(
                    wire::METHOD_NOT_FOUND,
                    format!("the server has no {}", list.key()),
                );
            }
            Some((_, Some(Err(refusal)))) => return refusal.clone(),
            Some((_, Some(Ok(listed)))) => result = listed.rest.clone(),
            _ => {}
        }
        if is_chained(meta) {
            let behind = gate
                .servers
                .iter()
                .filter_map(|server| server.upstream.offering())
                .flat_map(|it| it.instances());
            let instances: std::collections::BTreeSet<String> = behind.collect();
            result = result
                .set_in("_meta", era::INSTANCES_KEY, &json!(instances).to_string())
                .into();
        }
        let own = gate.own_items(list);
        let result = if era == Era::Modern {
            era::uncached(&result)
        } else {
            result.without(&["ttlMs", "cacheScope"])
        };
        Reply::of(
            result
                .with(list.key(), &gate.catalog().listing(list, era, &own))
                .into(),
        )
    }
}
