//! Switches OpenCode's shell and edit tools off, and finds what would switch them on again.
//!
//! OpenCode merges several files. A key keeps the place that it had in the first file that has it, and among permissions
//! the last key that matches decides. An agent's own permissions come after all of those.

use std::path::{Path, PathBuf};

use ravenclaws_config::foreign::Syntax;
use ravenclaws_config::{ConfigError, Places};
use ravenclaws_policy::pattern::wildcard;
use serde_json::{Value, json};

use super::journal::Changes;

const PERMISSIONS: [&str; 2] = ["bash", "edit"];
const FILE_NAMES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
const AGENT_FOLDERS: [&str; 4] = ["agent", "agents", "mode", "modes"];
const MANAGED_FOLDER: &str = "/etc/opencode";
/// The older `tools` key has these names for `edit`.
const EDITING_TOOLS: [&str; 3] = ["write", "edit", "patch"];

/// A file or a variable, and the settings in it.
struct Source {
    name: String,
    settings: Value,
}

fn keys(permission: &str) -> Vec<String> {
    vec!["permission".into(), permission.into()]
}

fn user_folder(places: &Places) -> PathBuf {
    places
        .user_config
        .ancestors()
        .nth(2)
        .unwrap_or(&places.home)
        .join("opencode")
}

/// The files that OpenCode reads in the folder of `file`, in its order. A file that it would not find there stands alone.
pub(super) fn files_beside(file: &Path, places: &Places) -> Vec<PathBuf> {
    let mut files = FILE_NAMES.map(|name| file.with_file_name(name)).to_vec();
    if file.parent() == Some(&user_folder(places)) {
        files.insert(0, file.with_file_name("config.json"));
    }
    if !files.iter().any(|known| known == file) {
        return vec![file.into()];
    }
    files.retain(|other| other == file || other.is_file());
    files
}

/// Makes the denials the last permissions of the last file, and takes their keys out of the files before it.
pub(super) fn switch_off(
    changes: &mut Changes,
    file: &Path,
    places: &Places,
) -> Result<(), ConfigError> {
    let files = files_beside(file, places);
    let mut sources = Vec::new();
    for file in &files {
        sources.push(Source {
            name: String::new(),
            settings: changes.settings_in(file)?,
        });
    }
    let merged = merge(&sources);
    let last = files.last().map_or(file, PathBuf::as_path);
    for permission in PERMISSIONS {
        if decision(&merged["permission"], permission).is_some_and(|(_, is_denied)| is_denied) {
            continue;
        }
        for file in &files {
            changes.of(file)?.replace(keys(permission), &Value::Null)?;
        }
        let for_all = changes.settings_in(last)?["permission"].take();
        if for_all.is_string() {
            changes
                .of(last)?
                .replace(vec!["permission".into()], &json!({"*": for_all}))?;
        }
        changes
            .of(last)?
            .replace(keys(permission), &"deny".into())?;
    }
    Ok(())
}

/// Why the tools are on all the same when OpenCode runs in `folder`, a sentence for each reason.
pub(super) fn still_on(
    changes: &Changes,
    file: &Path,
    folder: &Path,
    places: &Places,
) -> Vec<String> {
    let mut reasons = Vec::new();
    let sources = sources(changes, file, folder, places, &mut reasons);
    let merged = merge(&sources);
    let source_of = |has_it: &dyn Fn(&Value) -> bool| {
        sources
            .iter()
            .rfind(|source| has_it(&source.settings))
            .map_or("its settings", |source| &source.name)
    };
    for permission in PERMISSIONS {
        match decision(&merged["permission"], permission) {
            Some((_, true)) => {}
            Some((key, false)) => {
                let source =
                    source_of(&|settings| !as_object(&settings["permission"])[&key].is_null());
                reasons.push(format!(
                    "\"{key}\" under `permission` in {source} outranks the denial of `{permission}`"
                ));
            }
            None => reasons.push(format!("no file that it reads denies `{permission}`")),
        }
        for table in ["agent", "mode"] {
            for (name, agent) in merged[table].as_object().into_iter().flatten() {
                if gives(agent, permission) {
                    let source = source_of(&|settings| gives(&settings[table][name], permission));
                    reasons.push(format!(
                        "the `{name}` agent in {source} gives itself `{permission}`"
                    ));
                }
            }
        }
    }
    for source in sources
        .iter()
        .filter(|source| source.settings["permissions"].is_array())
    {
        reasons.push(format!(
            "{} has a list of `permissions`, which `install` cannot weigh",
            source.name
        ));
    }
    reasons
}

/// All that OpenCode reads, weakest first. What cannot be read is added to `reasons`.
fn sources(
    changes: &Changes,
    file: &Path,
    folder: &Path,
    places: &Places,
    reasons: &mut Vec<String>,
) -> Vec<Source> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let user_folder = user_folder(places);
    // It looks upwards as far as the top of the repository.
    let top = folder
        .ancestors()
        .find(|above| above.join(".git").exists())
        .unwrap_or(Path::new("/"));
    let nearest_first: Vec<&Path> = folder
        .ancestors()
        .take_while(|above| above.starts_with(top))
        .collect();
    let mut own_folders: Vec<PathBuf> = nearest_first
        .iter()
        .map(|above| above.join(".opencode"))
        .collect();
    own_folders.push(places.home.join(".opencode"));
    own_folders.extend(variable("OPENCODE_CONFIG_DIR").map(PathBuf::from));

    let mut files = vec![user_folder.join("config.json")];
    files.extend(FILE_NAMES.map(|name| user_folder.join(name)));
    let named_place = files.len();
    files.extend(variable("OPENCODE_CONFIG").map(PathBuf::from));
    for folder in nearest_first
        .iter()
        .rev()
        .copied()
        .chain(own_folders.iter().map(PathBuf::as_path))
    {
        files.extend(FILE_NAMES.map(|name| folder.join(name)));
    }
    if !files.iter().any(|known| known == file) {
        files.insert(named_place, file.into());
    }

    let mut read = Vec::new();
    for file in files {
        read.push((file.display().to_string(), changes.settings_in(&file)));
    }
    for agent in own_folders
        .iter()
        .chain([&user_folder])
        .flat_map(|folder| agent_files(folder))
    {
        read.push((agent.display().to_string(), agent_in(&agent)));
    }
    let name = "OPENCODE_CONFIG_CONTENT";
    read.extend(variable(name).map(|text| (name.into(), Syntax::Json.parse(&text, name))));
    for file in FILE_NAMES.map(|name| Path::new(MANAGED_FOLDER).join(name)) {
        read.push((file.display().to_string(), changes.settings_in(&file)));
    }
    let name = "OPENCODE_PERMISSION";
    if let Some(text) = variable(name) {
        read.push((
            name.into(),
            Syntax::Json
                .parse(&text, name)
                .map(|rules| json!({"permission": rules})),
        ));
    }

    let mut sources = Vec::new();
    for (name, settings) in read {
        match settings {
            Ok(settings) => sources.push(Source { name, settings }),
            Err(_) => reasons.push(format!("{name} cannot be read, and may switch them on")),
        }
    }
    sources
}

fn agent_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for name in AGENT_FOLDERS {
        let entries = ignore::WalkBuilder::new(folder.join(name))
            .standard_filters(false)
            .build()
            .flatten();
        files.extend(entries.map(ignore::DirEntry::into_path));
    }
    files.retain(|file| file.extension().is_some_and(|ending| ending == "md") && file.is_file());
    files
}

/// The settings of an agent that a Markdown file describes in its front matter.
fn agent_in(file: &Path) -> Result<Value, ConfigError> {
    let (_, text) = ravenclaws_config::read_text(file)?;
    let Some((matter, _)) = text
        .strip_prefix("---")
        .and_then(|rest| rest.split_once("\n---"))
    else {
        return Ok(Value::Null);
    };
    if !matter.contains("permission") && !matter.contains("tools") {
        return Ok(Value::Null);
    }
    let agent: Value =
        serde_saphyr::from_str(matter).map_err(|error| ConfigError(error.to_string()))?;
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    Ok(json!({"agent": {name: agent}}))
}

fn merge(sources: &[Source]) -> Value {
    let mut merged = json!({});
    for source in sources.iter().filter(|source| source.settings.is_object()) {
        let mut settings = source.settings.clone();
        if settings["permission"].is_string() {
            settings["permission"] = as_object(&settings["permission"]);
        }
        lay_over(&mut merged, settings);
    }
    merged["permission"] = permissions_of(&merged);
    merged
}

fn lay_over(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (Value::Object(lower), Value::Object(upper)) => {
            for (key, value) in upper {
                lay_over(lower.entry(key).or_insert(Value::Null), value);
            }
        }
        (lower, upper) => *lower = upper,
    }
}

/// One word stands for every key.
fn as_object(rules: &Value) -> Value {
    match rules {
        Value::Object(_) => rules.clone(),
        Value::String(_) => json!({"*": rules}),
        _ => json!({}),
    }
}

/// The `permission` of a config or an agent, laid over its older `tools`.
fn permissions_of(holder: &Value) -> Value {
    let mut rules = json!({});
    for (tool, is_on) in holder["tools"].as_object().into_iter().flatten() {
        let key = if EDITING_TOOLS.contains(&tool.as_str()) {
            "edit"
        } else {
            tool
        };
        rules[key] = if *is_on == false { "deny" } else { "allow" }.into();
    }
    lay_over(&mut rules, as_object(&holder["permission"]));
    rules
}

/// The key of `rules` that decides about `permission`, and whether it denies every use.
fn decision(rules: &Value, permission: &str) -> Option<(String, bool)> {
    for (key, inputs) in rules.as_object()?.iter().rev() {
        if !wildcard(&key.replace('?', "*"), permission) {
            continue;
        }
        for (input, action) in as_object(inputs).as_object()?.iter().rev() {
            if action != "deny" || input == "*" {
                return Some((key.clone(), action == "deny"));
            }
        }
    }
    None
}

fn gives(agent: &Value, permission: &str) -> bool {
    agent["disable"] != true
        && decision(&permissions_of(agent), permission).is_some_and(|(_, is_denied)| !is_denied)
}
