//! The `exec` steps of a rebase that a jail leaves unfinished. The user's own `git rebase --continue` would run them
//! outside any jail, so each one that this jail added gets a check that fails there, and passes in a later jail.

use std::io::Write;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use ravenclaws_protocol::lock;

use super::super::caller::Caller;
use super::super::decode::At;
use super::super::{Broker, errno};
use super::{SMALL_BYTES, content};
use crate::spec::Violation;

pub const TODO: &str = "git-rebase-todo";
/// Set for every shell command.
pub const JAIL_VARIABLE: &str = "RAVENCLAWS_JAIL";
const TODO_BYTES: u64 = 64 << 20;

/// If this fails, the shell exits before the rest of the line.
fn check() -> String {
    format!(": \"${{{JAIL_VARIABLE}:?an agent added this step, so it runs only in a jail}}\"; ")
}

/// `todo` with the check before each command that `before` does not have.
fn with_checks(todo: &[u8], before: &[u8]) -> Vec<u8> {
    let check = check();
    let mut checked = Vec::new();
    for line in todo.split_inclusive(|byte| *byte == b'\n') {
        let step = line.trim_ascii();
        let word = step
            .split(u8::is_ascii_whitespace)
            .next()
            .unwrap_or_default();
        let command = step[word.len()..].trim_ascii_start();
        let is_new_command = matches!(word, b"exec" | b"x")
            && !command.starts_with(check.as_bytes())
            && !before
                .split(|byte| *byte == b'\n')
                .any(|old| old.trim_ascii() == step);
        if is_new_command {
            checked.extend([b"exec ", check.as_bytes(), command, b"\n"].concat());
        } else {
            checked.extend(line);
        }
    }
    checked
}

impl Broker {
    /// Keeps a list of steps as it was before this jail first changed it, or its folder.
    pub(super) fn remember_todo(&self, path: &Path) {
        let is_in_progress =
            |folder: &&Path| folder.ends_with("rebase-merge") || folder.ends_with("sequencer");
        let Some(folder) = path.ancestors().find(is_in_progress) else {
            return;
        };
        if !lock(&self.git).todos.contains_key(folder) {
            let place = self.resolve(Caller::helper(), &At::named(folder.join(TODO)), true);
            let before = place.and_then(|place| content(&place, TODO_BYTES));
            lock(&self.git)
                .todos
                .insert(folder.into(), before.unwrap_or_default());
        }
    }

    pub(super) fn guard_todos(&self) {
        let todos = std::mem::take(&mut lock(&self.git).todos);
        for (folder, before) in todos {
            // These fail if the rebase is over, and its folder gone.
            let _ = self.guard_todo(&folder.join(TODO), &before);
            let _ = self.guard_strategy(&folder.join("strategy"));
            let _ = self.guard_strategy(&folder.join("opts"));
        }
    }

    /// Git takes a merge strategy with a `/` in its name for a program in the work tree. Without its file, it uses its own.
    fn guard_strategy(&self, path: &Path) -> nix::Result<()> {
        let place = self.resolve(Caller::helper(), &At::named(path), false)?;
        let is_harmless = content(&place, SMALL_BYTES).is_ok_and(|text| {
            let text = String::from_utf8_lossy(&text);
            text.lines()
                .all(|line| !line.contains('/') || line.starts_with("\tstrategy-option = "))
        });
        if !is_harmless {
            unlinkat(&place.anchor, place.entry()?, UnlinkatFlags::NoRemoveDir)?;
        }
        Ok(())
    }

    fn guard_todo(&self, path: &Path, before: &[u8]) -> nix::Result<()> {
        let place = self.resolve(Caller::helper(), &At::named(path), false)?;
        // The jail chose this file's kind and mode. One that cannot be checked is removed.
        let checked = content(&place, TODO_BYTES).and_then(|todo| {
            let checked = with_checks(&todo, before);
            if checked != todo {
                let file = place.open(
                    OFlag::O_WRONLY | OFlag::O_TRUNC | OFlag::O_NONBLOCK,
                    Mode::empty(),
                )?;
                std::fs::File::from(file)
                    .write_all(&checked)
                    .map_err(errno)?;
                self.report(Violation::RebaseSteps {});
            }
            Ok(())
        });
        if checked.is_err() {
            unlinkat(&place.anchor, TODO, UnlinkatFlags::NoRemoveDir)?;
        }
        Ok(())
    }
}
