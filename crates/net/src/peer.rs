//! Asks the kernel which user owns the other end of a loopback connection.
//!
//! The messages are those of sock_diag(7). If the kernel's answer is not clearly about that very
//! socket, the result is an error.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::TcpStream;

/// The message type, from linux/sock_diag.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const ALL_TCP_STATES: u32 = u32::MAX;
const ANY_INTERFACE: u32 = 0;
const NO_COOKIE: u64 = u64::MAX;

/// The size of an `nlmsghdr` followed by an `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 16 + 56;
const REQUEST_PORTS: Range<usize> = 24..28;

// A reply is an `nlmsghdr` followed by an `inet_diag_msg`.
const REPLY_BUFFER_BYTES: usize = 1024;
const REPLY_TYPE: Range<usize> = 4..6;
const REPLY_PORTS: Range<usize> = 20..24;
const REPLY_UID: Range<usize> = 80..84;
const REPLY_INODE: Range<usize> = 84..88;

/// The id of the user whose socket is the other end of this loopback connection.
pub fn peer_uid(stream: &TcpStream) -> io::Result<u32> {
    let request = diagnostic_request(stream.peer_addr()?, stream.local_addr()?);
    let mut socket = Socket::new(
        Domain::from(libc::AF_NETLINK),
        Type::DGRAM.nonblocking(),
        Some(Protocol::from(libc::NETLINK_SOCK_DIAG)),
    )?;
    socket.send(&request)?;

    let mut reply = [0; REPLY_BUFFER_BYTES];
    let length = socket.read(&mut reply)?;

    // For a socket that is gone, the kernel may find a listener instead, whose ports differ.
    let is_that_socket = reply[REPLY_TYPE] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()
        && length >= REPLY_INODE.end
        && reply[REPLY_PORTS] == request[REQUEST_PORTS];
    // A socket that was closed has no inode, and shows as root's.
    let is_open = read_u32(&reply[REPLY_INODE]) != 0;
    if !is_that_socket || !is_open {
        return Err(io::Error::other(
            "its socket is closed, or this kernel has no tcp_diag",
        ));
    }
    Ok(read_u32(&reply[REPLY_UID]))
}

/// Builds the request for the TCP socket that is bound to `source` and connected to `destination`.
fn diagnostic_request(source: SocketAddr, destination: SocketAddr) -> Vec<u8> {
    let family = if source.is_ipv4() {
        libc::AF_INET
    } else {
        libc::AF_INET6
    };
    let mut request = Vec::with_capacity(REQUEST_BYTES as usize);

    // struct nlmsghdr, whose sequence number and port id are zero.
    request.extend(REQUEST_BYTES.to_ne_bytes());
    request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request.extend((libc::NLM_F_REQUEST as u16).to_ne_bytes());
    request.extend([0; 8]);

    // struct inet_diag_req_v2, with no extensions and one byte of padding.
    request.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    request.extend(ALL_TCP_STATES.to_ne_bytes());

    // struct inet_diag_sockid, which is the last field of the request.
    request.extend(source.port().to_be_bytes());
    request.extend(destination.port().to_be_bytes());
    request.extend(padded_octets(source.ip()));
    request.extend(padded_octets(destination.ip()));
    request.extend(ANY_INTERFACE.to_ne_bytes());
    request.extend(NO_COOKIE.to_ne_bytes());
    request
}

/// An address field has room for IPv6. An IPv4 address fills its start.
fn padded_octets(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => {
            let mut field = [0; 16];
            field[..4].copy_from_slice(&ip.octets());
            field
        }
        IpAddr::V6(ip) => ip.octets(),
    }
}

fn read_u32(field: &[u8]) -> u32 {
    u32::from_ne_bytes([field[0], field[1], field[2], field[3]])
}
