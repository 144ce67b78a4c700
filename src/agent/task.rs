//! Runs a task from the config, with an outcome that CI can rely on.
//!
//! A task succeeds only if its background commands start and do not fail, its servers are running,
//! the agent answers without giving up, and its check passes.

use std::sync::Arc;

use ravenclaws_config::Task;
use ravenclaws_gateway::pipeline::Gate;
use ravenclaws_gateway::servers::Patience;
use ravenclaws_protocol::{Call, NestedCallContext, wire};
use serde_json::{Value, json};

use super::redact::redact_api_key;
use super::turn::{ToolCall, ToolResult};
use super::{Agent, CLIENT_NAME};

/// The words with which the model is told to say that it cannot finish.
const FAILURE_MARKER: &str = "TASK FAILED";

/// One of the task's `run` commands, which runs in the background while the agent works.
struct BackgroundJob<'a> {
    command: &'a str,
    id: Value,
}

/// Returns the agent's answer, or a message that says why the task failed.
pub async fn run_task(agent: &Agent<'_>, task: &Task) -> Result<String, String> {
    let jobs = start_jobs(agent, task).await?;

    let gate = agent.instance.gate();
    gate.servers.settle(Patience::ForAll).await;
    check_required_servers(&gate, task).await?;

    let answer = agent.run(&task_prompt(task, &jobs)).await?;
    if let Some(line) = answer.lines().find(|line| declares_failure(line)) {
        return Err(format!("the agent gave up: {line}"));
    }

    for BackgroundJob { command, id } in &jobs {
        call_tool(agent, "job", json!({"id": id}))
            .await
            .map_err(|output| format!("`{command}` failed while the task ran:\n{output}"))?;
    }

    if let Some(command) = &task.check {
        call_tool(agent, "shell", json!({"command": command}))
            .await
            .map_err(|output| format!("the check `{command}` failed:\n{output}"))?;
    }
    Ok(answer)
}

async fn start_jobs<'a>(
    agent: &Agent<'_>,
    task: &'a Task,
) -> Result<Vec<BackgroundJob<'a>>, String> {
    let mut jobs = Vec::new();
    for command in &task.run {
        let arguments = json!({"command": command, "background": true});
        let mut started = call_tool(agent, "shell", arguments)
            .await
            .map_err(|output| format!("`{command}` did not start:\n{output}"))?;
        jobs.push(BackgroundJob {
            command,
            id: started["job"].take(),
        });
    }
    Ok(jobs)
}

async fn check_required_servers(gate: &Gate, task: &Task) -> Result<(), String> {
    for server in gate.servers.reports().await {
        if task.mcp.contains(&server.name)
            && let Some(error) = &server.error
        {
            return Err(format!(
                "the task needs the `{}` server, which is not running: {error}",
                server.name
            ));
        }
    }
    Ok(())
}

fn task_prompt(task: &Task, jobs: &[BackgroundJob<'_>]) -> String {
    let mut paragraphs = Vec::new();
    if let Some(prompt) = &task.prompt {
        paragraphs.push(prompt.clone());
    }

    if !task.todos.is_empty() {
        let mut list = String::from("Do all of these, in order:");
        for (index, todo) in task.todos.iter().enumerate() {
            list.push_str(&format!("\n{}. {todo}", index + 1));
        }
        paragraphs.push(list);
    }

    for BackgroundJob { command, id } in jobs {
        paragraphs.push(format!(
            "`{command}` has been started for you, as job {id}."
        ));
    }

    paragraphs.push(format!(
        "Nobody can answer questions. If you cannot finish, \
         end with a line that starts with `{FAILURE_MARKER}:` and says why."
    ));
    paragraphs.join("\n\n")
}

/// Whether a line of the answer has the marker and a colon anywhere, or starts with the marker in
/// any case. Leading characters that are not letters, such as Markdown's, are skipped.
fn declares_failure(line: &str) -> bool {
    let from_first_letter = line.trim_start_matches(|c: char| !c.is_alphabetic());
    line.contains(&format!("{FAILURE_MARKER}:"))
        || from_first_letter.to_uppercase().starts_with(FAILURE_MARKER)
}

/// Makes a call for the task itself, which passes the policy as the model's calls do.
///
/// Returns the reply's structured content, or the text of a reply that is an error.
async fn call_tool(agent: &Agent<'_>, tool: &str, arguments: Value) -> Result<Value, String> {
    let reported_call = ToolCall {
        name: tool.into(),
        arguments: arguments.to_string(),
        ..ToolCall::default()
    };
    agent.reporter.tool_call(&reported_call, None);

    let call = Call {
        nested: Some(Arc::new(NestedCallContext::default())),
        ..Call::from_command(CLIENT_NAME, tool.into(), arguments.into())
    };
    let reply = agent.instance.gate().call(&call).await;

    let result = ToolResult {
        text: redact_api_key(&wire::reply_text(&reply), &agent.model),
        is_error: !reply.succeeded(),
    };
    agent.reporter.tool_result(&reported_call, &result, &reply);

    if result.is_error {
        return Err(result.text);
    }
    let mut body = wire::to_value_lossy(reply.body());
    Ok(body["structuredContent"].take())
}
