//! `cache list` and `cache clean`: the jails' caches, the shell's homes, and undo's copies.
//!
//! The homes of servers hold their data and lie in the state folder, so nothing here reaches them.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::HumanBytes;
use ravenclaws_audit::read::{EntryFilter, LogEntries};
use ravenclaws_audit::{LogFiles, RecordKind};
use ravenclaws_config::Config;
use ravenclaws_gateway::instance::Environment;
use ravenclaws_gateway::jail::{CacheLabel, JailCache, SHELL_HOME_NAME, cache_folder};
use ravenclaws_gateway::undo;
use ravenclaws_protocol::text::suggestion;
use ravenclaws_sys::paths::real_path;
use ravenclaws_undo::{ProjectStore, disk_usage};
use serde_json::{Value, json};

use super::args::{CacheCommand, CleanFlags};
use super::audit::{escape_json, one_line};
use super::dialogue::confirm;
use super::{CliError, CliResult, ExitStatus, has_terminal, show, show_json};

/// The name under which undo's copies are listed.
const UNDO: &str = "undo";
const UNKNOWN: &str = "(unknown)";

/// One row of the list.
struct KeptFolder {
    label: CacheLabel,
    bytes: u64,
    contents: Contents,
}

enum Contents {
    Cache(JailCache),
    Copies(ProjectStore),
}

impl KeptFolder {
    fn path(&self) -> &Path {
        match &self.contents {
            Contents::Cache(cache) => &cache.folder,
            Contents::Copies(store) => store.folder(),
        }
    }

    fn is_copies(&self) -> bool {
        matches!(self.contents, Contents::Copies(_))
    }

    /// A server's name stands for its cache and its installer's.
    fn is_named(&self, name: &str) -> bool {
        let own = self.label.name.as_str();
        own == name || (name != UNDO && own.split_once(' ').is_some_and(|(_, owner)| owner == name))
    }

    fn to_json(&self) -> Value {
        json!({
            "project": self.label.project,
            "name": self.label.name,
            "bytes": self.bytes,
            "path": self.path().to_string_lossy(),
        })
    }
}

pub fn run(environment: &Environment, command: CacheCommand, json: bool) -> CliResult {
    let config = environment.load_config()?;
    let mut folders = find_all(environment, &config)?;
    let (CacheCommand::List { project } | CacheCommand::Clean(CleanFlags { project, .. })) =
        &command;
    if let Some(project) = project {
        let project = real_path(&environment.dirs.current.join(project))?;
        folders.retain(|folder| Path::new(&folder.label.project).starts_with(&project));
    }

    match command {
        CacheCommand::List { .. } => list(&folders, json),
        CacheCommand::Clean(flags) => clean(folders, &config, &flags, json),
    }
}

/// All that takes up space, by project and name.
fn find_all(environment: &Environment, config: &Config) -> io::Result<Vec<KeptFolder>> {
    let caches = &environment.dirs.cache;
    let mut folders = Vec::new();
    let mut logged_labels = None;
    for cache in JailCache::all(caches) {
        let label = cache.label.clone().unwrap_or_else(|| {
            let labels = logged_labels.get_or_insert_with(|| labels_from_log(caches, &config.log));
            labels.get(&cache.folder).cloned().unwrap_or(CacheLabel {
                project: UNKNOWN.into(),
                name: UNKNOWN.into(),
            })
        });
        folders.push(KeptFolder {
            label,
            bytes: disk_usage(&cache.folder),
            contents: Contents::Cache(cache),
        });
    }

    let undo_store = undo::store(&environment.dirs);
    undo_store.sweep()?;
    for store in undo_store.projects()? {
        if let Some(entry) = store.entries()?.first() {
            folders.push(KeptFolder {
                label: CacheLabel {
                    project: entry.header.project.to_string_lossy().into(),
                    name: UNDO.into(),
                },
                bytes: disk_usage(store.folder()),
                contents: Contents::Copies(store),
            });
        }
    }

    folders.retain(|folder| folder.bytes > 0);
    folders.sort_by_cached_key(|folder| (folder.label.project.clone(), folder.label.name.clone()));
    Ok(folders)
}

/// The labels that the caches of the logged projects and servers would have, by their folders.
fn labels_from_log(caches: &Path, log: &Path) -> HashMap<PathBuf, CacheLabel> {
    let mut owners = BTreeSet::new();
    if let Ok(mut entries) = LogEntries::new(&LogFiles::new(log), EntryFilter::default()) {
        while let Ok(Some(entry)) = entries.next() {
            let record = entry.record;
            if record.kind() == RecordKind::Launch {
                for role in ["server", "installer"] {
                    let name = format!("{role} {}", record.member_text("server"));
                    owners.insert((entry.project.clone(), Some(name)));
                }
            } else if record.holds_policy() {
                owners.insert((entry.project, None));
            }
        }
    }

    let mut labels = HashMap::new();
    for (project, owner) in owners {
        let folder = cache_folder(caches, project.as_ref(), owner.as_deref());
        let name = owner.unwrap_or_else(|| "shell".into());
        labels.insert(folder, CacheLabel { project, name });
    }
    labels
}

fn list(folders: &[KeptFolder], json: bool) -> CliResult {
    if json {
        let rows = Vec::from_iter(folders.iter().map(KeptFolder::to_json));
        show_json(escape_json(
            &json!({"caches": rows, "bytes": total(folders)}).to_string(),
        ));
    } else if folders.is_empty() {
        show("Nothing is kept.");
    } else {
        show_rows(folders);
        show(format!("In all: {}", HumanBytes(total(folders))));
    }
    Ok(ExitStatus::Success)
}

fn show_rows(folders: &[KeptFolder]) {
    let mut last_project = None;
    for KeptFolder { label, bytes, .. } in folders {
        if last_project.replace(&label.project) != Some(&label.project) {
            show(one_line(&label.project));
        }
        let size = HumanBytes(*bytes).to_string();
        show(format!("  {size:>11}  {}", one_line(&label.name)));
    }
}

fn total(folders: &[KeptFolder]) -> u64 {
    folders.iter().map(|folder| folder.bytes).sum()
}

fn clean(folders: Vec<KeptFolder>, config: &Config, flags: &CleanFlags, json: bool) -> CliResult {
    let chosen = choose(folders, config, flags)?;
    if !flags.yes && has_terminal() && chosen.iter().any(KeptFolder::is_copies) {
        let copies = chosen.iter().filter(|folder| folder.is_copies());
        let projects = Vec::from_iter(copies.map(|folder| one_line(&folder.label.project)));
        let question = format!(
            "No call so far in {} could be undone any more. Go on?",
            projects.join(", ")
        );
        if !confirm(&question)? {
            return Err(CliError::failure("nothing was removed"));
        }
    }

    let mut cleaned = Vec::new();
    let mut in_use = Vec::new();
    for mut folder in chosen {
        let emptied = match &folder.contents {
            Contents::Cache(cache) if cache.is_in_use() => {
                in_use.push(folder);
                continue;
            }
            Contents::Cache(cache) => cache.empty(),
            Contents::Copies(store) => store.remove_older_than(Duration::ZERO),
        };
        emptied
            .map_err(|error| CliError::failure(format!("{}: {error}", folder.path().display())))?;
        folder.bytes = folder.bytes.saturating_sub(disk_usage(folder.path()));
        cleaned.push(folder);
    }

    if json {
        let rows = |folders: &[KeptFolder]| Vec::from_iter(folders.iter().map(KeptFolder::to_json));
        let report =
            json!({"cleaned": rows(&cleaned), "in_use": rows(&in_use), "bytes": total(&cleaned)});
        show_json(escape_json(&report.to_string()));
        return Ok(ExitStatus::Success);
    }
    show_rows(&cleaned);
    show(format!("Freed: {}", HumanBytes(total(&cleaned))));
    if !in_use.is_empty() {
        show("These stay, because a server runs from them:");
        show_rows(&in_use);
    }
    Ok(ExitStatus::Success)
}

/// With no name, every cache. Undo's copies are chosen only by name, and in one project.
fn choose(
    mut folders: Vec<KeptFolder>,
    config: &Config,
    flags: &CleanFlags,
) -> Result<Vec<KeptFolder>, CliError> {
    for name in &flags.names {
        let is_known = [UNDO, SHELL_HOME_NAME, "shell"].contains(&name.as_str())
            || config.servers.iter().any(|server| server.name == *name)
            || folders.iter().any(|folder| folder.is_named(name));
        if !is_known {
            let known = folders
                .iter()
                .filter_map(|folder| folder.label.name.rsplit(' ').next());
            return Err(CliError::usage(format!(
                "nothing is kept under the name `{name}`{}; `ravenclaws cache list` shows the names",
                suggestion(name, known)
            )));
        }
    }

    let mut own_project = None;
    for folder in folders.iter().filter(|folder| folder.is_copies()) {
        // The list is sorted, so the innermost project comes last.
        if config.workdir.starts_with(&folder.label.project) {
            own_project = Some(folder.label.project.clone());
        }
    }
    folders.retain(|folder| {
        let is_named = flags.names.iter().any(|name| folder.is_named(name));
        if folder.is_copies() {
            is_named
                && (flags.project.is_some() || own_project.as_ref() == Some(&folder.label.project))
        } else {
            is_named || flags.names.is_empty()
        }
    });
    Ok(folders)
}
