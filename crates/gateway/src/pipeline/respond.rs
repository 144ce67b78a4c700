//! Step 7, respond: finishes a reply for its client, and records the call's result.

use ravenclaws_audit::{CallIntent, LogError};
use ravenclaws_config::components::CallStage;
use ravenclaws_policy::Plan;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{self, Object};
use ravenclaws_protocol::{Call, Decision, Method, Raw, Reply};
use serde_json::Value;

use super::admission::{Admitted, bare_intent};
use super::planning::{Action, CallContext};
use super::resolve::Request;
use super::{Gate, chain};
use crate::approval::RoundStatus;
use crate::catalog::CatalogEntry;
use crate::tools::BuiltinTool;
use crate::{components, diagnostics, plan};

/// The tool's name in the metrics of a call that named no listed tool.
const UNKNOWN_TOOL: &str = "(unknown)";

/// `is_continued` is true for a later round of a running call, whose first round adds the component
/// and wraps the state.
pub(super) async fn respond(
    request: &Request<'_>,
    admitted: Admitted<Box<Action<'_>>>,
    context: &CallContext,
    is_continued: bool,
    mut reply: Reply,
) -> Reply {
    let Request {
        gate, entry, call, ..
    } = request;
    let Admitted {
        mut ticket,
        is_approved,
        ..
    } = admitted;
    ticket.keep_reply(reply.clone());

    if let Some(flow) = &context.flow {
        flow.end(&reply);
    }
    if let Err(denial) = gate.shared.data_flow.publish(call).await {
        reply = denial_reply(call.method, &denial);
    }

    let inner_position = chain::inner_position(gate, entry, &reply);
    if !is_continued {
        reply = with_component(gate, entry, call, ticket.seq(), reply);
        if needs_own_state(request, context, is_approved, &reply) {
            reply = Box::pin(with_own_state(request, is_approved, reply)).await;
        }
    }
    reply = chain::with_position(gate, call, reply, ticket.seq());

    if let Some(metrics) = gate.shared.metrics.get() {
        let server = entry.server_id().map(|id| gate.servers.get(id).name());
        metrics.ended(server.unwrap_or_default(), reply.succeeded(), ticket.age());
    }
    ticket.finish(&reply, inner_position.as_ref());
    reply
}

/// If a server wants another round, that round must be known as the same call, so that it is not
/// asked about, checked for data flow or counted again. A server's state that could pass for ours is wrapped too.
fn needs_own_state(
    request: &Request<'_>,
    context: &CallContext,
    is_approved: bool,
    reply: &Reply,
) -> bool {
    let Request {
        gate,
        entry,
        call,
        prior,
        ..
    } = request;
    let may_be_interim = call.era().has_rounds()
        && call.method.may_require_input()
        && matches!(reply, Reply::Result { .. });
    if !may_be_interim {
        return false;
    }
    is_approved
        || prior.is_underway()
        || context
            .flow
            .as_ref()
            .is_some_and(|flow| flow.would_ask_again())
        || gate.hooks.has_rate_limit(entry)
        || reply.body().as_str().contains("\"ravenclaws")
}

async fn with_own_state(request: &Request<'_>, is_approved: bool, reply: Reply) -> Reply {
    let Request {
        gate, entry, call, ..
    } = request;
    let status = if is_approved {
        RoundStatus::Approved
    } else {
        RoundStatus::Passed
    };
    let rounds = gate
        .approver
        .rounds(entry, gate.server_key(entry), &call.caller.principal);
    match rounds.wrap_state(call, reply, status).await {
        Ok(wrapped) => wrapped,
        Err(denial) => denial_reply(call.method, &denial),
    }
}

fn with_component(gate: &Gate, entry: &CatalogEntry, call: &Call, seq: u64, reply: Reply) -> Reply {
    if call.method != Method::CallTool {
        return reply;
    }
    let Some(component) = component(gate, entry, &call.arguments, Some(&reply)) else {
        return reply;
    };
    // If it cannot be stored, only the console goes without it.
    let _ = components::save(
        &gate.shared.folder,
        &gate.log.position(seq),
        &component,
        &gate.redactor,
    );
    components::attach(reply, &component)
}

/// The component that the config gives a server's tool: for this `reply`, or else while it runs.
pub fn component(
    gate: &Gate,
    entry: &CatalogEntry,
    arguments: &Raw,
    reply: Option<&Reply>,
) -> Option<Value> {
    let target = entry.upstream()?;
    let by_stage = gate.planner.config.servers[target.server_id]
        .components
        .get(&target.name_at_server)?;
    let stage = match reply {
        None => CallStage::Running,
        Some(reply) if !reply.succeeded() => CallStage::Failed,
        Some(reply) => {
            // A result without content is a task or an interim result, so the tool has not finished.
            Object::new(reply.body())?.json("content")?;
            CallStage::Completed
        }
    };
    components::fill(by_stage.get(&stage)?, arguments, reply)
}

/// A denial as a reply. A tool's denial is a result, so that the model reads it.
pub(super) fn denial_reply(method: Method, denial: &Decision) -> Reply {
    if method == Method::CallTool {
        Reply::denial(denial)
    } else {
        Reply::denial_error(wire::DENIED, &denial.to_string(), denial)
    }
}

/// The reply to a denied call. `seq` is that of its record, if one could be written.
pub(super) fn denied(gate: &Gate, call: &Call, denial: &Decision, seq: Option<u64>) -> Reply {
    let denial = gate.planner.config.advice.complete_decision(denial.clone());
    let reply = denial_reply(call.method, &denial);
    match seq {
        Some(seq) => chain::with_position(gate, call, reply, seq),
        None => reply,
    }
}

/// Records the denial of a call whose target is not known, and returns its reply.
pub(super) async fn denied_unresolved(gate: &Gate, call: &Call, denial: &Decision) -> Reply {
    let seq = record_unresolved(gate, call, denial).await.ok();
    denied(gate, call, denial, seq)
}

/// Records a call that cannot be put to the policy, and returns its JSON-RPC error.
pub(super) async fn rejected(gate: &Gate, call: &Call, denial: &Decision, code: i32) -> Reply {
    let recorded = record_unresolved(gate, call, denial).await;
    let denial = &gate.planner.config.advice.complete_decision(denial.clone());
    let message = match &recorded {
        Ok(_) => denial.reason.to_string(),
        Err(error) => format!("{} (also, {error})", denial.reason),
    };
    let mut reply = Reply::denial_error(code, &message, denial);
    if call.method.target_key() == "uri" {
        let error = Object::or_empty(Some(reply.body()));
        reply = reply.with_body(error.set_in("data", "uri", &quoted(&call.target)).into());
    }
    match recorded {
        Ok(seq) => chain::with_position(gate, call, reply, seq),
        Err(_) => reply,
    }
}

async fn record_unresolved(gate: &Gate, call: &Call, denial: &Decision) -> Result<u64, LogError> {
    let tool = if call.method == Method::CallTool {
        &call.target
    } else {
        call.method.name()
    };
    // Long arguments are abridged in the log, so only a plan can tell `policy learn` which file a
    // hidden tool was to write.
    let plan = match BuiltinTool::from_name(tool) {
        Some(writer @ (BuiltinTool::WriteFile | BuiltinTool::EditFile)) => {
            gate.planner.plan_builtin(writer, &call.arguments).plan
        }
        _ => Plan::default(),
    };
    let logged_arguments = gate
        .secret_writes()
        .arguments_for_log(&call.arguments, &plan);
    let intent = CallIntent {
        plan: &plan::describe(&plan),
        redacted_arguments: logged_arguments.as_ref(),
        ..bare_intent(call, tool)
    };
    diagnostics::decided(tool, denial);
    let recorded = gate.log.record_refusal(&intent, denial).await;
    if let Some(metrics) = gate.shared.metrics.get() {
        metrics.decided("", UNKNOWN_TOOL, denial.effect);
    }
    recorded
}
