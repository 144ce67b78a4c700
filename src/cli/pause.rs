//! `pause` and `resume`. Each fails if a running instance does not confirm the change.

use ravenclaws_gateway::approval::Via;
use ravenclaws_gateway::instance::Environment;
use serde_json::json;
use tracing::warn;

use super::{CliError, CliResult, ExitStatus, show, show_json};
use crate::admin;

pub fn pause(environment: &Environment, json: bool) -> CliResult {
    change_and_report(environment, true, json)
}

pub fn resume(environment: &Environment, json: bool) -> CliResult {
    change_and_report(environment, false, json)
}

fn change_and_report(environment: &Environment, paused: bool, json: bool) -> CliResult {
    let report = admin::set_paused(environment, paused, Via::Command)?;
    if let Some(warning) = &report.warning {
        warn!("warning: {warning}");
    }

    let instances = report.instances;
    let silent = report.silent;
    if json {
        show_json(json!({"paused": paused, "instances": instances, "silent": silent}));
    } else if paused {
        show(format!(
            "Paused: no call runs until `ravenclaws resume`. Running instances: {instances}."
        ));
    } else {
        show(format!("Calls run again. Running instances: {instances}."));
    }

    if silent > 0 {
        return Err(CliError::failure(format!(
            "{silent} more did not answer; each follows once it is able to run"
        )));
    }
    Ok(ExitStatus::Success)
}
