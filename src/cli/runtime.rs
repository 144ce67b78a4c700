//! Runs a command's async work: the runtime, the signals that end it, and the life of an instance.
//!
//! An instance that has started is always stopped, so its servers end and its log is sealed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ravenclaws_gateway::instance::{Environment, Instance};
use ravenclaws_gateway::upstream::{ClientOffer, Clients};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use super::CliError;

/// Every jail and connection takes a few descriptors, and the usual soft limit is only 1,024.
const WANTED_OPEN_FILES: u64 = 16_384;
/// The shutdown needs a limit, because a read of a terminal never returns by itself.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(200);

/// Completes when a signal asks us to stop. Its output is true for SIGTERM, which asks for a
/// graceful stop, and false for SIGINT and SIGHUP.
pub type StopSignal = Pin<Box<dyn Future<Output = bool>>>;

/// Catches the signals that ask us to stop, so that the log can be sealed first.
pub fn catch_stop_signals() -> io::Result<StopSignal> {
    // Once SIGXFSZ is caught, a write past the file size limit fails instead of killing us.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(Box::pin(async move {
        tokio::select! {
            _ = terminate.recv() => true,
            _ = interrupt.recv() => false,
            _ = hangup.recv() => false,
        }
    }))
}

/// Runs `work`, and fails if a signal comes first.
pub async fn unless_stopped<T>(
    stop: StopSignal,
    work: impl Future<Output = T>,
) -> Result<T, CliError> {
    tokio::select! {
        output = work => Ok(output),
        _ = stop => Err(CliError::failure("interrupted")),
    }
}

/// Runs `work` on one thread, so that a call passes from reader to gate to writer with no hand-off
/// between threads.
pub fn on_one_thread<T>(work: impl Future<Output = Result<T, CliError>>) -> Result<T, CliError> {
    raise_open_file_limit();

    let runtime = Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    result
}

/// Runs `work` with an instance, then ends its servers and seals its log.
///
/// `offer` is what the handshakes with the servers offer. With `None`, they offer what the stdio
/// client offers us.
pub fn with_instance<T>(
    environment: Environment,
    offer: Option<ClientOffer>,
    work: impl AsyncFnOnce(&Arc<Instance>, StopSignal) -> Result<T, CliError>,
) -> Result<T, CliError> {
    on_one_thread(async {
        let stop = catch_stop_signals()?;
        let instance = Arc::new(Instance::start(environment, Clients::new(offer)).await?);

        let result = tokio::select! {
            biased;
            never = instance.export_telemetry() => match never {},
            result = work(&instance, stop) => result,
            never = instance.watch_pause() => match never {},
        };
        instance.stop().await?;
        result
    })
}

fn raise_open_file_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let raised = soft.max(hard.min(WANTED_OPEN_FILES));
        let _ = setrlimit(Resource::RLIMIT_NOFILE, raised, hard);
    }
}
