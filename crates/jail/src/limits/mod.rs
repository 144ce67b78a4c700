//! The limits of a jail.
//!
//! Memory, processes and processor time are sums over the jail's whole process tree, which the
//! helper [watches](watch). Where a [cgroup] is delegated to us, the kernel holds the first two as
//! well. The size of a file and the number of open files are [limits of each process](rlimits).

pub mod cgroup;
mod members;
mod memory;
pub mod rlimits;
pub mod watch;

use ravenclaws_protocol::Limits;
use serde::{Deserialize, Serialize};

/// Shifting a number of mebibytes left by this gives bytes.
const MIB_SHIFT: u32 = 20;

/// One of the keys of `[limits]` that bound a jail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JailLimit {
    MemoryMb,
    Processes,
    CpuSecs,
    FileMb,
    OpenFiles,
}

impl JailLimit {
    pub fn value_in(self, limits: &Limits) -> u64 {
        match self {
            Self::MemoryMb => limits.memory_mb,
            Self::Processes => limits.processes,
            Self::CpuSecs => limits.cpu_secs,
            Self::FileMb => limits.file_mb,
            Self::OpenFiles => limits.open_files,
        }
    }

    /// Whether the jail is ended for passing this limit. The others only fail one operation.
    pub fn ends_the_jail(self) -> bool {
        matches!(self, Self::MemoryMb | Self::Processes | Self::CpuSecs)
    }

    /// Says that the limit, which was `max`, was hit, and how to raise it.
    pub fn explain(self, max: u64) -> String {
        let (what, key) = match self {
            Self::MemoryMb => (
                format!("Stopped: its processes together used more than {max} MiB of memory"),
                "memory_mb",
            ),
            Self::Processes => (
                format!("Stopped: it had more than {max} processes and threads"),
                "processes",
            ),
            Self::CpuSecs => (
                format!("Stopped: its processes together used more than {max} s of processor time"),
                "cpu_secs",
            ),
            Self::FileMb => (format!("A file could not grow past {max} MiB"), "file_mb"),
            Self::OpenFiles => (
                format!("A process could not have more than {max} files open"),
                "open_files",
            ),
        };
        format!("{what}. Fix: raise [limits] {key}.")
    }
}
