//! Tells whether a process is git, and what that git is doing.
//!
//! Any program can pass [`is_git`] and [`runs_git_command`] by its name. Only
//! [`is_installed_git`] may decide what a process is allowed to change.

use std::path::PathBuf;

use crate::broker::caller::CallingThread;
use crate::spec::JailRules;
use crate::tree::ancestors;

/// The options before git's subcommand whose value is the next argument.
const OPTIONS_WITH_VALUE: [&str; 7] = [
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--attr-source",
    "--config-env",
];

/// Whether the caller's executable is named `git`.
pub fn is_git(caller: CallingThread) -> bool {
    caller.executable().ends_with("git")
}

/// Whether the caller is git, with this subcommand. Aliases need no care, because git starts itself
/// again with the real subcommand.
pub fn runs_git_command(caller: CallingThread, subcommand: &str) -> bool {
    git_arguments(caller)
        .first()
        .is_some_and(|first| first == subcommand)
}

/// The subcommand that the caller runs, and its arguments. There are none unless the caller is git.
pub fn git_arguments(caller: CallingThread) -> Vec<String> {
    if !is_git(caller) {
        return Vec::new();
    }

    let command_line = caller.command_line();
    let command_line = String::from_utf8_lossy(&command_line);
    let mut arguments = command_line.split_terminator('\0').skip(1);
    while let Some(argument) = arguments.next() {
        if OPTIONS_WITH_VALUE.contains(&argument) {
            arguments.next();
        } else if !argument.starts_with('-') {
            let words = [argument].into_iter().chain(arguments);
            return words.map(String::from).collect();
        }
    }
    Vec::new()
}

/// The top of the work tree of a git process, which git makes its current directory.
pub fn work_tree_of(git: CallingThread) -> nix::Result<PathBuf> {
    git.current_directory()
}

/// Whether the caller is git or one of its helpers, and not a file that a jail gave such a name.
pub fn is_installed_git(rules: &JailRules, caller: CallingThread) -> bool {
    let program = caller.executable();
    let mut installed = rules.git_programs.iter();
    if installed.any(|path| program.starts_with(path)) {
        return true;
    }

    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let is_readable = rules.paths.has_grant_for(&program, false);
    let is_writable = rules.paths.has_grant_for(&program, true);
    is_readable && !is_writable && (name == "git" || name.starts_with("git-"))
}

/// Whether the caller descends from the installed git, as a hook or an editor does.
pub fn is_started_by_git(rules: &JailRules, caller: CallingThread) -> bool {
    ancestors(caller.thread).any(|process| is_installed_git(rules, CallingThread::new(process)))
}
