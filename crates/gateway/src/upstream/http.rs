//! Streamable HTTP of both eras, and the older HTTP+SSE, as a client. Every request goes to the one origin
//! that was checked, and its `Mcp-*` headers are made from the body that it carries.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use ravenclaws_audit::Recorder;
use ravenclaws_config::RemoteEndpoint;
use ravenclaws_protocol::compat::{Era, STATELESS_VERSION};
use ravenclaws_protocol::text::{truncate, with_causes};
use ravenclaws_protocol::wire::mirror::{self, EVENT_STREAM, JSON};
use ravenclaws_protocol::wire::{Frame, Message};
use ravenclaws_protocol::{Limits, Reply, lock, wire};
use reqwest::Response;
use tokio::sync::watch;
use tokio::time::timeout;
use url::Url;

use super::ServerSettings;
use super::connection::{Connection, Lost};
use crate::login::Account;

const MAX_REDIRECTS: usize = 3;
const TOKENS_REMEMBERED: usize = 4;
/// A shorter one could be ordinary text.
const SHORTEST_TOKEN: usize = 8;
/// For a request whose reply we do not need.
const DELIVERY_WAIT: Duration = Duration::from_secs(10);
const FAREWELL_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Post<'a> {
    pub era: Era,
    /// `None` for a response.
    pub method: Option<&'a str>,
    pub target: Option<&'a str>,
    pub mirrored: Vec<(&'a str, String)>,
    pub body: Bytes,
}

impl<'a> Post<'a> {
    pub fn plain(method: Option<&'a str>, parts: &[&str]) -> Self {
        Self {
            era: Era::Handshake,
            method,
            target: None,
            mirrored: Vec::new(),
            body: parts.concat().into(),
        }
    }

    fn headers(&self) -> HeaderMap {
        let named = [
            (mirror::METHOD_HEADER, self.method),
            (mirror::NAME_HEADER, self.target),
        ];
        let named = named
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?)));
        let fixed = [
            ("content-type", JSON),
            ("accept", "application/json, text/event-stream"),
        ];
        let version =
            (self.era == Era::Modern).then_some((mirror::VERSION_HEADER, STATELESS_VERSION));
        let all = named
            .chain(fixed)
            .chain(version)
            .chain(self.mirrored.iter().map(|(name, text)| (*name, &text[..])));
        all.filter_map(|(name, text)| {
            Some((name.parse().ok()?, mirror::encode(text).parse().ok()?))
        })
        .collect()
    }
}

pub(super) struct Http {
    client: reqwest::Client,
    pub url: Url,
    headers: HeaderMap,
    limits: Limits,
    account: Option<Arc<Account>>,
    /// The last of the account's tokens that were sent.
    tokens: Mutex<VecDeque<String>>,
    recorder: Recorder,
    /// Where an HTTP+SSE server takes messages.
    pub endpoint: OnceLock<Url>,
    pub session: watch::Sender<Option<HeaderValue>>,
    version: Mutex<Option<HeaderValue>>,
    /// Written while a session is made anew, so that no request goes ahead of its handshake.
    renewing: tokio::sync::RwLock<()>,
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    let kind = response
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok()?.parse::<mime::Mime>().ok());
    response.status().is_success() && kind.is_some_and(|kind| kind.essence_str() == EVENT_STREAM)
}

/// The URL is left out, since it may hold a token.
pub(super) fn broken(error: reqwest::Error) -> Lost {
    with_causes(&error.without_url()).into()
}

pub(super) fn refused(status: StatusCode, body: &[u8]) -> Lost {
    let hint = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            "; check the credentials in its `headers`"
        }
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
            "; check its `url` and `transport`"
        }
        _ => "",
    };
    let said = String::from_utf8_lossy(body)
        .split_whitespace()
        .take(60)
        .collect::<Vec<_>>()
        .join(" ");
    let said = if said.is_empty() {
        said
    } else {
        format!(" ({})", truncate(&said, 1000))
    };
    Lost {
        why: format!("it answered HTTP {status}{said}{hint}"),
        status: Some(status.as_u16()),
    }
}

impl Http {
    pub fn new(
        client: reqwest::Client,
        remote: &RemoteEndpoint,
        terms: &ServerSettings,
        recorder: &Recorder,
    ) -> Arc<Self> {
        let headers = remote.headers.iter().filter_map(|(name, value)| {
            let mut value = HeaderValue::try_from(value).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(name).ok()?, value))
        });
        let (endpoint, session, version, renewing, tokens) = Default::default();
        Arc::new(Self {
            client,
            url: remote.url.clone(),
            headers: headers.collect(),
            limits: terms.limits,
            account: terms.account.clone(),
            tokens,
            recorder: recorder.clone(),
            endpoint,
            session,
            version,
            renewing,
        })
    }

    /// Whether all that the server says comes on one stream, as in HTTP+SSE.
    pub fn is_one_stream(&self) -> bool {
        self.endpoint.get().is_some()
    }

    pub fn agree_on(&self, version: &str) {
        *lock(&self.version) = version.parse().ok();
    }

    fn remember(&self, token: &String) {
        let mut tokens = lock(&self.tokens);
        if token.len() >= SHORTEST_TOKEN && !tokens.contains(token) {
            tokens.push_front(token.clone());
            tokens.truncate(TOKENS_REMEMBERED);
        }
    }

    /// A server may quote the login's token, which no client is to have.
    pub fn without_tokens(&self, said: Vec<u8>) -> Vec<u8> {
        // As it is, and as PHP and .NET write it in JSON.
        let spellings = |token: &String| {
            [
                token.clone(),
                token.replace('/', r"\/"),
                token.replace('+', r"\u002B"),
            ]
        };
        lock(&self.tokens)
            .iter()
            .flat_map(spellings)
            .fold(said, |said, token| {
                match memchr::memmem::find(&said, token.as_bytes()) {
                    Some(_) => String::from_utf8_lossy(&said)
                        .replace(&token, ravenclaws_policy::redact::REDACTION_MARK)
                        .into(),
                    None => said,
                }
            })
    }

    /// A request that is refused for its token never ran, so it is sent once more if there is a newer one.
    pub async fn fetch(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Bytes,
        in_session: bool,
    ) -> reqwest::Result<Result<Response, Lost>> {
        let Some(account) = &self.account else {
            return self.follow(method, headers, body, in_session).await;
        };
        let (mut token, mut may_repeat) = (account.token(&self.recorder, None).await, true);
        loop {
            let (sent, mut headers) = match token {
                Ok(token) => (token.unwrap_or_default(), headers.clone()),
                Err(why) => return Ok(Err(why.into())),
            };
            if let Some(mut value) = HeaderValue::try_from(format!("Bearer {sent}"))
                .ok()
                .filter(|_| !sent.is_empty())
            {
                value.set_sensitive(true);
                headers.insert(header::AUTHORIZATION, value);
                self.remember(&sent);
            }
            let response = match self
                .follow(method.clone(), headers, body.clone(), in_session)
                .await?
            {
                Ok(response) if matches!(response.status().as_u16(), 401 | 403) => response,
                other => return Ok(other),
            };
            let status = response.status();
            if status == StatusCode::UNAUTHORIZED && std::mem::take(&mut may_repeat) {
                token = account.token(&self.recorder, Some(&sent)).await;
                if token.as_ref().map_or(true, |newer| {
                    newer.as_ref().is_some_and(|newer| *newer != sent)
                }) {
                    continue;
                }
            }
            let said = response
                .headers()
                .get_all(header::WWW_AUTHENTICATE)
                .iter()
                .filter_map(|it| it.to_str().ok());
            return Ok(
                match account
                    .challenged(status.as_u16(), &said.collect::<Vec<_>>().join(", "))
                    .await
                {
                    // Its body is left out, since it may quote the token.
                    Some(advice) => Err(Lost {
                        why: format!("it answered HTTP {status}; {advice}"),
                        status: Some(status.as_u16()),
                    }),
                    None if sent.is_empty() => Ok(response),
                    None => Err(refused(status, b"")),
                },
            );
        }
    }

    /// Follows a redirect only within the origin, and only one that keeps the method.
    async fn follow(
        &self,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
        in_session: bool,
    ) -> reqwest::Result<Result<Response, Lost>> {
        headers.extend(self.headers.clone());
        if in_session {
            let kept = [
                (mirror::SESSION_HEADER, self.session.borrow().clone()),
                (mirror::VERSION_HEADER, lock(&self.version).clone()),
            ];
            headers.extend(
                kept.into_iter()
                    .filter_map(|(name, value)| Some((HeaderName::from_static(name), value?))),
            );
        }
        let mut url = self.endpoint.get().unwrap_or(&self.url).clone();
        for _ in 0..=MAX_REDIRECTS {
            let request = self
                .client
                .request(method.clone(), url.clone())
                .headers(headers.clone());
            let response = if body.is_empty() {
                request
            } else {
                request.body(body.clone())
            }
            .send()
            .await?;
            let next = response
                .headers()
                .get(header::LOCATION)
                .and_then(|next| url.join(next.to_str().ok()?).ok());
            let keeps_method =
                method == Method::GET || matches!(response.status().as_u16(), 307 | 308);
            match next.filter(|_| response.status().is_redirection()) {
                None => return Ok(Ok(response)),
                Some(next) if next.origin() == url.origin() && keeps_method => url = next,
                Some(next) => {
                    let to = format!(
                        "{}{}",
                        next.origin().ascii_serialization(),
                        truncate(next.path(), 200)
                    );
                    return Ok(Err(format!(
                        "it redirects to {to}, which is not followed; if that is right, make it its `url`"
                    )
                    .into()));
                }
            }
        }
        Ok(Err(
            format!("it redirects more than {MAX_REDIRECTS} times").into()
        ))
    }

    /// A server that cannot be reached is lost, and is connected to anew.
    pub async fn reach(
        &self,
        connection: &Connection,
        method: Method,
        headers: HeaderMap,
        body: Bytes,
        in_session: bool,
    ) -> Result<Response, Lost> {
        self.fetch(method, headers, body, in_session)
            .await
            .unwrap_or_else(|error| {
                let (is_unreachable, lost) = (error.is_connect(), broken(error));
                if is_unreachable {
                    connection.close(&format!("it cannot be reached: {}", lost.why));
                }
                Err(connection.why_closed().unwrap_or(lost))
            })
    }

    pub async fn deliver(&self, post: Post<'_>) {
        let _ = timeout(
            DELIVERY_WAIT,
            self.fetch(Method::POST, post.headers(), post.body, true),
        )
        .await;
    }

    pub async fn end_session(&self) {
        if self.session.borrow().is_some() {
            let _ = timeout(
                FAREWELL_WAIT,
                self.fetch(Method::DELETE, HeaderMap::new(), Bytes::new(), true),
            )
            .await;
        }
    }

    pub async fn whole(&self, mut response: Response) -> Result<Vec<u8>, Lost> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            if body.len() + chunk.len() > self.limits.message_bytes() {
                return Err(self.limits.too_large("its reply").into());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(self.without_tokens(body))
    }

    /// Makes a new session, unless another request has already replaced `expired`.
    pub fn renew<'a>(
        &'a self,
        connection: &'a Arc<Connection>,
        expired: &'a HeaderValue,
    ) -> BoxFuture<'a, Result<(), Lost>> {
        async move {
            let _alone = self.renewing.write().await;
            if self.session.borrow().as_ref() == Some(expired) {
                connection
                    .initialize()
                    .await
                    .inspect_err(|lost| connection.close(&lost.why))?;
                connection.granted.forgotten.notify_one();
            }
            Ok(())
        }
        .boxed()
    }

    /// Whether request `id` was turned away for its session, and so never ran. The specification's sign is a 404.
    /// Servers made from the TypeScript SDK's example say 400, and a tool's own failure may look like either.
    async fn has_expired(
        &self,
        session: &HeaderValue,
        id: u64,
        status: StatusCode,
        body: &[u8],
    ) -> bool {
        let is_sign = |status| matches!(status, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST);
        if !is_sign(status) {
            return false;
        }
        let is_answer =
            serde_json::from_slice::<serde_json::Value>(body).is_ok_and(|reply| reply["id"] == id);
        let ping = Post::plain(Some("ping"), &wire::request("0", "ping", "{}"));
        let mut headers = ping.headers();
        headers.insert(mirror::SESSION_HEADER, session.clone());
        headers.extend(
            lock(&self.version)
                .clone()
                .map(|version| (HeaderName::from_static(mirror::VERSION_HEADER), version)),
        );
        let is_refused = async || matches!(self.fetch(Method::POST, headers, ping.body, false).await, Ok(Ok(it)) if is_sign(it.status()));
        (status == StatusCode::NOT_FOUND && !is_answer) || is_refused().await
    }

    /// Sends request `id`, and hands all that comes back to `connection`. `Ok` means that the reply has come,
    /// or will on another stream.
    pub async fn exchange(
        &self,
        connection: &Arc<Connection>,
        id: u64,
        post: Post<'_>,
    ) -> Result<(), Lost> {
        let is_opening = post.method == Some("initialize");
        let (in_session, mut may_renew) = (post.era == Era::Handshake && !is_opening, true);
        loop {
            if in_session {
                drop(self.renewing.read().await);
            }
            let session = self.session.borrow().clone().filter(|_| in_session);
            let response = self
                .reach(
                    connection,
                    Method::POST,
                    post.headers(),
                    post.body.clone(),
                    in_session,
                )
                .await?;
            let status = response.status();
            if is_opening && status.is_success() {
                self.session
                    .send_replace(response.headers().get(mirror::SESSION_HEADER).cloned());
            }
            if status.is_success() && self.is_one_stream() {
                return Ok(());
            }
            if is_event_stream(&response) {
                return self.follow_reply(connection, id, response, post.era).await;
            }
            let body = self.whole(response).await?;
            if let Some(expired) = session.filter(|_| std::mem::take(&mut may_renew))
                && self.has_expired(&expired, id, status, &body).await
            {
                self.renew(connection, &expired).await?;
                continue;
            }
            return self.take_body(connection, id, status, body).await;
        }
    }

    async fn take_body(
        &self,
        connection: &Arc<Connection>,
        id: u64,
        status: StatusCode,
        body: Vec<u8>,
    ) -> Result<(), Lost> {
        let opening = body[..body.len().min(4096)].to_vec();
        let refusal = || refused(status, &opening);
        match Frame::parse(body, self.limits.message_depth) {
            _ if matches!(status.as_u16(), 401 | 403) => return Err(refusal()),
            // Whatever id it has, it answers this request.
            Ok(Frame {
                message:
                    Message::Response {
                        reply: error @ Reply::Error(_),
                        ..
                    },
                ..
            }) => connection.settle(id, Ok(error)),
            Ok(frame) if status.is_success() => connection.receive(frame, Some(id)).await,
            _ => {}
        }
        // An older server may answer on the stream that it keeps open.
        let may_follow = status == StatusCode::ACCEPTED
            && connection
                .greeting()
                .is_some_and(|it| it.era == Era::Handshake);
        if lock(&connection.waiting).contains_key(&id) && !may_follow {
            Err(refusal())
        } else {
            Ok(())
        }
    }
}
