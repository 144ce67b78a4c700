//! The few ways in which an undo changes files. Each stays within the grants, follows no link, and
//! goes through the undo's journal.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use ravenclaws_policy::paths::temp_file_name;
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, linkat, mkdirat, mknodat, openat, renameat, symlinkat,
    unlinkat,
};

use super::{is_granted, to_io_error};
use crate::file::{FileKind, FileState, Location, children, copy_attributes, state_at, state_of};
use crate::journal::{Change, Journal};
use crate::kept::KeptVersion;
use crate::step::Content;

const SET_USER_ID: u32 = 0o4000;
const SET_GROUP_ID: u32 = 0o2000;
pub const OWNER_ALL: u32 = 0o700;
const OWNER_WRITE: u32 = 0o200;
/// The umask narrows this.
const DEFAULT_FOLDER_MODE: u32 = 0o777;
const PRIVATE_FILE_MODE: u32 = 0o600;

pub struct TreeEditor<'a> {
    journal: Option<&'a mut Journal>,
    pub grants: &'a [PathBuf],
    /// Whether to replace what is in the way.
    is_forced: bool,
}

impl<'a> TreeEditor<'a> {
    pub fn new(journal: Option<&'a mut Journal>, grants: &'a [PathBuf], is_forced: bool) -> Self {
        Self {
            journal,
            grants,
            is_forced,
        }
    }

    fn locate(&self, path: &Path) -> io::Result<Location> {
        if !is_granted(self.grants, path) {
            return Err(io::Error::other(
                "it lies outside what the call could write",
            ));
        }
        Location::open(path)
    }

    fn record<T, E: Into<io::Error>>(
        &mut self,
        change: Change<'_>,
        carry_out: impl FnOnce() -> Result<T, E>,
    ) -> io::Result<T> {
        let result = match &mut self.journal {
            Some(journal) => journal.record(change, carry_out).map_err(to_io_error)?,
            None => carry_out(),
        };
        result.map_err(Into::into)
    }

    /// Removes a file, or a folder that is empty.
    pub fn remove(&mut self, path: &Path, is_folder: bool) -> io::Result<()> {
        let at = self.locate(path)?;
        let flags = if is_folder {
            AtFlags::REMOVEDIR
        } else {
            AtFlags::empty()
        };
        self.record(Change::Remove(at.place()), || {
            unlinkat(at.folder(), at.name(), flags)
        })
    }

    /// Removes whatever is at `path`, but only if the undo is forced.
    pub fn clear(&mut self, path: &Path) -> io::Result<()> {
        if !self.is_forced && state_at(path)?.is_some() {
            return Err(io::Error::other("something else is in its place"));
        }
        self.remove_all(path)
    }

    pub fn remove_all(&mut self, path: &Path) -> io::Result<()> {
        let Some(state) = state_at(path)? else {
            return Ok(());
        };
        if state.is_folder() {
            if state.mode & OWNER_ALL != OWNER_ALL {
                self.set_mode(path, &state, state.mode | OWNER_ALL)?;
            }
            for child in children(path)? {
                self.remove_all(&child.path)?;
            }
        }
        self.remove(path, state.is_folder())
    }

    /// Whatever file is at `to` is replaced.
    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let from = self.locate(from)?;
        let to = self.locate(to)?;
        let change = Change::Rename {
            from: from.place(),
            to: to.place(),
        };
        self.record(change, || {
            renameat(from.folder(), from.name(), to.folder(), to.name())
        })
    }

    /// Sets the mode of `version`, without the bits that would make a program run as its owner.
    pub fn restore_mode(&mut self, path: &Path, version: &FileState) -> io::Result<()> {
        match state_at(path)? {
            Some(state) if state.kind == version.kind && state.mode != version.mode => {
                self.set_mode(path, &state, safe_mode(version))
            }
            _ => Ok(()),
        }
    }

    pub fn set_mode(&mut self, path: &Path, state: &FileState, mode: u32) -> io::Result<()> {
        if state.kind == FileKind::Link {
            return Ok(());
        }
        let at = self.locate(path)?;
        self.record(Change::SetMode(at.place()), || at.place().set_mode(mode))
    }

    /// Makes `path` a folder, and those above it. One that is there already stays as it is.
    pub fn make_folder(&mut self, path: &Path) -> io::Result<()> {
        if path.parent().is_none() || state_at(path)?.is_some_and(|state| state.is_folder()) {
            return Ok(());
        }
        self.make_parent(path)?;
        self.clear(path)?;

        let at = self.locate(path)?;
        let mode = Mode::from_raw_mode(DEFAULT_FOLDER_MODE);
        let change = Change::Create(at.place(), FileKind::Folder);
        self.record(change, || mkdirat(at.folder(), at.name(), mode))
    }

    pub fn make_parent(&mut self, path: &Path) -> io::Result<()> {
        self.make_folder(path.parent().unwrap_or(path))
    }

    /// Makes a file, a link or a FIFO from `version`, in one move. It takes the place of any file
    /// at `path`. If `same_file` is given, the result is a hard link to that.
    pub fn put(
        &mut self,
        path: &Path,
        version: &KeptVersion,
        same_file: Option<&Path>,
    ) -> io::Result<()> {
        let mut temporary = path.with_file_name(temp_file_name()?);
        // A grant of one file leaves no room beside it.
        if !is_granted(self.grants, &temporary) {
            if state_at(path)?.is_some() {
                self.remove(path, false)?;
            }
            temporary = path.into();
        }

        let at = self.locate(&temporary)?;
        let is_linked = same_file.is_some_and(|file| self.link(file, &at).is_ok());
        if !is_linked {
            self.create(&at, version)?;
        }
        if temporary != path {
            self.rename(&temporary, path)?;
        }
        Ok(())
    }

    fn link(&mut self, file: &Path, to: &Location) -> io::Result<()> {
        let from = Location::open(file)?;
        let change = Change::Link {
            from: from.place(),
            to: to.place(),
        };
        self.record(change, || {
            linkat(
                from.folder(),
                from.name(),
                to.folder(),
                to.name(),
                AtFlags::empty(),
            )
        })
    }

    fn create(&mut self, at: &Location, version: &KeptVersion) -> io::Result<()> {
        let state = &version.version.state;
        let change = Change::Create(at.place(), state.kind);
        let private = Mode::from_raw_mode(PRIVATE_FILE_MODE);

        if let Some(Content::Target(target)) = &version.version.content {
            return self.record(change, || symlinkat(target, at.folder(), at.name()));
        }
        if state.kind == FileKind::Fifo {
            self.record(change, || {
                mknodat(at.folder(), at.name(), FileType::Fifo, private, 0)
            })?;
            return at.place().set_mode(safe_mode(state));
        }

        let mut source = version.open_copy()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let created = self.record(change, || openat(at.folder(), at.name(), flags, private))?;
        let mut file = File::from(created);
        io::copy(&mut source, &mut file)?;

        copy_attributes(&source, &file);
        // Only root may give a file away, but anyone may choose among their own groups.
        let (user, group) = state.owner;
        let _ =
            fchown(&file, Some(user), Some(group)).or_else(|_| fchown(&file, None, Some(group)));
        file.set_permissions(Permissions::from_mode(safe_mode(state)))
    }

    /// Writes `version` into the very file at `path`, so that its other names have it too.
    pub fn overwrite(
        &mut self,
        path: &Path,
        state: &FileState,
        version: &KeptVersion,
    ) -> io::Result<()> {
        let mut source = version.open_copy()?;
        if state.mode & OWNER_WRITE == 0 {
            self.set_mode(path, state, safe_mode(state) | OWNER_WRITE)?;
        }

        let at = self.locate(path)?;
        let flags = OFlags::WRONLY | OFlags::NONBLOCK;
        let opened = self.record(Change::Write(at.place()), || at.place().open(flags))?;
        let mut file = File::from(opened);
        if state_of(&file)?.id != state.id {
            return Err(io::Error::other("another file has just taken its place"));
        }
        let length = io::copy(&mut source, &mut file)?;
        file.set_len(length)?;

        // Root's writes leave a setuid bit in place, so the mode is set even if it is the same.
        let present = state_of(&file)?;
        let mode = safe_mode(&version.version.state);
        if present.mode != mode {
            self.set_mode(path, &present, mode)?;
        }
        Ok(())
    }
}

/// On a folder, the setgid bit only says which group new files get.
pub fn safe_mode(state: &FileState) -> u32 {
    if state.is_folder() {
        state.mode & !SET_USER_ID
    } else {
        state.mode & !(SET_USER_ID | SET_GROUP_ID)
    }
}
