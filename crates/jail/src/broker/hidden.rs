//! Hidden files: secret files in a directory that may be listed.
//!
//! They read as empty, because an error would stop `grep -r` and test runners. A program that
//! copies or archives one gets the error, because an empty copy could later replace the real file.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::errno::Errno;
use nix::unistd::Pid;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_protocol::lock;

use super::caller::CallingThread;
use super::policy::{JailPolicy, path_for_report};
use super::resolve::ResolvedPath;
use super::stand_in;
use crate::spec::Violation;

/// The name by which a hidden file's stand-in is recognised among a program's open files.
const MEMFD_NAME: &str = "hidden";
/// How many threads' last `open` is remembered.
const MAX_READERS: usize = 64;

/// Gives out empty stand-ins, and remembers who got them so that a copy can be noticed.
#[derive(Default)]
pub struct HiddenFiles {
    /// The most recent is first.
    readers: Mutex<Vec<HiddenReader>>,
}

/// A thread whose last `open` was of the hidden file at `path`.
struct HiddenReader {
    thread: Pid,
    path: PathBuf,
}

impl HiddenFiles {
    /// An empty stand-in for `target`, or `EACCES` if the caller is making an archive.
    pub fn open(
        &self,
        policy: &JailPolicy,
        caller: CallingThread,
        target: &ResolvedPath,
        why: PathRefusal,
    ) -> nix::Result<OwnedFd> {
        if is_archiver(caller) || is_writing_archive(caller) {
            policy.report_refusal(&target.path, Access::Read, why);
            return Err(Errno::EACCES);
        }

        let mut readers = lock(&self.readers);
        let reader = HiddenReader {
            thread: caller.thread,
            path: target.path.clone(),
        };
        readers.insert(0, reader);
        readers.truncate(MAX_READERS);

        policy.report(Violation::Hidden {
            path: path_for_report(&target.path),
            why,
        });
        stand_in::create(MEMFD_NAME, b"", Some(target))
    }

    /// The hidden file that the caller's previous `open` was for, if any. Call this at every
    /// `open`, so that the answer is never about an earlier one.
    pub fn take_last_opened(&self, caller: CallingThread) -> Option<PathBuf> {
        let mut readers = lock(&self.readers);
        let index = readers
            .iter()
            .position(|reader| reader.thread == caller.thread)?;
        Some(readers.remove(index).path)
    }
}

/// Refuses to open `destination` for writing while the caller has a hidden file open. Libraries
/// copy a file by opening it and then, while it is still open, opening the copy.
pub fn require_not_copying(
    policy: &JailPolicy,
    caller: CallingThread,
    hidden_path: &Path,
    destination: &Path,
) -> nix::Result<()> {
    let stand_in_path = PathBuf::from(format!("/memfd:{MEMFD_NAME} (deleted)"));
    let open_files = caller.open_files();
    if open_files.iter().any(|file| file.path == stand_in_path) {
        policy.report(Violation::Copy {
            path: path_for_report(hidden_path),
            copy: path_for_report(destination),
        });
        return Err(Errno::EACCES);
    }
    Ok(())
}

/// Whether the caller is one of the programs that are known to copy or archive files.
pub fn is_archiver(caller: CallingThread) -> bool {
    let program = caller.executable();
    SYSTEM.archivers.iter().any(|name| program.ends_with(name))
}

/// Whether the caller has an archive open for writing, as a script does that packs a directory.
fn is_writing_archive(caller: CallingThread) -> bool {
    caller
        .open_files()
        .iter()
        .any(|file| file.is_for_writing && has_archive_extension(&file.path))
}

fn has_archive_extension(path: &Path) -> bool {
    let path = path.to_string_lossy();
    let mut extensions = SYSTEM.archive_endings.iter();
    extensions.any(|extension| path.ends_with(extension))
}
