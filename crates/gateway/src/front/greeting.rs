//! How a client opens, in either era, and what we say of ourselves. A handshake waits for no server but that of `wrap`.

use std::sync::Arc;

use ravenclaws_config::HandshakeMethod;
use ravenclaws_protocol::compat::{self, Era};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Caller, LogLevel, Principal, Raw, Reply, lock, wire};
use serde_json::json;

use super::session::Session;
use crate::upstream::{self, Offer};

/// What `initialize` told us.
#[derive(Clone)]
pub(super) struct Handshake {
    pub version: &'static str,
    pub caller: Arc<Caller>,
    pub capabilities: Object,
}

impl Handshake {
    pub fn none(principal: &Arc<Principal>) -> Self {
        Self {
            version: compat::HANDSHAKE_VERSIONS[0],
            caller: Caller::new(principal, ""),
            capabilities: Object::empty(),
        }
    }
}

pub(super) fn unsupported(version: &str) -> Reply {
    let data = json!({"supported": compat::supported_versions(), "requested": version});
    Reply::Error(
        json!({"code": wire::UNSUPPORTED_VERSION, "message": "this protocol version is not supported", "data": data})
            .into(),
    )
}

pub(super) fn lacking(key: &str) -> Reply {
    Reply::error(
        wire::INVALID_PARAMS,
        format!(
            "a {} request needs `{key}` in its `_meta`",
            compat::STATELESS_VERSION
        ),
    )
}

pub(super) fn era_of(meta: Option<&Object>) -> Result<Era, Reply> {
    let Some((meta, version)) =
        meta.and_then(|meta| Some((meta, meta.string(compat::VERSION_KEY)?)))
    else {
        return Ok(Era::Handshake);
    };
    if compat::HANDSHAKE_VERSIONS.contains(&version.as_ref()) {
        Ok(Era::Handshake)
    } else if version != compat::STATELESS_VERSION {
        Err(unsupported(&version))
    } else if meta.object(compat::CAPABILITIES_KEY).is_none() {
        Err(lacking(compat::CAPABILITIES_KEY))
    } else {
        meta.json(compat::LOG_LEVEL_KEY)
            .map(|_| level_in(meta, compat::LOG_LEVEL_KEY))
            .transpose()
            .map(|_| Era::Modern)
    }
}

pub(super) fn level_in(holder: &Object, key: &str) -> Result<LogLevel, Reply> {
    let level = holder.get(key).and_then(|level| level.decode().ok());
    level.ok_or_else(|| {
        Reply::error(
            wire::INVALID_PARAMS,
            format!("`{key}` must be a log level, from \"debug\" to \"emergency\""),
        )
    })
}

pub(super) fn client_name(
    principal: &Arc<Principal>,
    holder: &Object,
    key: &str,
) -> Option<Arc<Caller>> {
    Some(Caller::new(principal, &holder.object(key)?.string("name")?))
}

/// A server that is added later may have any of these, so all are declared. `wrap` declares its server's own.
fn capabilities(era: Era, wrapped: Option<&upstream::Handshake>) -> Raw {
    let older_tasks = json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}});
    let mut all = json!({
        "tools": {"listChanged": true},
        "prompts": {"listChanged": true},
        "resources": {"subscribe": true, "listChanged": true},
        "completions": {},
        "logging": {},
    });
    match era {
        Era::Handshake => all["tasks"] = older_tasks,
        Era::Modern => all["extensions"] = json!({compat::TASKS_EXTENSION: {}}),
    }
    let Some(greeting) = wrapped else {
        return all.into();
    };
    let mut own = greeting.capabilities.clone();
    // A reload or a restart can change the tools of a server that never does.
    if greeting.offers("tools") {
        own = own.set_in("tools", "listChanged", "true").into();
    }
    let others = own
        .object("extensions")
        .map(|extensions| extensions.without(&[compat::TASKS_EXTENSION]).finish());
    if greeting.era == era {
        own.raw()
    } else {
        own.without(&["tasks", "extensions"])
            .with_optional("extensions", others.as_deref())
            .into()
    }
}

impl Session {
    /// Lets the servers of a stdio client be greeted as that client would greet them.
    pub(super) fn make_offer(&self, method: &str, params: &Object) {
        self.front.instance.shared.clients.make_offer(|| {
            let (meta, everything) = (params.object_or_empty("_meta"), Offer::everything());
            if method == "initialize" {
                let Handshake {
                    version,
                    capabilities,
                    ..
                } = self.handshake_in(params);
                let identity = params
                    .object("clientInfo")
                    .map_or(everything.identity, |identity| identity.raw());
                return Offer {
                    opening: Some(HandshakeMethod::Initialize),
                    version,
                    capabilities,
                    identity,
                };
            }
            // A 2026 client may declare more with a later request.
            let declared = meta
                .object(compat::CAPABILITIES_KEY)
                .filter(|declared| declared.keys().next().is_some());
            Offer {
                opening: matches!(era_of(Some(&meta)), Ok(Era::Modern))
                    .then_some(HandshakeMethod::Discover),
                capabilities: declared.unwrap_or(everything.capabilities),
                identity: meta
                    .object(compat::CLIENT_KEY)
                    .map_or(everything.identity, |identity| identity.raw()),
                version: everything.version,
            }
        });
    }

    fn handshake_in(&self, params: &Object) -> Handshake {
        let asked = params.string("protocolVersion");
        let known = compat::HANDSHAKE_VERSIONS
            .into_iter()
            .find(|known| Some(*known) == asked.as_deref());
        Handshake {
            version: known.unwrap_or(compat::HANDSHAKE_VERSIONS[0]),
            caller: client_name(&self.principal, params, "clientInfo")
                .unwrap_or_else(|| Caller::new(&self.principal, "")),
            capabilities: params.object_or_empty("capabilities"),
        }
    }

    async fn instructions(&self) -> String {
        let gate = self.gate();
        let config = &gate.planner.config;
        let workdir = match config.unchosen_workdir {
            None => format!(" Relative paths start at {}.", config.workdir.display()),
            Some(_) => String::new(),
        };
        let guard = "Every call is checked against the user's policy, jailed and logged. A denial names its rule and the fix: \
                     use an allowed way, or pass the fix on to the user.";
        let own = config
            .has_builtin_tools
            .then(|| format!("{guard}{workdir}"));
        own.into_iter()
            .chain(config.notices())
            .chain(gate.servers.instructions().await)
            .collect::<Vec<_>>()
            .join("\n\n")
    }

    /// The members that both eras' greetings have, and who is speaking.
    async fn greeting(&self, era: Era) -> (Object, Raw) {
        const REMADE: [&str; 8] = [
            "protocolVersion",
            "supportedVersions",
            "serverInfo",
            "capabilities",
            "instructions",
            "resultType",
            "ttlMs",
            "cacheScope",
        ];
        let wrapped = self.gate().servers.wrapped_handshake().await;
        let instructions = Some(self.instructions().await)
            .filter(|text| !text.is_empty())
            .map(quoted);
        let result = wrapped.as_ref().map_or_else(ObjectWriter::new, |greeting| {
            greeting.result.without(&REMADE)
        });
        let result = result.with(
            "capabilities",
            capabilities(era, wrapped.as_deref()).as_str(),
        );
        let result = Object::from(result.with_optional("instructions", instructions.as_deref()));
        let identity = wrapped
            .and_then(|greeting| greeting.identity())
            .unwrap_or_else(|| compat::identity().into());
        (
            result
                .set_in(
                    "_meta",
                    compat::INSTANCE_KEY,
                    &quoted(&self.front.instance.shared.instance_id),
                )
                .into(),
            identity,
        )
    }

    pub(super) fn take_hello(&self, params: &Object) {
        *lock(&self.handshake) = self.handshake_in(params);
    }

    pub(super) async fn initialize(&self, params: &Object) -> Reply {
        self.take_hello(params);
        if let Some(roaming) = &self.link.roaming {
            roaming.keep_hello(params).await;
        }
        let version = quoted(lock(&self.handshake).version);
        let (result, identity) = self.greeting(Era::Handshake).await;
        Reply::success(
            result
                .set("protocolVersion", &version)
                .with("serverInfo", identity.as_str())
                .into(),
        )
    }

    pub(super) async fn discover(&self) -> Reply {
        let (result, identity) = self.greeting(Era::Modern).await;
        let result = Object::from(result.set_in("_meta", compat::SERVER_KEY, identity.as_str()));
        let versions = json!(compat::supported_versions()).to_string();
        Era::Modern.adapt_reply(Reply::success(
            compat::uncached(&result)
                .with("supportedVersions", &versions)
                .into(),
        ))
    }
}
