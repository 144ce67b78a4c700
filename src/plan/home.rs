//! What a jail finds in its private `HOME`: the user's settings that builds need, and none of their credentials.

use std::io;
use std::path::{Path, PathBuf};

use super::gitconfig::small_text;
use super::launcher::Package;
use super::walls::Draft;
use super::{Planner, git};
use crate::catalog::plain;
use crate::config::{SCRIPT_ENDINGS, Server};
use crate::jail::{Furniture, Private, move_file};
use crate::model::sha256_hex;
use crate::policy::paths::{Grant, Origin};
use crate::policy::profiles::SYSTEM;
use crate::sys::paths;

/// The folder of the state that holds the homes of servers and hooks.
const HOMES: &str = "homes";
/// A home's name is short, since the path of a Unix socket in it has 107 bytes at most.
const LABEL_LENGTH: usize = 20;
const DIGEST_LENGTH: usize = 16;

/// Whose jail it is. Each has private folders of its own.
#[derive(Clone, Copy)]
pub enum Tenant {
    Shell,
    /// A place in the config's list of servers.
    Server(usize),
    /// What installs that server's package.
    Installer(usize),
    /// A place in the config's list of hooks.
    Hook(usize),
    Snippet,
}

/// Where a jail that has secrets finds the certificates to trust, ours among them.
pub fn certificates_file(private: &Private) -> PathBuf {
    private.root.join("certificates.pem")
}

/// The words of an entry that say which program it runs: its package with no version, or its command and scripts.
pub(super) fn program_words(server: &Server) -> Vec<String> {
    if let Ok(Some(package)) = Package::of(server) {
        return vec![package.name().to_owned()];
    }
    let is_script = |word: &&String| {
        let ending = Path::new(word).extension().unwrap_or_default();
        ending == "sh" || ending == "jar" || SCRIPT_ENDINGS.iter().any(|known| ending == *known)
    };
    std::iter::once(&server.command).chain(server.args.iter().filter(is_script)).cloned().collect()
}

impl Draft {
    pub(super) fn add_lasting_home(&mut self) {
        self.grants.push(Grant { path: self.private.home(), write: true, origin: Origin::Private });
    }
}

impl Planner {
    /// It goes by the project, the principal and the entry's name, so it survives any other edit of the entry.
    fn lasting_home(&self, tenant: Tenant) -> Option<PathBuf> {
        let (role, entry) = match tenant {
            Tenant::Server(index) => ("server", &self.config.servers[index]),
            Tenant::Hook(index) => ("hook", self.config.hooks[index].program()?),
            Tenant::Shell | Tenant::Installer(_) | Tenant::Snippet => return None,
        };
        // Where the user did not choose the name, or gave it twice, another program could have the same.
        let is_ambiguous = entry.is_given || entry.has_namesake || matches!(tenant, Tenant::Hook(_));
        let program = if is_ambiguous { program_words(entry) } else { Vec::new() };
        let project = crate::state::key_for(&self.config.workdir);
        let identity = serde_json::json!([project, self.principal.key(), role, entry.name, program]);
        let label: String = plain(entry.name.rsplit('/').next()?).chars().take(LABEL_LENGTH).collect();
        let name = format!("{label}-{}", &sha256_hex(identity.to_string())[..DIGEST_LENGTH]);
        let homes = self.places.state.join(HOMES);
        Some(paths::real(&homes).unwrap_or(homes).join(name))
    }

    pub(super) fn private(&self, tenant: Tenant) -> Private {
        let of_server = |role, index: usize| {
            (Some(format!("{role} {}", self.config.servers[index].name)), &self.servers[index].fingerprint)
        };
        let (name, fingerprint) = match tenant {
            Tenant::Hook(index) => {
                let identity = self.config.hooks[index].program().map(|program| format!("hook {}", program.identity()));
                (identity, &self.shell_fingerprint)
            }
            Tenant::Snippet => (Some("snippet".into()), &self.shell_fingerprint),
            Tenant::Shell => (None, &self.shell_fingerprint),
            Tenant::Server(index) => of_server("server", index),
            Tenant::Installer(index) => of_server("installer", index),
        };
        // A package is installed once for all, and a shared server is started by the local principal.
        let is_own = !self.principal.is_local() && !matches!(tenant, Tenant::Installer(_));
        let name = if is_own { Some(format!("{name:?} of {:?}", self.principal.key())) } else { name };
        let private = self.scratch.private(&self.config.workdir, name.as_deref(), fingerprint);
        Private { lasting_home: self.lasting_home(tenant), ..private }
    }

    /// Makes a tenant's private folders, just before its jail starts.
    pub fn prepare(&self, tenant: Tenant) -> io::Result<()> {
        let private = self.private(tenant);
        self.scratch.prepare(&private, || self.furniture(tenant, &private))?;
        // Version 0.1.0 kept a profile's data file in the cache.
        if let Tenant::Server(index) = tenant
            && let Some(file) = self.servers[index].profile.and_then(|profile| profile.data_file.as_ref())
        {
            move_file(file.default.as_ref(), &private.cache, &private.home())?;
        }
        Ok(())
    }

    /// The private folders that a running server needs. Its jail holds the very folders, and cannot reach new ones.
    pub fn folders_of_server(&self, index: usize) -> Vec<PathBuf> {
        let server = &self.config.servers[index];
        if server.is_chained() || server.is_container() {
            return Vec::new();
        }
        let private = self.private(Tenant::Server(index));
        vec![private.tmp(), private.home(), private.cache]
    }

    fn furniture(&self, tenant: Tenant, private: &Private) -> io::Result<Furniture> {
        let (mut furniture, home) = (Furniture::default(), private.home());
        let in_home = |path: &Path| {
            Some(home.join(path.strip_prefix(&self.places.home).ok().filter(|inside| *inside != Path::new(""))?))
        };
        for (path, text) in &self.registries().files {
            // Cargo also reads every folder above the project. If that already finds the user's file, a copy would count twice.
            let copy = match path.parent().is_some_and(|folder| folder.ends_with(".cargo")) {
                true => {
                    (!self.config.workdir.starts_with(&self.places.home)).then(|| private.cache.join("config.toml"))
                }
                false => in_home(path),
            };
            furniture.files.extend(copy.map(|copy| (copy, text.clone().into())));
        }
        let (rules, sockets, uses_git) = match tenant {
            Tenant::Shell => (&self.policy.paths, &self.config.sockets, true),
            Tenant::Server(index) => {
                let (server, plan) = (&self.config.servers[index], &self.servers[index]);
                if !server.secrets.is_empty() {
                    furniture.files.push((certificates_file(private), trusted_certificates()?.into()));
                }
                (&plan.policy.paths, &server.sockets, plan.profile.is_some_and(|profile| profile.uses_git))
            }
            Tenant::Installer(_) | Tenant::Hook(_) | Tenant::Snippet => return Ok(furniture),
        };
        if uses_git {
            git::furnish(&mut furniture, &home, &self.places, &rules.secrets_as_gitignore(&self.config.workdir));
            git::furnish_gpg(&mut furniture, &home, &self.places, sockets);
        }
        // So that `~/notes` works where it is granted.
        furniture
            .links
            .extend(rules.grants.iter().filter_map(|grant| Some((in_home(&grant.path)?, grant.path.clone()))));
        Ok(furniture)
    }
}

fn trusted_certificates() -> io::Result<String> {
    let system = SYSTEM.certificate_bundles.iter().map(PathBuf::from).find(|path| path.is_file());
    let mut files: Vec<PathBuf> =
        SYSTEM.certificate_env.iter().filter_map(std::env::var_os).map(PathBuf::from).chain(system).collect();
    files.sort();
    files.dedup();
    Ok(files.iter().map(|file| small_text(file) + "\n").collect::<String>() + &crate::egress::certificate_pem()?)
}
