//! A running proxy. It builds the pipeline from a config, and builds it again when the config is
//! edited or the client names its project.
//!
//! A new config comes into force whole or not at all. While it is broken or only partly saved, the
//! old policy stays in force.

mod edit;
mod environment;
mod reload;
mod saving;
mod stamps;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{future, io};

use nix::unistd::gethostname;
use ravenclaws_audit::record::{KernelFeatures, RunDescription};
use ravenclaws_audit::{Log, LogContext, LogError, Ticket, recorded_policy};
use ravenclaws_config::{Config, ConfigError};
use ravenclaws_jail::landlock_abi;
use ravenclaws_policy::LaunchKind;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::{VERSION, lock};
use ravenclaws_store::{StateFolder, Store};
use ravenclaws_sys::process::user_name;
use serde_json::json;
use tokio::time::sleep;
use url::Url;

pub use self::environment::Environment;
use self::stamps::ConfigStamps;
use crate::pipeline::{Gate, SharedState};
use crate::plan::Planner;
use crate::telemetry::Exporter;
use crate::undo;
use crate::upstream::Clients;

/// How often the config's files, and the pause, are checked for a change.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long telemetry waits before it tries again to have its start logged.
const EXPORT_RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Why a config could not be put in force, or a command could not use what the config names.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// One run of the proxy, which outlives any one policy.
pub struct Instance {
    pub shared: Arc<SharedState>,
    pub exporter: Option<Exporter>,
    active: Mutex<ActiveConfig>,
    started_without_workdir: bool,
}

/// The config that is in force, and all else that a reload changes.
struct ActiveConfig {
    environment: Environment,
    gate: Arc<Gate>,
    /// Every log that this run has opened.
    logs: Vec<Log>,
    /// The stamps of the config's files, from before they were last read.
    stamps: ConfigStamps,
    /// Why the config that was last read is not in force.
    config_error: Option<String>,
}

impl Instance {
    /// Reads the config, opens the store and the log, and puts the policy in force.
    pub async fn start(
        environment: Environment,
        clients: Arc<Clients>,
    ) -> Result<Self, StartError> {
        let (config, stamps_before_read) = environment.config_once_saved()?;
        let planner = environment.announce_and_plan(config);

        let state_folder = &environment.state_folder;
        let store = Store::open(state_folder, planner.config.store.as_ref())?;
        let shared = SharedState::new(clients, state_folder.clone(), store).await?;
        let telemetry = planner.config.telemetry.as_ref();
        let exporter = telemetry.map(|telemetry| Exporter::new(telemetry, &shared.instance_id));

        undo::sweep_if_due(planner.undo_store.clone());

        let mut logs = Vec::new();
        let gate = build_gate(planner, state_folder, &mut logs, &shared, exporter.as_ref())?;

        let config = &gate.planner.config;
        let stamps = stamps_before_read.for_paths(environment.watched_files(&config.files));
        let started_without_workdir = config.unchosen_workdir.is_some();
        Ok(Self {
            shared,
            exporter,
            active: Mutex::new(ActiveConfig {
                environment,
                gate,
                logs,
                stamps,
                config_error: None,
            }),
            started_without_workdir,
        })
    }

    /// The entrance to the pipeline under the policy that is in force at this moment.
    pub fn gate(&self) -> Arc<Gate> {
        lock(&self.active).gate.clone()
    }

    /// What this run was started with, and the client's root if that has become the workdir.
    pub fn environment(&self) -> Environment {
        lock(&self.active).environment.clone()
    }

    /// Why the saved config is not in force. `None` if it is.
    pub fn config_error(&self) -> Option<String> {
        lock(&self.active).config_error.clone()
    }

    /// Whether the client's first root should become the workdir. That is so if this run has a
    /// single client, and was started with no usable workdir.
    pub fn wants_root(&self) -> bool {
        self.started_without_workdir && !self.shared.clients.is_shared
    }

    /// Polls for a pause. This is for a run that `ravenclaws pause` cannot reach through a socket.
    pub async fn watch_pause(&self) -> Infallible {
        loop {
            sleep(POLL_INTERVAL).await;
            self.shared.refresh().await;
        }
    }

    /// Stops the servers, seals the logs, and sends the last of the telemetry.
    pub async fn stop(&self) -> Result<(), LogError> {
        self.shared.shut_down().await;
        lock(&self.active).environment.remove_scratch();

        // Connecting is logged, so it has to happen before the logs are sealed.
        if let Some(exporter) = &self.exporter
            && !exporter.is_connected().await
            && let Some(ticket) = self.admit_export(exporter).await
        {
            exporter.connect(&ticket).await;
        }

        let logs = lock(&self.active).logs.clone();
        for log in logs {
            log.seal().await?;
        }

        if let Some(exporter) = &self.exporter {
            exporter.finish().await;
        }
        Ok(())
    }

    /// Sends telemetry, if that is configured. Nothing is sent until its start has been logged.
    pub async fn export_telemetry(&self) -> Infallible {
        let Some(exporter) = &self.exporter else {
            return future::pending().await;
        };
        loop {
            if let Some(ticket) = self.admit_export(exporter).await {
                return exporter.run(&ticket).await;
            }
            sleep(EXPORT_RETRY_INTERVAL).await;
        }
    }

    async fn admit_export(&self, exporter: &Exporter) -> Option<Ticket<Url>> {
        let details = json!({"telemetry": true, "url": exporter.origin()});
        self.gate()
            .launcher
            .endpoint(LaunchKind::Telemetry, exporter.url().clone(), details)
            .await
            .ok()
    }
}

/// Records the policy of `planner` in its log, and then puts that policy in force.
///
/// `logs` are the logs that this run has open. One more is opened if the config names another.
fn build_gate(
    planner: Planner,
    state_folder: &StateFolder,
    logs: &mut Vec<Log>,
    shared: &Arc<SharedState>,
    exporter: Option<&Exporter>,
) -> Result<Arc<Gate>, StartError> {
    for warning in planner.unknown_tool_warnings() {
        tracing::warn!("warning: {warning}");
    }

    let config = &planner.config;
    let redactor = Arc::new(Redactor::new(config.secrets.clone()));
    let policy_json = recorded_policy(config, &redactor)
        .map_err(|error| ConfigError(format!("the policy cannot be recorded: {error}")))?;
    let context = LogContext {
        tap: exporter.map(|exporter| exporter.tap.clone()),
        ..LogContext::new(config, &policy_json, redactor.clone())
    };
    let description = describe_run(config, &policy_json, &context.policy_hash);

    let log = match logs.iter().find(|log| log.path() == config.log) {
        Some(open_log) => open_log.reloaded(context, &description),
        None => {
            let log = Log::open(&config.log, state_folder, context, &description)?;
            logs.push(log.clone());
            log
        }
    };
    Ok(shared.apply_policy(planner, &log, &redactor))
}

fn describe_run(config: &Config, policy_json: &str, policy_hash: &str) -> RunDescription {
    let kernel = KernelFeatures {
        landlock_abi: landlock_abi().ok(),
    };
    let user = user_name();
    let host = gethostname().unwrap_or_default();
    RunDescription {
        version: VERSION.into(),
        command: None,
        kernel: Some(kernel),
        user: Some(user),
        host: Some(host.to_string_lossy().into_owned()),
        workdir: Some(config.workdir.to_string_lossy().into_owned()),
        sandbox_enabled: Some(config.sandbox_enabled),
        policy_hash: Some(policy_hash.into()),
        policy: Some(serde_json::from_str(policy_json).unwrap_or_default()),
    }
}
