//! An HTTP server for a few small requests, each read whole before it is answered.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, ORIGIN};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use ravenclaws_policy::hosts::Host;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const REQUEST_BYTES: usize = 128 << 10;
const MAX_CONNECTIONS: usize = 256;
/// For a request's head, and again for its body.
const READ_WAIT: Duration = Duration::from_secs(10);
/// After this, a connection ends with the request that it is serving.
const CONNECTION_LIFE: Duration = Duration::from_secs(120);
const LAST_WAIT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub const PLAIN: &str = "text/plain; charset=utf-8";

pub fn response(
    status: StatusCode,
    kind: &'static str,
    body: impl Into<String>,
) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub async fn read_whole(request: Request<Incoming>) -> Result<Request<Bytes>, Response<String>> {
    let (head, body) = request.into_parts();
    let (status, why) =
        match tokio::time::timeout(READ_WAIT, Limited::new(body, REQUEST_BYTES).collect()).await {
            Ok(Ok(body)) => return Ok(Request::from_parts(head, body.to_bytes())),
            Ok(Err(_)) => (
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a request may be {} KiB\n", REQUEST_BYTES >> 10),
            ),
            Err(_) => (
                StatusCode::REQUEST_TIMEOUT,
                "the request came too slowly\n".into(),
            ),
        };
    Err(response(status, PLAIN, why))
}

/// Serves until it is dropped.
pub async fn serve<F>(
    listener: TcpListener,
    answer: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static,
) -> Infallible
where
    F: Future<Output = Response<String>> + Send,
{
    let (answer, room) = (Arc::new(answer), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    loop {
        let (Ok(seat), Ok((stream, _))) =
            (room.clone().acquire_owned().await, listener.accept().await)
        else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let answer = answer.clone();
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| async {
                Ok::<_, Infallible>(match read_whole(request).await {
                    Ok(request) => answer(request).await,
                    Err(refusal) => refusal,
                })
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new())
                .header_read_timeout(READ_WAIT)
                .max_buf_size(REQUEST_BYTES);
            let mut connection =
                std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
            if tokio::time::timeout(CONNECTION_LIFE, connection.as_mut())
                .await
                .is_err()
            {
                connection.as_mut().graceful_shutdown();
                let _ = tokio::time::timeout(LAST_WAIT, connection).await;
            }
            drop(seat);
        });
    }
}

/// Refuses a request that was not addressed to this machine, or that another site's page made.
pub fn check_local<B>(request: &Request<B>) -> Result<(), &'static str> {
    let header = |name| {
        request
            .headers()
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    let host = header(HOST.as_str())
        .filter(|_| request.headers().get_all(HOST).iter().count() == 1)
        .unwrap_or_default();
    let is_local = |authority: &str| {
        let authority = authority
            .parse::<hyper::http::uri::Authority>()
            .ok()
            .filter(|_| !authority.contains('@'));
        authority
            .and_then(|authority| Host::parse(authority.host()))
            .is_some_and(|host| host.is_loopback())
    };
    // Any other name is one that a page has pointed at this machine.
    if !is_local(host)
        || request
            .uri()
            .authority()
            .is_some_and(|named| !is_local(named.as_str()))
    {
        return Err("the `Host` must be localhost or a loopback address");
    }
    // Not even a page from another local port has any business here.
    let is_foreign = header(ORIGIN.as_str())
        .is_some_and(|origin| !origin.eq_ignore_ascii_case(&format!("http://{host}")));
    if is_foreign || matches!(header("sec-fetch-site"), Some("cross-site" | "same-site")) {
        return Err("a web page's request is not served: its `Origin` is not this address");
    }
    Ok(())
}
