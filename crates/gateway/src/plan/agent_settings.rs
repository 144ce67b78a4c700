//! Reads the commands and paths that an agent's, editor's or hook manager's settings name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use ravenclaws_config::foreign::json_options;
use ravenclaws_policy::pattern::wildcard;
use ravenclaws_policy::profiles::embedded;
use ravenclaws_protocol::lock;
use ravenclaws_store::Stamp;
use serde::Deserialize;
use serde_json::{Map, Value};

/// A larger file is not read.
const MAX_BYTES: u64 = 16 << 20;
/// A shell script is parsed for each search, so a larger one is not read.
const MAX_SCRIPT_BYTES: usize = 128 << 10;
/// The cache is emptied when it holds this many files.
const MAX_CACHED: usize = 8192;

/// `policies/agents.toml`, which explains the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agents {
    pub settings: Vec<String>,
    command_keys: Vec<String>,
    path_keys: Vec<String>,
    pub interpreters: Vec<String>,
    pub runners: Vec<String>,
    pub leading_words: Vec<String>,
    pub folder_options: Vec<String>,
    pub script_endings: Vec<String>,
}

pub static AGENTS: LazyLock<Agents> =
    LazyLock::new(|| embedded(include_str!("../../../../policies/agents.toml")));

/// Something that a file of settings has run or loaded.
pub enum Mention {
    Command {
        line: String,
        folder: Option<String>,
    },
    /// The whole text of a shell script.
    Script(String),
    Path(String),
}

struct Cached {
    stamp: Stamp,
    project: PathBuf,
    mentions: Arc<Vec<Mention>>,
}

static CACHE: LazyLock<Mutex<HashMap<PathBuf, Cached>>> = LazyLock::new(Mutex::default);

/// What `file` names for `project`. A file that cannot be parsed names nothing, as its owner cannot use it either.
pub fn mentions(file: &Path, project: &Path) -> Arc<Vec<Mention>> {
    let stamp = match file.metadata() {
        Ok(about) if about.is_file() && about.len() <= MAX_BYTES => Stamp::of(&about),
        _ => return Arc::default(),
    };
    let mut cache = lock(&CACHE);
    if let Some(cached) = cache.get(file)
        && cached.stamp == stamp
        && cached.project == project
    {
        return cached.mentions.clone();
    }
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    let mentions = Arc::new(read(file, project));
    cache.insert(
        file.into(),
        Cached {
            stamp,
            project: project.into(),
            mentions: mentions.clone(),
        },
    );
    mentions
}

fn read(file: &Path, project: &Path) -> Vec<Mention> {
    let bytes = file
        .canonicalize()
        .and_then(|real| crate::tools::content_of(&real, MAX_BYTES >> 20));
    let text = encoding_rs::UTF_8
        .decode(&bytes.unwrap_or_default())
        .0
        .replace("\r\n", "\n");
    let settings: Option<Value> = match file.extension().and_then(|ending| ending.to_str()) {
        Some("json" | "jsonc" | "hook") => json(&text),
        Some("toml") => toml::from_str(&text).ok(),
        Some("yml" | "yaml") => serde_saphyr::from_str(&text).ok(),
        Some("md") => front_matter(&text).and_then(|head| serde_saphyr::from_str(head).ok()),
        Some("sh" | "bash") | None if text.len() <= MAX_SCRIPT_BYTES && is_for_shell(&text) => {
            return vec![Mention::Script(text)];
        }
        _ => None,
    };
    let mut settings = settings.unwrap_or_default();
    // VS Code runs a task by itself only if that has `runOptions`.
    if let Some(tasks) = settings.get_mut("tasks").and_then(Value::as_array_mut) {
        tasks.retain(|task| task.get("runOptions").is_some());
    }
    // Claude Code keeps the servers of every project in one file.
    if let Some(projects) = settings.get_mut("projects").and_then(Value::as_object_mut) {
        projects.retain(|folder, _| project.starts_with(folder));
    }
    let mut found = Vec::new();
    collect(&settings, &mut found);
    found
}

fn json(text: &str) -> Option<Value> {
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &json_options()).ok()?;
    parsed.value.map(Value::from)
}

fn front_matter(text: &str) -> Option<&str> {
    let (head, _) = text.strip_prefix("---")?.split_once("\n---")?;
    Some(head)
}

fn is_for_shell(text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or_default();
    !text.contains('\0') && (!first_line.starts_with("#!") || first_line.contains("sh"))
}

/// The parsers bound the depth of `value`.
fn collect(value: &Value, found: &mut Vec<Mention>) {
    match value {
        Value::Array(items) => {
            for item in items {
                collect(item, found);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                let key = key.to_lowercase();
                if AGENTS
                    .command_keys
                    .iter()
                    .any(|pattern| wildcard(pattern, &key))
                {
                    collect_command(member, members, found);
                } else if AGENTS.path_keys.contains(&key) {
                    found.extend(
                        strings(member)
                            .into_iter()
                            .map(|path| Mention::Path(path.into())),
                    );
                }
                collect(member, found);
            }
        }
        _ => {}
    }
}

fn collect_command(command: &Value, beside: &Map<String, Value>, found: &mut Vec<Mention>) {
    let folder = beside.get("cwd").and_then(Value::as_str);
    let mut add = |line: String| {
        found.push(Mention::Command {
            line,
            folder: folder.map(String::from),
        })
    };
    let arguments = beside.get("args").map(strings).unwrap_or_default();
    let arguments = shlex::try_join(arguments).unwrap_or_default();
    // Some clients take a string for a line of shell and others for one word, and a list for lines or for words.
    let words = strings(command);
    for line in &words {
        add(format!("{line} {arguments}"));
    }
    if command.is_array() || beside.contains_key("args") {
        add(format!(
            "{} {arguments}",
            shlex::try_join(words).unwrap_or_default()
        ));
    }
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}
