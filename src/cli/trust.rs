//! `trust`: the user's yes to a config that was found in the project.

use ravenclaws_config::FoundConfig;
use ravenclaws_gateway::instance::Setting;
use ravenclaws_protocol::text::say;
use serde_json::json;

use super::{Fault, Outcome, Status, show, show_json};

fn listed(found: &FoundConfig) -> String {
    found
        .grants
        .iter()
        .map(|grant| format!("\n  {grant}"))
        .collect()
}

pub fn run(setting: &Setting, json: bool) -> Outcome {
    let found = setting.found_config()?;
    if let Some(found) = &found {
        setting.state.trust(&found.path, &found.digest)?;
    }
    match found {
        _ if json => show_json(
            json!({"trusted": found.iter().flat_map(|found| &found.grants).collect::<Vec<_>>()}),
        ),
        Some(found) => show(format!(
            "Trusted {}, for as long as it asks for exactly this:{}",
            found.path.display(),
            listed(&found)
        )),
        None => show(
            "Nothing here needs trust: no ravenclaws.toml was found, or it asks only for its own folder.",
        ),
    }
    Ok(Status::Success)
}

/// Asks a person at the terminal about a found config that is waiting.
pub fn offer(setting: &Setting) -> Result<(), Fault> {
    if !super::has_terminal() {
        return Ok(());
    }
    let Some(found) = setting.found_config()?.filter(|found| !found.is_trusted) else {
        return Ok(());
    };
    say(format!(
        "{} asks for more than its own folder:{}",
        found.path.display(),
        listed(&found)
    ));
    if super::dialogue::agrees("Trust it?")? {
        setting.state.trust(&found.path, &found.digest)?;
    }
    Ok(())
}
