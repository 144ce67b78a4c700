//! What each known MCP server needs, from `policies/servers/`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::parse_embedded;
use crate::rules::Condition;

const FILES: [&str; 9] = [
    include_str!("../../../../policies/servers/filesystem.toml"),
    include_str!("../../../../policies/servers/git.toml"),
    include_str!("../../../../policies/servers/fetch.toml"),
    include_str!("../../../../policies/servers/time.toml"),
    include_str!("../../../../policies/servers/memory.toml"),
    include_str!("../../../../policies/servers/github.toml"),
    include_str!("../../../../policies/servers/postgres.toml"),
    include_str!("../../../../policies/servers/playwright.toml"),
    include_str!("../../../../policies/servers/chrome.toml"),
];

/// The characters that start a version, a tag or a list of extras after a package's name.
const PACKAGE_NAME_ENDS: [char; 4] = ['@', '=', ':', '['];

static PROFILES: LazyLock<Vec<ServerProfile>> =
    LazyLock::new(|| FILES.iter().map(|file| parse_embedded(file)).collect());

/// Whether a known server keeps its data in a file of this name.
pub fn is_data_file_name(name: &str) -> bool {
    let mut files = PROFILES
        .iter()
        .filter_map(|profile| profile.data_file.as_ref());
    files.any(|file| file.default == name)
}

/// The profile of the server that `word` names, as a package, a program or a script's path.
pub fn server_profile(word: &str) -> Option<&'static ServerProfile> {
    PROFILES.iter().find(|profile| {
        let mut packages = profile.packages.iter();
        packages.any(|package| names_package(word, package))
    })
}

/// The profile of the server that is run as a service at `host`.
pub fn service_profile(host: &str) -> Option<&'static ServerProfile> {
    PROFILES
        .iter()
        .find(|profile| profile.service_hosts.iter().any(|known| known == host))
}

fn names_package(word: &str, package: &str) -> bool {
    for (start, _) in word.match_indices(package) {
        let before = &word[..start];
        let after = &word[start + package.len()..];

        let starts_name = before.is_empty() || before.ends_with('/');
        let ends_name = after.is_empty() || after.starts_with(PACKAGE_NAME_ENDS);
        let is_installed_script = before.ends_with("node_modules/") && after.starts_with('/');
        if (starts_name && ends_name) || is_installed_script {
            return true;
        }
    }
    false
}

/// What one known server needs, and which of its tools only read.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerProfile {
    pub name: String,
    /// The package and program names by which the server is known.
    pub packages: Vec<String>,
    /// The paths after the server's name are writable.
    pub writes_arguments: bool,
    /// If there are no such paths, the workdir is writable.
    pub defaults_to_workdir: bool,
    /// The server gets the user's git identity.
    pub uses_git: bool,
    pub hosts: Vec<String>,
    /// URL schemes in the server's arguments that grant a host, with their usual ports.
    pub url_ports: BTreeMap<String, u16>,
    /// Variables that are passed as secrets for `hosts`.
    pub secrets: Vec<String>,
    pub data_file: Option<DataFile>,
    /// Options that name a browser. The first is added if all are absent.
    pub browser_options: Vec<String>,
    /// Options that are added if they are absent.
    pub add_args: Vec<String>,
    /// The tools that only read.
    pub auto_approve: Vec<String>,
    /// For each tool that can also write, the calls that only read.
    pub reading_calls: BTreeMap<String, ReadingCall>,
    /// For each tool, the arguments that are paths to read.
    pub reads: BTreeMap<String, Vec<String>>,
    /// For each tool, the arguments that are paths to write.
    pub writes: BTreeMap<String, Vec<String>>,
    /// The hosts at which the same server is run as a service. They count only for data flow.
    pub service_hosts: Vec<String>,
    /// The arguments that together name where a tool writes, such as an owner and a repository.
    pub destination: Vec<String>,
    /// The hosts of git remotes whose paths are such destinations.
    pub git_hosts: Vec<String>,
    /// The tools that can publish without naming a destination.
    pub publishes: Vec<String>,
    /// For a server that browses the web, the argument that holds the page to visit.
    pub visits: Option<String>,
    #[serde(rename = "tests")]
    _tests: IgnoredAny,
}

/// The calls that only read, of a tool that can also write.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadingCall {
    pub when: Condition,
    /// The condition in words, which follow "is approved only".
    pub only: String,
}

/// Where a server keeps its data.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataFile {
    /// The environment variable that names the file.
    pub variable: String,
    /// The file's default name, in the server's home folder.
    pub default: String,
}
