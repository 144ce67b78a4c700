//! Turns each system call that names a file into a [`FileOperation`].
//!
//! One table lists these calls for both the seccomp filter and the broker, so the two cannot
//! disagree. Each argument in the caller's memory is read exactly once.

use libc::c_long;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::time::TimeSpec;
use ravenclaws_sys::seccomp::SeccompNotification;

use super::caller::CallingThread;
use super::operation::FinalLink::{self, Follow, NoFollow};
use super::operation::{
    FileOperation, Inspection, MetadataChange, NameChange, PathAt, UserBuffer, XATTR_SIZE_MAX,
};

/// This call has the same number on every architecture.
const SYS_FCHMODAT2: c_long = 452;
/// The libc crate leaves this call out on AArch64, where the kernel has it.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};

const NULL: u64 = 0;
const NANOSECONDS_PER_MICROSECOND: i64 = 1000;

/// Defines `FILE_CALLS` and `file_operation` from rows of `NUMBER[arguments] => operation`.
/// Each argument is bound to its register, as a `u64`.
macro_rules! file_calls {
    (
        $caller:ident;
        $($(#[$cfg:meta])? $number:path[$($argument:ident),*] => $operation:expr,)*
    ) => {
        /// The system calls that name a file.
        pub const FILE_CALLS: &[c_long] = &[$($(#[$cfg])? $number,)*];

        /// Copies the call's arguments out of the caller. `None` for a call that names no file.
        pub fn file_operation(
            call: &SeccompNotification,
            $caller: CallingThread,
        ) -> nix::Result<Option<FileOperation>> {
            match call.number {
                $($(#[$cfg])? $number => {
                    let [$($argument,)* ..] = call.args;
                    Ok(Some($operation))
                })*
                _ => Ok(None),
            }
        }
    };
}

file_calls! {
    caller;

    libc::SYS_openat[dirfd, path, flags, mode] => open(at(caller, dirfd, path)?, flags, mode),

    // Names.
    libc::SYS_mkdirat[dirfd, path, mode] => mkdir(at(caller, dirfd, path)?, mode),
    libc::SYS_mknodat[dirfd, path, mode] => mknod(at(caller, dirfd, path)?, mode),
    libc::SYS_symlinkat[contents, dirfd, path] => {
        let contents = caller.read_path(contents)?;
        FileOperation::Name(NameChange::Symlink { contents, at: at(caller, dirfd, path)? })
    },
    libc::SYS_linkat[old_dirfd, old_path, new_dirfd, new_path, flags] => {
        let from = at_or_fd(caller, old_dirfd, old_path, flags)?;
        let to = at(caller, new_dirfd, new_path)?;
        let final_link = if has_flag(flags, libc::AT_SYMLINK_FOLLOW) { Follow } else { NoFollow };
        FileOperation::Name(NameChange::Link { from, to, final_link })
    },
    libc::SYS_unlinkat[dirfd, path, flags] => {
        let target = at(caller, dirfd, path)?;
        if has_flag(flags, libc::AT_REMOVEDIR) {
            FileOperation::Name(NameChange::Rmdir(target))
        } else {
            FileOperation::Name(NameChange::Unlink(target))
        }
    },
    SYS_RENAMEAT[old_dirfd, old_path, new_dirfd, new_path] =>
        rename(at(caller, old_dirfd, old_path)?, at(caller, new_dirfd, new_path)?, 0),
    libc::SYS_renameat2[old_dirfd, old_path, new_dirfd, new_path, flags] =>
        rename(at(caller, old_dirfd, old_path)?, at(caller, new_dirfd, new_path)?, flags),

    // Metadata.
    libc::SYS_truncate[path, length] =>
        metadata(at_cwd(caller, path)?, Follow, MetadataChange::Truncate { length: length as i64 }),
    libc::SYS_fchmod[fd, mode] => metadata(at_fd(fd), Follow, chmod(mode)),
    libc::SYS_fchmodat[dirfd, path, mode] =>
        metadata(at(caller, dirfd, path)?, Follow, chmod(mode)),
    SYS_FCHMODAT2[dirfd, path, mode, flags] =>
        metadata(at_or_fd(caller, dirfd, path, flags)?, final_link(flags), chmod(mode)),
    libc::SYS_fchown[fd, uid, gid] => metadata(at_fd(fd), Follow, chown(uid, gid)),
    libc::SYS_fchownat[dirfd, path, uid, gid, flags] =>
        metadata(at_or_fd(caller, dirfd, path, flags)?, final_link(flags), chown(uid, gid)),
    libc::SYS_utimensat[dirfd, path, times, flags] => {
        let target = if path == NULL {
            at_fd(dirfd)
        } else {
            at_or_fd(caller, dirfd, path, flags)?
        };
        metadata(target, final_link(flags), utimes(caller, times, TimeLayout::Timespec)?)
    },
    libc::SYS_setxattr[path, name, value, size, flags] =>
        metadata(at_cwd(caller, path)?, Follow, setxattr(caller, name, value, size, flags)?),
    libc::SYS_lsetxattr[path, name, value, size, flags] =>
        metadata(at_cwd(caller, path)?, NoFollow, setxattr(caller, name, value, size, flags)?),
    libc::SYS_fsetxattr[fd, name, value, size, flags] =>
        metadata(at_fd(fd), Follow, setxattr(caller, name, value, size, flags)?),
    libc::SYS_removexattr[path, name] =>
        metadata(at_cwd(caller, path)?, Follow, removexattr(caller, name)?),
    libc::SYS_lremovexattr[path, name] =>
        metadata(at_cwd(caller, path)?, NoFollow, removexattr(caller, name)?),
    libc::SYS_fremovexattr[fd, name] => metadata(at_fd(fd), Follow, removexattr(caller, name)?),

    // Inspections.
    libc::SYS_getxattr[path, name, value, size] =>
        inspect(at_cwd(caller, path)?, Follow, getxattr(caller, name, value, size)?),
    libc::SYS_lgetxattr[path, name, value, size] =>
        inspect(at_cwd(caller, path)?, NoFollow, getxattr(caller, name, value, size)?),
    libc::SYS_listxattr[path, list, size] =>
        inspect(at_cwd(caller, path)?, Follow, listxattr(list, size)),
    libc::SYS_llistxattr[path, list, size] =>
        inspect(at_cwd(caller, path)?, NoFollow, listxattr(list, size)),
    libc::SYS_faccessat[dirfd, path, mode] =>
        inspect(at(caller, dirfd, path)?, Follow, access(mode)),
    libc::SYS_faccessat2[dirfd, path, mode, flags] =>
        inspect(at_or_fd(caller, dirfd, path, flags)?, final_link(flags), access(mode)),
    libc::SYS_inotify_add_watch[fd, path, mask] => {
        let dont_follow = has_flag(mask, libc::IN_DONT_FOLLOW as i32);
        let final_link = if dont_follow { NoFollow } else { Follow };
        let watch = Inspection::InotifyAddWatch { inotify: fd as i32, mask: mask as u32 };
        inspect(at_cwd(caller, path)?, final_link, watch)
    },

    // The older forms of the calls above, which AArch64 does not have.
    #[cfg(target_arch = "x86_64")]
    libc::SYS_access[path, mode] => inspect(at_cwd(caller, path)?, Follow, access(mode)),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open[path, flags, mode] => open(at_cwd(caller, path)?, flags, mode),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_creat[path, mode] => {
        let flags = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
        open(at_cwd(caller, path)?, flags as u64, mode)
    },
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir[path, mode] => mkdir(at_cwd(caller, path)?, mode),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mknod[path, mode] => mknod(at_cwd(caller, path)?, mode),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_symlink[contents, path] => {
        let contents = caller.read_path(contents)?;
        FileOperation::Name(NameChange::Symlink { contents, at: at_cwd(caller, path)? })
    },
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link[old_path, new_path] => {
        let from = at_cwd(caller, old_path)?;
        let to = at_cwd(caller, new_path)?;
        FileOperation::Name(NameChange::Link { from, to, final_link: NoFollow })
    },
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink[path] => FileOperation::Name(NameChange::Unlink(at_cwd(caller, path)?)),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rmdir[path] => FileOperation::Name(NameChange::Rmdir(at_cwd(caller, path)?)),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename[old_path, new_path] =>
        rename(at_cwd(caller, old_path)?, at_cwd(caller, new_path)?, 0),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod[path, mode] => metadata(at_cwd(caller, path)?, Follow, chmod(mode)),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown[path, uid, gid] => metadata(at_cwd(caller, path)?, Follow, chown(uid, gid)),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown[path, uid, gid] => metadata(at_cwd(caller, path)?, NoFollow, chown(uid, gid)),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime[path, times] =>
        metadata(at_cwd(caller, path)?, Follow, utimes(caller, times, TimeLayout::Seconds)?),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes[path, times] =>
        metadata(at_cwd(caller, path)?, Follow, utimes(caller, times, TimeLayout::Timeval)?),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat[dirfd, path, times] => {
        let target = if path == NULL { at_fd(dirfd) } else { at(caller, dirfd, path)? };
        metadata(target, Follow, utimes(caller, times, TimeLayout::Timeval)?)
    },
}

// The functions below take registers. Where the kernel reads an `int`, they too ignore the upper
// 32 bits.

fn has_flag(flags: u64, flag: i32) -> bool {
    flags as i32 & flag != 0
}

fn final_link(at_flags: u64) -> FinalLink {
    if has_flag(at_flags, libc::AT_SYMLINK_NOFOLLOW) {
        NoFollow
    } else {
        Follow
    }
}

fn at(caller: CallingThread, dirfd: u64, path: u64) -> nix::Result<PathAt> {
    Ok(PathAt {
        dirfd: dirfd as i32,
        path: Some(caller.read_path(path)?),
    })
}

fn at_cwd(caller: CallingThread, path: u64) -> nix::Result<PathAt> {
    Ok(PathAt::cwd(caller.read_path(path)?))
}

fn at_fd(fd: u64) -> PathAt {
    PathAt {
        dirfd: fd as i32,
        path: None,
    }
}

/// Like [`at`], but with `AT_EMPTY_PATH` an empty path means the descriptor itself.
fn at_or_fd(caller: CallingThread, dirfd: u64, path: u64, at_flags: u64) -> nix::Result<PathAt> {
    let path = caller.read_path(path)?;
    if path.is_empty() && has_flag(at_flags, libc::AT_EMPTY_PATH) {
        return Ok(at_fd(dirfd));
    }
    Ok(PathAt {
        dirfd: dirfd as i32,
        path: Some(path),
    })
}

fn open(at: PathAt, flags: u64, mode: u64) -> FileOperation {
    FileOperation::Open {
        at,
        flags: OFlag::from_bits_truncate(flags as i32),
        mode: mode as u32,
    }
}

fn mkdir(at: PathAt, mode: u64) -> FileOperation {
    let mode = mode as u32;
    FileOperation::Name(NameChange::Mkdir { at, mode })
}

fn mknod(at: PathAt, mode: u64) -> FileOperation {
    let mode = mode as u32;
    FileOperation::Name(NameChange::Mknod { at, mode })
}

fn rename(from: PathAt, to: PathAt, flags: u64) -> FileOperation {
    let flags = flags as u32;
    FileOperation::Name(NameChange::Rename { from, to, flags })
}

fn metadata(at: PathAt, final_link: FinalLink, change: MetadataChange) -> FileOperation {
    FileOperation::Metadata {
        at,
        final_link,
        change,
    }
}

fn chmod(mode: u64) -> MetadataChange {
    MetadataChange::Chmod { mode: mode as u32 }
}

fn chown(uid: u64, gid: u64) -> MetadataChange {
    MetadataChange::Chown {
        uid: uid as u32,
        gid: gid as u32,
    }
}

/// How a system call lays out one time in memory. Every field has 64 bits.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
enum TimeLayout {
    /// Seconds alone, as in `struct utimbuf`.
    Seconds,
    /// Seconds and microseconds.
    Timeval,
    /// Seconds and nanoseconds.
    Timespec,
}

impl TimeLayout {
    fn size(self) -> usize {
        match self {
            Self::Seconds => size_of::<i64>(),
            Self::Timeval | Self::Timespec => 2 * size_of::<i64>(),
        }
    }

    /// `bytes` must be [`Self::size`] long.
    fn parse(self, bytes: &[u8]) -> TimeSpec {
        let (fields, _) = bytes.as_chunks();
        let seconds = i64::from_ne_bytes(fields[0]);
        let nanoseconds = match self {
            Self::Seconds => 0,
            Self::Timeval => {
                i64::from_ne_bytes(fields[1]).saturating_mul(NANOSECONDS_PER_MICROSECOND)
            }
            Self::Timespec => i64::from_ne_bytes(fields[1]),
        };
        TimeSpec::new(seconds, nanoseconds)
    }
}

/// `times` points to the time of access and then the time of modification. Null means the present.
fn utimes(caller: CallingThread, times: u64, layout: TimeLayout) -> nix::Result<MetadataChange> {
    if times == NULL {
        return Ok(MetadataChange::Utimes {
            atime: TimeSpec::UTIME_NOW,
            mtime: TimeSpec::UTIME_NOW,
        });
    }

    let bytes = caller.read_memory(times, 2 * layout.size())?;
    let (atime, mtime) = bytes.split_at(layout.size());
    Ok(MetadataChange::Utimes {
        atime: layout.parse(atime),
        mtime: layout.parse(mtime),
    })
}

fn setxattr(
    caller: CallingThread,
    name: u64,
    value: u64,
    size: u64,
    flags: u64,
) -> nix::Result<MetadataChange> {
    if size > XATTR_SIZE_MAX as u64 {
        return Err(Errno::E2BIG);
    }
    Ok(MetadataChange::SetXattr {
        name: caller.read_c_string(name)?,
        value: caller.read_memory(value, size as usize)?,
        flags: flags as i32,
    })
}

fn removexattr(caller: CallingThread, name: u64) -> nix::Result<MetadataChange> {
    let name = caller.read_c_string(name)?;
    Ok(MetadataChange::RemoveXattr { name })
}

fn inspect(at: PathAt, final_link: FinalLink, inspection: Inspection) -> FileOperation {
    FileOperation::Inspect {
        at,
        final_link,
        inspection,
    }
}

fn access(mode: u64) -> Inspection {
    Inspection::Access { mode: mode as i32 }
}

fn getxattr(caller: CallingThread, name: u64, address: u64, size: u64) -> nix::Result<Inspection> {
    Ok(Inspection::GetXattr {
        name: caller.read_c_string(name)?,
        buffer: UserBuffer { address, size },
    })
}

fn listxattr(address: u64, size: u64) -> Inspection {
    Inspection::ListXattr {
        buffer: UserBuffer { address, size },
    }
}
