//! Files whose opening is more than a look-up: FIFOs, which wait for their other end, and pseudo-terminals.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, open, tee};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::stat::Mode;

use super::resolve::Place;
use super::{Broker, errno};
use crate::model::lock;
use crate::sys::files::by_descriptor;

const POLL_MS: u8 = 2;
const MOST_TERMINALS: usize = 256;

/// The far ends of the terminals that this jail made. A held one can never be someone else's, though its number can.
pub type Terminals = Vec<(PathBuf, OwnedFd)>;

impl Broker {
    /// Opens a FIFO as a blocking open would. If the caller dies first, this gives up, so as not to take the next writer's data.
    pub(super) fn open_fifo(&self, id: u64, place: &Place, flags: OFlag) -> nix::Result<OwnedFd> {
        let file = loop {
            match place.open(flags | OFlag::O_NONBLOCK, Mode::empty()) {
                // No reader yet.
                Err(Errno::ENXIO) => {
                    self.listener.confirm(id).map(|()| std::thread::sleep(Duration::from_millis(POLL_MS.into())))?
                }
                opened => break opened?,
            }
        };
        let (_kept_open, scratch) = std::io::pipe().map_err(errno)?;
        // `tee` takes nothing out, and answers 0 only while there is neither a writer nor data.
        let has_no_writer = || tee(&file, &scratch, 1, SpliceFFlags::SPLICE_F_NONBLOCK) == Ok(0);
        while !flags.intersects(OFlag::O_ACCMODE)
            && has_no_writer()
            && poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], POLL_MS)? == 0
        {
            self.listener.confirm(id)?;
        }
        fcntl(&file, FcntlArg::F_SETFL(flags)).map(|_| file)
    }

    /// A new pseudo-terminal, or the far end of one that this jail made. `None` for any other path.
    pub(super) fn open_terminal(&self, path: &Path, flags: OFlag) -> Option<nix::Result<OwnedFd>> {
        let flags = flags.difference(OFlag::O_CREAT | OFlag::O_NOFOLLOW) | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let mut terminals = lock(&self.terminals);
        if path != Path::new("/dev/ptmx") && path != Path::new("/dev/pts/ptmx") {
            let (_, held) = terminals.iter().find(|(own, _)| own == path)?;
            return Some(open(&by_descriptor(held), flags, Mode::empty()));
        }
        Some(open(path, flags, Mode::empty()).and_then(|near| {
            let about = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", near.as_raw_fd())).map_err(errno)?;
            let far = Path::new("/dev/pts")
                .join(about.lines().find_map(|line| line.strip_prefix("tty-index:")).ok_or(Errno::EIO)?.trim());
            terminals.retain(|(own, _)| *own != far);
            terminals.truncate(MOST_TERMINALS);
            terminals.insert(0, (far.clone(), open(&far, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?));
            Ok(near)
        }))
    }
}
