//! Relays a connection as HTTP requests, to put secrets into their headers and keep them out of the replies.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use ravenclaws_net::{NetError, Route};
use ravenclaws_policy::hosts::Destination;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use url::Url;

use super::authority;
use super::secret::{Scrubber, Secret};

const TLS_HANDSHAKE: u8 = 0x16;

fn failed(why: impl std::fmt::Display) -> NetError {
    NetError::Failed(why.to_string())
}

pub(super) async fn serve(
    inside: TcpStream,
    to: &Destination,
    route: &Route,
    secrets: Vec<Secret>,
) -> Result<(), NetError> {
    let mut first = [0];
    if inside.peek(&mut first).await? == 0 {
        return Ok(());
    }
    if first == [TLS_HANDSHAKE] {
        return relay(
            authority::acceptor(&to.host)
                .map_err(failed)?
                .accept(inside)
                .await?,
            &format!("https://{to}"),
            route,
            &secrets,
        )
        .await;
    }
    if to.host.is_public() && !secrets.is_empty() {
        return Err(failed(
            "a secret goes to a public host only over TLS; use https",
        ));
    }
    relay(inside, &format!("http://{to}"), route, &secrets).await
}

async fn relay(
    inside: impl AsyncRead + AsyncWrite + Unpin,
    origin: &str,
    route: &Route,
    secrets: &[Secret],
) -> Result<(), NetError> {
    let origin = Url::parse(origin).map_err(failed)?;
    let client = route.http_client(&origin)?;
    let service = hyper::service::service_fn(|request| forward(request, &origin, &client, secrets));
    match hyper::server::conn::http1::Builder::new()
        .serve_connection(TokioIo::new(inside), service)
        .await
    {
        Err(error) if error.is_user() || error.is_parse() => {
            Err(failed(ravenclaws_protocol::text::with_causes(&error)))
        }
        _ => Ok(()),
    }
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in [
        header::CONNECTION,
        header::TRANSFER_ENCODING,
        header::UPGRADE,
        header::TE,
        header::EXPECT,
    ] {
        headers.remove(name);
    }
}

async fn forward(
    request: Request<Incoming>,
    origin: &Url,
    client: &reqwest::Client,
    secrets: &[Secret],
) -> Result<Response<Scrubbed>, NetError> {
    let (mut head, body) = request.into_parts();
    // The connection's destination decides where it goes, whatever host the request names.
    let mut url = origin.clone();
    url.set_path(head.uri.path());
    url.set_query(head.uri.query());
    drop_hop_headers(&mut head.headers);
    head.headers.remove(header::HOST);
    // Our client asks only for what it can decompress, so that the reply can be searched.
    head.headers.remove(header::ACCEPT_ENCODING);
    let has_body = head.method != hyper::Method::HEAD;
    let scrubber = Scrubber::reveal(secrets, &mut head.headers);
    let reply = client
        .request(head.method, url)
        .headers(head.headers)
        .body(reqwest::Body::wrap(body))
        .send()
        .await?;
    let (mut head, body) = Response::from(reply).into_parts();
    if head
        .headers
        .get(header::CONTENT_ENCODING)
        .is_some_and(|coding| coding != "identity")
        && !secrets.is_empty()
    {
        return Err(failed(
            "the reply is compressed in a way that was not asked for, so it cannot be searched for the secret",
        ));
    }
    drop_hop_headers(&mut head.headers);
    // Scrubbing can change a body's length.
    if has_body {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    head.extensions.clear();
    for value in head.headers.values_mut() {
        *value = HeaderValue::from_bytes(&scrubber.whole(value.as_bytes())).map_err(failed)?;
    }
    Ok(Response::from_parts(
        head,
        Scrubbed {
            body: Some(body),
            scrubber,
        },
    ))
}

struct Scrubbed {
    /// `None` once it has ended.
    body: Option<reqwest::Body>,
    scrubber: Scrubber,
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Some(body) = &mut self.body else {
            return Poll::Ready(None);
        };
        let bytes = match ready!(Pin::new(body).poll_frame(context)).transpose()? {
            // Trailers are dropped.
            Some(frame) => self.scrubber.chunk(&frame.into_data().unwrap_or_default()),
            None => {
                self.body = None;
                self.scrubber.end()
            }
        };
        Poll::Ready(Some(Ok(Frame::data(bytes.into()))))
    }
}
