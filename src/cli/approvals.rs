//! `approvals`: the answer to a call, from any terminal of the user's.

use ravenclaws_gateway::approval::{
    ApprovalRequest, ApprovalScope, Approvals, StandingApproval, Via,
};
use ravenclaws_gateway::instance::Setting;
use serde_json::json;

use super::args::Approvals as Command;
use super::{Fault, Outcome, Status, show, show_json};
use crate::admin as oversight;

/// Of a waiting call, in the list.
const LISTED_LINES: usize = 24;

pub fn run(setting: &Setting, command: Command, json: bool) -> Outcome {
    let waiting = |id: &str| oversight::waiting(setting, id);
    match command {
        Command::List => list(&Approvals::new(&setting.store()?), json)?,
        Command::Show { id } if json => show_json(json!(waiting(&id)?)),
        Command::Show { id } => show(waiting(&id)?.text()),
        Command::Approve { id, scope } => answer(setting, &waiting(&id)?, Some(scope), json)?,
        Command::Deny { id } => answer(setting, &waiting(&id)?, None, json)?,
        Command::Revoke { id } => match oversight::revoke(setting, &id, Via::Command)? {
            record if json => show_json(record),
            record => show(format!(
                "`{}` asks again.",
                record["tool"].as_str().unwrap_or_default()
            )),
        },
    }
    Ok(Status::Success)
}

fn list(approvals: &Approvals, json: bool) -> Result<(), Fault> {
    let (waiting, always) = (
        crate::admin::block_on(approvals.waiting())?,
        crate::admin::block_on(approvals.all_standing())?,
    );
    if json {
        show_json(json!({"waiting": waiting, "always": always}));
        return Ok(());
    }
    for petition in &waiting {
        let (id, text) = (&petition.id, petition.text());
        show(format!("{id}  since {}", petition.time));
        text.lines()
            .take(LISTED_LINES)
            .for_each(|line| show(format!("  {line}")));
        text.lines()
            .nth(LISTED_LINES)
            .iter()
            .for_each(|_| show(format!("  There is more: `ravenclaws approvals show {id}`")));
    }
    show(match waiting.is_empty() {
        true => "No call waits.",
        false => {
            "Answer with `ravenclaws approvals approve ID [--scope run|always]`, or `deny ID`."
        }
    });
    always
        .first()
        .iter()
        .for_each(|_| show("Approved for always, until `ravenclaws approvals revoke ID`:"));
    for StandingApproval {
        key: cover,
        by,
        time,
        ..
    } in &always
    {
        let line = format!(
            "{}  `{}` for {} in {}, by {by}, {time}",
            cover.id, cover.tool, cover.principal, cover.project
        );
        show(line.replace('\n', "\\n"));
    }
    Ok(())
}

fn answer(
    setting: &Setting,
    petition: &ApprovalRequest,
    scope: Option<ApprovalScope>,
    json: bool,
) -> Result<(), Fault> {
    let record = oversight::answer(setting, petition, scope, Via::Command)?;
    match scope {
        _ if json => show_json(&record),
        Some(_) => show(format!(
            "{}Approved. If the call no longer waits, have it made again within {} s.",
            petition.text(),
            petition.life_secs
        )),
        None => show("Denied."),
    }
    Ok(())
}
