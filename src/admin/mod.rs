//! What a person does to the calls of all instances, from a terminal or from the console.
//!
//! Each act is logged. An act that widens what may run takes effect only once it is logged. An act
//! that narrows it takes effect first, so that a broken log cannot keep a person from saying no.
//!
//! The functions that perform acts block, and each runs a runtime of its own. Async code must
//! therefore not call them.

mod access;
mod approvals;
mod pause;
mod pins;
mod undo;

use std::io;
use std::path::Path;
use std::sync::Arc;

use ravenclaws_audit::record::RunDescription;
use ravenclaws_audit::{Log, LogContext, LogError, LogFiles, Record};
use ravenclaws_config::Config;
use ravenclaws_config::audit::AuditSettings;
use ravenclaws_gateway::instance::{Environment, StartError};
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::VERSION;
use tokio::runtime::Builder;

pub use self::access::{grant_access, restore_access, revoke_access, revoke_user};
pub use self::approvals::{answer_request, revoke_approval, waiting_request};
pub use self::pause::set_paused;
pub use self::pins::accept_pins;
pub use self::undo::{CompletedUndo, UndoRequest, calls_of, undo};

/// Runs `work` to its end on a new runtime. It panics if it is called from async code.
pub fn block_on<T, E: From<io::Error>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // Dropping the runtime would wait for a name lookup that hangs, which cannot be cancelled.
    runtime.shutdown_background();
    result
}

/// Opens a log for a run that makes no call. The run's `start` record names `command`.
///
/// The config's audit settings apply only to the config's own log. No segment is ever pruned.
pub fn open_log_for_command(
    environment: &Environment,
    config: &Config,
    log: &Path,
    command: &str,
) -> Result<Log, LogError> {
    let description = RunDescription {
        command: Some(command.into()),
        ..RunDescription::default()
    };
    open_log_for_run(environment, config, log, description)
}

/// Like [`open_log_for_command`], for a run that has more to say of itself.
fn open_log_for_run(
    environment: &Environment,
    config: &Config,
    log: &Path,
    mut description: RunDescription,
) -> Result<Log, LogError> {
    let redactor = Arc::new(Redactor::new(config.secrets.clone()));
    let mut context = LogContext::new(config, "", redactor);
    if log != LogFiles::new(&config.log).path {
        context.settings = AuditSettings::default();
    }
    context.settings.keep_segments = None;

    description.version = VERSION.into();
    Log::open(log, &environment.state_folder, context, &description)
}

/// Adds records of one kind to the config's log, and seals it. They form a run of their own, whose
/// `command` is the name of that kind.
async fn record(environment: &Environment, records: &[Record]) -> Result<(), StartError> {
    let Some(first) = records.first() else {
        return Ok(());
    };
    let config = environment.load_config()?;
    let path = LogFiles::new(&config.log).path;

    let log = open_log_for_command(environment, &config, &path, first.kind().name())?;
    for record in records {
        log.note(record);
    }
    log.seal().await?;
    Ok(())
}

fn failure(message: impl Into<String>) -> StartError {
    io::Error::other(message.into()).into()
}
