//! What a jail finds in its private `HOME`: the user's settings that builds need, and none of their credentials.

use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_config::{SCRIPT_ENDINGS, Server};
use ravenclaws_policy::paths::{Grant, Origin};
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_protocol::text::say;

use super::gitconfig::small_text;
use super::home_folder::{HOOK_ROLE, Namesakes, SERVER_ROLE};
use super::launcher::Package;
use super::walls::Draft;
use super::{Planner, git};
use crate::jail::{HomeFiles, Private, copy_file, has_own_files};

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
    std::iter::once(&server.command)
        .chain(server.args.iter().filter(is_script))
        .cloned()
        .collect()
}

impl Draft {
    pub(super) fn add_lasting_home(&mut self) {
        self.grants.push(Grant {
            path: self.private.home(),
            write: true,
            origin: Origin::Private,
        });
    }
}

impl Planner {
    /// The entry of a tenant whose home lasts, and the homes of that name.
    fn namesakes(&self, tenant: Tenant) -> Option<(&Server, Namesakes)> {
        let (role, entry) = match tenant {
            Tenant::Server(index) => (SERVER_ROLE, &self.config.servers[index]),
            Tenant::Hook(index) => (HOOK_ROLE, self.config.hooks[index].program()?),
            Tenant::Shell | Tenant::Installer(_) | Tenant::Snippet => return None,
        };
        Some((
            entry,
            Namesakes::new(&self.places, &self.principal, role, &entry.name),
        ))
    }

    /// It goes by the file that defines the entry, its name and the principal, so it survives any other edit of the entry.
    fn lasting_home(&self, tenant: Tenant) -> Option<PathBuf> {
        let (entry, namesakes) = self.namesakes(tenant)?;
        Some(match (&entry.definition, tenant) {
            // A hook is named for its command, which other hooks in the file may have too.
            (Some(definition), Tenant::Hook(_)) => {
                namesakes.defined_by(definition, &program_words(entry))
            }
            (Some(definition), _) => namesakes.defined_by(definition, &[]),
            (None, _) => namesakes.given_in(&self.config.workdir, &program_words(entry)),
        })
    }

    pub(super) fn private(&self, tenant: Tenant) -> Private {
        Private {
            lasting_home: self.lasting_home(tenant),
            ..self.private_in(&self.config.workdir, tenant)
        }
    }

    /// The folders that are apart for each project.
    fn private_in(&self, project: &Path, tenant: Tenant) -> Private {
        let of_server = |role, index: usize| {
            (
                Some(format!("{role} {}", self.config.servers[index].name)),
                &self.servers[index].fingerprint,
            )
        };
        let (name, fingerprint) = match tenant {
            Tenant::Hook(index) => {
                let identity = self.config.hooks[index]
                    .program()
                    .map(|program| format!("hook {}", program.identity()));
                (identity, &self.shell_fingerprint)
            }
            Tenant::Snippet => (Some("snippet".into()), &self.shell_fingerprint),
            Tenant::Shell => (None, &self.shell_fingerprint),
            Tenant::Server(index) => of_server("server", index),
            Tenant::Installer(index) => of_server("installer", index),
        };
        // A package is installed once for all, and a shared server is started by the local principal.
        let is_own = !self.principal.is_local() && !matches!(tenant, Tenant::Installer(_));
        let name = if is_own {
            Some(format!("{name:?} of {:?}", self.principal.key()))
        } else {
            name
        };
        self.scratch.private(project, name.as_deref(), fingerprint)
    }

    /// Makes a tenant's private folders, just before its jail starts.
    pub fn prepare(&self, tenant: Tenant) -> io::Result<()> {
        let private = self.private(tenant);
        let is_new = private
            .lasting_home
            .as_ref()
            .is_some_and(|home| !home.exists());
        self.scratch
            .prepare(&private, || self.furniture(tenant, &private))?;
        let Tenant::Server(index) = tenant else {
            return Ok(());
        };
        self.carry_data_file_over(index)?;
        if is_new && !has_own_files(&private.home()) {
            self.name_other_homes(tenant, &private.home());
        }
        Ok(())
    }

    /// A server whose config has been moved would otherwise seem to have lost its data.
    fn name_other_homes(&self, tenant: Tenant, home: &Path) {
        let Some((entry, namesakes)) = self.namesakes(tenant) else {
            return;
        };
        let mut others = namesakes.with_data();
        let Some(latest) = others.pop() else { return };
        let more = if others.is_empty() {
            String::new()
        } else {
            format!(" (and in {} more beside it)", others.len())
        };
        say(format!(
            "the `{}` server gets a new, empty home, {}. A server of that name has data in {}{more}; \
             if it is the same one, as after a project is moved, stop it and copy the files over",
            entry.name,
            home.display(),
            latest.display()
        ));
    }

    /// The project that a server's home belongs to. For a config that serves many, it is merely that config's folder.
    fn project_of_home(&self, index: usize) -> &Path {
        let Some(definition) = &self.config.servers[index].definition else {
            return &self.config.workdir;
        };
        definition
            .project
            .as_deref()
            .or(definition.file.parent())
            .unwrap_or(&self.config.workdir)
    }

    /// Where version 0.1.0 kept a profile's data file, apart for each project.
    fn released_data_file(&self, index: usize, project: &Path, name: &str) -> PathBuf {
        self.private_in(project, Tenant::Server(index))
            .cache
            .join(name)
    }

    /// Where a profile's data file `name` is by default. A project that shares the home with others, and has such a file
    /// from version 0.1.0, goes on with that one.
    pub(super) fn data_file(&self, index: usize, name: &str) -> PathBuf {
        let workdir = &self.config.workdir;
        let home = self.private(Tenant::Server(index)).home();
        let of_project = home.join(format!("{}-{name}", ravenclaws_store::key_for(workdir)));
        let has_its_own =
            of_project.exists() || self.released_data_file(index, workdir, name).is_file();
        if has_its_own && workdir != self.project_of_home(index) {
            of_project
        } else {
            home.join(name)
        }
    }

    /// The old file stays, since the servers of that name in all of a project's configs shared it.
    fn carry_data_file_over(&self, index: usize) -> io::Result<()> {
        let Some(file) = self.servers[index]
            .profile
            .and_then(|profile| profile.data_file.as_ref())
        else {
            return Ok(());
        };
        let name = &file.default;
        let home = self.private(Tenant::Server(index)).home();
        copy_file(
            &self.released_data_file(index, self.project_of_home(index), name),
            &home.join(name),
        )?;
        copy_file(
            &self.released_data_file(index, &self.config.workdir, name),
            &self.data_file(index, name),
        )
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

    fn furniture(&self, tenant: Tenant, private: &Private) -> io::Result<HomeFiles> {
        let (mut furniture, home) = (HomeFiles::default(), private.home());
        let in_home = |path: &Path| {
            Some(
                home.join(
                    path.strip_prefix(&self.places.home)
                        .ok()
                        .filter(|inside| *inside != Path::new(""))?,
                ),
            )
        };
        for (path, text) in &self.registries().files {
            // Cargo also reads every folder above the project. If that already finds the user's file, a copy would count twice.
            let copy = match path
                .parent()
                .is_some_and(|folder| folder.ends_with(".cargo"))
            {
                true => (!self.config.workdir.starts_with(&self.places.home))
                    .then(|| private.cache.join("config.toml")),
                false => in_home(path),
            };
            furniture
                .files
                .extend(copy.map(|copy| (copy, text.clone().into())));
        }
        let (rules, sockets, uses_git) = match tenant {
            Tenant::Shell => (&self.policy.paths, &self.config.sockets, true),
            Tenant::Server(index) => {
                let (server, plan) = (&self.config.servers[index], &self.servers[index]);
                if !server.secrets.is_empty() {
                    furniture
                        .files
                        .push((certificates_file(private), trusted_certificates()?.into()));
                }
                (
                    &plan.policy.paths,
                    &server.sockets,
                    plan.profile.is_some_and(|profile| profile.uses_git),
                )
            }
            Tenant::Installer(_) | Tenant::Hook(_) | Tenant::Snippet => return Ok(furniture),
        };
        if uses_git {
            git::furnish(
                &mut furniture,
                &home,
                &self.places,
                &rules.secrets_as_gitignore(&self.config.workdir),
            );
            git::furnish_gpg(&mut furniture, &home, &self.places, sockets);
        }
        // So that `~/notes` works where it is granted.
        furniture.links.extend(
            rules
                .grants
                .iter()
                .filter_map(|grant| Some((in_home(&grant.path)?, grant.path.clone()))),
        );
        Ok(furniture)
    }
}

fn trusted_certificates() -> io::Result<String> {
    let system = SYSTEM
        .certificate_bundles
        .iter()
        .map(PathBuf::from)
        .find(|path| path.is_file());
    let mut files: Vec<PathBuf> = SYSTEM
        .certificate_env
        .iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from)
        .chain(system)
        .collect();
    files.sort();
    files.dedup();
    Ok(files
        .iter()
        .map(|file| small_text(file) + "\n")
        .collect::<String>()
        + &crate::egress::certificate_pem()?)
}
