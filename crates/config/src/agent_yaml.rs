//! `agent.yaml`. Such files are passed around, so one grants nothing, and can start only the usual launchers.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use ravenclaws_policy::pattern::wildcard;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::components::Components;
use super::file::{self, File, Mcp, Transport, located};
use super::servers::SHELL_CHARACTERS;
use super::{ConfigError, hooks, llm};

const LAUNCHERS: [&str; 4] = ["npx", "uvx", "bunx", "docker"];
/// They would make a launcher's name stand for other code.
const REFUSED_ENV: [&str; 10] = [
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

/// A map in the order of the file.
struct Named<T>(Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Named(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Named<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("names, each with its settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    name: Option<String>,
    developer: Option<String>,
    description: Option<String>,
    version: Option<String>,
    models: Option<Named<Option<Model>>>,
    tools: Option<Vec<Tool>>,
    mcp_servers: Option<Named<Server>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Model {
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
struct Server {
    command: Option<String>,
    args: Option<Vec<String>>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    url: Option<String>,
    transport: Option<Transport>,
    oauth: Option<file::OAuth>,
    tools: Vec<String>,
    tool_hooks: Vec<hooks::Entry>,
    tool_ui_components: Components,
}

/// What such a file says of the agent itself.
#[derive(Clone, Debug, Serialize)]
pub struct About {
    pub name: Option<String>,
    pub developer: Option<String>,
    pub description: Option<String>,
    pub version: Option<String>,
    /// The only built-in tools that are listed.
    pub tools: Option<Vec<String>>,
}

impl Server {
    fn objection(&self) -> Option<String> {
        let is_refused = |name: &&String| {
            name.contains('=') || REFUSED_ENV.iter().any(|pattern| wildcard(pattern, name))
        };
        let command = self
            .command
            .as_ref()
            .filter(|command| !LAUNCHERS.contains(&command.as_str()));
        let command = command.map(|command| {
            format!(
                "runs `{command}`, and here only the bare names {} can run",
                LAUNCHERS.join(", ")
            )
        });
        let word = self
            .args
            .iter()
            .flatten()
            .find(|word| word.contains(SHELL_CHARACTERS) || word.contains(char::is_control));
        let mut texts = self.env.values().chain(&self.cwd).chain(&self.url);
        let reads_file = texts.any(|text| text.contains("${file:"));
        command
            .or(reads_file
                .then(|| "has a `${file:...}`, which could hand it any file of yours".into()))
            .or(word.map(|word| format!("has a shell character in the argument {word:?}")))
            .or(self
                .env
                .keys()
                .find(is_refused)
                .map(|name| format!("sets {name}, which changes what its command runs")))
            .or(self
                .oauth
                .iter()
                .flat_map(|it| [&it.client_id, &it.client_secret])
                .flatten()
                .any(|it| it.contains("${"))
                .then(|| "has a variable in its `oauth`".into()))
            .or(self
                .tool_hooks
                .iter()
                .any(hooks::Entry::is_command)
                .then(|| "has a `command` hook".into()))
            .or((self.command.is_none() && self.url.is_none())
                .then(|| "has neither a `command` nor a `url`".into()))
    }
}

/// The first model that can be used here, or else the first, whose error will say what it lacks.
fn choose(models: Vec<(String, Option<Model>)>) -> Option<llm::Section> {
    let mut sections: Vec<_> = models
        .into_iter()
        .map(|(name, model)| {
            let Model {
                provider,
                max_tokens,
                temperature,
            } = model.unwrap_or_default();
            llm::Section {
                provider,
                model: Some(name),
                max_tokens,
                temperature,
                ..llm::Section::default()
            }
        })
        .collect();
    let is_ready = |name: &String| llm::provider_named(name).is_ok_and(llm::Provider::is_ready);
    let chosen = sections
        .iter()
        .position(|section| section.provider.as_ref().is_none_or(is_ready))
        .unwrap_or(0);
    (!sections.is_empty()).then(|| sections.remove(chosen))
}

pub fn parse(text: &str, name: &str) -> Result<File, ConfigError> {
    let written: Written = serde_saphyr::from_str(text).map_err(|error| {
        let line = error.location().map_or(1, |place| place.line() as usize);
        let start = text
            .split_inclusive('\n')
            .take(line.saturating_sub(1))
            .map(str::len)
            .sum();
        let message = error.without_snippet().to_string();
        located(
            text,
            name,
            Some(start..start),
            message
                .rsplit_once(" at line ")
                .map_or(&message, |(start, _)| start),
        )
    })?;
    let mut servers = Vec::new();
    for (server_name, server) in written.mcp_servers.map_or(Vec::new(), |named| named.0) {
        if let Some(why) = server.objection() {
            return Err(ConfigError(format!(
                "{name}: the `{server_name}` server {why}; if you mean it, put it in a TOML config"
            )));
        }
        let Server {
            command,
            args,
            env,
            cwd,
            url,
            transport,
            oauth,
            tools,
            tool_hooks,
            tool_ui_components,
        } = server;
        let entry = file::Server {
            command,
            args,
            env,
            cwd,
            url,
            transport,
            oauth,
            tools,
            ..file::Server::default()
        };
        servers.push(file::Server {
            name: server_name,
            tool_hooks,
            tool_ui_components,
            ..entry
        });
    }
    let Written {
        name,
        developer,
        description,
        version,
        models,
        tools,
        ..
    } = written;
    let tools = tools.map(|tools| tools.into_iter().map(|tool| tool.name).collect());
    Ok(File {
        mcp: Mcp {
            allowed_launchers: None,
            servers,
        },
        llm: models.and_then(|models| choose(models.0)),
        about: Some(About {
            name,
            developer,
            description,
            version,
            tools,
        }),
        ..File::default()
    })
}
