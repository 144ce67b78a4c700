//! A jail's own TCP listeners.
//!
//! They take only loopback traffic and, unless `listen_ports` has their port, only the jail's own
//! connections. The kernel keeps others out by its check of a minimum TTL (in IPv6, hop limit):
//! local programs send 64, and the broker connects with 255.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use ravenclaws_protocol::lock;
use ravenclaws_sys::channel::set_option;
use ravenclaws_sys::process::copy_descriptor;
use socket2::{Domain, Socket};

use super::policy::JailPolicy;
use super::to_errno;
use crate::spec::{JailRules, Violation};
use crate::tree::descendants;

const MAX_LISTENERS: usize = 4096;
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const LOOPBACK_DEVICE: &[u8] = b"lo";
/// The TTL that marks a connection as the jail's own.
const JAIL_TTL: i32 = 255;
const NO_MINIMUM_TTL: i32 = 0;

/// A descriptor in one of the jail's processes.
#[derive(Clone, Copy)]
pub struct ProcessFd {
    pub process: Pid,
    pub fd: RawFd,
}

/// The TCP sockets on which this jail has listened, with the newest first.
#[derive(Default)]
pub struct TcpListeners {
    records: Mutex<Vec<ListenerRecord>>,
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

        // Once a socket is bound to a device, only a capability can undo that.
        if socket.device().map_err(to_errno)?.as_deref() != Some(LOOPBACK_DEVICE) {
            socket
                .bind_device(Some(LOOPBACK_DEVICE))
                .map_err(to_errno)?;
        }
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
        records.insert(0, ListenerRecord::new(socket, holder)?);
        records.truncate(MAX_LISTENERS);

        // Only a server that keeps running, on a port that it chose, is waiting for others.
        let is_chosen_port = (1..FIRST_EPHEMERAL_PORT).contains(&port);
        if policy.rules.is_long_running && is_chosen_port && is_private {
            policy.report(Violation::Listener { port });
        }
        Ok(())
    }

    /// A copy of the jail's listener that would accept a connection to `destination`, if any.
    pub fn find(&self, destination: SocketAddr) -> Option<Socket> {
        lock(&self.records)
            .iter_mut()
            .filter(|record| record.accepts(destination))
            .find_map(ListenerRecord::copy_socket)
    }
}

/// How to recognise a listener. The helper keeps no copy of the socket, because that would hold
/// the port open after the program has closed it.
struct ListenerRecord {
    address: SocketAddr,
    accepts_ipv4: bool,
    inode: u64,
    /// Where the socket was last seen.
    holder: ProcessFd,
}

impl ListenerRecord {
    fn new(socket: &Socket, holder: ProcessFd) -> nix::Result<Self> {
        let address = local_ip_address(socket)?.ok_or(Errno::EINVAL)?;
        let accepts_ipv4 = address.is_ipv4() || !socket.only_v6().map_err(to_errno)?;
        Ok(Self {
            address,
            accepts_ipv4,
            inode: fstat(socket)?.st_ino,
            holder,
        })
    }

    fn accepts(&self, destination: SocketAddr) -> bool {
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

    /// A copy of the socket, if some process of the jail still listens on it.
    fn copy_socket(&mut self) -> Option<Socket> {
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

    /// A copy of `holder`, if that is this socket and it still listens.
    fn copy_from(&self, holder: ProcessFd) -> Option<Socket> {
        let socket = Socket::from(copy_descriptor(holder.process, holder.fd).ok()?);
        let is_this_listener = fstat(&socket).ok()?.st_ino == self.inode
            && socket.local_addr().ok()?.as_socket() == Some(self.address)
            && socket.is_listener().ok()?;
        is_this_listener.then_some(socket)
    }
}

/// Connects `socket` to `listener`, which [`TcpListeners::find`] returned for `address`.
pub fn connect(
    rules: &JailRules,
    socket: &Socket,
    listener: Socket,
    address: SocketAddr,
) -> nix::Result<()> {
    let is_private = is_private_port(rules, address.port());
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

/// Whether a listener on `port` takes only the jail's own connections.
fn is_private_port(rules: &JailRules, port: u16) -> bool {
    !rules.listen_ports.contains(&port)
}

fn is_listening_on(records: &mut [ListenerRecord], address: SocketAddr) -> bool {
    records
        .iter_mut()
        .any(|record| record.address == address && record.copy_socket().is_some())
}

/// `None` if `socket` is neither IPv4 nor IPv6.
fn local_ip_address(socket: &Socket) -> nix::Result<Option<SocketAddr>> {
    Ok(socket.local_addr().map_err(to_errno)?.as_socket())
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
            let record = ListenerRecord {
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
