//! The transparent proxy of one jail.
//!
//! A connection is admitted before anything is dialled. Its bytes are then copied unchanged, unless
//! its requests have to be decided, or to be given a credential.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_audit::Recorder;
use ravenclaws_audit::record::RequestRecord;
use ravenclaws_jail::Violation;
use ravenclaws_net::{GIT_SSH_ADDRESS, NetError, Route, is_listened_at, is_proxied};
use ravenclaws_policy::hosts::{Destination, Host, HostRules};
use ravenclaws_policy::requests::Sender;
use ravenclaws_protocol::{Check, Decision, Effect};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, Semaphore, watch};

use super::clients::RelayClients;
use super::dns::{DnsAnswer, DnsQuery};
use super::names::{StandInAddresses, is_name_server};
use super::opening::{Opening, Protocol};
use super::questions::RequestDesk;
use super::{
    NetworkAccess, QuestionSubject, RequestQuestion, admit, intercept, record_connection, ssh,
};

const BUFFER_BYTES: usize = 32 * 1024;
const HTTP_PORT: u16 = 80;
/// How many requests may have the start of their bodies in memory at once.
const MAX_HELD_BODIES: usize = 8;
/// How long a program may stay silent on an inspected connection before it counts as not HTTP.
const OPENING_WAIT: Duration = Duration::from_secs(60);

/// Serves the connections and the name lookups of one jail.
pub struct Egress {
    pub(super) network: NetworkAccess,
    pub(super) desk: RequestDesk,
    pub(super) clients: RelayClients,
    pub(super) held_bodies: Semaphore,
    /// The allowed hosts, and those of the project's sources.
    resolvable: HostRules,
    stand_ins: StandInAddresses,
    /// Each connection that may still have bytes to send holds a receiver of this channel.
    sending: watch::Sender<()>,
    report: Arc<dyn Fn(Violation) + Send + Sync>,
}

/// One connection of a jailed program.
pub(super) struct Connection<'a> {
    pub egress: &'a Egress,
    pub to: Destination,
    pub sender: Sender,
    route: OnceCell<Route>,
}

impl Connection<'_> {
    /// Admits the connection, unless that has been done. A source's host that the rules do not list
    /// is admitted only for a request that may go there, since even looking it up carries data out.
    pub async fn route(&self) -> Result<&Route, NetError> {
        let egress = self.egress;
        let admitted = self.route.get_or_try_init(async || {
            let recorder = &egress.desk.recorder;
            let mut access = NetworkAccess::from(egress.resolvable.clone());
            if self.is_to_allowed_host() && !self.is_to_recorded_remote() {
                access.guard.clone_from(&egress.network.guard);
            }
            let route = admit(recorder, &self.to, &access).await;
            if let Err(NetError::Denied(decision)) = &route {
                if self.is_to_closed_port() && decision.is_by_check(Check::AllowedDomains) {
                    egress.report_closed_port(&self.to, decision.fix.as_deref());
                } else {
                    egress.desk.report_denial(decision);
                }
            }
            route
        });
        admitted.await
    }

    /// Data flow does not count a recorded remote, so at its host it is asked only about the rest.
    pub fn check_data_flow_beside_remote(&self) -> Result<(), Decision> {
        match &self.egress.network.guard {
            Some(guard) if self.is_to_recorded_remote() => guard.connecting(&self.to),
            _ => Ok(()),
        }
    }

    fn is_to_recorded_remote(&self) -> bool {
        let mut sources = self.egress.network.requests.sources.iter();
        sources.any(|source| source.is_recorded_remote() && source.to.is_same_as(&self.to))
    }

    /// Scripts wait for a server by connecting, and `localhost` is tried at both its addresses. So
    /// such a connection often fails in a call that succeeds.
    fn is_to_closed_port(&self) -> bool {
        let Host::Address(ip) = self.to.host else {
            return false;
        };
        ip.is_loopback() && !is_listened_at(SocketAddr::new(ip, self.to.port))
    }

    fn is_to_allowed_host(&self) -> bool {
        self.egress.network.hosts.check(&self.to).is_ok()
    }

    fn is_only_to_source(&self) -> bool {
        !self.is_to_allowed_host() && self.egress.resolvable.check(&self.to).is_ok()
    }

    /// Whether its requests are to be read, if they can be.
    fn is_read(&self) -> bool {
        let network = &self.egress.network;
        let to = &self.to;
        // Company proxies often tunnel only TLS, and want plain HTTP as requests.
        let needs_requests = to.port == HTTP_PORT && is_proxied(to);
        needs_requests
            || network.requests.inspects(to, self.sender)
            || network.secrets.iter().any(|secret| secret.is_for(to))
            || network.logins.iter().any(|login| login.is_at(to))
    }
}

impl Egress {
    /// `report` is called whenever a connection is refused or
    /// fails.
    pub fn new(
        network: NetworkAccess,
        recorder: Recorder,
        report: impl Fn(Violation) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let resolvable = network.resolvable_hosts();
        let report = Arc::new(report);
        let report_text = {
            let report = report.clone();
            Box::new(move |text| report(Violation::Network(text)))
        };
        Arc::new(Self {
            report,
            desk: RequestDesk::new(recorder, network.asker.clone(), report_text),
            clients: RelayClients::default(),
            held_bodies: Semaphore::new(MAX_HELD_BODIES),
            stand_ins: StandInAddresses::new(&resolvable),
            resolvable,
            network,
            sending: watch::Sender::new(()),
        })
    }

    /// `fix` says how to allow the port, if it is not allowed.
    fn report_closed_port(&self, to: &Destination, fix: Option<&str>) {
        (self.report)(Violation::ClosedPort {
            to: to.to_string(),
            fix: fix.map(String::from),
        });
    }

    /// The jail's command has ended, and what it left goes on as a job.
    pub fn outlast_call(&self) {
        self.desk.outlast_call();
        if let Some(guard) = &self.network.guard {
            guard.outlast_call();
        }
    }

    /// Another call of the run has reached one of the jail's sockets.
    pub fn note_visit(&self) {
        if let Some(guard) = &self.network.guard {
            guard.note_visit();
        }
    }

    /// Says whether a request waits for a person.
    pub fn watch_asking(&self) -> watch::Receiver<bool> {
        self.desk.watch_asking()
    }

    /// Waits until everything that the jail has sent has been passed on.
    pub async fn flushed(&self) {
        self.sending.closed().await;
    }

    /// Serves one `connect` of a jailed program. `lineage` has the program's command line, and then
    /// those of any ancestors that the jail has reported.
    ///
    /// `accept` lets the `connect` succeed, and returns our end of the connection. If it is not
    /// called, the program finds the connection refused.
    pub async fn serve<F>(
        self: Arc<Self>,
        address: SocketAddr,
        lineage: Vec<Vec<String>>,
        accept: impl FnOnce() -> F,
    ) where
        F: Future<Output = io::Result<TcpStream>>,
    {
        let mut to = Destination::from(address);
        if is_name_server(&to) {
            if let Ok(stream) = accept().await {
                let _ = self.serve_dns(stream).await;
            }
            return;
        }
        if address == GIT_SSH_ADDRESS && !self.network.ssh_remotes.is_empty() {
            if let Ok(stream) = accept().await {
                ssh::serve(stream, &lineage, &self.network, &self.desk).await;
            }
            return;
        }

        if let Some(name) = self.stand_ins.name_for(&to.host) {
            to.host = name;
        }
        let connection = Connection {
            egress: &self,
            to,
            sender: Sender::of(lineage.first().map_or(&[], Vec::as_slice)),
            route: OnceCell::new(),
        };
        // A denial has been reported where it was made.
        if let Err(NetError::Failed(reason)) = self.connect(&connection, accept).await {
            let to = &connection.to;
            if connection.is_to_closed_port() {
                self.report_closed_port(to, None);
            } else {
                self.desk
                    .report(format!("The connection to {to} failed: {reason}."));
            }
        }
    }

    /// Answers DNS queries over TCP, until the stream ends or a query is malformed.
    async fn serve_dns(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut last_refused = None;
        loop {
            let length = stream.read_u16().await?;
            let mut message = vec![0; length.into()];
            stream.read_exact(&mut message).await?;
            let query = DnsQuery::parse(message).ok_or(io::ErrorKind::InvalidData)?;

            // A resolver asks twice, once for each kind of address. One refusal is enough for the
            // log.
            let answer = if last_refused.as_deref() == Some(query.name()) {
                DnsAnswer::NoSuchName
            } else {
                self.resolve(query.name()).await
            };
            last_refused = match answer {
                DnsAnswer::Address(_) => None,
                DnsAnswer::NoSuchName => Some(query.name().to_owned()),
            };

            let response = query.into_response(answer);
            let length = (response.len() as u16).to_be_bytes();
            stream.write_all(&[&length[..], &response].concat()).await?;
        }
    }

    /// Gives an allowed name its stand-in address. A denial is logged and reported.
    async fn resolve(&self, name: &str) -> DnsAnswer {
        let Some(host @ Host::Name(_)) = Host::parse(name) else {
            return DnsAnswer::NoSuchName;
        };

        if let Err(denial) = self.resolvable.check_name(&host) {
            let _ = record_connection(&self.desk.recorder, host.to_string(), Some(&denial)).await;
            self.desk.report_denial(&denial);
            return DnsAnswer::NoSuchName;
        }

        match self.stand_ins.address_for(&host.to_string()) {
            Some(address) => DnsAnswer::Address(address),
            None => DnsAnswer::NoSuchName,
        }
    }

    async fn connect<F>(
        &self,
        connection: &Connection<'_>,
        accept: impl FnOnce() -> F,
    ) -> Result<(), NetError>
    where
        F: Future<Output = io::Result<TcpStream>>,
    {
        let still_sending = self.sending.subscribe();
        if connection.is_only_to_source() {
            return self
                .inspect(connection, accept().await?, still_sending)
                .await;
        }
        let route = connection.route().await?;
        if connection.is_read() {
            return self
                .inspect(connection, accept().await?, still_sending)
                .await;
        }

        // The program waits until it is accepted, even on a socket that should not block. A local
        // service is dialled first, because it answers at once and scripts poll for it by
        // connecting. A distant one is dialled after the program has been accepted.
        let inside;
        let outside;
        if connection.to.host.is_loopback() {
            outside = route.dial().await?;
            inside = accept().await?;
        } else {
            inside = accept().await?;
            outside = route.dial().await?;
        }
        tunnel(inside, outside, still_sending).await;
        Ok(())
    }

    async fn inspect(
        &self,
        connection: &Connection<'_>,
        inside: TcpStream,
        still_sending: watch::Receiver<()>,
    ) -> Result<(), NetError> {
        let Some(opening) = Opening::read(inside, OPENING_WAIT).await else {
            return Ok(());
        };
        let protocol = opening.protocol;
        let inside = opening.into_stream();
        let decision = match protocol {
            Protocol::Http => return intercept::serve(inside, "http", connection).await,
            Protocol::Https => return intercept::serve_tls(inside, connection).await,
            Protocol::GitFetch => self.decide_git_fetch(connection),
            Protocol::Other(why) => self.decide_uninspected(connection, why),
        };

        self.admit_uninspected(connection, decision).await?;
        let route = connection.route().await?.clone().or_other_localhost();
        tunnel(inside, route.dial().await?, still_sending).await;
        Ok(())
    }

    fn decide_uninspected(&self, connection: &Connection<'_>, why: &str) -> Decision {
        let Connection { to, sender, .. } = connection;
        let is_reachable = self.network.hosts.check(to);
        if let Err(denial) = is_reachable.and_then(|()| connection.check_data_flow_beside_remote())
        {
            return denial;
        }
        let decision = self.network.requests.decide_uninspected(to, *sender, why);
        self.network.with_data_flow(decision, to)
    }

    /// Git's daemon gives a connection only the service that it first names. At a registry or an
    /// HTTP remote there is no such daemon, so those words prove nothing.
    fn decide_git_fetch(&self, connection: &Connection<'_>) -> Decision {
        let decision = self.decide_uninspected(connection, "it speaks git's own protocol");
        let mut sources = self.network.requests.sources.iter();
        let is_at_source = sources.any(|source| source.to.is_same_as(&connection.to));
        if decision.is_by_check(Check::Sending) && !is_at_source {
            return Decision::allow(Check::Sending, "it is a download");
        }
        decision
    }

    async fn admit_uninspected(
        &self,
        connection: &Connection<'_>,
        mut decision: Decision,
    ) -> Result<(), NetError> {
        let record = RequestRecord {
            to: connection.to.to_string(),
            ..RequestRecord::default()
        };
        if decision.effect == Effect::Ask {
            let question = RequestQuestion {
                decision,
                subject: QuestionSubject::Request(record.to.clone()),
                details: format!("Anything at all, to {}.", record.to),
            };
            decision = self.desk.ask(&record, &question).await;
        }
        let concluded = self.desk.conclude(&record, decision).await;
        concluded.map_err(NetError::Denied)
    }
}

/// Copies both directions of a connection. `still_sending` is dropped once the program's has ended.
async fn tunnel(
    inside: impl AsyncRead + AsyncWrite,
    mut outside: TcpStream,
    still_sending: watch::Receiver<()>,
) {
    let (from_inside, to_inside) = tokio::io::split(inside);
    let (from_outside, to_outside) = outside.split();
    let outbound = async {
        copy_until_closed(from_inside, to_outside).await;
        drop(still_sending);
    };
    let inbound = copy_until_closed(from_outside, to_inside);
    tokio::join!(outbound, inbound);
}

/// Copies one direction of a connection. Errors are ignored, because how a connection ends concerns
/// only its two ends.
async fn copy_until_closed(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let _ = tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to).await;
    let _ = to.shutdown().await;
}
