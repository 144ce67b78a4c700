//! How much a refusal by the jail matters, and the words that explain it.

use ravenclaws_policy::paths::{Access, Refusal};
use ravenclaws_policy::pattern::wildcard;
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_protocol::text::quoted;

use crate::Violation;

/// How much a stop needs telling.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Weight {
    /// Programs list each folder above their own, and do without. This matters only if one complains.
    Incidental,
    /// Programs try many files that they can do without, so this matters only if the program failed.
    Routine,
    Notable,
    /// The program itself saw no error.
    Unnoticed,
}

impl Violation {
    pub fn is_unremarkable(&self) -> bool {
        matches!(self, Self::Refused { path, .. } if SYSTEM.unremarkable.iter().any(|pattern| wildcard(pattern, path)))
    }

    pub fn weight(&self) -> Weight {
        match self {
            Self::Refused {
                why: Refusal::Outside | Refusal::ReadOnly | Refusal::Sealed,
                ..
            }
            | Self::Socket { .. } => Weight::Routine,
            Self::Above { .. } => Weight::Incidental,
            Self::Hidden { .. } | Self::Skipped { .. } | Self::CommandLine {} => Weight::Unnoticed,
            _ => Weight::Notable,
        }
    }

    pub fn explain(&self, section: &str) -> String {
        let (outcome, decision) = match self {
            Self::Refused { path, access, why } => {
                ("Refused", why.decision(path.as_ref(), *access, section))
            }
            Self::Above { path } => (
                "Refused",
                Refusal::Outside.decision(path.as_ref(), Access::List, section),
            ),
            Self::Hidden { path, why } => (
                "Shown as empty",
                why.decision(path.as_ref(), Access::Read, section),
            ),
            Self::Move { path } => {
                return format!(
                    "Refused: no folder or link can be moved to or from {path}, since it leads to protected paths."
                );
            }
            Self::Checkout { path } => {
                return format!(
                    "Git was stopped and its checkout undone, because it would change {path}, which may not be written. \
                     If that was a step of a rebase or cherry-pick, --abort goes back; after --autostash, \
                     `git stash apply MERGE_AUTOSTASH` restores the edits; \
                     after `git stash`, the entry that it saved is a copy, which `git stash drop` removes. \
                     Fix: ask the user to run it, or add {} to {section} allowed_paths.",
                    quoted(path)
                );
            }
            Self::Skipped { path } => {
                return format!(
                    "Skipped by git: {path} has changed, but it is secret, so git does not show, stage or restore it. \
                     Fix: ask the user to commit it, or add {} to {section} allowed_paths.",
                    quoted(path)
                );
            }
            Self::Repository { path } => {
                return format!(
                    "Refused: only git may remove or change what is in {path}, and nothing there was lost. \
                     Fix: use a git command, ask the user to do it, or add {} to {section} allowed_paths.",
                    quoted(path)
                );
            }
            Self::Copy { path, copy } => {
                return format!(
                    "Refused: {copy} would be made from {path}, which is secret and reads as empty here. \
                     Fix: leave that file out, or add {} to {section} read_only_paths.",
                    quoted(path)
                );
            }
            Self::RebaseSteps {} => {
                return "The `exec` steps that are left in this rebase run only in the jail, so finish or abort it here."
                    .into();
            }
            Self::CommandLine {} => {
                return "Refused: the command lines of processes outside this jail, since they can hold secrets. \
                        `ps` and `pgrep -f` see only their names."
                    .into();
            }
            Self::SharedMemory {} => {
                return "Files in the jail's /dev/shm can be opened, but `test`, `ls`, `cd` and `rm` do not find them. \
                        Fix: use \"$TMPDIR\" for scratch files."
                    .into();
            }
            Self::Untraced {} => {
                return "A process could not be traced, so a signal may have made one of its file operations fail. \
                        Fix: allow ptrace in the container or security profile around ravenclaws."
                    .into();
            }
            Self::SharedFile { path } => {
                return format!(
                    "Refused: {path} is a hard link, probably into a store that other projects share. Fix: replace the file, as `sed -i` and edit_file do."
                );
            }
            Self::Socket { path } => {
                return format!(
                    "Refused: the socket {path} is not allowed. Fix: add {} to {section} allowed_sockets.",
                    quoted(path)
                );
            }
            Self::Listener { port } => {
                return format!(
                    "Port {port} takes connections only from this same jail. To let others in, add {port} to {section} listen_ports."
                );
            }
            Self::Network(words) => return words.clone(),
        };
        format!(
            "{outcome}: {}. Fix: {}.",
            decision.reason,
            decision.fix.unwrap_or_default()
        )
    }
}
