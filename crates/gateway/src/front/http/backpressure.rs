//! Drops a connection whose client reads nothing, and does so sooner while much waits to be sent.
//!
//! What slow clients leave unread therefore stays bounded, and no other client waits for them.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use ravenclaws_protocol::Limits;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, interval};

/// Turns MiB into bytes.
const MIB_SHIFT: u32 = 20;
/// How long a client may read nothing while more than `held_mb` waits for all clients together.
const STALL_TIMEOUT_UNDER_PRESSURE: Duration = Duration::from_millis(500);

/// Counts the bytes that wait to be written, on all connections together.
pub(super) struct UnsentBytes {
    total: AtomicUsize,
    /// Above this total, stalled clients are dropped sooner.
    pressure_threshold: usize,
    normal_stall_timeout: Duration,
}

impl UnsentBytes {
    pub fn new(limits: &Limits) -> Arc<Self> {
        Arc::new(Self {
            total: AtomicUsize::new(0),
            pressure_threshold: (limits.held_mb << MIB_SHIFT) as usize,
            normal_stall_timeout: limits.stall_timeout(),
        })
    }

    /// Returns `bytes` as a buffer that is counted until it has been written and dropped.
    pub fn track(self: &Arc<Self>, bytes: Vec<u8>) -> Bytes {
        self.total.fetch_add(bytes.len(), Ordering::Relaxed);
        Bytes::from_owner(TrackedBuffer {
            bytes,
            unsent: Arc::clone(self),
        })
    }

    /// How long a client may read nothing at present.
    fn stall_timeout(&self) -> Duration {
        if self.total.load(Ordering::Relaxed) > self.pressure_threshold {
            STALL_TIMEOUT_UNDER_PRESSURE
        } else {
            self.normal_stall_timeout
        }
    }
}

struct TrackedBuffer {
    bytes: Vec<u8>,
    unsent: Arc<UnsentBytes>,
}

impl AsRef<[u8]> for TrackedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for TrackedBuffer {
    fn drop(&mut self) {
        let length = self.bytes.len();
        self.unsent.total.fetch_sub(length, Ordering::Relaxed);
    }
}

/// A stream whose writes fail once they have made no progress for too long.
pub(super) struct StallLimitedStream {
    stream: TcpStream,
    unsent: Arc<UnsentBytes>,
    stall: Option<WriteStall>,
}

/// A time during which no write has made progress.
struct WriteStall {
    since: Instant,
    /// Wakes the writer to check again, because the timeout changes with the pressure.
    recheck: Interval,
}

impl StallLimitedStream {
    pub fn new(stream: TcpStream, unsent: Arc<UnsentBytes>) -> Self {
        Self {
            stream,
            unsent,
            stall: None,
        }
    }

    /// Notes that a write could not proceed, and arranges for the task to be woken again.
    fn has_stalled_too_long(&mut self, context: &mut Context<'_>) -> bool {
        let stall = self.stall.get_or_insert_with(|| WriteStall {
            since: Instant::now(),
            recheck: interval(STALL_TIMEOUT_UNDER_PRESSURE),
        });
        // Only a poll that is pending registers the waker.
        while stall.recheck.poll_tick(context).is_ready() {}

        stall.since.elapsed() >= self.unsent.stall_timeout()
    }
}

impl AsyncRead for StallLimitedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for StallLimitedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        if written.is_ready() {
            self.stall = None;
            return written;
        }

        if self.has_stalled_too_long(context) {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        Poll::Pending
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
