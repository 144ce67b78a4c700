//! The connection to the shared store. The store holds approvals and tokens, so its addresses are
//! remembered, and no tool may reach them.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use ravenclaws_protocol::lock;
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;
use url::Url;

use super::listen::is_local;

/// The longest wait for a connection, and for each reply.
const TIMEOUT: Duration = Duration::from_secs(1);
const DEFAULT_PORT: u16 = 6379;

static ADDRESSES: LazyLock<Mutex<HashSet<SocketAddr>>> = LazyLock::new(Mutex::default);

/// Connects to the Redis or Valkey server that the user's config names.
pub async fn connect_to_store(url: &Url) -> io::Result<MultiplexedConnection> {
    let host = url.host_str().unwrap_or_default();
    let port = url.port().unwrap_or(DEFAULT_PORT);
    let addresses = tokio::net::lookup_host(format!("{host}:{port}")).await?;
    lock(&ADDRESSES).extend(addresses);

    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(TIMEOUT));
    let client = redis::Client::open(url.as_str()).map_err(io::Error::other)?;
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .map_err(io::Error::other)
}

/// Whether a connection to `address` would reach the store.
pub(super) fn is_store(address: &SocketAddr) -> bool {
    lock(&ADDRESSES).iter().any(|store| {
        let is_same_host = || {
            store.ip().to_canonical() == address.ip().to_canonical()
                || (is_local(store) && is_local(address))
        };
        store.port() == address.port() && is_same_host()
    })
}
