//! Listening on loopback, and finding out which user is at the other end of a connection.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::UnixDatagram;
use std::sync::Mutex;

use ravenclaws_protocol::lock;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

/// `SOCK_DIAG_BY_FAMILY` in linux/sock_diag.h.
const DIAGNOSE: u16 = 20;
/// Where `idiag_uid` and `idiag_inode` lie in a reply: after `nlmsghdr`, in `inet_diag_msg`.
const UID_AT: usize = 80;
const INODE_AT: usize = 84;

/// The ports on which this process takes calls.
static OWN_PORTS: Mutex<Vec<u16>> = Mutex::new(Vec::new());

/// From then on [`super::route`] refuses that address, since a jail's connection would arrive as our own user's.
pub async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address).await?;
    lock(&OWN_PORTS).push(listener.local_addr()?.port());
    Ok(listener)
}

pub(super) fn is_here(address: &SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}

pub(super) fn is_own(address: &SocketAddr) -> bool {
    is_here(address) && lock(&OWN_PORTS).contains(&address.port())
}

/// An abstract name has the reach of a loopback port, whatever the state folder, and goes when its holder does.
fn mark_of(port: u16) -> io::Result<std::os::unix::net::SocketAddr> {
    std::os::unix::net::SocketAddr::from_abstract_name(format!("ravenclaws/apart/{port}"))
}

/// While the mark is held, every instance on this machine keeps its jails from that port.
pub async fn listen_apart(address: SocketAddr) -> io::Result<(TcpListener, UnixDatagram)> {
    let listener = TcpListener::bind(address).await?;
    let mark = UnixDatagram::bind_addr(&mark_of(listener.local_addr()?.port())?)?;
    Ok((listener, mark))
}

/// In doubt, it is.
pub(super) fn is_apart(address: &SocketAddr) -> bool {
    let reach = || UnixDatagram::unbound()?.connect_addr(&mark_of(address.port())?);
    is_here(address)
        && !reach().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

fn padded(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

/// The user whose socket is the other end of this loopback connection.
pub fn owner_of(stream: &TcpStream) -> io::Result<u32> {
    let (theirs, ours) = (stream.peer_addr()?, stream.local_addr()?);
    let family = if theirs.is_ipv4() {
        libc::AF_INET
    } else {
        libc::AF_INET6
    };
    let query = [
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0][..],
        // In any state.
        &[0xff; 4],
        &theirs.port().to_be_bytes(),
        &ours.port().to_be_bytes(),
        &padded(theirs.ip()),
        &padded(ours.ip()),
        // On any interface, and with no cookie.
        &[0; 4],
        &[0xff; 8],
    ]
    .concat();
    let (length, flags) = (16 + query.len() as u32, libc::NLM_F_REQUEST as u16);
    let socket = Socket::new(
        Domain::from(libc::AF_NETLINK),
        Type::DGRAM.nonblocking(),
        Some(Protocol::from(libc::NETLINK_SOCK_DIAG)),
    )?;
    socket.send(
        &[
            &length.to_ne_bytes()[..],
            &DIAGNOSE.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            &query,
        ]
        .concat(),
    )?;
    let mut reply = [0; 1024];
    let length = (&socket).read(&mut reply)?;
    let word =
        |at: usize| u32::from_ne_bytes([reply[at], reply[at + 1], reply[at + 2], reply[at + 3]]);
    // A socket that was closed has no inode and shows as root's. For one that is gone, the kernel may find a listener.
    let is_that_socket = reply[4..6] == DIAGNOSE.to_ne_bytes()
        && length >= INODE_AT + 4
        && reply[20..24] == query[8..12];
    match is_that_socket && word(INODE_AT) != 0 {
        true => Ok(word(UID_AT)),
        false => Err(io::Error::other(
            "its socket is closed, or this kernel has no tcp_diag",
        )),
    }
}
