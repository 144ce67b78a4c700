//! The queue of lines for one peer.
//!
//! Lines leave in the order in which they were queued, and those that are ready together leave in
//! one write. A peer that does not read makes senders wait, and misses the lines that were only
//! offered.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_protocol::lock;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::timeout;

/// Senders wait while this much is queued, not counting offered lines.
const MAX_SENT_BYTES: usize = 1 << 20;
/// Offered lines are dropped while this much of them is queued.
const MAX_OFFERED_BYTES: usize = 1 << 20;
/// A buffer that has grown past this size is shrunk once it has been written.
const MAX_RETAINED_BYTES: usize = 4 << 20;

/// A handle to one peer's queue. Its clones share that queue.
#[derive(Clone, Default)]
pub struct Outbox {
    shared: Arc<SharedQueue>,
}

#[derive(Default)]
struct SharedQueue {
    queue: Mutex<LineQueue>,
    /// Wakes the task that takes lines.
    filled: Notify,
    /// Wakes the senders that wait for room.
    emptied: Notify,
}

#[derive(Default)]
struct LineQueue {
    bytes: Vec<u8>,
    /// How many of `bytes` were only offered. Those keep no sender waiting.
    offered_bytes: usize,
    is_closed: bool,
}

impl Outbox {
    /// Queues one line made of `parts`, waiting for room. After [`Self::close`] the line is dropped.
    pub async fn send(&self, parts: &[&str]) {
        while self.is_full() {
            // Look again after registering, so that a wake-up in between is not missed.
            let emptied = self.shared.emptied.notified();
            if self.is_full() {
                emptied.await;
            }
        }
        self.send_now(parts);
    }

    /// Queues a line without waiting for room. This is only for the one short line that may follow
    /// a line from [`Self::send`], so that the queue stays bounded.
    pub fn send_now(&self, parts: &[&str]) {
        let mut queue = lock(&self.shared.queue);
        if queue.is_closed {
            return;
        }

        queue.bytes.reserve(line_length(parts));
        for part in parts {
            queue.bytes.extend_from_slice(part.as_bytes());
        }
        queue.bytes.push(b'\n');
        self.shared.filled.notify_one();
    }

    /// Queues a line that may be lost, unless the peer is behind with such lines. Returns whether
    /// the line was queued.
    pub fn offer(&self, parts: &[&str]) -> bool {
        let mut queue = lock(&self.shared.queue);
        if queue.is_closed || queue.offered_bytes >= MAX_OFFERED_BYTES {
            return false;
        }
        queue.offered_bytes += line_length(parts);
        drop(queue);

        self.send_now(parts);
        true
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.shared.queue).is_closed
    }

    fn is_full(&self) -> bool {
        let queue = lock(&self.shared.queue);
        let sent_bytes = queue.bytes.len() - queue.offered_bytes;
        sent_bytes >= MAX_SENT_BYTES && !queue.is_closed
    }

    /// Takes no more lines. Those that are already queued are still written.
    pub fn close(&self) {
        lock(&self.shared.queue).is_closed = true;
        self.shared.filled.notify_one();
        self.shared.emptied.notify_waiters();
    }

    /// Waits for lines, and swaps them into `batch`, which must be empty. Returns false once the
    /// queue is closed and empty.
    ///
    /// Cancelling this future loses no lines.
    pub async fn take(&self, batch: &mut Vec<u8>) -> bool {
        loop {
            {
                let mut queue = lock(&self.shared.queue);
                std::mem::swap(&mut queue.bytes, batch);
                queue.offered_bytes = 0;
                if batch.len() >= MAX_SENT_BYTES {
                    self.shared.emptied.notify_waiters();
                }
                if !batch.is_empty() {
                    return true;
                }
                if queue.is_closed {
                    return false;
                }
            }
            self.shared.filled.notified().await;
        }
    }

    /// Writes the queue to `writer` until it is closed and empty. Fails if the peer reads nothing
    /// for `stall_timeout`. Either way, the queue is closed afterwards.
    pub async fn pump(
        &self,
        writer: impl AsyncWrite + Unpin,
        stall_timeout: Duration,
    ) -> io::Result<()> {
        let result = self.write_until_closed(writer, stall_timeout).await;
        self.close();
        result
    }

    async fn write_until_closed(
        &self,
        mut writer: impl AsyncWrite + Unpin,
        stall_timeout: Duration,
    ) -> io::Result<()> {
        let mut batch = Vec::new();
        while self.take(&mut batch).await {
            let mut unwritten = batch.as_slice();
            while !unwritten.is_empty() {
                let Ok(written) = timeout(stall_timeout, writer.write(unwritten)).await else {
                    return Err(stall_error(stall_timeout));
                };
                unwritten = &unwritten[written?..];
            }
            writer.flush().await?;

            batch.clear();
            batch.shrink_to(MAX_RETAINED_BYTES);
        }
        Ok(())
    }
}

/// The length of the line that `parts` spell, with its ending.
fn line_length(parts: &[&str]) -> usize {
    let text_length: usize = parts.iter().map(|part| part.len()).sum();
    text_length + "\n".len()
}

fn stall_error(stall_timeout: Duration) -> io::Error {
    let seconds = stall_timeout.as_secs();
    io::Error::other(format!(
        "it read nothing for {seconds} s ([limits] stall_secs)"
    ))
}
