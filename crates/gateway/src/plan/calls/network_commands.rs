//! Reads from a shell command's words where it would connect, and whether it could read a file.
//! A word that is not understood counts as one that could read a file.

use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::profiles::SHELL;
use ravenclaws_policy::shell::{Argument, CommandKind, Invocation};

/// A URL has this many slashes once its host has ended, as in `https://host/`.
const SLASHES_AFTER_HOST: usize = 3;

/// The hosts of the URLs among a command's arguments. Returns `None` unless the command's job is
/// to use the network, and an empty list if it does so without naming a host.
pub fn network_destinations(command: &Invocation) -> Option<Vec<Destination>> {
    let known = &SHELL.network;
    if !is_one_of(command, &known.senders) {
        return None;
    }

    let arguments = &command.arguments;
    let only_asks_for_help = arguments
        .iter()
        .all(|argument| argument.is("--version") || argument.is("--help"));
    if only_asks_for_help {
        return None;
    }

    let named: Vec<_> = arguments.iter().filter_map(destination_of).collect();
    if named.is_empty() && is_one_of(command, &known.only_with_url) {
        return None;
    }
    Some(named)
}

/// Each of `patterns` is a program, or a program and its subcommand.
fn is_one_of(command: &Invocation, patterns: &[String]) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.split_once(' ') {
            Some((program, subcommand)) => {
                let first = command.arguments.first();
                command.program == program && first.is_some_and(|first| first.is(subcommand))
            }
            None => command.program == *pattern,
        })
}

fn destination_of(argument: &Argument) -> Option<Destination> {
    // If the argument goes on with an expansion, its host is known only once a `/` has ended it.
    let host_is_known =
        argument.as_literal().is_some() || argument.text.matches('/').count() >= SLASHES_AFTER_HOST;
    if !host_is_known {
        return None;
    }
    Destination::from_url(&argument.text.parse().ok()?)
}

/// Whether `command` is known not to read any file.
pub fn reads_no_file(command: &Invocation) -> bool {
    if command.program == "curl" {
        return curl_reads_no_file(&command.arguments);
    }
    command.kind == CommandKind::HarmlessBuiltin || only_filters_input(command)
}

fn curl_reads_no_file(arguments: &[Argument]) -> bool {
    let known = &SHELL.network;
    let is_flag = |text: &str| known.curl_flags.iter().any(|flag| flag == text);

    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let Some(text) = argument.as_literal() else {
            return false;
        };
        let is_harmless = match text.strip_prefix('-') {
            None => destination_of(argument).is_some(),
            Some(_) if known.curl_valued.iter().any(|option| option == text) => {
                // With an `@`, the value names a file.
                let value = arguments.next().and_then(Argument::as_literal);
                value.is_some_and(|value| !value.contains('@'))
            }
            Some(letters) => {
                is_flag(text) || letters.chars().all(|letter| is_flag(&format!("-{letter}")))
            }
        };
        if !is_harmless {
            return false;
        }
    }
    true
}

/// Whether `command` is a filter, such as `head -n 5`, with no argument that could name a file.
fn only_filters_input(command: &Invocation) -> bool {
    if !SHELL.network.filters.contains(&command.program) {
        return false;
    }
    let others: Vec<_> = command
        .arguments
        .iter()
        .filter(|argument| !argument.as_literal().is_some_and(is_flag_or_number))
        .collect();

    match others.as_slice() {
        [] => true,
        [query] => {
            command.program == "jq" && query.as_literal().is_some_and(|text| text.starts_with('.'))
        }
        _ => false,
    }
}

/// Accepts words such as `-r`, `-n5`, `-5` and `5`, but not `-f`, which names a file.
fn is_flag_or_number(text: &str) -> bool {
    let number = match text.strip_prefix('-') {
        Some(option) => option
            .strip_prefix(|c: char| c.is_ascii_alphabetic() && c != 'f')
            .unwrap_or(option),
        None => text,
    };
    number.is_empty()
        || (number.starts_with(|c: char| c.is_ascii_digit()) && number.parse::<f64>().is_ok())
}
