//! A jail as this process sees it: its helper, its streams, and the connections that it asks for.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{Shutdown, shutdown};
use ravenclaws_audit::{Recorder, TicketRef};
use ravenclaws_jail::{HelperEvent, ProgramExit, Violation, start_helper};
use ravenclaws_sys::channel;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;

use super::Spec;
use super::violations::Violations;
use crate::egress::Egress;

/// Open connections of one jail. Each takes two of this process's descriptors.
const MAX_CONNECTIONS: usize = 256;
/// How long what a program sent just before it ended may take to leave.
const LINGER: Duration = Duration::from_secs(30);

/// Dropping it ends every process in the jail.
pub struct Jail {
    control: UnixStream,
    egress: Arc<Egress>,
    connections: JoinSet<()>,
    stops: Violations,
    is_killed: bool,
    ending: Option<ProgramExit>,
}

pub struct Streams {
    pub input: pipe::Sender,
    pub output: pipe::Receiver,
    pub errors: pipe::Receiver,
}

pub struct Outputs {
    pub output: pipe::Receiver,
    pub errors: pipe::Receiver,
}

fn pollable(socket: OwnedFd) -> io::Result<UnixStream> {
    fcntl(&socket, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    UnixStream::from_std(socket.into())
}

async fn receive(socket: &UnixStream) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    socket
        .async_io(Interest::READABLE, || Ok(channel::receive(socket)?))
        .await
}

/// Tells the broker to connect the program, and returns our end of that connection.
async fn accept(line: OwnedFd) -> io::Result<TcpStream> {
    let line = pollable(line)?;
    channel::send(&line, b"accept", &[])?;
    let stream = std::net::TcpStream::from(
        receive(&line)
            .await?
            .1
            .pop()
            .ok_or(io::ErrorKind::ConnectionAborted)?,
    );
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    TcpStream::from_std(stream)
}

impl Jail {
    /// What the jail stops goes into `stops`.
    pub fn start(ticket: TicketRef<'_, Spec>, stops: &Violations) -> io::Result<(Self, Streams)> {
        let (its_input, input) = io::pipe()?;
        let (jail, Outputs { output, errors }) =
            Self::start_reading(its_input.into(), ticket, stops)?;
        let input = pipe::Sender::from_owned_fd(input.into())?;
        Ok((
            jail,
            Streams {
                input,
                output,
                errors,
            },
        ))
    }

    /// The program's input is `/dev/null`. Given an empty pipe, `rg` would search that in place of its folder.
    pub fn start_without_input(
        ticket: TicketRef<'_, Spec>,
        stops: &Violations,
    ) -> io::Result<(Self, Outputs)> {
        Self::start_reading(std::fs::File::open("/dev/null")?.into(), ticket, stops)
    }

    fn start_reading(
        its_input: OwnedFd,
        ticket: TicketRef<'_, Spec>,
        stops: &Violations,
    ) -> io::Result<(Self, Outputs)> {
        let spec = ticket.action();
        let (control, far_end) = channel::pair()?;
        let mut message = std::fs::File::from(memfd_create("jail", MFdFlags::MFD_CLOEXEC)?);
        message.write_all(&serde_json::to_vec(spec)?)?;
        let (output, its_output) = io::pipe()?;
        let (errors, its_errors) = io::pipe()?;
        start_helper([
            far_end.as_fd(),
            message.as_fd(),
            its_input.as_fd(),
            its_output.as_fd(),
            its_errors.as_fd(),
        ])?;
        let [output, errors] =
            [output, errors].map(|stream| pipe::Receiver::from_owned_fd(stream.into()));
        let streams = Outputs {
            output: output?,
            errors: errors?,
        };
        let complaints = stops.clone();
        let egress = Egress::new(
            spec.network.clone(),
            Recorder::clone(&ticket),
            move |words| complaints.add(Violation::Network(words)),
        );
        Ok((
            Self {
                control: pollable(control)?,
                egress,
                connections: JoinSet::new(),
                stops: stops.clone(),
                is_killed: false,
                ending: None,
            },
            streams,
        ))
    }

    /// Serves the jail until its program and all that it started have ended. Cancelling loses nothing.
    pub async fn wait(&mut self) -> ProgramExit {
        loop {
            if let Some(ending) = self.ending.clone() {
                if !self.connections.is_empty()
                    && tokio::time::timeout(LINGER, self.egress.flushed())
                        .await
                        .is_err()
                {
                    self.stops.add(Violation::Network(format!(
                        "A connection still had bytes to send {} s after the end, and was cut.",
                        LINGER.as_secs()
                    )));
                }
                self.connections.shutdown().await;
                return ending;
            }
            let (bytes, mut attached) = receive(&self.control).await.unwrap_or_default();
            match serde_json::from_slice(&bytes) {
                Ok(HelperEvent::Violation(stop)) => self.stops.add(stop),
                Ok(HelperEvent::Ended(ending)) => self.ending = Some(ending),
                Ok(HelperEvent::Connect(_)) if self.is_killed => {}
                Ok(HelperEvent::Connect(address)) => {
                    while self.connections.try_join_next().is_some() {}
                    match attached
                        .pop()
                        .filter(|_| self.connections.len() < MAX_CONNECTIONS)
                    {
                        Some(line) => drop(
                            self.connections
                                .spawn(self.egress.clone().serve(address, || accept(line))),
                        ),
                        None => self.stops.add(Violation::Network(format!(
                            "Refused: a jail may have {MAX_CONNECTIONS} connections open."
                        ))),
                    }
                }
                Err(_) => {
                    self.kill();
                    self.ending = Some(ProgramExit::Failed(
                        "the jail's helper could not start, or was killed".into(),
                    ));
                }
            }
        }
    }

    fn kill(&mut self) {
        self.is_killed = true;
        let _ = shutdown(self.control.as_raw_fd(), Shutdown::Write);
    }

    /// Waits for the jail to end by itself, or else ends it when `stop` is ready and returns `None`.
    pub async fn wait_unless(&mut self, stop: impl Future<Output = ()>) -> Option<ProgramExit> {
        tokio::select! {
            biased;
            ending = self.wait() => return Some(ending),
            () = stop => {}
        }
        self.kill();
        self.connections.shutdown().await;
        self.wait().await;
        None
    }
}
