//! `audit key`, `checkpoint`, `identity` and `prune`: what a log's owner does to maintain it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ravenclaws_audit::{LogFiles, SavedCheckpoint, SigningKeys};
use ravenclaws_config::audit::Vkey;
use ravenclaws_gateway::instance::Environment;
use serde_json::json;
use tracing::{info, warn};

use super::inputs::AuditInputs;
use super::{CliError, CliResult, ExitStatus, failure, show, show_json};
use crate::admin;

/// The key that verifies what this user signs from now on. It is made if there is none.
pub fn current_key(environment: &Environment) -> Result<Vkey, CliError> {
    let keys = SigningKeys::load_or_make(&environment.state_folder)?;
    Ok(keys.current().verifier.clone())
}

/// Replaces this user's key, and records the handover at once in every log that this user has.
pub fn rotate_key(environment: &Environment) -> Result<Vkey, CliError> {
    let config = environment.load_config()?;
    let keys = SigningKeys::rotate(&environment.state_folder)?;

    let mut paths: BTreeSet<PathBuf> = SavedCheckpoint::all(&environment.state_folder)
        .into_iter()
        .filter_map(|saved| saved.log)
        .collect();
    paths.insert(LogFiles::new(&config.log).path);

    admin::block_on(async {
        for path in paths.iter().filter(|path| path.exists()) {
            let log =
                admin::open_log_for_command(environment, &config, path, "audit key --rotate")?;
            if let Err(error) = log.seal().await {
                warn!("{error}; it takes the new key when it is next written");
            }
        }
        Ok(keys.current().verifier.clone())
    })
}

/// The newest checkpoint of the given log, or else of the config's, from the state folder.
pub fn saved_checkpoint(
    inputs: &AuditInputs<'_>,
    log: Option<&Path>,
) -> Result<SavedCheckpoint, CliError> {
    let path = inputs.log_path(log)?;
    let Some(checkpoint) = SavedCheckpoint::load(&inputs.environment.state_folder, &path)? else {
        return Err(failure(format!(
            "no checkpoint of {} is kept: no run has written that log yet; \
             `ravenclaws mcp list` begins it",
            path.display()
        )));
    };
    Ok(checkpoint)
}

/// The log's origin and key, as a line of a witness's registry.
pub fn identity(inputs: &AuditInputs<'_>, log: Option<&Path>) -> Result<String, CliError> {
    let checkpoint = saved_checkpoint(inputs, log)?;
    let origin = checkpoint.note.lines().next().unwrap_or_default();
    let key = current_key(inputs.environment)?;
    Ok(format!("{origin} {key}"))
}

/// Deletes all but the newest `keep` full segments of the config's log.
pub fn prune(environment: &Environment, keep: u32, json: bool) -> CliResult {
    let config = environment.load_config()?;
    let path = AuditInputs::new(environment)
        .open_log(Some(&config.log))?
        .path;

    let report = admin::block_on(async {
        let log = admin::open_log_for_command(environment, &config, &path, "audit prune")?;
        // The log is sealed whether or not it could be pruned.
        let pruned = log.prune(keep).await;
        log.seal().await?;
        pruned.map_err(|error| failure(format!("{} is not pruned: {error}", path.display())))
    })?;
    if report.was_busy {
        return Err(failure(format!(
            "another process is busy with {}; try again",
            path.display()
        )));
    }

    if json {
        show_json(json!(report));
    } else {
        show(format!(
            "{}: segments pruned: {}",
            path.display(),
            report.segments
        ));
    }
    if report.held_for_witnesses > 0 {
        info!(
            "{} more stay until every witness has cosigned past them; \
             if you have given one up, delete {}",
            report.held_for_witnesses,
            environment.state_folder.path("witnessed").display()
        );
    }
    Ok(ExitStatus::Success)
}
