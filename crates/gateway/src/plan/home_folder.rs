//! Names the folders that are servers' and hooks' lasting homes, and finds those that hold data.

use std::path::{Path, PathBuf};

use ravenclaws_config::{Definition, Places};
use ravenclaws_protocol::{Principal, sha256_hex};
use ravenclaws_sys::paths;
use serde_json::{Value, json};

use crate::catalog::plain;
use crate::jail::has_own_files;

/// The folder of the state that holds the homes of servers and hooks.
const HOMES: &str = "homes";
/// A home's name is short, since the path of a Unix socket in it has 107 bytes at most.
const LABEL_LENGTH: usize = 16;
const OWNER_DIGEST_LENGTH: usize = 6;
const SOURCE_DIGEST_LENGTH: usize = 16;

pub(super) const SERVER_ROLE: &str = "server";
pub(super) const HOOK_ROLE: &str = "hook";

/// The homes of all the programs that have one name and role, for one principal. Their folders' names start alike.
pub(super) struct Namesakes {
    folder: PathBuf,
    prefix: String,
}

impl Namesakes {
    pub(super) fn new(places: &Places, principal: &Principal, role: &str, name: &str) -> Self {
        let last_part = name.rsplit('/').next().unwrap_or_default();
        let label: String = plain(last_part).chars().take(LABEL_LENGTH).collect();
        let digest = sha256_hex(json!([principal.key(), role, name]).to_string());
        let folder = places.state.join(HOMES);
        Self {
            folder: paths::real(&folder).unwrap_or(folder),
            prefix: format!("{label}-{}", &digest[..OWNER_DIGEST_LENGTH]),
        }
    }

    /// The home of the one that `definition` defines. The words of its `program` tell apart several from one file.
    pub(super) fn defined_by(&self, definition: &Definition, program: &[String]) -> PathBuf {
        let project = definition
            .project
            .as_ref()
            .map(|folder| folder.to_string_lossy());
        self.home(&json!([
            "file",
            definition.file.to_string_lossy(),
            project,
            program
        ]))
    }

    /// The home of one that no file defines.
    pub(super) fn given_in(&self, workdir: &Path, program: &[String]) -> PathBuf {
        self.home(&json!(["workdir", workdir.to_string_lossy(), program]))
    }

    fn home(&self, source: &Value) -> PathBuf {
        let digest = sha256_hex(source.to_string());
        self.folder.join(format!(
            "{}{}",
            self.prefix,
            &digest[..SOURCE_DIGEST_LENGTH]
        ))
    }

    /// Those that hold data, with the one that changed last at the end.
    pub(super) fn with_data(&self) -> Vec<PathBuf> {
        let mut homes = Vec::new();
        for entry in self.folder.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            if entry
                .file_name()
                .to_string_lossy()
                .starts_with(&self.prefix)
                && has_own_files(&path)
            {
                homes.push(path);
            }
        }
        homes.sort_by_cached_key(|home| home.metadata().and_then(|about| about.modified()).ok());
        homes
    }
}

/// The home of the server that `config` defines under `name`, if it has saved anything there for the local user.
pub fn home_with_data(places: &Places, config: &Path, name: &str) -> Option<PathBuf> {
    let definition = Definition::in_file(config)?;
    let home =
        Namesakes::new(places, Principal::local(), SERVER_ROLE, name).defined_by(&definition, &[]);
    has_own_files(&home).then_some(home)
}
