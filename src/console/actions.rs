//! What the page can ask for. Each action does what the matching command does, in the same way.
//!
//! Everything here blocks. The functions of `admin` run a runtime of their own, so they must not
//! be called inside `admin::block_on`.

use std::time::Duration;
use std::{io, thread};

use ravenclaws_audit::{LogFiles, LogIntegrity, RecordPosition, SigningKeys, verify_as_owner};
use ravenclaws_gateway::access::{AccessGrant, Grants};
use ravenclaws_gateway::approval::{ApprovalScope, Approvals, Via};
use ravenclaws_gateway::instance::{Environment, StartError};
use ravenclaws_gateway::pins::HeldChange;
use ravenclaws_gateway::{components, pause};
use ravenclaws_store::Store;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinError;

use super::activity::Activity;
use crate::admin;
use crate::control::{self, ControlCommand, ControlRequest, InstanceStatus};
use crate::setup::ConfigChange;

/// A running instance signs what it has written within this time.
const SEAL_WAIT: Duration = Duration::from_millis(300);

/// The body of a request to `/api`. A `pid` names the running instance that is to act.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase", tag = "do")]
pub enum ConsoleAction {
    /// Get all that the page shows, except the calls that have not changed since `version`.
    Look { version: u64 },
    /// Get the details of one call.
    Call { seq: u64 },
    /// Verify the log.
    Verify,
    /// Answer a call that waits for approval. Without a `scope`, the call is denied.
    Answer {
        id: String,
        scope: Option<ApprovalScope>,
    },
    /// Revoke an approval that was given for always.
    Revoke { id: String },
    /// Accept a held change to a server's definitions.
    Accept { id: String },
    /// Pause calls, or resume them.
    Pause { paused: bool },
    /// Connect again to a server that is disconnected.
    Retry { pid: u32, server: String },
    /// Change an instance's config.
    Edit { pid: u32, edit: ConfigChange },
    /// Begin the owner's login to a server.
    Connect { pid: u32, server: String },
    /// Make the code with which the owner signs in on an app's approval page.
    Code,
    /// Revoke a client's access.
    Dismiss { id: String },
}

/// Why an action failed. The page shows the text.
#[derive(Debug, thiserror::Error)]
pub enum ConsoleError {
    #[error("that call is no longer held here; see `ravenclaws audit show`")]
    CallForgotten,
    #[error("it is no longer held, or has changed again")]
    ChangeNotHeld,
    #[error("that instance has ended, or did not answer")]
    InstanceGone,
    #[error("nothing has been logged yet")]
    NothingLogged,
    /// An instance says why it did not make an edit or begin a login.
    #[error("{0}")]
    InstanceRefused(String),
    #[error(transparent)]
    BadRequest(#[from] serde_json::Error),
    #[error(transparent)]
    Admin(#[from] StartError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Thread(#[from] JoinError),
}

/// Carries out `action`, and returns the reply for the page.
pub fn perform(
    environment: &Environment,
    activity: &Activity,
    action: ConsoleAction,
) -> Result<Value, ConsoleError> {
    match action {
        ConsoleAction::Look { version } => overview(environment, activity, version),
        ConsoleAction::Call { seq } => call_details(environment, activity, seq),
        ConsoleAction::Verify => verify_log(environment, &activity.log),
        ConsoleAction::Answer { id, scope } => {
            let request = admin::waiting_request(environment, &id)?;
            Ok(admin::answer_request(
                environment,
                &request,
                scope,
                Via::Console,
            )?)
        }
        ConsoleAction::Revoke { id } => Ok(admin::revoke_approval(environment, &id, Via::Console)?),
        ConsoleAction::Accept { id } => accept_held_change(environment, &id),
        ConsoleAction::Pause { paused } => {
            let warning = admin::set_paused(environment, paused, Via::Console)?.warning;
            Ok(json!({"notes": warning.as_slice()}))
        }
        ConsoleAction::Retry { pid, server } => {
            let report = send_to_instance(environment, pid, ControlCommand::Retry(Some(server)))?;
            Ok(json!(report.servers))
        }
        ConsoleAction::Edit { pid, edit } => {
            let notes = request_change(environment, pid, ControlCommand::Edit(edit))?;
            Ok(json!({"notes": notes}))
        }
        ConsoleAction::Connect { pid, server } => {
            let notes = request_change(environment, pid, ControlCommand::Login(server))?;
            let url = notes.unwrap_or_default().pop();
            Ok(json!({"url": url}))
        }
        ConsoleAction::Code => {
            let store = environment.store()?;
            let code = admin::block_on(Grants(&store).new_owner_code())?;
            Ok(json!({"notes": [code]}))
        }
        ConsoleAction::Dismiss { id } => Ok(admin::revoke_access(environment, &id)?),
    }
}

fn overview(
    environment: &Environment,
    activity: &Activity,
    version: u64,
) -> Result<Value, ConsoleError> {
    let store = environment.store()?;
    let request = ControlRequest {
        configs: environment.named_configs(),
        ..ControlRequest::to_all(ControlCommand::Survey)
    };
    let answers = control::ask_all(&environment.state_folder, &request)?;
    let mut instances: Vec<InstanceStatus> = answers.into_iter().flatten().collect();
    instances.sort_by_key(|instance| instance.pid);

    admin::block_on(async {
        let local_store = Store::local(&environment.state_folder);
        let is_paused = pause::is_set(&local_store).await || pause::is_set(&store).await;
        let approvals = Approvals::new(&store);
        let waiting = approvals.waiting().await?;
        let standing = approvals.all_standing().await?;
        let held = HeldChange::all(&store).await?;
        let clients = Grants(&store).all().await?;

        let held: Vec<_> = held.iter().map(HeldChange::to_json).collect();
        let clients: Vec<_> = clients.iter().map(AccessGrant::description).collect();
        Ok(json!({
            "paused": is_paused,
            "log": activity.log.path.to_string_lossy(),
            "home": environment.dirs.home.to_string_lossy(),
            "instances": instances,
            "waiting": waiting,
            "always": standing,
            "held": held,
            "clients": clients,
            "activity": activity.changes_since(version),
        }))
    })
}

fn call_details(
    environment: &Environment,
    activity: &Activity,
    seq: u64,
) -> Result<Value, ConsoleError> {
    let mut details = activity
        .call_details(seq)
        .ok_or(ConsoleError::CallForgotten)?;
    let position = RecordPosition {
        origin: activity.log.origin()?.unwrap_or_default(),
        seq,
    };
    details["component"] = json!(components::load_saved(&environment.state_folder, &position));
    Ok(details)
}

fn verify_log(environment: &Environment, log: &LogFiles) -> Result<Value, ConsoleError> {
    let keys = SigningKeys::load(&environment.state_folder)?.ok_or(ConsoleError::NothingLogged)?;
    let first_key = &keys.generations[0].verifier;

    let mut report = verify_as_owner(&environment.state_folder, log, first_key, &[])?;
    if matches!(report.verdict, LogIntegrity::UnsignedEnd { .. }) {
        thread::sleep(SEAL_WAIT);
        report = verify_as_owner(&environment.state_folder, log, first_key, &[])?;
    }

    let verdict = json!(report.verdict);
    Ok(json!({"status": verdict["status"], "text": report.describe(log)}))
}

fn accept_held_change(environment: &Environment, id: &str) -> Result<Value, ConsoleError> {
    let store = environment.store()?;
    let held = admin::block_on(HeldChange::all(&store))?;
    let Some(change) = held.iter().find(|change| change.id == id) else {
        return Err(ConsoleError::ChangeNotHeld);
    };
    admin::accept_pins(environment, &[change])?;
    Ok(Value::Null)
}

fn send_to_instance(
    environment: &Environment,
    pid: u32,
    command: ControlCommand,
) -> Result<InstanceStatus, ConsoleError> {
    let request = ControlRequest {
        pid: Some(pid),
        ..ControlRequest::to_all(command)
    };
    let answers = control::ask_all(&environment.state_folder, &request)?;
    let answer = answers.into_iter().find_map(Result::ok);
    answer.ok_or(ConsoleError::InstanceGone)
}

/// Asks an instance for an edit or a login, and returns its notes or the login's address.
fn request_change(
    environment: &Environment,
    pid: u32,
    command: ControlCommand,
) -> Result<Option<Vec<String>>, ConsoleError> {
    let report = send_to_instance(environment, pid, command)?;
    report
        .command_result
        .transpose()
        .map_err(ConsoleError::InstanceRefused)
}
