//! Each call's span, and its part in the metrics.

use std::borrow::Cow;
use std::sync::Arc;

use ravenclaws_audit::Ticket;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, Effect, Reply, Trace};

use super::Gate;
use crate::catalog::Entry;

impl Gate {
    /// The call with a span of its own, which its server gets as the parent. Without telemetry, the client's passes on.
    pub(super) fn traced<'a>(&self, call: &'a Call) -> Cow<'a, Call> {
        if self.planner.config.telemetry.is_none() {
            return Cow::Borrowed(call);
        }
        let meta = Object::or_empty(call.meta.as_ref());
        let given = meta
            .string(Trace::KEY)
            .and_then(|header| Trace::parse(&header));
        Trace::under(given.as_ref().or(call.trace.as_deref())).map_or(
            Cow::Borrowed(call),
            |trace| {
                let meta = meta.set(Trace::KEY, &quoted(trace.header())).into();
                Cow::Owned(Call {
                    meta: Some(meta),
                    trace: Some(Arc::new(trace)),
                    ..call.clone()
                })
            },
        )
    }

    fn server_of(&self, entry: Option<&Entry>) -> &str {
        entry.and_then(Entry::behind).map_or("", |behind| {
            &self.planner.config.servers[behind.server].name
        })
    }

    /// A call with no `entry` named no tool that is listed.
    pub(super) fn count(&self, entry: Option<&Entry>, effect: Effect) {
        if let Some(metrics) = self.commons.metrics.get() {
            metrics.decided(
                self.server_of(entry),
                entry.map_or("(unknown)", |entry| &entry.name),
                effect,
            );
        }
    }

    pub(super) fn time(&self, entry: &Entry, ticket: &Ticket, reply: &Reply) {
        if let Some(metrics) = self.commons.metrics.get() {
            metrics.ended(self.server_of(Some(entry)), reply.succeeded(), ticket.age());
        }
    }
}
