//! `pause` and `resume`.

use ravenclaws_gateway::approval::Via;
use ravenclaws_gateway::instance::Setting;
use ravenclaws_protocol::text::say;
use serde_json::json;

use super::{Fault, Outcome, Status, show, show_json};
use crate::admin as oversight;
use crate::admin::Heard;

pub fn run(setting: &Setting, paused: bool, json: bool) -> Outcome {
    let Heard {
        instances,
        silent,
        warning,
    } = oversight::pause(setting, paused, Via::Command)?;
    warning
        .iter()
        .for_each(|warning| say(format!("warning: {warning}")));
    match (json, paused) {
        (true, _) => show_json(json!({"paused": paused, "instances": instances, "silent": silent})),
        (_, true) => show(format!(
            "Paused: no call runs until `ravenclaws resume`. Running instances: {instances}."
        )),
        (_, false) => show(format!("Calls run again. Running instances: {instances}.")),
    }
    match silent {
        0 => Ok(Status::Success),
        _ => Err(Fault(
            Status::Failure,
            format!("{silent} more did not answer; each follows once it is able to run"),
        )),
    }
}
