//! Finds the repository that a path lies in.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// A file that only names a folder is no longer than this.
const MAX_POINTER_BYTES: u64 = 8192;

/// A work tree and its git folder.
#[derive(Clone)]
pub struct Repository {
    pub work_tree: PathBuf,
    /// Holds this work tree's `HEAD` and index.
    pub git_folder: PathBuf,
}

impl Repository {
    /// The innermost repository whose work tree is `folder`, or lies above it.
    pub fn around(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    fn at(work_tree: &Path) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let git_folder = if dot_git.metadata().ok()?.is_dir() {
            dot_git
        } else {
            // A linked work tree or a submodule has a file that names its git folder.
            work_tree.join(read_pointer(&dot_git, b"gitdir: ")?)
        };
        Some(Self {
            work_tree: work_tree.into(),
            git_folder,
        })
    }

    /// Opens the index. Git replaces that file whole, so the result goes on reading as the index
    /// is now.
    pub fn open_index(&self) -> io::Result<File> {
        Self::open_index_in(&self.git_folder)
    }

    /// Like [`Self::open_index`], where only the git folder is known.
    pub fn open_index_in(git_folder: &Path) -> io::Result<File> {
        open_regular_file(&git_folder.join("index"))
    }

    /// The repository's own ignore file, which all of its work trees share.
    pub(crate) fn exclude_file(&self) -> PathBuf {
        self.common_folder().join("info/exclude")
    }

    /// The folder of what all of the repository's work trees share.
    pub fn common_folder(&self) -> PathBuf {
        match read_pointer(&self.git_folder.join("commondir"), b"") {
            Some(relative) => self.git_folder.join(relative),
            None => self.git_folder.clone(),
        }
    }
}

/// Whether `folder` holds a repository's objects and refs.
pub fn is_git_folder(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir() && folder.join("refs").is_dir()
}

/// Whether `folder` has the `.git` file of a linked work tree, or one that cannot be read.
pub fn is_linked_work_tree(folder: &Path) -> bool {
    let dot_git = folder.join(".git");
    match dot_git.symlink_metadata() {
        Ok(metadata) if metadata.is_file() => read_pointer(&dot_git, b"gitdir: ")
            .is_none_or(|named| named.parent().is_some_and(|it| it.ends_with("worktrees"))),
        Ok(_) => false,
        Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
    }
}

fn read_pointer(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let text = read_file(file, MAX_POINTER_BYTES).ok()?;
    let path = text.strip_prefix(prefix)?.trim_ascii_end();
    Some(OsStr::from_bytes(path).into())
}

/// Opens a file without following a link in its last name, and without waiting on a FIFO.
pub(crate) fn open_regular_file(path: &Path) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(file)
}

/// Reads a whole regular file, unless it is a link or is longer than `max_bytes`.
pub fn read_file(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular_file(path)?
        .take(max_bytes + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}
