//! Safe access to a name inside a folder that a jail can change.
//!
//! A jail may replace any folder of its own with a link, even while we work there. Each step along
//! a path is therefore taken from a descriptor, and no step follows a link.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use ravenclaws_store::make_private_folder;
use ravenclaws_sys::files::{descriptor_path, open_folder_no_follow};
use tempfile::NamedTempFile;

/// A name in a folder that is held open. There may or may not be a file of that name.
pub(super) struct FileSlot {
    folder: File,
    name: PathBuf,
}

/// What to do about the folders that lead to a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Parents {
    MustExist,
    Create,
}

impl FileSlot {
    /// Finds the slot for `path`, which lies below `base`. The jail must not be able to replace
    /// `base` itself.
    pub fn find(base: &Path, path: &Path) -> io::Result<Self> {
        Self::walk(base, path, Parents::MustExist)
    }

    /// Like [`Self::find`], but makes each folder on the way that is missing or is a link.
    pub fn find_creating_parents(base: &Path, path: &Path) -> io::Result<Self> {
        Self::walk(base, path, Parents::Create)
    }

    fn walk(base: &Path, path: &Path, parents: Parents) -> io::Result<Self> {
        let relative = path.strip_prefix(base).map_err(io::Error::other)?;
        let stays_inside = relative
            .components()
            .all(|component| matches!(component, Component::Normal(_)));
        if !stays_inside {
            return Err(io::ErrorKind::NotADirectory.into());
        }

        let mut folder = open_folder_no_follow(base)?;
        for name in relative.parent().unwrap_or(relative) {
            let next = descriptor_path(&folder).join(name);
            if parents == Parents::Create {
                if next.is_symlink() {
                    fs::remove_file(&next)?;
                }
                if !next.exists() {
                    make_private_folder(&next)?;
                }
            }
            folder = open_folder_no_follow(&next)?;
        }

        Ok(Self {
            folder,
            name: relative.file_name().unwrap_or_default().into(),
        })
    }

    /// A path that leads through the folder's descriptor. It is valid only while the slot lives.
    pub fn path(&self) -> PathBuf {
        descriptor_path(&self.folder).join(&self.name)
    }

    pub fn is_free(&self) -> bool {
        self.path().symlink_metadata().is_err()
    }

    /// Puts a file here atomically, so a running jail sees the old file or the new, never a part.
    pub fn write(&self, content: &mut impl Read) -> io::Result<File> {
        let mut temporary = NamedTempFile::new_in(descriptor_path(&self.folder))?;
        io::copy(content, &mut temporary)?;
        Ok(temporary.persist(self.path())?)
    }

    /// Puts a link to `target` here. It replaces another link, but not a file or a folder.
    pub fn link(&self, target: &Path) -> io::Result<()> {
        let path = self.path();
        if path.read_link().is_ok_and(|current| current == target) {
            return Ok(());
        }

        if path.is_symlink() {
            fs::remove_file(&path)?;
        }
        symlink(target, &path)
    }

    /// Waits until the folder's entries are on disk.
    pub fn sync_folder(&self) -> io::Result<()> {
        self.folder.sync_all()
    }
}
