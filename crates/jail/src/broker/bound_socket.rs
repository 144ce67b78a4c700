//! Recognises a socket that one of the jail's programs has bound, and gets a copy of it.
//!
//! While the broker holds such a copy, no other program can take the socket's port.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::RawFd;

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use ravenclaws_sys::process::copy_descriptor;
use socket2::{Protocol, Socket, Type};

use super::to_errno;
use crate::tree::descendants;

const LOOPBACK_DEVICE: &[u8] = b"lo";

/// A descriptor in one of the jail's processes.
#[derive(Clone, Copy)]
pub struct ProcessFd {
    pub process: Pid,
    pub fd: RawFd,
}

/// A TCP listener or a UDP socket. The record has no copy of the socket, because that would hold the
/// port open after the program has closed it.
#[derive(Clone)]
pub struct BoundSocket {
    pub address: SocketAddr,
    pub inode: u64,
    accepts_ipv4: bool,
    /// Where the socket was last seen.
    holder: ProcessFd,
}

impl BoundSocket {
    /// `socket` is the broker's copy of `holder`.
    pub fn new(socket: &Socket, holder: ProcessFd) -> nix::Result<Self> {
        let address = local_ip_address(socket)?.ok_or(Errno::EINVAL)?;
        let accepts_ipv4 = address.is_ipv4() || !socket.only_v6().map_err(to_errno)?;
        Ok(Self {
            address,
            accepts_ipv4,
            inode: fstat(socket)?.st_ino,
            holder,
        })
    }

    pub fn accepts(&self, destination: SocketAddr) -> bool {
        let bound_ip = self.address.ip().to_canonical();
        let wanted_ip = destination.ip().to_canonical();

        // With `IP_FREEBIND`, a program can bind another machine's address.
        if !wanted_ip.is_loopback() || self.address.port() != destination.port() {
            return false;
        }

        let accepts_family = if wanted_ip.is_ipv4() {
            self.accepts_ipv4
        } else {
            bound_ip.is_ipv6()
        };
        bound_ip == wanted_ip || (bound_ip.is_unspecified() && accepts_family)
    }

    /// A copy of the socket, if some process of the jail still has it open.
    pub fn copy_socket(&mut self) -> Option<Socket> {
        if let Some(socket) = self.copy_from(self.holder) {
            return Some(socket);
        }
        descendants()
            .into_iter()
            .find_map(|process| self.search_process(process))
    }

    /// Looks for the socket among the descriptors of `process`, and notes where it was found.
    fn search_process(&mut self, process: Pid) -> Option<Socket> {
        let entries = fs::read_dir(format!("/proc/{process}/fd")).ok()?;
        let socket_link = format!("socket:[{}]", self.inode);

        for entry in entries.flatten() {
            if let Ok(link) = fs::read_link(entry.path())
                && link.as_os_str() == socket_link.as_str()
                && let Ok(fd) = entry.file_name().to_string_lossy().parse()
                && let Some(socket) = self.copy_from(ProcessFd { process, fd })
            {
                self.holder = ProcessFd { process, fd };
                return Some(socket);
            }
        }
        None
    }

    /// A copy of `holder`, if that is this socket and it still takes traffic there.
    fn copy_from(&self, holder: ProcessFd) -> Option<Socket> {
        let socket = Socket::from(copy_descriptor(holder.process, holder.fd).ok()?);
        let is_this_socket = fstat(&socket).ok()?.st_ino == self.inode
            && socket.local_addr().ok()?.as_socket() == Some(self.address)
            && (socket.is_listener().ok()? || is_udp(&socket));
        is_this_socket.then_some(socket)
    }
}

pub fn is_udp(socket: &Socket) -> bool {
    socket.r#type().is_ok_and(|kind| kind == Type::DGRAM)
        && socket.protocol().is_ok_and(|it| it == Some(Protocol::UDP))
}

/// Keeps `socket` to loopback traffic. Only a capability or a disconnection can undo that.
pub fn bind_to_loopback(socket: &Socket) -> nix::Result<()> {
    if socket.device().map_err(to_errno)?.as_deref() == Some(LOOPBACK_DEVICE) {
        return Ok(());
    }
    socket.bind_device(Some(LOOPBACK_DEVICE)).map_err(to_errno)
}

/// `None` if `socket` is neither IPv4 nor IPv6.
pub fn local_ip_address(socket: &Socket) -> nix::Result<Option<SocketAddr>> {
    Ok(socket.local_addr().map_err(to_errno)?.as_socket())
}

/// The kernel takes the unspecified address, as a destination, to mean this machine.
pub fn specified(mut destination: SocketAddr) -> SocketAddr {
    if destination.ip().is_unspecified() {
        destination.set_ip(match destination {
            SocketAddr::V4(_) => IpAddr::V4(Ipv4Addr::LOCALHOST),
            SocketAddr::V6(_) => IpAddr::V6(Ipv6Addr::LOCALHOST),
        });
    }
    destination
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_address_passes_for_the_jails_own() {
        for (address, is_own) in [
            ("127.0.0.2:80", true),
            ("[::1]:80", true),
            ("192.0.2.1:80", false),
            ("[2001:db8::1]:80", false),
        ] {
            let address = address.parse().unwrap();
            let record = BoundSocket {
                address,
                accepts_ipv4: true,
                inode: 0,
                holder: ProcessFd {
                    process: Pid::this(),
                    fd: 0,
                },
            };
            assert_eq!(record.accepts(address), is_own);
        }
    }
}
