//! The requests and replies of the control socket. Instances of other versions may be running, so
//! the names in their JSON must not change.

use std::path::PathBuf;
use std::process;

use ravenclaws_gateway::instance::Instance;
use ravenclaws_gateway::servers::ServerReport;
use ravenclaws_protocol::Effect;
use serde::{Deserialize, Serialize};

use crate::setup::ConfigChange;

/// A command, and the instances that it is meant for.
#[derive(Serialize, Deserialize)]
pub struct ControlRequest {
    /// If any are given, only an instance that uses one of these files takes part.
    pub configs: Vec<PathBuf>,
    /// If it is given, only that process takes part.
    pub pid: Option<u32>,
    pub command: ControlCommand,
}

impl ControlRequest {
    pub fn to_all(command: ControlCommand) -> Self {
        Self {
            configs: Vec::new(),
            pid: None,
            command,
        }
    }
}

/// What an instance does before it replies with its status.
///
/// Every command first makes the instance check whether calls are paused. Only `Status` and
/// `Retry` wait for servers that are starting.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ControlCommand {
    Status,
    /// Connect again to the named server, or else to each one that is disconnected.
    Retry(Option<String>),
    /// Only check whether calls are paused.
    #[serde(rename = "heed")]
    RefreshPause,
    /// Read the pins and the logins again.
    #[serde(rename = "repin")]
    RefreshPinsAndLogins,
    /// Include each server's tools in the reply.
    Survey,
    /// Change the config, and reply with notes on the change.
    Edit(ConfigChange),
    /// Begin the owner's login to the named server, and reply with the address to visit.
    Login(String),
}

/// A server's tool, as the console shows it.
#[derive(Serialize, Deserialize)]
pub struct ToolSummary {
    pub(super) server: String,
    pub(super) name: String,
    pub(super) description: String,
    /// The decision on a call of the tool, leaving aside the rules that have conditions.
    pub(super) effect: Effect,
}

/// What an instance reports about itself.
#[derive(Serialize, Deserialize)]
pub struct InstanceStatus {
    pub pid: u32,
    /// `stdio`, or its URL.
    pub serving: String,
    /// Where clients on other machines reach it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<String>,
    pub workdir: String,
    pub configs: Vec<String>,
    /// Why its config, as last saved, is not in force.
    pub config_error: Option<String>,
    pub paused: bool,
    pub servers: Vec<ServerReport>,
    /// The path of its audit log.
    #[serde(default)]
    pub log: String,
    /// Filled only in the reply to `Survey`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSummary>,
    /// The notes on an edit or the address of a login, or else why the command failed.
    #[serde(rename = "edited", default, skip_serializing_if = "Option::is_none")]
    pub command_result: Option<Result<Vec<String>, String>>,
}

impl InstanceStatus {
    /// Waits until no server is starting, and then takes the status.
    pub async fn once_settled(instance: &Instance, serving: &str) -> Self {
        instance.gate().servers.wait_for_all().await;
        Self::current(instance, serving).await
    }

    pub(super) async fn current(instance: &Instance, serving: &str) -> Self {
        let gate = instance.gate();
        let config = &gate.planner.config;
        Self {
            pid: process::id(),
            serving: serving.into(),
            remote: instance.shared.public_url.get().cloned(),
            workdir: config.workdir.display().to_string(),
            configs: config
                .files
                .iter()
                .map(|file| file.display().to_string())
                .collect(),
            config_error: instance.config_error(),
            paused: gate.shared.pause.is_paused(),
            servers: gate.servers.reports().await,
            log: config.log.display().to_string(),
            tools: Vec::new(),
            command_result: None,
        }
    }
}
