//! The jail, and the only place where processes are started.
//!
//! Each jail has a small helper process, which builds the walls, starts the program
//! and stays as its supervisor. When its control socket closes, for whatever reason, it ends the whole tree.

mod broker;
mod filter;
mod fork_server;
mod helper;
mod landlock;
mod spec;
mod status;
mod tracer;
mod tree;
mod violation;

use std::io;

pub use broker::JAIL_VARIABLE;
pub use fork_server::{FORK_SERVER_ARGUMENT, run_fork_server, start_helper};
use ravenclaws_protocol::{Check, Decision};
use ravenclaws_sys::process;
pub use spec::{Ending, Event, JailRules, Mode, Spec, Violation};
pub use violation::Weight;

/// Linux 5.19. It has the refer right, and all that the broker needs of seccomp.
const OLDEST_ABI: u32 = 2;
/// Treats the kernel's Landlock as no newer than this, to try what an older kernel would do.
const ABI_VARIABLE: &str = "RAVENCLAWS_LANDLOCK_ABI";

/// The kernel's Landlock version, or why no jail can be built.
pub fn landlock_abi() -> Result<u32, Decision> {
    let cap = std::env::var(ABI_VARIABLE)
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or(u32::MAX);
    let why = match process::landlock_abi().map(|abi| abi.min(cap)) {
        Ok(abi) if abi >= OLDEST_ABI => return Ok(abi),
        Ok(abi) => format!("this kernel has Landlock version {abi}, and {OLDEST_ABI} is needed"),
        Err(errno) => {
            format!("this kernel, or the container around us, offers no Landlock ({errno})")
        }
    };
    Err(unavailable(&why))
}

/// Takes every file, socket and process away from this one, for good, and checks that they are gone.
pub fn compute_only() -> io::Result<()> {
    nix::sys::prctl::set_no_new_privs()?;
    ravenclaws_sys::seccomp::add(&filter::computing(std::process::id() as i32))?;
    match std::fs::File::open("/usr").is_ok() || std::os::unix::net::UnixDatagram::unbound().is_ok()
    {
        true => Err(io::Error::other("its filter does not hold")),
        false => Ok(()),
    }
}

/// Replaces this process with a program of the user's own, which is not jailed. Returns only if that fails.
#[allow(clippy::disallowed_methods)]
pub fn hand_over(program: &str, arguments: impl Iterator<Item = std::ffi::OsString>) -> io::Error {
    std::os::unix::process::CommandExt::exec(std::process::Command::new(program).args(arguments))
}

pub fn unavailable(why: &str) -> Decision {
    Decision::deny(
        Check::Sandbox,
        format!("the jail cannot be applied: {why}"),
        "use Linux 5.19 or later with Landlock and seccomp enabled, or accept the risk with [security] sandbox_enabled = false",
    )
}
