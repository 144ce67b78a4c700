//! One POST to `/mcp`: its body, its era, and the session that takes it.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::{HeaderMap, Request, StatusCode};
use ravenclaws_protocol::compat::{self, Era};
use ravenclaws_protocol::wire::mirror::{EVENT_STREAM, JSON, SESSION_HEADER, VERSION_HEADER};
use ravenclaws_protocol::wire::{Frame, Message};
use ravenclaws_protocol::{Raw, Reply, TraceContext, wire};
use tokio::sync::mpsc;

use super::entrance::Pass;
use super::reply::{self, Exchange, Response, refusal};
use super::{Service, headers};
use crate::front::greeting::{era_of, lacking, unsupported};
use crate::front::session::{Back, Session, unreadable};
use crate::transport::Outbox;

fn bad_request(id: Option<&Raw>, error: &Reply) -> Box<Response> {
    Box::new(reply::json(
        StatusCode::BAD_REQUEST,
        wire::response(id, error).concat(),
    ))
}

fn takes_streams(headers: &HeaderMap) -> bool {
    let mut accepted = headers
        .get_all(ACCEPT)
        .iter()
        .map(|value| value.to_str().unwrap_or_default())
        .peekable();
    accepted.peek().is_none()
        || accepted.any(|kinds| kinds.contains(EVENT_STREAM) || kinds.contains("/*"))
}

impl Service {
    async fn read_body(&self, mut body: Incoming) -> Result<Vec<u8>, Box<Response>> {
        let (limits, refused) = (&self.front.limits, |status, why: &str| {
            Box::new(refusal(status, why))
        });
        let (mut bytes, mut held) = (Vec::new(), Vec::new());
        let stalled = |_| {
            refused(
                StatusCode::REQUEST_TIMEOUT,
                "the rest of the message did not come ([limits] stall_secs)",
            )
        };
        while body.size_hint().lower().saturating_add(bytes.len() as u64)
            <= limits.message_bytes() as u64
        {
            let Some(frame) = tokio::time::timeout(limits.stall_timeout(), body.frame())
                .await
                .map_err(stalled)?
            else {
                return Ok(bytes);
            };
            let chunk = frame
                .map_err(|error| refused(StatusCode::BAD_REQUEST, &error.to_string()))?
                .into_data()
                .unwrap_or_default();
            let more = (bytes.len() + chunk.len()).div_ceil(1024) - bytes.len().div_ceil(1024);
            let room = self.front.held.try_acquire_many(more as u32);
            held.extend(
                Some(room.map_err(|_| {
                    refused(StatusCode::SERVICE_UNAVAILABLE, &self.front.why_full())
                })?)
                .filter(|_| more > 0),
            );
            bytes.extend_from_slice(&chunk);
        }
        Err(refused(
            StatusCode::PAYLOAD_TOO_LARGE,
            &limits.too_large("the message"),
        ))
    }

    /// The era of a request whose headers and `_meta` are in order.
    async fn era_of(
        &self,
        headers: &HeaderMap,
        frame: &Frame,
        passing: &Session,
    ) -> Result<Era, Box<Response>> {
        let version = headers::value_of(headers, VERSION_HEADER).ok().flatten();
        let is_older = |version: &str| compat::HANDSHAKE_VERSIONS.contains(&version);
        let Message::Request {
            id: id @ Some(_),
            method,
            params,
        } = &frame.message
        else {
            return Ok(if version.as_deref() == Some(compat::STATELESS_VERSION) {
                Era::Modern
            } else {
                Era::Handshake
            });
        };
        let (id, meta) = (id.as_ref(), params.object_or_empty("_meta"));
        let marked = meta.string(compat::VERSION_KEY);
        match version.as_deref() {
            // `initialize` settles the version itself.
            _ if marked.is_some() || method == "initialize" => {}
            Some(compat::STATELESS_VERSION) => {
                return Err(bad_request(id, &lacking(compat::VERSION_KEY)));
            }
            Some(version) if !is_older(version) => {
                return Err(bad_request(id, &unsupported(version)));
            }
            _ => {}
        }
        let is_modern = marked.is_some_and(|version| !is_older(&version));
        if let Err(why) = headers::check(headers, method, params, is_modern, &passing.gate()).await
        {
            return Err(bad_request(
                id,
                &passing
                    .refuse(method, params, &why, wire::HEADER_MISMATCH)
                    .await,
            ));
        }
        era_of(Some(&meta)).map_err(|error| bad_request(id, &error))
    }

    pub(super) async fn post(
        &self,
        request: Request<Incoming>,
        pass: &Pass,
    ) -> Result<Response, Box<Response>> {
        let (head, body) = request.into_parts();
        // A page can send any other type without asking first.
        let kind = head
            .headers
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok()?.parse::<mime::Mime>().ok());
        if kind.is_none_or(|kind| kind.essence_str() != JSON) {
            return Err(Box::new(refusal(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the `Content-Type` must be application/json",
            )));
        }
        let frame = Frame::parse(self.read_body(body).await?, self.front.limits.message_depth);
        let frame = frame.map_err(|why| bad_request(None, &unreadable(why)))?;
        let passing = Session::passing(&self.front, &pass.principal, self.slots_of(pass));
        let era = self.era_of(&head.headers, &frame, &passing).await?;
        let (is_request, is_opening) = match &frame.message {
            Message::Request {
                id: Some(_),
                method,
                ..
            } => (true, method == "initialize"),
            _ => (false, false),
        };
        let named = if era.has_sessions() {
            Some(
                self.sessions
                    .named_in(&head.headers, &self.front, pass)
                    .await,
            )
        } else {
            None
        };
        let open = match named {
            None => None,
            Some(Err(_) | Ok(None)) if is_opening => {
                Some(self.sessions.begin(&self.front, pass, None)?)
            }
            Some(named) => named?,
        };
        let trace = head
            .headers
            .get(TraceContext::KEY)
            .and_then(|value| TraceContext::parse(value.to_str().ok()?))
            .map(Arc::new);
        let (outbox, (gathered, answers)) = (Outbox::default(), mpsc::unbounded_channel());
        let takes_streams = takes_streams(&head.headers);
        if !takes_streams {
            outbox.close();
        }
        let session = open.as_ref().map_or(&passing, |open| &open.session).clone();
        let exchange = Exchange {
            outbox: outbox.clone(),
            answers,
            gathered: Vec::new(),
            is_batch: matches!(frame.message, Message::Batch(_)),
            // With no session to cancel it in, a request ends with its connection.
            passing: open.is_none().then_some(passing),
            unsent: Arc::clone(&self.unsent),
        };
        session
            .receive(
                frame,
                &Back {
                    outbox,
                    gathered: Some(gathered),
                    trace,
                },
            )
            .await;
        let mut response = exchange.respond(era, is_request, takes_streams).await;
        response
            .headers_mut()
            .extend(open.filter(|_| is_opening).map(|open| {
                (
                    hyper::header::HeaderName::from_static(SESSION_HEADER),
                    open.id.clone(),
                )
            }));
        Ok(response)
    }
}
