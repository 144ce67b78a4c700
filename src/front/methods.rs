//! The methods that a client can use, in both eras. Any other is refused.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};
use tokio::sync::SemaphorePermit;

use super::session::{Handshake, Session};
use crate::model::{Call, Caller, Decision, Peer, Raw, Reply, lock};
use crate::wire::era::{self, Era};
use crate::wire::{self, Object, ObjectWriter};

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

fn era_of(meta: Option<&Object>) -> Result<Era, Reply> {
    let Some((meta, version)) = meta.and_then(|meta| Some((meta, meta.string(era::VERSION_KEY)?))) else {
        return Ok(Era::Handshake);
    };
    if era::HANDSHAKE_VERSIONS.contains(&version.as_ref()) {
        Ok(Era::Handshake)
    } else if version != era::MODERN {
        let data = json!({"supported": era::supported_versions(), "requested": version});
        Err(Reply::Error(json!({"code": wire::UNSUPPORTED_VERSION, "message": "this protocol version is not supported", "data": data}).into()))
    } else if meta.object(era::CAPABILITIES_KEY).is_none() {
        Err(Reply::error(
            wire::INVALID_PARAMS,
            format!("a {} request needs `{}` in its `_meta`", era::MODERN, era::CAPABILITIES_KEY),
        ))
    } else {
        Ok(Era::Modern)
    }
}

fn client_name(holder: &Object, key: &str) -> Option<Arc<Caller>> {
    Some(Caller::local(&holder.object(key)?.string("name")?))
}

fn capabilities() -> Value {
    json!({"tools": {"listChanged": true}})
}

/// The policy decides each time, so no cache may answer in its place.
fn uncached(result: ObjectWriter) -> ObjectWriter {
    result.with("ttlMs", "0").with("cacheScope", "\"private\"")
}

fn complete(result: ObjectWriter) -> Reply {
    Reply::Result { body: Raw::new(result.finish()), failed: false }
}

impl Session {
    fn instructions(&self) -> String {
        let gate = self.instance.gate();
        let config = &gate.planner.config;
        let workdir = match config.unchosen_workdir {
            None if config.has_builtin_tools => format!(" Relative paths start at {}.", config.workdir.display()),
            _ => String::new(),
        };
        let guard = "Every call is checked against the user's policy, jailed and logged. A denial names its rule and the fix: \
                     use an allowed way, or pass the fix on to the user.";
        [format!("{guard}{workdir}")].into_iter().chain(config.notices()).collect::<Vec<_>>().join("\n")
    }

    /// Answers the requests that never wait, whatever the servers are doing.
    pub(super) fn at_once(&self, method: &str, params: &Object) -> Option<Reply> {
        let with_era = |reply: &dyn Fn() -> Reply| {
            era_of(params.object("_meta").as_ref()).map_or_else(|error| error, |era| era.dress(reply()))
        };
        Some(match method {
            "tools/call" | "tools/list" | "subscriptions/listen" => return None,
            "initialize" => self.initialize(params),
            "ping" => with_era(&|| Reply::result(json!({}))),
            "server/discover" => with_era(&|| {
                let result = ObjectWriter::new()
                    .with("supportedVersions", &json!(era::supported_versions()).to_string())
                    .with("capabilities", &capabilities().to_string())
                    .with("instructions", &json!(self.instructions()).to_string())
                    .with("_meta", &json!({era::SERVER_KEY: era::identity()}).to_string());
                Era::Modern.dress(complete(uncached(result)))
            }),
            _ => Reply::error(
                wire::METHOD_NOT_FOUND,
                format!("the method `{}` is not offered", crate::model::text::cut(method, 100)),
            ),
        })
    }

    fn initialize(&self, params: &Object) -> Reply {
        let asked = params.string("protocolVersion");
        let version = era::HANDSHAKE_VERSIONS
            .into_iter()
            .find(|known| Some(*known) == asked.as_deref())
            .unwrap_or(era::HANDSHAKE_VERSIONS[0]);
        let has_roots = params.object("capabilities").is_some_and(|offered| offered.object("roots").is_some());
        *lock(&self.handshake) = Handshake {
            version,
            caller: client_name(params, "clientInfo").unwrap_or_else(|| Caller::local("")),
            has_roots,
        };
        Reply::result(json!({
            "protocolVersion": version,
            "capabilities": capabilities(),
            "serverInfo": era::identity(),
            "instructions": self.instructions(),
        }))
    }

    /// Answers a request that may take a while. A call also returns its place among those that run.
    pub(super) async fn in_time(
        self: &Arc<Self>,
        id: &Raw,
        method: &str,
        params: &Object,
    ) -> (Reply, Option<SemaphorePermit<'_>>) {
        let meta = params.object("_meta");
        let era = match era_of(meta.as_ref()) {
            Ok(era) => era,
            Err(error) => return (error, None),
        };
        if method == "subscriptions/listen" {
            return (era.dress(Box::pin(self.listen(id, params)).await), None);
        }
        self.roots.settled().await;
        let slot = self.running.acquire().await.ok();
        let reply = if method == "tools/list" {
            Box::pin(self.list(era)).await
        } else {
            self.call(era, params, meta.as_ref()).await
        };
        (era.dress(reply), slot)
    }

    async fn list(self: &Arc<Self>, era: Era) -> Reply {
        let listing = self.instance.gate().settled_catalog().await.listing();
        let result = ObjectWriter::new().with("tools", &listing);
        if era == Era::Modern {
            return complete(uncached(result));
        }
        if !self.has_listed.swap(true, Ordering::Relaxed) {
            let session = self.clone();
            tokio::spawn(async move { session.announce_changes(listing, "{}").await });
        }
        complete(result)
    }

    /// Tells the client whenever the listing stops being what it was, until the input ends.
    async fn announce_changes(&self, mut listing: String, params: &str) {
        let (mut changes, mut is_closing) = (self.instance.changes(), self.is_closing.subscribe());
        loop {
            let now = self.instance.gate().catalog().listing();
            if now != listing {
                listing = now;
                self.outbox.send(&wire::notification(TOOLS_CHANGED, params)).await;
            }
            tokio::select! {
                biased;
                _ = is_closing.wait_for(|is_closing| *is_closing) => return,
                _ = changes.changed() => {}
            }
        }
    }

    async fn listen(&self, id: &Raw, params: &Object) -> Reply {
        let wants_tools =
            params.object("notifications").is_some_and(|wanted| wanted.text("toolsListChanged") == Some("true"));
        let tagged = || {
            ObjectWriter::new().with("_meta", &ObjectWriter::new().with(era::SUBSCRIPTION_KEY, id.as_str()).finish())
        };
        let agreed = tagged().with("notifications", if wants_tools { r#"{"toolsListChanged":true}"# } else { "{}" });
        self.outbox.send(&wire::notification("notifications/subscriptions/acknowledged", &agreed.finish())).await;
        if wants_tools {
            self.announce_changes(self.instance.gate().catalog().listing(), &tagged().finish()).await;
        }
        let _ = self.is_closing.subscribe().wait_for(|is_closing| *is_closing).await;
        complete(tagged())
    }

    /// The call in the parameters of a `tools/call`, as far as they make one.
    pub(super) fn call_in(&self, params: &Object, meta: Option<&Object>) -> Call {
        // We offer no tasks, so a server must not be asked for one.
        let others = params.without(&["name", "arguments", "_meta", "task"]);
        Call {
            caller: meta
                .and_then(|meta| client_name(meta, era::CLIENT_KEY))
                .unwrap_or_else(|| lock(&self.handshake).caller.clone()),
            tool: params.string("name").unwrap_or_default().into_owned(),
            arguments: params
                .get("arguments")
                .filter(|given| given.as_str() != "null")
                .unwrap_or_else(|| Object::empty().raw()),
            params: (!others.is_empty()).then(|| Raw::new(others.finish())),
            meta: meta.map(Object::raw),
            peer: None,
        }
    }

    async fn call(&self, era: Era, params: &Object, meta: Option<&Object>) -> Reply {
        let mut call = self.call_in(params, meta);
        if let Some(question) =
            meta.filter(|_| era == Era::Modern).and_then(|meta| self.roots_by_input(meta, &mut call))
        {
            return question;
        }
        let gate = self.instance.gate();
        if params.string("name").is_none() || !call.arguments.as_str().starts_with('{') {
            let refusal = Decision::deny(
                "protocol",
                "a call needs a string `name`, and an object as its `arguments`",
                "correct the request",
            );
            return Box::pin(gate.reject(&call, &refusal, wire::INVALID_PARAMS)).await;
        }
        let Some(token) = meta.and_then(|meta| meta.get("progressToken")) else { return gate.call(&call).await };
        let (peer, mut progress) = Peer::new();
        call.peer = Some(peer);
        let mut running = Box::pin(gate.call(&call));
        loop {
            // Progress that came before the reply goes out before it.
            let params = tokio::select! {
                biased;
                Some(params) = progress.recv() => Object::new(&params),
                reply = &mut running => return reply,
            };
            let params =
                params.unwrap_or_else(Object::empty).without(&["progressToken"]).with("progressToken", token.as_str());
            self.outbox.send(&wire::notification("notifications/progress", &params.finish())).await;
        }
    }
}
