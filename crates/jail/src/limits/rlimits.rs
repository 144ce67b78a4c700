//! The limits of each jailed process. No limit is ever set above the inherited hard limit.
//!
//! Address space is not limited, since sanitizers and many runtimes reserve far more than they use.

use std::fs;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::MIB_SHIFT;
use crate::spec::JailRules;

/// A bound on one resource.
pub struct ResourceLimit {
    resource: Resource,
    max: u64,
}

impl ResourceLimit {
    fn new(resource: Resource, max: u64) -> Self {
        Self { resource, max }
    }

    /// Puts this process, and the children that it goes on to start, under the limit.
    pub fn apply(&self) -> nix::Result<()> {
        let (_, inherited_hard) = getrlimit(self.resource)?;
        let max = self.max.min(inherited_hard);
        setrlimit(self.resource, max, max)
    }
}

/// Returns every limit that the jailed program starts under. This reads `/proc/loadavg`.
pub fn for_program(rules: &JailRules) -> [ResourceLimit; 4] {
    let limits = &rules.limits;
    // This only bounds what a jail can start before the watch sees it, and leaves the watch room to
    // be first and name the limit. The kernel counts all of a user's threads against it, so it
    // allows for every thread that exists already.
    let processes = 2 * limits.processes + threads_on_system().unwrap_or(0);

    [
        file_size(rules),
        ResourceLimit::new(Resource::RLIMIT_NOFILE, limits.open_files),
        ResourceLimit::new(Resource::RLIMIT_NPROC, processes),
        ResourceLimit::new(Resource::RLIMIT_CORE, 0),
    ]
}

/// The limit on the size of a file that the jail writes.
pub fn file_size(rules: &JailRules) -> ResourceLimit {
    ResourceLimit::new(Resource::RLIMIT_FSIZE, rules.limits.file_mb << MIB_SHIFT)
}

fn threads_on_system() -> Option<u64> {
    // The file reads like `0.20 0.18 0.12 1/80 11206`, where 80 is the number of threads.
    const THREADS_FIELD: usize = 4;

    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split(['/', ' ']).nth(THREADS_FIELD)?.parse().ok()
}
