//! The jail, and the only place where processes are started.
//!
//! Each jail is this binary started again as a small helper, which builds the walls, starts the program
//! and stays as its supervisor. When its control socket closes, for whatever reason, it ends the whole tree.

mod broker;
mod filter;
mod helper;
mod landlock;
mod scratch;
mod spec;
mod tree;

pub use helper::{HELPER_WORD, run_helper};
pub use scratch::{Private, Scratch};
pub use spec::{Ending, Mode, Spec, Stop, Walls};

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Stdio;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{Shutdown, shutdown};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStderr, ChildStdout};

use crate::audit::Ticket;
use crate::model::Decision;
use crate::sys::{channel, process};
use spec::Event;

/// Linux 5.19. It has the refer right, and all that the broker needs of seccomp.
const OLDEST_ABI: u32 = 2;
/// Treats the kernel's Landlock as no newer than this, to try what an older kernel would do.
const ABI_VARIABLE: &str = "RAVENCLAWS_LANDLOCK_ABI";

/// The kernel's Landlock version, or why no jail can be built.
pub fn landlock_abi() -> Result<u32, Decision> {
    let cap = std::env::var(ABI_VARIABLE).ok().and_then(|text| text.parse().ok()).unwrap_or(u32::MAX);
    let why = match process::landlock_abi().map(|abi| abi.min(cap)) {
        Ok(abi) if abi >= OLDEST_ABI => return Ok(abi),
        Ok(abi) => format!("this kernel has Landlock version {abi}, and {OLDEST_ABI} is needed"),
        Err(errno) => format!("this kernel, or the container around us, offers no Landlock ({errno})"),
    };
    Err(unavailable(&why))
}

pub fn unavailable(why: &str) -> Decision {
    Decision::deny(
        "sandbox",
        format!("the jail cannot be applied: {why}"),
        "use Linux 5.19 or later with Landlock and seccomp enabled, or accept the risk with [security] sandbox_enabled = false",
    )
}

/// A running jail. Dropping it ends every process in it.
pub struct Jail {
    control: UnixStream,
    helper: Child,
}

pub struct Streams {
    pub input: pipe::Sender,
    pub output: ChildStdout,
    pub errors: ChildStderr,
}

impl Jail {
    #[allow(clippy::disallowed_methods)]
    pub fn start(_: &Ticket, spec: &Spec) -> io::Result<(Self, Streams)> {
        let (control, far_end) = channel::pair()?;
        let mut helper = tokio::process::Command::new("/proc/self/exe")
            .arg0("ravenclaws")
            .arg(HELPER_WORD)
            .env_clear()
            .stdin(far_end)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut message = std::fs::File::from(memfd_create("jail", MFdFlags::MFD_CLOEXEC)?);
        message.write_all(&serde_json::to_vec(spec)?)?;
        let (reader, writer) = io::pipe()?;
        channel::send(&control, b"start", &[message.as_fd(), reader.as_fd()])?;
        fcntl(&control, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let (output, errors) = helper.stdout.take().zip(helper.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let streams = Streams { input: pipe::Sender::from_owned_fd(writer.into())?, output, errors };
        Ok((Self { control: UnixStream::from_std(control.into())?, helper }, streams))
    }

    /// Waits for the end of the program and all its descendants, passing on what the jail stops meanwhile.
    /// Cancelling loses nothing.
    pub async fn wait(&mut self, mut on_stop: impl FnMut(Stop)) -> Ending {
        loop {
            let received = self.control.async_io(Interest::READABLE, || Ok(channel::receive(&self.control)?)).await;
            match received.ok().and_then(|(bytes, _)| serde_json::from_slice(&bytes).ok()) {
                Some(Event::Stopped(stop)) => on_stop(stop),
                Some(Event::Ended(ending)) => return ending,
                None => {
                    self.kill();
                    let status =
                        self.helper.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
                    return Ending::Failed(format!("the jail's helper ended unexpectedly ({status})"));
                }
            }
        }
    }

    /// Has the helper end every process. [`Self::wait`] returns when it has.
    pub fn kill(&self) {
        let _ = shutdown(self.control.as_raw_fd(), Shutdown::Write);
    }
}

impl Stop {
    /// What was stopped, and the line that would allow it. `section` is where this jail's grants are written.
    pub fn explain(&self, section: &str) -> String {
        let (outcome, decision) = match self {
            Self::Refused { path, access, why } => ("Refused", why.decision(path.as_ref(), *access, section)),
            Self::Hidden { path, why } => {
                ("Shown as empty", why.decision(path.as_ref(), crate::policy::paths::Access::Read, section))
            }
            Self::Move { path } => {
                return format!(
                    "Refused: no folder or link can be moved to or from {path}, since it leads to protected paths."
                );
            }
            Self::Network => {
                return "Refused: jailed programs have no network; web_fetch can reach allowed hosts.".into();
            }
        };
        format!("{outcome}: {}. Fix: {}.", decision.reason, decision.fix.unwrap_or_default())
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "it exited with status {code}"),
            Self::Signal(signal) => write!(f, "it was killed by signal {signal}"),
            Self::Failed(why) => f.write_str(why),
        }
    }
}
