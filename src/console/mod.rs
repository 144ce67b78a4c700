//! The console: a page on loopback for whoever has the token that the terminal showed.
//!
//! Only the page's scripts and styles are served without the token. Every response carries the
//! headers that keep other sites, and markup in the data, from acting on the page.

mod actions;
mod activity;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use ravenclaws_audit::LogFiles;
use ravenclaws_gateway::instance::Environment;
use ravenclaws_net::site::{self, PLAIN_TEXT, response};
use ravenclaws_protocol::{random, sha256_hex};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use self::actions::ConsoleError;
use self::activity::Activity;

const TOKEN_BYTES: usize = 24;
/// How many actions are carried out at once. Each takes a thread.
const MAX_CONCURRENT_ACTIONS: usize = 8;

const HTML: &str = "text/html; charset=utf-8";
const JSON: &str = "application/json";
const INDEX_PAGE: &str = include_str!("page/index.html");

/// A file of the page. It holds nothing of the user's, so it needs no token.
struct Asset {
    path: &'static str,
    content_type: &'static str,
    text: &'static str,
}

impl Asset {
    const fn script(path: &'static str, text: &'static str) -> Self {
        Self {
            path,
            content_type: "text/javascript; charset=utf-8",
            text,
        }
    }
}

const ASSETS: [Asset; 7] = [
    Asset {
        path: "/style.css",
        content_type: "text/css; charset=utf-8",
        text: include_str!("page/style.css"),
    },
    Asset::script("/main.js", include_str!("page/main.js")),
    Asset::script("/page.js", include_str!("page/page.js")),
    Asset::script("/servers.js", include_str!("page/servers.js")),
    Asset::script("/waiting.js", include_str!("page/waiting.js")),
    Asset::script("/activity.js", include_str!("page/activity.js")),
    Asset::script("/call.js", include_str!("page/call.js")),
];

/// This demands Trusted Types and allows no policy for them, so the browser itself refuses to take
/// any string for markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const SECURITY_HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("cache-control", "no-store"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
];

/// The console's web server.
pub struct Console {
    environment: Environment,
    /// Whoever has this secret can do all that the console can, such as approve calls.
    pub token: String,
    activity: Activity,
    action_permits: Semaphore,
}

impl Console {
    /// Makes a new token, and starts to follow `log`.
    pub fn new(environment: Environment, log: LogFiles) -> io::Result<Arc<Self>> {
        let token = hex::encode(random::<TOKEN_BYTES>()?);
        Ok(Arc::new(Self {
            environment,
            token,
            activity: Activity::follow(log),
            action_permits: Semaphore::new(MAX_CONCURRENT_ACTIONS),
        }))
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        site::serve(listener, move |request| self.clone().respond(request)).await
    }

    async fn respond(self: Arc<Self>, request: Request<Bytes>) -> Response<String> {
        let mut response = self.route(request).await;
        let headers = response.headers_mut();
        for (name, value) in SECURITY_HEADERS {
            headers.insert(name, HeaderValue::from_static(value));
        }
        response
    }

    async fn route(self: Arc<Self>, request: Request<Bytes>) -> Response<String> {
        if let Err(reason) = site::check_local(&request) {
            return response(StatusCode::FORBIDDEN, PLAIN_TEXT, reason);
        }

        let path = request.uri().path();
        let is_get = request.method() == Method::GET;
        if is_get && let Some(asset) = ASSETS.iter().find(|asset| asset.path == path) {
            return response(StatusCode::OK, asset.content_type, asset.text);
        }

        if !self.is_authorized(&request) {
            let reason =
                "This needs the token: open the whole address that `ravenclaws console` printed.\n";
            return response(StatusCode::UNAUTHORIZED, PLAIN_TEXT, reason);
        }
        if is_get && path == "/" {
            return response(StatusCode::OK, HTML, INDEX_PAGE);
        }
        if request.method() != Method::POST || path != "/api" {
            let reason = "The console has GET / and POST /api.\n";
            return response(StatusCode::NOT_FOUND, PLAIN_TEXT, reason);
        }

        match self.run_action(request.into_body()).await {
            Ok(reply) => response(StatusCode::OK, JSON, reply.to_string()),
            Err(error) => {
                let reply = json!({"error": error.to_string()});
                response(StatusCode::BAD_REQUEST, JSON, reply.to_string())
            }
        }
    }

    fn is_authorized(&self, request: &Request<Bytes>) -> bool {
        let Some(token) = presented_token(request) else {
            return false;
        };
        // Comparing digests takes the same time however much of a guess is right.
        sha256_hex(token) == sha256_hex(&self.token)
    }

    /// Actions block, so each runs on a thread of its own.
    async fn run_action(self: Arc<Self>, body: Bytes) -> Result<Value, ConsoleError> {
        let _permit = self.action_permits.acquire().await;
        let console = self.clone();
        spawn_blocking(move || {
            let action = serde_json::from_slice(&body)?;
            actions::perform(&console.environment, &console.activity, action)
        })
        .await?
    }
}

/// The bearer token of a request. Only the page itself may have its token in the address instead.
fn presented_token(request: &Request<Bytes>) -> Option<&str> {
    if let Some(header) = request.headers().get(AUTHORIZATION)
        && let Ok(header) = header.to_str()
        && let Some(token) = header.strip_prefix("Bearer ")
    {
        return Some(token);
    }

    if request.uri().path() != "/" {
        return None;
    }
    request.uri().query()?.strip_prefix("token=")
}
