//! How frames leave for a client.
//!
//! Every frame that the front puts in a client's outbox passes through [`send`] or [`offer`], which
//! show it in the diagnostics.

use std::fmt::Display;
use std::sync::Arc;

use ravenclaws_protocol::{Raw, Reply, TraceContext, wire};
use tokio::sync::mpsc;

use crate::diagnostics::{self, Party};
use crate::transport::Outbox;

/// Queues the frame that `parts` spell, waiting for room.
pub(super) async fn send(outbox: &Outbox, parts: &[&str]) {
    outbox.send(parts).await;
    if diagnostics::shows_frames() && !outbox.is_closed() {
        show(parts);
    }
}

/// Queues a frame that may be dropped if the client is not reading. Returns whether it was queued.
pub(super) fn offer(outbox: &Outbox, parts: &[&str]) -> bool {
    let is_queued = outbox.offer(parts);
    if is_queued && diagnostics::shows_frames() {
        show(parts);
    }
    is_queued
}

fn show(parts: &[&str]) {
    diagnostics::sent(Party::Client, parts.concat().as_bytes());
}

/// The id of a request, if it has one that could be read, and the reply to it.
pub(super) type GatheredReply = (Option<Raw>, Reply);

/// Where the replies to one received message go.
#[derive(Clone)]
pub(super) struct ReplySink {
    /// Takes the frames that come before a reply, and the reply too unless that is `gathered`.
    pub outbox: Outbox,
    /// Takes the replies, if the transport sends them itself. The channel closes when all are in.
    /// It needs no bound, because a batch has a limited number of members.
    pub gathered: Option<mpsc::UnboundedSender<GatheredReply>>,
    /// The trace that the message's HTTP headers named.
    pub trace: Option<Arc<TraceContext>>,
}

impl ReplySink {
    pub async fn reply(&self, id: Option<&Raw>, reply: Reply) {
        match &self.gathered {
            Some(gathered) => {
                let _ = gathered.send((id.cloned(), reply));
            }
            None => send(&self.outbox, &wire::response(id, &reply)).await,
        }
    }
}

/// Returns the one message that carries these replies, if there are any.
pub(super) fn combine_replies(replies: &[GatheredReply], is_batch: bool) -> Option<String> {
    match replies {
        [] => None,
        // An error about a batch as a whole has no id, and is not put in an array.
        [(id, reply)] if !is_batch || id.is_none() => {
            Some(wire::response(id.as_ref(), reply).concat())
        }
        _ => {
            let responses: Vec<String> = replies
                .iter()
                .map(|(id, reply)| wire::response(id.as_ref(), reply).concat())
                .collect();
            Some(format!("[{}]", responses.join(",")))
        }
    }
}

/// The error for a message that cannot be parsed.
pub(super) fn parse_error(why: impl Display) -> Reply {
    let message = format!("the message cannot be read: {why}");
    Reply::error(wire::PARSE_ERROR, message)
}
