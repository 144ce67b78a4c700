//! Disarms the commands that a jail leaves in an unfinished rebase or cherry-pick.
//!
//! The user's own `git rebase --continue` would run the `exec` lines of the todo list outside any
//! jail. So each one that this jail added gets a check that passes only inside a jail.

use std::collections::HashMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use ravenclaws_protocol::lock;

use super::files::{MAX_SMALL_FILE_BYTES, read_file, write_and_close};
use crate::broker::changes::ChangeTracker;
use crate::broker::operation::FinalLink;
use crate::broker::policy::JailPolicy;
use crate::broker::resolve::{ResolvedPath, resolve_for_helper};
use crate::spec::{JailRules, Violation};

/// The environment variable that is set for every shell command in a jail.
pub const JAIL_VARIABLE: &str = "RAVENCLAWS_JAIL";
pub const TODO_FILE: &str = "git-rebase-todo";
const MAX_TODO_BYTES: u64 = 64 << 20;

/// The rebases and cherry-picks that this jail has touched.
#[derive(Default)]
pub struct RebaseTodos {
    /// For the state directory of each, the todo list as it was before the jail's first change.
    originals: Mutex<HashMap<PathBuf, Vec<u8>>>,
}

impl RebaseTodos {
    /// Call this before `path` is changed. If that is the jail's first change in or to a state
    /// directory, the todo list there is remembered.
    pub fn remember_original(&self, rules: &JailRules, path: &Path) {
        let Some(directory) = path.ancestors().find(|path| is_state_directory(path)) else {
            return;
        };
        if lock(&self.originals).contains_key(directory) {
            return;
        }

        let original = resolve_for_helper(rules, &directory.join(TODO_FILE), FinalLink::Follow)
            .and_then(|todo| read_file(&todo, MAX_TODO_BYTES))
            .unwrap_or_default();
        lock(&self.originals).insert(directory.to_owned(), original);
    }

    /// Call this once every process of the jail has ended.
    pub fn disarm_all(&self, policy: &JailPolicy, changes: &ChangeTracker) {
        let originals = mem::take(&mut *lock(&self.originals));
        for (directory, original) in originals {
            // What the call has left in these files is what they hold once they are disarmed.
            for name in [TODO_FILE, "strategy", "opts"] {
                changes.unsettle(&directory.join(name));
            }

            // These fail if the rebase is over, and its directory is gone.
            let _ = disarm_todo(policy, &directory.join(TODO_FILE), &original);
            let _ = disarm_strategy(&policy.rules, &directory.join("strategy"));
            let _ = disarm_strategy(&policy.rules, &directory.join("opts"));
        }
    }
}

fn is_state_directory(path: &Path) -> bool {
    path.ends_with("rebase-merge") || path.ends_with("sequencer")
}

fn disarm_todo(policy: &JailPolicy, path: &Path, original: &[u8]) -> nix::Result<()> {
    let todo = resolve_for_helper(&policy.rules, path, FinalLink::NoFollow)?;
    // The jail chose this file's type and mode. A list that cannot be given its checks is removed.
    if rewrite_todo(policy, &todo, original).is_err() {
        unlinkat(&todo.anchor, TODO_FILE, UnlinkatFlags::NoRemoveDir)?;
    }
    Ok(())
}

fn rewrite_todo(policy: &JailPolicy, todo: &ResolvedPath, original: &[u8]) -> nix::Result<()> {
    let current = read_file(todo, MAX_TODO_BYTES)?;
    let checked = with_jail_checks(&current, original);
    if checked == current {
        return Ok(());
    }

    let flags = OFlag::O_WRONLY | OFlag::O_TRUNC | OFlag::O_NONBLOCK;
    write_and_close(todo.open(flags, Mode::empty())?, &checked)?;
    policy.report(Violation::RebaseSteps {});
    Ok(())
}

/// Removes a file that may name a merge strategy with a `/`. Git takes such a strategy for a
/// program in the work tree. Without the file, git uses its default strategy.
fn disarm_strategy(rules: &JailRules, path: &Path) -> nix::Result<()> {
    let file = resolve_for_helper(rules, path, FinalLink::NoFollow)?;
    if let Ok(content) = read_file(&file, MAX_SMALL_FILE_BYTES)
        && !may_name_program(&content)
    {
        return Ok(());
    }
    unlinkat(&file.anchor, file.entry_name()?, UnlinkatFlags::NoRemoveDir)
}

fn may_name_program(content: &[u8]) -> bool {
    String::from_utf8_lossy(content)
        .lines()
        .any(|line| line.contains('/') && !line.starts_with("\tstrategy-option = "))
}

/// A shell command that fails outside a jail, and makes the shell exit before the rest of the line.
fn jail_check() -> String {
    format!(": \"${{{JAIL_VARIABLE}:?an agent added this step, so it runs only in a jail}}\"; ")
}

/// `todo`, with the check before the command of each `exec` line that `original` does not have.
fn with_jail_checks(todo: &[u8], original: &[u8]) -> Vec<u8> {
    let check = jail_check();
    let mut checked = Vec::new();
    for line in todo.split_inclusive(|byte| *byte == b'\n') {
        let trimmed = line.trim_ascii();
        if let Some(command) = exec_command(trimmed)
            && !command.starts_with(check.as_bytes())
            && !has_line(original, trimmed)
        {
            checked.extend_from_slice(b"exec ");
            checked.extend_from_slice(check.as_bytes());
            checked.extend_from_slice(command);
            checked.push(b'\n');
        } else {
            checked.extend_from_slice(line);
        }
    }
    checked
}

/// The shell command of a trimmed line, if that is an `exec` line.
fn exec_command(line: &[u8]) -> Option<&[u8]> {
    let keyword = line.split(u8::is_ascii_whitespace).next()?;
    match keyword {
        b"exec" | b"x" => Some(line[keyword.len()..].trim_ascii_start()),
        _ => None,
    }
}

fn has_line(text: &[u8], trimmed_line: &[u8]) -> bool {
    text.split(|byte| *byte == b'\n')
        .any(|line| line.trim_ascii() == trimmed_line)
}
