//! A config file as it is written.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use ravenclaws_policy::rules::{Annotations, Rule};
use ravenclaws_protocol::Effect;
use ravenclaws_protocol::text::nearest;
use serde::{Deserialize, Serialize};

use super::ConfigError;
use super::foreign::{Forms, Imported, Syntax};

/// A file cannot set its own size limit, so a variable does.
const SIZE_VARIABLE: &str = "RAVENCLAWS_CONFIG_MB";
const DEFAULT_MB: u64 = 4;

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct File {
    /// A preset (read-only, developer or strict), or a file that this one adds to.
    pub extends: Option<String>,
    pub runtime: Runtime,
    pub security: Option<Security>,
    #[cfg_attr(test, schemars(schema_with = "super::schema::limits"))]
    pub limits: BTreeMap<toml::Spanned<String>, u64>,
    /// Folders of binaries, by name, for a server's `toolchain`.
    pub toolchains: BTreeMap<String, String>,
    pub audit: super::audit::Section,
    pub mcp: Mcp,
    pub rules: Vec<Rule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_hooks: Vec<super::hooks::Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_flow: Option<super::flow::Section>,
    pub tests: Vec<Test>,
    pub web_search: Option<WebSearch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub llm: Option<super::llm::Section>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<String, super::Task>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<super::http::Section>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<super::fleet::StateSection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub telemetry: Option<super::fleet::TelemetrySection>,
    #[serde(skip)]
    pub about: Option<super::About>,
    /// Whether it is a client's own config.
    #[serde(skip)]
    pub is_foreign: bool,
    /// The servers that such a one has for the current project alone.
    #[serde(skip)]
    pub project_servers: Vec<String>,
    /// What was left out of such a one.
    #[serde(skip)]
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Runtime {
    /// The project's folder. By default, the current one.
    pub workdir: Option<String>,
    /// This file serves every project: its relative paths start at the workdir, and the project's own config applies too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub any_project: bool,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Security {
    /// Folders and files to read and write.
    pub allowed_paths: Vec<String>,
    /// Folders and files only to read.
    pub read_only_paths: Vec<String>,
    /// Patterns such as "**/*.sqlite", added to the built-in list of secret files.
    pub denied_paths: Vec<String>,
    /// Each a program, or a program and its leading words, such as "cargo test".
    pub allowed_shell_commands: Vec<String>,
    /// The same. A denial beats every grant.
    pub denied_shell_commands: Vec<String>,
    /// Such as "docs.rs", "*.github.com" or "127.0.0.1:5432".
    pub allowed_domains: Vec<String>,
    /// Whether builds may reach the package registries that your tools are set up for.
    pub allow_registries: Option<bool>,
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
pub struct Mcp {
    /// The only commands that a server may have, as bare names.
    pub allowed_launchers: Option<Vec<String>>,
    pub servers: Vec<Server>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Server {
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
    pub handshake: Option<Opening>,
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
    pub secrets: BTreeMap<String, Secret>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validate_arguments: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_hooks: Vec<super::hooks::Entry>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tool_ui_components: super::components::Components,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,
    /// Whether each principal gets a process, or a connection and a login, of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_principal: Option<bool>,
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
pub enum Opening {
    Initialize,
    Discover,
}

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Secret {
    /// env:VARIABLE or file:PATH.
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
    pub engine: Option<Engine>,
    pub endpoint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Searxng,
    Duckduckgo,
}

/// A config's bytes, and its text.
pub fn read_text(path: &Path) -> Result<(Vec<u8>, String), ConfigError> {
    let fault = |why: String| ConfigError(format!("{}: {why}", path.display()));
    let limit_mb = std::env::var(SIZE_VARIABLE)
        .ok()
        .and_then(|text| text.parse::<u32>().ok())
        .map_or(DEFAULT_MB, u64::from);
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take((limit_mb << 20) + 1).read_to_end(&mut bytes))
        .map_err(|error| fault(format!("cannot read this config: {error}")))?;
    if bytes.len() as u64 > limit_mb << 20 {
        return Err(fault(format!(
            "a config file is limited to {limit_mb} MiB; set {SIZE_VARIABLE} to raise that"
        )));
    }
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    let text = (!damaged && !text.contains('\0')).then(|| text.into_owned());
    Ok((
        bytes,
        text.ok_or_else(|| fault("it is not UTF-8; save it as UTF-8".into()))?,
    ))
}

impl File {
    /// `text` is that of the file at `path`: ours, an `agent.yaml`, or a client's.
    pub fn of(path: &Path, text: &str, project: &Path) -> Result<Self, ConfigError> {
        let (name, syntax) = (path.display().to_string(), Syntax::of(path, text));
        let document = match syntax {
            Syntax::Yaml => return super::agent_yaml::parse(text, &name),
            Syntax::Toml if !text.contains("mcp_servers") => return Self::parse(text, &name),
            _ => syntax.parse(text, &name)?,
        };
        match syntax == Syntax::Toml && document.get("mcp_servers").is_none() {
            true => Self::parse(text, &name),
            false => Imported::of(&document, &name, project, Forms::ALL)?.into_file(&name),
        }
    }

    pub fn parse(text: &str, name: &str) -> Result<Self, ConfigError> {
        let file: Self = toml::from_str(text)
            .map_err(|error| located(text, name, error.span(), error.message()))?;
        for (key, value) in &file.limits {
            let complaint = match ravenclaws_protocol::Limits::default().by_key(key.get_ref()) {
                Some((_, most)) if (1..=most).contains(value) => continue,
                Some((_, most)) => format!("`{key}` must be from 1 to {most}"),
                None => format!(
                    "unknown field `{key}`, expected one of `{}`",
                    ravenclaws_protocol::Limits::KEYS.join("`, `")
                ),
            };
            return Err(located(text, name, Some(key.span()), &complaint));
        }
        Ok(file)
    }
}

/// A message that shows the line and, for an unknown key or value, the nearest right one.
pub(super) fn located(
    text: &str,
    name: &str,
    span: Option<std::ops::Range<usize>>,
    message: &str,
) -> ConfigError {
    let number = ravenclaws_protocol::text::truncate(text, span.map_or(0, |span| span.start))
        .matches('\n')
        .count()
        + 1;
    let line =
        ravenclaws_protocol::text::truncate(text.lines().nth(number - 1).unwrap_or_default(), 200);
    // YAML's messages do not quote the keys that they expect.
    let listed = message
        .split_once("one of ")
        .into_iter()
        .flat_map(|(_, keys)| keys.split(", "))
        .map(|key| key.trim_matches('`'));
    let mut words = message.split('`').skip(1).step_by(2).chain(listed);
    let near = words
        .next()
        .filter(|_| message.starts_with("unknown"))
        .and_then(|word| nearest(word, words));
    let hint = near
        .map(|near| format!("\n  did you mean `{near}`?"))
        .unwrap_or_default();
    // Pasted text often has a no-break space or a curly quote, which looks right.
    let odd = line.chars().find(|c| {
        (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{2018}'..='\u{201d}')
    });
    let hint = odd.map_or(hint, |c| {
        format!(
            "\n  the line has U+{:04X} where a plain space or quote belongs",
            c as u32
        )
    });
    let message = message
        .replacen("unknown field", "unknown key", 1)
        .replacen("unknown variant", "unknown value", 1);
    ConfigError(format!(
        "{name}, line {number}: {message}\n  {number} | {line}{hint}"
    ))
}
