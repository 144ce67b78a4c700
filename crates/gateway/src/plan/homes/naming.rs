//! Names the persistent homes of servers and hooks, and finds those that hold data.
//!
//! A home is found again only by its name, so the inputs of these digests must never change.

use std::path::{Path, PathBuf};

use ravenclaws_config::{SCRIPT_EXTENSIONS, Server, ServerDefinition, UserDirs};
use ravenclaws_protocol::{Principal, sha256_hex};
use ravenclaws_sys::files::entries_of;
use ravenclaws_sys::paths;
use serde_json::{Value, json};

use crate::catalog::sanitize_name;
use crate::jail::holds_program_data;
use crate::plan::launches::LauncherCommand;

/// The folder, within the state folder, that holds the homes.
const HOMES: &str = "homes";

// A home's name is short, since the path of a Unix socket in it can have at most 107 bytes.
const LABEL_LENGTH: usize = 16;
const OWNER_DIGEST_LENGTH: usize = 6;
const SOURCE_DIGEST_LENGTH: usize = 16;

#[derive(Clone, Copy)]
pub enum HomeRole {
    Server,
    Hook,
}

impl HomeRole {
    fn as_str(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Hook => "hook",
        }
    }
}

/// The homes of all the programs that have one name and one role, for one principal. The names of
/// their folders share a prefix.
pub struct HomeGroup {
    folder: PathBuf,
    prefix: String,
}

impl HomeGroup {
    pub fn new(places: &UserDirs, principal: &Principal, role: HomeRole, name: &str) -> Self {
        let last_part = name.rsplit('/').next().unwrap_or_default();
        let label: String = sanitize_name(last_part)
            .chars()
            .take(LABEL_LENGTH)
            .collect();
        let digest = sha256_hex(json!([principal.key(), role.as_str(), name]).to_string());

        let folder = places.state.join(HOMES);
        Self {
            folder: paths::real_path(&folder).unwrap_or(folder),
            prefix: format!("{label}-{}", &digest[..OWNER_DIGEST_LENGTH]),
        }
    }

    /// The home of the entry that `definition` defines. `identity` tells apart several entries
    /// from one file.
    pub fn home_defined_by(&self, definition: &ServerDefinition, identity: &[String]) -> PathBuf {
        let file = definition.file.to_string_lossy();
        let project = definition.project.as_deref().map(Path::to_string_lossy);
        self.home_for(&json!(["file", file, project, identity]))
    }

    /// The home of an entry that no file defines.
    pub fn home_in_workdir(&self, workdir: &Path, identity: &[String]) -> PathBuf {
        self.home_for(&json!(["workdir", workdir.to_string_lossy(), identity]))
    }

    fn home_for(&self, source: &Value) -> PathBuf {
        let digest = sha256_hex(source.to_string());
        let name = format!("{}{}", self.prefix, &digest[..SOURCE_DIGEST_LENGTH]);
        self.folder.join(name)
    }

    /// The homes that hold data. The one that changed most recently comes last.
    pub fn homes_with_data(&self) -> Vec<PathBuf> {
        let mut homes = Vec::new();
        for entry in entries_of(&self.folder) {
            let name = entry.file_name();
            let home = entry.path();
            if name.to_string_lossy().starts_with(&self.prefix) && holds_program_data(&home) {
                homes.push(home);
            }
        }
        homes.sort_by_cached_key(|home| home.metadata().ok()?.modified().ok());
        homes
    }
}

/// The parts of an entry that say which program it runs: its package with no version, or else its
/// command and scripts.
pub fn program_identity(entry: &Server) -> Vec<String> {
    if let Ok(Some(launcher)) = LauncherCommand::parse(entry) {
        return vec![launcher.package_name().to_owned()];
    }
    let mut identity = vec![entry.command.clone()];
    identity.extend(entry.args.iter().filter(|arg| is_script(arg)).cloned());
    identity
}

fn is_script(arg: &str) -> bool {
    let extension = Path::new(arg).extension().unwrap_or_default();
    extension == "sh"
        || extension == "jar"
        || SCRIPT_EXTENSIONS.iter().any(|known| extension == *known)
}

/// The home of the server that `config` defines under `name`, if the server has saved anything
/// there for the local user.
pub fn home_with_data(places: &UserDirs, config: &Path, name: &str) -> Option<PathBuf> {
    let definition = ServerDefinition::in_file(config)?;
    let group = HomeGroup::new(places, Principal::local(), HomeRole::Server, name);
    let home = group.home_defined_by(&definition, &[]);
    holds_program_data(&home).then_some(home)
}
