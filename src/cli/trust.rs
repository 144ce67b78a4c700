//! `trust`: the user's consent to a config that was found in the project.

use ravenclaws_config::FoundConfig;
use ravenclaws_gateway::instance::Setting;
use serde_json::json;

use super::diagnostics::print_message;
use super::dialogue::agrees;
use super::{Fault, Outcome, Status, has_terminal, show, show_json};

pub fn run(environment: &Setting, json: bool) -> Outcome {
    let Some(found) = environment.found_config()? else {
        if json {
            show_json(json!({"trusted": []}));
        } else {
            show(
                "Nothing here needs trust: no ravenclaws.toml was found, \
                 or it asks only for its own folder.",
            );
        }
        return Ok(Status::Success);
    };

    environment.state.trust(&found.path, &found.digest)?;
    if json {
        show_json(json!({"trusted": found.grants}));
    } else {
        show(format!(
            "Trusted {}, for as long as it asks for exactly this:{}",
            found.path.display(),
            grant_lines(&found)
        ));
    }
    Ok(Status::Success)
}

/// If a found config waits for trust and a person is at the terminal, asks that person about it.
// RENAME: ask_if_untrusted
pub fn offer(environment: &Setting) -> Result<(), Fault> {
    if !has_terminal() {
        return Ok(());
    }
    let Some(found) = environment.found_config()? else {
        return Ok(());
    };
    if found.is_trusted {
        return Ok(());
    }

    print_message(format!(
        "{} asks for more than its own folder:{}",
        found.path.display(),
        grant_lines(&found)
    ));
    if agrees("Trust it?")? {
        environment.state.trust(&found.path, &found.digest)?;
    }
    Ok(())
}

/// Each thing that the config asks for, indented on a new line.
fn grant_lines(found: &FoundConfig) -> String {
    found
        .grants
        .iter()
        .map(|grant| format!("\n  {grant}"))
        .collect()
}
