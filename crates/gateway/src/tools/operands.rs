//! The files that a shell command names, which the agent sees or changes as it does with the file tools.

use std::path::{Path, PathBuf};

use ravenclaws_policy::Plan;
use ravenclaws_protocol::Reply;
use ravenclaws_store::{Extent, SeenFiles, Version};

use super::content_of;

/// Looking at a file takes a system call, on the thread that serves every call.
const MAX_FILES: usize = 64;
/// A larger file is not looked for in a command's output.
const MAX_PRINTED_MB: u64 = 1;

#[derive(Clone, Default)]
pub struct Operands {
    read: Vec<PathBuf>,
    written: Vec<PathBuf>,
}

/// The files of a running command, as they were before it.
#[derive(Default)]
pub struct Before {
    /// Those that it reads, and that have changed since the agent saw them.
    changed: Vec<(PathBuf, Version)>,
    written: Vec<(PathBuf, Version)>,
}

fn version_of(path: &Path) -> Option<Version> {
    let about = path.metadata().ok()?;
    about.is_file().then(|| Version::unread(&about))
}

impl Operands {
    pub fn of(plan: &Plan) -> Self {
        let mut operands = Self::default();
        for (path, access) in plan.paths.iter().take(MAX_FILES) {
            let list = if access.writes() {
                &mut operands.written
            } else {
                &mut operands.read
            };
            list.push(path.clone());
        }
        operands
    }

    pub fn begin(self, seen: &SeenFiles) -> Before {
        let mut before = Before::default();
        for path in self.read {
            let Some(version) = version_of(&path) else {
                continue;
            };
            match seen.stamp_of(&path) {
                None => seen.record(&path, version, Extent::Part),
                Some(stamp) if stamp != version.stamp => before.changed.push((path, version)),
                Some(_) => {}
            }
        }
        for path in self.written {
            if let Some(version) = version_of(&path) {
                before.written.push((path, version));
            }
        }
        before
    }
}

impl Before {
    pub fn end(self, seen: &SeenFiles, reply: &Reply) {
        // `ls` and `wc` name a file too, so a change counts as seen only if the reply holds the whole file.
        if !self.changed.is_empty() {
            let printed = ravenclaws_protocol::wire::reply_text(reply);
            for (path, version) in self.changed {
                let content = content_of(&path, MAX_PRINTED_MB);
                if content.is_ok_and(|content| {
                    memchr::memmem::find(printed.as_bytes(), &content).is_some()
                }) {
                    seen.record(&path, version, Extent::Whole);
                }
            }
        }
        // Any other file that changed meanwhile may have been saved by the user, so only these count as the agent's work.
        for (path, before) in self.written {
            if let Some(after) = version_of(&path) {
                seen.record_change(&path, &before, after);
            }
        }
    }
}
