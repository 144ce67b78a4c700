//! Carries what a client's own settings forbid over into our config.
//!
//! Those settings name the client's own tools, and its servers by their old names. Once the servers
//! are behind us, the settings would silently stop applying. Each of Claude Code's entries that
//! cannot be translated is returned, so that the user can be warned.

use std::path::Path;

use ravenclaws_config::{ConfigError, UserDirs};
use ravenclaws_gateway::catalog::sanitize_name;
use ravenclaws_gateway::config_edit::ConfigDraft;
use ravenclaws_policy::pattern::wildcard_matches;
use serde_json::{Value, json};

use super::client_files::read_settings;
use super::clients::KnownClient;

/// The keys under which Claude Code lists the servers that are switched off.
const DISABLED_SERVER_KEYS: [&str; 2] = ["disabledMcpServers", "disabledMcpjsonServers"];
/// The characters, other than letters and digits, that a translated shell command may have.
const PLAIN_COMMAND_CHARACTERS: &str = " -_.=/";

#[derive(Clone, Copy, PartialEq)]
enum RestrictionEffect {
    Deny,
    Ask,
}

impl RestrictionEffect {
    /// The clients and our rules use the same words.
    fn as_str(self) -> &'static str {
        match self {
            Self::Deny => "deny",
            Self::Ask => "ask",
        }
    }
}

/// A pattern in a client's own syntax, and what happens to a call that matches it.
struct ClientRule {
    effect: RestrictionEffect,
    pattern: String,
}

/// What a client's settings restrict, for the user or for one project.
#[derive(Default)]
pub(super) struct Restrictions {
    /// Claude Code's entries, such as `Bash(rm:*)` or `mcp__SERVER__TOOL`.
    claude_rules: Vec<ClientRule>,
    /// OpenCode's patterns, such as `SERVER_TOOL`.
    opencode_rules: Vec<ClientRule>,
    disabled_servers: Vec<String>,
}

impl Restrictions {
    /// Reads the restrictions of `project`, or else the user's. `document` holds the contents of
    /// the file with the client's servers.
    pub fn read(
        client: &KnownClient,
        places: &UserDirs,
        document: &Value,
        project: Option<&Path>,
    ) -> Result<Self, ConfigError> {
        let mut restrictions = Self::default();

        if client.keeps_projects
            && let Some(folder) = project
        {
            let projects = projects_table(client, places, document)?;
            restrictions.collect_claude_settings(&projects[&*folder.to_string_lossy()]);

            let shared_settings = read_settings(&folder.join(".claude/settings.json"))?;
            restrictions.collect_claude_settings(&shared_settings);
        }
        if let Some(path) = client.settings_file(places, project) {
            restrictions.collect_claude_settings(&read_settings(&path)?);
        }

        if client.lists_command {
            restrictions.collect_opencode_rules(&document["tools"]);
            restrictions.collect_opencode_rules(&document["permission"]);
        }
        Ok(restrictions)
    }

    fn collect_claude_settings(&mut self, settings: &Value) {
        for key in DISABLED_SERVER_KEYS {
            self.disabled_servers.extend(strings_in(&settings[key]));
        }

        for effect in [RestrictionEffect::Deny, RestrictionEffect::Ask] {
            for pattern in strings_in(&settings["permissions"][effect.as_str()]) {
                if lapses_after_install(&pattern) {
                    self.claude_rules.push(ClientRule { effect, pattern });
                }
            }
        }
    }

    fn collect_opencode_rules(&mut self, table: &Value) {
        let Some(members) = table.as_object() else {
            return;
        };
        for (pattern, value) in members {
            let effect = if *value == false || value == "deny" {
                RestrictionEffect::Deny
            } else if value == "ask" {
                RestrictionEffect::Ask
            } else {
                continue;
            };
            self.opencode_rules.push(ClientRule {
                effect,
                pattern: pattern.clone(),
            });
        }
    }

    /// Whether there are any of Claude Code's entries, or any disabled servers.
    pub fn has_claude_restrictions(&self) -> bool {
        !self.claude_rules.is_empty() || !self.disabled_servers.is_empty()
    }

    /// Writes the restrictions into our config, as they apply to `servers` and to our own tools.
    /// Returns the entries that cannot be translated, each after its effect.
    pub fn write(
        &self,
        draft: &mut ConfigDraft,
        servers: &[String],
    ) -> Result<Vec<String>, ConfigError> {
        let mut untranslated = Vec::new();
        for rule in &self.claude_rules {
            match translate_claude_rule(rule) {
                Some(Translation::ServerTool { server: name, tool }) => {
                    for server in servers {
                        if wildcard_matches(name, &sanitize_name(server)) {
                            put_tool_rule(draft, rule.effect, server, tool)?;
                        }
                    }
                }
                Some(Translation::DeniedPath(path)) => {
                    draft.add_item(None, "denied_paths", path)?
                }
                Some(Translation::DeniedCommand(command)) => {
                    draft.add_item(None, "denied_shell_commands", command)?;
                }
                None => untranslated.push(format!("{} {}", rule.effect.as_str(), rule.pattern)),
            }
        }

        for server in servers {
            for rule in &self.opencode_rules {
                if let Some(tool) = opencode_tool_pattern(&rule.pattern, server) {
                    put_tool_rule(draft, rule.effect, server, tool)?;
                }
            }
            if self.disabled_servers.contains(server) {
                draft.set(Some(server), "enabled", &Value::Bool(false))?;
            }
        }
        Ok(untranslated)
    }
}

/// What one of Claude Code's entries means in our config.
enum Translation<'a> {
    /// A rule about a server's tools. Both names may have wildcards.
    ServerTool {
        server: &'a str,
        tool: &'a str,
    },
    DeniedPath(&'a str),
    DeniedCommand(&'a str),
}

/// Reads an entry of the form `TOOL` or `TOOL(SPECIFIER)`.
fn translate_claude_rule(rule: &ClientRule) -> Option<Translation<'_>> {
    let entry = rule.pattern.as_str();
    let (tool, specifier) = entry
        .strip_suffix(')')
        .and_then(|rest| rest.split_once('('))
        .unwrap_or((entry, ""));

    if let Some(name) = tool.strip_prefix("mcp__") {
        let (server, tool) = name.split_once("__").unwrap_or((name, "*"));
        return Some(Translation::ServerTool { server, tool });
    }
    if rule.effect != RestrictionEffect::Deny {
        return None;
    }
    match tool {
        "Read" => translate_path(specifier),
        "Bash" => translate_command(specifier),
        _ => None,
    }
}

fn translate_path(specifier: &str) -> Option<Translation<'_>> {
    if specifier.is_empty() || specifier.contains('$') {
        return None;
    }
    // In Claude Code, one leading slash starts at the project, and two start at the root.
    let path = specifier.strip_prefix('/').unwrap_or(specifier);
    Some(Translation::DeniedPath(path))
}

/// Accepts only plain leading words, which may be followed by `:*` or ` *`.
fn translate_command(specifier: &str) -> Option<Translation<'_>> {
    let command = specifier.trim_end_matches('*').trim_end_matches([':', ' ']);
    let is_plain = command
        .chars()
        .all(|c| c.is_alphanumeric() || PLAIN_COMMAND_CHARACTERS.contains(c));
    if command.is_empty() || !is_plain {
        return None;
    }
    Some(Translation::DeniedCommand(command))
}

/// The tools of `server` that one of OpenCode's patterns is about, if it is about that server.
fn opencode_tool_pattern<'a>(pattern: &'a str, server: &str) -> Option<&'a str> {
    match pattern.strip_prefix(server)? {
        "*" => Some("*"),
        rest => rest.strip_prefix('_'),
    }
}

fn put_tool_rule(
    draft: &mut ConfigDraft,
    effect: RestrictionEffect,
    server: &str,
    tool: &str,
) -> Result<(), ConfigError> {
    draft.put_rule(&json!({"tool": format!("{server}__{tool}"), "effect": effect.as_str()}))
}

/// Whether one of Claude Code's entries restricts a tool's arguments, or a server other than us.
fn lapses_after_install(entry: &str) -> bool {
    let is_about_another_server =
        entry.starts_with("mcp__") && !entry.starts_with("mcp__ravenclaws");
    entry.contains('(') || is_about_another_server
}

/// The client's settings for each project. They are in `document`, or else in the user's file.
fn projects_table(
    client: &KnownClient,
    places: &UserDirs,
    document: &Value,
) -> Result<Value, ConfigError> {
    if let Some(projects) = document.get("projects") {
        return Ok(projects.clone());
    }
    let Some(user_file) = client.servers_file(places, None) else {
        return Ok(Value::Null);
    };
    let settings = read_settings(&user_file)?;
    Ok(settings["projects"].clone())
}

/// The items of `list` that are strings.
fn strings_in(list: &Value) -> Vec<String> {
    let Some(items) = list.as_array() else {
        return Vec::new();
    };
    items
        .iter()
        .filter_map(Value::as_str)
        .map(String::from)
        .collect()
}
