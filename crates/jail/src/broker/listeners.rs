//! A jail's own TCP listeners.
//!
//! They take only loopback traffic and, unless `listen_ports` has their port, only the run's own
//! connections. The kernel keeps others out by its check of a minimum TTL (in IPv6, hop limit):
//! local programs send 64, and the broker connects with 255.

use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use ravenclaws_protocol::lock;
use ravenclaws_sys::channel::set_option;
use socket2::{Domain, Socket, Type};

use super::bound_socket::{BoundSocket, ProcessFd, bind_to_loopback, local_ip_address};
use super::policy::JailPolicy;
use super::{Broker, to_errno};
use crate::helper::send_event;
use crate::peers::{ANSWER_TIMEOUT_MS, PeerAnswer, PeerRequest};
use crate::spec::{HelperEvent, JailRules, Violation};

const MAX_LISTENERS: usize = 4096;
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const MAX_WAITING_HANDSHAKES: usize = 256;
const HANDSHAKE_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_REPORTED_PORTS: usize = 16;
/// The TTL that marks a connection as the run's own.
const JAIL_TTL: i32 = 255;
const NO_MINIMUM_TTL: i32 = 0;

/// The TCP sockets on which this jail has listened, with the newest first.
#[derive(Default)]
pub struct TcpListeners {
    records: Mutex<Vec<BoundSocket>>,
    /// How many connections that do not block wait for a listener that is full.
    waiting_handshakes: AtomicUsize,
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
    fn from_answer(answer: PeerAnswer) -> Option<Self> {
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
    let started = start_connection(&socket, &listener, address);
    if started.is_err() && !wait_for_handshake(&socket, timeout) {
        return None;
    }
    socket.peer_addr().ok()?;
    Some(socket.into())
}

impl Broker {
    /// The listener of this jail, or of another of its run, that takes connections to `address`.
    pub(super) fn find_listener(&self, address: SocketAddr) -> Option<HeldListener> {
        if !address.ip().to_canonical().is_loopback() {
            return None;
        }
        if let Some(listener) = self.tcp_listeners.find(&self.policy.rules, address) {
            return Some(listener);
        }
        HeldListener::from_answer(self.peers.ask(PeerRequest::Listener(address))?)
    }

    /// Connects `socket` to `listener`, which takes connections to `address`. This may block.
    pub(super) fn connect_to_listener(
        self: &Arc<Self>,
        socket: Socket,
        listener: HeldListener,
        address: SocketAddr,
    ) -> nix::Result<()> {
        let started = start_connection(&socket, &listener, address);
        if started != Err(Errno::EINPROGRESS) {
            return started;
        }
        if !socket.nonblocking().unwrap_or(true) {
            self.follow_handshake(&socket, listener, address);
            // A second `connect` gives the outcome of the first.
            return socket.connect(&address.into()).map_err(to_errno);
        }
        if wait_for_handshake(&socket, Duration::ZERO) {
            return started;
        }

        let waiting = &self.tcp_listeners.waiting_handshakes;
        let broker = Arc::clone(self);
        let handshake = Handshake(socket);
        let follow = move || {
            broker.follow_handshake(&handshake.0, listener, address);
            let waiting = &broker.tcp_listeners.waiting_handshakes;
            waiting.fetch_sub(1, Ordering::Relaxed);
            drop(handshake);
        };
        let has_room = waiting.fetch_add(1, Ordering::Relaxed) < MAX_WAITING_HANDSHAKES;
        if has_room && thread::Builder::new().spawn(follow).is_ok() {
            return started;
        }
        waiting.fetch_sub(1, Ordering::Relaxed);
        Err(Errno::EAGAIN)
    }

    /// A listener that is full does not answer, and the kernel tries again later, with whatever has
    /// the port by then. So this holds the port until the handshake is over, and breaks that off if
    /// the listener's program closes it.
    fn follow_handshake(&self, socket: &Socket, listener: HeldListener, address: SocketAddr) {
        let inode_of = |listener: &HeldListener| fstat(&listener.socket).map(|stat| stat.st_ino);
        while !wait_for_handshake(socket, HANDSHAKE_POLL_INTERVAL) {
            let current = self.find_listener(address);
            if current.is_none_or(|current| inode_of(&current) != inode_of(&listener)) {
                let _ = socket.shutdown(Shutdown::Both);
                return;
            }
        }
    }
}

/// A socket whose handshake is broken off if it is still waiting when this is dropped.
struct Handshake(Socket);

impl Drop for Handshake {
    fn drop(&mut self) {
        if is_connecting(&self.0) {
            let _ = self.0.shutdown(Shutdown::Both);
        }
    }
}

/// A socket that is connected may be unwritable too, if its program has filled it already.
fn is_connecting(socket: &Socket) -> bool {
    let mut watched = [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)];
    poll(&mut watched, PollTimeout::ZERO) == Ok(0) && socket.peer_addr().is_err()
}

/// Returns whether the handshake has succeeded or failed within `timeout`.
fn wait_for_handshake(socket: &Socket, timeout: Duration) -> bool {
    let mut watched = [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)];
    let _ = poll(
        &mut watched,
        PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX),
    );
    !is_connecting(socket)
}

/// Begins the handshake with `listener`, and never waits for it.
fn start_connection(
    socket: &Socket,
    listener: &HeldListener,
    address: SocketAddr,
) -> nix::Result<()> {
    let was_blocking = !socket.nonblocking().unwrap_or(true);
    set_ttl(socket, JAIL_TTL)?;
    socket.set_nonblocking(true).map_err(to_errno)?;

    // An accepted socket inherits the listener's minimum TTL, and would then miss the resets that
    // the kernel sends for a closed peer. So the minimum is lifted just for the handshake.
    if listener.is_private {
        set_minimum_ttl(&listener.socket, NO_MINIMUM_TTL)?;
    }
    let started = socket.connect(&address.into()).map_err(to_errno);
    if listener.is_private {
        set_minimum_ttl(&listener.socket, JAIL_TTL)?;
    }

    socket.set_nonblocking(!was_blocking).map_err(to_errno)?;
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
