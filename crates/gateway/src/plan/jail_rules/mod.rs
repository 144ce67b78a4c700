//! Builds the rules and the environment of a jail.
//!
//! Every jail starts with the system's files, its private folders and a cleared environment.
//! Anything more must be added to its [`JailBuilder`].

mod folders;
mod git_rules;
mod installation;
mod network;
mod registries;
mod shell;
mod toolchains;

use std::collections::{BTreeMap, HashSet};
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::LazyLock;

use ravenclaws_config::inherited_variables;
use ravenclaws_jail::{JailMode, JailRules, PnpmStores, SecretRules, landlock_abi};
use ravenclaws_policy::paths::{Grant, GrantOrigin, PathRules};
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_protocol::Decision;
use serde_json::{Value, json};

pub use self::installation::{Installations, is_system};
pub use self::registries::{
    Registries, urls_in, without_channel_tokens, without_credentials, without_logins,
};
pub use self::shell::shell_jail;
use super::{JailOwner, Planner, git};
use crate::egress::{NetworkAccess, resolver_files};
use crate::jail::{PrivateFolders, ProgramSpec};

/// A jail that may execute whatever it can read still may not execute from these folders.
const NEVER_EXECUTABLE: [&str; 3] = ["/etc", "/sys", "/dev"];

/// The system's files and devices, which every jail is granted.
static SYSTEM_GRANTS: LazyLock<Vec<Grant>> = LazyLock::new(|| {
    let mut grants = Vec::new();
    for path in &SYSTEM.public {
        let metadata = Path::new(path).symlink_metadata();
        if metadata.is_ok_and(|metadata| !metadata.is_symlink()) {
            grants.push(Grant::derived(path, false));
        }
    }
    for path in existing(&SYSTEM.needed) {
        if !is_system(&path) {
            grants.push(Grant::derived(path, false));
        }
    }
    for path in existing(&SYSTEM.devices) {
        grants.push(Grant::derived(path, true));
    }
    grants
});

/// The dynamic loaders, which every jail may execute.
static LOADERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| existing(&SYSTEM.loaders).collect());

/// The real paths of those among `listed` that exist.
fn existing(listed: &[String]) -> impl Iterator<Item = PathBuf> {
    listed
        .iter()
        .filter_map(|path| Path::new(path).canonicalize().ok())
}

/// The real path that one of our own environment variables names, if that exists.
fn real_path_in_variable(name: &str) -> Option<PathBuf> {
    Path::new(&env::var_os(name)?).canonicalize().ok()
}

/// A program to start, and how to start it.
pub struct ProgramInvocation {
    pub program: PathBuf,
    /// The arguments, beginning with the name that the program is given.
    pub argv: Vec<String>,
    pub cwd: PathBuf,
}

impl ProgramInvocation {
    /// An invocation in which the program is given its own path as its name.
    pub fn new(program: PathBuf, args: impl IntoIterator<Item = String>, cwd: PathBuf) -> Self {
        let mut argv = vec![program.display().to_string()];
        argv.extend(args);
        Self { program, argv, cwd }
    }

    pub fn into_spec(
        self,
        env: BTreeMap<String, String>,
        mode: JailMode,
        network: NetworkAccess,
    ) -> ProgramSpec {
        ProgramSpec {
            program: self.program,
            argv: self.argv,
            env,
            cwd: self.cwd,
            mode,
            undo: None,
            network,
            container: None,
            advice: Arc::default(),
        }
    }
}

/// A process that is ready to be started.
pub struct PlannedProcess {
    pub spec: ProgramSpec,
    /// The process's jail, as the audit log describes it.
    pub jail_description: Value,
}

/// Collects what one jail may reach.
pub struct JailBuilder<'a> {
    planner: &'a Planner,
    owner: JailOwner,
    pub grants: Vec<Grant>,
    /// Write grants that the policy makes, but that the jail's programs do not need.
    unneeded_grants: Vec<Grant>,
    /// The files that the jail may execute. With `None`, it may execute whatever it can read.
    pub executable: Option<Vec<PathBuf>>,
    pub env: BTreeMap<String, String>,
    pub private: PrivateFolders,
    pub is_lasting: bool,
    pub network: NetworkAccess,
    pub listen_ports: Vec<u16>,
    sockets: Vec<PathBuf>,
    /// Whether npm's settings name the only certificates that it trusts.
    replaces_npm_certificates: bool,
    /// The text that the jail is given in place of each of these files.
    substitute_files: BTreeMap<PathBuf, String>,
    pnpm_stores: Option<PnpmStores>,
}

impl<'a> JailBuilder<'a> {
    /// Starts a jail with `grants`, no network, and `search_path` as its `PATH`.
    pub fn new(
        planner: &'a Planner,
        owner: JailOwner,
        grants: Vec<Grant>,
        search_path: &[PathBuf],
    ) -> Self {
        let mut jail = Self {
            planner,
            owner,
            grants,
            unneeded_grants: Vec::new(),
            executable: None,
            env: inherited_variables(&SYSTEM.inherited_env).collect(),
            private: planner.private_folders(owner),
            is_lasting: false,
            network: NetworkAccess::default(),
            listen_ports: Vec::new(),
            sockets: Vec::new(),
            replaces_npm_certificates: false,
            substitute_files: BTreeMap::new(),
            pnpm_stores: None,
        };

        let folders: Vec<_> = search_path
            .iter()
            .map(|folder| folder.to_string_lossy())
            .collect();
        jail.env.insert("PATH".into(), folders.join(":"));
        jail.env.insert("TERM".into(), "dumb".into());
        jail.set_path_variable("HOME", &jail.private.home());
        jail.set_path_variable("TMPDIR", &jail.private.tmp());
        jail
    }

    pub fn set_path_variable(&mut self, name: &str, path: &Path) {
        self.env.insert(name.into(), path.display().to_string());
    }

    /// Grants reading of those among `paths` that exist. A path that is a link grants nothing,
    /// since its target is not what was meant.
    pub fn allow_reading(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            if !is_system(&path) && !self.is_granted(&path) && path.exists() {
                self.grants.push(Grant::derived(path, false));
            }
        }
    }

    fn is_granted(&self, path: &Path) -> bool {
        self.grants
            .iter()
            .any(|grant| path.starts_with(&grant.path))
    }

    fn allow_writing_private(&mut self, folder: PathBuf) {
        self.grants.push(Grant {
            path: folder,
            write: true,
            origin: GrantOrigin::Private,
        });
    }

    /// Grants the home of a server or a hook, which outlasts the jail's other folders.
    pub fn allow_persistent_home(&mut self) {
        self.allow_writing_private(self.private.home());
    }

    /// Grants the repositories of the linked work trees and submodules that are granted so far.
    pub fn allow_git_repositories(&mut self) {
        let repositories = git::outside_repositories(&self.grants);
        self.grants.extend(repositories);
    }

    pub fn allow_sockets(&mut self, sockets: &[PathBuf]) {
        // The agent is named even if it is not allowed, so that a refusal can say what to allow.
        if let Some(agent) = real_path_in_variable("SSH_AUTH_SOCK") {
            self.set_path_variable("SSH_AUTH_SOCK", &agent);
        }
        self.sockets = sockets.into();
    }

    /// Completes the jail. This fails if the sandbox is enabled and the kernel cannot enforce it.
    pub fn build(mut self, invocation: ProgramInvocation) -> Result<PlannedProcess, Decision> {
        let planner = self.planner;
        if !planner.config.sandbox_enabled {
            return Ok(self.build_unjailed(invocation));
        }
        let landlock_abi = landlock_abi()?;
        let redirected_files = self.prepare_inspection();
        let jail_description = self.describe(landlock_abi.into());

        let writable: Vec<Grant> = self
            .grants
            .iter()
            .filter(|grant| grant.write)
            .cloned()
            .collect();
        let git_folders = git::outside_repositories(&writable)
            .into_iter()
            .map(|grant| grant.path)
            .collect();
        let git_programs = if writable.is_empty() {
            Vec::new()
        } else {
            git::programs(&planner.search_path)
        };

        self.allow_writing_private(self.private.root.clone());
        // Any command's programs are recorded, but nothing else needs a journal if it cannot write.
        let undo = planner.journal_spec(&self.grants).filter(|journal| {
            matches!(self.owner, JailOwner::Shell) || !journal.header.grants.is_empty()
        });
        self.grants.extend_from_slice(&SYSTEM_GRANTS);
        let executes_what_it_reads = self.executable.is_none();
        let executable = executable_paths(self.executable, &self.grants);
        for (path, text) in resolver_files(&self.network.resolvable_hosts()) {
            self.substitute_files.insert(path.into(), text);
        }

        let mut rules = JailRules {
            paths: PathRules {
                grants: self.grants,
                protected_paths: planner.current_protected_paths(),
            },
            executable,
            executes_what_it_reads,
            unneeded_grants: self.unneeded_grants,
            git_folders,
            git_programs,
            git: git_rules::git_rules(planner, self.owner),
            substituted_files: self.substitute_files,
            redirected_files,
            pnpm_stores: self.pnpm_stores,
            secrets: secret_rules(planner, self.owner),
            provenance: planner.secrets.provenance.clone(),
            sockets: self.sockets,
            listen_ports: self.listen_ports,
            temp_entries: None,
            home: self.private.home(),
            shared_memory: self.private.shared_memory(),
            jails_folder: planner.places.cache.clone(),
            limits: planner.config.limits,
            is_long_running: self.is_lasting,
            landlock_abi,
        };
        if matches!(self.owner, JailOwner::Shell) {
            folders::add_shared_temp(planner, &mut rules);
        }
        let mode = JailMode::Jailed(Box::new(rules));
        Ok(PlannedProcess {
            spec: ProgramSpec {
                undo,
                advice: self.planner.config.advice.clone(),
                ..invocation.into_spec(self.env, mode, self.network)
            },
            jail_description,
        })
    }

    fn build_unjailed(mut self, invocation: ProgramInvocation) -> PlannedProcess {
        // Without a jail, no proxy replaces the stand-ins, so the process gets the real secrets.
        for value in self.env.values_mut() {
            for secret in &self.network.secrets {
                secret.reveal_in(value);
            }
        }
        PlannedProcess {
            spec: invocation.into_spec(self.env, JailMode::Off, self.network),
            jail_description: json!({"kind": JailMode::Off.kind()}),
        }
    }

    /// Describes the jail for the audit log. Its private folders are left out.
    fn describe(&self, landlock_abi: Value) -> Value {
        let granted = |write: bool| {
            self.grants
                .iter()
                .filter(move |grant| grant.write == write && grant.origin != GrantOrigin::Private)
                .map(|grant| &grant.path)
        };
        let execute = match &self.executable {
            Some(files) => distinct_paths(files),
            None => json!("all that is readable"),
        };

        let mut description = json!({
            "kind": "landlock",
            "abi": landlock_abi,
            "read": distinct_paths(granted(false)),
            "write": distinct_paths(granted(true)),
            "execute": execute,
            "hosts": Value::from_iter(self.network.hosts.patterns().map(ToString::to_string)),
        });
        if matches!(self.owner, JailOwner::Shell)
            && let Some(entries) = self.planner.temp_entries()
        {
            description["own_entries_in"] = distinct_paths(&entries.folders);
        }
        let sources = self.network.recorded_sources();
        if !sources.is_empty() {
            description["sources"] = json!(sources);
        }
        if !self.sockets.is_empty() || !self.listen_ports.is_empty() {
            description["sockets"] = distinct_paths(&self.sockets);
            description["listen_ports"] = json!(self.listen_ports);
        }
        description
    }
}

/// Only a command's results are screened, so only a command gets the usable secrets.
fn secret_rules(planner: &Planner, owner: JailOwner) -> SecretRules {
    let usable = match owner {
        JailOwner::Shell => planner.config.usable_secrets.clone(),
        _ => Vec::new(),
    };
    SecretRules {
        key: planner.secrets.key().clone(),
        usable,
        settings_files: planner.secrets.settings_files(),
    }
}

/// The `listed` files and the loaders or, if there is no list, nearly all that is granted.
fn executable_paths(listed: Option<Vec<PathBuf>>, grants: &[Grant]) -> Vec<PathBuf> {
    if let Some(mut files) = listed {
        files.extend_from_slice(&LOADERS);
        return files;
    }
    grants
        .iter()
        .map(|grant| &grant.path)
        .filter(|path| !NEVER_EXECUTABLE.iter().any(|top| path.starts_with(top)))
        .cloned()
        .collect()
}

/// A JSON array of `paths`, in order and without repeats.
fn distinct_paths<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Value {
    let mut seen = HashSet::new();
    paths
        .into_iter()
        .map(|path| path.to_string_lossy())
        .filter(|path| seen.insert(path.clone()))
        .collect()
}
