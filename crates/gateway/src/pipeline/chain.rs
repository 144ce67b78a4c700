//! Chained instances: one ravenclaws as another's server.
//!
//! The inner one says where it recorded a call, and the outer one records that. Each also tells the
//! other what the run has taken in, so that data flow is followed across both.

use std::borrow::Cow;

use ravenclaws_audit::RecordPosition;
use ravenclaws_config::ServerId;
use ravenclaws_protocol::compat::{CHAINED_KEY, FLOW_KEY, RECORD_KEY};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, Raw, Reply};
use serde_json::json;

use super::Gate;
use crate::catalog::CatalogEntry;

/// No position in a log of ours comes near this.
const MAX_POSITION_BYTES: usize = 256;

/// Whether a request with this `_meta` comes from an outer instance.
pub(super) fn is_chained(meta: Option<&Raw>) -> bool {
    let Some(meta) = meta else {
        return false;
    };
    // The search spares most requests a parse.
    meta.as_str().contains(CHAINED_KEY)
        && Object::new(meta).is_some_and(|meta| meta.is_true(CHAINED_KEY))
}

/// As the inner instance, learns what the outer one knows of the run.
pub(super) fn learn_flow_from_client(gate: &Gate, call: &Call) {
    if is_chained(call.meta.as_ref())
        && let Some(report) = Object::or_empty(call.meta.as_ref()).get(FLOW_KEY)
    {
        gate.shared.data_flow.learn(call, &report);
    }
}

/// As the inner instance, adds the call's position in our log and what we know of its run.
pub(super) fn with_position(gate: &Gate, call: &Call, reply: Reply, seq: u64) -> Reply {
    if !is_chained(call.meta.as_ref()) {
        return reply;
    }
    let body = Object::or_empty(Some(reply.body()));
    let holder = reply.metadata_key();
    if body.json(holder).is_some_and(|text| !text.starts_with('{')) {
        return reply;
    }
    let ours = body
        .object_or_empty(holder)
        .without(&[RECORD_KEY, FLOW_KEY])
        .with(RECORD_KEY, &json!(gate.log.position(seq)).to_string())
        .with(FLOW_KEY, &gate.shared.data_flow.report(call));
    reply.with_body(body.set(holder, &ours.finish()).into())
}

/// The call as a server is to have it. Only an inner instance is told of the run's data flow.
pub(super) fn for_server<'a>(gate: &Gate, server: ServerId, call: &'a Call) -> Cow<'a, Call> {
    let is_inner_instance = gate.planner.servers[server].is_chained;
    if !is_inner_instance && !is_chained(call.meta.as_ref()) {
        return Cow::Borrowed(call);
    }
    let mut meta = Object::or_empty(call.meta.as_ref()).without(&[FLOW_KEY]);
    if is_inner_instance {
        meta = meta.with(FLOW_KEY, &gate.shared.data_flow.report(call));
    }
    Cow::Owned(Call {
        meta: Some(meta.into()),
        ..call.clone()
    })
}

/// As the outer instance, learns what the inner one knows of the run, and takes that out of its reply.
pub(super) fn learn_flow_from_server(
    gate: &Gate,
    server: ServerId,
    call: &Call,
    reply: Reply,
) -> Reply {
    if !gate.planner.servers[server].is_chained {
        return reply;
    }
    let holder = reply.metadata_key();
    let body = Object::or_empty(Some(reply.body()));
    let Some(theirs) = body.object(holder) else {
        return reply;
    };
    if let Some(report) = theirs.get(FLOW_KEY) {
        gate.shared.data_flow.learn(call, &report);
    }
    reply.with_body(
        body.set(holder, &theirs.without(&[FLOW_KEY]).finish())
            .into(),
    )
}

/// As the outer instance, finds where the inner one recorded a call.
pub(super) fn inner_position(
    gate: &Gate,
    entry: &CatalogEntry,
    reply: &Reply,
) -> Option<RecordPosition> {
    let lists = gate.servers.get(entry.server_id()?).upstream.lists()?;
    lists.handshake.instance.as_ref()?;
    let position = Object::new(reply.body())?
        .object(reply.metadata_key())?
        .get(RECORD_KEY)?;
    if position.as_str().len() > MAX_POSITION_BYTES {
        return None;
    }
    position.decode().ok()
}
