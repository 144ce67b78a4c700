//! The checked result of loading: every path is absolute and every variable is filled in.
//!
//! The serialised form goes into the audit log, so it leaves out every secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_policy::commands::CommandRules;
use ravenclaws_policy::flow::FlowRules;
use ravenclaws_policy::hosts::HostPattern;
use ravenclaws_policy::paths::Grant;
use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_policy::requests::RequestRule;
use ravenclaws_policy::rules::Rule;
use ravenclaws_protocol::Limits;
use serde::Serialize;

use crate::builder::build;
use crate::edit_advice::EditAdvice;
use crate::grants::WILDCARDS;
use crate::layers::Layers;
use crate::trust::{self, TrustGate};
use crate::{
    AgentInfo, ByServer, ConfigError, FoundConfig, Listing, Options, SearchConfig, Secret, Server,
    Task, Test, UndoSettings, UserDirs, audit, fleet, hooks, http, llm,
};

const JAIL_OFF_NOTICE: &str =
    "THE JAIL IS OFF (sandbox_enabled = false): commands and servers run with all of your rights";

/// All layers and flags, merged and checked.
#[derive(Debug, Default, Serialize)]
pub struct Config {
    /// Where relative paths in calls start.
    pub workdir: PathBuf,
    /// The folder that we were started in, if nobody chose it and it is too wide to grant.
    pub unchosen_workdir: Option<PathBuf>,
    /// Whether the workdir is to be writable once there is one.
    pub writes_workdir: bool,
    pub grants: Vec<Grant>,
    /// Whether the repository that the workdir is a subfolder of is granted with it.
    pub allow_repository: bool,
    /// Every granted path as it is spelt, before its links are followed.
    #[serde(skip)]
    pub anchors: Vec<PathBuf>,
    pub denied_paths: Vec<PathPattern>,
    /// The secret files that commands read as they are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub usable_secrets: Vec<PathPattern>,
    pub commands: CommandRules,
    pub hosts: Vec<HostPattern>,
    pub allow_registries: bool,
    /// Whether git may reach the project's remotes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_remotes: bool,
    /// Whether the built-in tools may make and use entries of their own in `/tmp`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_tmp: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestRule>,
    /// The secrets of shell commands, by their variables.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub command_secrets: BTreeMap<String, Secret>,
    /// A sentence for each of those that has no value.
    #[serde(skip)]
    pub missing_secrets: Vec<String>,
    pub listen_ports: Vec<u16>,
    pub sockets: Vec<PathBuf>,
    pub allowed_env: Vec<String>,
    /// Whether a call that only misses an allowlist asks for approval instead of being denied.
    pub unlisted_asks: bool,
    pub sandbox_enabled: bool,
    pub limits: Limits,
    pub undo: UndoSettings,
    /// The path of the audit log.
    pub log: PathBuf,
    #[serde(flatten)]
    pub audit: audit::AuditSettings,
    pub servers: ByServer<Server>,
    pub rules: Vec<Rule>,
    pub requires_approval: bool,
    pub hooks: Vec<hooks::Hook>,
    pub data_flow: FlowRules,
    pub search: Option<SearchConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<http::HttpConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<fleet::StoreConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub telemetry: Option<fleet::TelemetryConfig>,
    pub listing: Listing,
    pub excluded_tools: Vec<String>,
    pub has_builtin_tools: bool,
    /// The config files in use, including those that are extended and those of chained instances.
    pub files: Vec<PathBuf>,
    /// What each file held when it was read. A chained instance keeps track of its own files.
    #[serde(skip)]
    pub file_texts: BTreeMap<PathBuf, String>,
    /// The uppermost config file. Pins are stored under its path.
    #[serde(skip)]
    pub main_file: Option<PathBuf>,
    /// The uppermost file in our own format, which is the one that we edit.
    #[serde(skip)]
    pub editable_file: Option<PathBuf>,
    /// Whether the editable file applies to other projects too.
    #[serde(skip)]
    pub editable_file_is_shared: bool,
    /// Whether the default preset applies, because no file has `[security]` or `extends`.
    #[serde(skip)]
    pub has_default_preset: bool,
    /// What an `agent.yaml` says about the agent.
    #[serde(rename = "about", skip_serializing_if = "Option::is_none")]
    pub agent_info: Option<AgentInfo>,
    /// Set if this run has an agent: its model, or a message that says what is missing.
    #[serde(skip)]
    pub model: Option<Result<llm::Model, String>>,
    #[serde(skip)]
    pub tasks: BTreeMap<String, Task>,
    #[serde(skip)]
    pub tests: Vec<Test>,
    /// Values to keep out of records.
    #[serde(skip)]
    pub secrets: Vec<String>,
    /// Set if a config was found in the project and has settings that need trust.
    #[serde(skip)]
    pub found: Option<FoundConfig>,
    /// What a fix must say if it edits this config.
    #[serde(skip)]
    pub advice: Arc<EditAdvice>,
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// A sentence for each setting that is ignored because the user's own config sets it.
    #[serde(skip)]
    pub overruled: Vec<String>,
}

impl Config {
    /// Finds, reads and merges the config files.
    ///
    /// `is_trusted` tells whether the user has trusted the found config at a path, with a digest.
    pub fn load(
        options: &Options,
        places: &UserDirs,
        is_trusted: impl Fn(&Path, &str) -> bool,
    ) -> Result<Self, ConfigError> {
        let named: Vec<PathBuf> = options
            .configs
            .iter()
            .map(|path| places.current.join(path))
            .collect();
        let project_configs = options.project_configs(places);
        let layers = Layers::load(&named, &project_configs, &options.file_overrides, places)?;

        // The first pass leaves out whatever needs trust, and lists it.
        let untrusted = build(options, places, &layers, TrustGate::untrusted())?;
        let mut config = untrusted.config;

        if let Some(path) = &layers.found
            && !untrusted.needs_trust.is_empty()
        {
            let digest = trust::digest(&untrusted.needs_trust);
            let is_trusted = is_trusted(path, &digest);
            if is_trusted {
                config = build(options, places, &layers, TrustGate::trusted())?.config;
            }
            config.found = Some(FoundConfig {
                path: path.clone(),
                grants: untrusted.needs_trust,
                digest,
                is_trusted,
            });
        }

        config.has_default_preset = layers.has_default_preset;
        config.advice = Arc::new(EditAdvice::new(&config, &layers, places));
        Ok(config)
    }

    /// The file that takes edits to `server`, or with `None`, edits to everything else.
    ///
    /// A file that applies to every project must not name a server that only this project has.
    pub fn file_to_edit(&self, server: Option<&str>) -> Option<&PathBuf> {
        if self.editable_file_is_shared
            && let Some(name) = server
            && let Some(server) = self.servers.iter().find(|server| server.name == name)
            && let Some(file) = &server.file
        {
            return Some(file);
        }
        self.editable_file.as_ref()
    }

    /// The entries of `usable_secrets` that are plain paths. Commands may read these even outside
    /// their grants.
    pub fn usable_secret_files(&self) -> impl Iterator<Item = PathBuf> {
        let patterns = self.usable_secrets.iter().map(PathPattern::as_str);
        patterns
            .filter(|text| !text.contains(WILDCARDS))
            .map(PathBuf::from)
    }

    /// A sentence for each server that is not started because something it needs is missing.
    pub fn unavailable_server_notices(&self) -> impl Iterator<Item = String> {
        self.servers.iter().filter_map(|server| {
            let reason = server.unavailable.as_ref()?;
            if server.disabled.as_ref() != Some(reason) {
                return None;
            }
            let name = &server.name;
            Some(format!("the `{name}` server is not started: {reason}"))
        })
    }

    /// What the user must be told before this config is used.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        if let Some(found) = &self.found
            && !found.is_trusted
        {
            notices.push(found.untrusted_notice());
        }
        notices.extend(self.unavailable_server_notices());
        notices.extend(self.missing_secrets.iter().cloned());
        notices.extend(self.overruled.iter().cloned());
        if !self.sandbox_enabled {
            notices.push(JAIL_OFF_NOTICE.into());
        }
        notices
    }

    /// The API key of the agent's model, unless it is too short to be a real key.
    pub fn model_key(&self) -> Option<&str> {
        match &self.model {
            Some(Ok(model)) => model.real_key(),
            Some(Err(_)) | None => None,
        }
    }
}
