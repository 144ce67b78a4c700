//! Builds a [`Catalog`] from the built-in tools and the servers' lists.
//!
//! Names are assigned before anything is hidden, so hiding a tool never gives its name to another.

use std::collections::HashSet;
use std::sync::Arc;

use ravenclaws_config::hooks::HookAction;
use ravenclaws_config::{Config, Listing, Server, ServerId};
use ravenclaws_policy::{GET_PROMPTS, Policy, READ_RESOURCES, ServerPolicy, Subject, Traffic};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, mirror};
use ravenclaws_protocol::{ListKind, Principal};

use super::builtins::allowlist_note;
use super::library::Visibility;
use super::names::{NameAllocator, sanitize_name};
use super::visibility::{ListingRules, SHELL_IS_HIDDEN, exclusion_reason};
use super::{
    CallTarget, Catalog, CatalogEntry, CodeModeTool, HiddenItem, ListProvider, UpstreamTarget,
};
use crate::pins::{self, PinReview};
use crate::tools::BuiltinTool;
use crate::upstream::{ListItem, ServerLists};

/// The lists other than that of tools, each with the method that fetches one of its items.
const LIBRARY_LISTS: [(ListKind, &str); 3] = [
    (ListKind::Prompts, GET_PROMPTS),
    (ListKind::Resources, READ_RESOURCES),
    (ListKind::Templates, READ_RESOURCES),
];

/// What a catalog needs to know of one server.
pub struct CatalogServer<'a> {
    pub id: ServerId,
    pub policy: &'a ServerPolicy,
    pub state: ServerState,
}

/// Whether a server is connected, and what it offers.
///
/// For a server that is not connected, `last_lists` holds what it offered when it last was.
pub enum ServerState {
    Connected {
        lists: Arc<ServerLists>,
        review: Arc<PinReview>,
    },
    Starting {
        last_lists: Option<Arc<ServerLists>>,
    },
    Down {
        why: String,
        last_lists: Option<Arc<ServerLists>>,
    },
}

struct ConnectedServer<'a> {
    id: ServerId,
    config: &'a Server,
    policy: &'a ServerPolicy,
    lists: &'a ServerLists,
    review: &'a PinReview,
}

pub(super) struct CatalogBuilder<'a> {
    rules: ListingRules<'a>,
    tool_names: NameAllocator,
    catalog: Catalog,
}

impl<'a> CatalogBuilder<'a> {
    pub fn new(config: &'a Config, policy: &'a Policy, principal: &'a Principal) -> Self {
        Self {
            rules: ListingRules {
                config,
                policy,
                principal,
            },
            tool_names: NameAllocator::default(),
            catalog: Catalog::default(),
        }
    }

    pub fn finish(self) -> Catalog {
        self.catalog
    }

    pub fn add_builtins(&mut self) {
        if !self.rules.config.has_builtin_tools {
            return;
        }
        for tool in BuiltinTool::ALL {
            self.add_builtin(tool);
        }
    }

    fn add_builtin(&mut self, tool: BuiltinTool) {
        let ListingRules { config, policy, .. } = self.rules;
        let name = self.tool_names.assign("", tool.name(), tool.name());

        if let Some(reason) = self.rules.builtin_reason(tool) {
            self.hide_by_policy(name, reason);
            return;
        }
        // The policy is not all that can hide `shell`: read-only access does too.
        if tool == BuiltinTool::Job && self.catalog.find(BuiltinTool::Shell.name()).is_none() {
            self.hide(name, SHELL_IS_HIDDEN.into());
            return;
        }

        let mut definition = builtin_definition(tool, config, policy);
        if hook_needs_result(config, Subject::Builtin(&name)) {
            definition = adapt_to_hooks(&definition);
        }
        let json = definition.raw().as_str().into();
        self.add_tool(CatalogEntry::new(name, CallTarget::Builtin(tool), json));
    }

    pub fn add_server(&mut self, server: CatalogServer<'_>) {
        let CatalogServer { id, policy, state } = server;
        match state {
            ServerState::Connected { lists, review } => {
                self.add_connected_server(&ConnectedServer {
                    id,
                    config: &self.rules.config.servers[id],
                    policy,
                    lists: &lists,
                    review: &review,
                });
            }
            ServerState::Starting { last_lists } => {
                self.add_disconnected_server(id, "is still starting", last_lists.as_deref());
            }
            ServerState::Down { why, last_lists } => {
                let status = format!("is not running: {why}");
                self.add_disconnected_server(id, &status, last_lists.as_deref());
            }
        }
    }

    fn add_connected_server(&mut self, server: &ConnectedServer<'_>) {
        let review = server.review;
        self.catalog.flags.extend(review.flags.iter().cloned());
        if let Some(reason) = review.held.get(pins::INSTRUCTIONS) {
            let name = format!("{} instructions", server.config.name);
            self.hide(name, reason.clone());
        }

        // If a server lists a name twice, only the first definition counts.
        let mut seen_names = HashSet::new();
        for tool in server.lists.items(ListKind::Tools) {
            if seen_names.insert(&tool.name) {
                self.add_server_tool(server, tool);
            }
        }

        for (list, method) in LIBRARY_LISTS {
            self.add_library_list(server, list, method);
        }
    }

    fn add_server_tool(&mut self, server: &ConnectedServer<'_>, tool: &ListItem) {
        let config = self.rules.config;
        let mut target = UpstreamTarget::new(
            server.id,
            server.config,
            Traffic::Tool,
            &tool.name,
            tool.name.clone(),
        );
        let name = if server.config.keeps_names {
            tool.name.clone()
        } else {
            self.tool_names
                .assign(&server.config.name, &tool.name, &target.default_name)
        };

        let names = [name.as_str(), &target.default_name];
        let policy_reason = exclusion_reason(config, names, Some((server.config, &tool.name)))
            .or_else(|| {
                self.rules
                    .denial_reason(target.subject(&name, server.policy))
            });
        if let Some(reason) = policy_reason {
            self.hide_by_policy(name, reason);
            return;
        }

        let review = server.review;
        let pinned_item = pins::tool_item(&tool.name);
        if let Some(reason) = review.fault.as_ref().or(review.held.get(&pinned_item)) {
            self.hide(name, reason.clone());
            return;
        }

        match mirror::mirrored_arguments(&tool.definition) {
            Ok(mirrored) => target.mirrored_arguments = mirrored,
            Err(reason) => {
                self.hide(name, reason);
                return;
            }
        }
        target.needs_task = requires_task(&tool.definition);
        target.hook_needs_result = hook_needs_result(config, target.subject(&name, server.policy));

        let mut entry = server_tool_entry(server, tool, name, target);
        entry.pin_stamp = review.stamps.get(&pinned_item).cloned().unwrap_or_default();
        self.add_tool(entry);
    }

    /// Adds a server's prompts, resources or templates. The policy shows or hides a list as a
    /// whole, by what it says of the `method` that fetches the list's items.
    fn add_library_list(&mut self, server: &ConnectedServer<'_>, list: ListKind, method: &str) {
        let method_name = sanitize_name(&server.config.prefix) + method;
        let target = UpstreamTarget::new(
            server.id,
            server.config,
            Traffic::Content,
            method,
            String::new(),
        );
        let subject = target.subject(&method_name, server.policy);
        let hidden_reason = self.rules.hidden_reason(&method_name, subject);

        let visibility = match hidden_reason {
            Some(_) => Visibility::Hidden,
            None => Visibility::Shown,
        };
        let merged = &mut self.catalog.merged_lists[list as usize];
        merged.add(list, server.id, server.config, server.lists, visibility);

        // Templates share their method with resources, so the list of resources speaks for both.
        if !server.lists.has(list) || list == ListKind::Templates {
            return;
        }
        match hidden_reason {
            Some(reason) => self.hide(method_name, reason),
            None => self.catalog.providers[list as usize].push(ListProvider {
                method_name,
                launch: server.lists.launch,
            }),
        }
    }

    /// Hides everything under the prefix of a server whose tools are not known at present.
    fn add_disconnected_server(
        &mut self,
        id: ServerId,
        status: &str,
        last_lists: Option<&ServerLists>,
    ) {
        let server = &self.rules.config.servers[id];
        self.hide(
            format!("{}*", sanitize_name(&server.prefix)),
            format!("the `{}` server {status}", server.name),
        );
        self.catalog.first_disconnected.get_or_insert(id);

        // The server keeps the names that it last had, so that no later server gets its calls.
        let Some(last_lists) = last_lists else {
            return;
        };
        for tool in last_lists.items(ListKind::Tools) {
            let default_name = format!("{}{}", server.prefix, tool.name);
            self.tool_names
                .assign(&server.name, &tool.name, &default_name);
        }
        for (list, _method) in LIBRARY_LISTS {
            let merged = &mut self.catalog.merged_lists[list as usize];
            merged.add(list, id, server, last_lists, Visibility::Hidden);
        }
    }

    /// Does nothing unless the config asks for code mode.
    pub fn add_code_mode_tools(&mut self) {
        let config = self.rules.config;
        if config.listing != Listing::Code {
            return;
        }

        let mut entries = Vec::new();
        for tool in CodeModeTool::ALL {
            let name = tool.name();
            if let Some(reason) = self.rules.hidden_reason(name, Subject::Builtin(name)) {
                self.hide(name.into(), reason);
                continue;
            }
            let definition = tool.definition(&config.limits).to_string();
            let entry = CatalogEntry::new(name.into(), CallTarget::Code(tool), definition);
            entries.push(Arc::new(entry));
        }
        self.catalog.code_mode_tools = Some(entries);
    }

    /// Makes a tool callable, unless the principal's access is read-only and the tool is not.
    fn add_tool(&mut self, entry: CatalogEntry) {
        if self.rules.principal.is_read_only && !entry.is_read_only() {
            let reason = "this access is read-only, and it may change things";
            self.hide(entry.name, reason.into());
            return;
        }

        let index = self.catalog.entries.len();
        self.catalog.index_by_name.insert(entry.name.clone(), index);
        self.catalog.entries.push(Arc::new(entry));
    }

    fn hide(&mut self, name: String, reason: String) {
        self.catalog.hidden.push(HiddenItem { name, reason });
    }

    fn hide_by_policy(&mut self, name: String, reason: String) {
        self.catalog.hidden_by_policy.insert(name.clone());
        self.hide(name, reason);
    }
}

fn builtin_definition(tool: BuiltinTool, config: &Config, policy: &Policy) -> Object {
    let may_write = config.writes_workdir
        || policy.paths.grants.iter().any(|grant| grant.write)
        || !config.sandbox_enabled;
    let may_connect =
        !config.hosts.is_empty() || config.allow_registries || !config.sandbox_enabled;

    let definition = tool.definition(&allowlist_note(tool, policy), may_write, may_connect);
    Object::or_empty(Some(&definition.into()))
}

/// The entry for a server's tool, with the definition that clients are shown.
fn server_tool_entry(
    server: &ConnectedServer<'_>,
    tool: &ListItem,
    exposed_name: String,
    target: UpstreamTarget,
) -> CatalogEntry {
    let mut definition = if server.config.keeps_names {
        tool.definition.clone()
    } else {
        tool.definition.set("name", &quoted(&exposed_name)).into()
    };
    if target.hook_needs_result {
        definition = adapt_to_hooks(&definition);
    }

    let json = definition.raw().as_str().into();
    let server_era = server.lists.handshake.era;
    let mut entry = CatalogEntry::new(exposed_name, CallTarget::Upstream(target), json);
    entry.object_only_definition = server_era.object_only_definition(&definition);
    entry
}

fn requires_task(definition: &Object) -> bool {
    let execution = definition.object_or_empty("execution");
    execution.string("taskSupport").as_deref() == Some("required")
}

/// Whether a hook must be given the results of `subject`, either to change them or to cache them.
fn hook_needs_result(config: &Config, subject: Subject<'_>) -> bool {
    config.hooks.iter().any(|hook| {
        let is_cache = matches!(hook.action, HookAction::Cache { .. });
        (hook.changes_replies() || is_cache) && hook.applies_to(subject)
    })
}

/// Drops the two members that a tool cannot honour when a hook needs its results.
///
/// A client that checks results against `outputSchema` would reject one that a hook has changed.
/// `execution` offers to run the tool as a task, whose result would pass through no hook.
fn adapt_to_hooks(definition: &Object) -> Object {
    definition.without(&["outputSchema", "execution"]).into()
}
