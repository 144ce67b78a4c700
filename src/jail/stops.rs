//! What a jail has stopped, for the log and, with the line that would allow it, for the result.

use std::sync::{Arc, Mutex};

use serde_json::json;

use super::spec::Stop;
use crate::audit::Recorder;
use crate::model::lock;
use crate::model::text::quoted;
use crate::policy::paths::{Access, Refusal};
use crate::policy::pattern::wildcard;
use crate::policy::profiles::SYSTEM;

/// Of each weight, so that routine stops cannot crowd out the others.
const MOST_KEPT: usize = 200;
const MOST_TOLD: usize = 6;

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

#[derive(Clone, Default)]
pub struct Stops(Arc<Mutex<Unreported>>);

#[derive(Default)]
struct Unreported {
    stops: Vec<Stop>,
    /// Those that found no room.
    more: u64,
}

impl Stops {
    pub(super) fn add(&self, stop: Stop) {
        let Unreported { stops, more } = &mut *lock(&self.0);
        if stops
            .iter()
            .filter(|kept| kept.weight() == stop.weight())
            .count()
            == MOST_KEPT
        {
            *more += 1;
        } else if !stops.contains(&stop) {
            stops.push(stop);
        }
    }

    /// Logs what was stopped since this was last asked, and explains what weighs at `least` so much.
    /// `section` is where the jail's grants are written.
    pub fn report(&self, recorder: &Recorder, section: &str, least: Weight) -> Vec<String> {
        let Unreported { mut stops, more } = std::mem::take(&mut *lock(&self.0));
        if !stops.is_empty() {
            let details = if more > 0 {
                json!({"stopped": stops, "more": more})
            } else {
                json!({"stopped": stops})
            };
            recorder.note("jail", &details);
        }
        stops.retain(|stop| stop.weight() >= least && !stop.is_unremarkable());
        // The last refusal is the likeliest cause.
        stops.reverse();
        stops.sort_by_key(|stop| {
            (
                stop.weight() <= Weight::Routine,
                stop.weight() == Weight::Incidental,
            )
        });
        stops
            .iter()
            .take(MOST_TOLD)
            .map(|stop| stop.explain(section))
            .collect()
    }
}

impl Stop {
    pub fn is_unremarkable(&self) -> bool {
        matches!(self, Self::Refused { path, .. } if SYSTEM.unremarkable.iter().any(|pattern| wildcard(pattern, path)))
    }

    fn weight(&self) -> Weight {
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

    fn explain(&self, section: &str) -> String {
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
