//! What a client sees, under which names, and why the rest is hidden.
//!
//! A [`Catalog`] is a snapshot for one policy and one principal, and does not change once it is
//! built. A tool that is not in the catalog cannot be called.

mod build;
mod builtins;
mod code_mode;
mod entry;
mod library;
mod names;
mod visibility;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use build::CatalogBuilder;
pub use build::{CatalogServer, ServerState};
pub use code_mode::{CodeModeTool, search_tools};
pub use entry::{CallTarget, CatalogEntry, UpstreamTarget};
use library::MergedList;
pub use library::{ServerItem, parse_qualified_uri};
pub use names::sanitize_name;
use ravenclaws_config::{Config, ServerId};
use ravenclaws_policy::Policy;
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::text::{suggestion, truncate};
use ravenclaws_protocol::{Check, Decision, DecisionSource, ListKind, Principal};
use serde::Serialize;
pub use visibility::{builtin_hidden_reason, exclusion_reason};

/// How much of a name that a client asked for is repeated in a denial.
pub const MAX_SHOWN_NAME_BYTES: usize = 200;

/// Something that is left out of the listings, and why.
#[derive(Serialize)]
pub struct HiddenItem {
    /// A name, or `PREFIX*` for all the tools of a server that is not connected.
    pub name: String,
    pub reason: String,
}

/// The tools, prompts and resources that one principal is offered under one policy.
#[derive(Default)]
pub struct Catalog {
    /// The tools that are not hidden. In code mode only snippets can call them.
    pub entries: Vec<Arc<CatalogEntry>>,
    pub hidden: Vec<HiddenItem>,
    /// Warnings for the user about the servers' definitions.
    pub flags: Vec<String>,
    /// The first server that is not connected. Once it connects, it could take a name from a
    /// server that comes later in the config.
    pub first_disconnected: Option<ServerId>,
    /// In code mode, the tools that are listed in place of `entries`.
    code_mode_tools: Option<Vec<Arc<CatalogEntry>>>,
    /// The names of the tools that the policy alone hides. Any other hidden tool is hidden by a
    /// pin, by the caller's access or by a fault.
    hidden_by_policy: HashSet<String>,
    /// Each tool's position in `entries`.
    index_by_name: HashMap<String, usize>,
    /// Indexed by [`ListKind`]. The one for tools stays empty.
    merged_lists: [MergedList; ListKind::ALL.len()],
    /// Indexed by [`ListKind`]: the servers whose prompts, or whose resources, are shown.
    providers: [Vec<ListProvider>; ListKind::ALL.len()],
    tools_fingerprint: OnceLock<u64>,
}

/// One start of a server whose prompts or resources are shown.
#[derive(Hash)]
struct ListProvider {
    /// What rules call a request for one of the items, such as `github__resources/read`.
    method_name: String,
    /// The audit record of the server's start, which differs after a restart.
    launch: u64,
}

impl Catalog {
    /// Builds the catalog that `principal` is offered. `servers` must be in the config's order,
    /// because the first server to ask for a name gets it.
    pub fn build(
        config: &Config,
        policy: &Policy,
        principal: &Principal,
        servers: Vec<CatalogServer<'_>>,
    ) -> Self {
        let mut builder = CatalogBuilder::new(config, policy, principal);
        builder.add_builtins();
        for server in servers {
            builder.add_server(server);
        }
        builder.add_code_mode_tools();
        builder.finish()
    }

    /// The tools that a client sees, and can call.
    pub fn listed(&self) -> &[Arc<CatalogEntry>] {
        self.code_mode_tools.as_deref().unwrap_or(&self.entries)
    }

    /// Finds a tool among [`Self::entries`] by its exposed name.
    pub fn find(&self, name: &str) -> Option<&Arc<CatalogEntry>> {
        let index = *self.index_by_name.get(name)?;
        Some(&self.entries[index])
    }

    /// Finds a server's prompt by its exposed name, even if the prompt is hidden.
    pub fn find_prompt(&self, name: &str) -> Option<ServerItem> {
        self.merged_list(ListKind::Prompts).find(name)
    }

    /// Finds a resource that a server lists. A template is found by its own text, which is how a
    /// completion request names one.
    pub fn find_listed_resource(&self, uri: &str) -> Option<ServerItem> {
        self.merged_list(ListKind::Resources)
            .find(uri)
            .or_else(|| self.merged_list(ListKind::Templates).find(uri))
    }

    /// The server that has such a list, if exactly one does.
    pub fn only_server_with(&self, list: ListKind) -> Option<ServerId> {
        match self.merged_list(list).servers() {
            [only] => Some(*only),
            _ => None,
        }
    }

    /// Guesses which server has a URI that none of them lists.
    ///
    /// That is the server whose template fits best, or else the server that `linked_by` names,
    /// whose result linked to the URI, or else the only server that uses the URI's scheme. A link
    /// therefore settles a tie, but cannot take a URI from another server.
    pub fn likely_server(&self, uri: &str, linked_by: Option<ServerId>) -> Option<ServerId> {
        let resources = self.merged_list(ListKind::Resources);
        let templates = self.merged_list(ListKind::Templates);

        if let Some(server_id) = templates.server_with_best_template(uri, linked_by) {
            return Some(server_id);
        }
        if linked_by.is_some() {
            return linked_by;
        }

        let with_scheme: BTreeSet<ServerId> = resources
            .servers_sharing_scheme(uri)
            .chain(templates.servers_sharing_scheme(uri))
            .collect();
        if with_scheme.len() != 1 {
            return None;
        }
        with_scheme.first().copied()
    }

    /// The denial for a call of `name`, which is either hidden or unknown.
    pub fn denial_for(&self, name: &str) -> Decision {
        let shown = truncate(name, MAX_SHOWN_NAME_BYTES);
        let reason = match self.find_hidden(name) {
            Some(hidden) => format!("`{shown}` is hidden: {}", hidden.reason),
            None => {
                let known_names = self.index_by_name.keys().map(String::as_str);
                let hint = suggestion(shown, known_names);
                format!("there is no tool `{shown}`{hint}")
            }
        };

        let source = if self.hidden_by_policy.contains(name) {
            DecisionSource::Builtin(Check::Tools)
        } else {
            DecisionSource::Circumstance(Check::Tools)
        };
        let fix = "call a listed tool; `ravenclaws mcp list` shows why others are hidden";
        Decision::deny(source, reason, fix)
    }

    /// The JSON array of a listing for a client of `era`. It ends with `builtin_items`, which are
    /// the definitions of our own prompts or resources.
    pub fn listing_json(&self, list: ListKind, era: Era, builtin_items: &[String]) -> String {
        let mut definitions = Vec::new();
        if list == ListKind::Tools {
            definitions.extend(self.listed().iter().map(|tool| tool.definition_for(era)));
        }
        definitions.extend(self.merged_list(list).definitions());
        definitions.extend(builtin_items.iter().map(String::as_str));
        format!("[{}]", definitions.join(","))
    }

    /// A hash by which to tell whether a list differs between two catalogs.
    ///
    /// For tools it covers the definitions. For the other lists it covers only which servers show
    /// such a list, because the changes that a server announces are counted separately.
    pub fn fingerprint(&self, list: ListKind) -> u64 {
        if list != ListKind::Tools {
            return hash_of(&self.providers[list.family() as usize]);
        }
        *self
            .tools_fingerprint
            .get_or_init(|| hash_of(self.listing_json(list, Era::STATELESS, &[])))
    }

    fn merged_list(&self, list: ListKind) -> &MergedList {
        &self.merged_lists[list as usize]
    }

    /// An item with exactly this name takes precedence over a pattern that covers the name.
    fn find_hidden(&self, name: &str) -> Option<&HiddenItem> {
        if let Some(exact) = self.hidden.iter().find(|hidden| hidden.name == name) {
            return Some(exact);
        }
        self.hidden
            .iter()
            .find(|hidden| wildcard_matches(&hidden.name, name))
    }
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
