//! The changes that the console can make to a running instance's config.

use ravenclaws_config::{Config, ConfigError};
use ravenclaws_gateway::config_edit::{Draft, Revision};
use ravenclaws_gateway::instance::{Instance, Setting, StartError};
use ravenclaws_gateway::plan::Particulars;
use ravenclaws_policy::Traffic;
use ravenclaws_protocol::{Effect, Raw};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Tokens, add_servers, read_servers};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "kind")]
pub enum Edit {
    Switch {
        server: String,
        on: bool,
    },
    /// `tool` is the server's own name for it.
    Approve {
        server: String,
        tool: String,
        on: bool,
    },
    /// Servers as any client writes them.
    Add {
        text: String,
    },
}

fn check_server<'a>(config: &'a Config, name: &str) -> Result<&'a str, ConfigError> {
    match config.servers.iter().find(|server| server.name == name) {
        Some(server) if server.is_given => Err(ConfigError(format!(
            "the `{name}` server is on the command line; change it there"
        ))),
        Some(server) => Ok(&server.prefix),
        None => Err(ConfigError(format!("the config has no `{name}` server"))),
    }
}

/// Where a profile or a pattern approves a tool, only a rule can make it ask.
fn approve(
    setting: &Setting,
    config: &Config,
    server: &str,
    tool: &str,
    on: bool,
) -> Result<Revision, ConfigError> {
    let name = format!("{}{tool}", check_server(config, server)?);
    if tool.contains('*') || Traffic::of(tool) != Traffic::Tool {
        return Err(ConfigError(format!(
            "as an entry, `{tool}` would mean more than that tool; edit the config yourself"
        )));
    }
    let (rule, arguments) = (json!({"tool": name, "effect": "ask"}), Raw::from(json!({})));
    let revised = |is_explicit: bool| {
        let revision = setting.revise(config, Some(server), |draft: &mut Draft| {
            if on {
                draft.remove_rule(&rule)
            } else {
                draft.remove(Some(server), "auto_approve", tool)
            }
            match (is_explicit, on) {
                (false, _) => Ok(()),
                (true, true) => draft.add(Some(server), "auto_approve", tool),
                (true, false) => draft.put_rule(&rule),
            }
        })?;
        let planner = setting.planner_for(setting.with_drafts([&revision]).as_if_trusted()?);
        let (Ok(standing) | Err(standing)) =
            planner.examine(&name, Particulars::local(&arguments), |subject, _, _| {
                planner.standing(subject)
            });
        Ok::<_, ConfigError>(
            ((standing.effect == Effect::Allow) == on)
                .then_some(revision)
                .ok_or(standing.reason),
        )
    };
    let revision = revised(false)?.map_or_else(|_| revised(true), |revision| Ok(Ok(revision)))?;
    revision.map_err(|reason| ConfigError(format!("that would change nothing: {reason}")))
}

impl Edit {
    /// Saves the change and puts it in force. Returns what the user should know.
    pub fn apply(&self, instance: &Instance) -> Result<Vec<String>, StartError> {
        let (setting, gate) = (instance.setting(), instance.gate());
        let mut change = json!(self);
        let (config, mut notes, mut tokens) = (
            setting.config()?,
            Vec::new(),
            Tokens::new(Some(&setting.state)),
        );
        let revision = match self {
            Self::Switch { server, on } => {
                check_server(&config, server)?;
                setting.revise(&config, Some(server), |draft| {
                    draft.set(Some(server), "enabled", &json!(on))
                })?
            }
            Self::Approve { server, tool, on } => approve(&setting, &config, server, tool, *on)?,
            Self::Add { text } => setting.revise(&config, None, |draft| {
                let servers = read_servers("The JSON".as_ref(), text, &config.workdir)?;
                let added;
                (added, notes) =
                    add_servers(draft, Some(&setting.as_if_trusted()?), servers, &mut tokens)?;
                // The text may hold a secret of a kind that nothing knows.
                change = json!({"kind": "add", "servers": added});
                (!added.is_empty()).then_some(()).ok_or_else(|| {
                    ConfigError(format!("No server was added. {}", notes.join("; ")))
                })
            })?,
        };
        let path = revision.path.display();
        if !setting.save(&revision)? {
            notes.push(format!(
                "{path} has other parts that are not trusted, so this waits for `ravenclaws trust`"
            ));
        }
        tokens.keep();
        gate.log
            .note("edit", &json!({"file": path.to_string(), "change": change, "by": ravenclaws_sys::process::user_name()}));
        instance.reload();
        Ok(notes.into_iter().chain(instance.config_error()).collect())
    }
}
