//! The resource limits of a jailed program. No limit is ever set above the inherited hard limit.

use std::fs;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::spec::JailRules;

/// Shifting a number of mebibytes left by this gives bytes.
const MIB_SHIFT: u32 = 20;
/// How far the hard limit on processor time lies above the soft one. At the soft limit the kernel
/// sends `SIGXCPU`, which tells the cause, whereas at the hard one it sends `SIGKILL`.
const CPU_GRACE_SECS: u64 = 1;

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
        let grace = match self.resource {
            Resource::RLIMIT_CPU => CPU_GRACE_SECS,
            _ => 0,
        };

        let soft = self.max.min(inherited_hard);
        let hard = self.max.saturating_add(grace).min(inherited_hard);
        setrlimit(self.resource, soft, hard)
    }
}

/// Returns every limit that the jailed program starts under. This reads `/proc/loadavg`.
pub fn for_program(rules: &JailRules) -> [ResourceLimit; 6] {
    let limits = &rules.limits;
    // The kernel counts all of a user's threads against this limit, so allow for every thread that
    // exists already.
    let processes = limits.processes + threads_on_system().unwrap_or(0);
    let cpu_secs = if rules.is_long_running {
        u64::MAX
    } else {
        limits.cpu_secs
    };

    [
        // RLIMIT_AS would not do, because node reserves far more address space than it uses.
        ResourceLimit::new(Resource::RLIMIT_DATA, limits.memory_mb << MIB_SHIFT),
        file_size(rules),
        ResourceLimit::new(Resource::RLIMIT_NOFILE, limits.open_files),
        ResourceLimit::new(Resource::RLIMIT_NPROC, processes),
        ResourceLimit::new(Resource::RLIMIT_CPU, cpu_secs),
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
