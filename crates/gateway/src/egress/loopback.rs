//! The loopback of each run: the jails of its commands, which reach each other's sockets and processes.
//!
//! A helper's request goes to the other jails of its own run, and nowhere else. The helpers answer
//! each other directly.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};

use ravenclaws_jail::{PeerRequest, connect_to_peer};
use ravenclaws_policy::hosts::{Destination, Host};
use ravenclaws_protocol::lock;
use ravenclaws_store::RunKey;
use ravenclaws_sys::channel;
use tokio::net::UnixStream;
use tokio::task::spawn_blocking;

/// How many ports are remembered for one jail.
const MAX_PORTS: usize = 4096;

/// The loopbacks of the runs that have a call or a job, by session and principal.
#[derive(Default)]
pub struct Loopbacks(Mutex<HashMap<(u64, String), Weak<Loopback>>>);

impl Loopbacks {
    pub fn of(&self, run: RunKey) -> Arc<Loopback> {
        let mut loopbacks = lock(&self.0);
        loopbacks.retain(|_, loopback| loopback.strong_count() > 0);
        let entry = loopbacks.entry((run.session, run.principal)).or_default();
        let loopback = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&loopback);
        loopback
    }
}

/// What a call has of its run.
#[derive(Clone, Debug)]
pub struct RunAccess {
    pub loopback: Arc<Loopback>,
    /// Whether the call names a program that looks at what other processes have open.
    pub inspects_processes: bool,
}

#[derive(Default)]
pub struct Loopback {
    jails: Mutex<Vec<Weak<HelperLink>>>,
}

/// The socket to one jail's helper.
pub struct HelperLink {
    pub socket: UnixStream,
    /// The TCP ports on which the jail has listened. It may have closed them since.
    ports: Mutex<BTreeSet<u16>>,
}

impl HelperLink {
    pub fn new(socket: UnixStream) -> Arc<Self> {
        Arc::new(Self {
            socket,
            ports: Mutex::default(),
        })
    }

    pub fn note_port(&self, port: u16) {
        let mut ports = lock(&self.ports);
        if ports.len() < MAX_PORTS {
            ports.insert(port);
        }
    }
}

impl fmt::Debug for Loopback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Loopback")
    }
}

impl Loopback {
    /// The jail belongs to the loopback until its link is dropped.
    pub fn join(&self, link: &Arc<HelperLink>) {
        let mut jails = lock(&self.jails);
        jails.retain(|jail| jail.strong_count() > 0);
        jails.push(Arc::downgrade(link));
    }

    fn links(&self) -> Vec<Arc<HelperLink>> {
        lock(&self.jails).iter().filter_map(Weak::upgrade).collect()
    }

    /// Sends `request` to every jail but the `asker`. One that is ending, or far behind, misses it.
    pub fn pass_on(
        &self,
        asker: Option<&Arc<HelperLink>>,
        request: &PeerRequest,
        attached: &[OwnedFd],
    ) {
        let Ok(message) = serde_json::to_vec(request) else {
            return;
        };
        let attached: Vec<_> = attached.iter().map(AsFd::as_fd).collect();
        for link in self.links() {
            if !asker.is_some_and(|asker| Arc::ptr_eq(asker, &link)) {
                let _ = channel::send(&link.socket, &message, &attached);
            }
        }
    }

    /// Whether one of the jails has listened at `destination`. Only [`Self::connect`] shows that it
    /// still does.
    pub fn has_listened_at(&self, destination: &Destination) -> bool {
        let links = self.links();
        destination.host.is_loopback()
            && links
                .iter()
                .any(|link| lock(&link.ports).contains(&destination.port))
    }

    /// Connects to the run's own listener at `destination`, if it has one.
    pub async fn connect(&self, destination: &Destination) -> Option<TcpStream> {
        if !self.has_listened_at(destination) {
            return None;
        }
        let ips = match destination.host {
            Host::Address(ip) => vec![ip],
            Host::Name(_) => vec![IpAddr::V4(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()],
        };
        for ip in ips {
            let address = SocketAddr::new(ip, destination.port);
            let (our_end, their_end) = channel::pair().ok()?;
            self.pass_on(None, &PeerRequest::Listener(address), &[their_end]);
            if let Ok(Some(stream)) =
                spawn_blocking(move || connect_to_peer(&our_end, address)).await
            {
                return Some(stream);
            }
        }
        None
    }
}
