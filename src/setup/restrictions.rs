//! What a client's own settings forbid. They name its tools and its servers' old names, so they would lapse in silence.

use std::path::{Path, PathBuf};

use ravenclaws_config::{ConfigError, Places};
use ravenclaws_gateway::catalog::plain;
use ravenclaws_gateway::config_edit::{Document, Draft, Revision};
use serde_json::{Value, json};

use super::Client;

#[derive(Default)]
pub(super) struct Restrictions {
    /// Claude Code's entries, each with its effect.
    entries: Vec<(&'static str, String)>,
    /// OpenCode's patterns, as SERVER_TOOL.
    switched_off: Vec<(&'static str, String)>,
    disabled: Vec<String>,
}

fn texts(list: &Value) -> impl Iterator<Item = String> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(|item| item.as_str().map(String::from))
}

impl Restrictions {
    /// Those of a `project`, or else the user's. `document` is the file with the servers.
    pub fn of(
        client: &Client,
        places: &Places,
        document: &Value,
        project: Option<&Path>,
    ) -> Result<Self, ConfigError> {
        let (mut found, read) = (Self::default(), |file: PathBuf| {
            Ok::<_, ConfigError>(Document::of(&Revision::open(&file)?)?.value)
        });
        let mut holders = Vec::new();
        if let Some(folder) = project.filter(|_| client.keeps_projects) {
            let own = document.get("projects").cloned().map_or_else(
                || {
                    client
                        .file(places, None)
                        .map(read)
                        .transpose()
                        .map(|it| it.unwrap_or_default()["projects"].take())
                },
                Ok,
            )?;
            holders.extend([
                own[&*folder.to_string_lossy()].clone(),
                read(folder.join(".claude/settings.json"))?,
            ]);
        }
        holders.extend(client.settings(places, project).map(read).transpose()?);
        for holder in &holders {
            found.disabled.extend(
                ["disabledMcpServers", "disabledMcpjsonServers"]
                    .iter()
                    .flat_map(|key| texts(&holder[key])),
            );
            for effect in ["deny", "ask"] {
                let is_about_us = |entry: &String| {
                    entry.contains('(')
                        || entry.starts_with("mcp__") && !entry.starts_with("mcp__ravenclaws")
                };
                found.entries.extend(
                    texts(&holder["permissions"][effect])
                        .filter(is_about_us)
                        .map(|entry| (effect, entry)),
                );
            }
        }
        for (pattern, value) in ["tools", "permission"]
            .iter()
            .filter(|_| client.lists_command)
            .flat_map(|key| document[key].as_object())
            .flatten()
        {
            let effect = [
                (json!(false), "deny"),
                (json!("deny"), "deny"),
                (json!("ask"), "ask"),
            ]
            .into_iter()
            .find(|(it, _)| it == value);
            found
                .switched_off
                .extend(effect.map(|(_, effect)| (effect, pattern.clone())));
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.disabled.is_empty()
    }

    /// Writes them in our words, for these `servers`. Returns the entries that we have no words for.
    pub fn write(&self, draft: &mut Draft, servers: &[String]) -> Result<Vec<String>, ConfigError> {
        let (mut left, rule) = (
            Vec::new(),
            |effect, server: &str, tool: &str| json!({"tool": format!("{server}__{tool}"), "effect": effect}),
        );
        for (effect, entry) in &self.entries {
            let (tool, inside) = entry
                .strip_suffix(')')
                .and_then(|entry| entry.split_once('('))
                .unwrap_or((entry, ""));
            let words = inside.trim_end_matches('*').trim_end_matches([':', ' ']);
            match (
                *effect,
                tool,
                tool.strip_prefix("mcp__")
                    .map(|rest| rest.split_once("__").unwrap_or((rest, "*"))),
            ) {
                (_, _, Some((named, tool))) => {
                    let meant = servers.iter().filter(|server| {
                        ravenclaws_policy::pattern::wildcard(named, &plain(server))
                    });
                    meant
                        .into_iter()
                        .try_for_each(|server| draft.put_rule(&rule(effect, server, tool)))?;
                }
                // One slash starts at the project, and two at the top.
                ("deny", "Read", _) if !inside.is_empty() && !inside.contains('$') => {
                    draft.add(
                        None,
                        "denied_paths",
                        inside.strip_prefix('/').unwrap_or(inside),
                    )?;
                }
                ("deny", "Bash", _)
                    if !words.is_empty()
                        && words
                            .chars()
                            .all(|c| c.is_alphanumeric() || " -_.=/".contains(c)) =>
                {
                    draft.add(None, "denied_shell_commands", words)?;
                }
                _ => left.push(format!("{effect} {entry}")),
            }
        }
        for server in servers {
            for (effect, pattern) in &self.switched_off {
                let tool = pattern
                    .strip_prefix(&format!("{server}_"))
                    .or((*pattern == format!("{server}*")).then_some("*"));
                tool.into_iter()
                    .try_for_each(|tool| draft.put_rule(&rule(effect, server, tool)))?;
            }
            self.disabled
                .contains(server)
                .then(|| draft.set(Some(server), "enabled", &false.into()))
                .transpose()?;
        }
        Ok(left)
    }
}
