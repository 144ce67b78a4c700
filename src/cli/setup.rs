//! `init` and `import`, which write a project's config.

use std::fs;
use std::path::{Path, PathBuf};

use ravenclaws_config::{ConfigError, FILE_NAME, Options, SCHEMA, read_text};
use ravenclaws_gateway::config_edit::{self, ConfigDraft, FileRevision};
use ravenclaws_gateway::instance::Environment;
use serde_json::json;
use tracing::{info, warn};

use super::args::InitFlags;
use super::dialogue::{confirm, has_terminal, show_diff};
use super::trust::ProjectSources;
use super::{CliError, CliResult, ExitStatus, show, show_json};
use crate::setup::{
    CLIENTS, ContainerNeeds, ImportedTokens, KnownClient, add_servers, exclude_from_git,
    first_config, read_servers, schema_path,
};

/// Writes the config's JSON Schema. A failure is only a warning, since it costs nothing but
/// completion in editors.
pub fn write_schema(environment: &Environment) {
    if let Err(error) = config_edit::replace(&schema_path(&environment.dirs), SCHEMA.as_bytes()) {
        warn!("warning: {error}");
    }
}

/// Has git ignore a file that we have made, and returns what the user is to be told. A failure is
/// only a warning, since a jail's git passes over the file anyway.
pub fn keep_out_of_git(file: &Path) -> Option<String> {
    match exclude_from_git(file) {
        Ok(is_ignored) => is_ignored.then(|| {
            let path = file.to_string_lossy();
            let word = shlex::try_quote(&path).unwrap_or_default();
            format!("Git ignores it in this clone. To share it with your team: git add -f {word}")
        }),
        Err(error) => {
            warn!(
                "warning: {} could not be added to git's info/exclude: {error}",
                file.display()
            );
            None
        }
    }
}

/// The real path of `--workdir` or of the current folder, unless it is too wide to be a project.
pub fn project_folder(environment: &Environment) -> Result<PathBuf, CliError> {
    let places = &environment.dirs;
    let workdir = environment.options.explicit_workdir(places);
    let folder = workdir.as_ref().unwrap_or(&places.current);

    match folder.canonicalize() {
        Ok(real) if real.is_dir() && !places.is_too_wide(&real) => Ok(real),
        _ => Err(CliError::usage(format!(
            "{} is not a project's folder; go to one, or give --workdir DIR",
            folder.display()
        ))),
    }
}

pub fn init(environment: &Environment, flags: &InitFlags, json: bool) -> CliResult {
    let preset = &flags.preset;
    let folder = project_folder(environment)?;
    let (text, kinds) = first_config(&folder, preset, &environment.dirs);
    if flags.print {
        show(text);
        return Ok(ExitStatus::Success);
    }

    let named = environment.named_configs().pop();
    let path = named.unwrap_or_else(|| folder.join(FILE_NAME));
    if path.symlink_metadata().is_ok() && !flags.force {
        return Err(CliError::usage(format!(
            "{} exists; keep it, or replace it with --force",
            path.display()
        )));
    }
    // A cloned repository could have made the config a link to any file of the user's.
    if path.is_symlink() {
        fs::remove_file(&path)?;
    }
    let previous = if flags.force {
        fs::read(&path).ok()
    } else {
        None
    };

    // Trust is worked out from our own text, and not from whatever the file holds afterwards.
    let options = Options {
        workdir: Some(folder),
        file_overrides: vec![(path.clone(), text.clone())],
        ..environment.options.clone()
    };
    let with_new_config = Environment::new(options, environment.dirs.clone())?;
    let found = with_new_config.found_config()?;
    config_edit::replace_unchanged(&path, previous.as_deref(), text.as_bytes())?;
    if let Some(found) = &found {
        environment.state_folder.trust(&found.path, &found.digest)?;
    }
    let sources = ProjectSources::find(&with_new_config);
    sources.record(environment)?;
    write_schema(environment);
    let git_note = keep_out_of_git(&path);

    if json {
        let mut report =
            json!({"config": path.to_string_lossy(), "preset": preset, "kinds": kinds});
        sources.add_to(&mut report);
        show_json(report);
    } else {
        show_new_config(environment, &path, preset, &kinds, &sources, git_note);
    }
    Ok(ExitStatus::Success)
}

fn show_new_config(
    environment: &Environment,
    path: &Path,
    preset: &str,
    kinds: &[String],
    sources: &ProjectSources,
    git_note: Option<String>,
) {
    let mut summary = format!("Wrote and trusted {}: the {preset} preset", path.display());
    if !kinds.is_empty() {
        summary += &format!(", for {}", kinds.join(", "));
    }
    show(format!("{summary}."));
    if let Some(note) = git_note {
        show(note);
    }
    sources.show();
    show(format!(
        "For completion, its first line points editors to {}.",
        schema_path(&environment.dirs).display()
    ));
    show(
        "Next, `ravenclaws install CLIENT` puts it behind your client, \
         and `ravenclaws mcp list` shows what that will see.",
    );
}

/// `import` with no file: lists the clients' configs that exist, each with its servers.
pub fn find_clients(environment: &Environment, json: bool) -> CliResult {
    let places = &environment.dirs;
    let project = project_folder(environment).ok();

    let mut found = Vec::new();
    for client in CLIENTS.iter() {
        let user_file = client.servers_file(places, None);
        let project_file = project
            .as_deref()
            .and_then(|folder| client.servers_file(places, Some(folder)));

        for path in [user_file, project_file].into_iter().flatten() {
            if !path.is_file() {
                continue;
            }
            let name = client.name();
            let servers = server_names_in(&path, &places.current);
            if !json {
                show(format!(
                    "{name:15} {}: {}",
                    path.display(),
                    servers.join(", ")
                ));
            }
            found.push(json!({"client": name, "file": path.to_string_lossy(), "servers": servers}));
        }
    }

    if json {
        show_json(json!({"found": found}));
    } else if found.is_empty() {
        show(
            "No client's config was found. `ravenclaws import FILE` reads one, \
             and `import -` what you paste.",
        );
    } else {
        show(
            "`ravenclaws import FILE` copies a file's servers; \
             `ravenclaws install CLIENT` moves them behind us.",
        );
    }
    Ok(ExitStatus::Success)
}

/// A file that cannot be read or parsed counts as having no servers.
fn server_names_in(path: &Path, project: &Path) -> Vec<String> {
    let Ok((_, text)) = read_text(path) else {
        return Vec::new();
    };
    let servers = read_servers(path, &text, project).unwrap_or_default();
    servers.into_iter().map(|server| server.name).collect()
}

/// Copies the servers of a client's config into ours. With `print`, only shows them as TOML.
pub fn import(environment: &Environment, source: &Path, print: bool, json: bool) -> CliResult {
    let file = import_file(environment, source);
    let (_, text) = read_text(&file)?;
    let project = project_folder(environment).unwrap_or_default();
    let servers = read_servers(&file, &text, &project)?;

    if print {
        let mut tokens = ImportedTokens::new(None);
        let mut draft = ConfigDraft::default();
        let (_, notes) = add_servers(&mut draft, None, servers, &mut tokens, &|_| Ok(false))?;
        log_notes(&notes);
        show(draft.text());
        return Ok(ExitStatus::Success);
    }

    let mut tokens = ImportedTokens::new(Some(&environment.state_folder));
    let environment = with_missing_configs_empty(environment)?;
    let config = environment.load_config_as_if_trusted()?;
    let consent = |needs: &ContainerNeeds| Ok(has_terminal() && !json && ask_consent(needs)?);
    let mut added = Vec::new();
    let mut notes = Vec::new();
    let revision = environment.revise_config(&config, None, |draft| {
        (added, notes) = add_servers(draft, Some(&config), servers, &mut tokens, &consent)?;
        Ok(())
    })?;

    if revision.is_modified() {
        let is_trusted = environment.save_revision(&revision)?;
        if !is_trusted {
            notes.push(format!(
                "{} has other parts that are not trusted; read it, and run `ravenclaws trust`",
                revision.path.display()
            ));
        }
    }
    tokens.commit();
    if let Ok(config) = environment
        .with_revisions([&revision])
        .load_config_as_if_trusted()
    {
        notes.extend(environment.planner_for(config).data_left_behind(&added));
    }

    if json {
        let path = revision.path.to_string_lossy();
        show_json(json!({"config": path, "servers": added, "notes": notes}));
        return Ok(ExitStatus::Success);
    }
    if revision.is_modified() {
        show_diff(&revision.diff(&tokens.values));
    }
    log_notes(&notes);
    if added.is_empty() {
        show("No server was added.");
    } else {
        let names = added.join(", ");
        show(format!(
            "Added {names}. `ravenclaws mcp status` tries them."
        ));
    }
    Ok(ExitStatus::Success)
}

/// Asks the person at the terminal whether a container may have what it needs.
pub fn ask_consent(needs: &ContainerNeeds) -> Result<bool, ConfigError> {
    confirm(&needs.question())
        .map_err(|error| ConfigError(format!("no answer can be read: {error}")))
}

/// `source` is `-` for stdin, or a file, or else the name of a client.
fn import_file(environment: &Environment, source: &Path) -> PathBuf {
    if source == "-" {
        return "/dev/stdin".into();
    }
    if !source.exists()
        && let Some(name) = source.to_str()
        && let Ok(client) = KnownClient::named(name)
        && let Some(file) = client.servers_file(&environment.dirs, None)
    {
        return file;
    }
    source.into()
}

/// A setting in which each `--config` that does not exist yet reads as a new file.
fn with_missing_configs_empty(environment: &Environment) -> Result<Environment, CliError> {
    let mut missing = Vec::new();
    for path in environment.named_configs() {
        if !path.exists() {
            missing.push(FileRevision::open(&path)?);
        }
    }
    Ok(environment.with_revisions(&missing))
}

fn log_notes(notes: &[String]) {
    for note in notes {
        info!("{note}");
    }
}
