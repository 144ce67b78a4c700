//! The `[security]` section. Denials apply at once, and so do grants that stay inside the project
//! and its jail. Every other grant needs trust.

use std::slice;

use ravenclaws_policy::commands::CommandRule;
use ravenclaws_policy::paths::{Grant, GrantOrigin};
use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_policy::redact::is_secret_variable;
use ravenclaws_policy::requests::KNOWN_REQUESTS;
use ravenclaws_sys::paths;

use crate::context::{BuildState, LayerContext};
use crate::file::{SecuritySection, Unlisted};
use crate::grants::{self, Case, WILDCARDS};
use crate::layers::Layer;
use crate::variables::expand_if_trusted;
use crate::{Config, ConfigError, inherited_variables};

/// The commands that `--allow-write` allows.
const WRITING_COMMANDS: [&str; 5] = ["mkdir", "cp", "mv", "rm", "touch"];

pub(crate) fn apply_denials(context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
    let Some(security) = &context.layer.file.security else {
        return Ok(());
    };

    for text in &security.denied_paths {
        let patterns = grants::path_patterns(context, "[security] denied_paths", text)?;
        context.config.denied_paths.extend(patterns);
    }

    let key = "[security] denied_shell_commands";
    let denied = command_rules(context, key, &security.denied_shell_commands)?;
    context.config.commands.denied.extend(denied);
    Ok(())
}

pub(crate) fn apply_grants(context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
    let Some(security) = &context.layer.file.security else {
        return Ok(());
    };

    let path_grants = grants::path_grants(
        context,
        "[security]",
        &security.allowed_paths,
        &security.read_only_paths,
    )?;
    context.config.grants.extend(path_grants);

    // This needs no trust, because it grants only the repository that the project is a part of.
    if let Some(allowed) = security.allow_repository {
        context.config.allow_repository = allowed;
    }

    allow_secret_files(context, &security.usable_secrets)?;
    allow_commands(context, &security.allowed_shell_commands)?;
    // Like the list of commands, this needs no trust, because it holds only in the jail.
    if let Some(allowed) = security.allow_any_command {
        context.config.commands.allows_any = allowed;
    }
    allow_network(context, security)?;
    allow_variables(context, &security.allowed_env);

    // This needs no trust, because it reaches only what the project's own jails have made.
    if let Some(allowed) = security.allow_tmp {
        context.config.allow_tmp = allowed;
    }
    if let Some(unlisted) = security.unlisted {
        context.config.unlisted_asks =
            unlisted == Unlisted::Ask && context.permits("[security] unlisted", unlisted);
    }
    if let Some(enabled) = security.sandbox_enabled {
        let is_disabled = !enabled && context.permits("[security] sandbox_enabled", enabled);
        context.config.sandbox_enabled = !is_disabled;
    }
    Ok(())
}

fn allow_secret_files(
    context: &mut LayerContext<'_>,
    entries: &[String],
) -> Result<(), ConfigError> {
    const KEY: &str = "[security] usable_secrets";
    for text in entries {
        // Trust is given for where the entry leads, since it may be a link.
        for pattern in grants::path_patterns(context, KEY, text)? {
            if context.permits(KEY, pattern.as_str()) {
                context.config.usable_secrets.push(pattern);
                let spelt = context.absolute(text);
                context.config.anchors.push(spelt);
            }
        }

        // An entry in the user's own config may be meant for other projects.
        let is_plain_path = !text.contains(['*', '?', '[', '{', '$']);
        let path = context.absolute(text);
        if is_plain_path && context.layer.base.is_some() && !path.exists() {
            context.warn(format!(
                "{KEY} names {}, which does not exist",
                path.display()
            ));
        }
    }
    Ok(())
}

fn allow_commands(context: &mut LayerContext<'_>, entries: &[String]) -> Result<(), ConfigError> {
    const KEY: &str = "[security] allowed_shell_commands";
    let layer = context.layer;
    let starts_at_unchosen_workdir =
        layer.base.is_none() && context.config.unchosen_workdir.is_some();

    for rule in command_rules(context, KEY, entries)? {
        // A workdir that nobody chose grants nothing, not even the programs in it.
        if starts_at_unchosen_workdir && rule.text.starts_with("./") {
            continue;
        }
        // Allowing a program by its path also grants its installation, so the path is checked.
        if let Some(path) = rule.program_path()
            && !grants::permits_path(context, KEY, path)
        {
            continue;
        }

        let is_preset = layer.path.is_none();
        if !is_preset && rule.starts_anything() {
            context.warn(format!(
                "the allowed command \"{}\" can start any program, so only the jail limits the shell",
                rule.text
            ));
        }
        context.config.commands.allowed.push(rule);
    }
    Ok(())
}

fn allow_network(
    context: &mut LayerContext<'_>,
    security: &SecuritySection,
) -> Result<(), ConfigError> {
    let hosts = grants::hosts(
        context,
        "[security] allowed_domains",
        &security.allowed_domains,
    )?;
    context.config.hosts.extend(hosts);

    if let Some(allowed) = security.allow_registries {
        context.config.allow_registries =
            allowed && context.permits("[security] allow_registries", allowed);
    }

    // This needs no trust, because each remote must be recorded or approved.
    if let Some(allowed) = security.allow_remotes {
        context.config.allow_remotes = allowed;
    }

    let ports = &security.listen_ports;
    if !ports.is_empty() && context.permits("[security] listen_ports", ports) {
        context.config.listen_ports.extend(ports);
    }

    let sockets = grants::sockets(
        context,
        "[security] allowed_sockets",
        &security.allowed_sockets,
    )?;
    context.config.sockets.extend(sockets);
    Ok(())
}

fn allow_variables(context: &mut LayerContext<'_>, patterns: &[String]) {
    for pattern in patterns {
        if !context.permits("[security] allowed_env", pattern) {
            continue;
        }
        context.config.allowed_env.push(pattern.clone());

        for (name, value) in inherited_variables(slice::from_ref(pattern)) {
            if is_secret_variable(&name) {
                context.config.secrets.push(value);
            }
        }
    }
}

fn command_rules(
    context: &mut LayerContext<'_>,
    key: &str,
    entries: &[String],
) -> Result<Vec<CommandRule>, ConfigError> {
    let mut rules = Vec::new();
    for text in entries {
        let Some(expanded) = expand_if_trusted(context, key, text)? else {
            continue;
        };
        let mut rule = CommandRule::parse(&expanded, |path| program_pattern(context, path))
            .map_err(|reason| context.layer.invalid(key, text, reason))?;
        rule.file.clone_from(&context.layer.path);
        rules.push(rule);
    }
    Ok(rules)
}

/// The pattern for a program that a command rule names by its path.
fn program_pattern(context: &LayerContext<'_>, path: &str) -> Result<PathPattern, String> {
    if let Ok(exact) = paths::real_path_no_follow(&context.absolute(path))
        && !path.contains(WILDCARDS)
    {
        return PathPattern::new(&exact, "", true);
    }
    let mut patterns = grants::compile_glob(context.places, context.base(), path, Case::Sensitive)?;
    Ok(patterns.remove(0))
}

/// Settles what depends on the commands of all layers together.
pub(crate) fn finish_commands(state: &mut BuildState<'_>, layers: &[Layer]) {
    require_trust_for_unjailed_commands(state, layers);
    state.config.commands.allows_any &= state.config.sandbox_enabled;
    if state.config.commands.allows_any {
        for layer in layers {
            allow_sending(&mut state.for_layer(layer));
        }
    }
}

/// Lets the layer's entries such as "git push" answer the question about what they send. That
/// reaches beyond the jail, so it needs trust.
fn allow_sending(context: &mut LayerContext<'_>) {
    let known = &KNOWN_REQUESTS;
    let mut entries = context.config.commands.allowed.clone();
    entries.retain(|entry| {
        let mut sending = known.push_commands.iter().chain(&known.publish_commands);
        entry.file == context.layer.path && sending.any(|command| command.shadows(entry))
    });
    for entry in entries {
        if context.permits("[security] allowed_shell_commands", &entry.text) {
            context.config.commands.sending.push(entry);
        }
    }
}

/// Adds every allowed command to the trust digest, if the found config turns the jail off.
///
/// Commands need no trust only because they are jailed.
fn require_trust_for_unjailed_commands(state: &mut BuildState<'_>, layers: &[Layer]) {
    let Some(layer) = layers.iter().rfind(|layer| layer.file.disables_sandbox()) else {
        return;
    };
    let commands: Vec<&String> = layers
        .iter()
        .filter_map(|layer| layer.file.security.as_ref())
        .flat_map(|security| &security.allowed_shell_commands)
        .collect();

    // The answer does not matter: without trust, the jail has stayed on.
    state
        .for_layer(layer)
        .permits("unjailed commands", commands);
}

/// Applies `--allow-write`.
pub(crate) fn allow_write(config: &mut Config) {
    config.writes_workdir = true;
    if config.unchosen_workdir.is_none() {
        config.grants.push(Grant {
            path: config.workdir.clone(),
            write: true,
            origin: GrantOrigin::Named,
        });
    }

    for name in WRITING_COMMANDS {
        // These are bare names, so the parser never asks for a path's pattern.
        if let Ok(rule) = CommandRule::parse(name, |_| Err(String::new())) {
            config.commands.allowed.push(rule);
        }
    }
}
