//! Finds the files and variables from which OpenCode takes its settings, in OpenCode's order.

use std::env;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use ravenclaws_config::foreign::ConfigSyntax;
use ravenclaws_config::{ConfigError, UserDirs, read_text};
use serde_json::{Value, json};

use crate::setup::client_files::ClientFiles;

const FILE_NAMES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
/// OpenCode reads this file only in the user's folder, and before the others.
const USER_ONLY_FILE_NAME: &str = "config.json";
const AGENT_FOLDERS: [&str; 4] = ["agent", "agents", "mode", "modes"];
const MANAGED_FOLDER: &str = "/etc/opencode";
/// The variable that holds a whole config.
const CONTENT_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
/// The variable that holds the value of `permission`.
const PERMISSION_VARIABLE: &str = "OPENCODE_PERMISSION";

/// A file or a variable, and the settings in it.
pub(super) struct SettingsSource {
    pub name: String,
    pub settings: Value,
}

/// All that OpenCode reads, weakest first.
#[derive(Default)]
pub(super) struct SettingsSources {
    pub readable: Vec<SettingsSource>,
    /// The names of the sources that cannot be read or parsed.
    pub unreadable: Vec<String>,
}

impl SettingsSources {
    /// Reads what OpenCode would find after the install, if it were started in `folder`.
    pub fn read(
        files: &ClientFiles,
        servers_file: &Path,
        folder: &Path,
        places: &UserDirs,
    ) -> Self {
        let user_folder = user_folder(places);
        let project_folders = folders_up_to_repository(folder);
        let config_folders = config_folders(&project_folders, places);
        let mut sources = Self::default();

        for path in config_files(
            servers_file,
            &user_folder,
            &project_folders,
            &config_folders,
        ) {
            sources.add(path.display().to_string(), files.settings_in(&path));
        }

        for folder in config_folders.iter().chain([&user_folder]) {
            for path in agent_files(folder) {
                sources.add(path.display().to_string(), read_agent_file(&path));
            }
        }

        if let Some(text) = non_empty_variable(CONTENT_VARIABLE) {
            let settings = ConfigSyntax::Json.parse(&text, CONTENT_VARIABLE);
            sources.add(CONTENT_VARIABLE.into(), settings);
        }

        for name in FILE_NAMES {
            let path = Path::new(MANAGED_FOLDER).join(name);
            sources.add(path.display().to_string(), files.settings_in(&path));
        }

        if let Some(text) = non_empty_variable(PERMISSION_VARIABLE) {
            let rules = ConfigSyntax::Json.parse(&text, PERMISSION_VARIABLE);
            let settings = rules.map(|rules| json!({"permission": rules}));
            sources.add(PERMISSION_VARIABLE.into(), settings);
        }
        sources
    }

    fn add(&mut self, name: String, settings: Result<Value, ConfigError>) {
        match settings {
            Ok(settings) => self.readable.push(SettingsSource { name, settings }),
            Err(_) => self.unreadable.push(name),
        }
    }
}

/// The files that OpenCode reads in the folder of `file`, in its order and including `file`. If
/// OpenCode would not find a file of that name there, the result is `file` alone.
pub(in crate::setup) fn files_beside(file: &Path, places: &UserDirs) -> Vec<PathBuf> {
    let mut files = Vec::new();
    if file.parent() == Some(&user_folder(places)) {
        files.push(file.with_file_name(USER_ONLY_FILE_NAME));
    }
    files.extend(FILE_NAMES.map(|name| file.with_file_name(name)));

    if !files.iter().any(|known| known == file) {
        return vec![file.into()];
    }
    files.retain(|other| other == file || other.is_file());
    files
}

/// OpenCode's folder for the user's settings, which lies beside ours.
fn user_folder(places: &UserDirs) -> PathBuf {
    let config_home = places.user_config.parent().and_then(Path::parent);
    config_home.unwrap_or(&places.home).join("opencode")
}

/// `folder` and those above it, nearest first. OpenCode looks as far as the top of the repository.
fn folders_up_to_repository(folder: &Path) -> Vec<&Path> {
    let top = folder
        .ancestors()
        .find(|ancestor| ancestor.join(".git").exists())
        .unwrap_or(Path::new("/"));
    folder
        .ancestors()
        .take_while(|ancestor| ancestor.starts_with(top))
        .collect()
}

/// The folders, besides the user's, that may hold both configs and agents.
fn config_folders(project_folders: &[&Path], places: &UserDirs) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = project_folders
        .iter()
        .map(|folder| folder.join(".opencode"))
        .collect();
    folders.push(places.home.join(".opencode"));
    if let Some(folder) = non_empty_variable("OPENCODE_CONFIG_DIR") {
        folders.push(folder.into());
    }
    folders
}

/// The JSON configs other than the managed ones, weakest first. They need not exist.
fn config_files(
    servers_file: &Path,
    user_folder: &Path,
    project_folders: &[&Path],
    config_folders: &[PathBuf],
) -> Vec<PathBuf> {
    let mut files = vec![user_folder.join(USER_ONLY_FILE_NAME)];
    files.extend(FILE_NAMES.map(|name| user_folder.join(name)));

    let custom_file_position = files.len();
    if let Some(path) = non_empty_variable("OPENCODE_CONFIG") {
        files.push(path.into());
    }

    for folder in project_folders.iter().rev() {
        files.extend(FILE_NAMES.map(|name| folder.join(name)));
    }
    for folder in config_folders {
        files.extend(FILE_NAMES.map(|name| folder.join(name)));
    }

    // A file that OpenCode would not find is taken to be one that `OPENCODE_CONFIG` will name.
    if !files.iter().any(|known| known == servers_file) {
        files.insert(custom_file_position, servers_file.into());
    }
    files
}

/// The Markdown files that define agents, at any depth in the agent folders of `folder`.
fn agent_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for name in AGENT_FOLDERS {
        let walk = WalkBuilder::new(folder.join(name))
            .standard_filters(false)
            .build();
        for entry in walk.flatten() {
            files.push(entry.into_path());
        }
    }
    files.retain(|file| file.extension().is_some_and(|ending| ending == "md") && file.is_file());
    files
}

/// The settings that an agent's front matter amounts to. They are null if it cannot hold any rules.
fn read_agent_file(path: &Path) -> Result<Value, ConfigError> {
    let (_, text) = read_text(path)?;
    let Some(front_matter) = front_matter(&text) else {
        return Ok(Value::Null);
    };
    if !front_matter.contains("permission") && !front_matter.contains("tools") {
        return Ok(Value::Null);
    }

    let agent: Value =
        serde_saphyr::from_str(front_matter).map_err(|error| ConfigError(error.to_string()))?;
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    Ok(json!({"agent": {name: agent}}))
}

fn front_matter(markdown: &str) -> Option<&str> {
    let (front_matter, _body) = markdown.strip_prefix("---")?.split_once("\n---")?;
    Some(front_matter)
}

fn non_empty_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
