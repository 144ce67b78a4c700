//! Reads an `agent.yaml` as a config file.
//!
//! Such files are passed around, so one grants nothing, and its servers can run only the usual
//! launchers.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use ravenclaws_policy::pattern::matches_any;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::components::Components;
use crate::error::syntax_error;
use crate::file::{ConfigFile, McpSection, ServerEntry};
use crate::hooks::HookEntry;
use crate::llm::{self, Provider};
use crate::servers::SHELL_CHARACTERS;
use crate::{ConfigError, OAuth, Transport};

const LAUNCHERS: [&str; 4] = ["npx", "uvx", "bunx", "docker"];

/// These variables could make a launcher's name stand for other code.
const REFUSED_VARIABLES: [&str; 10] = [
    "PATH",
    "HOME",
    "LD_*",
    "GCONV_PATH",
    "BASH_ENV",
    "DOCKER_*",
    "CONTAINER*",
    "XDG_*",
    "NODE_OPTIONS",
    "PYTHONPATH",
];

/// A map that keeps the order of the file. An empty one serves as its own visitor.
struct OrderedMap<T> {
    entries: Vec<(String, T)>,
}

impl<T> Default for OrderedMap<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OrderedMap<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OrderedMap<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("names, each with its settings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.entries.push(entry);
        }
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Written", expecting = "struct Written")]
struct AgentFile {
    name: Option<String>,
    developer: Option<String>,
    description: Option<String>,
    version: Option<String>,
    models: Option<OrderedMap<Option<AgentModel>>>,
    tools: Option<Vec<Tool>>,
    mcp_servers: Option<OrderedMap<AgentServer>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Model", expecting = "struct Model")]
struct AgentModel {
    provider: Option<String>,
    max_tokens: Option<NonZeroU32>,
    temperature: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tool {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Server", expecting = "struct Server")]
struct AgentServer {
    command: Option<String>,
    args: Option<Vec<String>>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    url: Option<String>,
    transport: Option<Transport>,
    oauth: Option<OAuth>,
    tools: Vec<String>,
    tool_hooks: Vec<HookEntry>,
    tool_ui_components: Components,
}

/// What an `agent.yaml` says about the agent itself.
#[derive(Clone, Debug, Serialize)]
pub struct AgentInfo {
    pub name: Option<String>,
    pub developer: Option<String>,
    pub description: Option<String>,
    pub version: Option<String>,
    /// The only built-in tools that are listed.
    pub tools: Option<Vec<String>>,
}

/// Why a server may not be in an `agent.yaml`. Each text continues "the `NAME` server".
#[derive(Debug, thiserror::Error)]
enum RefusedServer<'a> {
    #[error("runs `{}`, and here only the bare names {} can run", .0, LAUNCHERS.join(", "))]
    UnknownLauncher(&'a str),
    #[error("has a `${{file:...}}`, which could hand it any file of yours")]
    ReadsFile,
    #[error("has a shell character in the argument {0:?}")]
    ShellCharacter(&'a str),
    #[error("sets {0}, which changes what its command runs")]
    RefusedVariable(&'a str),
    #[error("has a variable in its `oauth`")]
    VariableInOAuth,
    #[error("has a `command` hook")]
    CommandHook,
    #[error("has neither a `command` nor a `url`")]
    NothingToRun,
}

impl AgentServer {
    fn check(&self) -> Result<(), RefusedServer<'_>> {
        if let Some(command) = &self.command
            && !LAUNCHERS.contains(&command.as_str())
        {
            return Err(RefusedServer::UnknownLauncher(command));
        }
        if self.reads_file() {
            return Err(RefusedServer::ReadsFile);
        }
        for arg in self.args.as_deref().unwrap_or_default() {
            if arg.contains(SHELL_CHARACTERS) || arg.contains(char::is_control) {
                return Err(RefusedServer::ShellCharacter(arg));
            }
        }
        if let Some(name) = self.env.keys().find(|name| is_refused_variable(name)) {
            return Err(RefusedServer::RefusedVariable(name));
        }
        if self.oauth.as_ref().is_some_and(has_variable) {
            return Err(RefusedServer::VariableInOAuth);
        }
        if self.tool_hooks.iter().any(HookEntry::is_command) {
            return Err(RefusedServer::CommandHook);
        }
        if self.command.is_none() && self.url.is_none() {
            return Err(RefusedServer::NothingToRun);
        }
        Ok(())
    }

    /// The arguments need no such check, because they may not have a `$` at all.
    fn reads_file(&self) -> bool {
        let names_file = |text: &String| text.contains("${file:");
        self.env.values().any(names_file)
            || self.cwd.as_ref().is_some_and(names_file)
            || self.url.as_ref().is_some_and(names_file)
    }

    fn into_entry(self, name: String) -> ServerEntry {
        ServerEntry {
            name,
            command: self.command,
            args: self.args,
            env: self.env,
            cwd: self.cwd,
            url: self.url,
            transport: self.transport,
            oauth: self.oauth,
            tools: self.tools,
            tool_hooks: self.tool_hooks,
            tool_ui_components: self.tool_ui_components,
            ..ServerEntry::default()
        }
    }
}

fn is_refused_variable(name: &str) -> bool {
    name.contains('=') || matches_any(&REFUSED_VARIABLES, name)
}

fn has_variable(oauth: &OAuth) -> bool {
    let client_id = oauth.client_id.as_deref().unwrap_or_default();
    let client_secret = oauth.client_secret.as_deref().unwrap_or_default();
    client_id.contains("${") || client_secret.contains("${")
}

/// Parses and checks `text`. `name` is what messages call it.
pub(crate) fn parse(text: &str, name: &str) -> Result<ConfigFile, ConfigError> {
    let agent: AgentFile =
        serde_saphyr::from_str(text).map_err(|error| yaml_error(text, name, &error))?;

    let mut servers = Vec::new();
    for (server_name, server) in agent.mcp_servers.unwrap_or_default().entries {
        if let Err(refusal) = server.check() {
            return Err(ConfigError(format!(
                "{name}: the `{server_name}` server {refusal}; if you mean it, put it in a TOML config"
            )));
        }
        servers.push(server.into_entry(server_name));
    }

    let tools = agent
        .tools
        .map(|tools| tools.into_iter().map(|tool| tool.name).collect());
    Ok(ConfigFile {
        mcp: McpSection {
            allowed_launchers: None,
            servers,
        },
        llm: agent.models.and_then(choose_model),
        about: Some(AgentInfo {
            name: agent.name,
            developer: agent.developer,
            description: agent.description,
            version: agent.version,
            tools,
        }),
        ..ConfigFile::default()
    })
}

fn yaml_error(text: &str, name: &str, error: &serde_saphyr::Error) -> ConfigError {
    let line_number = error
        .location()
        .map_or(1, |location| location.line() as usize);
    let lines_before = text
        .split_inclusive('\n')
        .take(line_number.saturating_sub(1));
    let offset = lines_before.map(str::len).sum();

    // Our message starts with the line's number, so the parser's own mention of it is cut off.
    let message = error.without_snippet().to_string();
    let message = match message.rsplit_once(" at line ") {
        Some((without_location, _)) => without_location,
        None => &message,
    };
    syntax_error(text, name, offset, message)
}

/// Picks the first model that can be used here, or else the first of all, whose error will then
/// say what is missing.
fn choose_model(models: OrderedMap<Option<AgentModel>>) -> Option<llm::LlmSection> {
    let mut first_unusable = None;
    for (name, model) in models.entries {
        let model = model.unwrap_or_default();
        let is_usable = match &model.provider {
            Some(provider) => Provider::named(provider).is_ok_and(Provider::is_ready),
            None => true,
        };
        let section = llm::LlmSection {
            provider: model.provider,
            model: Some(name),
            max_tokens: model.max_tokens,
            temperature: model.temperature,
            ..llm::LlmSection::default()
        };

        if is_usable {
            return Some(section);
        }
        first_unusable.get_or_insert(section);
    }
    first_unusable
}
