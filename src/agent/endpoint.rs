//! Sends a turn's request to the model, reads the reply, and retries while that could help.
//!
//! Each attempt is in the audit log before it is sent. A reply is limited in its size and in how
//! long it may be silent. The API key is redacted from the reason for a failed attempt.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ravenclaws_audit::Ticket;
use ravenclaws_audit::record::{Record, TurnRecord};
use ravenclaws_config::llm::{ApiFormat, Model};
use ravenclaws_gateway::pipeline::Gate;
use ravenclaws_gateway::{egress, pipeline};
use ravenclaws_protocol::Limits;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::events::SseParser;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use url::Url;

use super::attempt::{AttemptError, error_message, parse_retry_after};
use super::redact::redact_api_key;
use super::turn::{MAX_PARTS, ModelRequest, ModelTurn};
use super::{AgentReporter, anthropic, openai};

const MAX_RETRIES: u32 = 4;
/// The wait before the first retry. It doubles with each further retry.
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_ERROR_BYTES: usize = 1000;
/// OpenAI refuses a request with more tools than this.
const OPENAI_MAX_TOOLS: usize = 128;

/// The connection to a model for one run of the agent. Dropping it logs the end of the run.
pub struct ModelEndpoint<'a> {
    model: &'a Model,
    reporter: &'a AgentReporter,
    client: Client,
    /// This is `None` only while the endpoint is being dropped.
    ticket: Option<Ticket<Url>>,
    limits: Limits,
}

impl<'a> ModelEndpoint<'a> {
    /// Asks the pipeline for a client that may reach `model`.
    pub async fn open(
        gate: &Gate,
        model: &'a Model,
        reporter: &'a AgentReporter,
    ) -> Result<Self, String> {
        let unreachable =
            |reason: &dyn std::fmt::Display| format!("the model cannot be reached: {reason}");
        let ticket = pipeline::admit_model(gate, model)
            .await
            .map_err(|error| unreachable(&error))?;
        let client = egress::connect_to_endpoint(ticket.by_ref())
            .await
            .map_err(|error| unreachable(&error))?;
        Ok(Self {
            model,
            reporter,
            client,
            ticket: Some(ticket),
            limits: gate.planner.config.limits,
        })
    }

    /// Gets the model's next turn, and reports its text as it arrives.
    pub async fn next_turn(&self, request: &ModelRequest<'_>) -> Result<ModelTurn, String> {
        let body = self.request_body(request);
        let mut retries = 0;
        loop {
            self.record_attempt(&body).await?;

            let mut turn = ModelTurn::default();
            let outcome = self.attempt(body.clone(), &mut turn).await;
            self.reporter.end_line();
            let Err(error) = outcome else {
                self.reporter.count_turn(turn.usage);
                return Ok(turn);
            };

            let reason = self.describe(&error);
            // Text that has been printed cannot be taken back, so such a turn is not repeated.
            let has_printed = !turn.text.is_empty();
            if !error.is_transient() || retries >= MAX_RETRIES || has_printed {
                return Err(self.failure_message(request, &reason));
            }

            let backoff = INITIAL_BACKOFF * 2u32.pow(retries);
            let wait = error.retry_after().unwrap_or(backoff);
            if wait > self.limits.timeout() {
                let reason = format!(
                    "{reason}; it asks for a wait of {} s, \
                     which is more than [limits] timeout_secs",
                    wait.as_secs()
                );
                return Err(self.failure_message(request, &reason));
            }

            self.reporter.retry(&reason, wait);
            sleep(wait).await;
            retries += 1;
        }
    }

    fn request_body(&self, request: &ModelRequest<'_>) -> Bytes {
        let mut body = match self.model.provider.format {
            ApiFormat::Openai => openai::request_body(self.model, request),
            ApiFormat::Anthropic => anthropic::request_body(self.model, request),
        };
        if let Some(temperature) = self.model.temperature {
            body["temperature"] = temperature.into();
        }
        Bytes::from(body.to_string())
    }

    async fn record_attempt(&self, body: &Bytes) -> Result<(), String> {
        if let Some(ticket) = &self.ticket {
            ticket
                .record(&Record::Turn(TurnRecord { bytes: body.len() }))
                .await
                .map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    /// The error's message, made fit to show. The key is redacted first, because truncation could
    /// otherwise leave a part of it.
    fn describe(&self, error: &AttemptError) -> String {
        let redacted = redact_api_key(&error.to_string(), self.model);
        truncate(&redacted, MAX_ERROR_BYTES).to_owned()
    }

    fn failure_message(&self, request: &ModelRequest<'_>, reason: &str) -> String {
        let name = &self.model.name;
        let origin = self.model.url.origin().ascii_serialization();
        let mut message = format!("the model `{name}` at {origin} failed: {reason}");
        if request.tools.len() > OPENAI_MAX_TOOLS {
            message.push_str("\nIf that is because of the number of tools, use --tools code.");
        }
        message
    }

    /// Sends the request once. After an error, `turn` holds whatever had arrived until then.
    async fn attempt(&self, body: Bytes, turn: &mut ModelTurn) -> Result<(), AttemptError> {
        let request = self.http_request(body);
        let response = self.with_timeout(Instant::now(), request.send()).await?;
        let status = response.status();
        let retry_after = parse_retry_after(response.headers());
        if status.is_success() && is_event_stream(&response) {
            return self.read_stream(response, turn).await;
        }

        let body = self.read_body(response).await?;
        if !status.is_success() {
            return Err(AttemptError::from_response(status, &body, retry_after));
        }

        self.apply_event(&body, turn)?;
        if turn.is_empty() {
            return Err(AttemptError::NotACompletion);
        }
        Ok(())
    }

    fn http_request(&self, body: Bytes) -> RequestBuilder {
        let mut request = self
            .client
            .post(self.model.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .body(body);

        match self.model.provider.format {
            ApiFormat::Anthropic => {
                request = request.header("anthropic-version", anthropic::API_VERSION);
                if let Some(key) = &self.model.key {
                    request = request.header("x-api-key", key);
                }
            }
            ApiFormat::Openai => {
                if let Some(key) = &self.model.key {
                    request = request.bearer_auth(key);
                }
            }
        }
        request
    }

    /// Waits for `work` until the configured timeout, counted from `since`, has passed.
    async fn with_timeout<T>(
        &self,
        since: Instant,
        work: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, AttemptError> {
        let remaining = self.limits.timeout().saturating_sub(since.elapsed());
        match timeout(remaining, work).await {
            Ok(result) => Ok(result?),
            Err(_) => Err(AttemptError::Silent {
                seconds: self.limits.timeout_secs,
            }),
        }
    }

    async fn read_body(&self, mut response: Response) -> Result<Vec<u8>, AttemptError> {
        let started = Instant::now();
        let mut body = Vec::new();
        while let Some(chunk) = self.with_timeout(started, response.chunk()).await? {
            body.extend_from_slice(&chunk);
            if body.len() > self.limits.message_bytes() {
                return Err(self.too_large());
            }
        }
        Ok(body)
    }

    async fn read_stream(
        &self,
        mut response: Response,
        turn: &mut ModelTurn,
    ) -> Result<(), AttemptError> {
        let mut events = SseParser::new(self.limits.message_bytes());
        let mut bytes_left = self.limits.message_bytes();
        // A gateway that is stuck still sends comments and pings, so those do not reset the
        // timeout.
        let mut last_progress = Instant::now();

        while let Some(chunk) = self.with_timeout(last_progress, response.chunk()).await? {
            if chunk.len() > bytes_left {
                return Err(self.too_large());
            }
            bytes_left -= chunk.len();

            let mut unread = &chunk[..];
            while let Some(event) = events.read(&mut unread).map_err(|_| self.too_large())? {
                let data = event.data.trim_ascii();
                if data == b"[DONE]" {
                    return Ok(());
                }
                if !data.is_empty() && event.kind != "ping" {
                    self.apply_event(data, turn)?;
                    last_progress = Instant::now();
                }
                if event.kind == "message_stop" {
                    return Ok(());
                }
            }
        }

        if turn.stop_reason.is_none() {
            return Err(AttemptError::StreamEndedEarly);
        }
        Ok(())
    }

    /// Adds an event's data, or a whole body, to `turn`, and reports the text that is new.
    fn apply_event(&self, data: &[u8], turn: &mut ModelTurn) -> Result<(), AttemptError> {
        let event: Value = serde_json::from_slice(data).map_err(AttemptError::NotJson)?;
        if let Some(message) = error_message(&event) {
            return Err(AttemptError::Reported(message));
        }

        let reported_bytes = turn.text.len();
        match self.model.provider.format {
            ApiFormat::Openai => openai::apply_event(turn, &event),
            ApiFormat::Anthropic => anthropic::apply_event(turn, &event),
        }
        self.reporter.model_text(&turn.text[reported_bytes..]);

        if turn.calls.len() > MAX_PARTS || turn.blocks.len() > MAX_PARTS {
            return Err(AttemptError::TooManyParts);
        }
        Ok(())
    }

    fn too_large(&self) -> AttemptError {
        AttemptError::TooLarge(self.limits.too_large("its reply"))
    }
}

impl Drop for ModelEndpoint<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            ticket.exited("the agent's run ended");
        }
    }
}

fn is_event_stream(response: &Response) -> bool {
    let Some(content_type) = response.headers().get(CONTENT_TYPE) else {
        return false;
    };
    content_type
        .to_str()
        .is_ok_and(|text| text.starts_with("text/event-stream"))
}
