//! A jail's own TCP listeners. They take only loopback traffic and, unless `listen_ports` has their port,
//! only the jail's own connections.
//!
//! Others are kept out by the kernel's check of a minimum hop limit: local programs send 64, and we send 255.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use ravenclaws_protocol::lock;
use ravenclaws_sys::channel::set_option;
use ravenclaws_sys::process::copy_descriptor;
use socket2::{Domain, Socket};

use super::{Broker, errno};
use crate::spec::Violation;
use crate::tree::descendants;

const MAX_LISTENERS: usize = 4096;
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const OUR_HOPS: i32 = 255;

/// The helper keeps no copy of a listener, which would hold its port open after the program has closed it.
#[derive(Clone)]
struct Listener {
    address: SocketAddr,
    takes_ipv4: bool,
    inode: u64,
    /// Where it was last seen.
    holder: (Pid, RawFd),
}

#[derive(Default)]
pub struct Listeners(Vec<Listener>);

impl Listener {
    fn takes(&self, to: SocketAddr) -> bool {
        let (own, wanted) = (self.address.ip().to_canonical(), to.ip().to_canonical());
        let family_fits = if wanted.is_ipv4() {
            self.takes_ipv4
        } else {
            own.is_ipv6()
        };
        // With `IP_FREEBIND`, a program can bind another machine's address.
        wanted.is_loopback()
            && self.address.port() == to.port()
            && (own == wanted || (own.is_unspecified() && family_fits))
    }

    /// The socket, if some process of the jail still listens on it.
    fn find(&mut self) -> Option<Socket> {
        let (inode, address) = (self.inode, self.address);
        let copy = |(process, fd)| {
            let socket = Socket::from(copy_descriptor(process, fd).ok()?);
            let is_same = fstat(&socket).ok()?.st_ino == inode
                && socket.local_addr().ok()?.as_socket() == Some(address);
            (is_same && socket.is_listener().ok()?).then_some(((process, fd), socket))
        };
        let held_by = |process: Pid| {
            let entries = std::fs::read_dir(format!("/proc/{process}/fd"))
                .into_iter()
                .flatten()
                .flatten();
            let entries = entries.filter(move |entry| {
                std::fs::read_link(entry.path())
                    .is_ok_and(|link| link.as_os_str() == format!("socket:[{inode}]").as_str())
            });
            entries
                .filter_map(move |entry| Some((process, entry.file_name().to_str()?.parse().ok()?)))
        };
        let socket;
        (self.holder, socket) = copy(self.holder)
            .or_else(|| descendants().into_iter().flat_map(held_by).find_map(copy))?;
        Some(socket)
    }
}

fn set_hops(socket: &Socket, ipv4_option: i32, ipv6_option: i32, hops: i32) -> nix::Result<()> {
    set_option(socket, libc::IPPROTO_IP, ipv4_option, hops)?;
    if socket.domain().map_err(errno)? == Domain::IPV6 {
        set_option(socket, libc::IPPROTO_IPV6, ipv6_option, hops)
    } else {
        Ok(())
    }
}

fn demand_hops(socket: &Socket, hops: i32) -> nix::Result<()> {
    set_hops(socket, libc::IP_MINTTL, libc::IPV6_MINHOPCOUNT, hops)
}

impl Broker {
    pub(super) fn listen(
        &self,
        socket: &Socket,
        backlog: i32,
        process: Pid,
        fd: RawFd,
    ) -> nix::Result<()> {
        let bound = || {
            socket
                .local_addr()
                .map(|address| address.as_socket())
                .map_err(errno)
        };
        let Some(asked) = bound()?.filter(|_| !socket.is_listener().unwrap_or(false)) else {
            return socket.listen(backlog).map_err(errno);
        };
        // Once set, only a capability can undo this.
        if socket.device().map_err(errno)?.as_deref() != Some(b"lo") {
            socket.bind_device(Some(b"lo")).map_err(errno)?;
        }
        if !self.walls.listen_ports.contains(&asked.port()) {
            demand_hops(socket, OUR_HOPS)?;
        }
        let listeners = &mut lock(&self.sockets).listeners.0;
        // Sharing a port with one of the user's services would make that service look like our own.
        let shares = socket.reuse_port().map_err(errno)?
            && !listeners
                .iter_mut()
                .any(|own| own.address == asked && own.find().is_some());
        let set_sharing = |on: bool| {
            if shares {
                socket.set_reuse_port(on).map_err(errno)
            } else {
                Ok(())
            }
        };
        set_sharing(false)?;
        socket.listen(backlog).map_err(errno)?;
        set_sharing(true)?;
        let address = bound()?.ok_or(Errno::EINVAL)?;
        let takes_ipv4 = address.is_ipv4() || !socket.only_v6().map_err(errno)?;
        listeners.insert(
            0,
            Listener {
                address,
                takes_ipv4,
                inode: fstat(socket)?.st_ino,
                holder: (process, fd),
            },
        );
        listeners.truncate(MAX_LISTENERS);
        // Only a server that keeps running, on a port that it chose, is waiting for others.
        if self.walls.is_lasting
            && (1..FIRST_EPHEMERAL_PORT).contains(&asked.port())
            && !self.walls.listen_ports.contains(&asked.port())
        {
            self.report(Violation::Listener { port: asked.port() });
        }
        Ok(())
    }

    /// Connects to a listener of this jail. `None` if `address` is not one of them.
    pub(super) fn connect_inside(
        &self,
        socket: &Socket,
        address: SocketAddr,
    ) -> Option<nix::Result<()>> {
        let listener = {
            let listeners = &mut lock(&self.sockets).listeners.0;
            listeners
                .iter_mut()
                .filter(|own| own.takes(address))
                .find_map(Listener::find)?
        };
        let is_private = !self.walls.listen_ports.contains(&address.port());
        // An accepted socket inherits the demand, and would then miss the resets that the kernel sends for a closed peer.
        // So it is lifted for the instant of this handshake.
        let demand = |hops: i32| {
            if is_private {
                demand_hops(&listener, hops)
            } else {
                Ok(())
            }
        };
        let was_blocking = !socket.nonblocking().unwrap_or(true);
        let started =
            set_hops(socket, libc::IP_TTL, libc::IPV6_UNICAST_HOPS, OUR_HOPS).and_then(|()| {
                socket.set_nonblocking(true).map_err(errno)?;
                demand(0)?;
                let started = socket.connect(&address.into()).map_err(errno);
                demand(OUR_HOPS)?;
                socket.set_nonblocking(!was_blocking).map_err(errno)?;
                started
            });
        drop(listener);
        // A second `connect` waits for the first to finish.
        Some(if was_blocking && started == Err(Errno::EINPROGRESS) {
            socket.connect(&address.into()).map_err(errno)
        } else {
            started
        })
    }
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
            assert_eq!(
                Listener {
                    address,
                    takes_ipv4: true,
                    inode: 0,
                    holder: (Pid::this(), 0)
                }
                .takes(address),
                is_own
            );
        }
    }
}
