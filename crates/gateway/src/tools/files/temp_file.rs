//! The temporary file that holds a file's next content while that is written.
//!
//! It has no name until it is complete, so a killed writer normally leaves nothing behind. But
//! replacing a file needs a name for a moment, and some file systems need one throughout. So a
//! temporary file is locked for as long as its writer lives, and the next write in the same folder
//! removes any that is not locked.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, renameat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};
use ravenclaws_policy::paths::{is_temp_file_name, temp_file_name};
use ravenclaws_sys::files::descriptor_path;

use super::open::{open_regular_file, open_without_links};

/// How many of a folder's entries are looked through for abandoned temporary files.
const MAX_SCANNED_ENTRIES: usize = 10_000;

/// A new file that is removed when this is dropped, unless it has been published.
pub(super) struct TempFile<'a> {
    pub(super) file: File,
    folder: &'a OwnedFd,
    /// The file's temporary name in `folder`, while it has one.
    temp_name: Option<PathBuf>,
}

impl<'a> TempFile<'a> {
    pub(super) fn create_in(folder: &'a OwnedFd) -> io::Result<Self> {
        remove_abandoned(folder);
        let temp = match Self::create_unnamed(folder) {
            Ok(temp) => temp,
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                Self::create_named(folder)?
            }
            Err(error) => return Err(error),
        };

        // Where a file system has no locks, nobody can lock this file to remove it either.
        let _ = temp.file.try_lock();
        Ok(temp)
    }

    fn create_unnamed(folder: &'a OwnedFd) -> io::Result<Self> {
        let flags = OFlag::O_RDWR | OFlag::O_TMPFILE;
        Ok(Self {
            file: open_without_links(folder, Path::new("."), flags)?.into(),
            folder,
            temp_name: None,
        })
    }

    fn create_named(folder: &'a OwnedFd) -> io::Result<Self> {
        let temp_name = PathBuf::from(temp_file_name()?);
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL;
        Ok(Self {
            file: open_without_links(folder, &temp_name, flags)?.into(),
            folder,
            temp_name: Some(temp_name),
        })
    }

    /// Gives the file the name `target` in its folder, in place of any file that has that name.
    pub(super) fn publish(&mut self, target: &Path) -> io::Result<()> {
        if self.temp_name.is_none() {
            match self.link_as(target) {
                Ok(()) => return Ok(()),
                Err(Errno::EEXIST) => {}
                Err(errno) => return Err(errno.into()),
            }

            // Only a rename can replace a file, and only a file with a name can be renamed.
            let temp_name = PathBuf::from(temp_file_name()?);
            self.link_as(&temp_name)?;
            self.temp_name = Some(temp_name);
        }

        if let Some(temp_name) = &self.temp_name {
            renameat(self.folder, temp_name, self.folder, target)?;
        }
        self.temp_name = None;
        Ok(())
    }

    fn link_as(&self, name: &Path) -> nix::Result<()> {
        linkat(
            AT_FDCWD,
            &descriptor_path(&self.file),
            self.folder,
            name,
            AtFlags::AT_SYMLINK_FOLLOW,
        )
    }
}

impl Drop for TempFile<'_> {
    fn drop(&mut self) {
        if let Some(temp_name) = &self.temp_name {
            let _ = unlinkat(self.folder, temp_name, UnlinkatFlags::NoRemoveDir);
        }
    }
}

/// Removes the temporary files whose writers have died. Failures are ignored: they must not stop
/// the write in progress, and the next write tries again.
pub(super) fn remove_abandoned(folder: &OwnedFd) {
    let Ok(entries) = std::fs::read_dir(descriptor_path(folder)) else {
        return;
    };
    for entry in entries.take(MAX_SCANNED_ENTRIES).flatten() {
        let name = PathBuf::from(entry.file_name());
        if name.to_str().is_some_and(is_temp_file_name)
            && let Ok(file) = open_regular_file(folder, &name, File::options().read(true))
            && file.try_lock_shared().is_ok()
        {
            let _ = unlinkat(folder, &name, UnlinkatFlags::NoRemoveDir);
        }
    }
}
