//! Measures the memory that a jail's processes hold together.
//!
//! That is what the kernel cannot drop: anonymous and shared memory, resident or in swap, and the
//! contents of memfds and of `/dev/shm`. A page that processes share counts once. Reserved address
//! space and the cached pages of files do not count.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::makedev;
use nix::unistd::Pid;
use ravenclaws_sys::files::entries_of;
use ravenclaws_sys::process::{page_bytes, share_memory};

use crate::stat::ProcessStat;

const KIB_SHIFT: u32 = 10;
const BLOCK_BYTES: u64 = 512;
const HEXADECIMAL: u32 = 16;
/// How many entries of the jail's `/dev/shm` are looked at.
const MAX_SHARED_FILES: usize = 10_000;

/// The sizes of files that are memory, by their device and inode.
type MemoryFiles = HashMap<(u64, u64), u64>;

pub struct MemoryMeter {
    /// The folder that stands in for `/dev/shm`.
    pub shared_folder: PathBuf,
    /// When the jail started, in seconds and nanoseconds. Other jails use the same folder, and a
    /// file there that has not changed since then is not this jail's doing.
    pub started_at: (i64, i64),
}

impl MemoryMeter {
    /// Returns the bytes in use. A result of up to `max_bytes` may be too high, since the costly
    /// measures are taken only if the cheap ones are over that.
    pub fn measure(&self, members: &[ProcessStat], max_bytes: u64) -> u64 {
        let mut files = self.shared_files();
        let system = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let all_swapped =
            bytes_of(&system, "SwapTotal:").saturating_sub(bytes_of(&system, "SwapFree:"));
        let resident: u64 = members.iter().map(resident_bytes).sum();

        let at_most = resident + total(&files) + bytes_of(&system, "Shmem:") + all_swapped;
        if at_most <= max_bytes {
            return at_most;
        }

        let mut swapped = 0;
        for member in members {
            let folder = live_folder(member);
            self.add_open_files(&folder, &mut files);
            if all_swapped > 0 {
                swapped += bytes_of(&read(&folder, "status"), "VmSwap:");
            }
        }
        let at_most = resident + total(&files) + swapped;
        if at_most <= max_bytes {
            return at_most;
        }

        let mut used = total(&files);
        for member in members {
            // Between `vfork` and `exec`, a child shows all of its parent's memory as its own.
            if member.parent == Pid::this() || !share_memory(member.id, member.parent) {
                used += proportional_bytes(member, &files);
            }
        }
        used
    }

    fn shared_files(&self) -> MemoryFiles {
        let mut files = MemoryFiles::new();
        let mut folders = vec![self.shared_folder.clone()];
        let mut entries_left = MAX_SHARED_FILES;
        while let Some(folder) = folders.pop() {
            for entry in entries_of(&folder).take(entries_left) {
                entries_left -= 1;
                let Ok(file) = entry.metadata() else {
                    continue;
                };
                if file.is_dir() {
                    folders.push(entry.path());
                } else if (file.ctime(), file.ctime_nsec()) >= self.started_at {
                    add_file(&mut files, &file);
                }
            }
        }
        files
    }

    /// Adds the memfds that a process has open, and its files in `/dev/shm`, which may be removed.
    fn add_open_files(&self, process_folder: &Path, files: &mut MemoryFiles) {
        for entry in entries_of(&process_folder.join("fd")) {
            let Ok(target) = fs::read_link(entry.path()) else {
                continue;
            };
            let is_memory = target.starts_with(&self.shared_folder)
                || target.to_string_lossy().starts_with("/memfd:");
            if is_memory && let Ok(file) = fs::metadata(entry.path()) {
                add_file(files, &file);
            }
        }
    }
}

fn add_file(files: &mut MemoryFiles, file: &Metadata) {
    files.insert((file.dev(), file.ino()), file.blocks() * BLOCK_BYTES);
}

fn total(files: &MemoryFiles) -> u64 {
    files.values().sum()
}

/// The folder in `/proc` that describes a process. Once its main thread has ended, only the folders
/// of its other threads do.
fn live_folder(process: &ProcessStat) -> PathBuf {
    let folder = PathBuf::from(format!("/proc/{}", process.id));
    if process.is_zombie
        && let Some(thread) = entries_of(&folder.join("task")).last()
    {
        return thread.path();
    }
    folder
}

fn resident_bytes(process: &ProcessStat) -> u64 {
    if process.is_zombie && process.threads > 1 {
        return bytes_of(&read(&live_folder(process), "status"), "VmRSS:");
    }
    process.resident_pages * page_bytes()
}

/// The process's share of the memory that it maps, less what `files` has counted.
fn proportional_bytes(process: &ProcessStat, files: &MemoryFiles) -> u64 {
    let folder = live_folder(process);
    let summary = read(&folder, "smaps_rollup");
    if summary.is_empty() {
        // The process has ended, or it runs a program that may not be read.
        let status = read(&folder, "status");
        let labels = ["RssAnon:", "RssShmem:", "VmSwap:"];
        return labels.iter().map(|label| bytes_of(&status, label)).sum();
    }

    let mut shared = bytes_of(&summary, "Pss_Shmem:");
    if shared > 0 && !files.is_empty() {
        shared = shared.saturating_sub(mapped_bytes(&read(&folder, "smaps"), files));
    }
    bytes_of(&summary, "Pss_Anon:") + bytes_of(&summary, "SwapPss:") + shared
}

/// How much of `files` the mappings in `smaps` account for.
fn mapped_bytes(smaps: &str, files: &MemoryFiles) -> u64 {
    let mut bytes = 0;
    let mut is_counted = false;
    for line in smaps.lines() {
        if let Some(file) = mapped_file(line) {
            is_counted = files.contains_key(&file);
        } else if is_counted {
            bytes += bytes_of(line, "Pss:");
        }
    }
    bytes
}

/// The device and inode in a line like `7f00-7f10 rw-s 00000000 00:01 2051 /memfd:name`.
fn mapped_file(line: &str) -> Option<(u64, u64)> {
    let mut fields = line.split_whitespace().skip(3);
    let (major, minor) = fields.next()?.split_once(':')?;
    let major = u64::from_str_radix(major, HEXADECIMAL).ok()?;
    let minor = u64::from_str_radix(minor, HEXADECIMAL).ok()?;
    Some((makedev(major, minor), fields.next()?.parse().ok()?))
}

/// The text of a file in `/proc`. It is empty if the file cannot be read.
fn read(folder: &Path, name: &str) -> String {
    let bytes = fs::read(folder.join(name)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The amount in the line of `text` that reads like `Label:   12 kB`, or zero.
fn bytes_of(text: &str, label: &str) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(label));
    let number = value.and_then(|value| value.split_whitespace().next());
    let kibibytes: u64 = number.and_then(|it| it.parse().ok()).unwrap_or(0);
    kibibytes << KIB_SHIFT
}
