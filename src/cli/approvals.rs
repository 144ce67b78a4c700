//! `approvals`: lists and answers the calls that wait, from any terminal of the user's.

use std::io;

use ravenclaws_gateway::approval::{
    ApprovalRequest, ApprovalScope, Approvals, StandingApproval, Via,
};
use ravenclaws_gateway::instance::Environment;
use serde_json::json;

use super::args::ApprovalsCommand;
use super::output::show_one_line;
use super::{CliError, CliResult, ExitStatus, show, show_json};
use crate::admin;

/// The list shows this many lines of each waiting call.
const MAX_LISTED_LINES: usize = 24;

pub fn run(environment: &Environment, command: ApprovalsCommand, json: bool) -> CliResult {
    match command {
        ApprovalsCommand::List => list(environment, json)?,
        ApprovalsCommand::Show { id } => show_request(environment, &id, json)?,
        ApprovalsCommand::Approve { id, scope } => answer(environment, &id, Some(scope), json)?,
        ApprovalsCommand::Deny { id } => answer(environment, &id, None, json)?,
        ApprovalsCommand::Revoke { id } => revoke(environment, &id, json)?,
    }
    Ok(ExitStatus::Success)
}

fn list(environment: &Environment, json: bool) -> Result<(), CliError> {
    let approvals = Approvals::new(&environment.store()?);
    let (waiting, standing) = admin::block_on::<_, io::Error>(async {
        let waiting = approvals.waiting().await?;
        let standing = approvals.all_standing().await?;
        Ok((waiting, standing))
    })?;

    if json {
        show_json(json!({"waiting": waiting, "always": standing}));
    } else {
        show_waiting(&waiting);
        show_standing(&standing);
    }
    Ok(())
}

fn show_waiting(requests: &[ApprovalRequest]) {
    if requests.is_empty() {
        show("No call waits.");
        return;
    }

    for request in requests {
        let id = &request.id;
        show(format!("{id}  since {}", request.time));

        let text = request.text();
        let mut lines = text.lines();
        for line in lines.by_ref().take(MAX_LISTED_LINES) {
            show(format!("  {line}"));
        }
        if lines.next().is_some() {
            show(format!("  There is more: `ravenclaws approvals show {id}`"));
        }
    }
    show("Answer with `ravenclaws approvals approve ID [--scope run|always]`, or `deny ID`.");
}

fn show_standing(approvals: &[StandingApproval]) {
    if !approvals.is_empty() {
        show("Approved for always, until `ravenclaws approvals revoke ID`:");
    }
    for StandingApproval { key, by, time, .. } in approvals {
        show_one_line(&format!(
            "{}  `{}` for {} in {}, by {by}, {time}",
            key.id, key.tool, key.principal, key.project
        ));
    }
}

fn show_request(environment: &Environment, id: &str, json: bool) -> Result<(), CliError> {
    let request = admin::waiting_request(environment, id)?;
    if json {
        show_json(json!(request));
    } else {
        show(request.text());
    }
    Ok(())
}

/// Approves the call for `scope`, or denies it if there is no `scope`.
fn answer(
    environment: &Environment,
    id: &str,
    scope: Option<ApprovalScope>,
    json: bool,
) -> Result<(), CliError> {
    let request = admin::waiting_request(environment, id)?;
    let record = admin::answer_request(environment, &request, scope, Via::Command)?;

    if json {
        show_json(record);
    } else if scope.is_some() {
        show(format!(
            "{}Approved. If the call no longer waits, have it made again within {} s.",
            request.text(),
            request.life_secs
        ));
    } else {
        show("Denied.");
    }
    Ok(())
}

fn revoke(environment: &Environment, id: &str, json: bool) -> Result<(), CliError> {
    let record = admin::revoke_approval(environment, id, Via::Command)?;
    if json {
        show_json(record);
    } else {
        let tool = record["tool"].as_str().unwrap_or_default();
        show(format!("`{tool}` asks again."));
    }
    Ok(())
}
