//! Resolves a caller's path as the kernel would for it, and keeps hold of the folder found, so that
//! the place that is checked is the place that is used.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{
    AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat, openat2, readlink, readlinkat,
};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat, fstatat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use ravenclaws_sys::files::by_descriptor;
use ravenclaws_sys::paths::{MAX_LINKS, is_plain, tidy};

use super::Broker;
use super::caller::Caller;
use super::decode::At;
use crate::spec::Violation;

const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

pub struct Place {
    /// The folder that holds `name`, or without a name the file itself.
    pub anchor: OwnedFd,
    pub name: Option<OsString>,
    /// With no links in it. Not absolute for a pipe or another file that has no path.
    pub path: PathBuf,
    /// `None` if nothing is there yet.
    pub found: Option<FileStat>,
    /// The path ended in `/`.
    pub wants_folder: bool,
}

impl Place {
    fn of(file: OwnedFd) -> nix::Result<Self> {
        Ok(Self {
            path: path_of(file.as_fd())?,
            found: Some(fstat(&file)?),
            anchor: file,
            name: None,
            wants_folder: false,
        })
    }

    pub fn is(&self, kind: SFlag) -> bool {
        self.found
            .is_some_and(|found| found.st_mode & SFlag::S_IFMT.bits() == kind.bits())
    }

    pub fn is_nameless(&self) -> bool {
        !self.path.is_absolute()
            || (self.name.is_none() && self.path.as_os_str().as_bytes().starts_with(b"/memfd:"))
    }

    /// The name to make, remove or move. `.` and `..` are none.
    pub fn entry(&self) -> nix::Result<&OsStr> {
        self.name.as_deref().ok_or(Errno::EINVAL)
    }

    /// Opens the very file that was resolved. A link that has taken its place since is not followed.
    pub fn open(&self, flags: OFlag, mode: Mode) -> nix::Result<OwnedFd> {
        match &self.name {
            Some(name) => openat(
                &self.anchor,
                name.as_os_str(),
                flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC,
                mode,
            ),
            None => openat(
                AT_FDCWD,
                &by_descriptor(&self.anchor),
                flags.difference(OFlag::O_NOFOLLOW) | OFlag::O_CLOEXEC,
                mode,
            ),
        }
    }
}

fn path_of(file: BorrowedFd<'_>) -> nix::Result<PathBuf> {
    let path = readlink(&by_descriptor(file))?.into_vec();
    // A living folder can have that very ending, and must not pass for another.
    let is_living_folder = || {
        fstat(file)
            .is_ok_and(|about| about.st_mode & libc::S_IFMT == libc::S_IFDIR && about.st_nlink > 0)
    };
    Ok(OsStr::from_bytes(
        path.strip_suffix(b" (deleted)")
            .filter(|_| !is_living_folder())
            .unwrap_or(&path),
    )
    .into())
}

/// Whether `path` is the helper's own part of `/proc`, which only the helper could open.
pub fn is_our_own(path: &Path) -> bool {
    let id = path
        .strip_prefix("/proc")
        .ok()
        .and_then(|rest| rest.iter().next()?.to_str()?.parse::<u32>().ok());
    id.is_some_and(|id| Path::new(&format!("/proc/self/task/{id}")).exists())
}

enum Link {
    Text(Vec<u8>),
    /// One of `/proc`'s links, which lead to a file and not to a path.
    File(OwnedFd),
}

fn follow(caller: Caller, folder: BorrowedFd<'_>, name: &OsStr) -> nix::Result<Link> {
    let text = readlinkat(folder, name).map_err(|errno| {
        if errno == Errno::EINVAL {
            Errno::ENOTDIR
        } else {
            errno
        }
    })?;
    if fstatfs(folder)?.filesystem_type() != PROC_SUPER_MAGIC {
        return Ok(Link::Text(text.into_vec()));
    }
    let path = path_of(folder)?;
    match (path == Path::new("/proc"), name.as_bytes()) {
        (true, b"self") => Ok(Link::Text(caller.process()?.to_string().into())),
        (true, b"thread-self") => Ok(Link::Text(
            format!("{}/task/{}", caller.process()?, caller.0).into(),
        )),
        (true, _) => Ok(Link::Text(text.into_vec())),
        _ if is_our_own(&path) || !path.starts_with("/proc") => Err(Errno::EACCES),
        _ => openat(folder, name, HANDLE, Mode::empty()).map(Link::File),
    }
}

struct Resolver {
    caller: Caller,
    links_left: usize,
}

impl Resolver {
    fn follow(&mut self, folder: BorrowedFd<'_>, name: &OsStr) -> nix::Result<Link> {
        self.links_left = self.links_left.checked_sub(1).ok_or(Errno::ELOOP)?;
        follow(self.caller, folder, name)
    }

    /// The folder at `path`, and its own path where that is known without asking.
    fn folder(
        &mut self,
        start: BorrowedFd<'_>,
        path: &[u8],
    ) -> nix::Result<(OwnedFd, Option<PathBuf>)> {
        let plain = |start: BorrowedFd<'_>, path: &[u8]| {
            let how = OpenHow::new()
                .flags(HANDLE | OFlag::O_DIRECTORY)
                .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
            openat2(start, if path.is_empty() { &b"."[..] } else { path }, how)
        };
        match plain(start, path) {
            Err(Errno::ELOOP) => {}
            other => {
                // Where `..` leads changes when another jail moves a folder.
                let spelled = Path::new(OsStr::from_bytes(path));
                return Ok((other?, is_plain(spelled).then(|| tidy(spelled))));
            }
        }
        let mut folder = plain(start, if path.starts_with(b"/") { b"/" } else { b"" })?;
        for name in path
            .split(|byte| *byte == b'/')
            .filter(|name| !name.is_empty())
        {
            folder = match plain(folder.as_fd(), name) {
                Err(Errno::ELOOP) => match self.follow(folder.as_fd(), OsStr::from_bytes(name))? {
                    Link::Text(target) => self.folder(folder.as_fd(), &target)?.0,
                    Link::File(file) => file,
                },
                other => other?,
            };
        }
        Ok((folder, None))
    }

    fn place(&mut self, start: BorrowedFd<'_>, path: &[u8], follow: bool) -> nix::Result<Place> {
        let trimmed = &path[..path
            .iter()
            .rposition(|byte| *byte != b'/')
            .map_or(0, |last| last + 1)];
        let (parent, name) =
            trimmed.split_at(memchr::memrchr(b'/', trimmed).map_or(0, |slash| slash + 1));
        if matches!(name, b"" | b"." | b"..") {
            return Place::of(self.folder(start, path)?.0);
        }
        let (anchor, known) = self.folder(start, parent)?;
        let name = OsStr::from_bytes(name);
        let found = match fstatat(&anchor, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => None,
            other => Some(other?),
        };
        let path_here = known
            .map_or_else(|| path_of(anchor.as_fd()), Ok)?
            .join(name);
        let mut place = Place {
            anchor,
            name: Some(name.into()),
            path: path_here,
            found,
            wants_folder: false,
        };
        if follow && place.is(SFlag::S_IFLNK) {
            place = match self.follow(place.anchor.as_fd(), name)? {
                Link::Text(target) => self.place(place.anchor.as_fd(), &target, true)?,
                Link::File(file) => Place::of(file)?,
            };
        }
        place.wants_folder |= trimmed.len() < path.len();
        Ok(place)
    }
}

impl Broker {
    /// Only the broker leads `/dev/shm` to the jail's own folder, and `stat` does not pass the broker.
    pub(super) fn report_if_in_shared_memory(&self, place: &Place) {
        if place.path.starts_with(&self.walls.shared_memory) {
            self.report(Violation::SharedMemory {});
        }
    }

    pub(super) fn resolve(&self, caller: Caller, at: &At, follow: bool) -> nix::Result<Place> {
        let Some(path) = &at.path else {
            return Place::of(caller.descriptor(at.folder)?);
        };
        let start = match path.as_bytes() {
            [] => return Err(Errno::ENOENT),
            [b'/', ..] => None,
            _ => Some(caller.descriptor(at.folder)?),
        };
        let mut resolver = Resolver {
            caller,
            links_left: MAX_LINKS,
        };
        let place = match Path::new(path).strip_prefix("/dev/shm") {
            Ok(name) => resolver.place(
                AT_FDCWD,
                self.walls.shared_memory.join(name).as_os_str().as_bytes(),
                follow,
            )?,
            Err(_) => resolver.place(
                start.as_ref().map_or(AT_FDCWD, AsFd::as_fd),
                path.as_bytes(),
                follow,
            )?,
        };
        if place.wants_folder && place.found.is_some() && !place.is(SFlag::S_IFDIR) {
            return Err(Errno::ENOTDIR);
        }
        Ok(place)
    }
}
