//! How the jails of one run's commands reach each other's sockets and processes.
//!
//! Landlock keeps a helper out of every other jail. So it asks the gateway, which passes the request
//! on to the helpers of the same run and of no other. Each gets a copy of one socket for the answer.
//! Only the helper that has the thing answers, and the socket closes once all have passed.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use ravenclaws_sys::channel;
use serde::{Deserialize, Serialize};

use crate::spec::HelperEvent;

/// How long an answer may take. A helper answers at once, unless it has been stopped.
pub const ANSWER_TIMEOUT_MS: u16 = 5000;

/// A request to the other jails of the run. The socket for the answer is attached.
#[derive(Debug, Serialize, Deserialize)]
pub enum PeerRequest {
    /// For a copy of the TCP listener that takes connections to this address.
    Listener(SocketAddr),
    /// For a copy of the UDP socket that takes datagrams for this address.
    UdpSocket(SocketAddr),
    /// To give up copies of UDP sockets that their programs have closed. Nobody answers.
    ReleaseUdpSockets,
    /// Whether the jail has bound this socket file.
    SocketFile { device: u64, inode: u64 },
    /// To connect the socket that is attached second to this abstract name.
    ConnectAbstract(Vec<u8>),
    /// To send a signal. `target` is a process or a group, as `kill` takes it.
    Signal { target: i32, signal: i32 },
    /// Whether this process is the jail's.
    Process(i32),
    /// For the text of a link of this process in `/proc`, and a path-only descriptor for its target.
    Link { process: i32, name: PathBuf },
}

/// The answer of the jail that has what was asked for.
#[derive(Default, Serialize, Deserialize)]
pub struct PeerAnswer {
    /// The error number of what the jail did, or zero.
    pub error: i32,
    /// Whether the listener takes only the run's own connections.
    pub is_private: bool,
    pub link_text: Vec<u8>,
    #[serde(skip)]
    pub file: Option<OwnedFd>,
}

impl PeerAnswer {
    pub fn of(result: nix::Result<()>) -> Self {
        Self {
            error: result.err().map_or(0, |errno| errno as i32),
            ..Self::default()
        }
    }

    pub fn with_file(file: impl Into<OwnedFd>) -> Self {
        Self {
            file: Some(file.into()),
            ..Self::default()
        }
    }

    pub fn result(&self) -> nix::Result<()> {
        match self.error {
            0 => Ok(()),
            error => Err(Errno::from_raw(error)),
        }
    }

    pub fn send(&self, socket: &OwnedFd) {
        let attached: Vec<BorrowedFd<'_>> = self.file.iter().map(AsFd::as_fd).collect();
        if let Ok(bytes) = serde_json::to_vec(self) {
            // If this fails, the asker has stopped waiting.
            let _ = channel::send(socket, &bytes, &attached);
        }
    }

    /// Waits for an answer. Returns `None` if no jail has one.
    pub fn receive(socket: &OwnedFd) -> Option<Self> {
        let mut watched = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
        if poll(&mut watched, ANSWER_TIMEOUT_MS).ok()? == 0 {
            return None;
        }
        let (bytes, mut attached) = channel::receive(socket).ok()?;
        let mut answer: Self = serde_json::from_slice(&bytes).ok()?;
        answer.file = attached.pop();
        Some(answer)
    }
}

/// The other jails of this jail's run.
#[derive(Clone, Copy)]
pub struct Peers {
    /// Only a command's jail belongs to a run. A server's or a hook's has no peers.
    pub is_in_run: bool,
}

impl Peers {
    pub fn ask(self, request: PeerRequest) -> Option<PeerAnswer> {
        self.ask_with(request, None)
    }

    pub fn ask_with(
        self,
        request: PeerRequest,
        file: Option<BorrowedFd<'_>>,
    ) -> Option<PeerAnswer> {
        if !self.is_in_run {
            return None;
        }
        let (our_end, their_end) = channel::pair().ok()?;
        let mut attached = vec![their_end.as_fd()];
        attached.extend(file);

        // The helper's standard input is its control socket.
        let event = serde_json::to_vec(&HelperEvent::AskPeers(request)).ok()?;
        channel::send(io::stdin(), &event, &attached).ok()?;
        drop(their_end);
        PeerAnswer::receive(&our_end)
    }
}
