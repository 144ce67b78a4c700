//! `[tasks.NAME]`: work for the agent that needs nobody at the terminal.

use std::num::NonZeroU32;

use ravenclaws_protocol::text::suggestion;
use serde::{Deserialize, Serialize};

use super::ConfigError;
use super::builder::{Builder, fault};
use super::layers::Layer;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Task {
    pub description: Option<String>,
    pub prompt: Option<String>,
    pub todos: Vec<String>,
    /// The only servers that are connected.
    pub mcp: Vec<String>,
    /// Commands that are kept going meanwhile.
    pub run: Vec<String>,
    /// A command that must succeed afterwards.
    pub check: Option<String>,
    pub max_iterations: Option<NonZeroU32>,
}

impl Builder<'_> {
    /// A task needs no trust: it runs only when it is named, and all that it does passes the policy.
    pub(super) fn tasks(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        for (name, task) in &layer.file.tasks {
            if task
                .prompt
                .iter()
                .chain(&task.todos)
                .all(|text| text.trim().is_empty())
            {
                return Err(fault(
                    layer,
                    "[tasks]",
                    name,
                    "a task needs a `prompt` or `todos`",
                ));
            }
            self.config.tasks.insert(name.clone(), task.clone());
        }
        Ok(())
    }

    /// Leaves out the servers that the chosen task does not name.
    pub(super) fn choose_task(&mut self) -> Result<(), ConfigError> {
        let (tasks, servers) = (&self.config.tasks, &mut self.config.servers);
        for (name, task) in tasks {
            let names = || servers.iter().map(|server| server.name.as_str());
            let unknown = task
                .mcp
                .iter()
                .filter(|wanted| names().all(|known| known != *wanted));
            let warning = |wanted: &String| {
                format!(
                    "the task `{name}` needs `{wanted}`, which is not a configured server{}",
                    suggestion(wanted, names())
                )
            };
            self.config.warnings.extend(unknown.map(warning));
        }
        let Some(task) = self.options.task.as_ref().and_then(|name| tasks.get(name)) else {
            return Ok(());
        };
        let left_out = servers
            .iter_mut()
            .filter(|server| !task.mcp.contains(&server.name));
        left_out
            .for_each(|server| server.disabled = Some("the task's `mcp` does not name it".into()));
        Ok(())
    }
}
