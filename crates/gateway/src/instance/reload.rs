//! Replaces the config of a running instance, after an edit or when the client names its project.
//!
//! Edits are noticed by polling, which sees every way of saving a file, through links too.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ravenclaws_audit::Record;
use ravenclaws_audit::record::RefusedReloadRecord;
use ravenclaws_config::{Config, ConfigError, Options};
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::{Raw, lock};
use rmcp::model::{ConstString, LoggingMessageNotificationMethod};
use serde_json::json;
use tokio::time::sleep;

use super::saving::{check_no_file_is_gone, check_no_settings_are_lost, may_be_partly_saved};
use super::stamps::ConfigStamps;
use super::{ActiveConfig, Environment, Instance, POLL_INTERVAL, StartError, build_gate};

/// How often a refused config is tried again while none of the watched files changes.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

impl Instance {
    /// Reloads the config after each change. It waits until two polls in a row find the files the
    /// same, so that none is read half written.
    pub async fn watch_config(&self) -> Infallible {
        let mut at_previous_poll = None;
        let mut last_attempt = Instant::now();
        loop {
            sleep(POLL_INTERVAL).await;
            let when_read = lock(&self.active).stamps.clone();
            let current = when_read.retake();

            let has_changed = current != when_read;
            // The broken file may not be watched, because no usable config has named it yet.
            let is_retry_due =
                self.config_error().is_some() && last_attempt.elapsed() > RETRY_INTERVAL;
            let has_settled = at_previous_poll.as_ref() == Some(&current);
            if (has_changed || is_retry_due) && has_settled {
                self.reload();
                last_attempt = Instant::now();
            }
            at_previous_poll = Some(current);
        }
    }

    /// Puts the saved config in force. If it is broken, the old policy stays, and the user, the log
    /// and the local clients are told.
    pub fn reload(&self) {
        let mut active = lock(&self.active);
        let old_gate = active.gate.clone();
        let old_config = &old_gate.planner.config;
        let stamps = active.stamps.retake();
        let environment = active.environment.clone();

        let config = match read_again(&environment, old_config) {
            Ok(config) => config,
            Err(error) => {
                self.refuse_reload(&mut active, &error.to_string(), stamps);
                return;
            }
        };
        if may_be_partly_saved(old_config, &active.stamps, &config, &stamps) {
            // The old stamps stay, so the next poll reads the files again.
            return;
        }

        match self.activate(&mut active, environment, config, &stamps) {
            Ok(()) => announce_reload(old_config, &active.gate.planner.config),
            Err(error) => self.refuse_reload(&mut active, &error.to_string(), stamps),
        }
    }

    /// Makes the client's root the workdir, and puts the config for that folder in force.
    pub fn adopt_root(&self, root: PathBuf) {
        let mut active = lock(&self.active);
        let config = &active.gate.planner.config;
        let is_already_workdir = config.unchosen_workdir.is_none()
            && root.canonicalize().is_ok_and(|root| root == config.workdir);
        if is_already_workdir {
            return;
        }

        if let Err(error) = self.activate_with_root(&mut active, root) {
            tracing::warn!("the client's root cannot be the workdir: {error}");
        }
    }

    fn activate_with_root(
        &self,
        active: &mut ActiveConfig,
        root: PathBuf,
    ) -> Result<(), StartError> {
        let environment = active.environment.with_options(Options {
            root: Some(root),
            ..active.environment.options.clone()
        });
        let (config, stamps_before_read) = environment.config_once_saved()?;
        self.activate(active, environment, config, &stamps_before_read)
    }

    /// Puts `config` in force. On an error, the old policy stays.
    fn activate(
        &self,
        active: &mut ActiveConfig,
        environment: Environment,
        config: Config,
        stamps_before_read: &ConfigStamps,
    ) -> Result<(), StartError> {
        let old_config = &active.gate.planner.config;
        check_no_settings_are_lost(&environment, old_config, &config)?;
        let planner = environment.announce_and_plan(config);
        check_needs_no_restart(old_config, &planner.config)?;

        active.gate = build_gate(
            planner,
            &environment.state_folder,
            &mut active.logs,
            &self.shared,
            self.exporter.as_ref(),
        )?;

        let watched = environment.watched_files(&active.gate.planner.config.files);
        active.stamps = stamps_before_read.for_paths(watched);
        active.environment = environment;
        active.config_error = None;
        Ok(())
    }

    /// Reports that the config whose files have `stamps` cannot be used. A retry that fails for
    /// the same reason, with the same files, is not reported again.
    fn refuse_reload(&self, active: &mut ActiveConfig, error: &str, stamps: ConfigStamps) {
        let redactor = Redactor::new(active.gate.planner.config.secrets.clone());
        let reason = redactor.redact_text(error).into_owned();
        if active.config_error.as_ref() == Some(&reason) && active.stamps == stamps {
            return;
        }

        let notice = format!(
            "the changed config cannot be used, so the old policy stays in force: {reason}"
        );
        tracing::warn!("{notice}");
        let record = Record::RefusedReload(RefusedReloadRecord {
            reason: reason.clone(),
        });
        active.gate.log.note(&record);
        self.send_error_to_local_clients(notice);

        active.stamps = stamps;
        active.config_error = Some(reason);
    }

    fn send_error_to_local_clients(&self, text: String) {
        let params = error_log_message(text);
        for resident in self.shared.clients.sessions() {
            if resident.caller.principal.is_local()
                && let Some(peer) = &resident.peer
            {
                peer.channel
                    .notify(LoggingMessageNotificationMethod::VALUE, &params);
            }
        }
    }
}

fn read_again(environment: &Environment, old_config: &Config) -> Result<Config, ConfigError> {
    check_no_file_is_gone(environment, old_config)?;
    environment.load_config()
}

/// Refuses a change to the sections that a running instance cannot apply in full. Half of such a
/// change would be worse than none: tokens checked by the old issuer, or two stores in use.
fn check_needs_no_restart(old: &Config, new: &Config) -> Result<(), ConfigError> {
    if sections_fixed_at_start(new) != sections_fixed_at_start(old) {
        let message = "[http], [state] and [telemetry] change only with a new start";
        return Err(ConfigError(message.into()));
    }
    Ok(())
}

/// Those sections as text, for comparing them.
fn sections_fixed_at_start(config: &Config) -> String {
    format!("{:?}", (&config.http, &config.store, &config.telemetry))
}

fn announce_reload(old: &Config, new: &Config) {
    let caveat = if old.limits.fixed_at_transport_start() == new.limits.fixed_at_transport_start() {
        ""
    } else {
        ", but its limits on clients apply only from the next start"
    };
    tracing::info!("the config has changed, and is now in force{caveat}");
}

/// The parameters of a `notifications/message` that reports an error of ours.
#[expect(
    deprecated,
    reason = "MCP deprecates logging, but clients still use it"
)]
fn error_log_message(text: String) -> Raw {
    use rmcp::model::{LoggingLevel, LoggingMessageNotificationParam};

    let params = LoggingMessageNotificationParam::new(LoggingLevel::Error, text.into());
    json!(params.with_logger("ravenclaws")).into()
}
