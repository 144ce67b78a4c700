//! A company's proxy, as `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` name it.
//!
//! Connections to loopback never go through that proxy.

use std::io;
use std::sync::LazyLock;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ravenclaws_policy::hosts::Destination;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const HTTP_PORT: u16 = 80;
const MAX_RESPONSE_HEAD_BYTES: usize = 16 * 1024;

static MATCHER: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub(super) fn proxy_for(destination: &Destination) -> Option<Intercept> {
    if destination.host.is_loopback() {
        return None;
    }
    // A destination has no scheme, so its port decides which variable applies.
    let scheme = if destination.port == HTTP_PORT {
        "http"
    } else {
        "https"
    };
    let uri = format!("{scheme}://{destination}").parse().ok()?;
    MATCHER.intercept(&uri)
}

/// Whether connections to `destination` go through the outer proxy.
pub fn is_proxied(destination: &Destination) -> bool {
    proxy_for(destination).is_some()
}

pub(super) fn to_reqwest(proxy: &Intercept) -> reqwest::Result<reqwest::Proxy> {
    let mut converted = reqwest::Proxy::all(proxy.uri().to_string())?;
    if let Some(credentials) = proxy.basic_auth() {
        converted = converted.custom_http_auth(credentials.clone());
    }
    Ok(converted)
}

/// Has the proxy connect us to `destination`.
#[allow(clippy::disallowed_methods)]
pub(super) async fn tunnel(proxy: &Intercept, destination: &Destination) -> io::Result<TcpStream> {
    let uri = proxy.uri();
    let (Some("http"), Some(host)) = (uri.scheme_str(), uri.host()) else {
        return Err(io::Error::other(
            "the outer proxy's address must start with http://",
        ));
    };
    let port = uri.port_u16().unwrap_or(HTTP_PORT);

    let mut stream = TcpStream::connect(format!("{host}:{port}")).await?;
    let request = connect_request(proxy, destination);
    stream.write_all(request.as_bytes()).await?;

    let head = read_response_head(&mut stream).await?;
    let head = String::from_utf8_lossy(&head);
    let status = head.split_whitespace().nth(1).unwrap_or("nothing");
    if !status.starts_with('2') {
        return Err(io::Error::other(format!(
            "the outer proxy answered {status}"
        )));
    }
    Ok(stream)
}

fn connect_request(proxy: &Intercept, destination: &Destination) -> String {
    let mut request = format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n");
    if let Some(credentials) = proxy.basic_auth()
        && let Ok(credentials) = credentials.to_str()
    {
        request.push_str(&format!("Proxy-Authorization: {credentials}\r\n"));
    }
    request.push_str("\r\n");
    request
}

/// Reads a byte at a time, because whatever follows the head belongs to the tunnel.
async fn read_response_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_RESPONSE_HEAD_BYTES {
        head.push(stream.read_u8().await?);
    }
    Ok(head)
}
