//! What is made from the command line's grammar: completions, man pages, and the examples in `--help`.

use std::io::Write;
use std::path::Path;

use clap::Command;

use super::{Outcome, Status, args, show};

/// Each is shown in the help of its command, and of every command above that. A `*` puts it in the main help too.
const EXAMPLES: &str = include_str!("examples.txt");
const STATUSES: &str = "Exit status: 0 success or allow; 1 denied, failed or tampered; 2 bad usage or config; 3 undecided.";

/// Each example's command, what it does, and whether it is a main one.
fn examples() -> impl Iterator<Item = (&'static str, &'static str, bool)> {
    let parts = EXAMPLES.lines().filter_map(|line| line.split_once("  # "));
    parts.map(|(words, comment)| {
        (
            words.trim_start_matches("* "),
            comment,
            words.starts_with('*'),
        )
    })
}

/// `above` is the words that lead to `command`, each with a space after it.
pub fn with_examples(command: Command, above: Option<&str>) -> Command {
    let start = above.map_or(String::new(), |above| {
        format!("{above}{} ", command.get_name())
    });
    let shown = examples().filter(|(words, _, is_main)| {
        format!("{words} ").starts_with(&start) && (*is_main || above.is_some())
    });
    let lines: String = shown
        .map(|(words, comment, _)| format!("\n  # {comment}\n  ravenclaws {words}"))
        .collect();
    let statuses = if above.is_none() {
        format!("\n\n{STATUSES}")
    } else {
        String::new()
    };
    command
        .after_help(format!("Examples:{lines}{statuses}"))
        .mut_subcommands(|inner| with_examples(inner, Some(&start)))
}

pub fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut args::grammar(), "ravenclaws", &mut script);
    let _ = std::io::stdout().write_all(&script);
    Ok(Status::Success)
}

/// The main page, or with a `folder`, one for each command.
pub fn pages(folder: Option<&Path>) -> Outcome {
    let Some(folder) = folder else {
        let _ = clap_mangen::Man::new(args::grammar()).render(&mut std::io::stdout());
        return Ok(Status::Success);
    };
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(args::grammar(), folder));
    written.map_err(|error| {
        super::Fault(
            Status::Failure,
            format!("{} cannot be written: {error}", folder.display()),
        )
    })?;
    show(format!("The pages are in {}.", folder.display()));
    Ok(Status::Success)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_parses_and_every_command_has_one() {
        for (words, ..) in examples() {
            let words = shlex::split(words.split(" > ").next().unwrap()).unwrap();
            let parsed = args::parse(
                ["ravenclaws".into()]
                    .into_iter()
                    .chain(words.iter().map(Into::into)),
            );
            assert!(parsed.is_ok(), "{words:?}: {}", parsed.err().unwrap());
        }
        let mut commands = vec![args::grammar()];
        while let Some(command) = commands.pop() {
            assert!(
                command
                    .get_after_help()
                    .unwrap()
                    .to_string()
                    .contains("ravenclaws"),
                "{}",
                command.get_name()
            );
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
