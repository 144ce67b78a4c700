//! Gives each jail a cgroup of its own, where a cgroup (version 2) is delegated to this process.
//!
//! The kernel then holds the jail to its memory and its processes at every moment. No other cgroup
//! is touched, even if it could be written.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process;

use ravenclaws_protocol::Limits;
use ravenclaws_sys::files::entries_of;

use super::{JailLimit, MIB_SHIFT};

const HIERARCHY: &str = "/sys/fs/cgroup";
/// systemd sets this attribute on the cgroup of a unit that has `Delegate=yes`.
const DELEGATION_MARK: &str = "user.delegate";
const CONTROLLERS: [&str; 2] = ["memory", "pids"];
/// A cgroup whose children have controllers can hold no process, so ours move to this child.
const SUPERVISOR: &str = "supervisor";
const JAIL_PREFIX: &str = "jail-";
/// Writing this to `cgroup.procs` moves the process that writes.
const WRITER: &str = "0";
const MAX_EVENTS_BYTES: usize = 512;

/// The cgroup that is delegated to this process, if there is one and no other process is in it.
pub fn delegated_cgroup() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = memberships
        .lines()
        .find_map(|line| line.strip_prefix("0::/"))?;
    let folder = Path::new(HIERARCHY).join(own);

    let mut mark = [0; 1];
    rustix::fs::getxattr(&folder, DELEGATION_MARK, &mut mark).ok()?;
    let available = fs::read_to_string(folder.join("cgroup.controllers")).ok()?;
    let is_available = |wanted: &&str| available.split_whitespace().any(|name| name == *wanted);
    let members = fs::read_to_string(folder.join("cgroup.procs")).ok()?;

    let is_ours = mark == *b"1"
        && CONTROLLERS.iter().all(is_available)
        && members.trim() == process::id().to_string()
        && rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK).is_ok();
    is_ours.then_some(folder)
}

/// Makes the delegated cgroup ready for jails, and returns it. Call this before starting a process.
pub fn take_delegated() -> Option<PathBuf> {
    let folder = delegated_cgroup()?;
    let supervisor = folder.join(SUPERVISOR);
    fs::create_dir_all(&supervisor).ok()?;
    fs::write(supervisor.join("cgroup.procs"), WRITER).ok()?;

    let enabling = CONTROLLERS.map(|name| format!("+{name}")).join(" ");
    fs::write(folder.join("cgroup.subtree_control"), enabling).ok()?;
    Some(folder)
}

/// Removes the cgroups of jails whose helpers are gone. Landlock keeps a helper from doing it.
pub fn remove_unused(delegated: &Path) {
    for entry in entries_of(delegated) {
        if let Some(helper) = entry
            .file_name()
            .to_string_lossy()
            .strip_prefix(JAIL_PREFIX)
            && !Path::new("/proc").join(helper).exists()
        {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// One jail's cgroup. Its files are opened before Landlock is enforced.
pub struct JailCgroup {
    memory_events: File,
    process_events: File,
}

/// The means for the jail's first process to enter its cgroup.
pub struct CgroupEntrance(File);

impl JailCgroup {
    pub fn create(delegated: &Path, limits: &Limits) -> io::Result<(Self, CgroupEntrance)> {
        let folder = delegated.join(format!("{JAIL_PREFIX}{}", process::id()));
        fs::create_dir_all(&folder)?;

        let max_bytes = limits.memory_mb << MIB_SHIFT;
        fs::write(folder.join("memory.max"), max_bytes.to_string())?;
        fs::write(folder.join("memory.oom.group"), "1")?;
        fs::write(folder.join("pids.max"), limits.processes.to_string())?;

        let cgroup = Self {
            memory_events: File::open(folder.join("memory.events"))?,
            process_events: File::open(folder.join("pids.events"))?,
        };
        let members = OpenOptions::new()
            .write(true)
            .open(folder.join("cgroup.procs"))?;
        Ok((cgroup, CgroupEntrance(members)))
    }

    /// The limit for which the kernel has killed or refused a process, if it has.
    pub fn limit_hit(&self) -> Option<JailLimit> {
        if has_happened(&self.memory_events, "oom ")
            && has_happened(&self.memory_events, "oom_kill ")
        {
            return Some(JailLimit::MemoryMb);
        }
        has_happened(&self.process_events, "max ").then_some(JailLimit::Processes)
    }
}

impl CgroupEntrance {
    pub fn enter(&mut self) -> io::Result<()> {
        self.0.write_all(WRITER.as_bytes())
    }
}

/// Whether the count in the line of `events` that starts with `label` is above zero.
fn has_happened(events: &File, label: &str) -> bool {
    let mut bytes = [0; MAX_EVENTS_BYTES];
    let length = events.read_at(&mut bytes, 0).unwrap_or(0);
    let text = String::from_utf8_lossy(&bytes[..length]);
    let count = text.lines().find_map(|line| line.strip_prefix(label));
    count.is_some_and(|count| count != "0")
}
