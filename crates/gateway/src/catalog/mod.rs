//! What a client sees, under which names, and why the rest is hidden. A tool that is not here cannot be called.

mod builtins;
mod code;
mod entry;
mod library;
mod names;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use builtins::{hopeless, policy_note};
pub use code::{Code, search};
pub use entry::{Entry, Target, UpstreamTarget};
use library::Section;
pub use library::{Owned, qualified};
use names::Names;
pub use names::plain;
use ravenclaws_config::hooks::{Hook, HookAction};
use ravenclaws_config::{Config, Listing, Server, ServerId};
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_policy::{GET_PROMPTS, Policy, READ_RESOURCES, ServerPolicy, Subject, Traffic};
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, mirror};
use ravenclaws_protocol::{Check, Decision, DecisionSource, Effect, ListKind, Principal};
use serde::Serialize;

use crate::pins::{self, PinReview};
use crate::tools::Builtin;
use crate::upstream::{Item, ServerLists};

/// A policy, and the principal that it is looked at for.
type Viewed<'a> = (&'a Policy, &'a Principal);

#[derive(Serialize)]
pub struct Hidden {
    pub name: String,
    pub reason: String,
}

/// A server, as a catalog is built from it.
pub struct CatalogServer<'a> {
    pub id: ServerId,
    pub policy: &'a ServerPolicy,
    pub state: ServerState,
}

/// `last_lists` are what a server that is not connected had when it last was.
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

#[derive(Default)]
pub struct Catalog {
    pub entries: Vec<Arc<Entry>>,
    /// In code mode, what is listed in their place.
    code: Option<Vec<Arc<Entry>>>,
    pub hidden: Vec<Hidden>,
    /// What the user should know of the servers' definitions.
    pub flags: Vec<String>,
    /// The first server that is not connected, which could yet take a name from a later one.
    pub first_absent: Option<ServerId>,
    /// The hidden tools that the policy alone hides. Others are hidden by a pin, by the caller's access or by a fault.
    hidden_by_policy: HashSet<String>,
    is_read_only: bool,
    by_name: HashMap<String, usize>,
    /// By list. That of tools is not used.
    sections: [Section; 4],
    /// By list: each start of a server that shows such a list.
    sources: [Vec<(String, u64)>; 4],
    tools_stamp: OnceLock<u64>,
}

/// Why the surface flags or a server's entry leave a tool out, if they do.
pub fn exclusion(
    config: &Config,
    names: [&str; 2],
    upstream: Option<(&Server, &str)>,
) -> Option<String> {
    if config
        .excluded_tools
        .iter()
        .any(|pattern| names.iter().any(|name| wildcard_matches(pattern, name)))
    {
        return Some("--exclude-tools names it".into());
    }
    let listed = config
        .agent_info
        .as_ref()
        .and_then(|about| about.tools.as_ref());
    if upstream.is_none()
        && Builtin::named(names[0]).is_some_and(|it| it != Builtin::Job)
        && listed.is_some_and(|all| all.iter().all(|it| it != names[0]))
    {
        return Some("the agent's `tools` do not name it".into());
    }
    let (server, own) = upstream?;
    let is_listed = server.tools.is_empty()
        || server
            .tools
            .iter()
            .any(|pattern| wildcard_matches(pattern, own));
    let unlisted = || {
        format!(
            "it is not in the `{}` server's tools; add {} to that list",
            server.name,
            quoted(own)
        )
    };
    server
        .disabled
        .clone()
        .or_else(|| (!is_listed).then(unlisted))
}

fn with_fix(decision: Decision) -> String {
    format!("{}; {}", decision.reason, decision.fix.unwrap_or_default())
}

/// Why a curated listing leaves out what the policy always denies, if it does.
fn denial(config: &Config, policy: Viewed<'_>, subject: Subject<'_>) -> Option<String> {
    let standing = policy.0.decide_for_tool(subject, policy.1);
    (config.listing != Listing::Full && standing.effect == Effect::Deny).then(|| with_fix(standing))
}

/// Why the policy hides a built-in tool, if it does.
pub fn hidden_builtin(config: &Config, viewed: Viewed<'_>, tool: Builtin) -> Option<String> {
    let name = tool.name();
    if let Some(reason) = exclusion(config, [name; 2], None)
        .or_else(|| denial(config, viewed, Subject::Builtin(name)))
    {
        return Some(reason);
    }
    if tool == Builtin::Job && hidden_builtin(config, viewed, Builtin::Shell).is_some() {
        return Some("`shell` is hidden".into());
    }
    if config.listing == Listing::Full {
        None
    } else {
        hopeless(tool, config, viewed.0)
    }
}

/// A cache keeps results, and the other hooks on a reply change them.
fn is_hooked(config: &Config, subject: Subject<'_>) -> bool {
    let needs_result =
        |hook: &Hook| hook.changes_replies() || matches!(hook.action, HookAction::Cache { .. });
    config
        .hooks
        .iter()
        .any(|hook| needs_result(hook) && hook.applies_to(subject))
}

/// A client that checks results would reject one that a hook has changed, and a task's result would pass no hook.
fn as_hooked(definition: Object, is_hooked: bool) -> Object {
    if is_hooked {
        definition.without(&["outputSchema", "execution"]).into()
    } else {
        definition
    }
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Catalog {
    /// `servers` are in the config's order.
    pub fn build(
        config: &Config,
        viewed @ (policy, who): Viewed<'_>,
        servers: Vec<CatalogServer<'_>>,
    ) -> Self {
        let mut catalog = Self {
            is_read_only: who.is_read_only,
            ..Self::default()
        };
        let mut names = Names::default();
        let may_write = config.writes_workdir
            || policy.paths.grants.iter().any(|grant| grant.write)
            || !config.sandbox_enabled;
        let may_connect =
            !config.hosts.is_empty() || config.allow_registries || !config.sandbox_enabled;
        for tool in Builtin::ALL
            .into_iter()
            .filter(|_| config.has_builtin_tools)
        {
            let name = names.assign("", tool.name(), tool.name());
            let hidden = hidden_builtin(config, viewed, tool);
            if hidden.is_some() {
                catalog.hidden_by_policy.insert(name.clone());
            }
            // Read-only access can hide `shell` too.
            let needs_shell = || {
                (tool == Builtin::Job && catalog.find(Builtin::Shell.name()).is_none())
                    .then(|| "`shell` is hidden".into())
            };
            let hidden = hidden.or_else(needs_shell);
            catalog.add(name, hidden, |name| {
                let definition = tool
                    .definition(&policy_note(tool, policy), may_write, may_connect)
                    .into();
                let definition = as_hooked(
                    Object::or_empty(Some(&definition)),
                    is_hooked(config, Subject::Builtin(&name)),
                );
                Entry::new(
                    name,
                    Target::Builtin(tool),
                    definition.raw().as_str().into(),
                )
            });
        }
        for CatalogServer {
            id: index,
            policy: rules,
            state,
        } in servers
        {
            let server = &config.servers[index];
            let last_lists = match state {
                ServerState::Connected { lists, review } => {
                    catalog.add_tools(
                        config,
                        viewed,
                        (index, rules),
                        (&lists, &review),
                        &mut names,
                    );
                    catalog.add_library(config, viewed, (index, rules), &lists);
                    continue;
                }
                ServerState::Starting { last_lists } => {
                    catalog.hide_all(server, "is still starting".into());
                    last_lists
                }
                ServerState::Down { why, last_lists } => {
                    catalog.hide_all(server, format!("is not running: {why}"));
                    last_lists
                }
            };
            catalog.first_absent.get_or_insert(index);
            // Its names stay its own, so that a later server does not get its calls.
            let Some(last) = last_lists else {
                continue;
            };
            for Item { name: own, .. } in last.items(ListKind::Tools) {
                names.assign(&server.name, own, &format!("{}{own}", server.prefix));
            }
            ListKind::ALL[1..].iter().for_each(|list| {
                catalog.sections[*list as usize].add(*list, index, server, &last, true)
            });
        }
        catalog.code =
            (config.listing == Listing::Code).then(|| catalog.code_tools(config, viewed));
        catalog
    }

    fn code_tools(&mut self, config: &Config, policy: Viewed<'_>) -> Vec<Arc<Entry>> {
        let mut entries = Vec::new();
        for (tool, name) in Code::ALL.map(|tool| (tool, tool.name())) {
            match exclusion(config, [name; 2], None)
                .or_else(|| denial(config, policy, Subject::Builtin(name)))
            {
                Some(reason) => self.hidden.push(Hidden {
                    name: name.into(),
                    reason,
                }),
                None => entries.push(Arc::new(Entry::new(
                    name.into(),
                    Target::Code(tool),
                    tool.definition(&config.limits).to_string(),
                ))),
            }
        }
        entries
    }

    /// The tools that a client sees, and can call.
    pub fn listed(&self) -> &[Arc<Entry>] {
        self.code.as_deref().unwrap_or(&self.entries)
    }

    fn add_tools(
        &mut self,
        config: &Config,
        policy: Viewed<'_>,
        (index, rules): (ServerId, &ServerPolicy),
        (offering, review): (&ServerLists, &PinReview),
        names: &mut Names,
    ) {
        let (server, mut seen) = (&config.servers[index], HashSet::new());
        self.flags.extend(review.flags.iter().cloned());
        if let Some(reason) = review.held.get(pins::INSTRUCTIONS).cloned() {
            self.hidden.push(Hidden {
                name: format!("{} instructions", server.name),
                reason,
            });
        }
        for Item {
            name: own,
            definition,
        } in offering
            .items(ListKind::Tools)
            .iter()
            .filter(|tool| seen.insert(&tool.name))
        {
            let item = pins::tool_item(own);
            let mut behind = UpstreamTarget::new(index, server, Traffic::Tool, own, own.clone());
            let name = if server.keeps_names {
                own.clone()
            } else {
                names.assign(&server.name, own, &behind.unrenamed)
            };
            let hidden = exclusion(config, [&name, &behind.unrenamed], Some((server, own)))
                .or_else(|| denial(config, policy, behind.subject(&name, rules)));
            if hidden.is_some() {
                self.hidden_by_policy.insert(name.clone());
            }
            let hidden = hidden
                .or_else(|| review.fault.as_ref().or(review.held.get(&item)).cloned())
                .or_else(|| {
                    mirror::mirrored_arguments(definition)
                        .map(|mirrored| behind.mirrored = mirrored)
                        .err()
                });
            behind.needs_task = definition
                .object_or_empty("execution")
                .string("taskSupport")
                .as_deref()
                == Some("required");
            behind.is_hooked = is_hooked(config, behind.subject(&name, rules));
            self.add(name, hidden, |name| {
                let definition = if server.keeps_names {
                    definition.clone()
                } else {
                    definition.set("name", &quoted(&name)).into()
                };
                let definition = as_hooked(definition, behind.is_hooked);
                let mut entry = Entry::new(
                    name,
                    Target::Upstream(behind),
                    definition.raw().as_str().into(),
                );
                entry.older_definition = offering.greeting.era.object_only_definition(&definition);
                entry.pin = review.stamps.get(&item).cloned().unwrap_or_default();
                entry
            });
        }
    }

    fn add_library(
        &mut self,
        config: &Config,
        policy: Viewed<'_>,
        (index, rules): (ServerId, &ServerPolicy),
        offering: &ServerLists,
    ) {
        let server = &config.servers[index];
        for (list, method) in [
            (ListKind::Prompts, GET_PROMPTS),
            (ListKind::Resources, READ_RESOURCES),
            (ListKind::Templates, READ_RESOURCES),
        ] {
            let (name, behind) = (
                plain(&server.prefix) + method,
                UpstreamTarget::new(index, server, Traffic::Content, method, String::new()),
            );
            let hidden = exclusion(config, [&name; 2], None)
                .or_else(|| denial(config, policy, behind.subject(&name, rules)));
            self.sections[list as usize].add(list, index, server, offering, hidden.is_some());
            match hidden {
                _ if !offering.has(list) || list == ListKind::Templates => {}
                Some(reason) => self.hidden.push(Hidden { name, reason }),
                None => self.sources[list as usize].push((name, offering.launch)),
            }
        }
    }

    fn add(&mut self, name: String, hidden: Option<String>, entry: impl FnOnce(String) -> Entry) {
        if let Some(reason) = hidden {
            return self.hidden.push(Hidden { name, reason });
        }
        let entry = entry(name.clone());
        if self.is_read_only && !entry.only_inspects() {
            return self.hidden.push(Hidden {
                name,
                reason: "this access is read-only, and it may change things".into(),
            });
        }
        self.by_name.insert(name, self.entries.len());
        self.entries.push(Arc::new(entry));
    }

    /// Notes a server whose tools are not known.
    fn hide_all(&mut self, server: &Server, state: String) {
        self.hidden.push(Hidden {
            name: format!("{}*", plain(&server.prefix)),
            reason: format!("the `{}` server {state}", server.name),
        });
    }

    pub fn find(&self, name: &str) -> Option<&Arc<Entry>> {
        self.by_name.get(name).map(|index| &self.entries[*index])
    }

    pub fn prompt(&self, name: &str) -> Option<Owned> {
        self.sections[ListKind::Prompts as usize].find(name)
    }

    /// A resource, or a template itself, as a completion names it.
    pub fn listed_resource(&self, uri: &str) -> Option<Owned> {
        [ListKind::Resources, ListKind::Templates]
            .iter()
            .find_map(|list| self.sections[*list as usize].find(uri))
    }

    pub fn only_server(&self, list: ListKind) -> Option<ServerId> {
        if let [only] = self.sections[list as usize].servers[..] {
            Some(only)
        } else {
            None
        }
    }

    /// For an unlisted URI: the server whose template fits best, or else its `linker`, or else the only one that
    /// uses its scheme. So a link settles a tie, but cannot take a URI from another server.
    pub fn likely_server(&self, uri: &str, linker: Option<ServerId>) -> Option<ServerId> {
        let [.., resources, templates] = &self.sections;
        templates.fitting(uri, linker).or(linker).or_else(|| {
            let users: BTreeSet<ServerId> = resources
                .sharing_scheme(uri)
                .chain(templates.sharing_scheme(uri))
                .collect();
            users.first().copied().filter(|_| users.len() == 1)
        })
    }

    /// Why `name` cannot be called.
    pub fn refusal(&self, name: &str) -> Decision {
        let shown = ravenclaws_protocol::text::truncate(name, 200);
        let exact = self.hidden.iter().find(|hidden| hidden.name == name);
        let reason = match exact.or_else(|| {
            self.hidden
                .iter()
                .find(|hidden| wildcard_matches(&hidden.name, name))
        }) {
            Some(hidden) => format!("`{shown}` is hidden: {}", hidden.reason),
            None => format!(
                "there is no tool `{shown}`{}",
                ravenclaws_protocol::text::suggestion(
                    shown,
                    self.by_name.keys().map(String::as_str)
                )
            ),
        };
        let fix = "call a listed tool; `ravenclaws mcp list` shows why others are hidden";
        let is_by_policy = self.hidden_by_policy.contains(name);
        let source = if is_by_policy {
            DecisionSource::Builtin(Check::Tools)
        } else {
            DecisionSource::Circumstance(Check::Tools)
        };
        Decision::deny(source, reason, fix)
    }

    /// The array of a listing, which ends with our `own` items.
    pub fn listing(&self, list: ListKind, era: Era, own: &[String]) -> String {
        let tools = self
            .listed()
            .iter()
            .filter(|_| list == ListKind::Tools)
            .map(|entry| {
                entry
                    .older_definition
                    .as_deref()
                    .filter(|_| !era.has_any_structured_content())
                    .unwrap_or(&entry.definition)
            });
        format!(
            "[{}]",
            tools
                .chain(self.sections[list as usize].definitions())
                .chain(own.iter().map(String::as_str))
                .collect::<Vec<_>>()
                .join(",")
        )
    }

    /// Differs when the tools do, or the servers that show another list. What a server announces is counted apart.
    pub fn stamp(&self, list: ListKind) -> u64 {
        match list {
            ListKind::Tools => *self
                .tools_stamp
                .get_or_init(|| hash_of(self.listing(list, Era::STATELESS, &[]))),
            _ => hash_of(&self.sources[list.family() as usize]),
        }
    }
}
