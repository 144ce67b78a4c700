//! Starts the servers that `install` moves, jailed and logged, to find out what they need.
//!
//! What a server was refused is granted only if a person agrees. Without asking, only the
//! read-only tools of a server that has no profile are approved.

use ravenclaws_audit::LogFiles;
use ravenclaws_audit::read::{EntryFilter, LogEntries};
use ravenclaws_config::container::UNFILTERED_NETWORK_KEY;
use ravenclaws_config::{Config, Options, UserDirs};
use ravenclaws_gateway::config_edit::ConfigDraft;
use ravenclaws_gateway::instance::Environment;
use ravenclaws_gateway::upstream::ClientOffer;
use tracing::info;

use super::Prompting;
use crate::cli::CliError;
use crate::cli::diagnostics::print_message;
use crate::cli::dialogue::{ask, confirm};
use crate::cli::runtime::{unless_stopped, with_instance};
use crate::learn::{self, ProposedGrant};
use crate::setup::{ManagedConfig, ServerTrial};

/// What one start of the servers showed.
struct TrialRun {
    servers: Vec<ServerTrial>,
    /// The id of the run in the audit log.
    run_id: String,
}

/// Writes what the servers need into a config, and notes what is left to the user.
struct GrantWriter<'a> {
    config: &'a Config,
    places: &'a UserDirs,
    prompting: Prompting,
    draft: ConfigDraft,
    notes: &'a mut Vec<String>,
}

/// The setting in which the client will run the config at `index`, with only its new servers.
/// Every config reads as it is planned, and not as it is on disk.
pub fn setting_for(
    environment: &Environment,
    configs: &[ManagedConfig],
    index: usize,
) -> Result<Environment, CliError> {
    let config = &configs[index];
    let workdir = match &config.project {
        Some(project) if project.is_dir() => Some(project.clone()),
        _ => environment.options.workdir.clone(),
    };
    let options = Options {
        configs: vec![config.revision.path.clone()],
        workdir,
        only_servers: Some(config.moved_servers.clone()),
        ..Options::default()
    };

    let revisions = configs.iter().map(|config| &config.revision);
    Ok(Environment::new(options, environment.dirs.clone())?.with_revisions(revisions))
}

/// Starts the new servers of `managed`, and adds to its text what they turn out to need.
pub fn run(
    environment: &Environment,
    managed: &mut ManagedConfig,
    prompting: Prompting,
    notes: &mut Vec<String>,
) -> Result<(), CliError> {
    let names = managed.moved_servers.join(", ");
    info!("starting each once, in its jail: {names}");
    let trial = start_servers(environment)?;

    let planner = environment.load_planner()?;
    let draft = ConfigDraft::parse(&managed.revision)?;
    let filter = EntryFilter {
        run: Some(trial.run_id),
        ..EntryFilter::default()
    };
    let entries = LogEntries::new(&LogFiles::new(&planner.config.log), filter)?;
    let wants = learn::learn(&planner, &environment.dirs, entries)?.grants;
    notes.extend(planner.unsavable_file_warnings());

    let mut writer = GrantWriter {
        config: &planner.config,
        places: &environment.dirs,
        prompting,
        draft,
        notes,
    };
    for server in &trial.servers {
        let name = &server.report.name;
        if !managed.moved_servers.contains(name) {
            continue;
        }
        for want in &wants {
            if want.server.as_ref() == Some(name) {
                writer.offer_grant(name, want)?;
            }
        }
        if !server.has_profile {
            writer.configure_unknown_server(server)?;
        }
        writer.notes.push(summary_of(server));
    }
    managed.revision.text = writer.draft.text();
    Ok(())
}

fn start_servers(environment: &Environment) -> Result<TrialRun, CliError> {
    let offer = Some(ClientOffer::everything());
    with_instance(environment.clone(), offer, async |instance, stop| {
        let gate = instance.gate();
        let servers = unless_stopped(stop, ServerTrial::observe_all(&gate)).await?;
        Ok(TrialRun {
            servers,
            run_id: gate.log.run().to_owned(),
        })
    })
}

fn summary_of(server: &ServerTrial) -> String {
    let report = &server.report;
    let tool_count = format!(
        "tools: {}, of which {} may change things",
        report.tools,
        server.other_tools.len()
    );
    let detail = report.error.as_deref().unwrap_or(&tool_count);
    format!("{}: {}; {detail}", report.name, report.label())
}

impl GrantWriter<'_> {
    /// Grants what a server was refused if a person agrees, and otherwise leaves a note.
    fn offer_grant(&mut self, server: &str, want: &ProposedGrant) -> Result<(), CliError> {
        let (key, entry) = want.config_entry(self.config, self.places);
        let refusal = format!("`{server}` server was refused {entry} as it started");

        if self.prompting == Prompting::Interactive
            && confirm(&format!("The {refusal}. Add that to its {key}?"))?
        {
            want.add_to(&mut self.draft, self.config, self.places)?;
        } else {
            let note = format!("the {refusal}; its {key} could have that");
            self.notes.push(note);
        }
        Ok(())
    }

    /// Approves the read-only tools of a server that has no profile, and asks for the rest, which
    /// only a person can know.
    fn configure_unknown_server(&mut self, server: &ServerTrial) -> Result<(), CliError> {
        let name = server.report.name.as_str();
        for tool in &server.read_only_tools {
            self.draft.add_item(Some(name), "auto_approve", tool)?;
        }
        let mut entries = self.config.servers.iter();
        let container = entries.find(|entry| entry.name == name && entry.is_container());
        if container.is_some_and(|entry| !entry.has_unfiltered_network) {
            self.offer_network(name)?;
        }
        if self.prompting == Prompting::Unattended {
            return Ok(());
        }

        print_message(format!("there is no profile of the `{name}` server"));
        if !server.is_remote && container.is_none() {
            self.ask_for_list(name, "allowed_domains", "Which other hosts may it reach?")?;
            self.ask_for_list(name, "allowed_paths", "Which folders may it write?")?;
        }
        self.offer_approval(name, &server.other_tools)
    }

    /// Gives a container a network if a person agrees, and otherwise leaves a note.
    fn offer_network(&mut self, server: &str) -> Result<(), CliError> {
        let question = format!("May the `{server}` server's container reach any host?");
        if self.prompting == Prompting::Interactive && confirm(&question)? {
            self.draft
                .set(Some(server), UNFILTERED_NETWORK_KEY, &true.into())?;
        } else {
            self.notes.push(format!(
                "the `{server}` server's container has no network; if it needs one, add \
                 `{UNFILTERED_NETWORK_KEY} = true` to its entry"
            ));
        }
        Ok(())
    }

    /// Adds the answer's items, which are separated by commas or spaces, to the server's `key`.
    fn ask_for_list(&mut self, server: &str, key: &str, question: &str) -> Result<(), CliError> {
        let answer = ask(&format!("  {question} [none]"))?.replace(',', " ");
        for item in shlex::split(&answer).unwrap_or_default() {
            self.draft.add_item(Some(server), key, &item)?;
        }
        Ok(())
    }

    fn offer_approval(&mut self, server: &str, tools: &[String]) -> Result<(), CliError> {
        // In `auto_approve`, a name with `*` would be a pattern, and one with `/` a method.
        let tools: Vec<&str> = tools
            .iter()
            .map(String::as_str)
            .filter(|tool| !tool.contains(['*', '/']))
            .collect();
        if tools.is_empty() {
            return Ok(());
        }

        let question = format!(
            "  These may change things: {}. Run them without asking you?",
            tools.join(", ")
        );
        if confirm(&question)? {
            for tool in tools {
                self.draft.add_item(Some(server), "auto_approve", tool)?;
            }
        }
        Ok(())
    }
}
