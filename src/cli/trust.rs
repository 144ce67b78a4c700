//! `trust`: the user's consent to a config that was found in the project, and to the project's
//! remotes and registries.

use std::path::PathBuf;

use ravenclaws_config::FoundConfig;
use ravenclaws_gateway::instance::Environment;
use ravenclaws_gateway::plan::{RecordedSources, SourceEntry, adopt_remotes};
use serde_json::{Value, json};

use super::diagnostics::print_message;
use super::dialogue::confirm;
use super::{CliError, CliResult, ExitStatus, has_terminal, show, show_json};

pub fn run(environment: &Environment, json: bool) -> CliResult {
    let found = environment.found_config()?;
    if let Some(found) = &found {
        environment.state_folder.trust(&found.path, &found.digest)?;
    }
    let sources = ProjectSources::find(environment);
    sources.record(environment)?;

    if json {
        let grants = found.map(|found| found.grants).unwrap_or_default();
        let mut report = json!({"trusted": grants});
        sources.add_to(&mut report);
        show_json(report);
        return Ok(ExitStatus::Success);
    }
    match &found {
        Some(found) => show(format!(
            "Trusted {}, for as long as it asks for exactly this:{}",
            found.path.display(),
            grant_lines(found)
        )),
        None if sources.is_empty() => show(
            "Nothing here needs trust: no ravenclaws.toml was found, \
             or it asks only for its own folder.",
        ),
        None => {}
    }
    sources.show();
    Ok(ExitStatus::Success)
}

/// The remotes and registries that a project's settings name now, and those recorded before.
#[derive(Default)]
pub struct ProjectSources {
    /// `None` if the config cannot be read.
    project: Option<PathBuf>,
    current: RecordedSources,
    earlier: RecordedSources,
}

impl ProjectSources {
    /// A mistake in the config is reported when that config is used, so here it means no sources.
    pub fn find(environment: &Environment) -> Self {
        let Ok(config) = environment.load_config_as_if_trusted() else {
            return Self::default();
        };
        if config.unchosen_workdir.is_some() {
            return Self::default();
        }
        let project = config.workdir.clone();
        Self {
            earlier: RecordedSources::load(&environment.state_folder, &project),
            current: environment.planner_for(config).current_sources(),
            project: Some(project),
        }
    }

    pub fn record(&self, environment: &Environment) -> Result<(), CliError> {
        if let Some(project) = &self.project {
            self.current.store(&environment.state_folder, project)?;
            adopt_remotes(&environment.dirs, project)?;
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.current.entries.is_empty()
    }

    /// Adds the sources to a command's JSON, if there are any.
    pub fn add_to(&self, report: &mut Value) {
        if !self.is_empty() {
            let entries = self.current.entries.iter();
            report["sources"] = entries.map(SourceEntry::description).collect();
        }
    }

    pub fn show(&self) {
        if !self.is_empty() {
            show(self.listing());
        }
    }

    /// An agent may have added an entry since the last record, so such an entry is marked.
    fn listing(&self) -> String {
        let mut text = "Commands may use these, with your logins for them:".to_owned();
        for entry in &self.current.entries {
            text += &format!("\n  {}", entry.description().replace('\n', "\\n"));
            if !self.earlier.entries.is_empty() && !self.earlier.entries.contains(entry) {
                text += " (new)";
            }
        }
        text
    }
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
    let sources = ProjectSources::find(environment);
    if !sources.is_empty() {
        print_message(sources.listing());
    }
    if confirm("Trust it?")? {
        environment.state_folder.trust(&found.path, &found.digest)?;
        sources.record(environment)?;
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
