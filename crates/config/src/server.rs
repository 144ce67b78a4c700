//! One upstream server, with all of its entries merged and checked.
//!
//! The serialised form goes into the audit log, so it has the names of variables and never their
//! values.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, iter};

use ravenclaws_policy::hosts::HostPattern;
use ravenclaws_policy::paths::Grant;
use ravenclaws_policy::profiles::{ServerProfile, server_profile};
use ravenclaws_policy::requests::RequestRule;
use ravenclaws_sys::paths;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::components::Components;
use crate::file::ServerEntry;
use crate::{HandshakeMethod, RemoteEndpoint, Secret, UserDirs, toolchains};

/// The file extensions by which an argument is taken for a server's script.
pub const SCRIPT_EXTENSIONS: [&str; 6] = ["js", "mjs", "cjs", "ts", "py", "rb"];

/// How an upstream server is started or reached, and what it is granted.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Server {
    pub name: String,
    /// Empty for a server that is reached by `remote`.
    pub command: String,
    pub args: Vec<String>,
    #[serde(serialize_with = "serialize_keys_only")]
    pub env: BTreeMap<String, String>,
    pub remote: Option<RemoteEndpoint>,
    /// What the entry says. [`Self::is_per_principal`] adds the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_principal: Option<bool>,
    pub handshake: Option<HandshakeMethod>,
    pub cwd: PathBuf,
    /// A folder that is searched for the command before `PATH`.
    pub toolchain: Option<PathBuf>,
    /// Why the server is not started, if it is not.
    pub disabled: Option<String>,
    /// Why the server cannot be started although the user wants it, such as an unset variable.
    #[serde(skip)]
    pub unavailable: Option<String>,
    /// The uppermost file in our own format that has an entry for the server.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// Whether the server comes from `wrap` or `--mcp-client`.
    #[serde(skip)]
    pub is_from_command_line: bool,
    /// Where the server's command line is written, if that is in a file that lasts.
    #[serde(skip)]
    pub definition: Option<ServerDefinition>,
    pub timeout_secs: Option<u32>,
    /// What the names of the server's tools start with.
    pub prefix: String,
    /// Whether nothing is renamed, as under `wrap`.
    pub keeps_names: bool,
    /// The tools that are exposed. Empty means all.
    pub tools: Vec<String>,
    /// The tools that run without asking.
    pub auto_approve: Vec<String>,
    pub allow_sampling: bool,
    /// Whether changes to what the server offers are accepted without asking.
    pub is_unpinned: bool,
    /// Whether a call's arguments are passed on even if they do not fit the tool's schema.
    pub is_unvalidated: bool,
    #[serde(skip)]
    pub components: Components,
    pub grants: Vec<Grant>,
    pub hosts: Vec<HostPattern>,
    pub listen_ports: Vec<u16>,
    pub sockets: Vec<PathBuf>,
    /// Keyed by the variable in which the server expects each secret.
    pub secrets: BTreeMap<String, Secret>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestRule>,
    /// Whether the server's container may get the real values of secrets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_real_secrets: bool,
    /// Whether the server's container may have a network, which nothing filters.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_unfiltered_network: bool,
}

/// The place in which a server's command line is written.
#[derive(Clone, Debug)]
pub struct ServerDefinition {
    /// Links are followed in the folder but not in the file's name, so that projects which link to
    /// one file stay apart.
    pub file: PathBuf,
    /// The project whose section holds the server, in a client's file that has such sections.
    pub project: Option<PathBuf>,
}

impl ServerDefinition {
    /// Returns `None` for a pipe or a descriptor, whose name says nothing about what it holds.
    pub fn in_file(path: &Path) -> Option<Self> {
        let folder = paths::real_path(path.parent()?).ok()?;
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

/// Serialises a map as the list of its keys, because its values may be credentials.
pub(crate) fn serialize_keys_only<S: Serializer>(
    map: &BTreeMap<String, String>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(map.keys())
}

impl Server {
    /// Takes only the command line and the folder of `entry`, and reads no variable.
    pub(crate) fn unexpanded(entry: &ServerEntry, base: &Path, places: &UserDirs) -> Self {
        let expand_home = |word: &String| {
            if word.starts_with("~/") {
                places.absolute(word, base).display().to_string()
            } else {
                word.clone()
            }
        };
        let cwd = match &entry.cwd {
            Some(cwd) => places.absolute(cwd, base),
            None => base.into(),
        };
        Self {
            command: entry.command.as_ref().map(expand_home).unwrap_or_default(),
            args: entry.args.iter().flatten().map(expand_home).collect(),
            cwd,
            ..Self::default()
        }
    }

    /// Disables the server, unless it is disabled already.
    ///
    /// This is used in place of an error, because what one server lacks must not stop the others.
    pub(crate) fn mark_unavailable(&mut self, reason: String) {
        if self.disabled.is_none() {
            self.disabled = Some(reason.clone());
            self.unavailable = Some(reason);
        }
    }

    /// Whether each principal gets a process or a connection of its own.
    ///
    /// That is the default for a server that a person could log in to, so that one person's login
    /// never serves another.
    pub fn is_per_principal(&self) -> bool {
        let may_log_in = self.remote.as_ref().is_some_and(RemoteEndpoint::may_log_in);
        self.per_principal.unwrap_or(may_log_in)
    }

    /// The server's built-in profile, with the index of the word that names it. The command is
    /// word 0.
    pub fn profile(&self) -> Option<(usize, &'static ServerProfile)> {
        let words = iter::once(&self.command).chain(&self.args);
        for (index, word) in words.enumerate() {
            if let Some(profile) = server_profile(word) {
                return Some((index, profile));
            }
        }
        None
    }

    /// The folders in which the server's command is looked for.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        if let Some(toolchain) = &self.toolchain {
            folders.push(toolchain.clone());
        }
        match self.env.get("PATH") {
            Some(path) => {
                folders.extend(env::split_paths(path).filter(|folder| folder.is_absolute()))
            }
            None => folders.extend(toolchains::search_path()),
        }
        folders
    }

    /// The executable that the command names, if the server is local and the file exists.
    pub fn program(&self) -> Option<PathBuf> {
        if self.remote.is_some() {
            return None;
        }
        if self.command.contains('/') {
            let path = self.cwd.join(&self.command);
            return paths::is_executable(&path).then_some(path);
        }

        let program = paths::find_program(&self.command, &self.search_path());
        if program.is_none() && self.command == "ravenclaws" {
            return env::current_exe().ok();
        }
        program
    }

    /// Whether the command is Docker or Podman.
    pub fn is_container(&self) -> bool {
        matches!(self.command.rsplit('/').next(), Some("docker" | "podman"))
    }

    /// Text that tells this server from another of the same name.
    ///
    /// The text may hold a token, so only digests of it may be stored.
    pub fn identity(&self) -> String {
        let url = self.remote.as_ref().map(|remote| remote.url.as_str());
        let folder = self
            .runs_relative_file()
            .then(|| self.cwd.to_string_lossy());
        json!([self.name, self.command, self.args, url, folder]).to_string()
    }

    /// Whether the command or a script has a relative path, so that the folder decides what runs.
    ///
    /// Only the spelling counts. Otherwise a tool could have a server pinned anew by making a file.
    fn runs_relative_file(&self) -> bool {
        let has_relative_script = self
            .args
            .iter()
            .any(|arg| is_script(arg) && !arg.starts_with('/'));
        has_relative_script || (self.command.contains('/') && !self.command.starts_with('/'))
    }

    /// Whether the server is another instance of this binary, which guards itself.
    pub fn is_chained(&self) -> bool {
        self.program()
            .is_some_and(|program| paths::same_file(&program, Path::new("/proc/self/exe")))
    }
}

fn is_script(word: &str) -> bool {
    let Some(extension) = Path::new(word).extension() else {
        return false;
    };
    SCRIPT_EXTENSIONS.iter().any(|known| extension == *known)
}
