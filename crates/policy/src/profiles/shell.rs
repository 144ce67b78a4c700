//! What the shell analysis knows of bash itself, from `policies/shell.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use super::parse_embedded;

pub static SHELL: LazyLock<ShellProfile> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/shell.toml")));

/// The contents of `policies/shell.toml`.
#[derive(Deserialize)]
pub struct ShellProfile {
    /// Commands whose output is only ever numbers, and so may be used in arithmetic.
    pub prints_numbers: Vec<String>,
    /// Commands that print one word which is not an option.
    pub prints_one_word: Vec<String>,
    /// Programs that start others in ways that their arguments do not show.
    pub start_unseen_programs: Vec<String>,
    /// Commands whose substitutions give values to variables.
    pub set_variables: Vec<String>,
    pub network: NetworkCommandLists,
    pub builtins: ShellBuiltinLists,
    pub variables: ShellVariableLists,
}

/// The commands that use the network, for data flow. These lists stop no connection: they let a
/// person be asked before the command runs.
#[derive(Deserialize)]
pub struct NetworkCommandLists {
    /// Commands whose job is to use the network.
    pub senders: Vec<String>,
    /// The senders that stay offline unless they are given a URL.
    pub only_with_url: Vec<String>,
    /// Commands that read no file when given only numbers and one-letter options.
    pub filters: Vec<String>,
    /// At a loopback or private address, these ports are a project's own database or queue.
    pub service_ports: Vec<u16>,
    /// Options without a value, with which curl reads no file.
    pub curl_flags: Vec<String>,
    /// Options with a value, with which curl reads no file unless the value has an `@`.
    pub curl_valued: Vec<String>,
}

/// Bash's builtins, by how they are treated.
#[derive(Deserialize)]
pub struct ShellBuiltinLists {
    /// Builtins that need no entry in the allowlist.
    pub harmless: Vec<String>,
    pub refused: Vec<String>,
    /// The refused builtins after which any word could run any command.
    pub redefining: Vec<String>,
    /// The one-letter options that `set` may change.
    pub option_letters: String,
    /// The named options that `set` and `shopt` may change.
    pub options: Vec<String>,
}

/// Shell variables, by how they are treated.
#[derive(Deserialize)]
pub struct ShellVariableLists {
    /// Variables that change which program a name starts, what it loads, or what bash evaluates.
    pub refused: Vec<String>,
    /// The refused variables that change nothing where any program in the workdir may run.
    pub project_may_set: Vec<String>,
    /// The refused variables whose value can be a command, or hold one.
    pub hold_code: Vec<String>,
    /// The refused variables that can make one name run another program.
    pub redefining: Vec<String>,
    /// Variables whose value is a command, and is checked as one.
    pub name_a_program: Vec<String>,
    /// Exceptions to `refused` and `name_a_program`.
    pub harmless: Vec<String>,
    /// Variables that are always numbers.
    pub numbers: Vec<String>,
    /// Variables that are one word which is not an option, unless the command assigns them.
    pub plain: Vec<String>,
    /// Variables that bash fills with text by itself.
    pub set_by_shell: Vec<String>,
}
