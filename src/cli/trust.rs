//! `trust`: the user's consent to a config that was found in the project.

use ravenclaws_config::FoundConfig;
use ravenclaws_gateway::instance::Environment;
use serde_json::json;

use super::diagnostics::print_message;
use super::dialogue::confirm;
use super::{CliError, CliResult, ExitStatus, has_terminal, show, show_json};

pub fn run(environment: &Environment, json: bool) -> CliResult {
    let Some(found) = environment.found_config()? else {
        if json {
            show_json(json!({"trusted": []}));
        } else {
            show(
                "Nothing here needs trust: no ravenclaws.toml was found, \
                 or it asks only for its own folder.",
            );
        }
        return Ok(ExitStatus::Success);
    };

    environment.state_folder.trust(&found.path, &found.digest)?;
    if json {
        show_json(json!({"trusted": found.grants}));
    } else {
        show(format!(
            "Trusted {}, for as long as it asks for exactly this:{}",
            found.path.display(),
            grant_lines(&found)
        ));
    }
    Ok(ExitStatus::Success)
}

/// If a found config waits for trust and a person is at the terminal, asks that person about it.
pub fn ask_if_untrusted(environment: &Environment) -> Result<(), CliError> {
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
    if confirm("Trust it?")? {
        environment.state_folder.trust(&found.path, &found.digest)?;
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
