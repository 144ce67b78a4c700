//! The grants that can be proposed, and how each is written in a config.

use std::path::{Path, PathBuf};

use ravenclaws_config::{Config, ConfigError, UserDirs};
use ravenclaws_gateway::config_edit::ConfigDraft;
use ravenclaws_policy::commands::entry_word;

/// What a grant allows. A proposal lists its grants in the order of these variants.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Permission {
    Write(PathBuf),
    Read(PathBuf),
    /// A program on `PATH`, perhaps with one subcommand.
    Command(String),
    /// A program that is named by its path.
    Program(PathBuf),
    /// A harmless builtin of the shell. It needs an entry only while no other command has one.
    ShellBuiltin(String),
    Host(String),
    /// Shell commands may reach the package registries.
    Registries,
    /// A server's tool runs without asking.
    AutoApprove(String),
}

/// One entry that could be added to a config.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProposedGrant {
    /// `None` for the built-in tools.
    pub server: Option<String>,
    pub(super) permission: Permission,
}

impl ProposedGrant {
    /// Another grant to the same server.
    pub(super) fn with_permission(&self, permission: Permission) -> Self {
        Self {
            server: self.server.clone(),
            permission,
        }
    }

    /// The key and the text of this grant's entry, in the file that takes the edits to `config`.
    pub fn config_entry(&self, config: &Config, places: &UserDirs) -> (&'static str, String) {
        let spell = |path| spell_path(path, config, places);
        match &self.permission {
            Permission::Write(path) => ("allowed_paths", spell(path)),
            Permission::Read(path) => ("read_only_paths", spell(path)),
            Permission::Command(entry) | Permission::ShellBuiltin(entry) => {
                ("allowed_shell_commands", entry.clone())
            }
            Permission::Program(path) => ("allowed_shell_commands", entry_word(&spell(path))),
            Permission::Host(entry) => ("allowed_domains", entry.clone()),
            Permission::Registries => ("allow_registries", "true".into()),
            Permission::AutoApprove(tool) => ("auto_approve", tool.clone()),
        }
    }

    /// Adds this grant to a draft of the file that takes the edits to `config`.
    pub fn add_to(
        &self,
        draft: &mut ConfigDraft,
        config: &Config,
        places: &UserDirs,
    ) -> Result<(), ConfigError> {
        let (key, entry) = self.config_entry(config, places);
        let server = self.server.as_deref();
        if self.permission == Permission::Registries {
            draft.set(server, key, &true.into())
        } else {
            draft.add_item(server, key, &entry)
        }
    }
}

/// `path` from the project's config if it can be, or else from the home folder, or else whole.
fn spell_path(path: &Path, config: &Config, places: &UserDirs) -> String {
    if let Some(base) = project_config_folder(config)
        && let Ok(inside) = path.strip_prefix(base)
    {
        if inside.as_os_str().is_empty() {
            return ".".into();
        }
        return format!("./{}", inside.display());
    }

    match path.strip_prefix(&places.home) {
        Ok(inside) => format!("~/{}", inside.display()),
        Err(_) => path.display().to_string(),
    }
}

/// The folder of the file that takes the edits, if that file is in the project and serves no other.
fn project_config_folder(config: &Config) -> Option<PathBuf> {
    let folder = match &config.editable_file {
        Some(file) => file.parent()?.canonicalize().ok()?,
        None => config.workdir.clone(),
    };
    if config.editable_file_is_shared || !folder.starts_with(&config.workdir) {
        return None;
    }
    Some(folder)
}
