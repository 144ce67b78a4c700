//! This machine's own ports: whether anything listens on one, and a request to a jail's listener.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use http_body_util::Empty;
use hyper::Request;
use hyper::client::conn::http1;
use hyper::header::{ACCEPT, HOST, USER_AGENT};
use hyper_util::rt::TokioIo;
use reqwest::{Body, Response};
use tokio::net::TcpStream;
use url::{Position, Url};

use crate::NetError;

const TCP_TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
const LISTENING: &str = "0A";
const HEXADECIMAL: u32 = 16;
/// The tables give an address as 32-bit words, in the machine's byte order.
const DIGITS_PER_WORD: usize = 8;

/// Whether any program of this machine seems to listen at `address`.
pub fn is_listened_at(address: SocketAddr) -> bool {
    let wanted = address.ip().to_canonical();
    for table in TCP_TABLES {
        let Ok(file) = File::open(table) else {
            continue;
        };
        // After the heading, the listeners come first.
        let lines = BufReader::new(file).lines().skip(1);
        for listener in lines.map_while(|line| listener_in(&line.ok()?)) {
            let ip = listener.ip().to_canonical();
            let covers = ip.is_unspecified() && (ip.is_ipv6() || wanted.is_ipv4());
            if listener.port() == address.port() && (ip == wanted || covers) {
                return true;
            }
        }
    }
    false
}

/// The address in a line like `0: 0100007F:1F90 00000000:0000 0A ...`, if it is a listener's.
fn listener_in(line: &str) -> Option<SocketAddr> {
    let mut fields = line.split_whitespace();
    let (digits, port) = fields.nth(1)?.split_once(':')?;
    if fields.nth(1)? != LISTENING {
        return None;
    }

    let mut bytes = Vec::new();
    for word in digits.as_bytes().chunks(DIGITS_PER_WORD) {
        let word = u32::from_str_radix(str::from_utf8(word).ok()?, HEXADECIMAL).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(bytes.as_slice()) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(
        ip,
        u16::from_str_radix(port, HEXADECIMAL).ok()?,
    ))
}

/// Gets `url` by plain HTTP, over a connection that has been made already.
pub async fn get_over(stream: std::net::TcpStream, url: &Url) -> Result<Response, NetError> {
    stream.set_nonblocking(true)?;
    let stream = TokioIo::new(TcpStream::from_std(stream)?);
    let (mut sender, connection) = http1::handshake(stream).await.map_err(io::Error::other)?;
    // The task ends when the response is dropped.
    tokio::spawn(connection);

    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, crate::route::USER_AGENT)
        .header(ACCEPT, "*/*")
        .body(Empty::<Bytes>::new())
        .map_err(io::Error::other)?;
    let response = sender
        .send_request(request)
        .await
        .map_err(io::Error::other)?;
    Ok(response.map(Body::wrap).into())
}
