//! What a jailed git starts in place of `ssh`.
//!
//! It has no key and no agent. It only tells the jail's proxy what git wants, and then carries
//! git's bytes. The proxy decides, and runs the user's own `ssh` outside the jail.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, SocketAddrV4, TcpStream};
use std::process::ExitCode;
use std::{env, thread};

use serde::{Deserialize, Serialize};

/// The first argument with which this binary acts as git's `ssh`.
pub const GIT_SSH_ARGUMENT: &str = "--git-ssh";
/// The address at which a jail's proxy takes these connections. No packet is ever sent to it.
pub const GIT_SSH_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(22, 22, 0, 1), 22));
/// What `ssh` exits with when it has no connection.
const NO_CONNECTION: u8 = 255;
const BUFFER_BYTES: usize = 64 * 1024;

/// The first line of such a connection, as JSON.
#[derive(Serialize, Deserialize)]
pub struct GitSshRequest {
    /// The arguments that git has for `ssh`.
    pub arguments: Vec<String>,
    /// The value of `GIT_PROTOCOL`.
    pub protocol: Option<String>,
}

/// Runs this process as git's `ssh`. It must be in a jail, where the address leads to the proxy.
pub fn run_git_ssh() -> ExitCode {
    match relay() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "ravenclaws: git's connection failed: {error}");
            ExitCode::from(NO_CONNECTION)
        }
    }
}

#[allow(clippy::disallowed_methods)]
fn relay() -> io::Result<()> {
    let arguments = env::args_os().skip(2);
    let request = GitSshRequest {
        arguments: arguments
            .map(|word| word.to_string_lossy().into_owned())
            .collect(),
        protocol: env::var("GIT_PROTOCOL").ok(),
    };
    let mut proxy = TcpStream::connect(GIT_SSH_ADDRESS)?;
    proxy.set_nodelay(true)?;
    writeln!(proxy, "{}", serde_json::to_string(&request)?)?;

    let mut outbound = proxy.try_clone()?;
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut outbound);
        let _ = outbound.shutdown(Shutdown::Write);
    });

    // Standard output holds back a part of a line, and git waits for each packet whole.
    let mut stdout = io::stdout();
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = proxy.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        stdout.write_all(&buffer[..length])?;
        stdout.flush()?;
    }
}
