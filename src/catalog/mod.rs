//! Which tools a client sees, under which names, and why the rest are hidden. A tool that is not here cannot be called.

mod names;

pub use names::plain;

use std::collections::HashMap;

use serde::Serialize;

use crate::config::{Config, Listing, Server};
use crate::model::text::quoted;
use crate::model::{Decision, Effect};
use crate::policy::hosts::Destination;
use crate::policy::pattern::wildcard;
use crate::policy::{Policy, ServerPolicy, Subject};
use crate::tools::Builtin;
use crate::upstream::{Status, Tool};

pub enum Target {
    Builtin(Builtin),
    /// `server` is a place in the config's list.
    Upstream {
        server: usize,
        own: String,
        unrenamed: String,
    },
}

pub struct Entry {
    pub name: String,
    pub target: Target,
    /// As JSON. An upstream's is its own bytes, but for the name.
    pub definition: String,
}

#[derive(Serialize)]
pub struct Hidden {
    pub name: String,
    pub reason: String,
}

#[derive(Default)]
pub struct Catalog {
    pub entries: Vec<Entry>,
    pub hidden: Vec<Hidden>,
    by_name: HashMap<String, usize>,
}

/// Why the surface flags or a server's entry leave a tool out, if they do.
pub fn exclusion(config: &Config, names: [&str; 2], upstream: Option<(&Server, &str)>) -> Option<String> {
    if config.excluded_tools.iter().any(|pattern| names.iter().any(|name| wildcard(pattern, name))) {
        return Some("--exclude-tools names it".into());
    }
    let (server, own) = upstream?;
    let is_listed = server.tools.is_empty() || server.tools.iter().any(|pattern| wildcard(pattern, own));
    let unlisted = || format!("it is not in the `{}` server's tools; add {} to that list", server.name, quoted(own));
    server.disabled.clone().or_else(|| (!is_listed).then(unlisted))
}

fn with_fix(decision: Decision) -> String {
    format!("{}; {}", decision.reason, decision.fix.unwrap_or_default())
}

/// Why the policy could allow no call of a built-in tool, if that is so.
fn hopeless(tool: Builtin, config: &Config, policy: &Policy) -> Option<String> {
    // Until a workdir is chosen the tools stay, so that their denials can say how to choose one.
    let may_get_workdir = config.unchosen_workdir.is_some();
    let reason = match tool {
        _ if policy.unlisted_asks => return None,
        Builtin::Shell if policy.commands.allowed.is_empty() => {
            "no command is allowed; add some to [security] allowed_shell_commands"
        }
        Builtin::WriteFile | Builtin::EditFile
            if !config.writes_workdir && !policy.paths.grants.iter().any(|grant| grant.write) =>
        {
            "no path is writable; start with --allow-write, or add a folder to [security] allowed_paths"
        }
        Builtin::ReadFile | Builtin::ListDirectory | Builtin::SearchFiles
            if policy.paths.grants.is_empty() && !may_get_workdir =>
        {
            "no path is readable; add a folder to [security] read_only_paths"
        }
        Builtin::WebFetch if policy.hosts.allowed.is_empty() => {
            "no host is allowed; add one to [security] allowed_domains"
        }
        Builtin::WebSearch => {
            let search = config.search.as_ref().filter(|search| !search.is_granted)?;
            return policy.hosts.check(&Destination::of(&search.endpoint)?).err().map(with_fix);
        }
        _ => return None,
    };
    Some(reason.into())
}

/// What the policy allows of a tool, so that a model need not find out by trying.
fn policy_note(tool: Builtin, policy: &Policy) -> String {
    let (label, mut entries): (_, Vec<String>) = match tool {
        Builtin::Shell => ("commands", policy.commands.allowed.iter().map(|rule| rule.text.clone()).collect()),
        Builtin::WebFetch => ("hosts", policy.hosts.allowed.iter().map(ToString::to_string).collect()),
        _ => return String::new(),
    };
    entries.sort();
    entries.dedup();
    let list = entries.join(", ");
    if list.is_empty() { list } else { format!(" Allowed {label}: {}.", crate::model::text::cut(&list, 1200)) }
}

impl Catalog {
    /// `servers` are in the config's order.
    pub fn build<'a>(
        config: &Config,
        policy: &Policy,
        servers: impl Iterator<Item = (&'a ServerPolicy, Status)>,
    ) -> Self {
        let mut catalog = Self::default();
        let mut names = names::Names::default();
        let is_curated = config.listing == Listing::Curated;
        let denial = |subject| {
            Some(policy.standing(subject))
                .filter(|decision| is_curated && decision.effect == Effect::Deny)
                .map(with_fix)
        };
        let may_write =
            config.writes_workdir || policy.paths.grants.iter().any(|grant| grant.write) || !config.sandbox_enabled;
        let may_connect = !config.hosts.is_empty() || config.allow_registries || !config.sandbox_enabled;
        for tool in Builtin::ALL.into_iter().filter(|_| config.has_builtin_tools) {
            let name = names.assign("", tool.name(), tool.name());
            let hidden = exclusion(config, [&name; 2], None).or_else(|| denial(Subject::Builtin(tool.name())));
            let needs_shell = || {
                (tool == Builtin::Job && catalog.find(Builtin::Shell.name()).is_none())
                    .then(|| "`shell` is hidden".into())
            };
            let hidden = hidden.or_else(needs_shell).or_else(|| hopeless(tool, config, policy).filter(|_| is_curated));
            let definition = || tool.definition(&policy_note(tool, policy), may_write, may_connect).to_string();
            catalog.add(name, hidden, Target::Builtin(tool), definition);
        }
        for (index, (server, (rules, status))) in config.servers.iter().zip(servers).enumerate() {
            let tools = match status {
                Status::Connected(tools) => tools,
                Status::Starting => catalog.hide_all(server, "is still starting".into()),
                Status::Down(why) => catalog.hide_all(server, format!("is not running: {why}")),
            };
            let mut seen = std::collections::HashSet::new();
            for Tool { name: own, definition } in tools.iter().filter(|tool| seen.insert(&tool.name)) {
                let unrenamed = format!("{}{own}", server.prefix);
                let name = if server.keeps_names { own.clone() } else { names.assign(&server.name, own, &unrenamed) };
                let hidden = exclusion(config, [&name, &unrenamed], Some((server, own)));
                let standing =
                    policy.standing(Subject::Upstream { exposed: &name, unrenamed: &unrenamed, own, server: rules });
                let hidden =
                    hidden.or_else(|| (is_curated && standing.effect == Effect::Deny).then(|| with_fix(standing)));
                let renamed = quoted(&name);
                let definition = || {
                    if server.keeps_names {
                        definition.raw().as_str().into()
                    } else {
                        definition.without(&["name"]).with("name", &renamed).finish()
                    }
                };
                catalog.add(name, hidden, Target::Upstream { server: index, own: own.clone(), unrenamed }, definition);
            }
        }
        catalog
    }

    fn add(&mut self, name: String, hidden: Option<String>, target: Target, definition: impl FnOnce() -> String) {
        if let Some(reason) = hidden {
            return self.hidden.push(Hidden { name, reason });
        }
        self.by_name.insert(name.clone(), self.entries.len());
        self.entries.push(Entry { name, target, definition: definition() });
    }

    /// Notes a server whose tools are not known, and returns none.
    fn hide_all(&mut self, server: &Server, state: String) -> std::sync::Arc<Vec<Tool>> {
        self.hidden.push(Hidden {
            name: format!("{}*", plain(&server.prefix)),
            reason: format!("the `{}` server {state}", server.name),
        });
        std::sync::Arc::default()
    }

    pub fn find(&self, name: &str) -> Option<&Entry> {
        self.by_name.get(name).map(|index| &self.entries[*index])
    }

    /// Why `name` cannot be called.
    pub fn refusal(&self, name: &str) -> Decision {
        let shown = crate::model::text::cut(name, 200);
        let exact = self.hidden.iter().find(|hidden| hidden.name == name);
        let reason = match exact.or_else(|| self.hidden.iter().find(|hidden| wildcard(&hidden.name, name))) {
            Some(hidden) => format!("`{shown}` is hidden: {}", hidden.reason),
            None => format!(
                "there is no tool `{shown}`{}",
                crate::model::text::suggestion(shown, self.by_name.keys().map(String::as_str))
            ),
        };
        Decision::deny("tools", reason, "call a listed tool; `ravenclaws mcp list` shows why others are hidden")
    }

    /// The `tools` array of a listing.
    pub fn listing(&self) -> String {
        format!("[{}]", self.entries.iter().map(|entry| entry.definition.as_str()).collect::<Vec<_>>().join(","))
    }
}
