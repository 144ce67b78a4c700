//! `mcp status` and `mcp retry`, which ask the running instances.

use ravenclaws_gateway::instance::Setting;
use ravenclaws_gateway::servers::ServerReport;
use ravenclaws_gateway::upstream::Offer;
use ravenclaws_protocol::text::{say, suggestion};
use serde_json::{Value, json};

use super::mcp::{unless, with_instance};
use super::{Fault, Outcome, Status, show, show_json};
use crate::control;
use crate::control::{Account, Command, Request};

/// What an instance that was started only for this report is said to serve.
const TRIAL: &str = "trial";

fn ask(setting: &Setting, command: Command) -> Result<Vec<Account>, Fault> {
    let answers = control::ask_all(
        &setting.state,
        &Request {
            configs: setting.named_configs(),
            ..Request::to_all(command)
        },
    )?;
    let silent =
        |error: &std::io::Error| say(format!("a running instance did not answer: {error}"));
    let mut accounts: Vec<Account> = answers
        .into_iter()
        .filter_map(|answer| answer.inspect_err(silent).ok())
        .collect();
    accounts.sort_by_key(|account| account.pid);
    Ok(accounts)
}

pub fn status(setting: Setting, json: bool) -> Outcome {
    let accounts = ask(&setting, Command::Status)?;
    if !accounts.is_empty() {
        print(&accounts, json);
        return Ok(Status::Success);
    }
    with_instance(
        setting,
        Some(Offer::everything()),
        async |instance, interrupted| {
            print(
                &[unless(interrupted, Account::of(instance, TRIAL)).await?],
                json,
            );
            Ok(Status::Success)
        },
    )
}

pub fn retry(setting: &Setting, server: Option<String>, json: bool) -> Outcome {
    let accounts = ask(setting, Command::Retry(server.clone()))?;
    if accounts.is_empty() {
        return Err(Fault(
            Status::Failure,
            "no instance is running; `ravenclaws mcp status` tries the servers by itself".into(),
        ));
    }
    let all = || accounts.iter().flat_map(|account| &account.servers);
    let meant: Vec<&ServerReport> = all()
        .filter(|report| server.as_ref().is_none_or(|name| report.name == *name))
        .collect();
    if let Some(name) = server.as_ref().filter(|_| meant.is_empty()) {
        let hint = suggestion(name, all().map(|report| report.name.as_str()));
        return Err(Fault(
            Status::Usage,
            format!("no running instance has a server `{name}`{hint}"),
        ));
    }
    print(&accounts, json);
    let has_failed = |report: &&ServerReport| {
        report.is_disconnected() || (server.is_some() && report.error.is_some())
    };
    Ok(if meant.iter().any(has_failed) {
        Status::Failure
    } else {
        Status::Success
    })
}

fn print(accounts: &[Account], json: bool) {
    if json {
        let mut instances: Vec<Value> = accounts.iter().map(|account| json!(account)).collect();
        let mut servers = Vec::new();
        for instance in instances.iter_mut().filter_map(Value::as_object_mut) {
            for mut server in instance
                .shift_remove("servers")
                .iter()
                .filter_map(Value::as_array)
                .flatten()
                .cloned()
            {
                server["pid"] = instance["pid"].clone();
                servers.push(server);
            }
        }
        instances.retain(|instance| instance["serving"] != TRIAL);
        return show_json(json!({"servers": servers, "instances": instances}));
    }
    for Account {
        pid,
        serving,
        remote,
        workdir,
        config_error,
        paused,
        servers,
        ..
    } in accounts
    {
        show(match serving.as_str() {
            TRIAL => "No instance is running, so the servers were started for this report.".into(),
            _ => format!("Process {pid}, serving on {serving}, in {workdir}"),
        });
        remote
            .iter()
            .for_each(|url| show(format!("  Remote clients reach it at {url}")));
        config_error.iter().for_each(|error| {
            show(format!(
                "  Its config has changed, but cannot be used: {error}"
            ))
        });
        paused.then(|| show("  It is paused; `ravenclaws resume` lets calls run again."));
        if servers.is_empty() {
            show("  It has no servers.");
        }
        let width = servers
            .iter()
            .map(|server| server.name.chars().count())
            .max()
            .unwrap_or(0);
        for report @ ServerReport {
            name,
            tools,
            error,
            stderr,
            ..
        } in servers
        {
            let count = format!("{tools} tool{}", if *tools == 1 { "" } else { "s" });
            let mut lines = error.as_deref().unwrap_or(&count).lines().map(str::trim);
            show(format!(
                "  {name:width$}  {:12}  {}",
                report.label(),
                lines.next().unwrap_or_default()
            ));
            // An error already ends in the lines of stderr.
            let notes = lines
                .filter(|line| !stderr.iter().any(|heard| heard.trim() == *line))
                .map(String::from);
            notes
                .chain(stderr.iter().map(|line| format!("| {line}")))
                .for_each(|line| show(format!("      {line}")));
        }
    }
}
