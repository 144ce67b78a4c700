//! Turns the many system calls that name files into a few operations, with their arguments copied out.

use std::ffi::{CString, OsString};

use libc::c_long;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::time::TimeSpec;
use ravenclaws_sys::seccomp::Notification;

use super::caller::Caller;

/// The same number on every architecture.
const SYS_FCHMODAT2: c_long = 452;
/// The most that the kernel takes for an attribute's value, or for a file's list of names.
pub const ATTRIBUTE_BYTES: u64 = 64 * 1024;

/// A path, and the descriptor that it starts at.
pub struct At {
    pub folder: i32,
    /// `None` means the descriptor itself.
    pub path: Option<OsString>,
}

impl At {
    /// A path as the caller would resolve it from its current folder.
    pub fn named(path: impl Into<OsString>) -> Self {
        Self {
            folder: libc::AT_FDCWD,
            path: Some(path.into()),
        }
    }
}

pub enum Operation {
    Open {
        at: At,
        flags: OFlag,
        mode: u32,
    },
    Name(NameChange),
    Metadata {
        at: At,
        follow: bool,
        change: MetadataChange,
    },
    Inspect {
        at: At,
        follow: bool,
        what: Inspection,
    },
}

/// A place in the caller's memory for an answer.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: u64,
    pub length: u64,
}

pub enum Inspection {
    /// `R_OK`, `W_OK` and `X_OK`.
    Permission(i32),
    Watch {
        inotify: i32,
        mask: u32,
    },
    Attribute {
        name: CString,
        into: Buffer,
    },
    AttributeNames {
        into: Buffer,
    },
}

pub enum NameChange {
    MakeFolder { at: At, mode: u32 },
    MakeNode { at: At, mode: u32 },
    Symlink { target: OsString, at: At },
    Link { from: At, to: At, follow: bool },
    Remove { at: At, is_folder: bool },
    Rename { from: At, to: At, flags: u32 },
}

pub enum MetadataChange {
    Mode(u32),
    Owner(u32, u32),
    Times([TimeSpec; 2]),
    Length(i64),
    SetAttribute {
        name: CString,
        value: Vec<u8>,
        flags: i32,
    },
    RemoveAttribute(CString),
}

struct Arguments {
    caller: Caller,
    values: [u64; 6],
}

impl Arguments {
    fn word(&self, index: usize) -> u32 {
        self.values[index] as u32
    }

    fn has(&self, index: usize, flag: i32) -> bool {
        self.word(index) & flag as u32 != 0
    }

    fn path(&self, index: usize) -> nix::Result<At> {
        Ok(At {
            folder: libc::AT_FDCWD,
            path: Some(self.caller.path(self.values[index])?),
        })
    }

    /// A descriptor, and the path after it.
    fn at(&self, index: usize) -> nix::Result<At> {
        Ok(At {
            folder: self.word(index) as i32,
            ..self.path(index + 1)?
        })
    }

    fn descriptor(&self) -> At {
        At {
            folder: self.word(0) as i32,
            path: None,
        }
    }

    /// The first two arguments, where `AT_EMPTY_PATH` in `flags` lets an empty path mean the descriptor.
    fn at_or_descriptor(&self, flags: usize) -> nix::Result<At> {
        let at = self.at(0)?;
        Ok(At {
            path: at
                .path
                .filter(|path| !path.is_empty() || !self.has(flags, libc::AT_EMPTY_PATH)),
            ..at
        })
    }

    fn open(&self, at: At, flags: u32, mode: usize) -> Operation {
        Operation::Open {
            at,
            flags: OFlag::from_bits_truncate(flags as i32),
            mode: self.word(mode),
        }
    }

    /// Two times of `words` words each, whose second word counts `unit` nanoseconds.
    fn times(&self, index: usize, words: usize, unit: i64) -> nix::Result<MetadataChange> {
        if self.values[index] == 0 {
            return Ok(MetadataChange::Times([TimeSpec::UTIME_NOW; 2]));
        }
        let bytes = self.caller.bytes(self.values[index], 16 * words)?;
        let numbers: Vec<i64> = bytes
            .as_chunks()
            .0
            .iter()
            .map(|word| i64::from_ne_bytes(*word))
            .collect();
        let time = |at: usize| {
            TimeSpec::new(
                numbers[at],
                if words == 1 {
                    0
                } else {
                    numbers[at + 1].saturating_mul(unit)
                },
            )
        };
        Ok(MetadataChange::Times([time(0), time(words)]))
    }

    fn set_attribute(&self) -> nix::Result<MetadataChange> {
        if self.values[3] > ATTRIBUTE_BYTES {
            return Err(Errno::E2BIG);
        }
        let (name, value) = (
            self.caller.c_string(self.values[1])?,
            self.caller.bytes(self.values[2], self.values[3] as usize)?,
        );
        Ok(MetadataChange::SetAttribute {
            name,
            value,
            flags: self.word(4) as i32,
        })
    }

    fn permission(&self, index: usize) -> Inspection {
        Inspection::Permission(self.word(index) as i32)
    }

    fn attribute(&self) -> nix::Result<Inspection> {
        let into = Buffer {
            address: self.values[2],
            length: self.values[3],
        };
        Ok(Inspection::Attribute {
            name: self.caller.c_string(self.values[1])?,
            into,
        })
    }

    fn attribute_names(&self) -> Inspection {
        Inspection::AttributeNames {
            into: Buffer {
                address: self.values[1],
                length: self.values[2],
            },
        }
    }

    fn remove_attribute(&self) -> nix::Result<MetadataChange> {
        self.caller
            .c_string(self.values[1])
            .map(MetadataChange::RemoveAttribute)
    }
}

fn metadata(at: At, follow: bool, change: MetadataChange) -> Operation {
    Operation::Metadata { at, follow, change }
}

fn inspect(at: At, follow: bool, what: Inspection) -> Operation {
    Operation::Inspect { at, follow, what }
}

/// Lists each call once, for the filter and for the broker.
macro_rules! calls {
    ($a:ident; $($(#[$only:meta])? $call:path => $operation:expr,)*) => {
        pub const FILE_CALLS: &[c_long] = &[$($(#[$only])? $call,)*];

        /// `None` for a call that names no file.
        pub fn operation(call: &Notification, caller: Caller) -> nix::Result<Option<Operation>> {
            use MetadataChange::{Length, Mode, Owner};
            use NameChange::{Link, MakeFolder, MakeNode, Remove, Rename, Symlink};
            use Operation::Name;
            let $a = Arguments { caller, values: call.args };
            Ok(Some(match call.number {
                $($(#[$only])? $call => $operation,)*
                _ => return Ok(None),
            }))
        }
    };
}

const NO_FOLLOW: i32 = libc::AT_SYMLINK_NOFOLLOW;

calls! { a;
    libc::SYS_openat => a.open(a.at(0)?, a.word(2), 3),
    libc::SYS_mkdirat => Name(MakeFolder { at: a.at(0)?, mode: a.word(2) }),
    libc::SYS_mknodat => Name(MakeNode { at: a.at(0)?, mode: a.word(2) }),
    libc::SYS_symlinkat => Name(Symlink { target: a.caller.path(a.values[0])?, at: a.at(1)? }),
    libc::SYS_linkat => Name(Link { from: a.at_or_descriptor(4)?, to: a.at(2)?, follow: a.has(4, libc::AT_SYMLINK_FOLLOW) }),
    libc::SYS_unlinkat => Name(Remove { at: a.at(0)?, is_folder: a.has(2, libc::AT_REMOVEDIR) }),
    SYS_RENAMEAT => Name(Rename { from: a.at(0)?, to: a.at(2)?, flags: 0 }),
    libc::SYS_renameat2 => Name(Rename { from: a.at(0)?, to: a.at(2)?, flags: a.word(4) }),
    libc::SYS_truncate => metadata(a.path(0)?, true, Length(a.values[1] as i64)),
    libc::SYS_fchmod => metadata(a.descriptor(), true, Mode(a.word(1))),
    libc::SYS_fchmodat => metadata(a.at(0)?, true, Mode(a.word(2))),
    SYS_FCHMODAT2 => metadata(a.at_or_descriptor(3)?, !a.has(3, NO_FOLLOW), Mode(a.word(2))),
    libc::SYS_fchown => metadata(a.descriptor(), true, Owner(a.word(1), a.word(2))),
    libc::SYS_fchownat => metadata(a.at_or_descriptor(4)?, !a.has(4, NO_FOLLOW), Owner(a.word(2), a.word(3))),
    libc::SYS_utimensat => {
        let at = if a.values[1] == 0 { a.descriptor() } else { a.at_or_descriptor(3)? };
        metadata(at, !a.has(3, NO_FOLLOW), a.times(2, 2, 1)?)
    },
    libc::SYS_setxattr => metadata(a.path(0)?, true, a.set_attribute()?),
    libc::SYS_lsetxattr => metadata(a.path(0)?, false, a.set_attribute()?),
    libc::SYS_fsetxattr => metadata(a.descriptor(), true, a.set_attribute()?),
    libc::SYS_removexattr => metadata(a.path(0)?, true, a.remove_attribute()?),
    libc::SYS_lremovexattr => metadata(a.path(0)?, false, a.remove_attribute()?),
    libc::SYS_fremovexattr => metadata(a.descriptor(), true, a.remove_attribute()?),
    libc::SYS_getxattr => inspect(a.path(0)?, true, a.attribute()?),
    libc::SYS_lgetxattr => inspect(a.path(0)?, false, a.attribute()?),
    libc::SYS_listxattr => inspect(a.path(0)?, true, a.attribute_names()),
    libc::SYS_llistxattr => inspect(a.path(0)?, false, a.attribute_names()),
    libc::SYS_faccessat => inspect(a.at(0)?, true, a.permission(2)),
    libc::SYS_faccessat2 => inspect(a.at_or_descriptor(3)?, !a.has(3, NO_FOLLOW), a.permission(2)),
    libc::SYS_inotify_add_watch => {
        let watch = Inspection::Watch { inotify: a.word(0) as i32, mask: a.word(2) };
        inspect(a.path(1)?, !a.has(2, libc::IN_DONT_FOLLOW as i32), watch)
    },
    #[cfg(target_arch = "x86_64")] libc::SYS_access => inspect(a.path(0)?, true, a.permission(1)),
    #[cfg(target_arch = "x86_64")] libc::SYS_open => a.open(a.path(0)?, a.word(1), 2),
    #[cfg(target_arch = "x86_64")] libc::SYS_creat => a.open(a.path(0)?, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u32, 1),
    #[cfg(target_arch = "x86_64")] libc::SYS_mkdir => Name(MakeFolder { at: a.path(0)?, mode: a.word(1) }),
    #[cfg(target_arch = "x86_64")] libc::SYS_mknod => Name(MakeNode { at: a.path(0)?, mode: a.word(1) }),
    #[cfg(target_arch = "x86_64")] libc::SYS_symlink => Name(Symlink { target: a.caller.path(a.values[0])?, at: a.path(1)? }),
    #[cfg(target_arch = "x86_64")] libc::SYS_link => Name(Link { from: a.path(0)?, to: a.path(1)?, follow: false }),
    #[cfg(target_arch = "x86_64")] libc::SYS_unlink => Name(Remove { at: a.path(0)?, is_folder: false }),
    #[cfg(target_arch = "x86_64")] libc::SYS_rmdir => Name(Remove { at: a.path(0)?, is_folder: true }),
    #[cfg(target_arch = "x86_64")] libc::SYS_rename => Name(Rename { from: a.path(0)?, to: a.path(1)?, flags: 0 }),
    #[cfg(target_arch = "x86_64")] libc::SYS_chmod => metadata(a.path(0)?, true, Mode(a.word(1))),
    #[cfg(target_arch = "x86_64")] libc::SYS_chown => metadata(a.path(0)?, true, Owner(a.word(1), a.word(2))),
    #[cfg(target_arch = "x86_64")] libc::SYS_lchown => metadata(a.path(0)?, false, Owner(a.word(1), a.word(2))),
    #[cfg(target_arch = "x86_64")] libc::SYS_utime => metadata(a.path(0)?, true, a.times(1, 1, 0)?),
    #[cfg(target_arch = "x86_64")] libc::SYS_utimes => metadata(a.path(0)?, true, a.times(1, 2, 1000)?),
    #[cfg(target_arch = "x86_64")] libc::SYS_futimesat => {
        metadata(if a.values[1] == 0 { a.descriptor() } else { a.at(0)? }, true, a.times(2, 2, 1000)?)
    },
}

/// The libc crate leaves this one out on AArch64, where the kernel has it.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};
