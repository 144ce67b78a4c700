//! Parses the command line, and refuses the combinations of flags that clap cannot rule out.

mod grammar;
mod shared;

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};
use ravenclaws_config::llm::LlmSection;

use self::grammar::{AgentFlags, Cli};
pub use self::grammar::{
    ApprovalsCommand, CacheCommand, CleanFlags, CliCommand, ClientsCommand, Engine, InitFlags,
    InstallFlags, McpCommand, PinsCommand, PolicyCommand,
};
pub use self::shared::GlobalFlags;
use self::shared::with_shared_flags;
use super::manual::with_examples;

/// A command line that makes sense as a whole.
pub struct CommandLine {
    pub command: CliCommand,
    pub flags: GlobalFlags,
}

/// The whole grammar, with the examples that help shows.
pub fn grammar() -> clap::Command {
    with_examples(with_shared_flags(Cli::command()))
}

/// Parses `arguments`, of which the first is the program's name.
pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<CommandLine, clap::Error> {
    let arguments = Vec::from_iter(arguments);

    // Only help needs the examples, and adding them costs a twentieth of a server's start. So they
    // are added only for a second attempt, which produces the help or the error.
    let mut plain_grammar = with_shared_flags(Cli::command());
    let matches = match plain_grammar.try_get_matches_from_mut(&arguments) {
        Ok(matches) => matches,
        Err(_) => grammar().try_get_matches_from(&arguments)?,
    };

    let flags = GlobalFlags::from_matches(&matches)?;
    let cli = Cli::from_arg_matches(&matches)?;
    combine(cli, flags, &arguments)
        .map_err(|message| plain_grammar.error(ErrorKind::ArgumentConflict, message))
}

/// Fails with the message of a usage error.
fn combine(
    cli: Cli,
    mut flags: GlobalFlags,
    arguments: &[OsString],
) -> Result<CommandLine, &'static str> {
    let mut command = match cli.command {
        Some(_) if cli.mcp_server || cli.exec.is_some() => {
            return Err("--mcp-server and --exec take no command");
        }
        Some(command) => command,
        None if cli.mcp_server => CliCommand::Mcp(McpCommand::Serve),
        None => CliCommand::Exec {
            prompt: cli.exec.ok_or(
                "nothing to do: add --mcp-server, --exec, or a command such as `mcp list`",
            )?,
            agent: AgentFlags::default(),
        },
    };

    if let CliCommand::Exec { agent, .. } | CliCommand::Task { agent, .. } = &mut command {
        // A flag after `task` wins over the same flag before it.
        agent.max_iterations = agent.max_iterations.or(cli.agent.max_iterations);
        flags.options.agent = Some(LlmSection {
            provider: agent.provider.clone().or(cli.agent.provider),
            endpoint: agent.endpoint.clone().or(cli.agent.endpoint),
            model: agent.model.clone().or(cli.agent.model),
            ..LlmSection::default()
        });
    } else if cli.agent != AgentFlags::default() {
        return Err(
            "--provider, --endpoint, --model and --max-iterations go with --exec or `task`",
        );
    }

    check_http(&command, &flags)?;
    if flags.verbose {
        check_config_stands_alone(&command, arguments)?;
    }

    match &command {
        CliCommand::Wrap { words } => flags.options.wrapped = Some(words.clone()),
        // Listing the tasks needs no model.
        CliCommand::Task { name: None, .. } => flags.options.agent = None,
        CliCommand::Task { name, .. } => flags.options.task.clone_from(name),
        _ => {}
    }
    Ok(CommandLine { command, flags })
}

fn check_http(command: &CliCommand, flags: &GlobalFlags) -> Result<(), &'static str> {
    let Some(address) = flags.http else {
        return Ok(());
    };
    match command {
        CliCommand::Wrap { .. } | CliCommand::Mcp(McpCommand::Serve) => Ok(()),
        CliCommand::Console { .. } if address.ip().is_loopback() => Ok(()),
        CliCommand::Console { .. } => Err("the console listens only on loopback"),
        _ => Err("--http goes with `mcp serve`, `wrap` or `console`"),
    }
}

/// Refuses `-vc FILE`. An outer instance finds a chained instance's configs by looking for `-c` at
/// the start of an argument. A config that it missed would be neither covered by trust nor
/// protected from tools.
fn check_config_stands_alone(
    command: &CliCommand,
    arguments: &[OsString],
) -> Result<(), &'static str> {
    let passed_on = match command {
        CliCommand::Wrap { words } => words.len(),
        CliCommand::Engine { arguments, .. } => arguments.len(),
        _ => 0,
    };
    let is_joined = arguments[..arguments.len() - passed_on]
        .iter()
        .take_while(|argument| *argument != "--")
        .any(|argument| argument.as_encoded_bytes().starts_with(b"-vc"));
    if is_joined {
        return Err("-v and -c cannot be joined; write them like `-v -c FILE`");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Result<CommandLine, clap::Error> {
        parse(format!("ravenclaws {line}").split(' ').map(OsString::from))
    }

    #[test]
    fn verbose_is_taken_at_every_level() {
        for line in ["-v mcp list", "mcp -v list", "mcp list --verbose"] {
            assert!(parse_line(line).unwrap().flags.verbose, "{line}");
        }
    }

    #[test]
    fn verbose_is_not_taken_from_another_program() {
        for line in [
            "wrap server -v",
            "wrap -- server --verbose",
            "engine claude -v",
            "engine claude --verbose",
        ] {
            assert!(!parse_line(line).unwrap().flags.verbose, "{line}");
        }
    }

    #[test]
    fn a_config_cannot_hide_behind_verbose() {
        assert!(parse_line("--mcp-server -vc inner.toml").is_err());
        assert!(parse_line("--mcp-server -v -c inner.toml").is_ok());
        assert!(parse_line("-v wrap server -vc").is_ok());
    }
}
