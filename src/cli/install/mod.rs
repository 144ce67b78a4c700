//! `install`: moves a client's servers behind ravenclaws.
//!
//! It plans the changes, tries the servers in their jails, and shows the diff. The configs are
//! changed only after that, and only with the consent of a person who is at the terminal.

mod trial;
mod undo;

use std::path::PathBuf;

use ravenclaws_gateway::instance::Environment;
use serde_json::json;

use super::args::InstallFlags;
use super::diagnostics::print_message;
use super::dialogue::{confirm, show_diff};
use super::setup::{ask_consent, keep_out_of_git, project_folder, write_schema};
use super::{CliError, CliResult, ExitStatus, has_terminal, show, show_json};
use crate::setup::{
    ContainerConsent, ImportedTokens, InstallJournal, InstallOptions, Installation, KnownClient,
};

/// The lock in the state folder that is held while a client's files are changed.
const INSTALL_LOCK: &str = "installs.lock";

/// Whether a person is asked questions.
#[derive(Clone, Copy, PartialEq)]
enum Prompting {
    Interactive,
    Unattended,
}

pub fn run(environment: &Environment, flags: &InstallFlags, json: bool) -> CliResult {
    let client = KnownClient::named(&flags.client)?;
    if flags.undo {
        return undo::run(environment, client, flags, json);
    }

    let mut installation = plan(environment, client, flags, json)?;
    let diff: String = installation
        .revisions()
        .map(|(revision, _)| revision.diff(&installation.tokens.values))
        .collect();
    if !json {
        show_diff(&diff);
        for note in &installation.notes {
            print_message(note);
        }
    }

    let is_installed = !diff.is_empty() && is_confirmed(flags, json)?;
    let mut backups = Vec::new();
    let mut git_notes = Vec::new();
    if is_installed {
        backups = apply(environment, client, &mut installation)?;
        git_notes = keep_new_files_out_of_git(environment, &installation);
    }

    if json {
        let servers: Vec<&String> = installation
            .configs
            .iter()
            .flat_map(|config| &config.moved_servers)
            .collect();
        show_json(json!({
            "installed": is_installed,
            "servers": servers,
            "diff": diff,
            "backups": backups,
            "notes": installation.notes,
        }));
    } else if is_installed {
        for note in git_notes {
            show(note);
        }
        show_installed(client, &installation, &backups);
    } else if diff.is_empty() {
        show(format!("{} is set up already.", client.title));
    } else {
        show("Nothing is changed.");
    }
    Ok(ExitStatus::Success)
}

/// Works out every change, with the notes for the user.
fn plan<'a>(
    environment: &'a Environment,
    client: &'static KnownClient,
    flags: &InstallFlags,
    json: bool,
) -> Result<Installation<'a>, CliError> {
    let prompting = if has_terminal() && !flags.yes && !flags.print && !json {
        Prompting::Interactive
    } else {
        Prompting::Unattended
    };
    let options = choose_options(environment, client, flags, prompting)?;
    let token_store = if flags.print {
        None
    } else {
        Some(&environment.state_folder)
    };
    let tokens = ImportedTokens::new(token_store);
    let consent: ContainerConsent<'_> = if flags.allow_containers {
        &|_| Ok(true)
    } else if prompting == Prompting::Interactive {
        &ask_consent
    } else {
        &|_| Ok(false)
    };
    let mut installation =
        Installation::plan(client, &environment.dirs, &options, tokens, consent)?;

    for index in 0..installation.configs.len() {
        check_config(environment, &mut installation, index, flags, prompting)?;
    }
    let note = own_tools_note(client, &options, &installation);
    installation.notes.push(note);
    Ok(installation)
}

fn choose_options(
    environment: &Environment,
    client: &KnownClient,
    flags: &InstallFlags,
    prompting: Prompting,
) -> Result<InstallOptions, CliError> {
    let current = &environment.dirs.current;
    let file = flags.file.as_ref().map(|file| current.join(file));
    let project = if flags.project {
        Some(project_folder(environment)?)
    } else {
        None
    };

    let mut disables_own_tools = flags.disable_own_tools;
    if !disables_own_tools && prompting == Prompting::Interactive && can_disable_own_tools(client) {
        disables_own_tools = confirm(&format!(
            "{}'s own shell and edit tools do not pass through ravenclaws. \
             Switch them off, and use ours?",
            client.title
        ))?;
    }
    Ok(InstallOptions {
        file,
        project,
        disables_own_tools,
    })
}

fn can_disable_own_tools(client: &KnownClient) -> bool {
    client.orders_permissions || !client.switches.is_empty()
}

/// Checks that the planned config at `index` loads, and tries the servers that move into it.
fn check_config(
    environment: &Environment,
    installation: &mut Installation<'_>,
    index: usize,
    flags: &InstallFlags,
    prompting: Prompting,
) -> Result<(), CliError> {
    let Installation { configs, notes, .. } = installation;
    let before_trial = trial::setting_for(environment, configs, index)?;
    before_trial.load_config()?;

    if !flags.print && !configs[index].moved_servers.is_empty() {
        trial::run(&before_trial, &mut configs[index], prompting, notes)?;
        // The trial may have added grants, with which the config must still load.
        trial::setting_for(environment, configs, index)?.load_config()?;
    }

    let after_trial = trial::setting_for(environment, configs, index)?;
    let planner = after_trial.load_planner()?;
    notes.extend(planner.data_left_behind(&configs[index].moved_servers));
    Ok(())
}

/// Says whether the client's own tools, which we cannot guard, remain in use.
fn own_tools_note(
    client: &KnownClient,
    options: &InstallOptions,
    installation: &Installation<'_>,
) -> String {
    let title = &client.title;
    let advice = &client.own_tools_note;
    let obstacles = &installation.reasons_tools_stay_on;

    if !can_disable_own_tools(client) {
        format!("{title}'s own tools do not pass through ravenclaws. {advice}")
    } else if !options.disables_own_tools {
        format!(
            "{title}'s own shell and edit tools do not pass through ravenclaws; \
             --disable-own-tools switches them off"
        )
    } else if obstacles.is_empty() {
        format!("{title}'s own shell and edit tools are switched off. {advice}")
    } else {
        let obstacles = obstacles.join("\n  ");
        format!("{title}'s own shell and edit tools are NOT off:\n  {obstacles}")
    }
}

/// Whether the changes that were shown are to be made. Only a person at a terminal is asked.
fn is_confirmed(flags: &InstallFlags, json: bool) -> Result<bool, CliError> {
    if flags.print {
        return Ok(false);
    }
    if flags.yes || json || !has_terminal() {
        return Ok(true);
    }
    Ok(confirm("Make these changes?")?)
}

/// Writes the changes, and returns the paths of the backups.
fn apply(
    environment: &Environment,
    client: &KnownClient,
    installation: &mut Installation<'_>,
) -> Result<Vec<PathBuf>, CliError> {
    let _lock = environment.state_folder.lock(INSTALL_LOCK)?;
    installation.tokens.commit();
    let backups = InstallJournal::load(&environment.state_folder, client.name())?
        .apply(installation.revisions())?;
    write_schema(environment);
    Ok(backups)
}

/// Returns a note for each file that has been made in the project, and that git now ignores.
fn keep_new_files_out_of_git(
    environment: &Environment,
    installation: &Installation<'_>,
) -> Vec<String> {
    let mut notes = Vec::new();
    let Ok(project) = project_folder(environment) else {
        return notes;
    };
    for (revision, _) in installation.revisions() {
        let path = &revision.path;
        if revision.original_bytes.is_none()
            && path.starts_with(&project)
            && let Some(note) = keep_out_of_git(path)
        {
            notes.push(format!("Made {}. {note}", path.display()));
        }
    }
    notes
}

fn show_installed(client: &KnownClient, installation: &Installation<'_>, backups: &[PathBuf]) {
    for path in backups {
        show(format!("Backup: {}", path.display()));
    }

    let config = installation.configs.last().expect("a plan has a config");
    show(format!(
        "Installed. Start {} again; its tools are now named SERVER__TOOL, \
         in the server `ravenclaws`.\n\
         If one is denied what it needs: ravenclaws policy learn --config {}\n\
         To go back: ravenclaws install {} --undo",
        client.title,
        config.revision.path.display(),
        client.name()
    ));
}
