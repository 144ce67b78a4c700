//! The fork server, from which helpers come.
//!
//! The gateway starts this binary a second time, and that small process forks a helper for each
//! jail. Loading the binary anew each time would cost more than all the rest of a short command.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, io};

use ravenclaws_policy::paths::load_guards;
use ravenclaws_policy::profiles::UNDO;
use ravenclaws_protocol::lock;
use ravenclaws_sys::{channel, process};
use socket2::SockRef;

use crate::helper;
use crate::limits::cgroup;

/// The first argument that makes this binary run as the fork server.
pub const FORK_SERVER_ARGUMENT: &str = "__jail";
/// The variable that tells the fork server of the cgroup that is delegated to us.
const CGROUP_VARIABLE: &str = "RAVENCLAWS_CGROUP";
/// How long sending a request may block, if the fork server has stopped reading.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The gateway's handle on the fork server.
struct ForkServer {
    process: Child,
    requests: OwnedFd,
}

impl ForkServer {
    #[allow(clippy::disallowed_methods)]
    fn start() -> io::Result<Self> {
        static CGROUP: LazyLock<Option<PathBuf>> = LazyLock::new(cgroup::take_delegated);

        let (requests, server_end) = channel::pair()?;
        SockRef::from(&requests).set_write_timeout(Some(REQUEST_TIMEOUT))?;

        let process = Command::new("/proc/self/exe")
            .arg0("ravenclaws")
            .arg(FORK_SERVER_ARGUMENT)
            .env_clear()
            .envs(CGROUP.iter().map(|folder| (CGROUP_VARIABLE, folder)))
            .stdin(server_end)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { process, requests })
    }

    fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }
}

/// Asks the fork server for a helper, and first starts the server if it is not running.
///
/// The descriptors are the control socket, the socket for changes, a file that holds the
/// [`HelperSpec`](crate::HelperSpec), and the program's standard input, output and error.
pub fn start_helper(descriptors: [BorrowedFd<'_>; 6]) -> io::Result<()> {
    static FORK_SERVER: Mutex<Option<ForkServer>> = Mutex::new(None);

    let mut slot = lock(&FORK_SERVER);
    if let Some(server) = slot.as_mut()
        && !server.is_running()
    {
        *slot = None;
    }
    let server = match &mut *slot {
        Some(server) => server,
        None => slot.insert(ForkServer::start()?),
    };

    channel::send(&server.requests, b"start", &descriptors)?;
    Ok(())
}

/// Forks a helper for each request, until the socket on standard input closes.
///
/// This also returns in each helper, once its jail has ended.
pub fn run_fork_server() -> ExitCode {
    // Loading these before any fork lets each helper inherit them.
    load_guards();
    ravenclaws_secrets::load_profile();
    LazyLock::force(&UNDO);
    process::processor_count();
    let delegated_cgroup = env::var_os(CGROUP_VARIABLE).map(PathBuf::from);

    while let Some(descriptors) = receive_request() {
        reap_finished_helpers();
        if let Some(folder) = &delegated_cgroup {
            cgroup::remove_unused(folder);
        }

        // If the fork fails, the descriptors are dropped. That closes the jail's control socket, and
        // the gateway refuses the call.
        let is_helper = process::fork().unwrap_or(false);
        if is_helper {
            return helper::run(descriptors, delegated_cgroup.as_deref());
        }
    }
    ExitCode::SUCCESS
}

/// Returns the next request's descriptors, or `None` if the socket has closed or they are not six.
fn receive_request() -> Option<[OwnedFd; 6]> {
    let (_, attached) = channel::receive(io::stdin()).ok()?;
    attached.try_into().ok()
}

fn reap_finished_helpers() {
    while let Ok(Some(_)) = process::reap_any() {}
}
