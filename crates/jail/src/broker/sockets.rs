//! Handles `socket`, `bind`, `listen` and `connect`.
//!
//! The broker copies the caller's descriptor and the address, and makes the call itself. A
//! connection goes to a listener of the same run, to a granted Unix socket, or else to our proxy.
//! A command also has [UDP](super::udp). No other kind of socket can be made: no raw packets, no MPTCP.

use std::mem::offset_of;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use libc::{c_long, sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage, sockaddr_un};
use nix::errno::Errno;
use nix::sys::socket::{NetlinkAddr, bind};
use ravenclaws_sys::process::copy_descriptor;
use ravenclaws_sys::seccomp::SeccompNotification;
use socket2::Socket;

use super::bound_socket::{ProcessFd, is_udp, specified};
use super::caller::CallingThread;
use super::response::SyscallResponse;
use super::{Broker, proxy, to_errno, udp};

pub const SOCKET_CALLS: &[c_long] = &[
    libc::SYS_socket,
    libc::SYS_connect,
    libc::SYS_bind,
    libc::SYS_listen,
];

/// The bits of `socket`'s second argument that hold the type. The others are flags.
const SOCK_TYPE_MASK: i32 = 0xf;

/// An address that the caller passed to `bind` or `connect`.
pub enum SocketAddress {
    Inet(SocketAddr),
    /// A path, or an abstract name with its leading NUL, or nothing.
    Unix(Vec<u8>),
    Netlink,
    /// Connecting to this ends a connection.
    Unspecified,
}

impl SocketAddress {
    pub fn read(caller: CallingThread, address: u64, length: i32) -> nix::Result<Self> {
        let length = usize::try_from(length).map_err(|_| Errno::EINVAL)?;
        if length > size_of::<sockaddr_storage>() {
            return Err(Errno::EINVAL);
        }
        Self::parse(&caller.read_memory(address, length)?)
    }

    fn parse(bytes: &[u8]) -> nix::Result<Self> {
        let family = u16::from_ne_bytes(field(bytes, offset_of!(sockaddr, sa_family))?);
        match i32::from(family) {
            libc::AF_INET => {
                let ip: [u8; 4] = field(bytes, offset_of!(sockaddr_in, sin_addr))?;
                let port = field(bytes, offset_of!(sockaddr_in, sin_port))?;
                Ok(Self::inet(ip.into(), port))
            }
            libc::AF_INET6 => {
                let ip: [u8; 16] = field(bytes, offset_of!(sockaddr_in6, sin6_addr))?;
                let port = field(bytes, offset_of!(sockaddr_in6, sin6_port))?;
                Ok(Self::inet(ip.into(), port))
            }
            libc::AF_UNIX => Ok(Self::unix(&bytes[offset_of!(sockaddr_un, sun_path)..])),
            libc::AF_NETLINK => Ok(Self::Netlink),
            libc::AF_UNSPEC => Ok(Self::Unspecified),
            _ => Err(Errno::EAFNOSUPPORT),
        }
    }

    fn inet(ip: IpAddr, port: [u8; 2]) -> Self {
        Self::Inet(SocketAddr::new(ip, u16::from_be_bytes(port)))
    }

    fn unix(sun_path: &[u8]) -> Self {
        // A path ends at its first NUL. An abstract name starts with one, and may hold more.
        match memchr::memchr(0, sun_path) {
            None | Some(0) => Self::Unix(sun_path.to_vec()),
            Some(end) => Self::Unix(sun_path[..end].to_vec()),
        }
    }
}

/// The `N` bytes at `offset` in a structure. Fails with `EINVAL` if it is too short.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> nix::Result<[u8; N]> {
    let rest = bytes.get(offset..).ok_or(Errno::EINVAL)?;
    rest.first_chunk().copied().ok_or(Errno::EINVAL)
}

impl Broker {
    /// Handles any of the [`SOCKET_CALLS`].
    pub(super) fn handle_socket_call(
        &self,
        caller: CallingThread,
        call: &SeccompNotification,
    ) -> nix::Result<SyscallResponse> {
        if call.number == libc::SYS_socket {
            let [domain, kind, protocol, ..] = call.args;
            let [domain, kind, protocol] = [domain, kind, protocol].map(|argument| argument as i32);
            if self.peers.is_in_run && is_udp_socket(domain, kind & SOCK_TYPE_MASK, protocol) {
                return udp::create(domain, kind);
            }
            if !is_allowed_socket(domain, kind & SOCK_TYPE_MASK, protocol) {
                return Err(Errno::EACCES);
            }
            return Ok(SyscallResponse::Continue);
        }

        let holder = ProcessFd {
            process: caller.process()?,
            fd: call.args[0] as i32,
        };
        let socket = Socket::from(copy_descriptor(holder.process, holder.fd)?);

        if call.number == libc::SYS_listen {
            let [_fd, backlog, ..] = call.args;
            self.tcp_listeners
                .listen(&self.policy, &socket, backlog as i32, holder)?;
            return Ok(SyscallResponse::Success);
        }

        let [_fd, address, length, ..] = call.args;
        let address = SocketAddress::read(caller, address, length as i32)?;
        if is_udp(&socket) {
            let sockets = &self.udp_sockets;
            match (call.number, address) {
                (libc::SYS_bind, SocketAddress::Inet(address)) => {
                    sockets.bind(self.peers, &socket, holder, address)?
                }
                (libc::SYS_connect, SocketAddress::Inet(address)) => {
                    self.connect_udp(socket, holder, specified(address))?
                }
                (libc::SYS_connect, SocketAddress::Unspecified) => sockets.disconnect(&socket)?,
                _ => return Err(Errno::EAFNOSUPPORT),
            }
            return Ok(SyscallResponse::Success);
        }
        if call.number == libc::SYS_bind {
            self.bind(caller, &socket, address)?;
            return Ok(SyscallResponse::Success);
        }
        self.connect(caller, socket, address)
    }

    fn bind(
        &self,
        caller: CallingThread,
        socket: &Socket,
        address: SocketAddress,
    ) -> nix::Result<()> {
        match address {
            // Binding is harmless in itself. `listen` and `connect` are what is checked.
            SocketAddress::Inet(address) => socket.bind(&address.into()).map_err(to_errno),
            // The kernel chooses the port id, and the socket joins no multicast group.
            SocketAddress::Netlink => bind(socket.as_raw_fd(), &NetlinkAddr::new(0, 0)),
            SocketAddress::Unix(name) => self.unix_sockets.bind(self, caller, socket, &name),
            SocketAddress::Unspecified => Err(Errno::EAFNOSUPPORT),
        }
    }

    fn connect(
        &self,
        caller: CallingThread,
        socket: Socket,
        address: SocketAddress,
    ) -> nix::Result<SyscallResponse> {
        match address {
            SocketAddress::Inet(address) => Ok(SyscallResponse::blocking(move |broker, _| {
                broker.connect_tcp(caller, socket, address)
            })),
            SocketAddress::Unix(name) => self.unix_sockets.connect(self, caller, socket, &name),
            SocketAddress::Netlink => Err(Errno::EACCES),
            SocketAddress::Unspecified => Err(Errno::EAFNOSUPPORT),
        }
    }

    fn connect_tcp(
        self: &Arc<Self>,
        caller: CallingThread,
        socket: Socket,
        address: SocketAddr,
    ) -> nix::Result<SyscallResponse> {
        if socket.peer_addr().is_ok() {
            return Err(Errno::EISCONN);
        }

        let address = specified(address);
        if let Some(listener) = self.find_listener(address) {
            self.connect_to_listener(socket, listener, address)?;
            return Ok(SyscallResponse::Success);
        }
        proxy::connect(&self.tracer, caller, &socket, address)
    }
}

fn is_udp_socket(domain: i32, kind: i32, protocol: i32) -> bool {
    matches!(domain, libc::AF_INET | libc::AF_INET6)
        && kind == libc::SOCK_DGRAM
        && matches!(protocol, 0 | libc::IPPROTO_UDP)
}

fn is_allowed_socket(domain: i32, kind: i32, protocol: i32) -> bool {
    match domain {
        libc::AF_INET | libc::AF_INET6 => {
            kind == libc::SOCK_STREAM && matches!(protocol, 0 | libc::IPPROTO_TCP)
        }
        libc::AF_UNIX => matches!(kind, libc::SOCK_STREAM | libc::SOCK_SEQPACKET),
        // This lists the machine's interfaces. Changing them needs a capability.
        libc::AF_NETLINK => protocol == libc::NETLINK_ROUTE,
        _ => false,
    }
}
