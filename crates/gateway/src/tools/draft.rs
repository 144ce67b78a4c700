//! A file's next content, while it is written. It has no name until it is whole, so a killed writer leaves nothing.
//!
//! Replacing a file needs a name for a moment, and some file systems need one throughout. A draft is locked for as
//! long as its writer lives, and the next write in its folder removes one that is not.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, renameat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};
use ravenclaws_policy::paths::{is_temp_file_name, temp_file_name};
use ravenclaws_sys::files::descriptor_path;

use super::beneath::{open, open_file};

/// How many of a folder's entries are looked through for abandoned drafts.
const MAX_ENTRIES: usize = 10_000;

pub struct Draft<'a> {
    pub file: File,
    folder: &'a OwnedFd,
    name: Option<PathBuf>,
}

impl<'a> Draft<'a> {
    pub fn new(folder: &'a OwnedFd) -> io::Result<Self> {
        remove_abandoned(folder);
        let draft = match open(folder, Path::new("."), OFlag::O_RDWR | OFlag::O_TMPFILE) {
            Ok(file) => Self {
                file: file.into(),
                folder,
                name: None,
            },
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                let name = PathBuf::from(temp_file_name()?);
                let file = open(
                    folder,
                    &name,
                    OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL,
                )?;
                Self {
                    file: file.into(),
                    folder,
                    name: Some(name),
                }
            }
            Err(error) => return Err(error),
        };
        // Where a file system has no locks, nobody can lock this draft to remove it either.
        let _ = draft.file.try_lock();
        Ok(draft)
    }

    /// Gives the draft this name in its folder, in place of any file that has it.
    pub fn publish(&mut self, target: &Path) -> io::Result<()> {
        if self.name.is_none() {
            match self.link(target) {
                Err(Errno::EEXIST) => {}
                linked => return Ok(linked?),
            }
            let name = PathBuf::from(temp_file_name()?);
            self.link(&name)?;
            self.name = Some(name);
        }
        if let Some(name) = &self.name {
            renameat(self.folder, name, self.folder, target)?;
        }
        self.name = None;
        Ok(())
    }

    fn link(&self, name: &Path) -> nix::Result<()> {
        linkat(
            AT_FDCWD,
            &descriptor_path(&self.file),
            self.folder,
            name,
            AtFlags::AT_SYMLINK_FOLLOW,
        )
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = unlinkat(self.folder, name, UnlinkatFlags::NoRemoveDir);
        }
    }
}

/// A failure here must not stop the write, and the next one tries again.
pub fn remove_abandoned(folder: &OwnedFd) {
    let Ok(entries) = std::fs::read_dir(descriptor_path(folder)) else {
        return;
    };
    for entry in entries.take(MAX_ENTRIES).flatten() {
        let name = PathBuf::from(entry.file_name());
        if name.to_str().is_some_and(is_temp_file_name)
            && let Ok(file) = open_file(folder, &name, File::options().read(true))
            && file.try_lock_shared().is_ok()
        {
            let _ = unlinkat(folder, &name, UnlinkatFlags::NoRemoveDir);
        }
    }
}
