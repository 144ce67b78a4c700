//! A company's proxy, as `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` name it.

use std::io;
use std::sync::LazyLock;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ravenclaws_policy::hosts::Destination;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const HEAD_BYTES: usize = 16 * 1024;

pub(super) fn proxy_for(destination: &Destination) -> Option<Intercept> {
    static MATCHER: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
    let scheme = if destination.port == 80 {
        "http"
    } else {
        "https"
    };
    MATCHER
        .intercept(&format!("{scheme}://{destination}").parse().ok()?)
        .filter(|_| !destination.host.is_loopback())
}

pub fn is_proxied(destination: &Destination) -> bool {
    proxy_for(destination).is_some()
}

pub(super) fn for_client(proxy: &Intercept) -> reqwest::Result<reqwest::Proxy> {
    let all = reqwest::Proxy::all(proxy.uri().to_string())?;
    Ok(proxy
        .basic_auth()
        .into_iter()
        .cloned()
        .fold(all, reqwest::Proxy::custom_http_auth))
}

/// Has the proxy connect us to `destination`.
#[allow(clippy::disallowed_methods)]
pub(super) async fn tunnel(proxy: &Intercept, destination: &Destination) -> io::Result<TcpStream> {
    let host = proxy
        .uri()
        .host()
        .filter(|_| proxy.uri().scheme_str() == Some("http"));
    let host =
        host.ok_or_else(|| io::Error::other("the outer proxy's address must start with http://"))?;
    let mut stream =
        TcpStream::connect(format!("{host}:{}", proxy.uri().port_u16().unwrap_or(80))).await?;
    let login = proxy
        .basic_auth()
        .and_then(|value| value.to_str().ok())
        .map(|value| format!("Proxy-Authorization: {value}\r\n"));
    stream
        .write_all(
            format!(
                "CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{}\r\n",
                login.unwrap_or_default()
            )
            .as_bytes(),
        )
        .await?;
    // A byte at a time, since what follows the head belongs to the tunnel.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < HEAD_BYTES {
        head.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&head).split_whitespace().nth(1) {
        Some(status) if status.starts_with('2') => Ok(stream),
        status => Err(io::Error::other(format!(
            "the outer proxy answered {}",
            status.unwrap_or("nothing")
        ))),
    }
}
