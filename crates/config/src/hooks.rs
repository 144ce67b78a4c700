//! `tool_hooks`, at the top of a config or in a server's entry.
//!
//! A hook that only takes something away applies at once. A hook that can change what a tool is
//! asked, or can answer in its place, needs trust.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use ravenclaws_policy::Subject;
use ravenclaws_policy::pattern::wildcard_matches;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::context::LayerContext;
use crate::file::ServerEntry;
use crate::layers::{Layer, LayerRole};
use crate::servers::merge_entry;
use crate::toolchains::ToolchainFolders;
use crate::trust::without_unset_keys;
use crate::{ConfigError, Server};

const DEFAULT_CACHE_SECS: u32 = 60;
const DEFAULT_RATE_LIMIT_CALLS: u32 = 60;
const DEFAULT_RATE_LIMIT_SECS: u32 = 60;
const DEFAULT_TRUNCATE_BYTES: u32 = 16 * 1024;
const DEFAULT_COMMAND_SECS: u32 = 30;

/// The keys that every kind of hook takes, besides `hook` itself.
const COMMON_KEYS: &[&str] = &["event", "targets"];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "snake_case")]
#[serde(rename = "Kind", expecting = "enum Kind")]
enum HookKind {
    RedactPii,
    RedactSecrets,
    Cache,
    RateLimit,
    Truncate,
    Command,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename = "Event", expecting = "enum Event")]
pub enum HookEvent {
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
#[serde(expecting = "struct Entry")]
pub struct HookEntry {
    hook: HookKind,
    event: Option<HookEvent>,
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

/// What a hook does, with the defaults filled in.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HookAction {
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
    /// The program is started and jailed as a server is.
    Command(Box<Server>),
}

/// An action that runs at one event of the calls to some tools.
#[derive(Debug, Serialize)]
pub struct Hook {
    /// The server whose entry has the hook. The targets are then that server's own tool names.
    pub server: Option<String>,
    /// Wildcard patterns for tool names. Empty means all tools.
    pub targets: Vec<String>,
    pub event: HookEvent,
    pub action: HookAction,
}

impl Hook {
    /// Whether the hook runs for calls to `subject`.
    pub fn applies_to(&self, subject: Subject<'_>) -> bool {
        let Some(names) = self.names_to_match(subject) else {
            return false;
        };
        if self.targets.is_empty() {
            return true;
        }
        self.targets
            .iter()
            .any(|pattern| names.iter().any(|name| wildcard_matches(pattern, name)))
    }

    /// The names by which the targets can mean `subject`, or `None` if the hook is another
    /// server's.
    fn names_to_match<'a>(&self, subject: Subject<'a>) -> Option<[&'a str; 2]> {
        let upstream = subject.server_and_upstream_name();
        if let Some(hook_server) = &self.server {
            let (server, tool) = upstream?;
            return (hook_server == server).then_some([tool, tool]);
        }

        // What a background command prints comes through `job`, so hooks on the replies of `shell`
        // apply there too.
        let names = subject.names();
        if upstream.is_none() && names[0] == "job" && self.changes_replies() {
            return Some(["job", "shell"]);
        }
        Some(names)
    }

    /// The hook's kind as a config writes it, or for a command hook its command.
    pub fn name(&self) -> &str {
        match &self.action {
            HookAction::RedactPii => "redact_pii",
            HookAction::RedactSecrets => "redact_secrets",
            HookAction::Cache { .. } => "cache",
            HookAction::RateLimit { .. } => "rate_limit",
            HookAction::Truncate { .. } => "truncate",
            HookAction::Command(program) => &program.name,
        }
    }

    /// Whether the hook can change a tool's result or error.
    pub fn changes_replies(&self) -> bool {
        self.event != HookEvent::Start && !matches!(self.action, HookAction::Cache { .. })
    }

    /// The program of a command hook.
    pub fn program(&self) -> Option<&Server> {
        match &self.action {
            HookAction::Command(program) => Some(program),
            _ => None,
        }
    }

    pub(crate) fn program_mut(&mut self) -> Option<&mut Server> {
        match &mut self.action {
            HookAction::Command(program) => Some(program),
            _ => None,
        }
    }
}

impl HookKind {
    /// The keys that this kind takes, besides [`COMMON_KEYS`].
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::RedactPii | Self::RedactSecrets => &[],
            Self::Cache => &["ttl_secs"],
            Self::RateLimit => &["calls", "per_secs"],
            Self::Truncate => &["max_bytes"],
            Self::Command => &[
                "command",
                "args",
                "env",
                "timeout_secs",
                "allowed_paths",
                "read_only_paths",
                "allowed_domains",
            ],
        }
    }

    /// The events at which this kind can run. The first is the default.
    fn events(self) -> &'static [HookEvent] {
        match self {
            Self::RedactPii | Self::RedactSecrets | Self::Command => {
                &[HookEvent::Result, HookEvent::Start, HookEvent::Error]
            }
            Self::Cache => &[HookEvent::Start, HookEvent::Result],
            Self::RateLimit => &[HookEvent::Start],
            Self::Truncate => &[HookEvent::Result, HookEvent::Error],
        }
    }
}

impl HookEntry {
    pub(crate) fn is_command(&self) -> bool {
        self.hook == HookKind::Command
    }

    fn event(&self) -> HookEvent {
        self.event.unwrap_or(self.hook.events()[0])
    }

    /// Whether the hook can change what a tool is asked, or answer in its place.
    fn needs_trust(&self) -> bool {
        match self.hook {
            HookKind::Cache | HookKind::Command => true,
            HookKind::RateLimit => false,
            HookKind::RedactPii | HookKind::RedactSecrets | HookKind::Truncate => {
                self.event() == HookEvent::Start
            }
        }
    }

    /// Checks that the entry's keys and its event fit its kind.
    fn validate(&self, layer: &Layer) -> Result<(), ConfigError> {
        let written = without_unset_keys(self);
        let kind_name = written["hook"].as_str().unwrap_or_default();
        let invalid = |reason: &str| Err(layer.invalid("tool_hooks", kind_name, reason));

        let allowed_keys = [COMMON_KEYS, self.hook.keys()].concat();
        if let Some(members) = written.as_object() {
            for key in members.keys() {
                if key != "hook" && !allowed_keys.contains(&key.as_str()) {
                    return invalid(&format!(
                        "it takes no `{key}`, only {}",
                        allowed_keys.join(", ")
                    ));
                }
            }
        }

        let events = self.hook.events();
        if !events.contains(&self.event()) {
            return invalid(&format!("its `event` must be one of {}", json!(events)));
        }
        if self.is_command() && (self.command.is_none() || self.event.is_none()) {
            return invalid("it needs a `command` and an `event`");
        }
        Ok(())
    }
}

/// Adds the hooks at the top of a layer, or with `server`, those in that server's entry.
pub(crate) fn apply(
    context: &mut LayerContext<'_>,
    server: Option<&str>,
    entries: &[HookEntry],
) -> Result<(), ConfigError> {
    for entry in entries {
        entry.validate(context.layer)?;

        // A cache protects nobody, so it does not carry over from the user's config to another.
        if entry.hook == HookKind::Cache && context.layer.role == LayerRole::ProtectionsOnly {
            continue;
        }
        // A hook in a server's entry has been trusted along with that entry.
        if entry.needs_trust() && server.is_none() && !context.permits("[[tool_hooks]]", entry) {
            continue;
        }

        let action = resolve_action(context, entry)?;
        context.config.hooks.push(Hook {
            server: server.map(String::from),
            targets: entry.targets.clone().unwrap_or_default(),
            event: entry.event(),
            action,
        });
    }
    Ok(())
}

fn resolve_action(
    context: &mut LayerContext<'_>,
    entry: &HookEntry,
) -> Result<HookAction, ConfigError> {
    let action = match entry.hook {
        HookKind::RedactPii => HookAction::RedactPii,
        HookKind::RedactSecrets => HookAction::RedactSecrets,
        HookKind::Cache => HookAction::Cache {
            ttl_secs: entry.ttl_secs.map_or(DEFAULT_CACHE_SECS, NonZeroU32::get),
        },
        HookKind::RateLimit => HookAction::RateLimit {
            calls: entry
                .calls
                .map_or(DEFAULT_RATE_LIMIT_CALLS, NonZeroU32::get),
            per_secs: entry
                .per_secs
                .map_or(DEFAULT_RATE_LIMIT_SECS, NonZeroU32::get),
        },
        HookKind::Truncate => HookAction::Truncate {
            max_bytes: entry
                .max_bytes
                .map_or(DEFAULT_TRUNCATE_BYTES, NonZeroU32::get),
        },
        HookKind::Command => HookAction::Command(Box::new(resolve_program(context, entry)?)),
    };
    Ok(action)
}

/// Resolves the program of a command hook as if it were a server.
fn resolve_program(
    context: &mut LayerContext<'_>,
    entry: &HookEntry,
) -> Result<Server, ConfigError> {
    let program = ServerEntry {
        name: entry.command.clone().unwrap_or_default(),
        command: entry.command.clone(),
        args: entry.args.clone(),
        env: entry.env.clone().unwrap_or_default(),
        timeout_secs: Some(
            entry
                .timeout_secs
                .map_or(DEFAULT_COMMAND_SECS, NonZeroU32::get),
        ),
        allowed_paths: entry.allowed_paths.clone().unwrap_or_default(),
        read_only_paths: entry.read_only_paths.clone().unwrap_or_default(),
        allowed_domains: entry.allowed_domains.clone().unwrap_or_default(),
        ..ServerEntry::default()
    };
    let label = format!("the `{}` hook", program.name);
    // A hook has no `toolchain` key.
    let no_toolchains = ToolchainFolders::new();
    merge_entry(context, &label, &program, None, &no_toolchains)
}
