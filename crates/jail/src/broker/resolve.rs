//! Resolves a caller's path as the kernel would for that caller.
//!
//! The result holds a descriptor on the directory that was found, and the broker acts through that
//! descriptor. So the location that is checked is the location that is used.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{
    AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat, openat2, readlink, readlinkat,
};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use ravenclaws_policy::paths::Access;
use ravenclaws_sys::files::descriptor_path;
use ravenclaws_sys::paths::{MAX_LINKS, is_absolute_without_dotdot, normalize};
use ravenclaws_undo::Place;

use super::caller::CallingThread;
use super::operation::{FinalLink, PathAt};
use super::shared_temp::require_named_or_open;
use crate::spec::JailRules;

/// Flags for a descriptor that only refers to a file, and can neither read nor write it.
const PATH_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);
/// What `/proc` appends to the path of a file that has been removed.
const DELETED_SUFFIX: &[u8] = b" (deleted)";

/// Where a path led. There may be no file there yet.
pub struct ResolvedPath {
    /// The directory that holds `name`, or the file itself if there is no `name`.
    pub anchor: OwnedFd,
    /// The last component. There is none if the file was reached through a descriptor, `.` or `..`.
    pub name: Option<OsString>,
    /// The path that the policy is asked about. It passes through no symbolic link. It is not
    /// absolute for a pipe, or for another file that has no path.
    pub path: PathBuf,
    /// `None` if nothing is there yet.
    pub stat: Option<FileStat>,
    /// A path that ends in `/` must name a directory.
    pub has_trailing_slash: bool,
}

impl ResolvedPath {
    fn from_descriptor(file: OwnedFd) -> nix::Result<Self> {
        let path = path_of(file.as_fd())?;
        let stat = fstat(&file)?;
        Ok(Self {
            anchor: file,
            name: None,
            path,
            stat: Some(stat),
            has_trailing_slash: false,
        })
    }

    pub fn exists(&self) -> bool {
        self.stat.is_some()
    }

    pub fn is_regular_file(&self) -> bool {
        self.has_type(libc::S_IFREG)
    }

    pub fn is_directory(&self) -> bool {
        self.has_type(libc::S_IFDIR)
    }

    pub fn is_symlink(&self) -> bool {
        self.has_type(libc::S_IFLNK)
    }

    pub fn is_character_device(&self) -> bool {
        self.has_type(libc::S_IFCHR)
    }

    pub fn is_fifo(&self) -> bool {
        self.has_type(libc::S_IFIFO)
    }

    pub fn is_socket(&self) -> bool {
        self.has_type(libc::S_IFSOCK)
    }

    fn has_type(&self, wanted: libc::mode_t) -> bool {
        self.stat.is_some_and(|stat| file_type(&stat) == wanted)
    }

    /// Whether the file is in no directory, as a pipe or a memfd is.
    pub fn is_anonymous(&self) -> bool {
        if !self.path.is_absolute() {
            return true;
        }
        self.name.is_none() && self.path.as_os_str().as_bytes().starts_with(b"/memfd:")
    }

    /// Whether this is a regular file with more than one hard link.
    pub fn has_other_names(&self) -> bool {
        self.is_regular_file() && self.stat.is_some_and(|stat| stat.st_nlink > 1)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_deref() == Some(OsStr::new(name))
    }

    /// The name in `anchor` to create, remove or move. Fails with `EINVAL` for `.` and `..`.
    pub fn entry_name(&self) -> nix::Result<&OsStr> {
        self.name.as_deref().ok_or(Errno::EINVAL)
    }

    pub fn place(&self) -> Place<'_> {
        Place {
            folder: self.anchor.as_fd(),
            name: self.name.as_deref(),
            path: &self.path,
        }
    }

    /// The file's `st_mode`, if there is a file.
    pub fn mode(&self) -> Option<u32> {
        self.stat.map(|stat| stat.st_mode)
    }

    /// What reading this file or directory needs of the policy.
    pub fn read_access(&self) -> Access {
        if self.is_directory() {
            Access::List
        } else {
            Access::Read
        }
    }

    /// What writing this file or directory needs of the policy.
    pub fn write_access(&self) -> Access {
        if self.is_directory() {
            Access::WriteFolder
        } else {
            Access::Write
        }
    }

    /// Opens the file that was resolved. A link that has since taken its place is not followed.
    pub fn open(&self, flags: OFlag, mode: Mode) -> nix::Result<OwnedFd> {
        let flags = flags | OFlag::O_CLOEXEC;
        match &self.name {
            Some(name) => {
                let flags = flags | OFlag::O_NOFOLLOW;
                openat(&self.anchor, name.as_os_str(), flags, mode)
            }
            None => {
                // The path that names a descriptor is itself a link, and must be followed.
                let flags = flags.difference(OFlag::O_NOFOLLOW);
                openat(AT_FDCWD, &descriptor_path(&self.anchor), flags, mode)
            }
        }
    }

    /// Like [`Self::open`], for an `O_PATH` descriptor.
    pub fn open_path_only(&self) -> nix::Result<OwnedFd> {
        self.open(OFlag::O_PATH, Mode::empty())
    }
}

/// Resolves `at` for `caller`. Paths in `/dev/shm` lead to the jail's own directory instead.
pub fn resolve(
    rules: &JailRules,
    caller: CallingThread,
    at: &PathAt,
    final_link: FinalLink,
) -> nix::Result<ResolvedPath> {
    let Some(path) = &at.path else {
        let target = ResolvedPath::from_descriptor(caller.open_descriptor(at.dirfd)?)?;
        require_named_or_open(rules, caller, &target)?;
        return Ok(target);
    };
    let start = match path.as_bytes() {
        [] => return Err(Errno::ENOENT),
        [b'/', ..] => None,
        _ => Some(caller.open_descriptor(at.dirfd)?),
    };

    let mut walk = PathWalk {
        caller,
        links_left: MAX_LINKS,
    };
    let target = if let Ok(name) = Path::new(path).strip_prefix("/dev/shm") {
        let redirected = rules.shared_memory.join(name);
        walk.resolve(AT_FDCWD, redirected.as_os_str().as_bytes(), final_link)?
    } else {
        let start = start.as_ref().map_or(AT_FDCWD, AsFd::as_fd);
        walk.resolve(start, path.as_bytes(), final_link)?
    };

    if target.has_trailing_slash && target.exists() && !target.is_directory() {
        return Err(Errno::ENOTDIR);
    }
    require_named_or_open(rules, caller, &target)?;
    Ok(target)
}

/// Resolves an absolute path that the broker looks at of its own accord.
pub fn resolve_for_helper(
    rules: &JailRules,
    path: &Path,
    final_link: FinalLink,
) -> nix::Result<ResolvedPath> {
    resolve(
        rules,
        CallingThread::helper(),
        &PathAt::cwd(path),
        final_link,
    )
}

/// Whether `path` is in the helper's own part of `/proc`, which only the helper could open.
pub fn is_in_helpers_proc(path: &Path) -> bool {
    let Some(id) = id_in_proc_path(path) else {
        return false;
    };
    Path::new(&format!("/proc/self/task/{id}")).exists()
}

/// The `ID` of a path that starts with `/proc/ID`.
fn id_in_proc_path(path: &Path) -> Option<u32> {
    let first = path.strip_prefix("/proc").ok()?.iter().next()?;
    first.to_str()?.parse().ok()
}

/// One of the `S_IF*` constants.
pub fn file_type(stat: &FileStat) -> libc::mode_t {
    stat.st_mode & libc::S_IFMT
}

/// The path that the kernel has for an open file.
fn path_of(file: BorrowedFd<'_>) -> nix::Result<PathBuf> {
    let link = readlink(&descriptor_path(file))?.into_vec();
    let path = match link.strip_suffix(DELETED_SUFFIX) {
        // The real name of a directory can have that very ending. Such a directory must not pass
        // for the one without it.
        Some(former_path) if !is_linked_directory(file) => former_path,
        _ => &link,
    };
    Ok(OsStr::from_bytes(path).into())
}

/// Whether `file` is a directory that has not been removed.
fn is_linked_directory(file: BorrowedFd<'_>) -> bool {
    fstat(file).is_ok_and(|stat| file_type(&stat) == libc::S_IFDIR && stat.st_nlink > 0)
}

/// Where a symbolic link leads.
enum LinkTarget {
    Path(Vec<u8>),
    /// The magic links of `/proc` lead straight to a file, and not to a path.
    File(OwnedFd),
}

struct OpenDirectory {
    fd: OwnedFd,
    /// The directory's path, if that is known without asking the kernel.
    known_path: Option<PathBuf>,
}

/// The resolution of one path. The kernel is never left to follow an ordinary link, because it
/// would take `/proc/self` to mean the helper.
struct PathWalk {
    caller: CallingThread,
    links_left: usize,
}

impl PathWalk {
    fn resolve(
        &mut self,
        start: BorrowedFd<'_>,
        path: &[u8],
        final_link: FinalLink,
    ) -> nix::Result<ResolvedPath> {
        let trimmed = trim_trailing_slashes(path);
        let name_start = memchr::memrchr(b'/', trimmed).map_or(0, |slash| slash + 1);
        let (parent, name) = trimmed.split_at(name_start);
        if matches!(name, b"" | b"." | b"..") {
            let directory = self.open_directory(start, path)?;
            return ResolvedPath::from_descriptor(directory.fd);
        }

        let parent = self.open_directory(start, parent)?;
        let name = OsStr::from_bytes(name);
        let stat = match fstatat(&parent.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Ok(stat) => Some(stat),
            Err(Errno::ENOENT) => None,
            Err(errno) => return Err(errno),
        };
        let parent_path = match parent.known_path {
            Some(known_path) => known_path,
            None => path_of(parent.fd.as_fd())?,
        };
        let mut target = ResolvedPath {
            anchor: parent.fd,
            name: Some(name.into()),
            path: parent_path.join(name),
            stat,
            has_trailing_slash: false,
        };

        if final_link == FinalLink::Follow && target.is_symlink() {
            let directory = target.anchor.as_fd();
            target = match self.read_link(directory, name)? {
                LinkTarget::Path(next) => self.resolve(directory, &next, FinalLink::Follow)?,
                LinkTarget::File(file) => ResolvedPath::from_descriptor(file)?,
            };
        }
        target.has_trailing_slash |= trimmed.len() < path.len();
        Ok(target)
    }

    fn open_directory(&mut self, start: BorrowedFd<'_>, path: &[u8]) -> nix::Result<OpenDirectory> {
        // Most paths hold no link, and take a single system call.
        match open_directory_without_links(start, path) {
            Ok(fd) => {
                // Only a plain path tells where it led. Where `..` leads changes when another jail
                // moves a directory.
                let written = Path::new(OsStr::from_bytes(path));
                let known_path = is_absolute_without_dotdot(written).then(|| normalize(written));
                Ok(OpenDirectory { fd, known_path })
            }
            Err(Errno::ELOOP) => Ok(OpenDirectory {
                fd: self.open_directory_by_components(start, path)?,
                known_path: None,
            }),
            Err(errno) => Err(errno),
        }
    }

    fn open_directory_by_components(
        &mut self,
        start: BorrowedFd<'_>,
        path: &[u8],
    ) -> nix::Result<OwnedFd> {
        let origin: &[u8] = if path.starts_with(b"/") { b"/" } else { b"." };
        let mut directory = open_directory_without_links(start, origin)?;

        for name in path.split(|byte| *byte == b'/') {
            if name.is_empty() {
                continue;
            }
            directory = match open_directory_without_links(directory.as_fd(), name) {
                Ok(child) => child,
                Err(Errno::ELOOP) => {
                    match self.read_link(directory.as_fd(), OsStr::from_bytes(name))? {
                        LinkTarget::Path(next) => self.open_directory(directory.as_fd(), &next)?.fd,
                        LinkTarget::File(file) => file,
                    }
                }
                Err(errno) => return Err(errno),
            };
        }
        Ok(directory)
    }

    /// Reads the link `name` as the caller would see it, and counts it against the limit on links.
    fn read_link(&mut self, directory: BorrowedFd<'_>, name: &OsStr) -> nix::Result<LinkTarget> {
        self.links_left = self.links_left.checked_sub(1).ok_or(Errno::ELOOP)?;

        let contents = match readlinkat(directory, name) {
            Ok(contents) => contents.into_vec(),
            // Something other than a link has taken this name.
            Err(Errno::EINVAL) => return Err(Errno::ENOTDIR),
            Err(errno) => return Err(errno),
        };
        if fstatfs(directory)?.filesystem_type() != PROC_SUPER_MAGIC {
            return Ok(LinkTarget::Path(contents));
        }

        let directory_path = path_of(directory)?;
        if directory_path == Path::new("/proc") {
            let caller = self.caller;
            let contents = match name.as_bytes() {
                b"self" => caller.process()?.to_string().into(),
                b"thread-self" => format!("{}/task/{}", caller.process()?, caller.thread).into(),
                _ => contents,
            };
            return Ok(LinkTarget::Path(contents));
        }

        if is_in_helpers_proc(&directory_path) || !directory_path.starts_with("/proc") {
            return Err(Errno::EACCES);
        }
        let file = openat(directory, name, PATH_ONLY, Mode::empty())?;
        Ok(LinkTarget::File(file))
    }
}

/// Fails with `ELOOP` if any component is a symbolic link. An empty path means `start`.
fn open_directory_without_links(start: BorrowedFd<'_>, path: &[u8]) -> nix::Result<OwnedFd> {
    let path: &[u8] = if path.is_empty() { b"." } else { path };
    let how = OpenHow::new()
        .flags(PATH_ONLY | OFlag::O_DIRECTORY)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(start, path, how)
}

fn trim_trailing_slashes(mut path: &[u8]) -> &[u8] {
    while let [rest @ .., b'/'] = path {
        path = rest;
    }
    path
}
