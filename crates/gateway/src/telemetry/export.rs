//! Sends the log's lines to a collector, off the path of calls. One that is slow or down costs bounded memory, and no call.

use std::time::Duration;

use ravenclaws_audit::{LogTap, Ticket};
use ravenclaws_config::RemoteEndpoint;
use ravenclaws_config::fleet::TelemetryConfig;
use ravenclaws_net::NetError;
use ravenclaws_protocol::text::say;
use tokio::sync::Mutex;
use url::Url;

use super::otlp::Encoder;

const BATCH_BYTES: usize = 256 << 10;
const EVERY: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const SEND_WAIT: Duration = Duration::from_secs(10);
/// For what is left at the end of a run.
const LAST_WAIT: Duration = Duration::from_secs(3);

struct Sender {
    encoder: Encoder,
    /// Bodies that have not been taken yet.
    unsent: Vec<(&'static str, String)>,
    client: Option<reqwest::Client>,
}

pub struct Exporter {
    pub tap: LogTap,
    collector: RemoteEndpoint,
    sender: Mutex<Sender>,
}

impl Exporter {
    pub fn new(
        TelemetryConfig {
            collector,
            service_name,
            sends_records,
        }: &TelemetryConfig,
        instance: &str,
    ) -> Self {
        let sender = Sender {
            encoder: Encoder::new(service_name, instance, *sends_records),
            unsent: Vec::new(),
            client: None,
        };
        Self {
            tap: LogTap::default(),
            collector: collector.clone(),
            sender: Mutex::new(sender),
        }
    }

    pub fn url(&self) -> &Url {
        &self.collector.url
    }

    pub fn origin(&self) -> String {
        self.collector.origin()
    }

    /// Until nothing is left. A connection is made only with a `ticket`.
    async fn send_all(&self, ticket: Option<&Ticket<Url>>) -> Result<(), NetError> {
        let (
            Sender {
                encoder,
                unsent,
                client,
            },
            url,
        ) = (&mut *self.sender.lock().await, &self.collector.url);
        if client.is_none()
            && let Some(ticket) = ticket
        {
            *client = Some(crate::egress::connect_to_endpoint(ticket.by_ref()).await?);
        }
        while let Some(connected) = client.clone() {
            let Some((path, body)) = unsent.last() else {
                let lines = self.tap.take(BATCH_BYTES);
                if lines.is_empty() {
                    break;
                }
                *unsent = encoder.encode(&lines);
                continue;
            };
            let mut endpoint = url.clone();
            endpoint.set_path(&format!("{}/v1/{path}", url.path().trim_end_matches('/')));
            let request = connected
                .post(endpoint)
                .header("content-type", "application/json")
                .timeout(SEND_WAIT)
                .body(body.clone());
            let request = self
                .collector
                .headers
                .iter()
                .fold(request, |request, (name, value)| {
                    request.header(name, value)
                });
            // Its address may have changed.
            let status = request
                .send()
                .await
                .inspect_err(|error| *client = client.take().filter(|_| !error.is_connect()))?
                .status();
            // Only these may be sent again, by OTLP.
            (!matches!(status.as_u16(), 429 | 502..=504)).then(|| unsent.pop());
            status
                .is_success()
                .then_some(())
                .ok_or_else(|| NetError::Failed(format!("it answered HTTP {status}")))?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub async fn run(&self, ticket: &Ticket<Url>) -> std::convert::Infallible {
        let mut pause = EVERY;
        loop {
            let sent = self.send_all(Some(ticket)).await;
            if let Some(error) = sent.as_ref().err().filter(|_| pause == EVERY) {
                say(format!(
                    "warning: telemetry does not reach {}: {error}",
                    self.origin()
                ));
            }
            pause = if sent.is_ok() {
                EVERY
            } else {
                LONGEST_PAUSE.min(pause * 2)
            };
            tokio::time::sleep(pause).await;
        }
    }

    pub async fn is_connected(&self) -> bool {
        self.sender.lock().await.client.is_some()
    }

    /// For a run that ends before it has reached the collector. A connection is logged, so it must come before the seal.
    pub async fn connect(&self, ticket: &Ticket<Url>) {
        // If this fails, `finish` says so.
        let _ = tokio::time::timeout(LAST_WAIT, self.send_all(Some(ticket))).await;
    }

    /// For after the log is sealed, so that its last checkpoint goes too.
    pub async fn finish(&self) {
        let sent = tokio::time::timeout(LAST_WAIT, self.send_all(None)).await;
        if !matches!(sent, Ok(Ok(()))) || !self.is_connected().await {
            say(format!(
                "warning: the last of the telemetry did not reach {}",
                self.origin()
            ));
        }
    }
}
