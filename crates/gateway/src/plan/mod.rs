//! Finds out what a call needs. This is the I/O that keeps `policy` pure: paths are resolved, programs
//! are looked up, and the jail is drawn from the same grants that decide the call.

mod agent_scripts;
mod agent_settings;
mod changes;
mod command_scripts;
mod decide;
mod docker;
mod fences;
mod file;
mod flow;
mod git;
mod gitconfig;
mod home;
mod home_folder;
mod hook;
mod installation;
mod launch;
mod launcher;
mod own;
mod package_store;
mod path_text;
mod preview;
mod registries;
mod roots;
mod server;
mod shell;
mod user_data;
mod walls;
mod warnings;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use decide::{Particulars, as_forwarded};
pub use flow::destinations;
pub use home::Tenant;
pub use home_folder::home_with_data;
pub use launch::Launch;
pub use own::text_for;
pub use package_store::{Installed, PackageStore};
pub use preview::replaced;
use ravenclaws_config::{Config, Engine, Places, Search, toolchains};
use ravenclaws_policy::hosts::{Destination, HostPattern, HostRules};
use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_policy::rules::Rules;
use ravenclaws_policy::{Plan, Policy, SECURITY};
use ravenclaws_protocol::{Check, Decision, Principal, Raw};
use ravenclaws_sys::paths;
use registries::Registries;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use server::{ArgumentPaths, ServerPlan};
use url::Url;

use crate::jail::{Scratch, Spec};
use crate::tools::{Builtin, FetchArguments, NOT_FETCHABLE, SearchArguments, Task};

#[derive(Clone)]
pub struct Planner {
    pub config: Arc<Config>,
    /// Whose listings and private folders it plans.
    pub principal: Arc<Principal>,
    pub policy: Arc<Policy>,
    pub servers: Arc<Vec<ServerPlan>>,
    /// Differs when the shell's private folders must be furnished anew.
    shell_fingerprint: String,
    places: Places,
    scratch: Arc<Scratch>,
    /// The shell's `PATH`.
    search_path: Vec<PathBuf>,
    registries: Arc<OnceLock<Registries>>,
}

/// A built-in call's needs, and what to run if they are allowed.
pub struct Planned {
    pub plan: Plan,
    /// `None` if the plan has an obstacle.
    pub task: Option<Task>,
    /// What to start for a snippet.
    pub snippet: Option<Box<Spec>>,
    /// The jail, as the log describes it.
    pub jail: String,
}

impl Default for Planned {
    fn default() -> Self {
        Self {
            plan: Plan::default(),
            task: None,
            snippet: None,
            jail: "null".into(),
        }
    }
}

fn decode<T: DeserializeOwned>(arguments: Value) -> Result<T, Decision> {
    serde_json::from_value(arguments).map_err(invalid)
}

fn invalid(why: impl std::fmt::Display) -> Decision {
    let reason = format!(
        "the arguments are not valid: {}",
        ravenclaws_protocol::text::truncate(&why.to_string(), 400)
    );
    Decision::deny(Check::Arguments, reason, "follow the tool's input schema")
}

/// `path` with its links followed. An error quotes the `text` that it was made from.
fn real(path: &Path, text: &str) -> Result<PathBuf, Decision> {
    paths::real(path).map_err(|error| {
        invalid(format!(
            "{}: {error}",
            ravenclaws_protocol::text::truncate(text, 200)
        ))
    })
}

impl Planner {
    pub fn new(config: Config, places: &Places, scratch: Arc<Scratch>) -> Self {
        let arguments: Vec<_> = config
            .servers
            .iter()
            .map(|server| ArgumentPaths::of(server, &config, places))
            .collect();
        let fences = Arc::new(fences::fences(&config, places, &arguments));
        let servers = config
            .servers
            .iter()
            .zip(arguments)
            .map(|(server, arguments)| ServerPlan::new(&config, server, arguments, &fences))
            .collect();
        let own_ports = config.listen_ports.iter().map(|port| {
            HostPattern::exactly(std::net::SocketAddr::from(([127, 0, 0, 1], *port)).into())
        });
        let allowed = config.hosts.iter().cloned().chain(own_ports).collect();
        let policy = Arc::new(Policy {
            paths: PathRules {
                grants: config.grants.clone(),
                fences,
            },
            commands: config.commands.clone(),
            hosts: HostRules {
                allowed,
                endpoints: Vec::new(),
                section: SECURITY.into(),
            },
            rules: Rules::new(config.rules.clone()),
            unlisted_asks: config.unlisted_asks,
            requires_approval: config.requires_approval,
            unchosen_workdir: config.unchosen_workdir.clone(),
        });
        let mut planner = Self {
            shell_fingerprint: changes::shell_fingerprint(&config),
            config: Arc::new(config),
            principal: Principal::local().clone(),
            policy,
            servers: Arc::new(servers),
            places: places.clone(),
            scratch,
            search_path: toolchains::search_path(),
            registries: Arc::default(),
        };
        // In a folder that the agent can write, any program could take an allowed name.
        let is_safe = |folder: &PathBuf| {
            !planner.is_writable(folder)
                || paths::real(folder).is_ok_and(|real| planner.policy.commands.allow_all_in(&real))
        };
        planner.search_path = planner
            .search_path
            .iter()
            .filter(|folder| is_safe(folder) || installation::is_system(folder))
            .cloned()
            .collect();
        let labels: Vec<_> = (0..planner.servers.len())
            .map(|index| planner.labels_of_server(index))
            .collect();
        Arc::get_mut(&mut planner.servers)
            .into_iter()
            .flatten()
            .zip(labels)
            .for_each(|(server, it)| server.labels = it);
        planner
    }

    pub fn for_principal(&self, principal: &Arc<Principal>) -> Self {
        Self {
            principal: principal.clone(),
            ..self.clone()
        }
    }

    fn registries(&self) -> &Registries {
        self.registries
            .get_or_init(|| Registries::find(&self.places, |path| self.is_writable(path)))
    }

    /// Whether any tool or server could have put something at `path`.
    fn is_writable(&self, path: &Path) -> bool {
        let all = || {
            self.servers
                .iter()
                .map(|server| &server.policy.paths)
                .chain([&self.policy.paths])
        };
        let writes = |path: &Path| {
            all().any(|rules| rules.reaches(path, true) && rules.check(path, Access::Write).is_ok())
        };
        !installation::is_system(path)
            && (writes(path) || paths::real_parent(path).is_ok_and(|real| writes(&real)))
    }

    /// Where a path that is given to a server leads.
    fn resolve(&self, text: &str, base: &Path) -> Result<PathBuf, Decision> {
        real(&self.places.absolute(text, base), text)
    }

    /// Where a path that is given to a built-in tool leads.
    fn resolve_own(&self, text: &str) -> Result<PathBuf, Decision> {
        real(&self.expand(text)?, text)
    }

    pub fn builtin(&self, tool: Builtin, arguments: &Raw) -> Planned {
        let mut planned = Planned::default();
        planned.plan.scratch = Some(self.scratch_folder());
        // As a map, since a `Value` could be another object than the rules saw (see `wire::value_of`).
        let task = arguments
            .decode()
            .map(Value::Object)
            .map_err(invalid)
            .and_then(|arguments| match tool {
                Builtin::Shell => self.shell(decode(arguments)?, &mut planned),
                Builtin::Job => decode(arguments).map(Task::Job),
                Builtin::WebFetch => self.fetch(decode(arguments)?, &mut planned.plan),
                Builtin::WebSearch => self.search(decode(arguments)?, &mut planned.plan),
                _ => self.file(tool, arguments, &mut planned.plan),
            });
        match task {
            Ok(task) => planned.task = Some(task),
            Err(obstacle) => planned.plan.obstacles.push(obstacle),
        }
        planned
    }

    fn fetch(
        &self,
        FetchArguments { url, max_bytes }: FetchArguments,
        plan: &mut Plan,
    ) -> Result<Task, Decision> {
        let url = Url::parse(&url).map_err(|error| {
            invalid(format!(
                "`url` must be a whole URL, such as https://example.com/: {error}"
            ))
        })?;
        plan.hosts
            .push(Destination::of(&url).ok_or_else(|| invalid(NOT_FETCHABLE))?);
        Ok(Task::Fetch {
            url,
            max_bytes,
            network: self.hosts_with(&plan.hosts).into(),
        })
    }

    /// A host that is not listed makes the call ask or fail, so one that runs may reach all of these.
    fn hosts_with(&self, needed: &[Destination]) -> HostRules {
        let mut hosts = self.policy.hosts.clone();
        let unlisted = needed
            .iter()
            .filter(|host| self.policy.unlisted_asks && self.policy.hosts.check(host).is_err());
        hosts
            .allowed
            .extend(unlisted.cloned().map(HostPattern::exactly));
        hosts
    }

    fn search(
        &self,
        SearchArguments { query, max_results }: SearchArguments,
        plan: &mut Plan,
    ) -> Result<Task, Decision> {
        let Search {
            engine,
            endpoint,
            is_granted,
        } = self
            .config
            .search
            .as_ref()
            .ok_or_else(|| invalid("no search service is set"))?;
        let mut url = endpoint.clone();
        url.query_pairs_mut().append_pair("q", &query);
        if *engine == Engine::Searxng {
            url.query_pairs_mut().append_pair("format", "json");
            url.set_path(&format!(
                "{}/search",
                endpoint
                    .path()
                    .trim_end_matches('/')
                    .trim_end_matches("/search")
            ));
        }
        plan.hosts
            .extend(Destination::of(&url).filter(|_| !is_granted));
        let mut hosts = self.hosts_with(&plan.hosts);
        hosts.endpoints.extend(
            Destination::of(&url)
                .filter(|_| *is_granted)
                .map(HostPattern::exactly),
        );
        Ok(Task::Search {
            url,
            engine: *engine,
            max_results,
            network: hosts.into(),
        })
    }
}

/// A plan as the log shows it.
pub fn describe(plan: &Plan) -> String {
    if plan.paths.is_empty() && plan.commands.is_empty() && plan.hosts.is_empty() {
        return "{}".into();
    }
    let paths: Vec<Value> = plan
        .paths
        .iter()
        .map(|(path, access)| json!({"path": path.to_string_lossy(), "access": access}))
        .collect();
    let programs: std::collections::BTreeSet<_> = plan
        .commands
        .iter()
        .filter_map(|located| Some(located.path.as_ref()?.to_string_lossy()))
        .collect();
    json!({"paths": paths, "programs": programs, "hosts": plan.hosts.iter().map(ToString::to_string).collect::<Vec<_>>()}).to_string()
}
