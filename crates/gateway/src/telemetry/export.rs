//! Sends the log's lines to an OpenTelemetry collector.
//!
//! No call waits for this. A collector that is slow or down costs a bounded amount of memory.

use std::convert::Infallible;
use std::time::Duration;

use ravenclaws_audit::{LogTap, Ticket};
use ravenclaws_config::RemoteEndpoint;
use ravenclaws_config::fleet::TelemetryConfig;
use ravenclaws_net::NetError;
use reqwest::{Client, RequestBuilder, StatusCode};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use url::Url;

use super::otlp::{ExportRequest, OtlpEncoder};
use crate::egress::connect_to_endpoint;

/// About this much of the log is encoded at a time.
const BATCH_BYTES: usize = 256 << 10;
const SEND_INTERVAL: Duration = Duration::from_millis(500);
/// After each failure the interval doubles, up to this.
const MAX_SEND_INTERVAL: Duration = Duration::from_secs(30);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The time allowed for sending what is left at the end of a run.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// The only statuses after which OTLP allows a request to be sent again.
const RETRYABLE_STATUSES: [StatusCode; 4] = [
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::BAD_GATEWAY,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];

/// Sends what the log copies to its `tap` to one collector.
pub struct Exporter {
    pub tap: LogTap,
    collector: RemoteEndpoint,
    state: Mutex<ExportState>,
}

struct ExportState {
    encoder: OtlpEncoder,
    /// The requests that the collector has not taken yet. The last is sent first.
    unsent: Vec<ExportRequest>,
    /// `None` until there is a connection, and again after connecting has failed.
    client: Option<Client>,
}

impl Exporter {
    pub fn new(config: &TelemetryConfig, instance_id: &str) -> Self {
        let state = ExportState {
            encoder: OtlpEncoder::new(&config.service_name, instance_id, config.sends_records),
            unsent: Vec::new(),
            client: None,
        };
        Self {
            tap: LogTap::default(),
            collector: config.collector.clone(),
            state: Mutex::new(state),
        }
    }

    /// The collector's URL.
    pub fn url(&self) -> &Url {
        &self.collector.url
    }

    /// The collector's origin, for messages and the log.
    pub fn origin(&self) -> String {
        self.collector.origin()
    }

    pub async fn is_connected(&self) -> bool {
        self.state.lock().await.client.is_some()
    }

    /// Sends lines as they come. Of several failures in a row, only the first is reported.
    pub async fn run(&self, ticket: &Ticket<Url>) -> Infallible {
        let mut interval = SEND_INTERVAL;
        loop {
            match self.send_all(Some(ticket)).await {
                Ok(()) => interval = SEND_INTERVAL,
                Err(error) => {
                    let is_first_failure = interval == SEND_INTERVAL;
                    if is_first_failure {
                        let origin = self.origin();
                        tracing::warn!("warning: telemetry does not reach {origin}: {error}");
                    }
                    interval = MAX_SEND_INTERVAL.min(interval * 2);
                }
            }
            sleep(interval).await;
        }
    }

    /// Connects, for a run that ends before it has reached the collector. A connection is logged,
    /// so this must be called before the log is sealed.
    pub async fn connect(&self, ticket: &Ticket<Url>) {
        // `finish` reports a failure.
        let _ = timeout(SHUTDOWN_TIMEOUT, self.send_all(Some(ticket))).await;
    }

    /// Sends what is left. Call this after the log is sealed, so that its last checkpoint is sent.
    pub async fn finish(&self) {
        let sent = timeout(SHUTDOWN_TIMEOUT, self.send_all(None)).await;
        if !matches!(sent, Ok(Ok(()))) || !self.is_connected().await {
            let origin = self.origin();
            tracing::warn!("warning: the last of the telemetry did not reach {origin}");
        }
    }

    /// Sends until nothing is left. Without a `ticket` it makes no connection, and sends nothing
    /// unless there is one already.
    async fn send_all(&self, ticket: Option<&Ticket<Url>>) -> Result<(), NetError> {
        let mut state = self.state.lock().await;
        if state.client.is_none()
            && let Some(ticket) = ticket
        {
            state.client = Some(connect_to_endpoint(ticket.by_ref()).await?);
        }
        let Some(client) = state.client.clone() else {
            return Ok(());
        };

        loop {
            let Some(request) = state.unsent.last() else {
                let lines = self.tap.take(BATCH_BYTES);
                if lines.is_empty() {
                    return Ok(());
                }
                state.unsent = state.encoder.encode(&lines);
                continue;
            };

            let status = match self.http_request(&client, request).send().await {
                Ok(response) => response.status(),
                Err(error) => {
                    // The collector's address may have changed, and a new client resolves it again.
                    if error.is_connect() {
                        state.client = None;
                    }
                    return Err(error.into());
                }
            };
            if !RETRYABLE_STATUSES.contains(&status) {
                state.unsent.pop();
            }
            if !status.is_success() {
                return Err(NetError::Failed(format!("it answered HTTP {status}")));
            }
            tokio::task::yield_now().await;
        }
    }

    fn http_request(&self, client: &Client, request: &ExportRequest) -> RequestBuilder {
        let base_path = self.collector.url.path().trim_end_matches('/');
        let mut url = self.collector.url.clone();
        url.set_path(&format!("{base_path}/v1/{}", request.signal));

        let mut builder = client
            .post(url)
            .header("content-type", "application/json")
            .timeout(REQUEST_TIMEOUT)
            .body(request.body.clone());
        for (name, value) in &self.collector.headers {
            builder = builder.header(name, value);
        }
        builder
    }
}
