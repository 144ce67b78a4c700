//! `tool_hooks`, at the top of a config or in a server's entry.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use ravenclaws_policy::Subject;
use ravenclaws_policy::pattern::wildcard;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::builder::{Builder, as_set, fault};
use super::layers::{Layer, Standing};
use super::{ConfigError, Server, file};

const CACHE_SECS: u32 = 60;
const CALLS: u32 = 60;
const PER_SECS: u32 = 60;
const TRUNCATE_BYTES: u32 = 16 * 1024;
const COMMAND_SECS: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "snake_case")]
enum Kind {
    RedactPii,
    RedactSecrets,
    Cache,
    RateLimit,
    Truncate,
    Command,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Event {
    #[serde(rename = "tool_start")]
    Start,
    #[serde(rename = "tool_result")]
    Result,
    #[serde(rename = "tool_error")]
    Error,
}

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Hook"))]
#[serde(deny_unknown_fields)]
pub struct Entry {
    hook: Kind,
    event: Option<Event>,
    targets: Option<Vec<String>>,
    ttl_secs: Option<NonZeroU32>,
    calls: Option<NonZeroU32>,
    per_secs: Option<NonZeroU32>,
    max_bytes: Option<NonZeroU32>,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    timeout_secs: Option<NonZeroU32>,
    allowed_paths: Option<Vec<String>>,
    read_only_paths: Option<Vec<String>>,
    allowed_domains: Option<Vec<String>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    RedactPii,
    RedactSecrets,
    Cache {
        ttl_secs: u32,
    },
    RateLimit {
        calls: u32,
        per_secs: u32,
    },
    Truncate {
        max_bytes: u32,
    },
    /// It is started and jailed as a server is.
    Command(Box<Server>),
}

#[derive(Debug, Serialize)]
pub struct Hook {
    /// The server in whose entry it stands. Its targets are then that server's own names.
    pub server: Option<String>,
    pub targets: Vec<String>,
    pub event: Event,
    pub action: Action,
}

impl Hook {
    pub fn covers(&self, subject: Subject<'_>) -> bool {
        let names = match (&self.server, subject.behind()) {
            // What a background command prints comes through `job`.
            (None, None) if subject.names()[0] == "job" && self.changes_replies() => {
                ["job", "shell"]
            }
            (None, _) => subject.names(),
            (Some(server), Some((name, own))) if server == name => [own; 2],
            _ => return false,
        };
        self.targets.is_empty()
            || self
                .targets
                .iter()
                .any(|pattern| names.iter().any(|name| wildcard(pattern, name)))
    }

    pub fn name(&self) -> &str {
        match &self.action {
            Action::RedactPii => "redact_pii",
            Action::RedactSecrets => "redact_secrets",
            Action::Cache { .. } => "cache",
            Action::RateLimit { .. } => "rate_limit",
            Action::Truncate { .. } => "truncate",
            Action::Command(program) => &program.name,
        }
    }

    pub fn changes_replies(&self) -> bool {
        self.event != Event::Start && !matches!(self.action, Action::Cache { .. })
    }

    pub(super) fn program_mut(&mut self) -> Option<&mut Server> {
        if let Action::Command(program) = &mut self.action {
            Some(program)
        } else {
            None
        }
    }

    pub fn program(&self) -> Option<&Server> {
        if let Action::Command(program) = &self.action {
            Some(program)
        } else {
            None
        }
    }
}

impl Entry {
    pub(super) fn is_command(&self) -> bool {
        self.hook == Kind::Command
    }
}

impl Kind {
    /// The keys that it takes, and its events, the usual one first.
    fn takes(self) -> (&'static [&'static str], &'static [Event]) {
        const ANY: &[Event] = &[Event::Result, Event::Start, Event::Error];
        const OF_COMMAND: &[&str] = &[
            "command",
            "args",
            "env",
            "timeout_secs",
            "allowed_paths",
            "read_only_paths",
            "allowed_domains",
        ];
        match self {
            Self::RedactPii | Self::RedactSecrets => (&[], ANY),
            Self::Cache => (&["ttl_secs"], &[Event::Start, Event::Result]),
            Self::RateLimit => (&["calls", "per_secs"], &[Event::Start]),
            Self::Truncate => (&["max_bytes"], &[Event::Result, Event::Error]),
            Self::Command => (OF_COMMAND, ANY),
        }
    }
}

impl Builder<'_> {
    pub(super) fn hooks(
        &mut self,
        layer: &Layer,
        server: Option<&str>,
        entries: &[Entry],
    ) -> Result<(), ConfigError> {
        for entry in entries {
            let written = as_set(entry).as_object().cloned().unwrap_or_default();
            let wrong = |why: String| {
                fault(
                    layer,
                    "tool_hooks",
                    written["hook"].as_str().unwrap_or_default(),
                    why,
                )
            };
            let ((keys, events), common) = (entry.hook.takes(), ["hook", "event", "targets"]);
            if let Some(key) = written
                .keys()
                .find(|key| !keys.iter().chain(&common).any(|known| known == key))
            {
                return Err(wrong(format!(
                    "it takes no `{key}`, only {}",
                    [&common[1..], keys].concat().join(", ")
                )));
            }
            let event = entry.event.unwrap_or(events[0]);
            if !events.contains(&event) {
                return Err(wrong(format!(
                    "its `event` must be one of {}",
                    json!(events)
                )));
            }
            if entry.hook == Kind::Command && (entry.command.is_none() || entry.event.is_none()) {
                return Err(wrong("it needs a `command` and an `event`".into()));
            }
            // These put words in a tool's mouth, or in an agent's. The others only take away.
            let needs_trust = matches!(entry.hook, Kind::Cache | Kind::Command)
                || (event == Event::Start && entry.hook != Kind::RateLimit);
            if (entry.hook == Kind::Cache && layer.standing == Standing::DenialsOnly)
                || (needs_trust
                    && server.is_none()
                    && !self.permits_value(layer, "[[tool_hooks]]", &written))
            {
                continue;
            }
            let (targets, action) = (
                entry.targets.clone().unwrap_or_default(),
                self.action(layer, entry)?,
            );
            self.config.hooks.push(Hook {
                server: server.map(String::from),
                targets,
                event,
                action,
            });
        }
        Ok(())
    }

    fn action(&mut self, layer: &Layer, entry: &Entry) -> Result<Action, ConfigError> {
        let or = |given: Option<NonZeroU32>, default| given.map_or(default, NonZeroU32::get);
        Ok(match entry.hook {
            Kind::RedactPii => Action::RedactPii,
            Kind::RedactSecrets => Action::RedactSecrets,
            Kind::Cache => Action::Cache {
                ttl_secs: or(entry.ttl_secs, CACHE_SECS),
            },
            Kind::RateLimit => Action::RateLimit {
                calls: or(entry.calls, CALLS),
                per_secs: or(entry.per_secs, PER_SECS),
            },
            Kind::Truncate => Action::Truncate {
                max_bytes: or(entry.max_bytes, TRUNCATE_BYTES),
            },
            Kind::Command => {
                let program = file::Server {
                    name: entry.command.clone().unwrap_or_default(),
                    command: entry.command.clone(),
                    args: entry.args.clone(),
                    env: entry.env.clone().unwrap_or_default(),
                    timeout_secs: Some(or(entry.timeout_secs, COMMAND_SECS)),
                    allowed_paths: entry.allowed_paths.clone().unwrap_or_default(),
                    read_only_paths: entry.read_only_paths.clone().unwrap_or_default(),
                    allowed_domains: entry.allowed_domains.clone().unwrap_or_default(),
                    ..file::Server::default()
                };
                Action::Command(Box::new(self.laid_over(
                    layer,
                    format!("the `{}` hook", program.name),
                    &program,
                    None,
                )?))
            }
        })
    }
}
