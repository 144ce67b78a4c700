//! Switches OpenCode's shell and edit tools off, and finds what would switch them on again.
//!
//! OpenCode merges several files. A key keeps the position that it had in the first file that has
//! it, and among permissions the last key that matches decides. An agent's own permissions come
//! after all of those.

mod permissions;
mod sources;

use std::path::{Path, PathBuf};

use permissions::{agent_grants, as_rule_table, deciding_rule, merge};
use ravenclaws_config::{ConfigError, UserDirs};
use serde_json::{Value, json};
pub(super) use sources::files_beside;
use sources::{SettingsSource, SettingsSources};

use super::client_files::ClientFiles;

/// The permissions that cover OpenCode's shell and edit tools.
const PERMISSIONS: [&str; 2] = ["bash", "edit"];
/// The tables in which agents are defined.
const AGENT_TABLES: [&str; 2] = ["agent", "mode"];

/// Makes the denials the last permissions of the last file that OpenCode reads in the folder of
/// `servers_file`. Their keys are removed from the earlier files, which would fix their position.
pub(super) fn switch_off(
    files: &mut ClientFiles,
    servers_file: &Path,
    places: &UserDirs,
) -> Result<(), ConfigError> {
    let paths = files_beside(servers_file, places);
    let mut layers = Vec::new();
    for path in &paths {
        layers.push(files.settings_in(path)?);
    }
    let merged = merge(&layers);
    let last = paths.last().map_or(servers_file, PathBuf::as_path);

    for permission in PERMISSIONS {
        if deciding_rule(&merged["permission"], permission).is_some_and(|rule| rule.denies_all) {
            continue;
        }

        let keys = vec!["permission".to_owned(), permission.to_owned()];
        for path in &paths {
            files.get_or_open(path)?.remove(keys.clone())?;
        }

        // A single action for all permissions must become a table before a key can be added.
        let rules = files.settings_in(last)?["permission"].clone();
        let last_file = files.get_or_open(last)?;
        if rules.is_string() {
            last_file.set(vec!["permission".into()], &json!({"*": rules}))?;
        }
        last_file.set(keys, &json!("deny"))?;
    }
    Ok(())
}

/// A sentence for each reason why the tools are on all the same when OpenCode runs in `folder`.
pub(super) fn reasons_still_on(
    files: &ClientFiles,
    servers_file: &Path,
    folder: &Path,
    places: &UserDirs,
) -> Vec<String> {
    let SettingsSources {
        readable: sources,
        unreadable,
    } = SettingsSources::read(files, servers_file, folder, places);

    let mut reasons = Vec::new();
    for name in unreadable {
        reasons.push(format!("{name} cannot be read, and may switch them on"));
    }

    let merged = merge(sources.iter().map(|source| &source.settings));
    for permission in PERMISSIONS {
        if let Some(reason) = reason_not_denied(&sources, &merged, permission) {
            reasons.push(reason);
        }
        reasons.extend(agents_that_grant(&sources, &merged, permission));
    }

    for source in &sources {
        if source.settings["permissions"].is_array() {
            reasons.push(format!(
                "{} has a list of `permissions`, which `install` cannot weigh",
                source.name
            ));
        }
    }
    reasons
}

/// Why the top-level rules do not deny `permission`. Returns `None` if they do.
fn reason_not_denied(
    sources: &[SettingsSource],
    merged: &Value,
    permission: &str,
) -> Option<String> {
    let Some(rule) = deciding_rule(&merged["permission"], permission) else {
        return Some(format!("no file that it reads denies `{permission}`"));
    };
    if rule.denies_all {
        return None;
    }

    let key = rule.key;
    let source = strongest_source(sources, |settings| {
        !as_rule_table(&settings["permission"])[key].is_null()
    });
    Some(format!(
        "\"{key}\" under `permission` in {source} outranks the denial of `{permission}`"
    ))
}

/// A sentence for each agent that gives itself `permission`.
fn agents_that_grant(sources: &[SettingsSource], merged: &Value, permission: &str) -> Vec<String> {
    let mut reasons = Vec::new();
    for table in AGENT_TABLES {
        let Some(agents) = merged[table].as_object() else {
            continue;
        };
        for (name, agent) in agents {
            if !agent_grants(agent, permission) {
                continue;
            }
            let source = strongest_source(sources, |settings| {
                agent_grants(&settings[table][name], permission)
            });
            reasons.push(format!(
                "the `{name}` agent in {source} gives itself `{permission}`"
            ));
        }
    }
    reasons
}

/// The name of the last source whose settings match.
fn strongest_source(sources: &[SettingsSource], is_match: impl Fn(&Value) -> bool) -> &str {
    match sources.iter().rfind(|source| is_match(&source.settings)) {
        Some(source) => &source.name,
        None => "its settings",
    }
}
