//! Reads another program's servers, and writes them into one of our configs.
//!
//! A literal token is never copied into the config.

use std::path::Path;

use ravenclaws_config::foreign::{ConfigSyntax, ImportedFile, ImportedServer, VariableForms};
use ravenclaws_config::{Config, ConfigError};
use ravenclaws_gateway::config_edit::ConfigDraft;
use serde_json::Value;

use super::clients::KnownClient;
use super::containers::{ContainerConsent, ContainerNeeds, settle_import};
use super::tokens::ImportedTokens;

/// Converts the servers in `text`, which is the contents of the file at `path`.
pub fn read_servers(
    path: &Path,
    text: &str,
    project: &Path,
) -> Result<Vec<ImportedServer>, ConfigError> {
    let file_name = path.display().to_string();
    let syntax = ConfigSyntax::detect(path, text);
    if matches!(syntax, ConfigSyntax::Yaml) {
        return Ok(ImportedFile::from_agent_yaml(text, &file_name)?.servers);
    }

    let document = syntax.parse(text, &file_name)?;
    let client = KnownClient::from_path(path).or_else(|| KnownClient::from_document(&document));
    let variable_forms = client.map_or(VariableForms::ALL, |client| client.variable_forms);
    Ok(ImportedFile::from_document(&document, &file_name, project, variable_forms)?.servers)
}

/// Adds `servers` to `draft`. Returns the names of those that were added, and notes for the user.
///
/// A server is left out if `config` has one of the same name, whose grants it would take over.
pub fn add_servers(
    draft: &mut ConfigDraft,
    config: Option<&Config>,
    servers: Vec<ImportedServer>,
    tokens: &mut ImportedTokens,
    consent: ContainerConsent<'_>,
) -> Result<(Vec<String>, Vec<String>), ConfigError> {
    let mut added = Vec::new();
    let mut notes = Vec::new();
    for mut server in servers {
        let name = &server.name;
        if let Some(config) = config
            && config.servers.iter().any(|known| known.name == *name)
        {
            notes.push(format!(
                "the `{name}` server is left out: the config has one of that name already"
            ));
            continue;
        }
        if is_ravenclaws(&server) {
            notes.push(format!(
                "the `{name}` server is left out: it is ravenclaws itself"
            ));
            continue;
        }

        let needs = ContainerNeeds::of(&server);
        notes.extend(server.notices());
        notes.extend(tokens.extract_from(&mut server)?);
        write_server(draft, &server)?;
        notes.extend(settle_import(draft, &server.name, needs, consent)?);
        if server.entry.is_ok() {
            added.push(server.name);
        }
    }
    Ok((added, notes))
}

/// Whether the server is another ravenclaws, and so is guarded already.
pub(super) fn is_ravenclaws(server: &ImportedServer) -> bool {
    let Ok(entry) = &server.entry else {
        return false;
    };
    let command = entry.get("command").and_then(Value::as_str);
    command.is_some_and(|command| Path::new(command).ends_with("ravenclaws"))
}

/// Writes the server's entry if it is usable, and a denial of each tool that the client leaves out.
pub(super) fn write_server(
    draft: &mut ConfigDraft,
    server: &ImportedServer,
) -> Result<(), ConfigError> {
    if let Ok(entry) = &server.entry {
        draft.put_server(entry)?;
    }
    for rule in server.deny_rules() {
        draft.put_rule(&rule)?;
    }
    Ok(())
}
