//! Finds a server's era. One that speaks both is spoken to in its client's, where nothing needs translating.

use std::sync::Arc;
use std::time::Duration;

use ravenclaws_config::HandshakeMethod;
use ravenclaws_protocol::compat::{self, Era};
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Raw, Reply, wire};

use super::connection::{Connection, Link, Lost, Request};

/// Some older servers never answer a request that they do not know. After this, `initialize` is sent as well.
const PROBE_WAIT: Duration = Duration::from_secs(2);

/// What a server says of itself.
pub struct Handshake {
    pub era: Era,
    /// Its result for `initialize` or `server/discover`.
    pub result: Object,
    pub capabilities: Object,
    /// Its id, if it is another instance of this program.
    pub instance: Option<String>,
}

impl Handshake {
    fn new(era: Era, result: Object) -> Self {
        let instance = result
            .object_or_empty("_meta")
            .string(compat::INSTANCE_KEY)
            .map(String::from);
        Self {
            era,
            capabilities: result.object_or_empty("capabilities"),
            result,
            instance,
        }
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities.object(capability).is_some()
    }

    pub fn has_tasks(&self) -> bool {
        match self.era {
            Era::Handshake => self.offers("tasks"),
            Era::Modern => self
                .capabilities
                .object_or_empty("extensions")
                .object(compat::TASKS_EXTENSION)
                .is_some(),
        }
    }

    pub fn identity(&self) -> Option<Raw> {
        self.result
            .get("serverInfo")
            .or_else(|| self.result.object("_meta")?.get(compat::SERVER_KEY))
    }
}

pub(super) fn result_of(reply: Reply, method: &str) -> Result<Object, Lost> {
    let result = if let Reply::Result { body, .. } = &reply {
        Object::new(body)
    } else {
        None
    };
    result.ok_or_else(|| {
        format!(
            "it refused {method}: {}",
            truncate(reply.body().as_str(), 300)
        )
        .into()
    })
}

fn versions_in(holder: &Object, key: &str) -> Vec<String> {
    holder
        .get(key)
        .and_then(|versions| versions.decode().ok())
        .unwrap_or_default()
}

impl Connection {
    /// `opening` is the request that goes first. With `prefers_older`, a server that answers that one is still
    /// offered the older era, as only HTTP allows.
    pub(super) async fn greet(
        self: &Arc<Self>,
        opening: HandshakeMethod,
        prefers_older: bool,
    ) -> Result<Handshake, Lost> {
        if opening == HandshakeMethod::Initialize {
            return self.initialize_first().await;
        }
        let is_modern = |(greeting, _): &(Handshake, bool)| {
            versions_in(&greeting.result, "supportedVersions")
                .iter()
                .any(|version| version == compat::STATELESS_VERSION)
        };
        let mut probe = std::pin::pin!(async { self.discover().await.ok().filter(is_modern) });
        let (greeting, may_be_older) = match tokio::time::timeout(PROBE_WAIT, &mut probe).await {
            Ok(Some(found)) => found,
            Ok(None) => return self.initialize_first().await,
            Err(_) => tokio::select! {
                biased;
                Some(found) = probe => found,
                greeted = self.initialize_first() => return greeted,
            },
        };
        Ok(if prefers_older && may_be_older {
            self.initialize().await.unwrap_or(greeting)
        } else {
            greeting
        })
    }

    async fn initialize_first(self: &Arc<Self>) -> Result<Handshake, Lost> {
        match self.initialize().await {
            Err(refusal) => self
                .discover()
                .await
                .map(|(greeting, _)| greeting)
                .map_err(|_| refusal),
            greeted => greeted,
        }
    }

    /// Also tells whether the server may speak the older era too, which only a refusal's list of versions rules out.
    async fn discover(self: &Arc<Self>) -> Result<(Handshake, bool), Lost> {
        let ask = || {
            self.send(
                Era::Modern,
                Request::new("server/discover", ObjectWriter::new()),
            )
        };
        let (mut reply, mut may_be_older) = (ask().await?, true);
        if wire::error_code(&reply) == Some(wire::UNSUPPORTED_VERSION) {
            let supported = versions_in(
                &Object::or_empty(Some(reply.body())).object_or_empty("data"),
                "supported",
            );
            may_be_older = supported
                .iter()
                .any(|version| compat::HANDSHAKE_VERSIONS.contains(&version.as_str()));
            if supported
                .iter()
                .any(|version| version == compat::STATELESS_VERSION)
            {
                reply = ask().await?;
            }
        }
        Ok((
            Handshake::new(Era::Modern, result_of(reply, "server/discover")?),
            may_be_older,
        ))
    }

    pub(super) async fn initialize(self: &Arc<Self>) -> Result<Handshake, Lost> {
        let offer = self.offer.get().ok_or("it was not greeted")?;
        let roots = self.offers_roots().then_some(r#"{"listChanged":true}"#);
        let hello = ObjectWriter::new()
            .with("protocolVersion", &quoted(offer.version))
            .with(
                "capabilities",
                &offer
                    .capabilities
                    .without(&["roots"])
                    .with_optional("roots", roots)
                    .finish(),
            )
            .with("clientInfo", offer.identity.as_str());
        let result = result_of(
            self.send(Era::Handshake, Request::new("initialize", hello))
                .await?,
            "initialize",
        )?;
        let version = result
            .string("protocolVersion")
            .unwrap_or(offer.version.into());
        if version == compat::STATELESS_VERSION {
            return Err("it answered initialize with a version that has no such request".into());
        }
        if let Link::Http(http) = &self.link {
            http.agree_on(&version);
        }
        const INITIALIZED: &str = "notifications/initialized";
        self.tell(Some(INITIALIZED), &wire::notification(INITIALIZED, "{}"))
            .await;
        Ok(Handshake::new(Era::Handshake, result))
    }

    pub(super) fn offers_roots(&self) -> bool {
        self.terms.needs_roots
            || self
                .offer
                .get()
                .is_some_and(|offer| offer.capabilities.object("roots").is_some())
    }
}
