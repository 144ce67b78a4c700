//! What each path does, and which need credentials.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, Request, StatusCode};
use ravenclaws_net::site;
use ravenclaws_protocol::lock;
use serde_json::json;

use super::Service;
use super::entrance::{Entrance, Pass};
use super::reply::{self, Response, refusal};
use crate::servers::ServerReport;
use crate::telemetry::family;

/// The metrics tell of everyone's calls.
const METRICS_GROUP: &str = "metrics";

type Answered = Result<Response, Box<Response>>;

fn no_session() -> Box<Response> {
    let mut response = refusal(
        StatusCode::METHOD_NOT_ALLOWED,
        "without a session, /mcp takes only POST",
    );
    response
        .headers_mut()
        .insert(ALLOW, HeaderValue::from_static("POST"));
    Box::new(response)
}

impl Service {
    pub(super) async fn respond(
        &self,
        request: Request<Incoming>,
        is_known: &AtomicBool,
    ) -> Response {
        self.route(request, is_known)
            .await
            .unwrap_or_else(|refused| {
                let metrics = self
                    .front
                    .instance
                    .shared
                    .metrics
                    .get()
                    .filter(|_| matches!(refused.status().as_u16(), 401 | 403));
                metrics
                    .iter()
                    .for_each(|metrics| metrics.refused(refused.status().as_u16()));
                *refused
            })
    }

    async fn route(&self, request: Request<Incoming>, is_known: &AtomicBool) -> Answered {
        let (path, is_look) = (
            request.uri().path().trim_end_matches('/'),
            matches!(*request.method(), Method::GET | Method::HEAD),
        );
        let checked = match &self.entrance {
            None => site::check_local(&request),
            // A prober comes by any address, and is told nothing.
            Some(_) if matches!(path, "/health" | "/ready") => Ok(()),
            Some(entrance) => entrance.check_origin(&request),
        };
        checked.map_err(|why| refusal(StatusCode::FORBIDDEN, why))?;
        match (path, &self.entrance) {
            ("/mcp", None) => self.mcp(request, &Pass::local()).await,
            ("/mcp", Some(entrance)) => self.mcp_while_admitted(request, entrance, is_known).await,
            ("/health", _) if is_look => Ok(reply::json(
                StatusCode::OK,
                json!({"status": "ok"}).to_string(),
            )),
            ("/ready", _) if is_look => Ok(self.readiness().await),
            ("/metrics", entrance) if is_look => {
                if let Some(entrance) = entrance
                    && !entrance
                        .admit(&self.front.instance, request.headers())
                        .await?
                        .principal
                        .groups
                        .iter()
                        .any(|it| it == METRICS_GROUP)
                {
                    return Err(refusal(
                        StatusCode::FORBIDDEN,
                        &format!("this needs the group `{METRICS_GROUP}`"),
                    )
                    .into());
                }
                Ok(reply::from_site(site::response(
                    StatusCode::OK,
                    "text/plain; version=0.0.4; charset=utf-8",
                    self.metrics().await,
                )))
            }
            (_, Some(entrance))
                if path.starts_with("/oauth/") || path.starts_with("/.well-known/") =>
            {
                let request = site::read_body(request).await.map_err(reply::from_site)?;
                Ok(reply::from_site(
                    Box::pin(entrance.oauth(&self.front.instance, request)).await,
                ))
            }
            _ => Err(refusal(
                StatusCode::NOT_FOUND,
                "this address has /mcp, /health, /ready and /metrics",
            )
            .into()),
        }
    }

    async fn mcp_while_admitted(
        &self,
        request: Request<Incoming>,
        entrance: &Entrance,
        is_known: &AtomicBool,
    ) -> Answered {
        let (instance, limits) = (&self.front.instance, &self.front.limits);
        let pass = entrance.admit(instance, request.headers()).await?;
        is_known.store(true, Ordering::Relaxed);
        if !instance
            .shared
            .gates
            .has_room_for(&pass.principal, limits.principals)
        {
            return Err(refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many principals are active ([limits] principals)",
            )
            .into());
        }
        instance.gate().for_principal(&pass.principal);
        tokio::select! {
            biased;
            answered = self.mcp(request, &pass) => answered.map(|response| reply::until(response, pass.clone().ended(limits.timeout()))),
            () = pass.clone().ended(limits.timeout()) => Err(entrance.revoked()),
        }
    }

    async fn mcp(&self, request: Request<Incoming>, pass: &Pass) -> Answered {
        let (sessions, front) = (&self.sessions, &self.front);
        match *request.method() {
            Method::POST => self.post(request, pass).await,
            Method::GET => Ok(sessions
                .named_in(request.headers(), front, pass)
                .await?
                .ok_or_else(no_session)?
                .stream()),
            Method::DELETE => {
                let open = sessions
                    .named_in(request.headers(), front, pass)
                    .await?
                    .ok_or_else(no_session)?;
                Ok(sessions.end(&open).await)
            }
            _ => Err(no_session()),
        }
    }

    pub(super) fn slots_of(&self, pass: &Pass) -> Arc<tokio::sync::Semaphore> {
        lock(&self.slots)
            .entry(pass.principal.clone())
            .or_insert_with(|| self.front.new_slots())
            .clone()
    }

    /// A lost store leaves every replica able to do the same, so it makes none unready.
    async fn readiness(&self) -> Response {
        let servers = self.front.instance.gate().servers.reports().await;
        let is_ready = !*self.is_draining.borrow()
            && !servers
                .iter()
                .any(|it| it.is_disconnected() && !it.wants_login);
        let body = if self.entrance.is_some() {
            json!({"ready": is_ready})
        } else {
            json!({"ready": is_ready, "servers": servers})
        };
        reply::json(
            if is_ready {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            },
            body.to_string(),
        )
    }

    async fn metrics(&self) -> String {
        let (instance, gate) = (&self.front.instance, self.front.instance.gate());
        let servers: Vec<ServerReport> = gate.servers.reports().await;
        let up = servers.iter().map(|report| {
            (
                vec![("server", &*report.name)],
                u8::from(report.error.is_none()),
            )
        });
        let one = |name, kind, help, value: u64| family(name, kind, help, [(Vec::new(), value)]);
        let dropped = instance
            .exporter
            .as_ref()
            .map_or(0, |exporter| exporter.tap.dropped());
        [
            instance
                .shared
                .metrics
                .get()
                .map(|metrics| metrics.text())
                .unwrap_or_default(),
            family("server_up", "gauge", "Whether a server is connected.", up),
            one(
                "calls_running",
                "gauge",
                "Requests that run or wait.",
                *self.front.running.borrow() as u64,
            ),
            one(
                "sessions",
                "gauge",
                "Sessions of older clients.",
                self.sessions.count() as u64,
            ),
            one(
                "paused",
                "gauge",
                "Whether calls are paused.",
                gate.shared.pause.is_paused().into(),
            ),
            one(
                "store_up",
                "gauge",
                "Whether the state can be reached.",
                instance.shared.pause.is_store_reachable().into(),
            ),
            one(
                "telemetry_dropped_total",
                "counter",
                "Lines that the collector was too slow for.",
                dropped,
            ),
        ]
        .concat()
    }
}
