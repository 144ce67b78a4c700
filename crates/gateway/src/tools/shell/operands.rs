//! Tracks the files that a shell command names.
//!
//! `write_file` refuses to overwrite a change that the agent has not seen. An agent also reads and
//! changes files with commands, so this module keeps the record of seen files in step with those.

use std::path::{Path, PathBuf};

use memchr::memmem;
use ravenclaws_policy::Plan;
use ravenclaws_protocol::Reply;
use ravenclaws_protocol::wire::reply_text;
use ravenclaws_store::{FileVersion, SeenExtent, SeenFiles};

use crate::tools::read_whole_file;

/// Looking at a file takes a system call, on the thread that serves every call.
const MAX_FILES: usize = 64;
/// A larger file is not looked for in a command's output.
const MAX_PRINTED_MB: u64 = 1;

/// The paths that a command names, by how it uses them.
#[derive(Default)]
pub struct ShellOperands {
    read: Vec<PathBuf>,
    written: Vec<PathBuf>,
}

/// The versions that a command's files had before it ran.
#[derive(Default)]
pub(super) struct OperandSnapshot<'a> {
    /// The files that the command reads, and that have changed since the agent saw them.
    stale: Vec<(&'a Path, FileVersion)>,
    written: Vec<(&'a Path, FileVersion)>,
}

impl ShellOperands {
    /// Takes the first paths of a command's plan, up to a fixed number.
    pub fn from_plan(plan: &Plan) -> Self {
        let mut operands = Self::default();
        for (path, access) in plan.paths.iter().take(MAX_FILES) {
            if access.writes() {
                operands.written.push(path.clone());
            } else {
                operands.read.push(path.clone());
            }
        }
        operands
    }

    /// Notes the files' versions just before the command runs. A file that the command reads, and
    /// that is new to the agent, is recorded as seen in part.
    pub(super) fn snapshot(&self, seen: &SeenFiles) -> OperandSnapshot<'_> {
        let mut snapshot = OperandSnapshot::default();
        for path in &self.read {
            let Some(version) = current_version(path) else {
                continue;
            };
            match seen.stamp_of(path) {
                None => seen.record(path, version, SeenExtent::Part),
                Some(stamp) if stamp != version.stamp => snapshot.stale.push((path, version)),
                Some(_) => {}
            }
        }

        for path in &self.written {
            if let Some(version) = current_version(path) {
                snapshot.written.push((path, version));
            }
        }
        snapshot
    }
}

impl OperandSnapshot<'_> {
    /// Records what the agent has seen or changed through the command that gave `reply`.
    pub(super) fn update_seen_files(self, seen: &SeenFiles, reply: &Reply) {
        // `ls` and `wc` name a file too, so a change counts as seen only if the reply holds the
        // whole file.
        if !self.stale.is_empty() {
            let printed = reply_text(reply);
            for (path, version) in self.stale {
                if contains_whole_file(&printed, path) {
                    seen.record(path, version, SeenExtent::Whole);
                }
            }
        }

        // Only the files that the command names for writing count as the agent's work. Any other
        // file that changed meanwhile may have been saved by the user.
        for (path, before) in self.written {
            if let Some(after) = current_version(path) {
                seen.record_change(path, &before, after);
            }
        }
    }
}

/// `None` unless `path` is a regular file.
fn current_version(path: &Path) -> Option<FileVersion> {
    let metadata = path.metadata().ok()?;
    metadata
        .is_file()
        .then(|| FileVersion::from_metadata(&metadata))
}

fn contains_whole_file(printed: &str, path: &Path) -> bool {
    let Ok(content) = read_whole_file(path, MAX_PRINTED_MB) else {
        return false;
    };
    memmem::find(printed.as_bytes(), &content).is_some()
}
