//! Files and flags become one checked [`Config`]. Nothing is guessed: a key or value that is not
//! understood is an error that shows where it is.

mod agent_yaml;
pub mod audit;
mod builder;
pub mod components;
mod env_file;
mod environment;
mod file;
pub mod fleet;
mod flow;
pub mod foreign;
pub mod hooks;
pub mod http;
mod layers;
pub mod llm;
mod own;
mod places;
mod remote;
mod rules;
pub mod saving;
#[cfg(test)]
mod schema;
mod security;
mod server;
mod servers;
mod tasks;
pub mod toolchains;
mod variables;

use std::path::{Path, PathBuf};

pub use agent_yaml::About;
use builder::Builder;
pub use environment::inherited;
pub use file::{Engine, OAuth, Opening, Test, Transport, read_text};
use layers::Layers;
pub use layers::{FILE_NAME, PRESETS};
pub use places::Places;
use ravenclaws_policy::commands::CommandRules;
use ravenclaws_policy::flow::FlowRules;
use ravenclaws_policy::hosts::HostPattern;
use ravenclaws_policy::paths::Grant;
use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_policy::rules::Rule;
use ravenclaws_protocol::{Limits, sha256_hex};
pub use remote::Remote;
use serde::Serialize;
pub use server::{Definition, SCRIPT_ENDINGS, Server};
pub use tasks::Task;
use url::Url;
pub use variables::ESCAPED_OPENING;

pub const SCHEMA: &str = include_str!("../../../policies/config.schema.json");

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Listing {
    /// Only the tools that the policy could allow
    #[default]
    Curated,
    /// Every tool, with the policy unchanged
    Full,
    /// `search`, `read` and `run`, whose JavaScript calls the curated tools
    Code,
}

/// What the command line asks for.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub configs: Vec<PathBuf>,
    pub workdir: Option<PathBuf>,
    pub allow_write: bool,
    pub allow_sampling: bool,
    pub require_approval: bool,
    pub no_pins: bool,
    pub listing: Listing,
    pub excluded_tools: Vec<String>,
    /// `--mcp`; empty for `--no-mcp`.
    pub only_servers: Option<Vec<String>>,
    pub mcp_clients: Vec<String>,
    pub wrapped: Option<Vec<String>>,
    /// The client's first root, which replaces a workdir that nobody chose.
    pub root: Option<PathBuf>,
    /// What the flags say of the model, if this run has an agent.
    pub agent: Option<llm::Section>,
    pub task: Option<String>,
    pub public_url: Option<String>,
    /// A config is only being tried, so its notices do not concern the user.
    pub is_trial: bool,
    /// Texts that are read in place of these files.
    pub drafts: Vec<(PathBuf, String)>,
}

impl Options {
    pub fn given_workdir(&self, places: &Places) -> Option<PathBuf> {
        self.workdir
            .as_ref()
            .map(|path| places.absolute(&path.to_string_lossy(), &places.current))
    }

    /// Where a project's config is looked for, in order.
    pub fn project_configs(&self, places: &Places) -> Vec<PathBuf> {
        let given = self.given_workdir(places);
        let folders = given.iter().chain(&self.root).chain([&places.current]);
        folders
            .map(|folder| folder.join(layers::FILE_NAME))
            .collect()
    }
}

#[derive(Debug, Serialize)]
pub struct Search {
    pub engine: Engine,
    pub endpoint: Url,
    /// Whether the user wrote the endpoint, which grants it.
    pub is_granted: bool,
}

/// A found config with parts that need the user's yes.
#[derive(Debug)]
pub struct Found {
    pub path: PathBuf,
    /// Those parts, a line each.
    pub grants: Vec<String>,
    pub digest: String,
    pub is_trusted: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Config {
    /// Where relative paths in calls start.
    pub workdir: PathBuf,
    /// The folder that we were started in, if nobody chose it and it is too wide to grant.
    pub unchosen_workdir: Option<PathBuf>,
    /// Whether the workdir is to be writable once there is one.
    pub writes_workdir: bool,
    pub grants: Vec<Grant>,
    /// Every granted path as it is spelt, before its links are followed.
    #[serde(skip)]
    pub anchors: Vec<PathBuf>,
    pub denied_paths: Vec<PathPattern>,
    pub commands: CommandRules,
    pub hosts: Vec<HostPattern>,
    pub allow_registries: bool,
    pub listen_ports: Vec<u16>,
    pub sockets: Vec<PathBuf>,
    pub allowed_env: Vec<String>,
    pub unlisted_asks: bool,
    pub sandbox_enabled: bool,
    pub limits: Limits,
    pub log: PathBuf,
    #[serde(flatten)]
    pub keeping: audit::Keeping,
    pub servers: Vec<Server>,
    pub rules: Vec<Rule>,
    pub requires_approval: bool,
    pub hooks: Vec<hooks::Hook>,
    pub data_flow: FlowRules,
    pub search: Option<Search>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<http::Http>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<fleet::Store>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub telemetry: Option<fleet::Telemetry>,
    pub listing: Listing,
    pub excluded_tools: Vec<String>,
    pub has_builtin_tools: bool,
    /// The files in use, extended and chained ones too.
    pub files: Vec<PathBuf>,
    /// What each of them held when it was read. Chained ones are left to their own instances.
    #[serde(skip)]
    pub texts: std::collections::BTreeMap<PathBuf, String>,
    /// The uppermost of them, under whose path pins are kept.
    #[serde(skip)]
    pub main: Option<PathBuf>,
    /// The uppermost that is in our own format, which takes our edits.
    #[serde(skip)]
    pub editable: Option<PathBuf>,
    /// Whether that file serves other projects too.
    #[serde(skip)]
    pub is_general: bool,
    /// Whether the default preset applies, for want of any `[security]` or `extends`.
    #[serde(skip)]
    pub has_default_preset: bool,
    /// What an `agent.yaml` says of the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub about: Option<About>,
    /// If this run has an agent: its model, or what that lacks.
    #[serde(skip)]
    pub model: Option<Result<llm::Model, String>>,
    #[serde(skip)]
    pub tasks: std::collections::BTreeMap<String, Task>,
    #[serde(skip)]
    pub tests: Vec<Test>,
    /// Values to keep out of records.
    #[serde(skip)]
    pub secrets: Vec<String>,
    #[serde(skip)]
    pub found: Option<Found>,
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// A sentence for each setting that gives way to the user's own.
    #[serde(skip)]
    pub overruled: Vec<String>,
}

impl Config {
    /// `is_trusted` tells whether the user has said yes to a found config with this digest.
    pub fn load(
        options: &Options,
        places: &Places,
        is_trusted: impl Fn(&Path, &str) -> bool,
    ) -> Result<Self, ConfigError> {
        let named: Vec<PathBuf> = options
            .configs
            .iter()
            .map(|path| places.current.join(path))
            .collect();
        let given = options.given_workdir(places);
        let layers = Layers::load(
            &named,
            &options.project_configs(places),
            &options.drafts,
            places,
        )?;
        let build = |trusted| {
            Builder::new(options, places, layers.found.as_deref(), trusted)
                .build(&layers.layers, given.as_deref())
        };
        let (mut config, grants) = build(false)?;
        if let Some(path) = layers.found.clone().filter(|_| !grants.is_empty()) {
            let digest = sha256_hex(serde_json::json!(grants).to_string());
            let is_trusted = is_trusted(&path, &digest);
            if is_trusted {
                config = build(true)?.0;
            }
            config.found = Some(Found {
                path,
                grants,
                digest,
                is_trusted,
            });
        }
        Ok(Self {
            has_default_preset: layers.has_default_preset,
            ..config
        })
    }

    /// The file that takes edits to a server, or to the rest. One that serves every project must not name a server that
    /// only this project has.
    pub fn file_for(&self, server: Option<&str>) -> Option<&PathBuf> {
        let own = self
            .servers
            .iter()
            .find(|it| Some(&*it.name) == server)
            .and_then(|it| it.file.as_ref());
        own.filter(|_| self.is_general).or(self.editable.as_ref())
    }

    /// The servers that are not started for want of something.
    pub fn left_out(&self) -> impl Iterator<Item = String> {
        let lacking = self
            .servers
            .iter()
            .filter(|server| server.lack == server.disabled);
        lacking.filter_map(|server| {
            Some(format!(
                "the `{}` server is not started: {}",
                server.name,
                server.lack.as_ref()?
            ))
        })
    }

    /// What the user must be told before this config is used.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        if let Some(Found {
            path,
            grants,
            is_trusted: false,
            ..
        }) = &self.found
        {
            let grants: Vec<&str> = grants
                .iter()
                .map(|grant| ravenclaws_protocol::text::truncate(grant, 200))
                .take(50)
                .collect();
            let (path, grants) = (path.display(), grants.join("\n  "));
            notices.push(format!(
                "{path} is not trusted, so these parts of it wait for `ravenclaws trust` in that folder:\n  {grants}"
            ));
        }
        notices.extend(self.left_out());
        notices.extend(self.overruled.iter().cloned());
        if !self.sandbox_enabled {
            notices.push(
                "THE JAIL IS OFF (sandbox_enabled = false): commands and servers run with all of your rights".into(),
            );
        }
        notices
    }
}
