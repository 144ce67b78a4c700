//! Flags in; messages and exit statuses out. This is the one place where errors become either.

mod agent;
mod approvals;
mod args;
mod audit;
mod clients;
mod console;
mod diagnostics;
mod dialogue;
mod doctor;
mod engine;
mod install;
mod learn;
mod login;
mod manual;
mod mcp;
mod pause;
mod pins;
mod policy;
mod setup;
mod status;
mod trust;

use std::io::Write;
use std::process::ExitCode;

use args::{Approvals, Command, Mcp, Parsed, Pins, Policy};
use dialogue::has_terminal;
use ravenclaws_config::{ConfigError, UserDirs};
use ravenclaws_gateway::instance::{Setting, StartError};
use ravenclaws_protocol::text::{printable, say};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Success = 0,
    /// Denied, failed or tampered with.
    Failure = 1,
    Usage = 2,
    /// Needs approval, or a log whose end is unproven.
    Undecided = 3,
}

struct Fault(Status, String);

type Outcome = Result<Status, Fault>;

impl From<ConfigError> for Fault {
    fn from(error: ConfigError) -> Self {
        Self(Status::Usage, error.to_string())
    }
}

impl From<StartError> for Fault {
    fn from(error: StartError) -> Self {
        Self(
            if matches!(error, StartError::Config(_)) {
                Status::Usage
            } else {
                Status::Failure
            },
            error.to_string(),
        )
    }
}

impl From<ravenclaws_audit::LogError> for Fault {
    fn from(error: ravenclaws_audit::LogError) -> Self {
        Self(Status::Failure, error.to_string())
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self(Status::Failure, error.to_string())
    }
}

pub fn run() -> ExitCode {
    match std::env::args_os().nth(1) {
        Some(word) if word == ravenclaws_jail::FORK_SERVER_ARGUMENT => {
            return ravenclaws_jail::run_fork_server();
        }
        Some(word) if word == ravenclaws_gateway::snippet::SNIPPET_WORD => {
            return ravenclaws_gateway::snippet::run_engine();
        }
        _ => {}
    }
    diagnostics::install();
    let status = dispatch(args::parse(std::env::args_os()).unwrap_or_else(|error| error.exit()))
        .unwrap_or_else(|Fault(status, message)| {
            say(message);
            status
        });
    ExitCode::from(status as u8)
}

fn dispatch(
    Parsed {
        command,
        options,
        json,
        http,
    }: Parsed,
) -> Outcome {
    match command {
        Command::Completions { shell } => return manual::completions(shell),
        Command::Man { folder } => return manual::pages(folder.as_deref()),
        _ => {}
    }
    let setting = Setting::new(options, UserDirs::from_env()?)?;
    match command {
        Command::Mcp(Mcp::Serve) | Command::Wrap { .. } => mcp::serve(setting, http),
        Command::Mcp(Mcp::Status) => status::status(setting, json),
        Command::Mcp(Mcp::Retry { server }) => status::retry(&setting, server, json),
        Command::Mcp(Mcp::Login { server, principal }) => {
            login::login(&setting, &server, &principal, json)
        }
        Command::Mcp(Mcp::Logout { server, principal }) => {
            login::logout(&setting, &server, &principal, json)
        }
        Command::Mcp(Mcp::Clients { command }) => clients::run(&setting, command, json),
        Command::Mcp(Mcp::Revoke { id, user }) => clients::revoke(&setting, &id, user, json),
        Command::Mcp(Mcp::List) => mcp::list(setting, json),
        Command::Mcp(Mcp::Call { tool, arguments }) => mcp::call(setting, tool, &arguments, json),
        Command::Mcp(Mcp::Pins { command: None }) => pins::list(setting, json),
        Command::Mcp(Mcp::Pins {
            command: Some(Pins::Accept { which }),
        }) => pins::accept(&setting, &which, json),
        Command::Approvals { command } => {
            approvals::run(&setting, command.unwrap_or(Approvals::List), json)
        }
        Command::Exec { prompt, agent } => agent::exec(setting, prompt, agent.max_iterations, json),
        Command::Task { name, agent } => {
            agent::task(setting, name.as_deref(), agent.max_iterations, json)
        }
        Command::Engine { engine, arguments } => engine::run(&setting, engine, arguments),
        Command::Policy(Policy::Check) => policy::check(&setting.planner()?, json),
        Command::Policy(Policy::Explain { tool: None, .. }) => policy::batch(&setting.planner()?),
        Command::Policy(Policy::Explain {
            tool: Some(tool),
            arguments,
            ..
        }) => policy::explain(&setting.planner()?, &tool, &arguments, json),
        Command::Policy(Policy::Learn {
            accept,
            which,
            filters,
        }) => learn::learn(&setting, accept, &which, filters, json),
        Command::Policy(Policy::Replay {
            candidate,
            which,
            filters,
        }) => learn::replay(&setting, candidate, which, filters, json),
        Command::Init(flags) => setup::init(&setting, &flags, json),
        Command::Import { file: None, .. } => setup::find_clients(&setting, json),
        Command::Import {
            file: Some(file),
            print,
        } => setup::import(&setting, &file, print, json),
        Command::Install(flags) => install::run(&setting, &flags, json),
        Command::Console { port } => console::run(
            setting,
            http.or(port.map(|port| ([127, 0, 0, 1], port).into())),
            json,
        ),
        Command::Completions { .. } | Command::Man { .. } => Ok(Status::Success),
        Command::Audit(command) => audit::run(&setting, command, json),
        Command::Doctor {
            connect: Some(socket),
        } => doctor::connect(&socket),
        Command::Doctor { connect: None } => doctor::run(&setting, json),
        Command::Pause => pause::run(&setting, true, json),
        Command::Resume => pause::run(&setting, false, json),
        Command::Trust => trust::run(&setting, json),
    }
}

/// Prints a report. A reader that has gone, as `head` does, is no error.
fn show(text: impl std::fmt::Display) {
    let text = printable(&text.to_string().replace("\r\n", "\n"));
    let _ = writeln!(
        std::io::stdout(),
        "{}",
        text.strip_suffix('\n').unwrap_or(&text)
    );
}

fn show_json(json: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{json}");
}
