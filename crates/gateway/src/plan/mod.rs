//! Works out what a call needs (paths, programs and hosts), and the jail that it would run in.
//!
//! The planner does the I/O that keeps the policy pure: it resolves paths and looks programs up.
//! A jail is built from the same grants that decide the call.
//!
//! | Module | Job |
//! |---|---|
//! | `calls` | Plans each kind of call, and puts it to the policy. |
//! | `launches` | Plans how servers, installers and hooks are started. |
//! | `jail_rules` | Builds the rules and the environment of a jail. |
//! | `homes` | Names and fills the private folders of each jail. |
//! | `protected_paths` | Finds the paths that no grant opens. |
//! | `credentials` | Finds the project's remotes and registries, and the user's logins for them. |
//! | `git` | Finds what git needs in a jail, and what it would run outside one. |
//! | `kept_settings`, `maven`, `pnpm` | Read the user's settings for tools, of which a jail gets a part. |
//! | `server` | Turns a server's entry into its policy. |
//! | `changes`, `warnings` | Compare two configs, and check one. |

mod calls;
mod changes;
mod credentials;
mod git;
mod homes;
mod jail_rules;
mod kept_settings;
mod launches;
mod maven;
mod pnpm;
mod protected_paths;
mod server;
mod text_file;
mod warnings;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock};

use ravenclaws_config::{ByServer, Config, UserDirs, toolchains};
use ravenclaws_policy::hosts::{Destination, HostPattern, HostRules};
use ravenclaws_policy::paths::{Access, Grant, GrantOrigin, PathRules, ProtectedPaths};
use ravenclaws_policy::rules::Rules;
use ravenclaws_policy::{Policy, SECURITY_SECTION};
use ravenclaws_protocol::Principal;
use ravenclaws_secrets::Screen;
use ravenclaws_sys::paths;
use ravenclaws_undo::{JournalSpec, UndoStore};

pub use self::calls::{
    PlannedCall, RuleInputs, as_forwarded, code_mode_argument, describe, network_destinations,
    preview_section, replaced_file_version,
};
pub use self::credentials::{RecordedSources, SourceEntry};
pub use self::git::adopt_remotes;
use self::homes::OwnPaths;
pub use self::homes::{JailOwner, home_with_data};
use self::jail_rules::{Installations, Registries, is_system};
pub use self::launches::{InstalledPackage, LaunchPlan, PackageStore};
use self::server::{ArgumentPaths, ServerPlan};
use crate::jail::ScratchFolders;
use crate::secrets::{ProjectSecrets, StoredKey};
use crate::undo;

/// Plans calls and launches under one config, for one principal.
#[derive(Clone)]
pub struct Planner {
    pub config: Arc<Config>,
    /// The principal whose listings and private folders are planned.
    pub principal: Arc<Principal>,
    pub policy: Arc<Policy>,
    /// One plan for each of the config's servers, in the same order.
    pub servers: Arc<ByServer<ServerPlan>>,
    /// Changes when the shell's private folders must be filled again.
    shell_fingerprint: String,
    places: UserDirs,
    scratch: Arc<ScratchFolders>,
    pub secrets: Arc<ProjectSecrets>,
    pub undo_store: UndoStore,
    /// The shell's `PATH`.
    search_path: Vec<PathBuf>,
    registries: Arc<OnceLock<Registries>>,
    linked_programs: Arc<OnceLock<Vec<PathBuf>>>,
    users_pnpm_store: Arc<OnceLock<PathBuf>>,
    has_learnt_logins: Arc<Once>,
    own_paths: Arc<OwnPaths>,
    /// The work tree that the workdir is a subfolder of, if git may write in it.
    outer_work_tree: Option<PathBuf>,
}

impl Planner {
    /// Builds the policy that `config` describes, and a planner for the local principal.
    pub fn new(
        mut config: Config,
        places: &UserDirs,
        scratch: Arc<ScratchFolders>,
        stand_in_key: Arc<StoredKey>,
    ) -> Self {
        let outer_work_tree = git::grant_outer_work_tree(&mut config, places);
        let argument_paths = config
            .servers
            .map(|_, server| ArgumentPaths::of(server, &config, places));
        let protected = Arc::new(protected_paths::find(&config, places, &argument_paths));
        let servers = config.servers.map(|server_id, server| {
            ServerPlan::new(
                &config,
                server,
                argument_paths[server_id].clone(),
                &protected,
            )
        });
        let policy = Arc::new(build_policy(&config, protected));

        let mut planner = Self {
            shell_fingerprint: changes::shell_fingerprint(&config),
            secrets: Arc::new(ProjectSecrets::new(
                &config,
                &policy.paths,
                stand_in_key,
                places,
            )),
            config: Arc::new(config),
            principal: Principal::local().clone(),
            policy,
            servers: Arc::new(servers),
            places: places.clone(),
            scratch,
            undo_store: undo::store(places),
            search_path: toolchains::search_path(),
            registries: Arc::default(),
            own_paths: Arc::default(),
            linked_programs: Arc::default(),
            users_pnpm_store: Arc::default(),
            has_learnt_logins: Arc::new(Once::new()),
            outer_work_tree,
        };
        planner.drop_unsafe_search_folders();
        planner.label_servers();
        planner
    }

    /// A planner with the same config and policy, for another principal.
    pub fn for_principal(&self, principal: &Arc<Principal>) -> Self {
        Self {
            principal: principal.clone(),
            own_paths: Arc::default(),
            ..self.clone()
        }
    }

    /// What programs and the model are shown in place of the secret `value`.
    pub fn stand_in_for(&self, value: &str) -> String {
        self.secrets.key().stand_in_for(value)
    }

    /// In a folder that the agent can write, any program could take an allowed name. Such a folder
    /// stays on `PATH` only if all of its programs are allowed anyway.
    fn drop_unsafe_search_folders(&mut self) {
        let is_safe = |folder: &&PathBuf| {
            !self.is_writable(folder)
                || paths::real_path(folder)
                    .is_ok_and(|real| self.policy.commands.allows_all_in(&real))
                || is_system(folder)
        };
        self.search_path = self.search_path.iter().filter(is_safe).cloned().collect();
    }

    fn label_servers(&mut self) {
        let all_labels = self
            .servers
            .map(|server_id, _| self.labels_of_server(server_id));
        if let Some(servers) = Arc::get_mut(&mut self.servers) {
            for (server, labels) in servers.iter_mut().zip(&all_labels) {
                server.labels = *labels;
            }
        }
    }

    /// The journal for what is changed within the writable ones of `grants`, if undo is on.
    fn journal_spec(&self, grants: &[Grant]) -> Option<JournalSpec> {
        let mut followed = Vec::new();
        let mut private = Vec::new();
        for grant in grants.iter().filter(|grant| grant.write) {
            if grant.origin == GrantOrigin::Private {
                private.push(grant.path.clone());
            } else {
                followed.push(grant.path.clone());
            }
        }
        undo::journal_spec(&self.config, &self.undo_store, followed, private)
    }

    fn registries(&self) -> &Registries {
        self.registries.get_or_init(|| {
            let screen = Screen::of_shapes(self.secrets.key().clone());
            Registries::find(&self.places, &screen, |path| self.is_writable(path))
        })
    }

    /// The files of the programs that `PATH` only has links to.
    fn linked_programs(&self) -> &[PathBuf] {
        self.linked_programs.get_or_init(|| {
            let installations = Installations::new(&self.places, &self.search_path);
            installations.of_linked_programs(|file| self.is_writable(file))
        })
    }

    fn users_pnpm_store(&self) -> &Path {
        self.users_pnpm_store
            .get_or_init(|| pnpm::users_store(&self.places, &self.config.workdir))
    }

    fn server_named(&self, name: &str) -> Option<&ServerPlan> {
        self.servers.iter().find(|plan| plan.policy.name == name)
    }

    /// The path grants of all the servers.
    fn server_grants(&self) -> impl Iterator<Item = &Grant> {
        self.servers
            .iter()
            .flat_map(|server| &server.policy.paths.grants)
    }

    /// Whether any tool or server could have put something at `path`.
    fn is_writable(&self, path: &Path) -> bool {
        if is_system(path) {
            return false;
        }
        self.any_rules_allow_writing(path)
            || paths::real_path_no_follow(path)
                .is_ok_and(|real| self.any_rules_allow_writing(&real))
    }

    fn any_rules_allow_writing(&self, path: &Path) -> bool {
        if self.outer_work_tree.iter().any(|top| path.starts_with(top)) {
            return true;
        }
        self.servers
            .iter()
            .map(|server| &server.policy.paths)
            .chain([&self.policy.paths])
            .any(|rules| {
                rules.has_grant_for(path, true) && rules.check(path, Access::Write).is_ok()
            })
            || self.is_writable_in_temp(path)
    }

    /// The host rules for a call that needs these hosts. An unlisted host makes the call ask or
    /// fail, so a call that does run may reach all of them.
    fn hosts_with(&self, needed: &[Destination]) -> HostRules {
        let mut hosts = self.policy.hosts.clone();
        if self.policy.unlisted_asks {
            for host in needed {
                if self.policy.hosts.check(host).is_err() {
                    hosts.allowed.push(HostPattern::exactly(host.clone()));
                }
            }
        }
        hosts
    }
}

fn build_policy(config: &Config, protected: Arc<ProtectedPaths>) -> Policy {
    // A command may connect to the ports on which commands may listen.
    let mut allowed_hosts = config.hosts.clone();
    for port in &config.listen_ports {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, *port));
        allowed_hosts.push(HostPattern::exactly(address.into()));
    }

    Policy {
        paths: PathRules {
            grants: config.grants.clone(),
            protected_paths: protected,
        },
        commands: config.commands.clone(),
        hosts: HostRules {
            allowed: allowed_hosts,
            endpoints: Vec::new(),
            section: SECURITY_SECTION.into(),
        },
        rules: Rules::new(config.rules.clone()),
        unlisted_asks: config.unlisted_asks,
        requires_approval: config.requires_approval,
        unchosen_workdir: config.unchosen_workdir.clone(),
    }
}
