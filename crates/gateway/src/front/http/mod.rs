//! Streamable HTTP on one address: stateless for 2026 clients, and with sessions for older ones.
//!
//! ```text
//! connections → routes → auth → post → exchange
//! ```
//!
//! Unless the address takes credentials, only the programs of this process's user are served.

mod auth;
mod backpressure;
mod connections;
mod exchange;
mod exposure;
mod headers;
mod oauth;
mod post;
mod reply;
mod routes;
mod sessions;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use auth::Authenticator;
use backpressure::UnsentBytes;
use connections::Connections;
pub use exposure::HttpExposure;
use ravenclaws_net::ServerCertificate;
use ravenclaws_protocol::{Principal, lock};
use sessions::{HttpSession, HttpSessions};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::Front;
use crate::instance::Instance;
use crate::telemetry::Metrics;

const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);
/// The time for a request that has just been read to be counted as running.
const DRAIN_DELAY: Duration = Duration::from_millis(100);
/// The time allowed for the last replies to be written, once no call runs.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves until `stopped` is ready. If it gives true, running calls get time to end. Whatever is
/// left then is cancelled.
pub async fn serve_http(
    instance: Arc<Instance>,
    listener: TcpListener,
    exposure: HttpExposure,
    stopped: impl Future<Output = bool>,
) {
    let service = Arc::new(HttpService::new(instance, exposure));
    let mut connections = Connections::default();

    let should_drain = tokio::select! {
        () = connections.accept_forever(&listener, &service) => false,
        () = service.maintain_forever() => false,
        should_drain = stopped => should_drain,
    };
    drop(listener);

    if should_drain {
        tokio::select! {
            () = service.drain() => {}
            () = service.maintain_forever() => {}
        }
        let _ = timeout(FLUSH_TIMEOUT, connections.wait_until_closed()).await;
    }

    connections.close_all().await;
    service.sessions.end_all();
    service.front.wait_for_requests().await;
}

/// What all connections to the address share.
struct HttpService {
    front: Arc<Front>,
    sessions: HttpSessions,
    /// Limits the running calls that each principal makes without a session.
    sessionless_slots: Mutex<HashMap<Arc<Principal>, Arc<Semaphore>>>,
    unsent: Arc<UnsentBytes>,
    /// `None` if the address takes no credentials.
    authenticator: Option<Arc<Authenticator>>,
    /// Limits the OAuth requests under way, since those outlast their connections.
    oauth_slots: Arc<Semaphore>,
    certificate: Option<ServerCertificate>,
    is_draining: watch::Sender<bool>,
}

impl HttpService {
    fn new(instance: Arc<Instance>, exposure: HttpExposure) -> Self {
        // Calls are counted from here on. Other transports have no way to show the counts.
        instance.shared.metrics.get_or_init(Metrics::default);

        let front = Front::new(instance);
        Self {
            sessions: HttpSessions::default(),
            sessionless_slots: Mutex::default(),
            unsent: UnsentBytes::new(&front.limits),
            authenticator: exposure.authenticator.map(Arc::new),
            oauth_slots: Arc::new(Semaphore::new(front.limits.http_clients as usize)),
            certificate: exposure.certificate,
            is_draining: watch::Sender::new(false),
            front,
        }
    }

    fn metrics(&self) -> &Metrics {
        let metrics = &self.front.instance.shared.metrics;
        metrics.get_or_init(Metrics::default)
    }

    /// The slots that all of a principal's calls without a session share.
    fn sessionless_slots(&self, principal: &Arc<Principal>) -> Arc<Semaphore> {
        lock(&self.sessionless_slots)
            .entry(Arc::clone(principal))
            .or_insert_with(|| self.front.new_call_slots())
            .clone()
    }

    /// Ends what revoked principals have open, and frees what is no longer used.
    async fn maintain_forever(&self) {
        loop {
            sleep(MAINTENANCE_INTERVAL).await;
            if let Some(authenticator) = &self.authenticator {
                authenticator.apply_revocations(&self.front).await;
            }
            self.sessions.end_where(HttpSession::is_revoked);
            self.front.instance.shared.sweep();
            lock(&self.sessionless_slots).retain(|_, slots| Arc::strong_count(slots) > 1);
        }
    }

    /// Takes no more requests, waits a limited time for the running calls, and ends all sessions.
    async fn drain(&self) {
        self.is_draining.send_replace(true);
        let mut running = self.front.running_requests.subscribe();
        sleep(DRAIN_DELAY).await;

        let seconds = self.front.limits.drain_secs;
        let all_ended = running.wait_for(|count| *count == 0);
        let has_timed_out = timeout(Duration::from_secs(seconds), all_ended)
            .await
            .is_err();
        if has_timed_out {
            tracing::warn!(
                "calls that still run after {seconds} s are cancelled ([limits] drain_secs)"
            );
        }
        self.sessions.end_all();
    }
}
