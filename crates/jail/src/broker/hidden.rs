//! Secret files in a folder that can be listed. They read as empty, since an error there would stop `grep -r` and test
//! runners. A program that copies or archives one gets the error, since an empty copy could later replace the real file.

use std::fs::{File, FileTimes};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, SFlag, fchmod};
use nix::unistd::Pid;
use ravenclaws_policy::paths::{Access, Refusal};
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_protocol::lock;
use ravenclaws_sys::files::by_descriptor;

use super::caller::Caller;
use super::resolve::Place;
use super::{Broker, errno, shown};
use crate::spec::Violation;

const STAND_IN: &str = "stand-in";
const HIDDEN: &str = "hidden";
/// Threads whose last open is remembered.
const MAX_READERS: usize = 64;

/// The threads whose last open was of a hidden file, each with that file.
pub type Readers = Vec<(Pid, PathBuf)>;

/// A regular file that holds `bytes` and is no part of any folder. It has the mode and times of the file at `place`.
pub fn stand_in(bytes: &[u8], place: Option<&Place>) -> nix::Result<OwnedFd> {
    named_stand_in(STAND_IN, bytes, place)
}

fn named_stand_in(name: &str, bytes: &[u8], place: Option<&Place>) -> nix::Result<OwnedFd> {
    let mut writable = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC)?);
    writable.write_all(bytes).map_err(errno)?;
    // The program asked only to read, and Chromium for one checks that.
    let file = File::open(by_descriptor(&writable)).map_err(errno)?;
    let Some(place) = place else {
        fchmod(&file, Mode::from_bits_truncate(0o644))?;
        return Ok(file.into());
    };
    let real = File::from(place.open(OFlag::O_PATH, Mode::empty())?)
        .metadata()
        .map_err(errno)?;
    file.set_permissions(real.permissions()).map_err(errno)?;
    file.set_times(FileTimes::new().set_modified(real.modified().map_err(errno)?))
        .map_err(errno)?;
    Ok(file.into())
}

impl Caller {
    pub fn is_archiver(self) -> bool {
        let program = self.program();
        SYSTEM.archivers.iter().any(|name| program.ends_with(name))
    }

    /// Whether it has an archive open for writing, as a script does that packs a folder.
    fn is_writing_archive(self) -> bool {
        self.open_files().iter().any(|file| {
            let name = file.path.to_string_lossy();
            file.is_for_writing
                && SYSTEM
                    .archive_endings
                    .iter()
                    .any(|ending| name.ends_with(ending))
        })
    }
}

impl Broker {
    pub(super) fn is_hidden(&self, place: &Place) -> bool {
        let paths = &self.walls.paths;
        place.is(SFlag::S_IFREG)
            && matches!(
                paths.check(&place.path, Access::Read),
                Err(Refusal::Secret(_) | Refusal::Denied(_))
            )
            && place
                .path
                .parent()
                .is_some_and(|folder| paths.check(folder, Access::List).is_ok())
    }

    pub(super) fn open_hidden(
        &self,
        caller: Caller,
        place: &Place,
        why: Refusal,
    ) -> nix::Result<OwnedFd> {
        if caller.is_git() {
            return self.secret_for_git(place);
        }
        if caller.is_archiver() || caller.is_writing_archive() {
            self.report_refusal(&place.path, Access::Read, why);
            return Err(Errno::EACCES);
        }
        let mut readers = lock(&self.hidden_readers);
        readers.insert(0, (caller.0, place.path.clone()));
        readers.truncate(MAX_READERS);
        self.report(Violation::Hidden {
            path: shown(&place.path),
            why,
        });
        named_stand_in(HIDDEN, b"", Some(place))
    }

    /// The hidden file that the caller opened last, if it has opened nothing since. This is asked at each open.
    pub(super) fn take_last_hidden(&self, caller: Caller) -> Option<PathBuf> {
        let mut readers = lock(&self.hidden_readers);
        let index = readers.iter().position(|(thread, _)| *thread == caller.0)?;
        Some(readers.remove(index).1)
    }

    /// Libraries copy a file by opening it and then, while it is still open, the copy. That second open is refused.
    pub(super) fn refuse_copy(
        &self,
        caller: Caller,
        hidden: &Path,
        copy: &Path,
    ) -> nix::Result<()> {
        let stand_in = format!("/memfd:{HIDDEN} (deleted)");
        if caller
            .open_files()
            .iter()
            .any(|file| file.path == Path::new(&stand_in))
        {
            self.report(Violation::Copy {
                path: shown(hidden),
                copy: shown(copy),
            });
            return Err(Errno::EACCES);
        }
        Ok(())
    }
}
