//! `audit key`, `checkpoint`, `identity` and `prune`: what the log's owner does for it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ravenclaws_audit::{LogFiles, SavedCheckpoint, SigningKeys};
use ravenclaws_config::audit::Vkey;
use ravenclaws_gateway::instance::Setting;
use ravenclaws_protocol::text::say;
use serde_json::json;

use super::inputs::Inputs;
use super::{Fault, Outcome, Status, show, show_json};
use crate::admin::{attend, block_on};

/// The present key. A new one is taken at once to every log that this user has.
pub fn key(setting: &Setting, rotate: bool) -> Result<Vkey, Fault> {
    if !rotate {
        return Ok(SigningKeys::load_or_make(&setting.state)?
            .current()
            .verifier
            .clone());
    }
    let (config, keys) = (setting.config()?, SigningKeys::rotate(&setting.state)?);
    let logs: BTreeSet<PathBuf> = SavedCheckpoint::all(&setting.state)
        .into_iter()
        .filter_map(|kept| kept.log)
        .chain([LogFiles::new(&config.log).path])
        .collect();
    block_on(async {
        for log in logs.iter().filter(|log| log.exists()) {
            if let Err(error) = attend(setting, &config, log, "audit key --rotate")?
                .seal()
                .await
            {
                say(format!(
                    "{error}; it takes the new key when it is next written"
                ));
            }
        }
        Ok(keys.current().verifier.clone())
    })
}

pub fn kept(inputs: &Inputs<'_>, log: Option<&Path>) -> Result<SavedCheckpoint, Fault> {
    let log = inputs.path(log)?;
    let why = "no run has written that log yet; `ravenclaws mcp list` begins it";
    let none = || {
        Fault(
            Status::Failure,
            format!("no checkpoint of {} is kept: {why}", log.display()),
        )
    };
    SavedCheckpoint::load(&inputs.setting.state, &log)?.ok_or_else(none)
}

pub fn identity(inputs: &Inputs<'_>, log: Option<&Path>) -> Result<String, Fault> {
    let note = kept(inputs, log)?.note;
    Ok(format!(
        "{} {}",
        note.lines().next().unwrap_or_default(),
        key(inputs.setting, false)?
    ))
}

pub fn prune(setting: &Setting, keep: u32, json: bool) -> Outcome {
    let config = setting.config()?;
    let path = Inputs::new(setting).log(Some(&config.log))?.path;
    let pruned = block_on(async {
        let log = attend(setting, &config, &path, "audit prune")?;
        let pruned = log.prune(keep).await;
        log.seal().await?;
        pruned.map_err(|why| {
            Fault(
                Status::Failure,
                format!("{} is not pruned: {why}", path.display()),
            )
        })
    })?;
    if pruned.was_busy {
        return Err(Fault(
            Status::Failure,
            format!("another process is busy with {}; try again", path.display()),
        ));
    }
    match json {
        true => show_json(json!(pruned)),
        false => show(format!(
            "{}: segments pruned: {}",
            path.display(),
            pruned.segments
        )),
    }
    if pruned.held_for_witnesses > 0 {
        say(format!(
            "{} more stay until every witness has cosigned past them; if you have given one up, delete {}",
            pruned.held_for_witnesses,
            setting.state.path("witnessed").display()
        ));
    }
    Ok(Status::Success)
}
