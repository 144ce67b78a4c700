//! Hidden files: secret files in a directory that may be listed.
//!
//! An error would stop `grep -r` and test runners. So one whose syntax is known, such as `.env`,
//! reads with stand-ins for its values, and any other reads as empty. A program that copies or
//! archives one gets the error, because such a copy could later replace the real file.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_protocol::lock;
use ravenclaws_secrets::{FileKind, MAX_MASKED_BYTES, MaskedFile};

use super::caller::CallingThread;
use super::git::read_file;
use super::policy::{JailPolicy, path_for_report};
use super::resolve::ResolvedPath;
use super::stand_in;
use crate::spec::Violation;

/// The name by which a hidden file's stand-in is recognised among a program's open files.
const MEMFD_NAME: &str = "hidden";
/// How many threads' last `open` is remembered.
const MAX_READERS: usize = 64;

/// Gives out stand-ins, and remembers who got them so that a copy can be noticed.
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
    /// A stand-in for `target`, or `EACCES` if the caller is making an archive.
    pub fn open(
        &self,
        policy: &JailPolicy,
        caller: CallingThread,
        target: &ResolvedPath,
        why: PathRefusal,
    ) -> nix::Result<OwnedFd> {
        if is_copier(caller) {
            policy.report_refusal(&target.path, Access::Read, why);
            return Err(Errno::EACCES);
        }

        // A program that may use a secret often opens a log or a database while it reads that.
        if matches!(why, PathRefusal::Secret(_)) && policy.is_usable(&target.path) {
            return target.open(OFlag::O_RDONLY, Mode::empty());
        }

        let mut readers = lock(&self.readers);
        let reader = HiddenReader {
            thread: caller.thread,
            path: target.path.clone(),
        };
        readers.insert(0, reader);
        readers.truncate(MAX_READERS);

        let path = path_for_report(&target.path);
        if let Some(kind) = FileKind::of_refused(&target.path, &why)
            && let Ok(content) = read_file(target, MAX_MASKED_BYTES)
        {
            let masked = MaskedFile::new(&content, Some(kind), &policy.screen);
            if masked.has_secrets() {
                policy.report(Violation::StandIns { path });
            }
            return stand_in::create(MEMFD_NAME, &masked.view(), Some(target));
        }
        policy.report(Violation::Hidden { path, why });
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

/// Whether the caller is copying or archiving what it reads.
pub fn is_copier(caller: CallingThread) -> bool {
    is_archiver(caller) || is_writing_archive(caller)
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
