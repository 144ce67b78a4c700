//! Serves a jail's connection as HTTP, so that each request on it is decided by itself.
//!
//! Every request goes to the destination of its connection, whatever host it names.

use std::fmt::Display;

use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use ravenclaws_net::NetError;
use ravenclaws_policy::hosts::{Destination, Host};
use ravenclaws_policy::requests::{HttpRequest, KNOWN_REQUESTS, uninspected_fix};
use ravenclaws_protocol::Decision;
use ravenclaws_protocol::text::with_causes;
use tokio::io::{AsyncRead, AsyncWrite};
use url::Url;

use super::authority;
use super::body::OutgoingBody;
use super::exchange::Exchange;
use super::proxy::Connection;
use super::questions::refusal_text;

/// Headers that concern one connection, and that a proxy does not pass on.
const HOP_BY_HOP_HEADERS: [HeaderName; 5] = [
    header::CONNECTION,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    header::TE,
    header::EXPECT,
];

/// Serves a connection that speaks HTTP over TLS.
pub(super) async fn serve_tls(
    inside: impl AsyncRead + AsyncWrite + Unpin,
    connection: &Connection<'_>,
) -> Result<(), NetError> {
    let to = &connection.to;
    let acceptor = authority::acceptor(&to.host).map_err(failed)?;
    match acceptor.accept(inside).await {
        Ok(decrypted) => serve(decrypted, "https", connection).await,
        // A program may open more connections than it needs, and drop them at any point.
        Err(error) if error.kind() != std::io::ErrorKind::InvalidData => Ok(()),
        Err(error) => Err(failed(format!(
            "the program did not accept the certificate with which its requests are inspected \
             ({error}). Have it trust $SSL_CERT_FILE; or {}",
            uninspected_fix(to)
        ))),
    }
}

/// Serves each request that arrives on `inside`.
pub(super) async fn serve(
    inside: impl AsyncRead + AsyncWrite + Unpin,
    scheme: &str,
    connection: &Connection<'_>,
) -> Result<(), NetError> {
    let origin = Url::parse(&format!("{scheme}://{}", connection.to)).map_err(failed)?;
    let service = service_fn(|request| answer(request, &origin, connection));
    let served = http1::Builder::new()
        .serve_connection(TokioIo::new(inside), service)
        .await;

    // Hyper counts a failure of `answer` as a user error. The errors that are ignored here are
    // those of the connection to the program, such as its hanging up.
    match served {
        Err(error) if error.is_user() => {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Err(failed(with_causes(cause)))
        }
        Err(error) if error.is_parse() => Err(failed(format!(
            "it does not speak HTTP/1.1 ({error}); {}",
            uninspected_fix(&connection.to)
        ))),
        _ => Ok(()),
    }
}

async fn answer(
    incoming: Request<Incoming>,
    origin: &Url,
    connection: &Connection<'_>,
) -> Result<Response<reqwest::Body>, NetError> {
    let (mut head, body) = incoming.into_parts();
    let upgrade = head.headers.get(header::UPGRADE);
    // A client that offers HTTP/2 in this way does without it.
    if upgrade.is_some_and(|protocol| protocol != "h2c") {
        return Err(failed(format!(
            "a WebSocket cannot be inspected; {}",
            uninspected_fix(&connection.to)
        )));
    }

    let mut url = origin.clone();
    if let Some(name) = spelling_of_localhost(&head.headers, &connection.to) {
        url.set_host(Some(&name)).map_err(failed)?;
    }
    url.set_path(head.uri.path());
    url.set_query(head.uri.query());
    let mut request = HttpRequest::new(head.method.as_str(), url)
        .ok_or_else(|| failed("its host is not valid in a URL"))?;
    for name in &KNOWN_REQUESTS.method_headers {
        for method in head.headers.get_all(name) {
            request.add_method(&String::from_utf8_lossy(method.as_bytes()));
        }
    }

    // A length that is not the body's would make the server take a part of one request for another.
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    remove_hop_by_hop_headers(&mut head.headers);
    head.headers.remove(header::HOST);
    let exchange = Exchange::new(connection, request, head.headers);
    match exchange.run(OutgoingBody::new(body)).await {
        Ok(mut response) => {
            remove_hop_by_hop_headers(response.headers_mut());
            // The program's connection is kept open, whatever the server speaks.
            *response.version_mut() = head.version;
            Ok(response)
        }
        Err(NetError::Denied(denial)) => Ok(refusal(&denial)),
        Err(failure) => Err(failure),
    }
}

/// The name by which a program knows a local server, whose certificate may have only that name.
fn spelling_of_localhost(headers: &HeaderMap, to: &Destination) -> Option<String> {
    let authority: Authority = headers.get(header::HOST)?.to_str().ok()?.parse().ok()?;
    let host = Host::parse(authority.host())?;
    (host.is_localhost() && to.host.is_localhost()).then(|| host.to_string())
}

/// Git shows a reply in plain text to its user, and few programs repeat a request after a 403.
fn refusal(denial: &Decision) -> Response<reqwest::Body> {
    let text = format!("ravenclaws: {}\n", refusal_text(denial));
    let mut response = Response::new(text.into());
    *response.status_mut() = StatusCode::FORBIDDEN;
    let plain_text = HeaderValue::from_static("text/plain; charset=utf-8");
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, plain_text);
    response
}

fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP_HEADERS {
        headers.remove(name);
    }
}

pub(super) fn failed(reason: impl Display) -> NetError {
    NetError::Failed(reason.to_string())
}
