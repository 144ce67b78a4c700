//! Sockets. The broker copies the caller's descriptor and the address, and makes the call itself.
//!
//! A connection goes to a listener of the same jail, to a granted Unix socket, or else to our proxy.
//! No other kind of socket can be made: no UDP, no raw packets, no MPTCP.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use libc::c_long;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::NetlinkAddr;
use nix::sys::stat::{Mode, SFlag, fstat};
use ravenclaws_policy::paths::{Access, Refusal};
use ravenclaws_protocol::lock;
use ravenclaws_sys::files::by_descriptor;
use ravenclaws_sys::seccomp::Notification;
use ravenclaws_sys::{channel, process};
use socket2::{Domain, SockAddr, Socket, Type};

use super::caller::Caller;
use super::decode::At;
use super::git::Change;
use super::listeners::Listeners;
use super::{Answer, Broker, errno, shown};
use crate::spec::{Event, Violation};
use crate::status::Status;

pub const SOCKET_CALLS: &[c_long] = &[
    libc::SYS_socket,
    libc::SYS_connect,
    libc::SYS_bind,
    libc::SYS_listen,
];
/// Unix sockets of its own that a jail is known to have.
const MAX_BOUND: usize = 512;
const SIGNAL_POLL_MS: u8 = 20;
const ACCEPT_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Sockets {
    pub listeners: Listeners,
    /// Socket files that this jail made. Holding them keeps their inode numbers from being used again.
    files: VecDeque<OwnedFd>,
    abstract_names: VecDeque<Vec<u8>>,
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    list.push_front(item);
    list.truncate(MAX_BOUND);
}

enum Address {
    Inet(SocketAddr),
    /// A path; or an abstract name, which starts with NUL; or nothing.
    Unix(Vec<u8>),
    Netlink,
}

fn address(bytes: &[u8]) -> nix::Result<Address> {
    let field = |range: std::ops::Range<usize>| bytes.get(range).ok_or(Errno::EINVAL);
    let inet = |ip: IpAddr| {
        field(2..4)
            .map(|port| Address::Inet(SocketAddr::new(ip, u16::from_be_bytes([port[0], port[1]]))))
    };
    match i32::from(u16::from_ne_bytes(
        *bytes.first_chunk().ok_or(Errno::EINVAL)?,
    )) {
        libc::AF_INET => inet(
            <[u8; 4]>::try_from(field(4..8)?)
                .map_err(|_| Errno::EINVAL)?
                .into(),
        ),
        libc::AF_INET6 => inet(
            <[u8; 16]>::try_from(field(8..24)?)
                .map_err(|_| Errno::EINVAL)?
                .into(),
        ),
        libc::AF_UNIX if bytes.get(2) == Some(&0) => Ok(Address::Unix(bytes[2..].into())),
        libc::AF_UNIX => Ok(Address::Unix(
            bytes[2..]
                .iter()
                .copied()
                .take_while(|byte| *byte != 0)
                .collect(),
        )),
        libc::AF_NETLINK => Ok(Address::Netlink),
        _ => Err(Errno::EAFNOSUPPORT),
    }
}

fn unix_address(name: impl AsRef<OsStr>) -> nix::Result<SockAddr> {
    SockAddr::unix(name.as_ref()).map_err(|_| Errno::ENAMETOOLONG)
}

impl Broker {
    pub(super) fn socket_call(&self, caller: Caller, call: &Notification) -> nix::Result<Answer> {
        let [first, second, third] = [0, 1, 2].map(|index| call.args[index] as i32);
        if call.number == libc::SYS_socket {
            return match (first, second & 0xf, third) {
                (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP)
                | (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET, _)
                // Lists the machine's interfaces. Changing them needs a capability.
                | (libc::AF_NETLINK, _, libc::NETLINK_ROUTE) => Ok(Answer::Resume),
                _ => Err(Errno::EACCES),
            };
        }
        let process = caller.process()?;
        let socket = Socket::from(process::copy_descriptor(process, first)?);
        if call.number == libc::SYS_listen {
            return self
                .listen(&socket, second, process, first)
                .map(|()| Answer::Done);
        }
        let length = usize::try_from(third)
            .ok()
            .filter(|length| *length <= 128)
            .ok_or(Errno::EINVAL)?;
        let done = match (
            address(&caller.bytes(call.args[1], length)?)?,
            call.number == libc::SYS_bind,
        ) {
            // Harmless in itself: `listen` and `connect` are what is checked.
            (Address::Inet(address), true) => socket.bind(&address.into()).map_err(errno),
            (Address::Netlink, true) => {
                nix::sys::socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, 0))
            }
            (Address::Unix(name), true) => self.bind_unix(caller, &socket, name),
            (Address::Inet(address), false) => {
                return Ok(Answer::Later(Box::new(move |broker, _| {
                    broker.connect_inet(caller, &socket, address)
                })));
            }
            (Address::Unix(name), false) => return self.connect_unix(caller, socket, &name),
            (Address::Netlink, false) => Err(Errno::EACCES),
        };
        done.map(|()| Answer::Done)
    }

    fn bind_unix(&self, caller: Caller, socket: &Socket, name: Vec<u8>) -> nix::Result<()> {
        if name.first().is_none_or(|first| *first == 0) {
            socket
                .bind(&unix_address(OsStr::from_bytes(&name))?)
                .map_err(errno)?;
            let bound = socket.local_addr().map_err(errno)?;
            remember(
                &mut lock(&self.sockets).abstract_names,
                bound.as_abstract_namespace().unwrap_or_default().into(),
            );
            return Ok(());
        }
        // Programs read the name back and expect their own, so it is bound as given, while no jail can change where it leads.
        let _turn = self.take_turn()?;
        let place = self.resolve(caller, &At::named(OsStr::from_bytes(&name)), false)?;
        place.found.map_or_else(
            || self.require(&place.path, Access::Write),
            |_| Err(Errno::EADDRINUSE),
        )?;
        self.before_change(caller, &place.path, Change::Create)?;
        caller.creation_mode(0)?;
        nix::unistd::fchdir(caller.descriptor(libc::AT_FDCWD)?)?;
        let is_ours_too = !name.starts_with(b"/proc/") && !name.starts_with(b"/dev/");
        let name = if is_ours_too {
            OsStr::from_bytes(&name).into()
        } else {
            by_descriptor(&place.anchor).join(place.entry()?)
        };
        socket.bind(&unix_address(name)?).map_err(errno)?;
        remember(
            &mut lock(&self.sockets).files,
            place.open(OFlag::O_PATH, Mode::empty())?,
        );
        Ok(())
    }

    fn connect_unix(&self, caller: Caller, socket: Socket, name: &[u8]) -> nix::Result<Answer> {
        let (address, file) = if let Some(abstract_name) = name.strip_prefix(&[0]) {
            if !lock(&self.sockets)
                .abstract_names
                .iter()
                .any(|own| own == abstract_name)
            {
                return Err(Errno::ECONNREFUSED);
            }
            (unix_address(OsStr::from_bytes(name))?, None)
        } else {
            let place = self.resolve(caller, &At::named(OsStr::from_bytes(name)), true)?;
            let file = place.open(OFlag::O_PATH, Mode::empty())?;
            let identity = |file: &OwnedFd| fstat(file).map(|about| (about.st_dev, about.st_ino));
            let is_own = lock(&self.sockets)
                .files
                .iter()
                .any(|own| identity(own) == identity(&file));
            // No setting opens the sockets in our state folder, which control the running instances.
            let is_sealed =
                self.walls.paths.check(&place.path, Access::Read) == Err(Refusal::Sealed);
            if is_sealed
                || !(is_own
                    || self.walls.paths.is_private(&place.path)
                    || self.walls.sockets.contains(&place.path))
            {
                if place.is(SFlag::S_IFSOCK) && !is_sealed && !place.path.ends_with("nscd/socket") {
                    self.report(Violation::Socket {
                        path: shown(&place.path),
                    });
                }
                return Err(Errno::EACCES);
            }
            (unix_address(by_descriptor(&file))?, Some(file))
        };
        Ok(Answer::Later(Box::new(move |_, _| {
            let _named_by_address = file;
            socket
                .connect(&address)
                .map(|()| Answer::Done)
                .map_err(errno)
        })))
    }

    fn connect_inet(
        &self,
        caller: Caller,
        socket: &Socket,
        mut address: SocketAddr,
    ) -> nix::Result<Answer> {
        if socket.peer_addr().is_ok() {
            return Err(Errno::EISCONN);
        }
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        if let Some(connected) = self.connect_inside(socket, address) {
            return connected.map(|()| Answer::Done);
        }
        let (line, far_end) = channel::pair()?;
        let question = serde_json::to_vec(&Event::Connect(address)).map_err(|_| Errno::EINVAL)?;
        channel::send(std::io::stdin(), &question, &[far_end.as_fd()])?;
        drop(far_end);
        // A signal that would kill a traced process only waits for it to leave this call.
        while poll(
            &mut [PollFd::new(line.as_fd(), PollFlags::POLLIN)],
            SIGNAL_POLL_MS,
        )? == 0
        {
            if Status::of(caller.0).has_fatal_signal() && self.interrupt(caller) {
                return Ok(Answer::Interrupted);
            }
        }
        if channel::receive(&line)?.0.is_empty() {
            return Err(Errno::ECONNREFUSED);
        }
        let (accepted, outcome) = connect_to_ourselves(socket).map_err(errno)?;
        channel::send(&line, b"connected", &[accepted.as_fd()])?;
        outcome.map(|()| Answer::Done)
    }
}

/// Gives the caller's socket a real loopback connection. Returns its other end, and what `connect` told the caller.
fn connect_to_ourselves(socket: &Socket) -> std::io::Result<(Socket, nix::Result<()>)> {
    let (listening, dialled): (IpAddr, IpAddr) = match socket.domain()? {
        Domain::IPV6 if socket.only_v6()? => {
            (Ipv6Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into())
        }
        Domain::IPV6 => (
            Ipv4Addr::LOCALHOST.into(),
            Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        ),
        _ => (Ipv4Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()),
    };
    let listener = Socket::new(
        Domain::for_address(SocketAddr::new(listening, 0)),
        Type::STREAM,
        None,
    )?;
    listener.bind(&SocketAddr::new(listening, 0).into())?;
    listener.listen(8)?;
    listener.set_read_timeout(Some(ACCEPT_WAIT))?;
    let plain = |address: SockAddr| {
        address
            .as_socket()
            .map(|address| (address.ip().to_canonical(), address.port()))
    };
    let port = plain(listener.local_addr()?).map_or(0, |(_, port)| port);
    let outcome = socket
        .connect(&SocketAddr::new(dialled, port).into())
        .map_err(errno);
    if let Some(failure) = outcome
        .err()
        .filter(|failure| *failure != Errno::EINPROGRESS)
    {
        return Err(failure.into());
    }
    loop {
        // Any local process could have come first.
        let (accepted, peer) = listener.accept()?;
        if plain(peer) == plain(socket.local_addr()?) {
            return Ok((accepted, outcome));
        }
    }
}
