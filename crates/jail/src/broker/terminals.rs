//! Pseudo-terminals. A jail may create them, and may open the slave side of only those it created.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, fstat};
use ravenclaws_protocol::lock;
use ravenclaws_sys::files::descriptor_path;

use super::caller::CallingThread;
use super::to_errno;
use crate::stat::ProcessStat;

const MAX_TERMINALS: usize = 256;

/// The pseudo-terminals that this jail created.
#[derive(Default)]
pub struct Terminals {
    /// The newest is first.
    slaves: Mutex<Vec<PtySlave>>,
}

struct PtySlave {
    path: PathBuf,
    /// The number in `path` can pass to someone else's terminal, but this descriptor cannot.
    handle: OwnedFd,
}

impl Terminals {
    /// Whether [`Self::open`] would open `path`.
    pub fn can_open(&self, path: &Path) -> bool {
        is_multiplexer(path) || lock(&self.slaves).iter().any(|slave| slave.path == path)
    }

    /// Opens the master of a new pseudo-terminal, or the slave of one that this jail created.
    /// `/dev/tty` is such a slave if that is the caller's terminal. Returns `None` for any other path.
    pub fn open(
        &self,
        caller: CallingThread,
        path: &Path,
        flags: OFlag,
    ) -> nix::Result<Option<OwnedFd>> {
        let flags = flags.difference(OFlag::O_CREAT | OFlag::O_NOFOLLOW)
            | OFlag::O_NOCTTY
            | OFlag::O_CLOEXEC;
        let mut slaves = lock(&self.slaves);

        if is_multiplexer(path) {
            let master = open(path, flags, Mode::empty())?;
            remember_slave(&mut slaves, &master)?;
            return Ok(Some(master));
        }

        let slave = if path == Path::new("/dev/tty") {
            controlling_terminal(&slaves, caller)
        } else {
            slaves.iter().find(|slave| slave.path == path)
        };
        let Some(slave) = slave else {
            return Ok(None);
        };
        let file = open(&descriptor_path(&slave.handle), flags, Mode::empty())?;
        Ok(Some(file))
    }
}

fn controlling_terminal(slaves: &[PtySlave], caller: CallingThread) -> Option<&PtySlave> {
    let device = ProcessStat::read(caller.thread)?.terminal;
    let is_device = |slave: &&PtySlave| fstat(&slave.handle).is_ok_and(|it| it.st_rdev == device);
    slaves.iter().find(is_device)
}

fn is_multiplexer(path: &Path) -> bool {
    path == Path::new("/dev/ptmx") || path == Path::new("/dev/pts/ptmx")
}

fn remember_slave(slaves: &mut Vec<PtySlave>, master: &OwnedFd) -> nix::Result<()> {
    let path = slave_path(master)?;
    slaves.retain(|slave| slave.path != path);
    slaves.truncate(MAX_TERMINALS);

    let handle = open(&path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    slaves.insert(0, PtySlave { path, handle });
    Ok(())
}

fn slave_path(master: &OwnedFd) -> nix::Result<PathBuf> {
    let fdinfo_path = format!("/proc/self/fdinfo/{}", master.as_raw_fd());
    let fdinfo = fs::read_to_string(fdinfo_path).map_err(to_errno)?;
    let number = fdinfo
        .lines()
        .find_map(|line| line.strip_prefix("tty-index:"))
        .ok_or(Errno::EIO)?;
    Ok(Path::new("/dev/pts").join(number.trim()))
}
