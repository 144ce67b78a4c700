//! One client on standard input and output. Standard output carries protocol frames only.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use ravenclaws_protocol::wire::{Frame, Message};
use ravenclaws_protocol::{Principal, Reply, wire};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Front;
use super::session::{Back, Session, message_of, unreadable};
use crate::instance::Instance;
use crate::transport::{Line, Lines, Outbox};

/// A standard stream. Polling it sets a flag that other processes may share, so that is put back afterwards.
struct Stream {
    file: std::fs::File,
    flags: OFlag,
}

enum Pollable {
    Pipe(OwnedFd),
    /// Node gives its children sockets.
    Socket(UnixStream),
}

impl Stream {
    fn new(stream: impl AsFd) -> io::Result<Self> {
        Ok(Self {
            flags: OFlag::from_bits_retain(fcntl(&stream, FcntlArg::F_GETFL)?),
            file: stream.as_fd().try_clone_to_owned()?.into(),
        })
    }

    /// `None` for a file or a terminal, which tokio serves from a thread at the cost of a hand-off for each read.
    fn pollable(&self) -> io::Result<Option<Pollable>> {
        let (kind, fd) = (
            self.file.metadata()?.file_type(),
            OwnedFd::from(self.file.try_clone()?),
        );
        if !kind.is_socket() {
            return Ok(kind.is_fifo().then_some(Pollable::Pipe(fd)));
        }
        let socket = std::os::unix::net::UnixStream::from(fd);
        socket.set_nonblocking(true)?;
        Ok(Some(Pollable::Socket(UnixStream::from_std(socket)?)))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = fcntl(&self.file, FcntlArg::F_SETFL(self.flags));
    }
}

/// Takes every line, and then waits until all are answered.
async fn read(input: impl AsyncRead + Unpin, session: &Arc<Session>, outbox: &Outbox) {
    let limits = session.front.limits;
    let (mut lines, mut batches) = (Lines::new(input, limits.message_bytes()), JoinSet::new());
    let back = Back {
        outbox: outbox.clone(),
        gathered: None,
        trace: None,
    };
    while let Some(line) = lines.next().await {
        let frame = match line {
            Line::Whole(line) => Frame::parse(line, limits.message_depth).map_err(unreadable),
            Line::TooLong => Err(Reply::error(
                wire::INVALID_REQUEST,
                limits.too_large("the message"),
            )),
        };
        match frame {
            Err(error) => outbox.send(&wire::response(None, &error)).await,
            Ok(
                batch @ Frame {
                    message: Message::Batch(_),
                    ..
                },
            ) => {
                let ((gathered, mut answers), outbox) = (mpsc::unbounded_channel(), outbox.clone());
                session
                    .receive(
                        batch,
                        &Back {
                            gathered: Some(gathered),
                            ..back.clone()
                        },
                    )
                    .await;
                while batches.try_join_next().is_some() {}
                if batches.len() as u64 >= limits.running_calls {
                    batches.join_next().await;
                }
                batches.spawn(async move {
                    let mut all = Vec::new();
                    while answers.recv_many(&mut all, usize::MAX).await > 0 {}
                    if let Some(message) = message_of(&all, true) {
                        outbox.send(&[&message]).await;
                    }
                });
            }
            Ok(frame) => session.receive(frame, &back).await,
        }
    }
    session.hang_up();
    session.front.drained().await;
    batches.join_all().await;
}

/// Serves until the input ends and what is in flight has been answered, or until `interrupted`.
pub async fn serve_stdio(
    instance: Arc<Instance>,
    interrupted: impl Future<Output = ()>,
) -> io::Result<()> {
    let (stdin, stdout) = (Stream::new(io::stdin())?, Stream::new(io::stdout())?);
    let input: Box<dyn AsyncRead + Unpin + Send> = match stdin.pollable()? {
        Some(Pollable::Pipe(fd)) => {
            Box::new(crate::transport::Pipe(pipe::Receiver::from_owned_fd(fd)?))
        }
        Some(Pollable::Socket(socket)) => Box::new(socket),
        None => Box::new(tokio::io::stdin()),
    };
    let output: Box<dyn AsyncWrite + Unpin + Send> = match stdout.pollable()? {
        Some(Pollable::Pipe(fd)) => Box::new(pipe::Sender::from_owned_fd(fd)?),
        Some(Pollable::Socket(socket)) => Box::new(socket),
        None => Box::new(tokio::io::stdout()),
    };
    let (front, outbox) = (Front::new(instance), Outbox::default());
    let (session, stall) = (
        Session::new(&front, Principal::local(), outbox.clone(), None),
        front.limits.stall_timeout(),
    );
    // Tasks of their own, so that a frame wakes only the one that it concerns.
    let reader = tokio::spawn({
        let (session, outbox) = (session.clone(), outbox.clone());
        async move {
            read(input, &session, &outbox).await;
            outbox.close();
        }
    });
    let writer = tokio::spawn(async move { outbox.pump(output, stall).await });
    let ended = tokio::select! {
        written = writer => written?,
        () = interrupted => Ok(()),
    };
    reader.abort();
    session.cancel_all();
    front.drained().await;
    match ended {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(io::Error::other(format!(
            "the client is disconnected: {error}"
        ))),
        _ => Ok(()),
    }
}
