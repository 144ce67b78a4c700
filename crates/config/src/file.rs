//! A config file as it is written, before variables, paths and trust are resolved.
//!
//! Users can see three things about these types, here and in the other modules that hold a section:
//!
//! - Their doc comments and serde names make up `policies/config.schema.json`.
//! - Parse errors quote their `expecting` text.
//! - Trust digests cover their serialised form. A new key must not be serialised while it is unset,
//!   or every user would have to trust their configs again.

use std::collections::BTreeMap;
use std::path::Path;

use ravenclaws_policy::rules::{Annotations, Rule};
use ravenclaws_protocol::Effect;
use serde::{Deserialize, Serialize};

use crate::audit::AuditSection;
use crate::components::Components;
use crate::data_flow::DataFlowSection;
use crate::error::{syntax_error, toml_error};
use crate::fleet::{StateSection, TelemetrySection};
use crate::foreign::{ConfigSyntax, ImportedFile, VariableForms};
use crate::hooks::HookEntry;
use crate::http::HttpSection;
use crate::requests::RequestEntry;
use crate::undo::UndoSection;
use crate::{AgentInfo, ConfigError, Task, agent_yaml, limits, llm};

/// The table that marks a TOML file as Codex's config and not ours.
const CODEX_SERVERS_TABLE: &str = "mcp_servers";

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "File", expecting = "struct File")]
pub struct ConfigFile {
    /// A preset (read-only, developer or strict), or a file that this one adds to.
    pub extends: Option<String>,
    pub runtime: RuntimeSection,
    pub security: Option<SecuritySection>,
    #[cfg_attr(test, schemars(schema_with = "crate::schema::limits"))]
    pub limits: BTreeMap<toml::Spanned<String>, u64>,
    /// Folders of binaries, by name, for a server's `toolchain`.
    pub toolchains: BTreeMap<String, String>,
    pub audit: AuditSection,
    pub mcp: McpSection,
    pub rules: Vec<Rule>,
    /// Allow, ask about or deny the HTTP requests of commands, by host, method and path.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_hooks: Vec<HookEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_flow: Option<DataFlowSection>,
    pub tests: Vec<Test>,
    pub web_search: Option<WebSearch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub llm: Option<llm::LlmSection>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<String, Task>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpSection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<StateSection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub telemetry: Option<TelemetrySection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<UndoSection>,
    /// Set if the file is an `agent.yaml`.
    #[serde(skip)]
    pub about: Option<AgentInfo>,
    /// Whether the file is an MCP client's config, in that client's format.
    #[serde(skip)]
    pub is_foreign: bool,
    /// The servers that a client's config has for the current project alone.
    #[serde(skip)]
    pub project_servers: Vec<String>,
    /// Warnings about a client's config, such as which of its keys were left out.
    #[serde(skip)]
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Runtime", expecting = "struct Runtime")]
pub struct RuntimeSection {
    /// The project's folder. By default, the current one.
    pub workdir: Option<String>,
    /// This file serves every project: its relative paths start at the workdir, and the project's own config applies too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub any_project: bool,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Security", expecting = "struct Security")]
pub struct SecuritySection {
    /// Folders and files to read and write.
    pub allowed_paths: Vec<String>,
    /// Folders and files only to read.
    pub read_only_paths: Vec<String>,
    /// Patterns such as "**/*.sqlite", added to the built-in list of secret files.
    pub denied_paths: Vec<String>,
    /// Secret files that commands read as they are, such as ".env". Their values stay out of results.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub usable_secrets: Vec<String>,
    /// Each a program, or a program and its leading words, such as "cargo test".
    pub allowed_shell_commands: Vec<String>,
    /// The same. A denial beats every grant.
    pub denied_shell_commands: Vec<String>,
    /// Whether any command that is not denied runs, however it is written, while the jail is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_any_command: Option<bool>,
    /// Whether the repository that the workdir is a subfolder of can be read, and be used by git.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_repository: Option<bool>,
    /// Such as "docs.rs", "*.github.com" or "127.0.0.1:5432".
    pub allowed_domains: Vec<String>,
    /// Whether builds may reach the package registries that your tools are set up for.
    pub allow_registries: Option<bool>,
    /// Whether git may reach the project's remotes, with your login for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_remotes: Option<bool>,
    /// Whether commands and the file tools may make files in `/tmp` and `/var/tmp`, and use those that they made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_tmp: Option<bool>,
    /// By variable. Commands get a stand-in, and only these hosts get the value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, SecretEntry>,
    /// Ports on which a command may take connections from outside its jail.
    pub listen_ports: Vec<u16>,
    /// Unix sockets, such as a signing agent's.
    pub allowed_sockets: Vec<String>,
    /// Variables that commands inherit.
    pub allowed_env: Vec<String>,
    /// What becomes of a call that only misses an allowlist.
    pub unlisted: Option<Unlisted>,
    /// With false, commands and servers run with all of your rights.
    pub sandbox_enabled: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Unlisted {
    Deny,
    Ask,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Mcp", expecting = "struct Mcp")]
pub struct McpSection {
    /// The only commands that a server may have, as bare names.
    pub allowed_launchers: Option<Vec<String>>,
    pub servers: Vec<ServerEntry>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Server", expecting = "struct Server")]
pub struct ServerEntry {
    pub name: String,
    pub command: Option<String>,
    pub args: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    /// A file of NAME=VALUE lines, which no tool can then read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env_file: Option<String>,
    /// Variables that it inherits, if they are set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_env: Vec<String>,
    pub url: Option<String>,
    pub transport: Option<Transport>,
    pub headers: BTreeMap<String, String>,
    pub handshake: Option<HandshakeMethod>,
    pub cwd: Option<String>,
    pub toolchain: Option<String>,
    pub enabled: Option<bool>,
    pub timeout_secs: Option<u32>,
    /// What its tools' names start with. By default, its name and two underscores.
    pub prefix: Option<String>,
    /// The tools that are exposed. Empty means all.
    pub tools: Vec<String>,
    /// The tools that run without asking.
    pub auto_approve: Vec<String>,
    pub allow_sampling: Option<bool>,
    pub allowed_paths: Vec<String>,
    pub read_only_paths: Vec<String>,
    pub allowed_domains: Vec<String>,
    pub listen_ports: Vec<u16>,
    pub allowed_sockets: Vec<String>,
    /// By variable. The server gets a stand-in, and only these hosts get the value.
    pub secrets: BTreeMap<String, SecretEntry>,
    /// Allow, ask about or deny its HTTP requests, by host, method and path.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validate_arguments: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_hooks: Vec<HookEntry>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tool_ui_components: Components,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,
    /// Whether each principal gets a process, or a connection and a login, of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_principal: Option<bool>,
    /// Whether its container gets the real values of the secrets that its arguments pass on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub real_secrets: Option<bool>,
    /// Whether its container has a network, which reaches any host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfiltered_network: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct OAuth {
    /// What the user is told that they connect to.
    pub provider: Option<String>,
    /// The agent does not start without it.
    pub required: Option<bool>,
    /// By default, those that the server asks for.
    pub scopes: Vec<String>,
    /// Of a client that is registered already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<String>,
    /// A client metadata document of yours, for an authorization server that takes such.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_metadata_url: Option<String>,
    /// The only authorization server that is accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    /// For http://127.0.0.1:PORT/callback. By default, any free one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Stdio,
    #[serde(alias = "streamable-http", alias = "streamable_http")]
    Http,
    Sse,
}

/// The request with which a server is greeted, which settles the era of one that speaks both.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[serde(rename = "Opening", expecting = "enum Opening")]
pub enum HandshakeMethod {
    Initialize,
    Discover,
}

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[serde(rename = "Secret", expecting = "struct Secret")]
pub struct SecretEntry {
    /// env:VARIABLE, file:PATH, or command:PROGRAM with its arguments.
    pub from: String,
    pub hosts: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub tool: String,
    #[serde(default)]
    pub arguments: serde_json::Map<String, serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// What the tool's server would say of it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: Annotations,
    pub expect: Effect,
}

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WebSearch {
    pub engine: Option<SearchEngine>,
    pub endpoint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[serde(rename = "Engine", expecting = "enum Engine")]
pub enum SearchEngine {
    Searxng,
    Duckduckgo,
}

impl ConfigFile {
    /// Parses the `text` of the file at `path`: our TOML, an `agent.yaml`, or a client's config.
    pub fn parse_any_format(path: &Path, text: &str, project: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        let syntax = ConfigSyntax::detect(path, text);
        if syntax == ConfigSyntax::Yaml {
            return agent_yaml::parse(text, &name);
        }
        // This spares most files a second parse.
        if syntax == ConfigSyntax::Toml && !text.contains(CODEX_SERVERS_TABLE) {
            return Self::parse_toml(text, &name);
        }

        let document = syntax.parse(text, &name)?;
        if syntax == ConfigSyntax::Toml && document.get(CODEX_SERVERS_TABLE).is_none() {
            return Self::parse_toml(text, &name);
        }
        ImportedFile::from_document(&document, &name, project, VariableForms::ALL)?.into_file(&name)
    }

    /// Parses our own format. `name` is what messages call the text.
    pub fn parse_toml(text: &str, name: &str) -> Result<Self, ConfigError> {
        let file: Self = toml::from_str(text).map_err(|error| toml_error(text, name, &error))?;
        for (key, value) in &file.limits {
            if let Err(error) = limits::validate(key.get_ref(), *value) {
                return Err(syntax_error(
                    text,
                    name,
                    key.span().start,
                    &error.to_string(),
                ));
            }
        }
        Ok(file)
    }

    /// Whether the file says `sandbox_enabled = false`.
    pub fn disables_sandbox(&self) -> bool {
        self.security
            .as_ref()
            .is_some_and(|security| security.sandbox_enabled == Some(false))
    }
}
