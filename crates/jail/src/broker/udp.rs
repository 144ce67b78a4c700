//! UDP, which goes only to the run's own sockets on loopback.
//!
//! The broker sends each datagram that names an address, while it holds a copy of the receiving
//! socket. A connected socket can send with no word to the broker. So there the broker keeps that
//! copy, and disconnects the sender before it gives the copy up. No socket can share its port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::fstat;
use ravenclaws_protocol::lock;
use ravenclaws_sys::channel::{disconnect, set_option};
use ravenclaws_sys::process::copy_descriptor;
use ravenclaws_sys::seccomp::SeccompNotification;
use socket2::{Domain, Socket, Type};

use super::bound_socket::{BoundSocket, ProcessFd, bind_to_loopback, is_udp, local_ip_address};
use super::caller::CallingThread;
use super::response::SyscallResponse;
use super::{Broker, to_errno};
use crate::peers::{PeerRequest, Peers};
use crate::spec::Violation;

const MAX_SOCKETS: usize = 4096;
const MAX_CONNECTIONS: usize = 256;
/// How soon a connection ends once one of its sockets has been closed.
const TICK: Duration = Duration::from_millis(100);
const UDP_CORK: i32 = 1;

/// With these, a socket could share a port with one of the user's services, and pass for it.
pub const SHARING_OPTIONS: [i32; 2] = [libc::SO_REUSEADDR, libc::SO_REUSEPORT];
/// Levels and options that are refused. Joining a group is announced on the network, a source route
/// leads elsewhere, and a corked datagram leaves after it was checked.
pub const REFUSED_OPTIONS: [(i32, i32); 10] = [
    (libc::IPPROTO_IP, libc::IP_ADD_MEMBERSHIP),
    (libc::IPPROTO_IP, libc::IP_ADD_SOURCE_MEMBERSHIP),
    (libc::IPPROTO_IP, libc::MCAST_JOIN_GROUP),
    (libc::IPPROTO_IP, libc::MCAST_JOIN_SOURCE_GROUP),
    (libc::IPPROTO_IP, libc::IP_OPTIONS),
    (libc::IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP),
    (libc::IPPROTO_IPV6, libc::IPV6_JOIN_ANYCAST),
    (libc::IPPROTO_IPV6, libc::MCAST_JOIN_GROUP),
    (libc::IPPROTO_IPV6, libc::MCAST_JOIN_SOURCE_GROUP),
    (libc::IPPROTO_UDP, UDP_CORK),
];

#[derive(Default)]
pub struct UdpSockets {
    /// The newest is first.
    bound: Mutex<Vec<BoundSocket>>,
    connections: Mutex<Vec<UdpConnection>>,
    /// Set once the thread that ends connections runs.
    ticker: OnceLock<()>,
}

struct UdpConnection {
    sender: Socket,
    sender_record: BoundSocket,
    destination: SocketAddr,
    receiver: Socket,
}

impl Drop for UdpConnection {
    fn drop(&mut self) {
        let _ = disconnect_on_loopback(&self.sender);
    }
}

impl UdpConnection {
    /// Whether the run's programs still have both sockets open.
    fn is_in_use(&mut self, sockets: &UdpSockets, peers: Peers) -> bool {
        let inode_of = |socket: &Socket| fstat(socket).map(|stat| stat.st_ino);
        self.sender_record.copy_socket().is_some()
            && sockets
                .find(peers, self.destination)
                .is_some_and(|current| inode_of(&current) == inode_of(&self.receiver))
    }
}

impl UdpSockets {
    pub fn bind(
        &self,
        peers: Peers,
        socket: &Socket,
        holder: ProcessFd,
        address: SocketAddr,
    ) -> nix::Result<()> {
        let bind = || socket.bind(&address.into()).map_err(to_errno);
        match bind() {
            Err(Errno::EADDRINUSE) => {
                // A broker's copy of a socket that was just closed may be what holds the port.
                self.release_closed(peers);
                peers.ask(PeerRequest::ReleaseUdpSockets);
                bind()?;
            }
            result => result?,
        }
        self.remember(socket, holder)?;
        Ok(())
    }

    /// Ends the connection of `socket`, if it has one.
    pub fn disconnect(&self, socket: &Socket) -> nix::Result<()> {
        let inode = fstat(socket)?.st_ino;
        lock(&self.connections).retain(|connection| connection.sender_record.inode != inode);
        Ok(())
    }

    /// A copy of this jail's socket that would get a datagram for `destination`, if any.
    pub fn find_own(&self, destination: SocketAddr) -> Option<Socket> {
        let mut bound = lock(&self.bound);
        while let Some(index) = bound.iter().position(|it| it.accepts(destination)) {
            if let Some(socket) = bound[index].copy_socket() {
                return Some(socket);
            }
            bound.remove(index);
        }
        None
    }

    fn find(&self, peers: Peers, destination: SocketAddr) -> Option<Socket> {
        if !destination.ip().to_canonical().is_loopback() {
            return None;
        }
        if let Some(socket) = self.find_own(destination) {
            return Some(socket);
        }
        let answer = peers.ask(PeerRequest::UdpSocket(destination))?;
        answer.file.map(Socket::from)
    }

    /// Ends the connections of which a program has closed either socket.
    pub fn release_closed(&self, peers: Peers) {
        lock(&self.connections).retain_mut(|connection| connection.is_in_use(self, peers));
    }

    /// Call this once every process of the jail has ended. Another jail may have been passed a socket.
    pub fn finish(&self) {
        lock(&self.connections).clear();
    }

    /// Notes where `socket` is bound, so that replies find it. One that has no port is given one.
    fn remember(&self, socket: &Socket, holder: ProcessFd) -> nix::Result<BoundSocket> {
        let address = local_ip_address(socket)?.ok_or(Errno::EINVAL)?;
        if address.port() == 0 {
            let any = match address {
                SocketAddr::V4(_) => IpAddr::V4(Ipv4Addr::UNSPECIFIED),
                SocketAddr::V6(_) => IpAddr::V6(Ipv6Addr::UNSPECIFIED),
            };
            socket
                .bind(&SocketAddr::new(any, 0).into())
                .map_err(to_errno)?;
        }

        let record = BoundSocket::new(socket, holder)?;
        let mut bound = lock(&self.bound);
        bound.retain(|other| other.inode != record.inode);
        bound.insert(0, record.clone());
        bound.truncate(MAX_SOCKETS);
        Ok(record)
    }
}

impl Broker {
    /// Returns a copy of the socket at `destination`, which must be held until the datagram is sent.
    pub(super) fn admit_datagram(
        &self,
        socket: &Socket,
        holder: ProcessFd,
        destination: SocketAddr,
    ) -> nix::Result<Socket> {
        let Some(receiver) = self.udp_sockets.find(self.peers, destination) else {
            let to = destination.to_string();
            self.policy.report(Violation::Datagram { to });
            return Err(Errno::EACCES);
        };
        self.udp_sockets.remember(socket, holder)?;
        Ok(receiver)
    }

    pub(super) fn connect_udp(
        &self,
        socket: Socket,
        holder: ProcessFd,
        destination: SocketAddr,
    ) -> nix::Result<()> {
        let sockets = &self.udp_sockets;
        let Some(receiver) = sockets.find(self.peers, destination) else {
            let to = destination.to_string();
            self.policy.report(Violation::DatagramRoute { to });
            return Err(Errno::EACCES);
        };

        sockets.disconnect(&socket)?;
        if lock(&sockets.connections).len() >= MAX_CONNECTIONS {
            sockets.release_closed(self.peers);
        }
        let mut connections = lock(&sockets.connections);
        if connections.len() >= MAX_CONNECTIONS {
            return Err(Errno::ENOBUFS);
        }

        let mut connection = UdpConnection {
            sender_record: BoundSocket::new(&socket, holder)?,
            sender: socket,
            destination,
            receiver,
        };
        let sender = &connection.sender;
        sender.connect(&destination.into()).map_err(to_errno)?;
        connection.sender_record = sockets.remember(sender, holder)?;
        connections.push(connection);
        Ok(())
    }

    /// Starts the thread that ends connections, once there is one.
    pub(super) fn watch_udp_if_needed(self: &Arc<Self>) {
        let sockets = &self.udp_sockets;
        if sockets.ticker.get().is_some() || lock(&sockets.connections).is_empty() {
            return;
        }
        let broker = Arc::clone(self);
        let spawned = thread::Builder::new().spawn(move || {
            loop {
                thread::sleep(TICK);
                broker.udp_sockets.release_closed(broker.peers);
            }
        });
        if spawned.is_ok() {
            let _ = sockets.ticker.set(());
        }
    }
}

/// Handles `socket`. The program never has the socket before it is kept to loopback.
pub fn create(domain: i32, kind: i32) -> nix::Result<SyscallResponse> {
    let socket = Socket::new(Domain::from(domain), Type::DGRAM, None).map_err(to_errno)?;
    bind_to_loopback(&socket)?;
    let is_nonblocking = kind & libc::SOCK_NONBLOCK != 0;
    socket.set_nonblocking(is_nonblocking).map_err(to_errno)?;

    // `SOCK_CLOEXEC` has the value of `O_CLOEXEC`.
    let flags = OFlag::from_bits_truncate(kind);
    Ok(SyscallResponse::shared_file(socket.into(), flags))
}

/// Handles `setsockopt`, for the numbers of [`SHARING_OPTIONS`] and [`REFUSED_OPTIONS`].
pub fn set_socket_option(
    caller: CallingThread,
    call: &SeccompNotification,
) -> nix::Result<SyscallResponse> {
    let [fd, level, option, value, length, _] = call.args;
    let level = level as i32;
    let option = option as i32;
    if REFUSED_OPTIONS.contains(&(level, option)) {
        return Err(Errno::EPERM);
    }
    if level != libc::SOL_SOCKET || !SHARING_OPTIONS.contains(&option) {
        return Ok(SyscallResponse::Continue);
    }

    let socket = Socket::from(copy_descriptor(caller.process()?, fd as i32)?);
    if (length as i32) < size_of::<i32>() as i32 {
        return Err(Errno::EINVAL);
    }
    let is_on = caller.read_memory(value, size_of::<i32>())? != [0; size_of::<i32>()];
    // Servers set these by habit, and would fail on an error. A second `bind` to the port does fail.
    if !is_udp(&socket) {
        set_option(&socket, level, option, is_on.into())?;
    }
    Ok(SyscallResponse::Success)
}

/// The kernel forgets a socket's device when it disconnects the socket.
fn disconnect_on_loopback(socket: &Socket) -> nix::Result<()> {
    disconnect(socket)?;
    bind_to_loopback(socket)
}
