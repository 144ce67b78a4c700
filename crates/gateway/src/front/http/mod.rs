//! Streamable HTTP on one address: stateless for 2026 clients, and with sessions for older ones.

mod admission;
mod consent;
mod entrance;
mod headers;
mod oauth;
mod paced;
mod post;
mod reply;
mod routes;
mod sessions;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use admission::Exposure;
use entrance::Entrance;
use hyper_util::rt::{TokioIo, TokioTimer};
use paced::{Paced, Unsent};
use ravenclaws_net::ServerCertificate;
use ravenclaws_protocol::text::say;
use ravenclaws_protocol::{Principal, lock};
use sessions::Sessions;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Front;
use crate::instance::Instance;

/// Connections that are being told why they are not served.
const MAX_TURNED_AWAY: usize = 64;
/// After an `accept` has failed, as when there are no descriptors left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const UPKEEP: Duration = Duration::from_millis(500);
/// For the last replies to be written, once no call runs.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

struct Service {
    front: Arc<Front>,
    sessions: Sessions,
    /// For the calls that come with no session, by their principal.
    slots: Mutex<HashMap<Arc<Principal>, Arc<Semaphore>>>,
    unsent: Arc<Unsent>,
    /// `None` if only this user's own programs are served.
    entrance: Option<Entrance>,
    certificate: Option<ServerCertificate>,
    is_draining: watch::Sender<bool>,
}

/// Serves until `stopped`. If that is true, running calls may end first; whatever is left is cancelled.
pub async fn serve_http(
    instance: Arc<Instance>,
    listener: TcpListener,
    exposure: Exposure,
    stopped: impl Future<Output = bool>,
) {
    instance.shared.metrics.get_or_init(Default::default);
    let (
        front,
        Exposure {
            entrance,
            certificate,
            ..
        },
    ) = (Front::new(instance), exposure);
    let (sessions, slots, is_draining) = Default::default();
    let service = Arc::new(Service {
        sessions,
        slots,
        unsent: Unsent::new(&front.limits),
        front,
        entrance,
        certificate,
        is_draining,
    });
    let (mut connections, mut turned_away) = (JoinSet::new(), JoinSet::new());
    let accept = async {
        let (mut strangers, has_credentials) =
            (admission::Strangers::default(), service.entrance.is_some());
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections
                .try_join_next()
                .or_else(|| turned_away.try_join_next())
                .is_some()
            {}
            if connections.len() as u64 >= service.front.limits.http_clients
                && strangers.close_oldest()
            {
                connections.join_next().await;
            }
            match admission::of_connection(
                &stream,
                connections.len(),
                &service.front.limits,
                has_credentials,
            ) {
                Ok(()) => {
                    let is_known = Arc::new(AtomicBool::new(!has_credentials));
                    strangers.add(
                        connections.spawn(service.clone().connection(stream, is_known.clone())),
                        is_known,
                    );
                }
                Err(why)
                    if turned_away.len() < MAX_TURNED_AWAY && service.certificate.is_none() =>
                {
                    drop(turned_away.spawn(admission::turn_away(stream, why)))
                }
                Err(_) => {}
            }
        }
    };
    let drains = tokio::select! { () = accept => false, () = service.keep_up() => false, drains = stopped => drains };
    drop(listener);
    if drains {
        tokio::select! { () = service.drain() => {}, () = service.keep_up() => {} }
        let _ = timeout(FLUSH_WAIT, async {
            while connections.join_next().await.is_some() {}
        })
        .await;
    }
    connections.shutdown().await;
    service.sessions.end_those(|_| true);
    service.front.drained().await;
}

impl Service {
    async fn keep_up(&self) {
        loop {
            tokio::time::sleep(UPKEEP).await;
            if let Some(entrance) = &self.entrance {
                entrance.heed_revocations(&self.front).await;
            }
            self.sessions.end_those(|open| open.is_revoked());
            self.front.instance.shared.sweep();
            lock(&self.slots).retain(|_, slots| Arc::strong_count(slots) > 1);
        }
    }

    async fn drain(&self) {
        self.is_draining.send_replace(true);
        let (mut running, seconds) = (self.front.running.subscribe(), self.front.limits.drain_secs);
        // A request that has just been read is not counted yet.
        tokio::time::sleep(ACCEPT_PAUSE).await;
        if timeout(
            Duration::from_secs(seconds),
            running.wait_for(|count| *count == 0),
        )
        .await
        .is_err()
        {
            say(format!(
                "calls that still run after {seconds} s are cancelled ([limits] drain_secs)"
            ));
        }
        self.sessions.end_those(|_| true);
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, is_known: Arc<AtomicBool>) {
        let _ = stream.set_nodelay(true);
        let stream = Paced::new(stream, self.unsent.clone());
        let Some(certificate) = &self.certificate else {
            return self.converse(stream, &is_known).await;
        };
        let secured = async {
            if let Ok(Ok(stream)) = timeout(
                self.front.limits.stall_timeout(),
                certificate.acceptor().accept(stream),
            )
            .await
            {
                self.converse(stream, &is_known).await;
            }
        };
        Box::pin(secured).await
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin, is_known: &AtomicBool) {
        let respond = hyper::service::service_fn(|request| async {
            Ok::<_, Infallible>(self.respond(request, is_known).await)
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(self.front.limits.stall_timeout());
        let (mut connection, mut is_draining) = (
            std::pin::pin!(http.serve_connection(TokioIo::new(stream), respond)),
            self.is_draining.subscribe(),
        );
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            _ = is_draining.wait_for(|is_draining| *is_draining) => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
