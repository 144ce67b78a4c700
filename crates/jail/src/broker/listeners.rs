//! A jail's own TCP listeners.
//!
//! They take only loopback traffic and, unless `listen_ports` has their port, only the run's own
//! connections. The kernel keeps others out by its check of a minimum TTL (in IPv6, hop limit):
//! local programs send 64, and the broker connects with 255.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::Duration;

use nix::errno::Errno;
use ravenclaws_protocol::lock;
use ravenclaws_sys::channel::set_option;
use socket2::{Domain, Socket, Type};

use super::bound_socket::{BoundSocket, ProcessFd, bind_to_loopback, local_ip_address};
use super::policy::JailPolicy;
use super::to_errno;
use crate::helper::send_event;
use crate::peers::{ANSWER_TIMEOUT_MS, PeerAnswer};
use crate::spec::{HelperEvent, JailRules, Violation};

const MAX_LISTENERS: usize = 4096;
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const MAX_REPORTED_PORTS: usize = 16;
/// The TTL that marks a connection as the run's own.
const JAIL_TTL: i32 = 255;
const NO_MINIMUM_TTL: i32 = 0;

/// The TCP sockets on which this jail has listened, with the newest first.
#[derive(Default)]
pub struct TcpListeners {
    records: Mutex<Vec<BoundSocket>>,
}

impl TcpListeners {
    /// Handles `listen`. `socket` is the broker's copy of `holder`.
    pub fn listen(
        &self,
        policy: &JailPolicy,
        socket: &Socket,
        backlog: i32,
        holder: ProcessFd,
    ) -> nix::Result<()> {
        let requested = match local_ip_address(socket)? {
            Some(address) if !socket.is_listener().unwrap_or(false) => address,
            // This is no TCP socket, or it listens already and only its backlog changes.
            _ => return socket.listen(backlog).map_err(to_errno),
        };

        bind_to_loopback(socket)?;
        let port = requested.port();
        let is_private = is_private_port(&policy.rules, port);
        if is_private {
            set_minimum_ttl(socket, JAIL_TTL)?;
        }

        let mut records = lock(&self.records);
        // Sharing a port with one of the user's services would make that service look like the
        // jail's own. So `SO_REUSEPORT` counts only if the jail listens on this address already.
        if socket.reuse_port().map_err(to_errno)? && !is_listening_on(&mut records, requested) {
            socket.set_reuse_port(false).map_err(to_errno)?;
            socket.listen(backlog).map_err(to_errno)?;
            socket.set_reuse_port(true).map_err(to_errno)?;
        } else {
            socket.listen(backlog).map_err(to_errno)?;
        }
        records.insert(0, BoundSocket::new(socket, holder)?);
        records.truncate(MAX_LISTENERS);
        drop(records);

        if let Some(address) = local_ip_address(socket)? {
            send_event(&HelperEvent::Listening(address.port()));
        }
        if policy.is_long_running() {
            report_if_awaited(policy, port);
        }
        Ok(())
    }

    /// The jail's listener that would accept a connection to `destination`, if any.
    pub fn find(&self, rules: &JailRules, destination: SocketAddr) -> Option<HeldListener> {
        let socket = lock(&self.records)
            .iter_mut()
            .filter(|record| record.accepts(destination))
            .find_map(BoundSocket::copy_socket)?;
        let is_private = is_private_port(rules, destination.port());
        Some(HeldListener { socket, is_private })
    }

    /// Call this when the jail turns out to be long-running.
    pub fn report_private_ports(&self, policy: &JailPolicy) {
        let records = lock(&self.records).clone();
        for mut record in records.into_iter().take(MAX_REPORTED_PORTS) {
            if record.copy_socket().is_some() {
                report_if_awaited(policy, record.address.port());
            }
        }
    }
}

/// Only a server that keeps running, on a port that it chose, is waiting for others.
fn report_if_awaited(policy: &JailPolicy, port: u16) {
    let is_chosen_port = (1..FIRST_EPHEMERAL_PORT).contains(&port);
    if is_chosen_port && is_private_port(&policy.rules, port) {
        policy.report(Violation::Listener { port });
    }
}

/// A copy of one of the run's listeners. While it is held, nothing else can take the port.
pub struct HeldListener {
    pub socket: Socket,
    pub is_private: bool,
}

impl HeldListener {
    pub fn from_answer(answer: PeerAnswer) -> Option<Self> {
        Some(Self {
            socket: answer.file?.into(),
            is_private: answer.is_private,
        })
    }
}

/// Connects the gateway itself to the listener at `address`, which a jail sends on `answer_socket`.
/// Returns `None` if no jail has one, or it takes no connection. This blocks.
pub fn connect_to_peer(answer_socket: &OwnedFd, address: SocketAddr) -> Option<TcpStream> {
    let listener = HeldListener::from_answer(PeerAnswer::receive(answer_socket)?)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).ok()?;
    let timeout = Duration::from_millis(ANSWER_TIMEOUT_MS.into());
    socket.set_write_timeout(Some(timeout)).ok()?;
    connect(&socket, listener, address).ok()?;
    Some(socket.into())
}

/// Connects `socket` to `listener`, which takes connections to `address`.
pub fn connect(socket: &Socket, listener: HeldListener, address: SocketAddr) -> nix::Result<()> {
    let HeldListener {
        socket: listener,
        is_private,
    } = listener;
    let was_blocking = !socket.nonblocking().unwrap_or(true);
    set_ttl(socket, JAIL_TTL)?;
    socket.set_nonblocking(true).map_err(to_errno)?;

    // An accepted socket inherits the listener's minimum TTL, and would then miss the resets that
    // the kernel sends for a closed peer. So the minimum is lifted just for the handshake.
    if is_private {
        set_minimum_ttl(&listener, NO_MINIMUM_TTL)?;
    }
    let started = socket.connect(&address.into()).map_err(to_errno);
    if is_private {
        set_minimum_ttl(&listener, JAIL_TTL)?;
    }

    socket.set_nonblocking(!was_blocking).map_err(to_errno)?;
    drop(listener);

    if was_blocking && started == Err(Errno::EINPROGRESS) {
        // A second `connect` waits for the first to finish.
        return socket.connect(&address.into()).map_err(to_errno);
    }
    started
}

/// Whether a listener on `port` takes only the run's own connections.
fn is_private_port(rules: &JailRules, port: u16) -> bool {
    !rules.listen_ports.contains(&port)
}

fn is_listening_on(records: &mut [BoundSocket], address: SocketAddr) -> bool {
    records
        .iter_mut()
        .any(|record| record.address == address && record.copy_socket().is_some())
}

fn set_ttl(socket: &Socket, ttl: i32) -> nix::Result<()> {
    set_ip_option(socket, libc::IP_TTL, libc::IPV6_UNICAST_HOPS, ttl)
}

fn set_minimum_ttl(socket: &Socket, ttl: i32) -> nix::Result<()> {
    set_ip_option(socket, libc::IP_MINTTL, libc::IPV6_MINHOPCOUNT, ttl)
}

/// An IPv6 socket gets both options, since it can carry IPv4 too.
fn set_ip_option(
    socket: &Socket,
    ipv4_option: i32,
    ipv6_option: i32,
    value: i32,
) -> nix::Result<()> {
    set_option(socket, libc::IPPROTO_IP, ipv4_option, value)?;
    if socket.domain().map_err(to_errno)? == Domain::IPV6 {
        set_option(socket, libc::IPPROTO_IPV6, ipv6_option, value)?;
    }
    Ok(())
}
