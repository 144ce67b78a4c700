//! Tells from a connection's first bytes whether its requests can be read.

use std::io::Cursor;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::rustls::server::Acceptor;

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;
const MAX_OPENING_BYTES: usize = 64 * 1024;
const MAX_METHOD_BYTES: usize = 16;
/// Git's own protocol begins with four digits of length, and then this for a fetch.
const GIT_FETCH: &[u8] = b"git-upload-pack ";
const GIT_LENGTH_DIGITS: usize = 4;

/// What a program speaks on a connection.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Http,
    Https,
    /// A fetch by git's own protocol.
    GitFetch,
    /// Its requests cannot be read, for this reason.
    Other(&'static str),
}

const NOT_HTTP: Protocol = Protocol::Other("it does not speak HTTP");

/// A connection whose first bytes have been read.
pub(super) struct Opening {
    pub protocol: Protocol,
    bytes: Vec<u8>,
    stream: TcpStream,
}

impl Opening {
    /// Returns `None` if the program closes the connection first. A program that has said too little
    /// after `patience` is taken to wait for the server, which no HTTP client does.
    pub async fn read(mut stream: TcpStream, patience: Duration) -> Option<Self> {
        let deadline = tokio::time::Instant::now() + patience;
        let mut bytes = Vec::with_capacity(4096);
        let protocol = loop {
            let Ok(length) = tokio::time::timeout_at(deadline, stream.read_buf(&mut bytes)).await
            else {
                break NOT_HTTP;
            };
            if length.unwrap_or(0) == 0 {
                return None;
            }
            if let Some(protocol) = recognise(&bytes) {
                break protocol;
            }
            if bytes.len() >= MAX_OPENING_BYTES {
                break NOT_HTTP;
            }
        };
        Some(Self {
            protocol,
            bytes,
            stream,
        })
    }

    /// The connection from its first byte on.
    pub fn into_stream(self) -> impl AsyncRead + AsyncWrite + Unpin + Send {
        let (reader, writer) = self.stream.into_split();
        tokio::io::join(Cursor::new(self.bytes).chain(reader), writer)
    }
}

/// Returns `None` while more bytes are needed.
fn recognise(bytes: &[u8]) -> Option<Protocol> {
    match bytes.first()? {
        &TLS_HANDSHAKE => recognise_tls(bytes),
        b'0' => {
            let service = bytes.get(GIT_LENGTH_DIGITS..GIT_LENGTH_DIGITS + GIT_FETCH.len())?;
            if service == GIT_FETCH {
                return Some(Protocol::GitFetch);
            }
            Some(NOT_HTTP)
        }
        _ => {
            let letters = bytes.iter().take_while(|byte| byte.is_ascii_alphabetic());
            let length = letters.count();
            if length == 0 || length > MAX_METHOD_BYTES || *bytes.get(length)? != b' ' {
                return Some(NOT_HTTP);
            }
            Some(Protocol::Http)
        }
    }
}

fn recognise_tls(mut bytes: &[u8]) -> Option<Protocol> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        if !acceptor.read_tls(&mut bytes).is_ok_and(|length| length > 0) {
            return Some(NOT_HTTP);
        }
        let accepted = match acceptor.accept() {
            Ok(Some(accepted)) => accepted,
            Ok(None) => continue,
            Err(_) => return Some(Protocol::Other("its TLS is too old, or malformed")),
        };
        let hello = accepted.client_hello();
        let offers_http1 = hello
            .alpn()
            .is_none_or(|mut offered| offered.any(|name| name.starts_with(b"http/1.")));
        if offers_http1 {
            return Some(Protocol::Https);
        }
        return Some(Protocol::Other("it does not offer HTTP/1.1"));
    }
    None
}
