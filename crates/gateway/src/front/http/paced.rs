//! Drops a connection whose client reads nothing, and sooner while much waits to be sent, so that what
//! slow clients leave unread stays bounded and no other client waits for them.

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
use tokio::time::{Instant, Interval};

/// How long a client may read nothing while more than `held_mb` waits for all of them.
const UNDER_PRESSURE: Duration = Duration::from_millis(500);

pub(super) struct Unsent {
    bytes: AtomicUsize,
    most: usize,
    stall: Duration,
}

struct Counted(Vec<u8>, Arc<Unsent>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.bytes.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

impl Unsent {
    pub fn new(limits: &Limits) -> Arc<Self> {
        Arc::new(Self {
            bytes: AtomicUsize::new(0),
            most: (limits.held_mb << 20) as usize,
            stall: limits.stall_timeout(),
        })
    }

    /// `bytes`, which count until they have been written.
    pub fn count(self: &Arc<Self>, bytes: Vec<u8>) -> Bytes {
        self.bytes.fetch_add(bytes.len(), Ordering::Relaxed);
        Bytes::from_owner(Counted(bytes, self.clone()))
    }
}

pub(super) struct Paced {
    stream: TcpStream,
    unsent: Arc<Unsent>,
    /// Since when no write has made progress, and when to look again.
    stalled: Option<(Instant, Interval)>,
}

impl Paced {
    pub fn new(stream: TcpStream, unsent: Arc<Unsent>) -> Self {
        Self {
            stream,
            unsent,
            stalled: None,
        }
    }
}

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Paced {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self {
            stream,
            unsent,
            stalled,
        } = self.get_mut();
        if let Poll::Ready(written) = Pin::new(stream).poll_write_vectored(context, slices) {
            *stalled = None;
            return Poll::Ready(written);
        }
        let (since, looks) =
            stalled.get_or_insert_with(|| (Instant::now(), tokio::time::interval(UNDER_PRESSURE)));
        while looks.poll_tick(context).is_ready() {}
        let patience = if unsent.bytes.load(Ordering::Relaxed) > unsent.most {
            UNDER_PRESSURE
        } else {
            unsent.stall
        };
        if since.elapsed() >= patience {
            Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
        } else {
            Poll::Pending
        }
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
