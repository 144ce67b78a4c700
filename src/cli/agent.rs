//! `--exec` and `task`.

use ravenclaws_config::{Config, Task};
use ravenclaws_gateway::instance::Setting;
use ravenclaws_gateway::upstream::Offer;
use ravenclaws_protocol::text::{suggestion, truncate};

use super::mcp::{unless, with_instance};
use super::{Fault, Outcome, Status, show, show_json, trust};
use crate::agent::{Agent, AgentReporter, DEFAULT_MAX_ITERATIONS, run_task};

/// For the last event, which a reader who has stalled does without.
const LAST_WRITE: std::time::Duration = std::time::Duration::from_secs(2);

pub enum Work {
    Prompt(String),
    Task(Box<Task>),
}

fn usage(why: String) -> Fault {
    Fault(Status::Usage, why)
}

pub fn exec(setting: Setting, prompt: String, most_iterations: Option<u32>, json: bool) -> Outcome {
    if prompt.trim().is_empty() {
        return Err(usage(
            "--exec needs a prompt, such as --exec \"List the files here\"".into(),
        ));
    }
    trust::offer(&setting)?;
    let config = setting.config()?;
    run(
        setting,
        &config,
        Work::Prompt(prompt),
        most_iterations,
        json,
    )
}

pub fn task(
    setting: Setting,
    name: Option<&str>,
    most_iterations: Option<u32>,
    json: bool,
) -> Outcome {
    trust::offer(&setting)?;
    let config = setting.config()?;
    let Some(name) = name else {
        return list(&config, json);
    };
    let hint = suggestion(name, config.tasks.keys().map(String::as_str));
    let task = config
        .tasks
        .get(name)
        .ok_or_else(|| usage(format!("the config has no [tasks.{name}]{hint}")))?;
    if let Some(unknown) = task
        .mcp
        .iter()
        .find(|wanted| config.servers.iter().all(|server| server.name != **wanted))
    {
        let why = format!("the task needs `{unknown}`, which is not a configured server");
        return Err(usage(
            [why]
                .into_iter()
                .chain(config.notices())
                .collect::<Vec<_>>()
                .join("\n"),
        ));
    }
    let most = most_iterations.or(task.max_iterations.map(|most| most.get()));
    run(
        setting,
        &config,
        Work::Task(Box::new(task.clone())),
        most,
        json,
    )
}

fn list(config: &Config, json: bool) -> Outcome {
    if json {
        show_json(serde_json::json!({"tasks": config.tasks}));
    } else if config.tasks.is_empty() {
        show("The config has no [tasks.NAME].");
    }
    for (
        name,
        Task {
            description,
            prompt,
            todos,
            ..
        },
    ) in config.tasks.iter().filter(|_| !json)
    {
        let about = description
            .iter()
            .chain(prompt)
            .chain(todos)
            .flat_map(|text| text.trim().lines())
            .next();
        show(format!(
            "{name}  {}",
            truncate(about.unwrap_or_default(), 100)
        ));
    }
    Ok(Status::Success)
}

fn run(
    setting: Setting,
    config: &Config,
    work: Work,
    most_iterations: Option<u32>,
    json: bool,
) -> Outcome {
    // Before any server is started for nothing.
    let lacking = |why: String| {
        usage(
            [why]
                .into_iter()
                .chain(config.notices())
                .collect::<Vec<_>>()
                .join("\n"),
        )
    };
    let model = config
        .model
        .clone()
        .unwrap_or(Err(String::new()))
        .map_err(lacking)?;
    super::login::require(&setting, config)?;
    let report = AgentReporter::new(model.clone(), json);
    with_instance(
        setting,
        Some(Offer::nothing()),
        async |instance, interrupted| {
            instance
                .shared
                .approvals
                .set_has_terminal(super::has_terminal());
            let agent = Agent {
                instance,
                model,
                reporter: &report,
                max_iterations: most_iterations.unwrap_or(DEFAULT_MAX_ITERATIONS),
            };
            let working = async {
                tokio::select! {
                    done = async { match &work { Work::Prompt(prompt) => agent.run(prompt).await, Work::Task(task) => run_task(&agent, task).await } } => done,
                    never = instance.follow_config() => match never {},
                }
            };
            let outcome = unless(interrupted, working)
                .await
                .and_then(|done| done.map_err(|why| Fault(Status::Failure, why)));
            report.finish(outcome.as_deref().map_err(|Fault(_, why)| why.as_str()));
            let flushed = tokio::time::timeout(LAST_WRITE, report.stdout.flushed())
                .await
                .unwrap_or(Ok(()));
            outcome
                .and(flushed.map_err(|why| Fault(Status::Failure, why)))
                .map(|()| Status::Success)
        },
    )
}
