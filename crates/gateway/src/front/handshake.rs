//! How a client opens, with `initialize` or `server/discover`, and what we say about ourselves.
//!
//! A handshake waits for no server, except for the one that `wrap` stands in for. The client then
//! gets that server's own result, in which every member that we need not change keeps its bytes.

use std::sync::Arc;

use ravenclaws_config::HandshakeMethod;
use ravenclaws_protocol::compat::client::{era_of, wrapped_capabilities};
use ravenclaws_protocol::compat::{self, Bridge, Era};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Raw, Reply};
use serde_json::json;

use super::client_state::{ClientHandshake, ClientState};
use super::messages;
use super::shared_session::SharedSession;
use crate::pipeline::Gate;
use crate::upstream::{ClientOffer, ServerHandshake};

const BUILTIN_INSTRUCTIONS: &str = "Every call is checked against the user's policy, jailed and \
    logged. A denial names its rule and the fix: use an allowed way, or pass the fix on to the user.";

/// The members of a wrapped server's result that we write anew.
const REWRITTEN_MEMBERS: [&str; 8] = [
    "protocolVersion",
    "supportedVersions",
    "serverInfo",
    "capabilities",
    "instructions",
    "resultType",
    "ttlMs",
    "cacheScope",
];

/// Answers `initialize`. If there are replicas, its parameters are saved for them.
pub(super) async fn initialize(
    client: &ClientState,
    shared: Option<&SharedSession>,
    params: &Object,
) -> Reply {
    client.set_initialize_params(params);
    if let Some(shared) = shared {
        shared.save_initialize_params(params).await;
    }
    let version = client.version();

    let wrapped = wrapped_handshake(client).await;
    let instructions = instructions(&client.gate()).await;
    let instance_id = &client.front.instance.shared.instance_id;
    let Some(wrapped) = wrapped else {
        return messages::initialize_result(version, instructions, instance_id);
    };

    let result = wrapped_result(&wrapped, Era::HANDSHAKE, instructions, instance_id)
        .set("protocolVersion", &quoted(version))
        .with("serverInfo", wrapped_identity(&wrapped).as_str());
    Reply::success(result.into())
}

/// Answers `server/discover`.
pub(super) async fn discover(client: &ClientState) -> Reply {
    let wrapped = wrapped_handshake(client).await;
    let instructions = instructions(&client.gate()).await;
    let instance_id = &client.front.instance.shared.instance_id;
    let Some(wrapped) = wrapped else {
        return messages::discover_result(instructions, instance_id);
    };

    let identity = wrapped_identity(&wrapped);
    let result: Object = wrapped_result(&wrapped, Era::STATELESS, instructions, instance_id)
        .set_in("_meta", compat::SERVER_KEY, identity.as_str())
        .into();
    let versions = json!(compat::supported_versions()).to_string();
    let result = compat::uncached(&result).with("supportedVersions", &versions);
    Era::STATELESS.adapt_reply(Reply::success(result.into()))
}

async fn wrapped_handshake(client: &ClientState) -> Option<Arc<ServerHandshake>> {
    let gate = client.gate();
    gate.servers.wrapped_handshake().await
}

/// The members of a wrapped server's result that both eras have, for a client of `era`.
fn wrapped_result(
    wrapped: &ServerHandshake,
    era: Era,
    instructions: Option<String>,
    instance_id: &str,
) -> Object {
    let bridge = Bridge {
        client: era,
        server: wrapped.era,
    };
    let capabilities = wrapped_capabilities(bridge, &wrapped.capabilities);
    let instructions = instructions.map(quoted);

    let result: Object = wrapped
        .result
        .without(&REWRITTEN_MEMBERS)
        .with("capabilities", capabilities.as_str())
        .with_optional("instructions", instructions.as_deref())
        .into();
    result
        .set_in("_meta", compat::INSTANCE_KEY, &quoted(instance_id))
        .into()
}

/// How a wrapped server names itself, or how we do if it does not.
fn wrapped_identity(wrapped: &ServerHandshake) -> Raw {
    wrapped
        .identity()
        .unwrap_or_else(|| compat::identity().into())
}

/// The text for the client's model: our own, the config's notices, and that of each server.
async fn instructions(gate: &Gate) -> Option<String> {
    let config = &gate.planner.config;
    let mut paragraphs = Vec::new();
    if config.has_builtin_tools {
        let mut paragraph = BUILTIN_INSTRUCTIONS.to_owned();
        if config.unchosen_workdir.is_none() {
            paragraph += &format!(" Relative paths start at {}.", config.workdir.display());
        }
        paragraphs.push(paragraph);
    }
    paragraphs.extend(config.notices());
    paragraphs.extend(gate.servers.instructions().await);

    let text = paragraphs.join("\n\n");
    if text.is_empty() { None } else { Some(text) }
}

/// Lets our handshakes with the servers of a stdio client be those that the client itself would
/// make. Only the client's first request counts, and over HTTP none does.
pub(super) fn introduce_to_servers(client: &ClientState, method: &str, params: &Object) {
    client.all_clients().make_offer(|| {
        if method == messages::INITIALIZE {
            offer_from_initialize(client, params)
        } else {
            offer_from_meta(&params.object_or_empty("_meta"))
        }
    });
}

fn offer_from_initialize(client: &ClientState, params: &Object) -> ClientOffer {
    let handshake = ClientHandshake::parse(&client.principal, params);
    let mut offer = ClientOffer::everything();
    offer.handshake_method = Some(HandshakeMethod::Initialize);
    offer.version = handshake.version;
    offer.capabilities = handshake.capabilities;
    if let Some(identity) = params.object("clientInfo") {
        offer.identity = identity.raw();
    }
    offer
}

fn offer_from_meta(meta: &Object) -> ClientOffer {
    let mut offer = ClientOffer::everything();
    if era_of(Some(meta)).is_ok_and(Era::describes_each_request) {
        offer.handshake_method = Some(HandshakeMethod::Discover);
    }
    // A stateless client that declares nothing here may still do so with a later request.
    if let Some(capabilities) = meta.object(compat::CAPABILITIES_KEY)
        && capabilities.keys().next().is_some()
    {
        offer.capabilities = capabilities;
    }
    if let Some(identity) = meta.object(compat::CLIENT_KEY) {
        offer.identity = identity.raw();
    }
    offer
}
