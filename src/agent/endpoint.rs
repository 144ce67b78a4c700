//! A model's endpoint: one turn's request and its stream, tried again while that could help.

use std::time::{Duration, Instant, SystemTime};

use ravenclaws_audit::Ticket;
use ravenclaws_config::llm::{Format, Model};
use ravenclaws_gateway::pipeline::Gate;
use ravenclaws_net::NetError;
use ravenclaws_policy::redact::MARK;
use ravenclaws_protocol::Limits;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::events::Events;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, Response};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::turn::{MAX_PARTS, Request, Turn};
use super::{Report, anthropic, openai};

const RETRIES: u32 = 4;
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const ERROR_BYTES: usize = 1000;
/// OpenAI takes no more.
const MANY_TOOLS: usize = 128;

enum Failure {
    /// With how long the server wants us to wait, if it says.
    Passing(String, Option<Duration>),
    Lasting(String),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::Passing(NetError::from(error).to_string(), None)
    }
}

pub struct Endpoint<'a> {
    model: &'a Model,
    report: &'a Report,
    client: Client,
    /// `None` only while it is dropped.
    ticket: Option<Ticket>,
    limits: Limits,
}

/// A key that is too short to be one, such as `none`, would match ordinary words.
pub fn without_key(text: &str, model: &Model) -> String {
    model
        .key
        .iter()
        .filter(|key| key.len() >= 8)
        .fold(text.into(), |text, key| text.replace(key, MARK))
}

fn wanted_wait(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name: &str, unit: f64| {
        Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? * unit).ok()
    };
    let date = || {
        Some(
            httpdate::parse_http_date(text(RETRY_AFTER.as_str())?)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    number("retry-after-ms", 0.001)
        .or_else(|| number(RETRY_AFTER.as_str(), 1.0))
        .or_else(date)
}

fn error_in(body: &Value) -> Option<String> {
    let error = body.get("error").filter(|error| !error.is_null())?;
    Some(
        error["message"]
            .as_str()
            .or(error.as_str())
            .map_or_else(|| error.to_string(), String::from),
    )
}

impl<'a> Endpoint<'a> {
    pub async fn open(gate: &Gate, model: &'a Model, report: &'a Report) -> Result<Self, String> {
        let (ticket, client) = gate
            .open_model(model)
            .await
            .map_err(|why| format!("the model cannot be reached: {why}"))?;
        Ok(Self {
            model,
            report,
            client,
            ticket: Some(ticket),
            limits: gate.planner.config.limits,
        })
    }

    pub async fn turn(&self, request: &Request<'_>) -> Result<Turn, String> {
        let mut body = match self.model.provider.format {
            Format::Openai => openai::body(self.model, request),
            Format::Anthropic => anthropic::body(self.model, request),
        };
        self.model
            .temperature
            .into_iter()
            .for_each(|temperature| body["temperature"] = temperature.into());
        let (body, origin) = (
            bytes::Bytes::from(body.to_string()),
            self.model.url.origin().ascii_serialization(),
        );
        let told = |why: &str| truncate(&without_key(why, self.model), ERROR_BYTES).to_owned();
        let mut attempt = 0;
        let why = loop {
            if let Some(ticket) = &self.ticket {
                ticket
                    .record("turn", &json!({"bytes": body.len()}))
                    .await
                    .map_err(|error| error.to_string())?;
            }
            let mut turn = Turn::default();
            let outcome = self.attempt(body.clone(), &mut turn).await;
            self.report.end_text();
            let (why, wait) = match outcome {
                Ok(()) => {
                    self.report.count(turn.usage);
                    return Ok(turn);
                }
                // What has been printed cannot be taken back.
                Err(Failure::Passing(why, wait)) if attempt < RETRIES && turn.text.is_empty() => {
                    (told(&why), wait)
                }
                Err(Failure::Passing(why, _) | Failure::Lasting(why)) => break told(&why),
            };
            let wait = wait.unwrap_or(FIRST_BACK_OFF * 2u32.pow(attempt));
            if wait > self.limits.timeout() {
                break format!(
                    "{why}; it asks for a wait of {} s, which is more than [limits] timeout_secs",
                    wait.as_secs()
                );
            }
            self.report.retry(&why, wait);
            tokio::time::sleep(wait).await;
            attempt += 1;
        };
        let hint = if request.tools.len() > MANY_TOOLS {
            "\nIf that is because of the number of tools, use --tools code."
        } else {
            ""
        };
        Err(format!(
            "the model `{}` at {origin} failed: {why}{hint}",
            self.model.name
        ))
    }

    async fn in_time<T>(
        &self,
        since: Instant,
        work: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        let silent = |_| {
            Failure::Lasting(format!(
                "it was silent for {} s ([limits] timeout_secs)",
                self.limits.timeout_secs
            ))
        };
        Ok(
            timeout(self.limits.timeout().saturating_sub(since.elapsed()), work)
                .await
                .map_err(silent)??,
        )
    }

    async fn attempt(&self, body: bytes::Bytes, turn: &mut Turn) -> Result<(), Failure> {
        let request = self
            .client
            .post(self.model.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .body(body);
        let request = match (self.model.provider.format, &self.model.key) {
            (Format::Anthropic, key) => key.iter().fold(
                request.header("anthropic-version", anthropic::VERSION),
                |it, key| it.header("x-api-key", key),
            ),
            (Format::Openai, key) => key
                .iter()
                .fold(request, |request, key| request.bearer_auth(key)),
        };
        let response = self.in_time(Instant::now(), request.send()).await?;
        let (status, wait) = (response.status(), wanted_wait(response.headers()));
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        if status.is_success() && kind.starts_with("text/event-stream") {
            return self.stream(response, turn).await;
        }
        let body = self.whole(response).await?;
        if status.is_success() {
            return self.take(&body, turn).and_then(|()| {
                match turn.stop.is_some() || !turn.text.is_empty() || !turn.calls.is_empty() {
                    true => Ok(()),
                    false => Err(Failure::Lasting(
                        "its reply is no completion; check the endpoint and the provider".into(),
                    )),
                }
            });
        }
        let said = serde_json::from_slice(&body)
            .ok()
            .as_ref()
            .and_then(error_in)
            .unwrap_or_else(|| String::from_utf8_lossy(&body).into());
        let why = format!("{status}: {}", said.trim());
        Err(match status.as_u16() {
            408 | 409 | 429 | 500.. => Failure::Passing(why, wait),
            401 | 403 => Failure::Lasting(format!("check its key; it answered {why}")),
            300..=399 => Failure::Lasting(format!(
                "{status}, and the key follows no redirect; give the new address as the endpoint"
            )),
            _ => Failure::Lasting(why),
        })
    }

    fn too_large(&self) -> Failure {
        Failure::Lasting(self.limits.too_large("its reply"))
    }

    async fn whole(&self, mut response: Response) -> Result<Vec<u8>, Failure> {
        let (mut body, since) = (Vec::new(), Instant::now());
        while let Some(chunk) = self.in_time(since, response.chunk()).await? {
            body.extend_from_slice(&chunk);
            (body.len() <= self.limits.message_bytes())
                .then_some(())
                .ok_or_else(|| self.too_large())?;
        }
        Ok(body)
    }

    async fn stream(&self, mut response: Response, turn: &mut Turn) -> Result<(), Failure> {
        let (mut events, mut room) = (
            Events::new(self.limits.message_bytes()),
            self.limits.message_bytes(),
        );
        // A gateway that is stuck still sends comments and pings.
        let mut last_news = Instant::now();
        while let Some(chunk) = self.in_time(last_news, response.chunk()).await? {
            room = room
                .checked_sub(chunk.len())
                .ok_or_else(|| self.too_large())?;
            let mut rest = &chunk[..];
            while let Some(event) = events.read(&mut rest).map_err(|_| self.too_large())? {
                match event.data.trim_ascii() {
                    b"[DONE]" => return Ok(()),
                    b"" => {}
                    _ if event.kind == "ping" => {}
                    data => last_news = self.take(data, turn).map(|()| Instant::now())?,
                }
                if event.kind == "message_stop" {
                    return Ok(());
                }
            }
        }
        turn.stop.as_ref().map(drop).ok_or(Failure::Passing(
            "its stream ended before its turn did".into(),
            None,
        ))
    }

    fn take(&self, data: &[u8], turn: &mut Turn) -> Result<(), Failure> {
        let unreadable = |error| {
            Failure::Lasting(format!(
                "its reply is not JSON ({error}); check the endpoint and the provider"
            ))
        };
        let (event, shown): (Value, _) = (
            serde_json::from_slice(data).map_err(unreadable)?,
            turn.text.len(),
        );
        error_in(&event).map_or(Ok(()), |why| Err(Failure::Passing(why, None)))?;
        match self.model.provider.format {
            Format::Openai => openai::take(turn, &event),
            Format::Anthropic => anthropic::take(turn, &event),
        }
        self.report.text(&turn.text[shown..]);
        let is_sane = turn.calls.len().max(turn.blocks.len()) <= MAX_PARTS;
        is_sane
            .then_some(())
            .ok_or_else(|| Failure::Lasting(format!("its turn has more than {MAX_PARTS} parts")))
    }
}

impl Drop for Endpoint<'_> {
    fn drop(&mut self) {
        self.ticket
            .take()
            .into_iter()
            .for_each(|ticket| ticket.exited("the agent's run ended"));
    }
}
