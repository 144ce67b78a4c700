//! The clients in `policies/clients.toml`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ravenclaws_config::foreign::{Forms, at};
use ravenclaws_config::{ConfigError, Places};
use ravenclaws_policy::profiles::embedded;
use ravenclaws_protocol::text::suggestion;
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub static CLIENTS: LazyLock<Vec<Client>> =
    LazyLock::new(|| embedded::<Clients>(include_str!("../../policies/clients.toml")).client);

#[derive(Deserialize)]
struct Clients {
    client: Vec<Client>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Client {
    names: Vec<String>,
    pub title: String,
    user: Vec<String>,
    project: Vec<String>,
    pub(super) tables: Vec<Vec<String>>,
    pub(super) keeps_projects: bool,
    entry: Map<String, Value>,
    pub(super) lists_command: bool,
    passes_variables: Option<Passing>,
    settings: Option<Settings>,
    pub switches: Vec<Switch>,
    pub(super) switches_need_user_file: bool,
    pub(super) outranked_by: Vec<Outranking>,
    /// It is OpenCode, whose permissions are switched by their order.
    pub orders_permissions: bool,
    pub own_tools: String,
    pub(super) variables: Forms,
}

/// A setting that keeps a client's own tools on, if it is true.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Outranking {
    pub file: String,
    pub keys: Vec<String>,
}

/// How a client that hides its variables from servers is told to pass one.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Passing {
    ByName,
    ByReference,
}

#[derive(Deserialize)]
struct Settings {
    user: String,
    project: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    pub(super) keys: Vec<String>,
    pub(super) set: Option<Value>,
    #[serde(default)]
    pub(super) add: Vec<Value>,
}

/// `text` may start with `${VARIABLE:-default}`.
pub(super) fn placed(text: &str, places: &Places, project: &Path) -> PathBuf {
    let start = text
        .strip_prefix("${")
        .and_then(|rest| rest.split_once('}'));
    let chosen = start.and_then(|(inside, rest)| {
        let (variable, default) = inside.split_once(":-")?;
        Some(
            std::env::var(variable)
                .ok()
                .filter(|value| value.starts_with('/'))
                .unwrap_or(default.into())
                + rest,
        )
    });
    places.absolute(chosen.as_deref().unwrap_or(text), project)
}

impl Client {
    pub fn named(name: &str) -> Result<&'static Self, ConfigError> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
        let is_it = |client: &&Self| {
            client
                .names
                .iter()
                .chain([&client.title])
                .any(|known| plain(known) == plain(name))
        };
        let names: Vec<&str> = CLIENTS.iter().map(Self::name).collect();
        let unknown = || {
            format!(
                "`{name}` is none of {}{}",
                names.join(", "),
                suggestion(name, names.clone())
            )
        };
        CLIENTS
            .iter()
            .find(is_it)
            .ok_or_else(|| ConfigError(unknown()))
    }

    /// The client that keeps its servers in a file of this name.
    pub(super) fn of_file(path: &Path) -> Option<&'static Self> {
        const SHARED_NAMES: [&str; 3] = ["settings.json", "mcp.json", "config.toml"];
        let path = std::path::absolute(path).ok()?;
        let is_it = |text: &String| {
            let end = Path::new(
                text.rsplit(['}', '~'])
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches('/'),
            );
            let has_shared_name = SHARED_NAMES.iter().any(|name| end.ends_with(name));
            if has_shared_name {
                path.ends_with(end)
            } else {
                path.file_name() == end.file_name()
            }
        };
        CLIENTS
            .iter()
            .find(|client| client.user.iter().chain(&client.project).any(is_it))
    }

    /// The only client that keeps its servers under the keys that `document` has.
    pub(super) fn of_document(document: &Value) -> Option<&'static Self> {
        let mut clients = CLIENTS.iter().filter(|client| {
            client
                .tables
                .iter()
                .any(|keys| at(document, keys).is_object())
        });
        let first = clients.next()?;
        clients.next().is_none().then_some(first)
    }

    pub fn name(&self) -> &str {
        &self.names[0]
    }

    /// The file with its servers: the user's, or a `project`'s.
    pub fn file(&self, places: &Places, project: Option<&Path>) -> Option<PathBuf> {
        let texts = if project.is_some() {
            &self.project
        } else {
            &self.user
        };
        let mut paths = texts
            .iter()
            .map(|text| placed(text, places, project.unwrap_or(&places.home)));
        paths.clone().find(|path| path.exists()).or(paths.next())
    }

    /// The file with its other settings, where that is another.
    pub(super) fn settings(&self, places: &Places, project: Option<&Path>) -> Option<PathBuf> {
        let text = self.settings.as_ref().map(|it| {
            if project.is_some() {
                &it.project
            } else {
                &it.user
            }
        })?;
        Some(placed(text, places, project.unwrap_or(&places.home)))
    }

    /// The entry that starts us with `config`, sets `env`, and passes the `needed` variables on.
    pub(super) fn entry(
        &self,
        binary: &Path,
        config: &Path,
        mut env: Map<String, Value>,
        needed: BTreeSet<String>,
    ) -> Value {
        let words = [
            &binary.to_string_lossy(),
            "--mcp-server",
            "--config",
            &config.to_string_lossy(),
        ]
        .map(Value::from);
        let mut entry = self.entry.clone();
        match self.lists_command {
            true => entry.extend([("command".into(), json!(words))]),
            false => entry.extend([
                ("command".into(), words[0].clone()),
                ("args".into(), json!(words[1..])),
            ]),
        }
        match self.passes_variables.filter(|_| !needed.is_empty()) {
            Some(Passing::ByName) => drop(entry.insert("env_vars".into(), json!(needed))),
            Some(Passing::ByReference) => env.extend(
                needed
                    .into_iter()
                    .map(|name| (name.clone(), format!("${name}").into())),
            ),
            None => {}
        }
        entry.extend((!env.is_empty()).then(|| {
            (
                if self.lists_command {
                    "environment"
                } else {
                    "env"
                }
                .into(),
                env.into(),
            )
        }));
        entry.into()
    }
}
