//! Looks at files and opens them, and never follows a link to do so.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use ravenclaws_sys::files::descriptor_path;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, StatxTimestamp, XattrFlags,
    chmod, fgetxattr, flistxattr, fsetxattr, open, openat, openat2, readlinkat, statx,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub const NANOSECONDS: i64 = 1_000_000_000;
pub const PERMISSION_BITS: u32 = 0o777;
const MODE_BITS: u32 = 0o7777;
const OWNER_READ: u32 = 0o400;
/// The kernel's limit on the value of an extended attribute, and on the list of their names.
const MAX_ATTRIBUTE_BYTES: usize = 64 * 1024;

/// Tells one inode from all others, whatever names it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId(
    /// The device.
    u64,
    /// The inode's number, which the next new file may be given.
    u64,
    /// The time of birth in nanoseconds, or zero where the file system keeps none.
    i64,
);

impl FileId {
    pub fn inode(self) -> u64 {
        self.1
    }

    /// Whether the file is known to have been made after `time`, in nanoseconds since 1970.
    pub fn is_born_after(self, time: i64) -> bool {
        self.2 > time
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    File,
    Folder,
    Link,
    Fifo,
    /// A socket or a device, which undo passes over.
    Special,
}

/// What `stat` says of a file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FileState {
    pub id: FileId,
    pub kind: FileKind,
    pub mode: u32,
    pub size: u64,
    /// In nanoseconds since 1970.
    pub modified: i64,
    pub links: u32,
    /// The user and the group.
    pub owner: (u32, u32),
}

impl FileState {
    pub fn is_folder(&self) -> bool {
        self.kind == FileKind::Folder
    }

    /// Whether the file has more than one name.
    pub fn is_shared(&self) -> bool {
        !self.is_folder() && self.links > 1
    }

    pub fn has_size_and_time_of(&self, other: &Self) -> bool {
        self.size == other.size && self.modified == other.modified
    }
}

/// A name in a folder that is held open. There may be no file of that name.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The folder that holds `name`, or the file itself if there is no `name`.
    pub folder: BorrowedFd<'a>,
    pub name: Option<&'a OsStr>,
    /// The absolute path, which passes through no link.
    pub path: &'a Path,
}

impl<'a> Place<'a> {
    /// The place of an open file whose path does not matter.
    pub(crate) fn of_file(file: &'a File) -> Self {
        Self {
            folder: file.as_fd(),
            name: None,
            path: Path::new(""),
        }
    }

    /// `None` if nothing is there.
    pub(crate) fn state(&self) -> io::Result<Option<FileState>> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let stat = match statx(self.folder, self.name.unwrap_or_default(), flags, wanted) {
            Ok(stat) => stat,
            Err(Errno::NOENT) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };

        let kind = match FileType::from_raw_mode(stat.stx_mode.into()) {
            FileType::RegularFile => FileKind::File,
            FileType::Directory => FileKind::Folder,
            FileType::Symlink => FileKind::Link,
            FileType::Fifo => FileKind::Fifo,
            _ => FileKind::Special,
        };
        let device = libc::makedev(stat.stx_dev_major, stat.stx_dev_minor);
        Ok(Some(FileState {
            id: FileId(device, stat.stx_ino, nanoseconds(stat.stx_btime)),
            kind,
            mode: u32::from(stat.stx_mode) & MODE_BITS,
            size: stat.stx_size,
            modified: nanoseconds(stat.stx_mtime),
            links: stat.stx_nlink,
            owner: (stat.stx_uid, stat.stx_gid),
        }))
    }

    pub(crate) fn open(&self, flags: OFlags) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::CLOEXEC;
        match self.name {
            Some(name) => openat(self.folder, name, flags | OFlags::NOFOLLOW, Mode::empty()),
            None => open(descriptor_path(self.folder), flags, Mode::empty()),
        }
    }

    /// Opens a regular file. A file that its owner may not read is made readable for that moment.
    pub(crate) fn open_to_read(&self, state: &FileState) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        match self.open(flags) {
            Err(Errno::ACCESS) if state.mode & OWNER_READ == 0 => {
                self.set_mode(state.mode | OWNER_READ)?;
                let opened = self.open(flags);
                self.set_mode(state.mode)?;
                Ok(opened?.into())
            }
            opened => Ok(opened?.into()),
        }
    }

    /// Fails for a symbolic link.
    pub(crate) fn set_mode(&self, mode: u32) -> io::Result<()> {
        let handle = File::from(self.open(OFlags::PATH)?);
        if handle.metadata()?.is_symlink() {
            return Err(Errno::LOOP.into());
        }
        Ok(chmod(descriptor_path(&handle), Mode::from_raw_mode(mode))?)
    }

    pub(crate) fn link_target(&self) -> io::Result<PathBuf> {
        let target = readlinkat(self.folder, self.name.unwrap_or_default(), Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }
}

/// A path whose folder is held open, so that no link can be put on the way to it.
pub struct Location {
    folder: OwnedFd,
    path: PathBuf,
}

impl Location {
    /// Fails with `ELOOP` if there is a link on the way.
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = open_folder(path.parent().ok_or(Errno::INVAL)?)?;
        Ok(Self {
            folder,
            path: path.into(),
        })
    }

    pub fn place(&self) -> Place<'_> {
        Place {
            folder: self.folder.as_fd(),
            name: Some(self.name()),
            path: &self.path,
        }
    }

    pub(crate) fn folder(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }

    pub(crate) fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }
}

/// The state of the file at `path`, or `None` if there is none. A link on the way leads to none.
pub fn state_at(path: &Path) -> io::Result<Option<FileState>> {
    match Location::open(path) {
        Ok(location) => location.place().state(),
        Err(error) if leads_nowhere(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Whether `path` is a name of `file` now.
pub(crate) fn leads_to(path: &Path, file: FileId) -> bool {
    matches!(state_at(path), Ok(Some(state)) if state.id == file)
}

pub fn state_of(file: &File) -> io::Result<FileState> {
    let state = Place::of_file(file).state()?;
    state.ok_or(io::ErrorKind::NotFound.into())
}

/// Whether opening a path failed because a folder on the way is missing, or is no folder.
pub fn leads_nowhere(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)
    )
}

/// A file or folder in a folder.
pub struct Child {
    pub path: PathBuf,
    pub is_folder: bool,
    pub inode: u64,
}

pub fn children(folder: &Path) -> io::Result<Vec<Child>> {
    let handle = open_folder(folder)?;
    let mut children = Vec::new();
    for entry in fs::read_dir(descriptor_path(&handle))? {
        let entry = entry?;
        children.push(Child {
            path: folder.join(entry.file_name()),
            inode: entry.ino(),
            is_folder: entry.file_type()?.is_dir(),
        });
    }
    Ok(children)
}

fn open_folder(path: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Copies the user's own extended attributes and the access list, as far as `to` takes them. The
/// others are not copied, because they can carry privileges.
pub fn copy_attributes(from: &File, to: &File) {
    // Most files have none, which takes no room to find out.
    if matches!(flistxattr(from, &mut [0; 1]), Ok(0) | Err(Errno::NOTSUP)) {
        return;
    }

    let mut names = vec![0; MAX_ATTRIBUTE_BYTES];
    let mut value = vec![0; MAX_ATTRIBUTE_BYTES];
    let length = flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0) {
        let is_harmless = name.starts_with(b"user.") || name == b"system.posix_acl_access";
        if is_harmless && let Ok(length) = fgetxattr(from, name, &mut value[..]) {
            let _ = fsetxattr(to, name, &value[..length], XattrFlags::empty());
        }
    }
}

fn nanoseconds(time: StatxTimestamp) -> i64 {
    let whole_seconds = time.tv_sec.saturating_mul(NANOSECONDS);
    whole_seconds.saturating_add(time.tv_nsec.into())
}

/// `path`, which lies in `from`, as it is once `from` has moved to `to`.
pub fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match path.strip_prefix(from) {
        Ok(rest) if !rest.as_os_str().is_empty() => to.join(rest),
        _ => to.into(),
    }
}
