//! The few operations that all system calls on files come down to.
//!
//! An operation owns copies of its arguments, so the jailed program cannot change them any more.

use std::ffi::{CString, OsString};
use std::os::fd::RawFd;

use nix::fcntl::OFlag;
use nix::sys::time::TimeSpec;

/// The most that the kernel takes for an extended attribute's value, or for a file's list of names.
pub const XATTR_SIZE_MAX: usize = 64 * 1024;

/// A path and the caller's descriptor that it starts from, as the `*at` system calls take them.
pub struct PathAt {
    pub dirfd: RawFd,
    /// `None` means the file that `dirfd` itself refers to.
    pub path: Option<OsString>,
}

impl PathAt {
    /// A path that, if it is relative, starts from the caller's current directory.
    pub fn cwd(path: impl Into<OsString>) -> Self {
        Self {
            dirfd: libc::AT_FDCWD,
            path: Some(path.into()),
        }
    }
}

/// What to do if the last component of a path is a symbolic link.
#[derive(Clone, Copy, PartialEq)]
pub enum FinalLink {
    Follow,
    NoFollow,
}

pub enum FileOperation {
    Open {
        at: PathAt,
        flags: OFlag,
        mode: u32,
    },
    Name(NameChange),
    Metadata {
        at: PathAt,
        final_link: FinalLink,
        change: MetadataChange,
    },
    Inspect {
        at: PathAt,
        final_link: FinalLink,
        inspection: Inspection,
    },
}

/// A change to the names in a directory. Each is named after its system call.
pub enum NameChange {
    Mkdir {
        at: PathAt,
        mode: u32,
    },
    Mknod {
        at: PathAt,
        mode: u32,
    },
    Symlink {
        contents: OsString,
        at: PathAt,
    },
    Link {
        from: PathAt,
        to: PathAt,
        final_link: FinalLink,
    },
    Unlink(PathAt),
    Rmdir(PathAt),
    Rename {
        from: PathAt,
        to: PathAt,
        flags: u32,
    },
    /// The broker's own rename of a file to or from its backup, while git changes a work tree.
    MoveBackup {
        from: PathAt,
        to: PathAt,
    },
}

/// A change to a file's inode. Each is named after its system call.
pub enum MetadataChange {
    Chmod {
        mode: u32,
    },
    /// An id of -1 is left as it is.
    Chown {
        uid: u32,
        gid: u32,
    },
    Utimes {
        atime: TimeSpec,
        mtime: TimeSpec,
    },
    Truncate {
        length: i64,
    },
    SetXattr {
        name: CString,
        value: Vec<u8>,
        flags: i32,
    },
    RemoveXattr {
        name: CString,
    },
}

/// A question about a file. Each is named after its system call.
pub enum Inspection {
    /// `mode` is made of `R_OK`, `W_OK` and `X_OK`.
    Access {
        mode: i32,
    },
    InotifyAddWatch {
        inotify: RawFd,
        mask: u32,
    },
    GetXattr {
        name: CString,
        buffer: UserBuffer,
    },
    ListXattr {
        buffer: UserBuffer,
    },
}

/// A range of the caller's memory that is to receive a result.
#[derive(Clone, Copy)]
pub struct UserBuffer {
    pub address: u64,
    pub size: u64,
}
