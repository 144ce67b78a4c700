//! Names and prepares the private folders of each jail.
//!
//! Every owner of a jail has its own temporary folder, cache and `HOME`, apart for each principal.
//! The home of a server or a hook is persistent: it outlasts restarts and edits of the config. So is
//! the shell's, where the agent may write the project.

mod accounts;
mod contents;
mod data_file;
mod naming;
mod own_paths;
mod shell_home;
mod sources;
mod tilde;
mod toolchains;
mod user_data;

use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_config::{Server, ServerId};
use tracing::warn;

pub use self::accounts::account_files;
pub use self::data_file::ProfileDataFile;
pub use self::naming::home_with_data;
use self::naming::{HomeGroup, HomeRole, program_identity};
pub use self::own_paths::{OwnPaths, private_grant};
pub use self::toolchains::NPM_MACHINE_SETTINGS;
use super::Planner;
use super::launches::Masks;
use crate::jail::{LastingHome, PrivateFolders, holds_program_data};

/// Whose jail it is. Each owner has private folders of its own.
#[derive(Clone, Copy)]
pub enum JailOwner {
    Shell,
    /// The server with this id.
    Server(ServerId),
    /// The installer of the package of the server with this id.
    Installer(ServerId),
    /// The hook at this index in the config.
    Hook(usize),
    Snippet,
}

impl Planner {
    /// Makes the private folders of `owner`, just before its jail starts.
    pub fn prepare_private_folders(&self, owner: JailOwner) -> io::Result<()> {
        let private = self.private_folders(owner);
        let home_is_new = matches!(owner, JailOwner::Server(_)) && !private.home().exists();
        self.scratch
            .prepare(&private, || contents::home_files(self, owner, &private))?;

        self.sweep_temp_records();

        let JailOwner::Server(server_id) = owner else {
            return Ok(());
        };
        if self.config.servers[server_id].is_container() {
            Masks::of(&self.places).create()?;
        }
        if let Some(data_file) = ProfileDataFile::of(self, server_id) {
            data_file.migrate()?;
        }
        if home_is_new && !holds_program_data(&private.home()) {
            warn_of_other_homes(self, &self.config.servers[server_id], &private.home());
        }
        Ok(())
    }

    /// The private folders that a running server needs. Its jail holds those very folders, and
    /// cannot reach new ones that are made in their place.
    pub fn folders_of_server(&self, server_id: ServerId) -> Vec<PathBuf> {
        let server = &self.config.servers[server_id];
        if server.is_chained() || server.is_container() {
            return Vec::new();
        }
        let private = self.private_folders(JailOwner::Server(server_id));
        vec![private.tmp(), private.home(), private.cache]
    }

    pub(super) fn private_folders(&self, owner: JailOwner) -> PrivateFolders {
        let lasting_home = match owner {
            JailOwner::Shell => self.lasting_shell_home(),
            _ => persistent_home(self, owner).map(LastingHome::Program),
        };
        PrivateFolders {
            lasting_home,
            ..project_folders(self, &self.config.workdir, owner)
        }
    }

    /// The `TMPDIR` of this principal's shell commands.
    pub(super) fn scratch_folder(&self) -> PathBuf {
        self.private_folders(JailOwner::Shell).tmp()
    }
}

/// The home of a server or a hook. It depends on the file that defines the entry, on the entry's
/// name and on the principal, so it survives any other edit of the entry.
fn persistent_home(planner: &Planner, owner: JailOwner) -> Option<PathBuf> {
    let config = &planner.config;
    let (role, entry) = match owner {
        JailOwner::Server(server_id) => (HomeRole::Server, &config.servers[server_id]),
        JailOwner::Hook(index) => (HomeRole::Hook, config.hooks[index].program()?),
        JailOwner::Shell | JailOwner::Installer(_) | JailOwner::Snippet => return None,
    };
    let group = HomeGroup::new(&planner.places, &planner.principal, role, &entry.name);

    let Some(definition) = &entry.definition else {
        return Some(group.home_in_workdir(&config.workdir, &program_identity(entry)));
    };
    Some(match role {
        // A hook is named for its command, which other hooks in the file may have too.
        HomeRole::Hook => group.home_defined_by(definition, &program_identity(entry)),
        HomeRole::Server => group.home_defined_by(definition, &[]),
    })
}

/// The private folders that are separate for each project.
fn project_folders(planner: &Planner, project: &Path, owner: JailOwner) -> PrivateFolders {
    let config = &planner.config;
    let mut name = match owner {
        JailOwner::Shell => None,
        JailOwner::Snippet => Some("snippet".into()),
        JailOwner::Hook(index) => config.hooks[index]
            .program()
            .map(|program| format!("hook {}", program.identity())),
        JailOwner::Server(server_id) => Some(format!("server {}", config.servers[server_id].name)),
        JailOwner::Installer(server_id) => {
            Some(format!("installer {}", config.servers[server_id].name))
        }
    };
    // A hook's identity is its whole command line, which may hold a secret.
    let title = match owner {
        JailOwner::Hook(_) => "hook".to_owned(),
        _ => name.clone().unwrap_or_else(|| "shell".to_owned()),
    };
    // A package is installed once for everyone, and the local principal starts a shared server.
    if !planner.principal.is_local() && !matches!(owner, JailOwner::Installer(_)) {
        name = Some(format!("{name:?} of {:?}", planner.principal.key()));
    }

    let fingerprint = match owner {
        JailOwner::Server(server_id) | JailOwner::Installer(server_id) => {
            &planner.servers[server_id].fingerprint
        }
        JailOwner::Shell | JailOwner::Snippet | JailOwner::Hook(_) => &planner.shell_fingerprint,
    };
    planner
        .scratch
        .folders_for(project, name.as_deref(), title, fingerprint)
}

/// A server whose config has been moved gets a new home, and would seem to have lost its data.
fn warn_of_other_homes(planner: &Planner, server: &Server, new_home: &Path) {
    let group = HomeGroup::new(
        &planner.places,
        &planner.principal,
        HomeRole::Server,
        &server.name,
    );
    let mut others = group.homes_with_data();
    let Some(latest) = others.pop() else { return };

    let more = if others.is_empty() {
        String::new()
    } else {
        format!(" (and in {} more beside it)", others.len())
    };
    warn!(
        "the `{}` server gets a new, empty home, {}. A server of that name has data in {}{more}; \
         if it is the same one, as after a project is moved, stop it and copy the files over",
        server.name,
        new_home.display(),
        latest.display()
    );
}
