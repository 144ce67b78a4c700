//! Finds what a call is for: a tool, or the server that has its prompt, resource or task.

use std::sync::Arc;

use ravenclaws_config::Server;
use ravenclaws_policy::{GET_PROMPTS, READ_RESOURCES, Traffic};
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::{Object, era};
use ravenclaws_protocol::{Call, Check, Decision, List, Method, Reply, lock, wire};

use super::Gate;
use super::supervisor::Supervised;
use crate::catalog;
use crate::catalog::{Catalog, Entry, Owned};
use crate::tools::Builtin;
use crate::upstream::{Attribution, ServerLists};

/// Links in tools' results whose server is remembered.
const MAX_LINKS: usize = 1024;

/// Why there is nothing to call, and the error's code.
type Missing = (Decision, i32);

fn missing(what: &str, name: &str, code: i32) -> Missing {
    let reason = format!(
        "no connected server has the {what} `{}`",
        truncate(name, 200)
    );
    (
        Decision::deny(
            Check::McpServers,
            reason,
            "name a listed one; `ravenclaws mcp status` shows each server's state",
        ),
        code,
    )
}

impl Gate {
    /// Also returns the gate that is to decide, since the config may change while a server starts.
    pub(super) async fn locate(
        self: &Arc<Self>,
        call: &Call,
    ) -> (Arc<Self>, Result<Arc<Entry>, Missing>) {
        let is_theirs = self.planner.principal == call.caller.principal;
        let mut gate = if is_theirs {
            self.clone()
        } else {
            self.view(&call.caller.principal)
        };
        loop {
            let entry = match call.method {
                Method::CallTool => gate
                    .callable(call)
                    .await
                    .map_err(|refusal| (refusal, wire::INVALID_PARAMS)),
                _ => Box::pin(gate.other(call)).await.map(Arc::new),
            };
            match Some(gate.current()).filter(|current| !Arc::ptr_eq(current, &gate)) {
                Some(current) => gate = current,
                None => return (gate, entry),
            }
        }
    }

    /// Waits for the servers that could own it. One that lacks it is asked again, since the tool may be new.
    pub async fn tool(&self, name: &str) -> Result<Arc<Entry>, Decision> {
        let catalog = self.catalog();
        if let Some(entry) = catalog.find(name)
            && !entry
                .behind()
                .is_some_and(|behind| self.servers[behind.server].restart_if_folders_are_lost())
        {
            let owner = entry.behind().map_or(0, |behind| behind.server);
            if catalog.first_absent.is_none_or(|absent| absent >= owner) {
                return Ok(entry.clone());
            }
            let earlier = &self.planner.config.servers[..owner];
            Box::pin(self.started(|server| {
                may_own(server, name) && earlier.iter().any(|other| other.name == server.name)
            }))
            .await;
            if let Some(entry) = self.catalog().find(name) {
                return Ok(entry.clone());
            }
        }
        let is_builtin = self.planner.config.has_builtin_tools && Builtin::named(name).is_some();
        let catalog = Box::pin(
            self.fresh_catalog(List::Tools, |server| !is_builtin && may_own(server, name)),
        )
        .await;
        catalog
            .find(name)
            .cloned()
            .ok_or_else(|| catalog.refusal(name))
    }

    async fn other(&self, call: &Call) -> Result<Entry, Missing> {
        let reference = || Object::or_empty(Some(&call.arguments)).object_or_empty("ref");
        let is_prompt = call.method == Method::GetPrompt
            || (call.method == Method::Complete && reference().text("uri").is_none());
        if let Some(entry) = (!call.method.is_about_task())
            .then(|| self.own_entry(call, is_prompt))
            .flatten()
        {
            return Ok(entry);
        }
        let not_found = if call.method == Method::Complete {
            wire::INVALID_PARAMS
        } else {
            era::RESOURCE_NOT_FOUND
        };
        let (found, (what, code), traffic, method) = if call.method.is_about_task() {
            (
                self.task(call),
                ("task", wire::INVALID_PARAMS),
                Traffic::Sequel,
                call.method.name(),
            )
        } else if is_prompt {
            (
                self.prompt(&call.target).await,
                ("prompt", wire::INVALID_PARAMS),
                Traffic::Content,
                GET_PROMPTS,
            )
        } else {
            (
                self.resource(&call.target).await,
                ("resource", not_found),
                Traffic::Content,
                READ_RESOURCES,
            )
        };
        let (index, own) = found.ok_or_else(|| missing(what, &call.target, code))?;
        let entry = Entry::for_method(
            index,
            &self.planner.config.servers[index],
            traffic,
            method,
            own,
        );
        match catalog::exclusion(&self.planner.config, [&entry.name; 2], None)
            .filter(|_| traffic == Traffic::Content)
        {
            Some(why) => Err((
                Decision::deny(
                    Check::Tools,
                    format!("`{}` is hidden: {why}", entry.name),
                    "change that flag",
                ),
                code,
            )),
            None => Ok(entry),
        }
    }

    async fn prompt(&self, name: &str) -> Option<Owned> {
        if let Some(found) = self.catalog().prompt(name) {
            return Some(found);
        }
        let catalog = self
            .fresh_catalog(List::Prompts, |server| may_own(server, name))
            .await;
        // A wrapped server answers for itself.
        catalog
            .prompt(name)
            .or_else(|| self.wrapped().map(|_| (0, name.into())))
    }

    async fn resource(&self, uri: &str) -> Option<Owned> {
        if let Some(found) = self.catalog().listed_resource(uri) {
            return Some(found);
        }
        let servers = &self.planner.config.servers;
        if let Some((index, own)) =
            catalog::qualified(uri, servers).filter(|_| self.wrapped().is_none())
        {
            self.started(|server| server.name == servers[index].name)
                .await;
            return Some((index, own));
        }
        if uri.starts_with(crate::skills::URI_START) && self.planner.config.has_builtin_tools {
            return None;
        }
        self.started(|_| true).await;
        // While another server is down, its URIs must not go to the one that is left.
        let are_all_up = servers.iter().zip(&self.servers).all(|(entry, server)| {
            entry.disabled.is_some() || server.upstream.offering().is_some()
        });
        let only = self
            .catalog()
            .only_server(List::Resources)
            .filter(|_| are_all_up);
        if let Some(index) = only.or(self.wrapped().map(|_| 0)) {
            return Some((index, uri.into()));
        }
        let find = |catalog: Arc<Catalog>| {
            catalog
                .listed_resource(uri)
                .or_else(|| Some((catalog.likely_server(uri, self.linker(uri))?, uri.into())))
        };
        let has_lists = |server: &Arc<Supervised>| {
            let is_read = |it: &ServerLists, list| !it.has(list) || it.list(list).is_some();
            server
                .upstream
                .offering()
                .is_none_or(|it| is_read(&it, List::Resources) && is_read(&it, List::Templates))
        };
        if let Some(found) = self
            .servers
            .iter()
            .all(has_lists)
            .then(|| find(self.catalog()))
            .flatten()
        {
            return Some(found);
        }
        tokio::join!(
            self.fresh_catalog(List::Resources, |_| true),
            self.fresh_catalog(List::Templates, |_| true)
        );
        find(self.catalog())
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        self.planner
            .config
            .servers
            .iter()
            .position(|server| server.name == name)
    }

    /// A result may link to a resource that is in no list.
    pub(super) fn remember_links(&self, server: usize, reply: &Reply) {
        if self.servers.len() < 2
            || memchr::memmem::find(reply.body().as_str().as_bytes(), b"resource_link").is_none()
        {
            return;
        }
        let blocks = Object::or_empty(Some(reply.body()))
            .items("content")
            .unwrap_or_default();
        let uris = blocks
            .iter()
            .filter_map(|block| Some(Object::new(block)?.string("uri")?.into_owned()));
        let mut links = lock(&self.commons.links);
        for uri in uris.filter(|uri| uri.len() <= 4096).take(MAX_LINKS) {
            links.push_front((uri, self.planner.config.servers[server].name.clone()));
        }
        links.truncate(MAX_LINKS);
    }

    /// The server that last linked to `uri`.
    fn linker(&self, uri: &str) -> Option<usize> {
        let name = lock(&self.commons.links)
            .iter()
            .find(|(linked, _)| linked == uri)?
            .1
            .clone();
        self.place_of(&name)
    }

    fn task(&self, call: &Call) -> Option<Owned> {
        let tasks = &self.commons.audience.tasks;
        if let Some(task) = tasks
            .of(&Attribution::of(call, 0))
            .iter()
            .find(|task| task.exposed == call.target)
        {
            return Some((self.place_of(&task.server)?, task.own.clone()));
        }
        // A task can outlast our run. If only one server has any, an id that is nobody else's goes there.
        let has_tasks = |index: &usize| {
            self.servers[*index]
                .upstream
                .offering()
                .is_some_and(|it| it.greeting.has_tasks())
        };
        let [only] = (0..self.servers.len())
            .filter(has_tasks)
            .collect::<Vec<_>>()[..]
        else {
            return None;
        };
        // Nothing says which tool such a task is of, so its result would pass no hook.
        let is_hooked = |entry: &Arc<Entry>| {
            entry
                .behind()
                .is_some_and(|it| it.server == only && it.is_hooked)
        };
        // Nor whose it is.
        let may_be_anothers = !call.caller.principal.is_local()
            && self.servers[only].upstream.terms.principal.is_none();
        if may_be_anothers || self.catalog().entries.iter().any(is_hooked) {
            return None;
        }
        tasks
            .on(&self.planner.config.servers[only].name, &call.target)
            .is_none()
            .then(|| (only, call.target.clone()))
    }
}

/// A long name is cut, so only the start of a prefix is sure to be in it.
fn may_own(server: &Server, name: &str) -> bool {
    name.starts_with(truncate(&catalog::plain(&server.prefix), 55))
}
