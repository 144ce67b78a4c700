//! Populates a jail's private folders with our files and links.
//!
//! A jail can change those folders, even while they are being populated. Every write therefore goes
//! through a [`FileSlot`], which follows no link.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::slot::FileSlot;

/// What a jail finds in its private folders when it starts.
#[derive(Default)]
pub struct HomeFiles {
    /// The path and the content of each file.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// The path and the target of each link.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The path of one of the links, and a target that it gets as soon as that exists.
    pub later_targets: Vec<(PathBuf, PathBuf)>,
}

/// Which of the files and links to make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Populate {
    All,
    OnlyMissing,
}

impl HomeFiles {
    /// Leaves out each link that lies below another link, and each link that one of the files would
    /// be at or below.
    pub(super) fn remove_overlaps(&mut self) {
        self.links.sort();
        self.links
            .dedup_by(|(inner, _), (outer, _)| inner.starts_with(outer));
        self.links
            .retain(|(link, _)| !self.files.iter().any(|(file, _)| file.starts_with(link)));
    }

    pub(super) fn has_file_in(&self, folder: &Path) -> bool {
        self.files.iter().any(|(path, _)| path.starts_with(folder))
    }

    /// Whether something exists at the path of every file and link.
    pub(super) fn is_in_place(&self) -> bool {
        self.files.iter().all(|(path, _)| exists(path))
            && self.links.iter().all(|(path, _)| exists(path))
    }

    /// Points each link at its later target, if that has appeared.
    pub(super) fn update_targets(&self, bases: &[&Path]) -> io::Result<()> {
        for (path, target) in &self.later_targets {
            if target.exists() && path.read_link().is_ok_and(|current| current != *target) {
                let outcome = place_link(bases, path, target, Populate::All);
                ignore_name_clash(path, outcome)?;
            }
        }
        Ok(())
    }

    /// Makes the files and the links. Each must lie below one of `bases`, which are folders that
    /// the jail cannot replace.
    pub(super) fn populate(&self, bases: &[&Path], which: Populate) -> io::Result<()> {
        for (path, content) in &self.files {
            let outcome = place_file(bases, path, content, which);
            ignore_name_clash(path, outcome)?;
        }
        for (path, target) in &self.links {
            let outcome = place_link(bases, path, target, which);
            ignore_name_clash(path, outcome)?;
        }
        Ok(())
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn place_file(bases: &[&Path], path: &Path, mut content: &[u8], which: Populate) -> io::Result<()> {
    let slot = slot_for(bases, path)?;
    if which == Populate::All || slot.is_free() {
        slot.write(&mut content)?;
    }
    Ok(())
}

fn place_link(bases: &[&Path], path: &Path, target: &Path, which: Populate) -> io::Result<()> {
    let slot = slot_for(bases, path)?;
    if which == Populate::All || slot.is_free() {
        slot.link(target)?;
    }
    Ok(())
}

fn slot_for(bases: &[&Path], path: &Path) -> io::Result<FileSlot> {
    let Some(base) = bases.iter().find(|base| path.starts_with(base)) else {
        return Err(ErrorKind::InvalidInput.into());
    };
    FileSlot::find_creating_parents(base, path)
}

/// Ignores a failure that means that the jail has something of its own in the way, which then
/// stays. Any other error is given the path.
fn ignore_name_clash(path: &Path, outcome: io::Result<()>) -> io::Result<()> {
    let Err(error) = outcome else {
        return Ok(());
    };
    match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::IsADirectory | ErrorKind::NotADirectory => Ok(()),
        _ => Err(io::Error::other(format!("{}: {error}", path.display()))),
    }
}

/// Copies `source` to `target`, if `source` is a regular file and `target` does not exist. Each
/// must lie directly in a private folder.
pub fn copy_file(source: &Path, target: &Path) -> io::Result<()> {
    let is_regular_file = source
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_file());
    if !is_regular_file {
        return Ok(());
    }

    let slot = FileSlot::find(target.parent().unwrap_or(target), target)?;
    if !slot.is_free() {
        return Ok(());
    }

    // The jail may have put a link or a FIFO in the file's place since it was checked.
    let mut original = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(source)?;
    slot.write(&mut original)?.sync_all()?;
    slot.sync_folder()
}
