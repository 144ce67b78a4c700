//! Reads a pipe with one system call for each message.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use nix::unistd::read;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::unix::pipe::Receiver;

/// The reading end of a pipe.
///
/// A short read shows that a pipe is empty, whereas tokio would read once more to find that out.
/// This does not hold for a pipe in packet mode (`O_DIRECT`), which standard streams are not.
pub struct Pipe(pub Receiver);

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let receiver = &self.0;
        loop {
            ready!(receiver.poll_read_ready(context))?;

            let mut bytes_read = None;
            let attempt = receiver.try_io(|| {
                let length = read(receiver, buffer.initialize_unfilled())?;
                bytes_read = Some(length);
                // `WouldBlock` makes tokio clear the pipe's readiness, and wait for the next event.
                let is_short_read = length > 0 && length < buffer.remaining();
                if is_short_read {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                Ok(())
            });

            if let Some(length) = bytes_read {
                buffer.advance(length);
                return Poll::Ready(Ok(()));
            }
            if let Err(error) = attempt
                && error.kind() != io::ErrorKind::WouldBlock
            {
                return Poll::Ready(Err(error));
            }
        }
    }
}
