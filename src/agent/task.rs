//! A task: its servers, its commands, the agent, and a verdict that CI can rely on.

use std::sync::Arc;

use ravenclaws_config::Task;
use ravenclaws_protocol::{Call, Reply, Within, wire};
use serde_json::{Value, json};

use super::endpoint::without_key;
use super::turn::{Outcome, ToolCall};
use super::{Agent, CLIENT};

const GIVING_UP: &str = "TASK FAILED";

fn prompt_of(task: &Task, jobs: &[(&String, Value)]) -> String {
    let todos: String = (1..)
        .zip(&task.todos)
        .map(|(number, todo)| format!("\n{number}. {todo}"))
        .collect();
    let todos = (!todos.is_empty()).then(|| format!("Do all of these, in order:{todos}"));
    let running = jobs
        .iter()
        .map(|(command, id)| format!("`{command}` has been started for you, as job {id}."));
    let last = format!(
        "Nobody can answer questions. If you cannot finish, end with a line that starts with `{GIVING_UP}:` and says why."
    );
    task.prompt
        .clone()
        .into_iter()
        .chain(todos)
        .chain(running)
        .chain([last])
        .collect::<Vec<_>>()
        .join("\n\n")
}

/// A call of the task's own. It passes the policy as the agent's do.
async fn call(agent: &Agent<'_>, tool: &str, arguments: Value) -> Result<Value, String> {
    let shown = ToolCall {
        name: tool.into(),
        arguments: arguments.to_string(),
        ..ToolCall::default()
    };
    agent.report.call(&shown, None);
    let call = Call {
        within: Some(Arc::new(Within::default())),
        ..Call::by(CLIENT, tool.into(), arguments.into())
    };
    let reply: Reply = agent.instance.gate().call(&call).await;
    let outcome = Outcome {
        text: without_key(&wire::text_of(&reply), &agent.model),
        failed: !reply.succeeded(),
    };
    agent.report.result(&shown, &outcome, &reply);
    if outcome.failed {
        Err(outcome.text)
    } else {
        Ok(wire::value_of(reply.body())["structuredContent"].take())
    }
}

pub async fn run_task(agent: &Agent<'_>, task: &Task) -> Result<String, String> {
    let mut jobs = Vec::new();
    for command in &task.run {
        let started = call(
            agent,
            "shell",
            json!({"command": command, "background": true}),
        )
        .await;
        jobs.push((
            command,
            started.map_err(|why| format!("`{command}` did not start:\n{why}"))?["job"].take(),
        ));
    }
    let gate = agent.instance.gate();
    gate.settled(true).await;
    if let Some(down) = gate
        .reports()
        .into_iter()
        .find(|report| task.mcp.contains(&report.name) && report.error.is_some())
    {
        return Err(format!(
            "the task needs the `{}` server, which is not running: {}",
            down.name,
            down.error.unwrap_or_default()
        ));
    }
    let answer = agent.run(&prompt_of(task, &jobs)).await?;
    let gives_up = |line: &&str| {
        let words = line.trim_start_matches(|c: char| !c.is_alphabetic());
        line.contains(&format!("{GIVING_UP}:")) || words.to_uppercase().starts_with(GIVING_UP)
    };
    if let Some(line) = answer.lines().find(gives_up) {
        return Err(format!("the agent gave up: {line}"));
    }
    for (command, id) in &jobs {
        call(agent, "job", json!({"id": id}))
            .await
            .map_err(|why| format!("`{command}` failed while the task ran:\n{why}"))?;
    }
    if let Some(command) = &task.check {
        call(agent, "shell", json!({"command": command}))
            .await
            .map_err(|why| format!("the check `{command}` failed:\n{why}"))?;
    }
    Ok(answer)
}
