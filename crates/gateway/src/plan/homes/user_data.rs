//! Looks in the user's real home for data that a server saved before it was jailed, and that it
//! will not find again. The findings are only reported: nothing is granted or moved.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ravenclaws_config::ServerId;
use ravenclaws_policy::paths::{Access, Grant, PathRules};
use ravenclaws_sys::files::entries_of;
use regex::Regex;

use super::ProfileDataFile;
use super::naming::program_identity;
use crate::jail::is_populated_by_us;
use crate::plan::text_file::read_small_text;
use crate::plan::{JailOwner, Planner};

/// The folders of the home in which programs keep their files.
const DATA_FOLDERS: [&str; 4] = ["", ".config", ".local/share", ".local/state"];
/// These names are too common to belong to any one server.
const GENERIC_NAMES: [&str; 14] = [
    "", "mcp", "server", "index", "main", "config", "local", "cache", "node", "npm", "bun",
    "python", "bash", "git",
];

/// Matches the name of a hidden file in a script, as in `~/.notes` or `join(homedir(), ".notes")`.
static HIDDEN_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"["'/](?:\.config/|\.local/share/|\.local/state/|\.)([\w-]+)"#)
        .expect("a fixed pattern")
});

impl Planner {
    /// A sentence for each place that seems to hold the data of one of the servers with these
    /// `names`, and that the server is not granted.
    pub fn data_left_behind(&self, names: &[String]) -> Vec<String> {
        let mut notes = Vec::new();
        for (server_id, server) in self.config.servers.with_ids() {
            if names.contains(&server.name) {
                notes.extend(notes_on_server(self, server_id));
            }
        }
        notes
    }
}

fn notes_on_server(planner: &Planner, server_id: ServerId) -> Vec<String> {
    let server = &planner.config.servers[server_id];
    if server.remote.is_some() || server.is_container() || server.is_chained() {
        return Vec::new();
    }

    let name = &server.name;
    let mut notes = Vec::new();
    // Without its variable, the server keeps its data file inside the package that `npx` installed.
    if let Some(profile) = planner.servers[server_id].profile
        && let Some(data_file) = ProfileDataFile::of(planner, server_id)
        && !server.env.contains_key(data_file.variable)
    {
        for path in files_in_npx_cache(&planner.places.home, &profile.packages, data_file.name) {
            notes.push(format!(
                "the `{name}` server has data in {}, which it will NOT see; copy that to {}",
                path.display(),
                data_file.path().display()
            ));
        }
    }
    for path in likely_data_paths(planner, server_id) {
        notes.push(format!(
            "the `{name}` server gets a home folder of its own, so it will NOT see {}; \
             if that is its data, add it to the server's allowed_paths",
            path.display()
        ));
    }
    notes
}

fn files_in_npx_cache(home: &Path, packages: &[String], file_name: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for installation in entries_of(&home.join(".npm/_npx")) {
        let modules = installation.path().join("node_modules");
        for package in packages {
            found.push(modules.join(package).join("dist").join(file_name));
        }
    }
    found.retain(|path| path.is_file());
    found
}

/// The paths in the user's home that seem to belong to a server that has no profile.
fn likely_data_paths(planner: &Planner, server_id: ServerId) -> BTreeSet<PathBuf> {
    let plan = &planner.servers[server_id];
    if plan.profile.is_some() {
        return BTreeSet::new();
    }
    let server_names = names_used_by(planner, server_id);
    let user_home = &planner.places.home;
    let server_home = planner.private_folders(JailOwner::Server(server_id)).home();
    // A secret or protected path is never suggested, whatever its name.
    let whole_home = PathRules {
        grants: vec![Grant::derived(user_home, true)],
        protected_paths: plan.policy.paths.protected_paths.clone(),
    };

    let mut found = BTreeSet::new();
    for folder in DATA_FOLDERS {
        for entry in entries_of(&user_home.join(folder)) {
            let file_name = entry.file_name().to_string_lossy().into_owned();
            let relative = Path::new(folder).join(&file_name);
            let name = normalize_name(&file_name);
            let path = entry.path();

            let server_makes_it = server_home.join(&relative).exists()
                && !is_populated_by_us(&server_home, &relative);
            let has_server_name =
                relative.to_string_lossy().starts_with('.') && server_names.contains(&name);
            if (server_makes_it || has_server_name)
                && !GENERIC_NAMES.contains(&name.as_str())
                && !plan.policy.paths.has_grant_for(&path, false)
                && whole_home
                    .check(&path, Access::new(true, path.is_dir()))
                    .is_ok()
            {
                found.insert(path);
            }
        }
    }
    found
}

/// The normalised names of a server, of its program, and of the hidden files that its scripts name.
fn names_used_by(planner: &Planner, server_id: ServerId) -> BTreeSet<String> {
    let server = &planner.config.servers[server_id];
    let mut names = vec![server.name.clone()];
    let mut scripts = Vec::new();
    scripts.extend(planner.installed_program(server_id));

    for part in program_identity(server) {
        names.extend(part.rsplit('/').next().map(String::from));
        scripts.push(server.cwd.join(part));
    }
    for script in scripts {
        names.extend(hidden_names_in(&script));
    }
    names.iter().map(|name| normalize_name(name)).collect()
}

/// Removes what varies in the spelling of a file's or a program's name. Both `.notes-mcp` and
/// `mcp_server_notes.py` become `notes`.
fn normalize_name(name: &str) -> String {
    let visible = name.trim_start_matches('.');
    let stem = visible.split('.').next().unwrap_or_default().to_lowercase();
    stem.split(['-', '_', ' '])
        .filter(|word| !["mcp", "server"].contains(word))
        .collect()
}

fn hidden_names_in(script: &Path) -> Vec<String> {
    let text = read_small_text(script);
    let is_binary = text.contains('\0');
    if is_binary {
        return Vec::new();
    }
    HIDDEN_NAME
        .captures_iter(&text)
        .map(|found| found[1].to_owned())
        .collect()
}
