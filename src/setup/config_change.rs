//! The changes that the console can make to a running instance's config.
//!
//! A change that is saved is also written to the audit log, and the instance reloads its config.

use std::path::Path;

use ravenclaws_audit::record::{EditRecord, Record};
use ravenclaws_config::{Config, ConfigError};
use ravenclaws_gateway::config_edit::{ConfigDraft, FileRevision};
use ravenclaws_gateway::instance::{Environment, Instance, StartError};
use ravenclaws_gateway::plan::RuleInputs;
use ravenclaws_policy::Traffic;
use ravenclaws_protocol::{Decision, Effect, Raw};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::import::{add_servers, read_servers};
use super::tokens::ImportedTokens;

/// What error messages call the text that the user has pasted, in place of a file name.
const PASTED_TEXT_NAME: &str = "The JSON";

/// A change that the user has asked for in the console.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "kind")]
pub enum ConfigChange {
    /// Enables or disables a server.
    Switch { server: String, on: bool },
    /// Lets a tool run without asking, or makes it ask again.
    Approve {
        server: String,
        /// The server's name for the tool, without our prefix.
        tool: String,
        on: bool,
    },
    /// Adds the servers in `text`, which may be in any client's format.
    Add { text: String },
}

impl ConfigChange {
    /// Saves the change and puts it in force. Returns notes for the user.
    pub fn apply(&self, instance: &Instance) -> Result<Vec<String>, StartError> {
        let environment = instance.environment();
        let gate = instance.gate();
        let config = environment.load_config()?;
        let mut change = json!(self);
        let mut notes = Vec::new();
        let mut tokens = ImportedTokens::new(Some(&environment.state_folder));

        let revision = match self {
            Self::Switch { server, on } => switch_server(&environment, &config, server, *on)?,
            Self::Approve { server, tool, on } => {
                let approval = ToolApproval::new(&config, server, tool, *on)?;
                approval.revise(&environment, &config)?
            }
            Self::Add { text } => {
                let added = add_pasted_servers(&environment, &config, text, &mut tokens)?;
                // Only the names are logged. The text may hold a secret that no redactor
                // recognises.
                change = json!({"kind": "add", "servers": added.names});
                notes = added.notes;
                added.revision
            }
        };

        let path = revision.path.display();
        let is_trusted = environment.save_revision(&revision)?;
        if !is_trusted {
            notes.push(format!(
                "{path} has other parts that are not trusted, so this waits for `ravenclaws trust`"
            ));
        }
        tokens.commit();

        gate.log.note(&Record::Edit(EditRecord {
            file: path.to_string(),
            change: json!(change),
            by: ravenclaws_sys::process::user_name(),
        }));

        instance.reload();
        if let Some(error) = instance.config_error() {
            notes.push(error);
        }
        Ok(notes)
    }
}

/// The prefix of a server's tools. Fails unless the server is defined in a file that we can edit.
fn editable_server_prefix<'a>(config: &'a Config, name: &str) -> Result<&'a str, ConfigError> {
    let Some(server) = config.servers.iter().find(|server| server.name == name) else {
        return Err(ConfigError(format!("the config has no `{name}` server")));
    };
    if server.is_from_command_line {
        return Err(ConfigError(format!(
            "the `{name}` server is on the command line; change it there"
        )));
    }
    Ok(&server.prefix)
}

fn switch_server(
    environment: &Environment,
    config: &Config,
    server: &str,
    is_enabled: bool,
) -> Result<FileRevision, ConfigError> {
    editable_server_prefix(config, server)?;
    environment.revise_config(config, Some(server), |draft| {
        draft.set(Some(server), "enabled", &json!(is_enabled))
    })
}

struct AddedServers {
    revision: FileRevision,
    names: Vec<String>,
    notes: Vec<String>,
}

fn add_pasted_servers(
    environment: &Environment,
    config: &Config,
    text: &str,
    tokens: &mut ImportedTokens,
) -> Result<AddedServers, ConfigError> {
    let mut names = Vec::new();
    let mut notes = Vec::new();
    let revision = environment.revise_config(config, None, |draft| {
        let servers = read_servers(Path::new(PASTED_TEXT_NAME), text, &config.workdir)?;
        let existing = environment.load_config_as_if_trusted()?;
        (names, notes) = add_servers(draft, Some(&existing), servers, tokens, &|_| Ok(false))?;
        if names.is_empty() {
            let reasons = notes.join("; ");
            return Err(ConfigError(format!("No server was added. {reasons}")));
        }
        Ok(())
    })?;

    Ok(AddedServers {
        revision,
        names,
        notes,
    })
}

/// A request to let one tool run without asking, or to make it ask.
struct ToolApproval<'a> {
    server: &'a str,
    tool: &'a str,
    /// The tool's name with the server's prefix, as clients and rules know it.
    exposed_name: String,
    should_allow: bool,
}

impl<'a> ToolApproval<'a> {
    fn new(
        config: &Config,
        server: &'a str,
        tool: &'a str,
        should_allow: bool,
    ) -> Result<Self, ConfigError> {
        let prefix = editable_server_prefix(config, server)?;
        if tool.contains('*') || Traffic::from_name(tool) != Traffic::Tool {
            return Err(ConfigError(format!(
                "as an entry, `{tool}` would mean more than that tool; edit the config yourself"
            )));
        }
        Ok(Self {
            server,
            tool,
            exposed_name: format!("{prefix}{tool}"),
            should_allow,
        })
    }

    /// Finds the smallest edit that has the wanted effect, by asking the policy about each one.
    fn revise(
        &self,
        environment: &Environment,
        config: &Config,
    ) -> Result<FileRevision, ConfigError> {
        let revision = environment.revise_config(config, Some(self.server), |draft| {
            self.remove_opposite_entry(draft);
            Ok(())
        })?;
        if self.is_met_by(&self.decision_after(environment, &revision)?) {
            return Ok(revision);
        }

        let revision = environment.revise_config(config, Some(self.server), |draft| {
            self.remove_opposite_entry(draft);
            self.add_explicit_entry(draft)
        })?;
        let decision = self.decision_after(environment, &revision)?;
        if self.is_met_by(&decision) {
            return Ok(revision);
        }

        Err(ConfigError(format!(
            "that would change nothing: {}",
            decision.reason
        )))
    }

    fn remove_opposite_entry(&self, draft: &mut ConfigDraft) {
        if self.should_allow {
            draft.remove_rule(&self.ask_rule());
        } else {
            draft.remove_item(Some(self.server), "auto_approve", self.tool);
        }
    }

    fn add_explicit_entry(&self, draft: &mut ConfigDraft) -> Result<(), ConfigError> {
        if self.should_allow {
            draft.add_item(Some(self.server), "auto_approve", self.tool)
        } else {
            // Where a profile or a pattern approves a tool, only a rule can make it ask.
            draft.put_rule(&self.ask_rule())
        }
    }

    fn ask_rule(&self) -> Value {
        json!({"tool": self.exposed_name, "effect": "ask"})
    }

    /// What the policy would decide about the tool if `revision` were saved and trusted.
    fn decision_after(
        &self,
        environment: &Environment,
        revision: &FileRevision,
    ) -> Result<Decision, ConfigError> {
        let config = environment
            .with_revisions([revision])
            .load_config_as_if_trusted()?;
        let planner = environment.planner_for(config);
        let no_arguments = Raw::from(json!({}));
        let examined = planner.examine(
            &self.exposed_name,
            RuleInputs::local(&no_arguments),
            |subject, _, _| planner.baseline_decision(subject),
        );
        match examined {
            Ok(decision) => Ok(decision),
            Err(refusal) => Ok(refusal),
        }
    }

    fn is_met_by(&self, decision: &Decision) -> bool {
        let is_allowed = decision.effect == Effect::Allow;
        is_allowed == self.should_allow
    }
}
