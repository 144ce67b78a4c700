//! A witness's HTTP front: `POST /add-checkpoint` and `GET /<origin hash>/checkpoint`.

use std::convert::Infallible;

use bytes::Bytes;
use hyper::{Method, Request, StatusCode};
use ravenclaws_net::site;
use tokio::net::TcpListener;

use super::ledger::{Ledger, Response};

fn answer(ledger: &Ledger, request: &Request<Bytes>) -> Result<Response, Response> {
    let path = request.uri().path();
    match (
        request.method(),
        path,
        path.strip_prefix('/')
            .and_then(|path| path.strip_suffix("/checkpoint")),
    ) {
        (&Method::POST, "/add-checkpoint", _) => {
            ledger.add_checkpoint(str::from_utf8(request.body()).unwrap_or_default())
        }
        (&Method::GET, _, Some(origin_hash)) => ledger.latest(origin_hash),
        (_, "/add-checkpoint", _) | (_, _, Some(_)) => {
            Err((StatusCode::METHOD_NOT_ALLOWED, "wrong method\n".into()))
        }
        _ => Err((
            StatusCode::NOT_FOUND,
            "this is a witness; see c2sp.org/tlog-witness\n".into(),
        )),
    }
}

/// Serves until it is dropped. The runtime must have one thread.
pub async fn serve(listener: TcpListener, ledger: Ledger) -> Infallible {
    let respond = move |request| {
        let (Ok((status, body)) | Err((status, body))) = answer(&ledger, &request);
        let kind = if status == StatusCode::CONFLICT {
            "text/x.tlog.size"
        } else {
            site::PLAIN
        };
        std::future::ready(site::response(status, kind, body))
    };
    site::serve(listener, respond).await
}
