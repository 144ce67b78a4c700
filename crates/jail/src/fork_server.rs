//! Where helpers come from. This binary is started again once, and that small process forks a helper for each
//! jail. Loading the binary anew would cost more than all the rest of a short command.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use ravenclaws_protocol::lock;
use ravenclaws_sys::{channel, process};
use socket2::SockRef;

use super::helper;

/// The first argument that makes this binary the nursery.
pub const FORK_SERVER_ARGUMENT: &str = "__jail";
const REQUEST_WAIT: Duration = Duration::from_secs(5);

struct ForkServer {
    process: Child,
    requests: OwnedFd,
}

impl ForkServer {
    #[allow(clippy::disallowed_methods)]
    fn start() -> io::Result<Self> {
        let (requests, far_end) = channel::pair()?;
        SockRef::from(&requests).set_write_timeout(Some(REQUEST_WAIT))?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("ravenclaws")
            .arg(FORK_SERVER_ARGUMENT)
            .env_clear()
            .stdin(far_end)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self {
            process: command.spawn()?,
            requests,
        })
    }
}

/// Has a helper started with these descriptors, in the order that [`helper::run`] takes them.
pub fn start_helper(descriptors: [BorrowedFd<'_>; 5]) -> io::Result<()> {
    static FORK_SERVER: Mutex<Option<ForkServer>> = Mutex::new(None);
    let mut kept = lock(&FORK_SERVER);
    let alive = kept.take().and_then(|mut fork_server| {
        matches!(fork_server.process.try_wait(), Ok(None)).then_some(fork_server)
    });
    let fork_server = kept.insert(alive.map_or_else(ForkServer::start, Ok)?);
    Ok(channel::send(
        &fork_server.requests,
        b"start",
        &descriptors,
    )?)
}

/// Serves until its standard input, the socket of requests, closes.
pub fn run_fork_server() -> ExitCode {
    // Done here once, so that each helper inherits it.
    ravenclaws_policy::paths::load_guards();
    while let Ok(Ok(descriptors)) =
        channel::receive(io::stdin()).map(|(_, attached)| attached.try_into())
    {
        while let Ok(Some(_)) = process::reap_any() {}
        // If the fork fails, the jail's control socket closes, and its call is refused.
        if let Ok(true) = process::fork() {
            return helper::run(descriptors);
        }
    }
    ExitCode::SUCCESS
}
