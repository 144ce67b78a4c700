//! The `secrets` of `[security]` or of a server's entry: values that a jailed program uses through
//! a stand-in, and that only the named hosts receive.

use std::fmt;
use std::path::PathBuf;

use ravenclaws_policy::hosts::HostPattern;
use serde::Serialize;

use crate::context::LayerContext;
use crate::file::SecretEntry;
use crate::variables::{expand, read_secret_file};
use crate::{Config, ConfigError, grants};

const SHELL_OPERATORS: [&str; 6] = ["|", "||", "&&", ";", ">", "<"];

/// A value that only `hosts` may receive. The jailed program gets a stand-in.
#[derive(Clone, Serialize)]
pub struct Secret {
    /// Empty if the value comes from `command`.
    #[serde(skip)]
    pub value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<SecretCommand>,
    pub hosts: Vec<HostPattern>,
}

/// A program that prints a secret. It is run outside any jail, when a request needs the value.
#[derive(Clone, Debug, Serialize)]
pub struct SecretCommand {
    /// The program, then its arguments.
    pub words: Vec<String>,
    /// Where its relative paths start.
    pub folder: PathBuf,
}

/// Leaves out the value.
impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (&self.command, &self.hosts).fmt(f)
    }
}

/// Applies `[security] secrets`.
pub(crate) fn apply(context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
    let Some(security) = &context.layer.file.security else {
        return Ok(());
    };
    for (name, entry) in &security.secrets {
        let key = format!("[security] secrets {name}");
        // This comes before the question of trust, which would show a value written as `from`.
        split_source(context, &key, entry)?;
        if !context.permits(&key, entry) {
            continue;
        }

        let Some(secret) = read(context, &key, name, entry)? else {
            let from = &entry.from;
            let notice = format!("commands get no {name}: {from} is missing or empty");
            context.config.missing_secrets.push(notice);
            continue;
        };
        context.config.secrets.push(secret.value.clone());
        context.config.command_secrets.insert(name.clone(), secret);
    }
    Ok(())
}

/// Only the proxy runs a secret's command, and a container or an unjailed program has no proxy.
pub(crate) fn drop_unusable_commands(config: &mut Config) {
    let reason_for = |name: &str| format!("{name} comes from a command, which needs the jail");
    if !config.sandbox_enabled {
        let secrets = &mut config.command_secrets;
        for (name, _) in secrets.extract_if(.., |_, secret| secret.command.is_some()) {
            let notice = format!("commands get no {name}: {}", reason_for("it"));
            config.missing_secrets.push(notice);
        }
    }
    for server in &mut config.servers {
        let mut secrets = server.secrets.iter();
        if let Some((name, _)) = secrets.find(|(_, secret)| secret.command.is_some())
            && (!config.sandbox_enabled || server.is_container())
        {
            let reason = format!("its secret {}; use env: or file:", reason_for(name));
            server.mark_unavailable(reason);
        }
    }
}

/// Where a secret comes from.
enum SecretSource<'a> {
    Variable(&'a str),
    File(&'a str),
    Command(&'a str),
}

fn split_source<'a>(
    context: &LayerContext<'_>,
    key: &str,
    entry: &'a SecretEntry,
) -> Result<SecretSource<'a>, ConfigError> {
    match entry.from.split_once(':') {
        Some(("env", variable)) => Ok(SecretSource::Variable(variable.trim())),
        Some(("file", path)) => Ok(SecretSource::File(path.trim())),
        Some(("command", text)) => Ok(SecretSource::Command(text)),
        _ => {
            // The text may be the secret itself, so the message does not quote it.
            let advice =
                "write env:VARIABLE, file:PATH or command:PROGRAM there, never the value itself";
            Err(context.layer.invalid(key, "from", advice))
        }
    }
}

/// Reads the secret for the variable `name`. Returns `None` if its source is missing or empty.
pub(crate) fn read(
    context: &mut LayerContext<'_>,
    key: &str,
    name: &str,
    entry: &SecretEntry,
) -> Result<Option<Secret>, ConfigError> {
    let source = split_source(context, key, entry)?;
    if name.is_empty() || name.contains(['=', '\0']) {
        let advice = "name the variable in which the program expects it, such as GH_TOKEN";
        return Err(context.layer.invalid(key, name, advice));
    }
    let hosts = grants::hosts(context, key, &entry.hosts)?;
    if hosts.is_empty() || hosts.iter().any(HostPattern::is_any_public_host) {
        let reason = "`hosts` must name the hosts that may receive it";
        return Err(context.layer.invalid(key, &entry.from, reason));
    }

    let value = match source {
        SecretSource::Variable(variable) => std::env::var(variable).unwrap_or_default(),
        SecretSource::File(path) => {
            let path = expand(context, key, path)?;
            read_secret_file(context, &path).unwrap_or_default()
        }
        SecretSource::Command(text) => {
            return Ok(Some(Secret {
                value: String::new(),
                command: Some(parse_command(context, key, text)?),
                hosts,
            }));
        }
    };
    if value.trim().is_empty() {
        return Ok(None);
    }
    Ok(Some(Secret {
        value: value.trim().into(),
        command: None,
        hosts,
    }))
}

fn parse_command(
    context: &LayerContext<'_>,
    key: &str,
    text: &str,
) -> Result<SecretCommand, ConfigError> {
    let invalid = |advice: &str| context.layer.invalid(key, "from", advice);
    let Some(mut words) = shlex::split(text) else {
        return Err(invalid("the quotes of its command do not match"));
    };
    if words.is_empty() {
        return Err(invalid("name a program, as in \"command:gh auth token\""));
    }
    for word in &mut words {
        if SHELL_OPERATORS.contains(&word.as_str()) {
            return Err(invalid(
                "no shell reads its command; write \"command:sh -c '...'\" to get one",
            ));
        }
        if word.starts_with("~/") {
            *word = context.absolute(word).display().to_string();
        }
    }
    Ok(SecretCommand {
        words,
        folder: context.base().into(),
    })
}
