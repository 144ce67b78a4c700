//! A witness's HTTP front: `POST /add-checkpoint` and `GET /<origin hash>/checkpoint`.

use std::convert::Infallible;
use std::future::ready;

use bytes::Bytes;
use hyper::{Method, Request, StatusCode};
use ravenclaws_net::site;
use tokio::net::TcpListener;

use super::ledger::{WitnessLedger, WitnessRefusal};

/// The content type of a body that is a tree's size.
const SIZE_CONTENT_TYPE: &str = "text/x.tlog.size";

/// Serves until the future is dropped. The runtime must have one thread.
pub async fn serve(listener: TcpListener, ledger: WitnessLedger) -> Infallible {
    let respond = move |request| {
        let response = match route(&ledger, &request) {
            Ok(body) => site::response(StatusCode::OK, site::PLAIN_TEXT, body),
            Err(refusal) => {
                let content_type = match refusal {
                    WitnessRefusal::WrongOldSize { .. } => SIZE_CONTENT_TYPE,
                    _ => site::PLAIN_TEXT,
                };
                site::response(status_of(&refusal), content_type, format!("{refusal}\n"))
            }
        };
        ready(response)
    };
    site::serve(listener, respond).await
}

fn route(ledger: &WitnessLedger, request: &Request<Bytes>) -> Result<String, WitnessRefusal> {
    let path = request.uri().path();
    if path == "/add-checkpoint" {
        if request.method() != Method::POST {
            return Err(WitnessRefusal::WrongMethod);
        }
        return ledger.add_checkpoint(str::from_utf8(request.body()).unwrap_or_default());
    }

    if let Some(rest) = path.strip_prefix('/')
        && let Some(origin_hash) = rest.strip_suffix("/checkpoint")
    {
        if request.method() != Method::GET {
            return Err(WitnessRefusal::WrongMethod);
        }
        return ledger.latest(origin_hash);
    }
    Err(WitnessRefusal::UnknownPath)
}

fn status_of(refusal: &WitnessRefusal) -> StatusCode {
    match refusal {
        WitnessRefusal::Malformed
        | WitnessRefusal::OldSizeTooLarge
        | WitnessRefusal::OriginTooLong => StatusCode::BAD_REQUEST,
        WitnessRefusal::NotSigned => StatusCode::FORBIDDEN,
        WitnessRefusal::UnknownPath
        | WitnessRefusal::NothingCosigned
        | WitnessRefusal::UnknownOrigin => StatusCode::NOT_FOUND,
        WitnessRefusal::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
        WitnessRefusal::WrongOldSize { .. } => StatusCode::CONFLICT,
        WitnessRefusal::Inconsistent => StatusCode::UNPROCESSABLE_ENTITY,
        WitnessRefusal::Storage => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
