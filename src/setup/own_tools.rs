//! `--disable-own-tools`: switches a client's shell and edit tools off, and finds the settings that outrank ours.

use std::path::Path;

use ravenclaws_config::foreign::at;
use ravenclaws_config::{ConfigError, Places};
use serde_json::Value;

use super::clients::placed;
use super::journal::Changes;
use super::{Client, opencode};

/// `file` has the client's servers. Returns why the tools are on all the same, a sentence for each reason.
pub(super) fn switch_off(
    changes: &mut Changes,
    client: &Client,
    file: &Path,
    project: Option<&Path>,
    places: &Places,
) -> Result<Vec<String>, ConfigError> {
    let folder = project.unwrap_or(&places.current);
    if client.orders_permissions {
        opencode::switch_off(changes, file, places)?;
        return Ok(opencode::still_on(changes, file, folder, places));
    }
    if client.switches_need_user_file && project.is_some() {
        let user_file = client.file(places, None).unwrap_or_default();
        if are_switches_set(client, &changes.settings_in(&user_file)?) {
            return Ok(Vec::new());
        }
        let name = client.name();
        return Ok(vec![format!(
            "a project's settings cannot switch them off; `ravenclaws install {name} --disable-own-tools` does, for every project"
        )]);
    }
    let change = changes.of(&client.settings(places, project).unwrap_or(file.into()))?;
    for switch in &client.switches {
        match &switch.set {
            Some(value) => change.replace(switch.keys.clone(), value)?,
            None => change.add(switch.keys.clone(), &switch.add)?,
        }
    }
    Ok(outranking(changes, client, folder, places))
}

fn are_switches_set(client: &Client, settings: &Value) -> bool {
    client.switches.iter().all(|switch| {
        let now = at(settings, &switch.keys);
        match &switch.set {
            Some(value) => now == value,
            None => now
                .as_array()
                .is_some_and(|items| switch.add.iter().all(|item| items.contains(item))),
        }
    })
}

fn outranking(changes: &Changes, client: &Client, folder: &Path, places: &Places) -> Vec<String> {
    let mut reasons = Vec::new();
    for setting in &client.outranked_by {
        // A project's file may lie in any folder above the one where the client starts.
        let mut files: Vec<_> = folder
            .ancestors()
            .map(|above| placed(&setting.file, places, above))
            .collect();
        files.dedup();
        for file in files {
            let settings = changes.settings_in(&file).unwrap_or_default();
            for keys in set_to_true(&settings, &setting.keys) {
                reasons.push(format!(
                    "`{keys}` in {} outranks the switch",
                    file.display()
                ));
            }
        }
    }
    reasons.sort();
    reasons.dedup();
    reasons
}

/// The members that `pattern` leads to and that are true, each as its keys with dots between. `*` stands for any key.
fn set_to_true(value: &Value, pattern: &[String]) -> Vec<String> {
    let Some((first, rest)) = pattern.split_first() else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for (key, member) in value.as_object().into_iter().flatten() {
        if first != "*" && first != key {
            continue;
        }
        if rest.is_empty() && *member == true {
            found.push(key.clone());
        }
        found.extend(
            set_to_true(member, rest)
                .iter()
                .map(|inner| format!("{key}.{inner}")),
        );
    }
    found
}
