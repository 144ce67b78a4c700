//! What a running call holds of the log.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use ravenclaws_protocol::Reply;
use serde_json::{Value, json};

use super::log::{Log, LogError, Position};
use super::record::{members, now};
use super::write::{Draft, Written};

/// Writes records that point back to one call or launch. It may outlive the call, as a background job does.
#[derive(Clone)]
pub struct Recorder {
    log: Log,
    /// The type of the record that it points to, which is also the name of the member that points.
    opening: &'static str,
    seq: u64,
    origin: Arc<str>,
}

impl Recorder {
    pub fn seq(&self) -> u64 {
        self.seq
    }

    fn draft(&self, kind: &'static str, time: &str, members: &str) -> Draft {
        let members = format!("\"{}\":{},{members}", self.opening, self.seq);
        Draft {
            about: Some(self.origin.clone()),
            ..self.log.draft(kind, time, &members)
        }
    }

    fn screened(&self, details: &Value) -> String {
        self.log.context.screen.json(members(details))
    }

    /// Records something that is about to be done.
    pub async fn record(&self, kind: &'static str, details: &Value) -> Result<(), LogError> {
        self.log
            .append(self.draft(kind, &now(), &self.screened(details)))
            .await
            .map(drop)
    }

    /// Records something that has happened, with the next write.
    pub fn note(&self, kind: &'static str, details: &Value) {
        self.log
            .queue(self.draft(kind, &now(), &self.screened(details)));
    }
}

/// Proof that a call's intent is in the log. Dropped unfinished, it records that the call was cancelled.
pub struct Ticket {
    recorder: Recorder,
    began: Instant,
    /// The type of the closing record, until that is queued.
    closing: Option<&'static str>,
}

impl Ticket {
    pub(super) fn new(
        log: &Log,
        opening: &'static str,
        Written { seq, origin, .. }: Written,
        closing: &'static str,
    ) -> Self {
        Self {
            recorder: Recorder {
                log: log.clone(),
                opening,
                seq,
                origin,
            },
            began: Instant::now(),
            closing: Some(closing),
        }
    }

    pub fn age(&self) -> std::time::Duration {
        self.began.elapsed()
    }

    fn end(&mut self, time: &str, outcome: &str, more: &str) {
        if let Some(kind) = self.closing.take() {
            let members = format!(
                "\"outcome\":\"{outcome}\",\"duration_us\":{}{more}",
                self.began.elapsed().as_micros()
            );
            self.log.queue(self.draft(kind, time, &members));
        }
    }

    /// `inner` is where a chained instance recorded the same call.
    pub fn finish(mut self, reply: &Reply, inner: Option<&Position>) {
        let (time, body) = (now(), reply.body().as_str());
        let inner = inner
            .map(|inner| format!(",{}", self.screened(&json!({"inner": inner}))))
            .unwrap_or_default();
        let more = format!(
            ",\"digest\":\"{}\",\"bytes\":{}{inner}",
            self.log.digest(&time, body),
            body.len()
        );
        self.end(&time, if reply.succeeded() { "ok" } else { "error" }, &more);
    }

    /// Ends the ticket of a server or an installer.
    pub fn exited(mut self, reason: &str) {
        self.end(
            &now(),
            "ended",
            &format!(",{}", self.screened(&json!({"reason": reason}))),
        );
    }
}

impl Deref for Ticket {
    type Target = Recorder;

    fn deref(&self) -> &Recorder {
        &self.recorder
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.closing.is_some() {
            self.end(&now(), "cancelled", "");
        }
    }
}
