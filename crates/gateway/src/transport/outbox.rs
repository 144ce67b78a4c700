//! The queue of lines for one peer. Lines that are ready together leave in one write.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_protocol::lock;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

/// Senders wait while this much is queued.
const QUEUE_BYTES: usize = 1 << 20;
/// Notifications are dropped while this much of them is queued.
const ADVICE_BYTES: usize = 1 << 20;
/// A buffer that grew past this is freed once it is written.
const KEPT_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    /// How many of those bytes were only offered. They keep no sender waiting.
    advice: usize,
    closed: bool,
}

#[derive(Clone, Default)]
pub struct Outbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    filled: Notify,
    emptied: Notify,
}

impl Outbox {
    /// Queues one line made of `parts`, waiting for room. After [`Self::close`] the line is dropped.
    pub async fn send(&self, parts: &[&str]) {
        while self.is_full() {
            let emptied = self.0.emptied.notified();
            if self.is_full() {
                emptied.await;
            }
        }
        self.send_now(parts);
    }

    /// Queues without waiting for room: for the one short line that may follow a line sent with [`Self::send`].
    pub fn send_now(&self, parts: &[&str]) {
        let mut queue = lock(&self.0.queue);
        if !queue.closed {
            queue
                .bytes
                .reserve(parts.iter().map(|part| part.len()).sum::<usize>() + 1);
            parts
                .iter()
                .for_each(|part| queue.bytes.extend_from_slice(part.as_bytes()));
            queue.bytes.push(b'\n');
            self.0.filled.notify_one();
        }
    }

    /// Queues a line that may be lost, unless the peer is behind with such lines. Returns whether it did.
    pub fn offer(&self, parts: &[&str]) -> bool {
        let mut queue = lock(&self.0.queue);
        if queue.closed || queue.advice >= ADVICE_BYTES {
            return false;
        }
        queue.advice += parts.iter().map(|part| part.len()).sum::<usize>() + 1;
        drop(queue);
        self.send_now(parts);
        true
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.0.queue).closed
    }

    fn is_full(&self) -> bool {
        let queue = lock(&self.0.queue);
        queue.bytes.len() - queue.advice >= QUEUE_BYTES && !queue.closed
    }

    /// Takes no more lines. Those already queued are still written.
    pub fn close(&self) {
        lock(&self.0.queue).closed = true;
        self.0.filled.notify_one();
        self.0.emptied.notify_waiters();
    }

    /// Waits for lines, and swaps them into the empty `batch`. Returns false once the queue is closed and empty.
    /// Cancelling loses nothing.
    pub async fn take(&self, batch: &mut Vec<u8>) -> bool {
        loop {
            {
                let mut queue = lock(&self.0.queue);
                std::mem::swap(&mut queue.bytes, batch);
                queue.advice = 0;
                if batch.len() >= QUEUE_BYTES {
                    self.0.emptied.notify_waiters();
                }
                if queue.closed || !batch.is_empty() {
                    return !batch.is_empty();
                }
            }
            self.0.filled.notified().await;
        }
    }

    /// Writes the queue to `writer` until it is closed and empty. Fails if the peer reads nothing for `stall`.
    pub async fn pump(&self, writer: impl AsyncWrite + Unpin, stall: Duration) -> io::Result<()> {
        let result = self.write_all(writer, stall).await;
        self.close();
        result
    }

    async fn write_all(
        &self,
        mut writer: impl AsyncWrite + Unpin,
        stall: Duration,
    ) -> io::Result<()> {
        let stalled = |_| {
            io::Error::other(format!(
                "it read nothing for {} s ([limits] stall_secs)",
                stall.as_secs()
            ))
        };
        let mut batch = Vec::new();
        while self.take(&mut batch).await {
            let mut rest = &batch[..];
            while !rest.is_empty() {
                rest = &rest[tokio::time::timeout(stall, writer.write(rest))
                    .await
                    .map_err(stalled)??..];
            }
            writer.flush().await?;
            batch.clear();
            batch.shrink_to(KEPT_BYTES);
        }
        Ok(())
    }
}
