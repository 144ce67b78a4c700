//! The writes to guarded files that need not be refused.
//!
//! - What git would do to one is held back ([`held`]). Once git has done the rest, the gateway
//!   decides on it all, and the broker carries it out or undoes git's work ([`settling`]).
//! - Any program may write the bytes that a hook has already ([`rewrites`]).
//! - Git passes over the files that `init` and `install` have written ([`own_files`]).
//!
//! No program ever has a guarded file open for writing. It writes to a memfd, and the broker puts
//! in place a copy of the very bytes that were decided on.

mod held;
mod own_files;
mod placing;
mod rewrites;
mod settling;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Mutex;

use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, fchmod};
use ravenclaws_provenance::FileVersion;
use ravenclaws_sys::files::descriptor_path;
use ravenclaws_sys::lease::has_writer;

use self::held::HeldCheckout;
pub use self::own_files::{is_own_file, patterns_for_own_files};
use self::rewrites::Rewrites;
use super::caller::CallingThread;
use super::resolve::ResolvedPath;
use super::{Broker, stand_in};

/// What the programs of one jail are doing to guarded files.
#[derive(Default)]
pub struct GuardedWrites {
    checkouts: Mutex<Vec<HeldCheckout>>,
    rewrites: Mutex<Rewrites>,
}

impl Broker {
    /// What the caller is to write in place of `target`, which it may not write.
    pub(super) fn draft_of_guarded_file(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        flags: OFlag,
        mode: u32,
    ) -> Option<OwnedFd> {
        if flags.contains(OFlag::O_CREAT | OFlag::O_EXCL) {
            self.hold_creation(caller, target, flags, mode)
        } else {
            self.open_for_rewrite(target, flags)
        }
    }

    /// Call this, between two calls, once the jail's command has ended.
    pub(super) fn finish_guarded_writes(&self) {
        self.settle_ended_checkouts();
        self.check_all_rewrites();
    }
}

/// Takes a program's writes in place of a guarded file. The descriptor here only reads.
struct Scratchpad(File);

impl Scratchpad {
    /// Also returns the program's descriptor, which is open as `flags` say.
    fn new(content: &[u8], mode: u32, flags: OFlag) -> nix::Result<(Self, OwnedFd)> {
        let file = stand_in::with_content(content)?;
        let flags = flags & (OFlag::O_ACCMODE | OFlag::O_TRUNC);
        let for_program = open(
            &descriptor_path(&file),
            flags | OFlag::O_CLOEXEC,
            Mode::empty(),
        )?;
        fchmod(&file, Mode::from_bits_truncate(mode))?;
        Ok((Self(file.into()), for_program))
    }

    fn is_closed(&self) -> bool {
        has_writer(&self.0) == Some(false)
    }

    fn into_content(self) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.0
            .take(FileVersion::MAX_BYTES + 1)
            .read_to_end(&mut content)?;
        if content.len() as u64 > FileVersion::MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(content)
    }
}

fn is_in_git_dir(path: &Path) -> bool {
    path.iter().any(|name| name.eq_ignore_ascii_case(".git"))
}
