//! Chained instances. The inner one says where it recorded a call, and the outer one records that. Each tells the
//! other what the run has taken in.

use std::borrow::Cow;

use ravenclaws_audit::Position;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::wire::era::{CHAINED_KEY, FLOW_KEY, RECORD_KEY};
use ravenclaws_protocol::{Call, Raw, Reply};
use serde_json::json;

use super::Gate;
use crate::catalog::Entry;

/// No origin of ours comes near this.
const POSITION_BYTES: usize = 256;

pub(super) fn is_chained(meta: Option<&Raw>) -> bool {
    meta.filter(|meta| meta.as_str().contains(CHAINED_KEY))
        .and_then(Object::new)
        .is_some_and(|meta| meta.is_true(CHAINED_KEY))
}

impl Gate {
    pub(super) fn with_position(&self, reply: Reply, call: &Call, seq: Option<u64>) -> Reply {
        let Some(seq) = seq.filter(|_| is_chained(call.meta.as_ref())) else {
            return reply;
        };
        let (body, holder) = (Object::or_empty(Some(reply.body())), reply.holder());
        if body.text(holder).is_some_and(|text| !text.starts_with('{')) {
            return reply;
        }
        let ours = body
            .object_or_empty(holder)
            .without(&[RECORD_KEY, FLOW_KEY]);
        let ours = ours
            .with(RECORD_KEY, &json!(self.log.position(seq)).to_string())
            .with(FLOW_KEY, &self.flow_so_far(call));
        reply.with_body(body.set(holder, &ours.finish()).into())
    }

    /// The call as this server is to have it. No other kind of server hears of the flow.
    pub(super) fn with_flow<'a>(&self, server: usize, call: &'a Call) -> Cow<'a, Call> {
        let flow = self.planner.servers[server]
            .is_chained
            .then(|| self.flow_so_far(call));
        if flow.is_none() && !is_chained(call.meta.as_ref()) {
            return Cow::Borrowed(call);
        }
        let meta = Object::or_empty(call.meta.as_ref())
            .without(&[FLOW_KEY])
            .with_any(FLOW_KEY, flow.as_deref());
        Cow::Owned(Call {
            meta: Some(meta.into()),
            ..call.clone()
        })
    }

    pub(super) fn without_flow(&self, server: usize, call: &Call, reply: Reply) -> Reply {
        let body = self.planner.servers[server]
            .is_chained
            .then(|| Object::new(reply.body()))
            .flatten();
        let Some((theirs, body)) = body.and_then(|body| Some((body.object(reply.holder())?, body)))
        else {
            return reply;
        };
        self.learn_flow(call, theirs.get(FLOW_KEY));
        reply.with_body(
            body.set(reply.holder(), &theirs.without(&[FLOW_KEY]).finish())
                .into(),
        )
    }

    pub(super) fn inner_position(&self, entry: &Entry, reply: &Reply) -> Option<Position> {
        self.servers[entry.behind()?.server]
            .upstream
            .offering()?
            .greeting
            .instance
            .as_ref()?;
        let position = Object::new(reply.body())?
            .object(reply.holder())?
            .get(RECORD_KEY)?;
        (position.as_str().len() <= POSITION_BYTES).then(|| position.decode().ok())?
    }
}
