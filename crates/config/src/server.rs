//! One upstream server, as the config describes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ravenclaws_policy::hosts::HostPattern;
use ravenclaws_policy::paths::Grant;
use ravenclaws_policy::profiles::{ServerProfile, server_profile};
use ravenclaws_protocol::sha256_hex;
use ravenclaws_sys::paths;
use serde::{Serialize, Serializer};

use super::layers::{Layers, Standing};
use super::{Opening, Places, Remote, file, toolchains};

/// Programs that start the server which a later word names.
const STARTERS: [&str; 9] = [
    "npx", "uvx", "bunx", "node", "bun", "python", "python3", "uv", "run",
];

pub const SCRIPT_ENDINGS: [&str; 6] = ["js", "mjs", "cjs", "ts", "py", "rb"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Server {
    pub name: String,
    /// Empty for a server that is reached by `remote`.
    pub command: String,
    pub args: Vec<String>,
    #[serde(serialize_with = "names_only")]
    pub env: BTreeMap<String, String>,
    pub remote: Option<Remote>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_principal: Option<bool>,
    pub handshake: Option<Opening>,
    pub cwd: PathBuf,
    /// A folder that is searched for the command before `PATH`.
    pub toolchain: Option<PathBuf>,
    /// Why it is not started, if it is not.
    pub disabled: Option<String>,
    /// The same, where the user did not ask for that.
    #[serde(skip)]
    pub lack: Option<String>,
    /// The uppermost file in our own format that has an entry for it.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// Whether it comes from the command line.
    #[serde(skip)]
    pub is_given: bool,
    /// Where its command line is written. It is `None` if that is not in a file that lasts.
    #[serde(skip)]
    pub definition: Option<Definition>,
    pub timeout_secs: Option<u32>,
    pub prefix: String,
    /// `wrap` renames nothing.
    pub keeps_names: bool,
    pub tools: Vec<String>,
    pub auto_approve: Vec<String>,
    pub allow_sampling: bool,
    /// Whether its changes are taken without asking.
    pub is_unpinned: bool,
    /// Whether a call's arguments pass whatever the tool's schema says.
    pub is_unvalidated: bool,
    #[serde(skip)]
    pub components: super::components::Components,
    pub grants: Vec<Grant>,
    pub hosts: Vec<HostPattern>,
    pub listen_ports: Vec<u16>,
    pub sockets: Vec<PathBuf>,
    /// By the variable in which the server expects each.
    pub secrets: BTreeMap<String, Secret>,
}

/// The place in which a server's command line is written.
#[derive(Clone, Debug)]
pub struct Definition {
    /// Links are followed in its folder but not in its name, so projects that link to one file stay apart.
    pub file: PathBuf,
    /// Whose section it is in, in a client's file that keeps servers for each project.
    pub project: Option<PathBuf>,
}

impl Definition {
    /// It is `None` for a pipe or a descriptor, whose name says nothing about what it holds.
    pub fn in_file(path: &Path) -> Option<Self> {
        let folder = paths::real(path.parent()?).ok()?;
        let is_descriptor = folder.starts_with("/proc") || folder == Path::new("/dev");
        if is_descriptor || (path.exists() && !path.is_file()) {
            return None;
        }
        Some(Self {
            file: folder.join(path.file_name()?),
            project: None,
        })
    }
}

#[derive(Clone, Serialize)]
pub struct Secret {
    #[serde(skip)]
    pub value: String,
    pub hosts: Vec<HostPattern>,
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.hosts.fmt(f)
    }
}

pub(super) fn names_only<S: Serializer>(
    env: &BTreeMap<String, String>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(env.keys())
}

impl Server {
    /// What one server lacks must not stop the others.
    pub(super) fn lacks(&mut self, why: String) {
        if self.disabled.is_none() {
            (self.disabled, self.lack) = (Some(why.clone()), Some(why));
        }
    }

    /// Unless its entry says otherwise, one that a person could log in to is, so that no login serves another.
    pub fn is_per_principal(&self) -> bool {
        self.per_principal
            .unwrap_or(self.remote.as_ref().is_some_and(Remote::may_log_in))
    }

    /// Its profile, and which of its words (0 is the command) names that.
    pub fn profile(&self) -> Option<(usize, &'static ServerProfile)> {
        let words = std::iter::once(&self.command).chain(&self.args);
        words
            .enumerate()
            .find_map(|(index, word)| Some((index, server_profile(word)?)))
    }

    /// The folders in which its command is looked for.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let own = self.env.get("PATH").map(|path| {
            std::env::split_paths(path)
                .filter(|folder| folder.is_absolute())
                .collect()
        });
        self.toolchain
            .iter()
            .cloned()
            .chain(own.unwrap_or_else(toolchains::search_path))
            .collect()
    }

    pub fn program(&self) -> Option<PathBuf> {
        if self.remote.is_some() {
            return None;
        }
        if self.command.contains('/') {
            return Some(self.cwd.join(&self.command)).filter(|path| paths::is_executable(path));
        }
        let ourselves = || {
            std::env::current_exe()
                .ok()
                .filter(|_| self.command == "ravenclaws")
        };
        paths::find_program(&self.command, &self.search_path()).or_else(ourselves)
    }

    pub fn is_container(&self) -> bool {
        matches!(self.command.rsplit('/').next(), Some("docker" | "podman"))
    }

    /// What tells it from another server of the same name. It may hold a token, so only digests of it are kept.
    pub fn identity(&self) -> String {
        let url = self.remote.as_ref().map(|remote| remote.url.as_str());
        // By its spelling alone, or a tool could have a server pinned anew by making a file.
        let is_script = |word: &String| {
            Path::new(word)
                .extension()
                .is_some_and(|it| SCRIPT_ENDINGS.iter().any(|known| it == *known))
        };
        let mut files = self
            .args
            .iter()
            .filter(|word| is_script(word))
            .chain(self.command.contains('/').then_some(&self.command));
        let folder = files
            .any(|word| !word.starts_with('/'))
            .then(|| self.cwd.to_string_lossy());
        serde_json::json!([self.name, self.command, self.args, url, folder]).to_string()
    }

    /// Whether it is this same binary, which guards itself.
    pub fn is_chained(&self) -> bool {
        self.program()
            .is_some_and(|program| paths::same_file(&program, Path::new("/proc/self/exe")))
    }

    /// Adds the config files that this server reads if it is chained, with all that they extend or chain.
    pub(super) fn chained_files(&self, places: &Places, found: &mut BTreeMap<PathBuf, String>) {
        let mut words = self
            .args
            .iter()
            .take_while(|word| *word != "--")
            .filter(|_| self.is_chained());
        while let Some(word) = words.next() {
            let named = match word.as_str() {
                "-c" | "--config" => words.next().map(String::as_str),
                _ => word.strip_prefix("--config=").or_else(|| {
                    word.strip_prefix("-c")
                        .map(|rest| rest.trim_start_matches('='))
                }),
            };
            let Some(path) = named
                .map(|path| paths::tidy(&self.cwd.join(path)))
                .filter(|path| !found.contains_key(path))
            else {
                continue;
            };
            // A file that is missing or broken stops the inner instance, and must still not be written by a tool.
            found.insert(path.clone(), String::new());
            let layers = Layers::load(&[path], &[], &[], places)
                .map(|loaded| loaded.layers)
                .unwrap_or_default();
            for layer in layers
                .iter()
                .filter(|layer| layer.standing == Standing::Trusted)
            {
                found.extend(layer.path.iter().map(|path| {
                    (
                        paths::tidy(path),
                        sha256_hex(serde_json::json!(layer.file).to_string()),
                    )
                }));
                let base = layer.base.as_deref().unwrap_or(&self.cwd);
                layer.file.mcp.servers.iter().for_each(|entry| {
                    Self::as_written(entry, base, places).chained_files(places, found)
                });
            }
        }
    }

    /// The command of an entry, without reading any variable.
    pub(super) fn as_written(entry: &file::Server, base: &Path, places: &Places) -> Self {
        let at_home = |word: &String| {
            if word.starts_with("~/") {
                places.absolute(word, base).display().to_string()
            } else {
                word.clone()
            }
        };
        Self {
            command: entry.command.iter().map(at_home).collect(),
            args: entry.args.iter().flatten().map(at_home).collect(),
            cwd: entry
                .cwd
                .as_ref()
                .map_or(base.into(), |cwd| places.absolute(cwd, base)),
            ..Self::default()
        }
    }
}

/// Names a server for its package or program: `@scope/server-git@1.2` and `mcp-server-git` are both `git`.
pub(super) fn name_for(words: &[String]) -> String {
    let file_name = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let word = words
        .iter()
        .find(|word| !word.starts_with('-') && !STARTERS.contains(&file_name(word).as_str()))
        .unwrap_or(&words[0]);
    let package = word
        .rsplit_once("node_modules/")
        .map_or(&word[..], |(_, inside)| inside);
    let mut parts: Vec<&str> = package.split('/').collect();
    if package.len() < word.len() {
        parts.truncate(if package.starts_with(['@', '.']) {
            2
        } else {
            1
        });
    }
    let stems = parts.iter().rev().map(|part| {
        let stem = part
            .trim_start_matches('@')
            .split(['@', '=', '.'])
            .next()
            .unwrap_or_default();
        let stem = ["mcp-server-", "mcp_server_", "server-", "mcp-"]
            .iter()
            .find_map(|start| stem.strip_prefix(start))
            .unwrap_or(stem);
        ["-mcp-server", "-mcp"]
            .iter()
            .find_map(|end| stem.strip_suffix(end))
            .unwrap_or(stem)
    });
    stems
        .into_iter()
        .find(|stem| !["", "mcp", "index", "main", "dist"].contains(stem))
        .unwrap_or("server")
        .into()
}
