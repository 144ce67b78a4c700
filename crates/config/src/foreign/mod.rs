//! The MCP configs of other programs, as entries in our own keys. Nothing in one becomes a grant.

mod entry;
mod json;
mod variables;

use std::path::Path;

pub use entry::{Converted, Unusable};
pub use json::options as json_options;
use serde_json::{Map, Value, json};
pub use variables::Forms;

use super::ConfigError;
use super::file::{File, located};

/// Where clients keep their servers.
const TABLES: [&[&str]; 9] = [
    &["mcpServers"],
    &["servers"],
    &["mcp", "servers"],
    &["mcp.servers"],
    &["context_servers"],
    &["mcp_servers"],
    &["settings", "mcp", "servers"],
    &["customizations", "vscode", "mcp", "servers"],
    &["mcp"],
];

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Toml,
    Yaml,
}

impl Syntax {
    /// A pipe or a pasted fragment has no telling name.
    pub fn of(path: &Path, text: &str) -> Self {
        match path
            .extension()
            .unwrap_or_default()
            .to_ascii_lowercase()
            .to_str()
        {
            Some("yaml" | "yml") => Self::Yaml,
            Some("toml") => Self::Toml,
            Some("json" | "jsonc") => Self::Json,
            _ if text.trim_start().starts_with("```toml") => Self::Toml,
            _ if text.trim_start().starts_with(['{', '"', '/', '`']) => Self::Json,
            _ => Self::Toml,
        }
    }

    /// `name` is what messages call the text.
    pub fn parse(self, text: &str, name: &str) -> Result<Value, ConfigError> {
        // Without the fence of a README, and with every line at its number.
        let lines = text.split('\n').map(|line| {
            if line.trim_start().starts_with("```") {
                ""
            } else {
                line
            }
        });
        let text = &lines.collect::<Vec<_>>().join("\n");
        match self {
            Self::Toml => toml::from_str(text)
                .map_err(|error| located(text, name, error.span(), error.message())),
            _ => json::parse(text, name),
        }
    }
}

/// The value that these keys lead to, or null.
pub fn at<'a>(document: &'a Value, keys: &[impl AsRef<str>]) -> &'a Value {
    keys.iter()
        .fold(document, |value, key| &value[key.as_ref()])
}

/// The servers in one of a `document`'s tables.
pub fn converted(document: &Value, table: &Value, forms: Forms) -> Vec<Converted> {
    let is_in = |key: &str, name: &str| {
        document["mcp"][key]
            .as_array()
            .map(|names| names.contains(&name.into()))
    };
    let entries = table.as_object().into_iter().flatten();
    entries
        .map(|(name, entry)| {
            let is_off =
                is_in("allowed", name) == Some(false) || is_in("excluded", name) == Some(true);
            Converted::of(name, entry, is_off, forms)
        })
        .collect()
}

/// The servers of a file, and what the user should know of them.
#[derive(Default)]
pub struct Imported {
    pub servers: Vec<Converted>,
    /// The names of those that come from the project's section.
    of_project: Vec<String>,
}

impl Imported {
    /// A file that keeps servers for each project gives those of `project` too.
    pub fn of(
        document: &Value,
        name: &str,
        project: &Path,
        forms: Forms,
    ) -> Result<Self, ConfigError> {
        let of_project = &document["projects"][&*project.to_string_lossy()];
        let has_entries = |table: &Value| {
            table
                .as_object()
                .is_some_and(|all| all.values().any(entry::is_entry))
        };
        let mut tables: Vec<&Value> = TABLES.iter().map(|keys| at(document, keys)).collect();
        // Besides OpenCode's servers, `mcp` may hold another client's settings.
        tables.pop_if(|mcp| !has_entries(mcp));
        tables.push(&of_project["mcpServers"]);
        tables.retain(|table| !table.is_null());
        if tables.iter().any(|table| !table.is_object()) {
            return Err(ConfigError(format!(
                r#"{name}: write the servers as an object, like {{"NAME": {{...}}}}"#
            )));
        }
        let alone = entry::is_entry(document).then(|| json!({entry::name_of(document): document}));
        if tables.is_empty() {
            tables.extend(
                alone
                    .as_ref()
                    .or(Some(document).filter(|flat| has_entries(flat))),
            );
        }
        if tables.is_empty() {
            return Err(ConfigError(format!(
                "{name}: it has no MCP servers: no `mcpServers`, `servers`, `mcp_servers` or `context_servers`, \
                 and no entry with a `command` or a `url`"
            )));
        }
        let in_section = of_project["mcpServers"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys);
        let mut imported = Self {
            servers: Vec::new(),
            of_project: in_section.cloned().collect(),
        };
        for mut server in tables
            .into_iter()
            .flat_map(|table| converted(document, table, forms))
        {
            if let Err(Unusable::Wrong(why)) = &server.entry {
                return Err(ConfigError(format!(
                    "{name}: the `{}` server {why}",
                    server.name
                )));
            }
            server.switch_off_if_in(&of_project["disabledMcpServers"]);
            imported
                .servers
                .retain(|earlier| earlier.name != server.name);
            imported.servers.push(server);
        }
        Ok(imported)
    }

    /// The same of an `agent.yaml`, which is in our keys already.
    pub fn of_agent(text: &str, name: &str) -> Result<Self, ConfigError> {
        let servers = super::agent_yaml::parse(text, name)?.mcp.servers;
        let convert = |server: &super::file::Server| {
            let entry = without_empty(json!(server))
                .as_object()
                .cloned()
                .unwrap_or_default();
            let (denied, notes, inputs) = Default::default();
            Converted {
                name: server.name.clone(),
                entry: Ok(entry),
                denied,
                notes,
                inputs,
            }
        };
        Ok(Self {
            servers: servers.iter().map(convert).collect(),
            of_project: Vec::new(),
        })
    }

    /// For a file that is used as it is.
    pub(super) fn into_file(self, name: &str) -> Result<File, ConfigError> {
        let entries: Vec<&Map<String, Value>> = self
            .servers
            .iter()
            .flat_map(|server| &server.entry)
            .collect();
        let rules: Vec<Value> = self.servers.iter().flat_map(Converted::rules).collect();
        let file = serde_json::from_value(json!({"mcp": {"servers": entries}, "rules": rules}));
        let literal = |server: &Converted| {
            let places = server.literal_tokens().into_iter();
            places
                .map(|place| {
                    format!(
                        "{} is a literal token; `ravenclaws import` keeps it apart",
                        place.label
                    )
                })
                .collect()
        };
        let notes = self
            .servers
            .iter()
            .flat_map(|server| [server.remarks(), literal(server)].concat());
        Ok(File {
            notes: notes.map(|note| format!("{name}: {note}")).collect(),
            is_foreign: true,
            project_servers: self.of_project.clone(),
            ..file.map_err(|error| ConfigError(format!("{name}: {error}")))?
        })
    }
}

fn without_empty(value: Value) -> Value {
    let is_set = |value: &Value| !matches!(value.to_string().as_str(), "null" | "[]" | "{}");
    match value {
        Value::Object(members) => members
            .into_iter()
            .filter(|(_, it)| is_set(it))
            .map(|(key, it)| (key, without_empty(it)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_empty).collect(),
        other => other,
    }
}
