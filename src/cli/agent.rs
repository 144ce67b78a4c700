//! `--exec` and `task`: has a model work with the guarded tools.

use std::num::NonZeroU32;
use std::time::Duration;

use ravenclaws_config::{Config, Task};
use ravenclaws_gateway::instance::Environment;
use ravenclaws_gateway::upstream::ClientOffer;
use ravenclaws_protocol::text::{suggestion, truncate};
use serde_json::json;
use tokio::time::timeout;

use super::runtime::{unless_stopped, with_instance};
use super::{CliError, CliResult, ExitStatus, has_terminal, login, show, show_json, trust};
use crate::agent::{Agent, AgentReporter, DEFAULT_MAX_ITERATIONS, run_task};

/// How long the last event may take to be written. A reader that has stalled does without it.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SUMMARY_BYTES: usize = 100;

#[derive(Clone, Copy)]
enum Assignment<'a> {
    Prompt(&'a str),
    Task(&'a Task),
}

pub fn exec(
    environment: Environment,
    prompt: String,
    max_iterations: Option<u32>,
    json: bool,
) -> CliResult {
    if prompt.trim().is_empty() {
        return Err(CliError::usage(
            "--exec needs a prompt, such as --exec \"List the files here\"",
        ));
    }
    trust::ask_if_untrusted(&environment)?;
    let config = environment.load_config()?;

    let assignment = Assignment::Prompt(&prompt);
    run(environment, &config, assignment, max_iterations, json)
}

/// Runs the named task, or lists the tasks if there is no `name`.
pub fn task(
    environment: Environment,
    name: Option<&str>,
    max_iterations: Option<u32>,
    json: bool,
) -> CliResult {
    trust::ask_if_untrusted(&environment)?;
    let config = environment.load_config()?;
    let Some(name) = name else {
        list_tasks(&config, json);
        return Ok(ExitStatus::Success);
    };

    let Some(task) = config.tasks.get(name) else {
        let hint = suggestion(name, config.tasks.keys().map(String::as_str));
        return Err(CliError::usage(format!(
            "the config has no [tasks.{name}]{hint}"
        )));
    };
    for needed in &task.mcp {
        if !config.servers.iter().any(|server| server.name == *needed) {
            let message = format!("the task needs `{needed}`, which is not a configured server");
            return Err(usage_with_notices(message, &config));
        }
    }

    let max_iterations = max_iterations.or(task.max_iterations.map(NonZeroU32::get));
    run(
        environment,
        &config,
        Assignment::Task(task),
        max_iterations,
        json,
    )
}

fn list_tasks(config: &Config, json: bool) {
    if json {
        show_json(json!({"tasks": config.tasks}));
        return;
    }
    if config.tasks.is_empty() {
        show("The config has no [tasks.NAME].");
    }
    for (name, task) in &config.tasks {
        let summary = truncate(summary_of(task), MAX_SUMMARY_BYTES);
        show(format!("{name}  {summary}"));
    }
}

/// The first line of the task's description, or else of its prompt, or else of its to-do items.
fn summary_of(task: &Task) -> &str {
    let mut texts = task
        .description
        .iter()
        .chain(&task.prompt)
        .chain(&task.todos);
    texts
        .find_map(|text| text.trim().lines().next())
        .unwrap_or_default()
}

/// The config's notices may explain why something is missing, as when the config is not trusted.
fn usage_with_notices(message: String, config: &Config) -> CliError {
    let mut lines = vec![message];
    lines.extend(config.notices());
    CliError::usage(lines.join("\n"))
}

fn run(
    environment: Environment,
    config: &Config,
    assignment: Assignment<'_>,
    max_iterations: Option<u32>,
    json: bool,
) -> CliResult {
    // The model and the logins are checked first, so that no server is started for nothing.
    let model = match config.model.clone() {
        Some(Ok(model)) => model,
        Some(Err(why)) => return Err(usage_with_notices(why, config)),
        None => return Err(usage_with_notices(String::new(), config)),
    };
    login::ensure_required_logins(&environment, config)?;

    let reporter = AgentReporter::new(model.clone(), json);
    with_instance(
        environment,
        Some(ClientOffer::nothing()),
        async |instance, stop| {
            instance.shared.approvals.set_has_terminal(has_terminal());
            let agent = Agent {
                instance,
                model,
                reporter: &reporter,
                max_iterations: max_iterations.unwrap_or(DEFAULT_MAX_ITERATIONS),
            };

            let work = async {
                tokio::select! {
                    answer = carry_out(&agent, assignment) => answer,
                    never = instance.watch_config() => match never {},
                }
            };
            let answer = unless_stopped(stop, work).await.flatten();
            reporter.finish(answer.as_deref().map_err(CliError::message));
            let flushed = timeout(FLUSH_TIMEOUT, reporter.stdout.flushed()).await;

            answer?;
            if let Ok(Err(why)) = flushed {
                return Err(CliError::failure(why));
            }
            Ok(ExitStatus::Success)
        },
    )
}

/// Returns the model's final answer.
async fn carry_out(agent: &Agent<'_>, assignment: Assignment<'_>) -> Result<String, CliError> {
    let answer = match assignment {
        Assignment::Prompt(prompt) => agent.run(prompt).await,
        Assignment::Task(task) => run_task(agent, task).await,
    };
    answer.map_err(CliError::failure)
}
