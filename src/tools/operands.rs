//! The files that a shell command names, which the agent sees or changes as it does with the file tools.

use std::path::{Path, PathBuf};

use crate::policy::Plan;
use crate::state::{Extent, SeenFiles, Version};

/// Looking at a file takes a system call, on the thread that serves every call.
const MOST_FILES: usize = 64;

pub struct Operands {
    read: Vec<PathBuf>,
    written: Vec<PathBuf>,
    extent: Extent,
}

/// The files that a running command is to write, as they were before it.
pub struct Before(Vec<(PathBuf, Version)>);

fn version_of(path: &Path) -> Option<Version> {
    let about = path.metadata().ok()?;
    about.is_file().then(|| Version::unread(&about))
}

impl Operands {
    pub fn of(plan: &Plan) -> Self {
        let is_plain_cat = plan.programs.as_deref().is_some_and(|programs| programs == ["cat"]);
        let extent = if is_plain_cat { Extent::Whole } else { Extent::Part };
        let mut operands = Self { read: Vec::new(), written: Vec::new(), extent };
        for (path, access) in plan.paths.iter().take(MOST_FILES) {
            let list = if access.writes() { &mut operands.written } else { &mut operands.read };
            list.push(path.clone());
        }
        operands
    }

    pub fn begin(self, seen: &SeenFiles) -> Before {
        for path in &self.read {
            if let Some(version) = version_of(path) {
                seen.record(path, version, self.extent);
            }
        }
        let mut before = Vec::new();
        for path in self.written {
            if let Some(version) = version_of(&path) {
                before.push((path, version));
            }
        }
        Before(before)
    }
}

impl Before {
    /// Any other file that changed meanwhile may have been saved by the user, so only these count as the agent's work.
    pub fn end(self, seen: &SeenFiles) {
        for (path, before) in self.0 {
            if let Some(after) = version_of(&path) {
                seen.record_change(&path, &before, after);
            }
        }
    }
}
