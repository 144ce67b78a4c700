//! Makes the response to one POST from what its session sends.
//!
//! If the answer is the first thing to be sent, the response is plain JSON. Otherwise it is a
//! stream of events, and the answer is its last.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::wire::{self, Frame, Message};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::backpressure::UnsentBytes;
use super::reply::{self, KEEP_ALIVE, KEEP_ALIVE_INTERVAL, Response};
use crate::diagnostics::{self, Party};
use crate::front::outgoing::{GatheredReply, combine_replies};
use crate::front::session::Session;
use crate::transport::Outbox;

/// What a client has posted, as far as the form of the response depends on it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PostedMessage {
    Request,
    Batch,
    /// A notification, a response or an invalid message.
    Other,
}

impl PostedMessage {
    pub fn of(frame: &Frame) -> Self {
        match frame.message {
            Message::Request { id: Some(_), .. } => Self::Request,
            Message::Batch(_) => Self::Batch,
            _ => Self::Other,
        }
    }
}

/// One POST that waits for its answers. It is dropped when its response is complete, or when the
/// client hangs up.
pub(super) struct PostExchange {
    pub era: Era,
    pub posted: PostedMessage,
    pub accepts_streams: bool,
    /// Holds what is sent before the answers. It is closed unless the client accepts streams.
    pub outbox: Outbox,
    /// Closes when all answers have been sent.
    pub answer_receiver: mpsc::UnboundedReceiver<GatheredReply>,
    /// The answers that have been received so far.
    pub answers: Vec<GatheredReply>,
    /// The session that was made for this POST alone, if the client has none. Such a client cannot
    /// cancel a request by a message, so its requests are cancelled when this is dropped.
    pub one_off_session: Option<Arc<Session>>,
    pub unsent: Arc<UnsentBytes>,
}

impl Drop for PostExchange {
    fn drop(&mut self) {
        self.outbox.close();
        if let Some(session) = &self.one_off_session {
            session.cancel_all();
        }
    }
}

impl PostExchange {
    /// Waits until there is something to send.
    pub async fn into_response(mut self) -> Response {
        match self.next_events().await {
            Some(first_events) => self.into_stream(first_events),
            None => self.complete_response(),
        }
    }

    /// The response when nothing precedes the answers.
    fn complete_response(&mut self) -> Response {
        let status = status_of(&self.answers, self.era);
        match self.take_answers() {
            Some(message) => reply::json(status, self.unsent.track(message.into())),
            // A request that was cancelled has no answer, so it gets a stream with nothing in it.
            None if self.posted == PostedMessage::Request => reply::event_stream(stream::empty()),
            None => reply::empty(StatusCode::ACCEPTED),
        }
    }

    fn into_stream(self, first_events: Bytes) -> Response {
        let rest = stream::unfold(Some(self), async |exchange| {
            let mut exchange = exchange?;
            if let Some(events) = exchange.next_events().await {
                return Some((events, Some(exchange)));
            }

            let message = exchange.take_answers()?;
            let last_event = reply::lines_as_events(message.as_bytes());
            Some((exchange.unsent.track(last_event), None))
        });
        reply::event_stream(stream::iter([first_events]).chain(rest))
    }

    /// The next events that precede the answers. Returns `None` once all answers have come.
    async fn next_events(&mut self) -> Option<Bytes> {
        let mut lines = Vec::new();
        loop {
            tokio::select! {
                biased;
                true = self.outbox.take(&mut lines) => {
                    return Some(self.unsent.track(reply::lines_as_events(&lines)));
                }
                answer = self.answer_receiver.recv() => self.answers.push(answer?),
                () = sleep(KEEP_ALIVE_INTERVAL), if self.accepts_streams => {
                    return Some(KEEP_ALIVE);
                }
            }
        }
    }

    /// The one message that carries the answers, if there are any.
    fn take_answers(&mut self) -> Option<String> {
        // Whatever comes after the answers goes on the session's own stream.
        self.outbox.close();

        let answers = mem::take(&mut self.answers);
        let message = combine_replies(&answers, self.posted == PostedMessage::Batch)?;
        diagnostics::sent(Party::Client, message.as_bytes());
        Some(message)
    }
}

/// The HTTP status of a response that holds these answers and nothing else.
fn status_of(answers: &[GatheredReply], era: Era) -> StatusCode {
    let [(id, reply)] = answers else {
        return StatusCode::OK;
    };

    // Where there are sessions, 404 means that the session has ended. Only without them does the
    // status repeat an error of the protocol.
    if era.has_error_statuses() {
        match wire::error_code(reply) {
            Some(wire::METHOD_NOT_FOUND) => return StatusCode::NOT_FOUND,
            Some(
                wire::HEADER_MISMATCH
                | wire::MISSING_CAPABILITY
                | wire::UNSUPPORTED_VERSION
                | wire::INVALID_REQUEST,
            ) => return StatusCode::BAD_REQUEST,
            _ => {}
        }
    }

    if id.is_none() {
        return StatusCode::BAD_REQUEST;
    }
    StatusCode::OK
}
