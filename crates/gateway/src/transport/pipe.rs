//! Reads a pipe with one system call for each message.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::unix::pipe::Receiver;

/// A short read shows that a pipe is empty, where tokio would read again to be told so. That does not hold for a pipe
/// in packet mode (`O_DIRECT`), which stdio is not.
pub struct Pipe(pub Receiver);

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_read_ready(context))?;
            let mut read = None;
            let tried = self.0.try_io(|| {
                let length =
                    *read.insert(nix::unistd::read(&self.0, buffer.initialize_unfilled())?);
                if (1..buffer.remaining()).contains(&length) {
                    Err(io::ErrorKind::WouldBlock.into())
                } else {
                    Ok(())
                }
            });
            match (read, tried) {
                (Some(length), _) => {
                    buffer.advance(length);
                    return Poll::Ready(Ok(()));
                }
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                (None, _) => {}
            }
        }
    }
}
