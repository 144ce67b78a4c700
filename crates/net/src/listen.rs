//! Opens listeners, and remembers them so that no tool is given a route to one.
//!
//! A connection that we make for a jailed tool would arrive as one from our own user.

use std::io;
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr as UnixAddr, UnixDatagram};
use std::sync::Mutex;

use ravenclaws_protocol::lock;
use tokio::net::TcpListener;

/// The ports on which this process takes calls.
static OWN_PORTS: Mutex<Vec<u16>> = Mutex::new(Vec::new());

/// Binds `address`. From then on, this process refuses any [`crate::Route`] to that local port.
pub async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address).await?;
    lock(&OWN_PORTS).push(listener.local_addr()?.port());
    Ok(listener)
}

/// Binds `address`, and returns the listener with a marker socket.
///
/// While the marker is held, every instance on this machine keeps its jails from that port.
pub async fn listen_protected(address: SocketAddr) -> io::Result<(TcpListener, UnixDatagram)> {
    let listener = TcpListener::bind(address).await?;
    let port = listener.local_addr()?.port();
    let marker = UnixDatagram::bind_addr(&marker_address(port)?)?;
    Ok((listener, marker))
}

/// Whether `address` is a loopback or unspecified one, and so leads to this machine.
pub(super) fn is_local(address: &SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}

/// Whether `address` leads to a listener that this process opened with [`listen`].
pub(super) fn is_own_listener(address: &SocketAddr) -> bool {
    is_local(address) && lock(&OWN_PORTS).contains(&address.port())
}

/// Whether any instance holds the marker for `address`. If that cannot be told, the answer is yes.
pub(super) fn is_protected_listener(address: &SocketAddr) -> bool {
    if !is_local(address) {
        return false;
    }
    match connect_to_marker(address.port()) {
        Ok(()) => true,
        Err(error) => error.kind() != io::ErrorKind::ConnectionRefused,
    }
}

fn connect_to_marker(port: u16) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.connect_addr(&marker_address(port)?)
}

/// The marker is an abstract socket. Its name is visible wherever the loopback port is, whichever
/// state folder an instance uses, and it disappears when its holder ends.
fn marker_address(port: u16) -> io::Result<UnixAddr> {
    UnixAddr::from_abstract_name(format!("ravenclaws/apart/{port}"))
}
