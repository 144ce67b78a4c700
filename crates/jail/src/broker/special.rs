//! Files whose opening is more than a look-up: FIFOs, which wait for their other end, and pseudo-terminals.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, open, tee};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::stat::Mode;
use ravenclaws_protocol::lock;
use ravenclaws_sys::files::by_descriptor;

use super::caller::Caller;
use super::resolve::Place;
use super::{Answer, Broker, errno};
use crate::status::Status;

const POLL_MS: u8 = 2;
const MAX_TERMINALS: usize = 256;

/// The far ends of the terminals that this jail made. A held one can never be someone else's, though its number can.
pub type Terminals = Vec<(PathBuf, OwnedFd)>;

fn is_multiplexer(path: &Path) -> bool {
    path == Path::new("/dev/ptmx") || path == Path::new("/dev/pts/ptmx")
}

/// Whether a FIFO that is open for reading has a writer, or has had one. Waits so long for one to write or close.
fn has_met_writer(fifo: &OwnedFd, wait_ms: u8) -> nix::Result<bool> {
    let (_kept_open, scratch) = std::io::pipe().map_err(errno)?;
    // `tee` takes nothing out, and answers 0 only while there is neither a writer nor data.
    if tee(fifo, &scratch, 1, SpliceFFlags::SPLICE_F_NONBLOCK) != Ok(0) {
        return Ok(true);
    }
    Ok(poll(&mut [PollFd::new(fifo.as_fd(), PollFlags::POLLIN)], wait_ms)? > 0)
}

impl Broker {
    /// Opens a FIFO as a blocking open would. If the caller dies or gets a signal first, this gives up, so as not to
    /// take the next writer's data.
    pub(super) fn open_fifo(
        &self,
        caller: Caller,
        id: u64,
        place: &Place,
        flags: OFlag,
    ) -> nix::Result<Answer> {
        let is_interrupted = || Status::of(caller.0).has_signal() && self.interrupt(caller);
        let file = loop {
            let opened = {
                let _turn = lock(&self.fifos);
                place.open(flags | OFlag::O_NONBLOCK, Mode::empty())
            };
            // This error means that there is no reader yet.
            if !matches!(opened, Err(Errno::ENXIO)) {
                break opened?;
            }
            std::thread::sleep(Duration::from_millis(POLL_MS.into()));
            self.listener.confirm(id)?;
            if is_interrupted() {
                return Ok(Answer::Interrupted);
            }
        };
        while !flags.intersects(OFlag::O_ACCMODE) && !has_met_writer(&file, POLL_MS)? {
            self.listener.confirm(id)?;
            if is_interrupted() {
                let _turn = lock(&self.fifos);
                if !has_met_writer(&file, 0)? {
                    drop(file);
                    return Ok(Answer::Interrupted);
                }
            }
        }
        fcntl(&file, FcntlArg::F_SETFL(flags))?;
        Ok(Answer::File {
            file,
            close_on_exec: flags.contains(OFlag::O_CLOEXEC),
            must_be_only_copy: true,
        })
    }

    /// Whether [`Self::open_terminal`] would open `path`.
    pub(super) fn is_terminal(&self, path: &Path) -> bool {
        is_multiplexer(path) || lock(&self.terminals).iter().any(|(own, _)| own == path)
    }

    /// A new pseudo-terminal, or the far end of one that this jail made. `None` for any other path.
    pub(super) fn open_terminal(&self, path: &Path, flags: OFlag) -> Option<nix::Result<OwnedFd>> {
        let flags = flags.difference(OFlag::O_CREAT | OFlag::O_NOFOLLOW)
            | OFlag::O_NOCTTY
            | OFlag::O_CLOEXEC;
        let mut terminals = lock(&self.terminals);
        if !is_multiplexer(path) {
            let (_, held) = terminals.iter().find(|(own, _)| own == path)?;
            return Some(open(&by_descriptor(held), flags, Mode::empty()));
        }
        Some(open(path, flags, Mode::empty()).and_then(|near| {
            let about = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", near.as_raw_fd()))
                .map_err(errno)?;
            let far = Path::new("/dev/pts").join(
                about
                    .lines()
                    .find_map(|line| line.strip_prefix("tty-index:"))
                    .ok_or(Errno::EIO)?
                    .trim(),
            );
            terminals.retain(|(own, _)| *own != far);
            terminals.truncate(MAX_TERMINALS);
            terminals.insert(
                0,
                (
                    far.clone(),
                    open(&far, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?,
                ),
            );
            Ok(near)
        }))
    }
}
