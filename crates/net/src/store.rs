//! The connection to the state store. It holds approvals and tokens, so no tool may reach its address.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use ravenclaws_protocol::lock;
use url::Url;

use super::listen::is_here;

/// The store is asked on the thread that serves every call, so this is the longest that its loss can stall them.
const WAIT: Duration = Duration::from_secs(1);
const USUAL_PORT: u16 = 6379;

static ADDRESSES: LazyLock<Mutex<HashSet<SocketAddr>>> = LazyLock::new(Mutex::default);

pub fn connect_to_store(url: &Url) -> io::Result<redis::Connection> {
    let host = url.host_str().unwrap_or_default();
    let addresses = std::net::ToSocketAddrs::to_socket_addrs(&format!(
        "{host}:{}",
        url.port().unwrap_or(USUAL_PORT)
    ))?;
    lock(&ADDRESSES).extend(addresses);
    let connect = || {
        let connection = redis::Client::open(url.as_str())?.get_connection_with_timeout(WAIT)?;
        connection
            .set_read_timeout(Some(WAIT))
            .and(connection.set_write_timeout(Some(WAIT)))
            .map(|()| connection)
    };
    connect().map_err(io::Error::other)
}

pub(super) fn is_store(address: &SocketAddr) -> bool {
    let is_it = |store: &SocketAddr| {
        store.ip().to_canonical() == address.ip().to_canonical()
            || (is_here(store) && is_here(address))
    };
    lock(&ADDRESSES)
        .iter()
        .any(|store| store.port() == address.port() && is_it(store))
}
