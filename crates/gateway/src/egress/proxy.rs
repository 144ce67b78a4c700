//! The transparent proxy of one jail.
//!
//! A connection is admitted before anything is dialled. Its bytes are then copied unchanged, unless
//! it has to be relayed as HTTP requests, as one that is given a secret does.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ravenclaws_audit::Recorder;
use ravenclaws_net::{NetError, is_proxied};
use ravenclaws_policy::hosts::{Destination, Host};
use ravenclaws_protocol::Decision;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;

use super::dns::{DnsAnswer, DnsQuery};
use super::names::{StandInAddresses, is_name_server};
use super::{NetworkAccess, ProxiedSecret, admit, intercept, record_connection};

const BUFFER_BYTES: usize = 32 * 1024;
const HTTP_PORT: u16 = 80;

/// Serves the connections and the name lookups of one jail.
pub struct Egress {
    network: NetworkAccess,
    stand_ins: StandInAddresses,
    recorder: Recorder,
    /// Each connection that may still have bytes to send holds a receiver of this channel.
    sending: watch::Sender<()>,
    report: Box<dyn Fn(String) + Send + Sync>,
}

impl Egress {
    /// `report` is called with a message for the call's result whenever a connection is refused or
    /// fails.
    pub fn new(
        network: NetworkAccess,
        recorder: Recorder,
        report: impl Fn(String) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            stand_ins: StandInAddresses::new(&network.hosts),
            network,
            recorder,
            sending: watch::Sender::new(()),
            report: Box::new(report),
        })
    }

    /// Waits until everything that the jail has sent has been passed on.
    pub async fn flushed(&self) {
        self.sending.closed().await;
    }

    /// Serves one `connect` of a jailed program.
    ///
    /// `accept` lets the `connect` succeed, and returns our end of the connection. If it is not
    /// called, the program finds the connection refused.
    pub async fn serve<F>(self: Arc<Self>, address: SocketAddr, accept: impl FnOnce() -> F)
    where
        F: Future<Output = io::Result<TcpStream>>,
    {
        let mut to = Destination::from(address);
        if is_name_server(&to) {
            if let Ok(stream) = accept().await {
                let _ = self.serve_dns(stream).await;
            }
            return;
        }

        if let Some(name) = self.stand_ins.name_for(&to.host) {
            to.host = name;
        }
        match self.connect(&to, accept).await {
            Ok(()) => {}
            Err(NetError::Denied(decision)) => self.report_denial(&decision),
            Err(NetError::Failed(reason)) => {
                (self.report)(format!("The connection to {to} failed: {reason}."));
            }
        }
    }

    fn report_denial(&self, decision: &Decision) {
        let fix = decision.fix.as_deref().unwrap_or_default();
        (self.report)(format!("Refused: {}. Fix: {fix}.", decision.reason));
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

        if let Err(denial) = self.network.hosts.check_name(&host) {
            let _ = record_connection(&self.recorder, host.to_string(), Some(&denial)).await;
            self.report_denial(&denial);
            return DnsAnswer::NoSuchName;
        }

        match self.stand_ins.address_for(&host.to_string()) {
            Some(address) => DnsAnswer::Address(address),
            None => DnsAnswer::NoSuchName,
        }
    }

    async fn connect<F>(&self, to: &Destination, accept: impl FnOnce() -> F) -> Result<(), NetError>
    where
        F: Future<Output = io::Result<TcpStream>>,
    {
        let still_sending = self.sending.subscribe();
        let route = admit(&self.recorder, to, &self.network).await?;

        // Company proxies often tunnel only TLS, and want plain HTTP as requests.
        let secrets = self.secrets_for(to);
        if !secrets.is_empty() || (to.port == HTTP_PORT && is_proxied(to)) {
            return intercept::serve(accept().await?, to, &route, &secrets).await;
        }

        // The program waits until it is accepted, even on a socket that should not block. A local
        // service is dialled first, because it answers at once and scripts poll for it by
        // connecting. A distant one is dialled after the program has been accepted.
        let mut inside;
        let mut outside;
        if to.host.is_loopback() {
            outside = route.dial().await?;
            inside = accept().await?;
        } else {
            inside = accept().await?;
            outside = route.dial().await?;
        }

        let (from_inside, to_inside) = inside.split();
        let (from_outside, to_outside) = outside.split();
        let outbound = async {
            copy_until_closed(from_inside, to_outside).await;
            drop(still_sending);
        };
        let inbound = copy_until_closed(from_outside, to_inside);
        tokio::join!(outbound, inbound);
        Ok(())
    }

    fn secrets_for(&self, to: &Destination) -> Vec<ProxiedSecret> {
        let secrets = self.network.secrets.iter();
        secrets
            .filter(|secret| secret.is_for(to))
            .cloned()
            .collect()
    }
}

/// Copies one direction of a connection. Errors are ignored, because how a connection ends concerns
/// only its two ends.
async fn copy_until_closed(from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
    let _ = tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to).await;
    let _ = to.shutdown().await;
}
