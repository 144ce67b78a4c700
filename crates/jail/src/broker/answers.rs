//! Answers the requests of the run's other jails, about this jail's sockets and processes.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use nix::unistd::Pid;
use socket2::Socket;

use super::{Broker, process_links, processes};
use crate::helper::send_event;
use crate::peers::{PeerAnswer, PeerRequest};
use crate::spec::HelperEvent;

impl Broker {
    /// Handles a message from the gateway. This never waits, since it runs on the tracer's thread.
    pub fn answer_peer(self: &Arc<Self>, message: &[u8], attached: Vec<OwnedFd>) {
        let mut attached = attached.into_iter();
        let Ok(request) = serde_json::from_slice(message) else {
            return;
        };
        let Some(answer_socket) = attached.next() else {
            return;
        };

        let may_wait = matches!(
            request,
            PeerRequest::ConnectAbstract(_) | PeerRequest::ReleaseUdpSockets
        );
        let broker = Arc::clone(self);
        let work = move || {
            if let Some(answer) = broker.answer(request, attached.next()) {
                answer.send(&answer_socket);
            }
        };
        if may_wait {
            // Without a thread there is no answer, and the asker's call is refused.
            let _ = thread::Builder::new().spawn(work);
        } else {
            work();
        }
    }

    fn answer(&self, request: PeerRequest, file: Option<OwnedFd>) -> Option<PeerAnswer> {
        match request {
            PeerRequest::Listener(address) => {
                let listener = self.tcp_listeners.find(&self.policy.rules, address)?;
                announce_visit();
                Some(PeerAnswer {
                    is_private: listener.is_private,
                    ..PeerAnswer::with_file(listener.socket)
                })
            }
            PeerRequest::UdpSocket(address) => {
                let socket = self.udp_sockets.find_own(address)?;
                announce_visit();
                Some(PeerAnswer::with_file(socket))
            }
            PeerRequest::ReleaseUdpSockets => {
                self.udp_sockets.release_closed(self.peers);
                None
            }
            PeerRequest::SocketFile { device, inode } => {
                if !self.unix_sockets.has_bound_file((device, inode)) {
                    return None;
                }
                announce_visit();
                Some(PeerAnswer::default())
            }
            PeerRequest::ConnectAbstract(name) => {
                let socket = Socket::from(file?);
                if !self.unix_sockets.has_bound_abstract_name(&name) {
                    return None;
                }
                announce_visit();
                Some(PeerAnswer::of(super::unix_sockets::connect_abstract(
                    &socket, &name,
                )))
            }
            PeerRequest::Signal { target, signal } => {
                processes::signal_for_peer(target, signal).map(PeerAnswer::of)
            }
            PeerRequest::Process(id) => {
                processes::is_in_jail(Pid::from_raw(id)).then(PeerAnswer::default)
            }
            PeerRequest::Link { process, name } => {
                process_links::read_for_peer(Pid::from_raw(process), &name)
            }
        }
    }
}

/// This comes before the answer. So the gateway knows of the visit before it hears of any connection
/// that the visit causes.
fn announce_visit() {
    send_event(&HelperEvent::Visited);
}
