//! Accepts connections, and speaks HTTP on those that are served.
//!
//! Without credentials, only connections of this process's user are served. The number of
//! connections is limited. At the limit, one that has shown no credentials makes room for a new
//! one, so strangers cannot keep clients out by holding connections open.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::StatusCode;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::unistd::geteuid;
use ravenclaws_net::peer_uid;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::backpressure::StallLimitedStream;
use super::{HttpService, reply, routes};

/// How many connections at a time are told why they are not served. Others are just closed.
const MAX_REFUSED_CONNECTIONS: usize = 64;
/// The wait after `accept` has failed, as it does when no descriptors are left.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long a refused connection is read, since closing it with its request unread would discard
/// our response.
const LINGER: Duration = Duration::from_secs(1);

/// Whether a connection has shown valid credentials, or needs none.
#[derive(Clone)]
pub(super) struct ConnectionTrust(Arc<AtomicBool>);

impl ConnectionTrust {
    fn initial(service: &HttpService) -> Self {
        let needs_no_credentials = service.authenticator.is_none();
        Self(Arc::new(AtomicBool::new(needs_no_credentials)))
    }

    pub fn mark_authenticated(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_trusted(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Why a connection is not served.
#[derive(Debug, thiserror::Error)]
enum ConnectionRefusal {
    #[error("the user behind this connection is unknown: {0}")]
    UnknownUser(io::Error),
    #[error("only the user who started ravenclaws is served")]
    OtherUser,
    #[error("{open} connections are open ([limits] http_clients)")]
    TooMany { open: usize },
}

impl ConnectionRefusal {
    fn status(&self) -> StatusCode {
        match self {
            Self::UnknownUser(_) | Self::OtherUser => StatusCode::FORBIDDEN,
            Self::TooMany { .. } => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// The tasks of all open connections.
#[derive(Default)]
pub(super) struct Connections {
    served: JoinSet<()>,
    refused: JoinSet<()>,
    /// The served connections that may not have shown credentials yet, oldest first.
    untrusted: VecDeque<(AbortHandle, ConnectionTrust)>,
}

impl Connections {
    pub async fn accept_forever(&mut self, listener: &TcpListener, service: &Arc<HttpService>) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };

            self.forget_closed();
            if self.is_full(service) {
                self.close_oldest_untrusted().await;
            }

            match self.check(&stream, service) {
                Ok(()) => self.serve(stream, service),
                Err(refusal) => self.refuse(stream, refusal, service),
            }
        }
    }

    /// Waits until every served connection has ended.
    pub async fn wait_until_closed(&mut self) {
        while self.served.join_next().await.is_some() {}
    }

    /// Closes every served connection, whatever it is doing.
    pub async fn close_all(&mut self) {
        self.served.shutdown().await;
    }

    fn is_full(&self, service: &HttpService) -> bool {
        self.served.len() as u64 >= service.front.limits.http_clients
    }

    fn forget_closed(&mut self) {
        while self.served.try_join_next().is_some() {}
        while self.refused.try_join_next().is_some() {}
    }

    fn prune_untrusted(&mut self) {
        self.untrusted
            .retain(|(task, trust)| !task.is_finished() && !trust.is_trusted());
    }

    /// Makes room for one connection, unless every open one is trusted.
    async fn close_oldest_untrusted(&mut self) {
        self.prune_untrusted();
        if let Some((task, _)) = self.untrusted.pop_front() {
            task.abort();
            self.served.join_next().await;
        }
    }

    fn check(&self, stream: &TcpStream, service: &HttpService) -> Result<(), ConnectionRefusal> {
        if service.authenticator.is_none() {
            let our_user = geteuid().as_raw();
            let peer_user = peer_uid(stream).map_err(ConnectionRefusal::UnknownUser)?;
            if peer_user != our_user {
                return Err(ConnectionRefusal::OtherUser);
            }
        }

        if self.is_full(service) {
            let open = self.served.len();
            return Err(ConnectionRefusal::TooMany { open });
        }
        Ok(())
    }

    fn serve(&mut self, stream: TcpStream, service: &Arc<HttpService>) {
        let trust = ConnectionTrust::initial(service);
        let connection = serve_connection(Arc::clone(service), stream, trust.clone());
        let task = self.served.spawn(connection);

        self.prune_untrusted();
        self.untrusted.push_back((task, trust));
    }

    fn refuse(&mut self, stream: TcpStream, refusal: ConnectionRefusal, service: &HttpService) {
        // A client that expects TLS could not read the response.
        if self.refused.len() < MAX_REFUSED_CONNECTIONS && service.certificate.is_none() {
            self.refused.spawn(send_refusal(stream, refusal));
        }
    }
}

async fn serve_connection(service: Arc<HttpService>, stream: TcpStream, trust: ConnectionTrust) {
    let _ = stream.set_nodelay(true);
    let stream = StallLimitedStream::new(stream, Arc::clone(&service.unsent));

    let Some(certificate) = &service.certificate else {
        return serve_requests(&service, stream, &trust).await;
    };
    let serve_over_tls = async {
        let handshake = certificate.acceptor().accept(stream);
        if let Ok(Ok(stream)) = timeout(service.front.limits.stall_timeout(), handshake).await {
            serve_requests(&service, stream, &trust).await;
        }
    };
    // The state of TLS is large, and boxing it keeps the future of a plain connection small.
    Box::pin(serve_over_tls).await;
}

/// Answers requests until the connection ends. Once the service drains, the request that is being
/// answered is the last.
async fn serve_requests(
    service: &HttpService,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    trust: &ConnectionTrust,
) {
    let handler = service_fn(|request| async {
        Ok::<_, Infallible>(routes::respond(service, request, trust).await)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(service.front.limits.stall_timeout());
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), handler));

    let mut is_draining = service.is_draining.subscribe();
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = is_draining.wait_for(|is_draining| *is_draining) => {
            connection.as_mut().graceful_shutdown();
        }
    }
    let _ = connection.await;
}

/// Writes a response without parsing anything that the peer sends.
async fn send_refusal(mut stream: TcpStream, refusal: ConnectionRefusal) {
    let status = refusal.status();
    let body = reply::refusal_body(&refusal.to_string());
    let length = body.len();
    let response = format!(
        "HTTP/1.1 {status}\r\n\
         connection: close\r\n\
         content-type: application/json\r\n\
         content-length: {length}\r\n\
         \r\n\
         {body}"
    );

    let write_and_linger = async {
        stream.write_all(response.as_bytes()).await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, write_and_linger).await;
}
