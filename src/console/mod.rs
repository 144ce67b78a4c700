//! The console: a page on loopback for whoever has the token that the terminal showed.

mod actions;
mod activity;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use activity::Activity;
use bytes::Bytes;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use ravenclaws_audit::LogFiles;
use ravenclaws_gateway::instance::Setting;
use ravenclaws_net::site::{self, PLAIN_TEXT, response};
use ravenclaws_protocol::{random, sha256_hex};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// They hold nothing of the user's, so they need no token.
const ASSETS: [(&str, &str, &str); 7] = [
    (
        "/style.css",
        "text/css; charset=utf-8",
        include_str!("page/style.css"),
    ),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/servers.js", SCRIPT, include_str!("page/servers.js")),
    ("/waiting.js", SCRIPT, include_str!("page/waiting.js")),
    ("/activity.js", SCRIPT, include_str!("page/activity.js")),
    ("/call.js", SCRIPT, include_str!("page/call.js")),
];
/// With Trusted Types and no policy, the browser itself refuses to take any string for markup.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
];
/// Each request that is being worked on has a thread.
const MAX_AT_WORK: usize = 8;

pub struct Console {
    setting: Setting,
    pub token: String,
    activity: Activity,
    turns: Semaphore,
}

impl Console {
    pub fn new(setting: Setting, log: LogFiles) -> io::Result<Arc<Self>> {
        let (token, turns) = (hex::encode(random::<24>()?), Semaphore::new(MAX_AT_WORK));
        Ok(Arc::new(Self {
            setting,
            token,
            activity: Activity::follow(log),
            turns,
        }))
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let respond = move |request| {
            let console = self.clone();
            async move {
                let mut response = console.respond(request).await;
                HEADERS.iter().for_each(|(name, text)| {
                    drop(
                        response
                            .headers_mut()
                            .insert(*name, HeaderValue::from_static(text)),
                    )
                });
                response
            }
        };
        site::serve(listener, respond).await
    }

    async fn respond(self: Arc<Self>, request: Request<Bytes>) -> Response<String> {
        if let Err(why) = site::check_local(&request) {
            return response(StatusCode::FORBIDDEN, PLAIN_TEXT, why);
        }
        let (path, is_get) = (
            request.uri().path().to_owned(),
            request.method() == Method::GET,
        );
        if let Some((_, kind, text)) = ASSETS.iter().find(|(name, ..)| *name == path && is_get) {
            return response(StatusCode::OK, kind, *text);
        }
        let in_header = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let in_address = request
            .uri()
            .query()
            .filter(|_| path == "/")
            .and_then(|query| query.strip_prefix("token="));
        // Digests take the same time to compare however much of a guess is right.
        if in_header.or(in_address).map(sha256_hex) != Some(sha256_hex(&self.token)) {
            let why =
                "This needs the token: open the whole address that `ravenclaws console` printed.\n";
            return response(StatusCode::UNAUTHORIZED, PLAIN_TEXT, why);
        }
        if is_get && path == "/" {
            return response(
                StatusCode::OK,
                "text/html; charset=utf-8",
                include_str!("page/index.html"),
            );
        }
        if request.method() != Method::POST || path != "/api" {
            return response(
                StatusCode::NOT_FOUND,
                PLAIN_TEXT,
                "The console has GET / and POST /api.\n",
            );
        }
        let (_turn, console) = (self.turns.acquire().await, self.clone());
        let work = move || {
            console.act(serde_json::from_slice(request.body()).map_err(|error| error.to_string())?)
        };
        let (status, body) = match tokio::task::spawn_blocking(work)
            .await
            .map_err(|error| error.to_string())
            .flatten()
        {
            Ok(body) => (StatusCode::OK, body),
            Err(why) => (StatusCode::BAD_REQUEST, json!({"error": why})),
        };
        response(status, "application/json", body.to_string())
    }
}
