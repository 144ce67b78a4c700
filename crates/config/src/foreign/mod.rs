//! Reads the MCP configs of other programs, and converts their servers to entries in our own keys.
//!
//! Nothing in such a config becomes a grant or an approval.

mod entry;
mod json;
mod reader;
mod syntax;
mod tokens;
mod variables;

use std::path::Path;

use serde_json::{Map, Value, json};

pub use self::entry::{ImportedServer, UnusableEntry};
pub use self::json::options as json_options;
pub use self::syntax::ConfigSyntax;
pub use self::tokens::LiteralToken;
pub(crate) use self::tokens::{is_credential_by_name, names_a_path};
pub use self::variables::VariableForms;
use crate::file::ConfigFile;
use crate::trust::is_empty_collection;
use crate::{ConfigError, agent_yaml};

/// The paths of keys at which clients keep their servers.
const SERVER_TABLES: [&[&str]; 8] = [
    &["mcpServers"],
    &["servers"],
    &["mcp", "servers"],
    &["mcp.servers"],
    &["context_servers"],
    &["mcp_servers"],
    &["settings", "mcp", "servers"],
    &["customizations", "vscode", "mcp", "servers"],
];

/// The value that `keys` lead to, or null.
pub fn value_at<'a>(document: &'a Value, keys: &[impl AsRef<str>]) -> &'a Value {
    let mut value = document;
    for key in keys {
        value = &value[key.as_ref()];
    }
    value
}

/// Converts the servers in `table`, which is one of the tables of `document`.
pub fn convert_table(document: &Value, table: &Value, forms: VariableForms) -> Vec<ImportedServer> {
    let Some(entries) = table.as_object() else {
        return Vec::new();
    };

    let mut servers = Vec::new();
    for (name, written) in entries {
        let mut server = ImportedServer::from_client_entry(name, written, forms);
        if is_excluded(document, name) {
            server.disable();
        }
        servers.push(server);
    }
    servers
}

/// Whether the document's `mcp.allowed` or `mcp.excluded` list switches off the server `name`.
fn is_excluded(document: &Value, name: &str) -> bool {
    let name = Value::from(name);
    if let Some(allowed) = document["mcp"]["allowed"].as_array()
        && !allowed.contains(&name)
    {
        return true;
    }
    let excluded = document["mcp"]["excluded"].as_array();
    excluded.is_some_and(|excluded| excluded.contains(&name))
}

/// The servers of one file.
#[derive(Default)]
pub struct ImportedFile {
    pub servers: Vec<ImportedServer>,
    /// The names of the servers that come from the section for the current project.
    project_servers: Vec<String>,
}

impl ImportedFile {
    /// Converts every server of a client's config. `name` is what messages call the file.
    ///
    /// If the file has a section for each project, the servers for `project` are included. A later
    /// table's server replaces an earlier one of the same name.
    pub fn from_document(
        document: &Value,
        name: &str,
        project: &Path,
        forms: VariableForms,
    ) -> Result<Self, ConfigError> {
        let project_section = &document["projects"][&*project.to_string_lossy()];
        let project_table = &project_section["mcpServers"];

        let mut tables = server_tables(document, project_table);
        if tables.iter().any(|table| !table.is_object()) {
            return Err(ConfigError(format!(
                r#"{name}: write the servers as an object, like {{"NAME": {{...}}}}"#
            )));
        }

        // A pasted fragment may be a single entry, or a table without the key above it.
        let single_entry;
        if tables.is_empty() {
            if entry::is_entry(document) {
                single_entry = json!({entry::name_of(document): document});
                tables.push(&single_entry);
            } else if has_entries(document) {
                tables.push(document);
            } else {
                return Err(ConfigError(format!(
                    "{name}: it has no MCP servers: no `mcpServers`, `servers`, `mcp_servers` or \
                     `context_servers`, and no entry with a `command` or a `url`"
                )));
            }
        }

        let mut servers: Vec<ImportedServer> = Vec::new();
        for table in tables {
            for mut server in convert_table(document, table, forms) {
                if let Err(UnusableEntry::Invalid(reason)) = &server.entry {
                    return Err(ConfigError(format!(
                        "{name}: the `{}` server {reason}",
                        server.name
                    )));
                }
                server.disable_if_listed(&project_section["disabledMcpServers"]);
                servers.retain(|earlier| earlier.name != server.name);
                servers.push(server);
            }
        }

        let project_servers = match project_table.as_object() {
            Some(entries) => entries.keys().cloned().collect(),
            None => Vec::new(),
        };
        Ok(Self {
            servers,
            project_servers,
        })
    }

    /// Takes the servers of an `agent.yaml`, whose entries are in our keys already.
    pub fn from_agent_yaml(text: &str, name: &str) -> Result<Self, ConfigError> {
        let mut imported = Self::default();
        for entry in agent_yaml::parse(text, name)?.mcp.servers {
            let members = match without_empty_members(json!(entry)) {
                Value::Object(members) => members,
                _ => Map::new(),
            };
            imported
                .servers
                .push(ImportedServer::new(&entry.name, members));
        }
        Ok(imported)
    }

    /// Makes a config of the servers, for a client's file that is used without being imported.
    pub(crate) fn into_file(self, name: &str) -> Result<ConfigFile, ConfigError> {
        let mut entries = Vec::new();
        let mut rules = Vec::new();
        let mut notes = Vec::new();
        for server in &self.servers {
            if let Ok(entry) = &server.entry {
                entries.push(entry);
            }
            rules.extend(server.deny_rules());
            for remark in server.notices() {
                notes.push(format!("{name}: {remark}"));
            }
            for token in server.literal_tokens() {
                notes.push(format!(
                    "{name}: {} is a literal token; `ravenclaws import` keeps it apart",
                    token.label
                ));
            }
        }

        let document = json!({"mcp": {"servers": entries}, "rules": rules});
        let file = serde_json::from_value(document)
            .map_err(|error| ConfigError(format!("{name}: {error}")))?;
        Ok(ConfigFile {
            notes,
            is_foreign: true,
            project_servers: self.project_servers,
            ..file
        })
    }
}

/// The values of `document` that stand where a client keeps its servers, lowest priority first.
fn server_tables<'a>(document: &'a Value, project_table: &'a Value) -> Vec<&'a Value> {
    let mut tables: Vec<&Value> = SERVER_TABLES
        .iter()
        .map(|keys| value_at(document, keys))
        .collect();
    // OpenCode keeps its servers directly under `mcp`, where other clients keep settings.
    if has_entries(&document["mcp"]) {
        tables.push(&document["mcp"]);
    }
    tables.push(project_table);
    tables.retain(|table| !table.is_null());
    tables
}

fn has_entries(table: &Value) -> bool {
    table
        .as_object()
        .is_some_and(|members| members.values().any(entry::is_entry))
}

/// Removes the members that are null, `[]` or `{}`, at every depth.
fn without_empty_members(value: Value) -> Value {
    match value {
        Value::Object(members) => members
            .into_iter()
            .filter(|(_, member)| !member.is_null() && !is_empty_collection(member))
            .map(|(key, member)| (key, without_empty_members(member)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_empty_members).collect(),
        scalar => scalar,
    }
}
