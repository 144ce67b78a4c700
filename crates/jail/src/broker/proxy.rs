//! Hands a TCP connection that would leave the jail to our proxy.
//!
//! The caller's socket is never connected to the address that it asked for. If the proxy agrees,
//! the socket gets a loopback connection, and the proxy gets the other end of it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::Pid;
use ravenclaws_protocol::text::truncate;
use ravenclaws_sys::channel;
use socket2::{Domain, SockAddr, Socket, Type};

use super::caller::CallingThread;
use super::response::SyscallResponse;
use super::{signals, to_errno};
use crate::spec::HelperEvent;
use crate::status::ThreadStatus;
use crate::tracer::TracerHandle;
use crate::tree::ancestors;

const SIGNAL_POLL_INTERVAL_MS: u8 = 20;
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(5);
const LISTEN_BACKLOG: i32 = 8;
/// Binding to this port lets the kernel choose one.
const ANY_PORT: u16 = 0;
const SSH_PORT: u16 = 22;
/// With these bounds, the event fits in one message.
const MAX_ANCESTORS: usize = 12;
const MAX_COMMAND_BYTES: usize = 2500;
const MAX_ANCESTOR_COMMAND_BYTES: usize = 300;

/// Asks the proxy for a connection to `address`, and blocks until the proxy has decided.
pub fn connect(
    tracer: &TracerHandle,
    caller: CallingThread,
    socket: &Socket,
    address: SocketAddr,
) -> nix::Result<SyscallResponse> {
    // The helper's standard input is its control socket.
    let (our_end, proxy_end) = channel::pair()?;
    let event = HelperEvent::Connect {
        address,
        lineage: lineage_of(caller, address),
    };
    let request = serde_json::to_vec(&event).map_err(|_| Errno::EINVAL)?;
    channel::send(io::stdin(), &request, &[proxy_end.as_fd()])?;
    drop(proxy_end);

    // A signal that would kill a traced process only waits for the process to leave this call.
    let mut watched = [PollFd::new(our_end.as_fd(), PollFlags::POLLIN)];
    while poll(&mut watched, SIGNAL_POLL_INTERVAL_MS)? == 0 {
        if ThreadStatus::read(caller.thread).has_fatal_signal()
            && signals::interrupt(tracer, caller)
        {
            return Ok(SyscallResponse::Interrupted);
        }
    }

    let is_refused = channel::receive(&our_end)?.0.is_empty();
    if is_refused {
        return Err(Errno::ECONNREFUSED);
    }

    let connection = connect_over_loopback(socket).map_err(to_errno)?;
    channel::send(&our_end, b"connected", &[connection.accepted.as_fd()])?;
    if connection.is_in_progress {
        return Err(Errno::EINPROGRESS);
    }
    Ok(SyscallResponse::Success)
}

/// The start of the caller's command line. For SSH's port, those of its ancestors in the jail follow.
fn lineage_of(caller: CallingThread, address: SocketAddr) -> Vec<Vec<String>> {
    let mut lineage = vec![leading_words(caller, MAX_COMMAND_BYTES)];
    if address.port() == SSH_PORT {
        let in_jail = ancestors(caller.thread).take_while(|process| *process != Pid::this());
        for process in in_jail.take(MAX_ANCESTORS) {
            lineage.push(leading_words(
                CallingThread::new(process),
                MAX_ANCESTOR_COMMAND_BYTES,
            ));
        }
    }
    lineage
}

/// Words end at spaces too, since a program such as npm writes its title over its arguments.
fn leading_words(process: CallingThread, max_bytes: usize) -> Vec<String> {
    let command_line = process.command_line();
    let text = String::from_utf8_lossy(&command_line);
    let words = truncate(&text, max_bytes).split(|c: char| c == ' ' || c.is_control());
    words
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

struct LoopbackConnection {
    /// The other end from the caller's socket.
    accepted: Socket,
    /// Whether `connect` gave `EINPROGRESS`, which a caller with a non-blocking socket expects.
    is_in_progress: bool,
}

/// Gives the caller's socket a real connection, to a listener that exists only for this.
fn connect_over_loopback(socket: &Socket) -> io::Result<LoopbackConnection> {
    let connect_ip = loopback_for(socket)?;
    let listen_address = SocketAddr::new(connect_ip.to_canonical(), ANY_PORT);

    let listener = Socket::new(Domain::for_address(listen_address), Type::STREAM, None)?;
    listener.bind(&listen_address.into())?;
    listener.listen(LISTEN_BACKLOG)?;
    listener.set_read_timeout(Some(ACCEPT_TIMEOUT))?;

    let bound = listener.local_addr()?.as_socket();
    let port = bound.map_or(ANY_PORT, |address| address.port());
    let is_in_progress = match socket.connect(&SocketAddr::new(connect_ip, port).into()) {
        Ok(()) => false,
        Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => true,
        Err(error) => return Err(error),
    };

    loop {
        // Any local process could have connected first.
        let (accepted, peer) = listener.accept()?;
        if canonical(&peer) == canonical(&socket.local_addr()?) {
            return Ok(LoopbackConnection {
                accepted,
                is_in_progress,
            });
        }
    }
}

/// The loopback address that `socket` is to connect to. It is IPv4 wherever the socket allows.
fn loopback_for(socket: &Socket) -> io::Result<IpAddr> {
    if socket.domain()? != Domain::IPV6 {
        Ok(Ipv4Addr::LOCALHOST.into())
    } else if socket.only_v6()? {
        Ok(Ipv6Addr::LOCALHOST.into())
    } else {
        Ok(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into())
    }
}

/// The IP address and port alone, with an IPv4-mapped address turned into the IPv4 one.
fn canonical(address: &SockAddr) -> Option<SocketAddr> {
    let address = address.as_socket()?;
    Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
}
