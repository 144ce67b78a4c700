//! Relays a jail's connection as HTTP requests, to put secrets into their headers and keep those
//! secrets out of the replies.
//!
//! Every request goes to the destination that was admitted, whatever host it names. A secret goes
//! to a public host only over TLS.

use std::fmt::Display;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use ravenclaws_net::{NetError, Route};
use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::text::with_causes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use url::Url;

use super::authority;
use super::secret::{ProxiedSecret, Scrubber};

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// Headers that concern one connection, and that a proxy does not pass on.
const HOP_BY_HOP_HEADERS: [HeaderName; 5] = [
    header::CONNECTION,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    header::TE,
    header::EXPECT,
];

/// Serves the jail's end of a connection, which may speak HTTP with or without TLS.
pub(super) async fn serve(
    inside: TcpStream,
    to: &Destination,
    route: &Route,
    secrets: &[ProxiedSecret],
) -> Result<(), NetError> {
    let mut first_byte = [0];
    if inside.peek(&mut first_byte).await? == 0 {
        return Ok(());
    }

    if first_byte == [TLS_HANDSHAKE] {
        let acceptor = authority::acceptor(&to.host).map_err(failed)?;
        let decrypted = acceptor.accept(inside).await?;
        return relay(decrypted, &format!("https://{to}"), route, secrets).await;
    }

    if to.host.is_public() && !secrets.is_empty() {
        return Err(failed(
            "a secret goes to a public host only over TLS; use https",
        ));
    }
    relay(inside, &format!("http://{to}"), route, secrets).await
}

/// Forwards each request that arrives on `inside` to `origin`.
async fn relay(
    inside: impl AsyncRead + AsyncWrite + Unpin,
    origin: &str,
    route: &Route,
    secrets: &[ProxiedSecret],
) -> Result<(), NetError> {
    let origin = Url::parse(origin).map_err(failed)?;
    let client = route.http_client(&origin)?;

    let service = service_fn(|request| forward(request, &origin, &client, secrets));
    let served = http1::Builder::new()
        .serve_connection(TokioIo::new(inside), service)
        .await;

    // Hyper counts a failure of `forward` as a user error. The errors that are ignored here are
    // those of the connection to the program, such as its hanging up.
    match served {
        Err(error) if error.is_user() || error.is_parse() => Err(failed(with_causes(&error))),
        _ => Ok(()),
    }
}

async fn forward(
    request: Request<Incoming>,
    origin: &Url,
    client: &reqwest::Client,
    secrets: &[ProxiedSecret],
) -> Result<Response<ScrubbedBody>, NetError> {
    let (mut head, body) = request.into_parts();
    let is_head_request = head.method == Method::HEAD;

    // The connection's destination decides where the request goes, whatever host the request names.
    let mut url = origin.clone();
    url.set_path(head.uri.path());
    url.set_query(head.uri.query());

    remove_hop_by_hop_headers(&mut head.headers);
    head.headers.remove(header::HOST);
    // Our client asks only for what it can decompress, so that the reply can be searched.
    head.headers.remove(header::ACCEPT_ENCODING);
    let scrubber = Scrubber::inject_secrets(secrets, &mut head.headers);

    let reply = client
        .request(head.method, url)
        .headers(head.headers)
        .body(reqwest::Body::wrap(body))
        .send()
        .await?;

    let mut response = Response::from(reply);
    if is_compressed(response.headers()) && !secrets.is_empty() {
        return Err(failed(
            "the reply is compressed in a way that was not asked for, so it cannot be searched for the secret",
        ));
    }
    remove_hop_by_hop_headers(response.headers_mut());
    // Scrubbing can change a body's length. The reply to a HEAD request has no body to change.
    if !is_head_request {
        response.headers_mut().remove(header::CONTENT_LENGTH);
    }
    scrub_response(response, scrubber)
}

fn scrub_response(
    response: Response<reqwest::Body>,
    scrubber: Scrubber,
) -> Result<Response<ScrubbedBody>, NetError> {
    let (mut head, body) = response.into_parts();

    // The extensions can hold text from the server, such as the status line's reason phrase.
    head.extensions.clear();
    for value in head.headers.values_mut() {
        let scrubbed = scrubber.scrub(value.as_bytes());
        *value = HeaderValue::from_bytes(&scrubbed).map_err(failed)?;
    }

    let body = ScrubbedBody {
        body: Some(body),
        scrubber,
    };
    Ok(Response::from_parts(head, body))
}

fn is_compressed(headers: &HeaderMap) -> bool {
    headers
        .get(header::CONTENT_ENCODING)
        .is_some_and(|coding| coding != "identity")
}

fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP_HEADERS {
        headers.remove(name);
    }
}

fn failed(reason: impl Display) -> NetError {
    NetError::Failed(reason.to_string())
}

/// A reply's body, with each secret replaced as it streams past.
struct ScrubbedBody {
    /// This is `None` once the body has ended.
    body: Option<reqwest::Body>,
    scrubber: Scrubber,
}

impl Body for ScrubbedBody {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Some(body) = &mut self.body else {
            return Poll::Ready(None);
        };

        let scrubbed = match ready!(Pin::new(body).poll_frame(context)) {
            Some(Ok(frame)) => {
                // A frame of trailers has no data, so trailers are dropped.
                let data = frame.into_data().unwrap_or_default();
                self.scrubber.scrub_chunk(&data)
            }
            Some(Err(error)) => return Poll::Ready(Some(Err(error))),
            None => {
                self.body = None;
                self.scrubber.finish()
            }
        };
        Poll::Ready(Some(Ok(Frame::data(scrubbed.into()))))
    }
}
