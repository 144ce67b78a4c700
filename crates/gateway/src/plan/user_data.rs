//! Looks in the user's real home folder for what a server saved there before it was jailed, and so will not find again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ravenclaws_config::Server;
use ravenclaws_policy::paths::{Access, Grant, PathRules};
use regex::Regex;

use super::gitconfig::small_text;
use super::home::program_words;
use super::{Planner, Tenant};
use crate::jail::is_furnished;

/// The folders of the home in which programs keep their own files.
const DATA_FOLDERS: [&str; 4] = ["", ".config", ".local/share", ".local/state"];
/// These names are those of no one server.
const COMMON_WORDS: [&str; 14] = [
    "", "mcp", "server", "index", "main", "config", "local", "cache", "node", "npm", "bun",
    "python", "bash", "git",
];

/// A file's or a program's name without what varies in its spelling: `.notes-mcp` and `mcp_server_notes.py` are `notes`.
fn essence(name: &str) -> String {
    let stem = name
        .trim_start_matches('.')
        .split('.')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    stem.split(['-', '_', ' '])
        .filter(|word| !["mcp", "server"].contains(word))
        .collect()
}

/// The names that start with a dot in a script, as in `~/.notes` or `join(homedir(), ".notes")`.
fn dot_names_in(script: &Path) -> Vec<String> {
    static DOT_NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"["'/](?:\.config/|\.local/share/|\.local/state/|\.)([\w-]+)"#)
            .expect("a fixed pattern")
    });
    let text = small_text(script);
    if text.contains('\0') {
        return Vec::new();
    }
    DOT_NAME
        .captures_iter(&text)
        .map(|found| found[1].to_owned())
        .collect()
}

impl Planner {
    /// A sentence for each place that seems to hold the data of one of these servers, and that it is not granted.
    pub fn data_left_behind(&self, names: &[String]) -> Vec<String> {
        let named = self
            .config
            .servers
            .iter()
            .enumerate()
            .filter(|(_, server)| names.contains(&server.name));
        named
            .flat_map(|(index, _)| self.data_left_behind_by(index))
            .collect()
    }

    fn data_left_behind_by(&self, index: usize) -> Vec<String> {
        let server = &self.config.servers[index];
        if server.remote.is_some() || server.is_container() || server.is_chained() {
            return Vec::new();
        }
        let name = &server.name;
        let mut notes = Vec::new();
        for path in self.default_data_files(index) {
            let copy = self.data_file(
                index,
                &path.file_name().unwrap_or_default().to_string_lossy(),
            );
            notes.push(format!(
                "the `{name}` server has data in {}, which it will NOT see; copy that to {}",
                path.display(),
                copy.display()
            ));
        }
        for path in self.folders_named_like(index) {
            notes.push(format!(
                "the `{name}` server gets a home folder of its own, so it will NOT see {}; \
                 if that is its data, add it to the server's allowed_paths",
                path.display()
            ));
        }
        notes
    }

    /// Without its variable, a profile's server keeps its data file inside the package that `npx` installed.
    fn default_data_files(&self, index: usize) -> Vec<PathBuf> {
        let Some(profile) = self.servers[index].profile else {
            return Vec::new();
        };
        let Some(file) = &profile.data_file else {
            return Vec::new();
        };
        if self.config.servers[index].env.contains_key(&file.variable) {
            return Vec::new();
        }
        let mut found = Vec::new();
        for installation in self
            .places
            .home
            .join(".npm/_npx")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
        {
            for package in &profile.packages {
                found.push(
                    installation
                        .path()
                        .join("node_modules")
                        .join(package)
                        .join("dist")
                        .join(&file.default),
                );
            }
        }
        found.retain(|path| path.is_file());
        found
    }

    fn folders_named_like(&self, index: usize) -> BTreeSet<PathBuf> {
        let plan = &self.servers[index];
        if plan.profile.is_some() {
            return BTreeSet::new();
        }
        let names = self.names_of(index, &self.config.servers[index]);
        let home = &self.places.home;
        let own_home = self.private(Tenant::Server(index)).home();
        // What is secret or protected there is not for a server, whatever its name.
        let guards = PathRules {
            grants: vec![Grant::derived(home, true)],
            fences: plan.policy.paths.fences.clone(),
        };
        let mut found = BTreeSet::new();
        for folder in DATA_FOLDERS {
            for entry in home.join(folder).read_dir().into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                let inside = Path::new(folder).join(&name);
                let is_made_by_it =
                    own_home.join(&inside).exists() && !is_furnished(&own_home, &inside);
                let is_named_like_it =
                    inside.to_string_lossy().starts_with('.') && names.contains(&essence(&name));
                let path = entry.path();
                if (is_made_by_it || is_named_like_it)
                    && !COMMON_WORDS.contains(&essence(&name).as_str())
                    && !plan.policy.paths.reaches(&path, false)
                    && guards.check(&path, Access::of(true, path.is_dir())).is_ok()
                {
                    found.insert(path);
                }
            }
        }
        found
    }

    /// What the server is called, and what its script calls its files.
    fn names_of(&self, index: usize, server: &Server) -> BTreeSet<String> {
        let mut names = vec![server.name.clone()];
        let mut scripts: Vec<PathBuf> = self.installed_program(index).into_iter().collect();
        for word in program_words(server) {
            names.extend(word.rsplit('/').next().map(String::from));
            scripts.push(server.cwd.join(word));
        }
        for script in scripts {
            names.extend(dot_names_in(&script));
        }
        names.iter().map(|name| essence(name)).collect()
    }
}
