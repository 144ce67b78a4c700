//! What each path does, and which paths need credentials.
//!
//! | Path | If the address takes credentials, it needs |
//! |---|---|
//! | `/mcp` | a valid token |
//! | `/metrics` | a valid token of the group `metrics` |
//! | `/health`, `/ready`, `/oauth/…`, `/.well-known/…` | none |

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{HeaderMap, Method, Request, StatusCode};
use ravenclaws_net::site;
use serde_json::json;

use super::auth::{Authenticated, Authenticator};
use super::connections::ConnectionTrust;
use super::reply::{self, ErrorResponse, Response, refusal};
use super::{HttpService, oauth, post};
use crate::telemetry::{InstanceGauges, METRICS_CONTENT_TYPE, ServerHealth};

/// The metrics cover everyone's calls, so only this group may read them.
const METRICS_GROUP: &str = "metrics";

#[derive(Clone, Copy)]
enum HttpRoute {
    Mcp,
    Health,
    Ready,
    Metrics,
    OAuth,
    Unknown,
}

impl HttpRoute {
    fn of(path: &str) -> Self {
        match path.trim_end_matches('/') {
            "/mcp" => Self::Mcp,
            "/health" => Self::Health,
            "/ready" => Self::Ready,
            "/metrics" => Self::Metrics,
            path if path.starts_with("/oauth/") || path.starts_with("/.well-known/") => Self::OAuth,
            _ => Self::Unknown,
        }
    }
}

/// Answers one request, and counts it if it is refused for its credentials or its origin.
pub(super) async fn respond(
    service: &HttpService,
    request: Request<Incoming>,
    trust: &ConnectionTrust,
) -> Response {
    let refused = match dispatch(service, request, trust).await {
        Ok(response) => return response,
        Err(refused) => refused,
    };

    let status = refused.status();
    if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        service.metrics().refused(status.as_u16());
    }
    *refused
}

async fn dispatch(
    service: &HttpService,
    request: Request<Incoming>,
    trust: &ConnectionTrust,
) -> Result<Response, ErrorResponse> {
    let route = HttpRoute::of(request.uri().path());
    check_origin(service, route, &request).map_err(|why| refusal(StatusCode::FORBIDDEN, why))?;

    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    match route {
        HttpRoute::Mcp => match &service.authenticator {
            Some(authenticator) => authenticated_mcp(service, authenticator, request, trust).await,
            None => mcp(service, request, &Authenticated::local()).await,
        },
        HttpRoute::Health if is_read => Ok(health()),
        HttpRoute::Ready if is_read => Ok(readiness(service).await),
        HttpRoute::Metrics if is_read => {
            check_metrics_access(service, request.headers()).await?;
            Ok(metrics(service).await)
        }
        HttpRoute::OAuth => serve_oauth(service, request).await,
        _ => Err(not_found()),
    }
}

async fn serve_oauth(
    service: &HttpService,
    request: Request<Incoming>,
) -> Result<Response, ErrorResponse> {
    let authenticator = service.authenticator.clone().ok_or_else(not_found)?;
    let request = site::read_body(request).await.map_err(reply::from_site)?;
    let instance = Arc::clone(&service.front.instance);
    let slot = Arc::clone(&service.oauth_slots).acquire_owned().await;

    // A task of its own goes on if the client hangs up, so a code or a refresh token is never left
    // half exchanged, and no grant is stored without its record.
    let task = tokio::spawn(async move {
        let _slot = slot;
        oauth::respond(&authenticator, &instance, request).await
    });
    match task.await {
        Ok(response) => Ok(reply::from_site(response)),
        Err(_) => Err(refusal(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the request was not completed",
        )),
    }
}

/// Checks the request's `Host` and `Origin`, so that a web page cannot use this address.
fn check_origin(
    service: &HttpService,
    route: HttpRoute,
    request: &Request<Incoming>,
) -> Result<(), &'static str> {
    let Some(authenticator) = &service.authenticator else {
        return site::check_local(request);
    };
    // A probe may come by any address, and learns nothing but the status.
    if matches!(route, HttpRoute::Health | HttpRoute::Ready) {
        return Ok(());
    }
    authenticator.check_origin(request)
}

fn not_found() -> ErrorResponse {
    let why = "this address has /mcp, /health, /ready and /metrics";
    refusal(StatusCode::NOT_FOUND, why)
}

/// Serves `/mcp` for as long as the request's credentials are valid.
async fn authenticated_mcp(
    service: &HttpService,
    authenticator: &Authenticator,
    request: Request<Incoming>,
    trust: &ConnectionTrust,
) -> Result<Response, ErrorResponse> {
    let instance = &service.front.instance;
    let limits = &service.front.limits;
    let client = authenticator
        .authenticate(instance, request.headers())
        .await?;
    trust.mark_authenticated();

    let gates = &instance.shared.gates;
    if !gates.has_room_for(&client.principal, limits.principals) {
        let why = "too many principals are active ([limits] principals)";
        return Err(refusal(StatusCode::SERVICE_UNAVAILABLE, why));
    }
    // Making the principal's gate takes that room, before a wait lets another principal take it.
    instance.gate().for_principal(&client.principal);

    let grace = limits.timeout();
    tokio::select! {
        biased;
        response = mcp(service, request, &client) => {
            Ok(reply::end_stream_when(response?, client.clone().ended(grace)))
        }
        () = client.clone().ended(grace) => Err(authenticator.access_ended()),
    }
}

async fn mcp(
    service: &HttpService,
    request: Request<Incoming>,
    client: &Authenticated,
) -> Result<Response, ErrorResponse> {
    if request.method() == Method::POST {
        return post::respond(service, request, client).await;
    }
    if !matches!(*request.method(), Method::GET | Method::DELETE) {
        return Err(only_post_allowed());
    }

    let sessions = &service.sessions;
    let session = sessions.find(request.headers(), &service.front, client);
    let Some(session) = session.await? else {
        return Err(only_post_allowed());
    };

    if request.method() == Method::GET {
        return Ok(session.open_stream());
    }
    sessions.delete(&session).await;
    Ok(reply::empty(StatusCode::OK))
}

fn only_post_allowed() -> ErrorResponse {
    let why = "without a session, /mcp takes only POST";
    let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, why);
    let allowed = HeaderValue::from_static("POST");
    response.headers_mut().insert(ALLOW, allowed);
    response
}

/// Says that the process serves. This must never wait for the store or for a server, or their
/// outage would get healthy replicas restarted.
fn health() -> Response {
    reply::json(StatusCode::OK, json!({"status": "ok"}).to_string())
}

/// Says whether every server is connected or waits for a login. An outage of the store affects all
/// replicas alike, so it makes none of them unready.
async fn readiness(service: &HttpService) -> Response {
    let servers = service.front.instance.gate().servers.reports().await;
    let is_any_server_down = servers
        .iter()
        .any(|server| server.is_disconnected() && !server.wants_login && !server.waits_for_resume);
    let is_ready = !*service.is_draining.borrow() && !is_any_server_down;

    // Where credentials are needed, anyone may ask this, so the servers are not described.
    let body = if service.authenticator.is_some() {
        json!({"ready": is_ready})
    } else {
        json!({"ready": is_ready, "servers": servers})
    };
    let status = if is_ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    reply::json(status, body.to_string())
}

async fn check_metrics_access(
    service: &HttpService,
    headers: &HeaderMap,
) -> Result<(), ErrorResponse> {
    let Some(authenticator) = &service.authenticator else {
        return Ok(());
    };

    let instance = &service.front.instance;
    let client = authenticator.authenticate(instance, headers).await?;
    let groups = &client.principal.groups;
    if !groups.iter().any(|group| group == METRICS_GROUP) {
        let why = format!("this needs the group `{METRICS_GROUP}`");
        return Err(refusal(StatusCode::FORBIDDEN, &why));
    }
    Ok(())
}

async fn metrics(service: &HttpService) -> Response {
    let instance = &service.front.instance;
    let reports = instance.gate().servers.reports().await;
    let servers = reports.into_iter().map(|report| ServerHealth {
        is_up: report.error.is_none(),
        name: report.name,
    });
    let dropped_lines = match &instance.exporter {
        Some(exporter) => exporter.tap.dropped(),
        None => 0,
    };

    let status = InstanceGauges {
        servers: servers.collect(),
        running_calls: *service.front.running_requests.borrow(),
        sessions: service.sessions.count(),
        is_paused: instance.shared.pause.is_paused(),
        is_store_reachable: instance.shared.pause.is_store_reachable(),
        dropped_lines,
    };
    let text = service.metrics().encode(status);
    reply::from_site(site::response(StatusCode::OK, METRICS_CONTENT_TYPE, text))
}
