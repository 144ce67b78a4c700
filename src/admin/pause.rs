//! Pauses and resumes the calls of every instance.

use std::io;

use ravenclaws_audit::Record;
use ravenclaws_audit::record::PauseRecord;
use ravenclaws_config::ConfigError;
use ravenclaws_gateway::approval::Via;
use ravenclaws_gateway::instance::{Environment, StartError};
use ravenclaws_gateway::pause as pause_flag;
use ravenclaws_store::Store;

use super::{block_on, failure, record};
use crate::control::{self, ControlCommand, ControlRequest};

/// How the running instances took a pause or a resumption.
pub struct PauseReport {
    /// How many instances answered.
    pub instances: usize,
    /// How many instances did not answer.
    pub silent: usize,
    /// Set if the pause holds, but could not be logged here.
    pub warning: Option<String>,
}

/// Pauses or resumes all calls, and tells the running instances.
///
/// A pause holds even if it cannot be logged. Calls resume only once that is logged.
pub fn set_paused(
    environment: &Environment,
    paused: bool,
    via: Via,
) -> Result<PauseReport, StartError> {
    let store = environment.store()?;
    let local = Store::local(&environment.state_folder);
    let by = via.into();

    block_on(async {
        let is_change = pause_flag::is_set(&local).await != paused
            || pause_flag::is_set(&store).await != paused;
        if is_change && !paused {
            record(environment, &[Record::Resume(PauseRecord { by })])
                .await
                .map_err(resume_not_logged)?;
        }

        write_flags(&local, &store, paused).await?;
        // This blocks the runtime, which has nothing else to do in the meantime.
        let answers = control::ask_all(
            &environment.state_folder,
            &ControlRequest::to_all(ControlCommand::RefreshPause),
        )?;

        let mut warning = None;
        if is_change
            && paused
            && let Err(error) = record(environment, &[Record::Pause(PauseRecord { by })]).await
        {
            warning = Some(format!(
                "only running instances have logged this pause: {error}"
            ));
        }

        let instances = answers.iter().filter(|answer| answer.is_ok()).count();
        Ok(PauseReport {
            instances,
            silent: answers.len() - instances,
            warning,
        })
    })
}

/// An error in the config stays one, because it has an exit status of its own.
fn resume_not_logged(error: StartError) -> StartError {
    let message = format!("calls stay paused, since resuming cannot be logged: {error}");
    match error {
        StartError::Config(_) => ConfigError(message).into(),
        _ => failure(message),
    }
}

/// Among replicas, only the shared store holds a pause, so that any of them can lift it. If that
/// store cannot be written, the state folder holds the pause, so that this machine still stops.
async fn write_flags(local: &Store, store: &Store, paused: bool) -> Result<(), StartError> {
    let mut shared_write = Ok(());
    if store.is_shared() {
        shared_write = write_flag(store, paused).await;
    }
    let is_in_shared_store = store.is_shared() && shared_write.is_ok();

    if let Err(error) = write_flag(local, paused && !is_in_shared_store).await {
        return Err(failure(format!(
            "nothing has changed: the state folder cannot be written: {error}"
        )));
    }
    shared_write.map_err(|error| {
        failure(format!(
            "only this machine has followed, and not its replicas: {error}"
        ))
    })
}

async fn write_flag(store: &Store, paused: bool) -> io::Result<()> {
    if paused {
        pause_flag::set(store).await
    } else {
        pause_flag::clear(store).await
    }
}
