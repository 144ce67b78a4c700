//! What is made from the command line's grammar: completions, man pages, and the examples in
//! `--help`.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::{CliError, CliResult, ExitStatus, args, show};

/// One example a line, as `ARGUMENTS  # COMMENT`. Each is shown in the help of its command, and of
/// every command above that. A leading `* ` puts it in the main help too.
const EXAMPLES: &str = include_str!("examples.txt");
const EXIT_STATUSES: &str = "Exit status: 0 success or allow; 1 denied, failed or tampered; \
                             2 bad usage or config; 3 undecided.";

struct HelpExample {
    arguments: &'static str,
    comment: &'static str,
    is_in_main_help: bool,
}

fn examples() -> impl Iterator<Item = HelpExample> {
    EXAMPLES.lines().filter_map(|line| {
        let (arguments, comment) = line.split_once("  # ")?;
        Some(HelpExample {
            arguments: arguments.trim_start_matches("* "),
            comment,
            is_in_main_help: arguments.starts_with('*'),
        })
    })
}

/// Adds the examples to the help of the top command, and of every command below it.
pub fn with_examples(top: Command) -> Command {
    let section = examples_section(examples().filter(|example| example.is_in_main_help));
    top.after_help(format!("{section}\n\n{EXIT_STATUSES}"))
        .mut_subcommands(|command| with_own_examples(command, ""))
}

/// `parents` has the names of the commands that lead to `command`, each with a space after it.
fn with_own_examples(command: Command, parents: &str) -> Command {
    let prefix = format!("{parents}{} ", command.get_name());
    let own = examples().filter(|example| format!("{} ", example.arguments).starts_with(&prefix));
    command
        .after_help(examples_section(own))
        .mut_subcommands(|inner| with_own_examples(inner, &prefix))
}

fn examples_section(examples: impl Iterator<Item = HelpExample>) -> String {
    let mut section = String::from("Examples:");
    for example in examples {
        section += &format!(
            "\n  # {}\n  ravenclaws {}",
            example.comment, example.arguments
        );
    }
    section
}

pub fn completions(shell: Shell) -> CliResult {
    // The generator panics if a write fails, so it does not write to stdout itself.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut args::grammar(), "ravenclaws", &mut script);
    let _ = io::stdout().write_all(&script);
    Ok(ExitStatus::Success)
}

/// Prints the main man page. With a `folder`, writes a page for each command there instead.
pub fn pages(folder: Option<&Path>) -> CliResult {
    let Some(folder) = folder else {
        let _ = Man::new(args::grammar()).render(&mut io::stdout());
        return Ok(ExitStatus::Success);
    };

    write_pages(folder).map_err(|error| {
        CliError::failure(format!("{} cannot be written: {error}", folder.display()))
    })?;
    show(format!("The pages are in {}.", folder.display()));
    Ok(ExitStatus::Success)
}

fn write_pages(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    clap_mangen::generate_to(args::grammar(), folder)
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;

    #[test]
    fn every_example_parses_and_every_command_has_one() {
        for example in examples() {
            let without_redirection = example.arguments.split(" > ").next().unwrap();
            let words = shlex::split(&format!("ravenclaws {without_redirection}")).unwrap();
            let parsed = args::parse(words.iter().map(OsString::from));
            assert!(parsed.is_ok(), "{words:?}: {}", parsed.err().unwrap());
        }

        let mut commands = vec![args::grammar()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().unwrap().to_string();
            assert!(help.contains("ravenclaws"), "{}", command.get_name());
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
