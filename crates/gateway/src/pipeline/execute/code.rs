//! Runs the tools of code mode. Each call that a snippet makes goes through the whole pipeline.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{
    Call, ClientChannel, ListKind, NestedCallContext, Peer, Question, Raw, Reply,
};

use super::{CallTicket, no_folders};
use crate::catalog::{self, CodeModeTool};
use crate::pipeline::Gate;
use crate::plan::{self, JailOwner};
use crate::snippet;

/// The future is boxed, because a snippet's calls make the pipeline recursive.
pub(super) fn run<'a>(
    gate: &'a Arc<Gate>,
    ticket: &'a CallTicket<'_>,
    tool: CodeModeTool,
) -> BoxFuture<'a, Reply> {
    let call = ticket.action().call;
    let process = ticket.part(|action| action.snippet());
    Box::pin(async move {
        let text = plan::code_mode_argument(tool, &call.arguments).unwrap_or_default();
        // `search` is the one tool that starts no process.
        let Some(process) = process else {
            let catalog = gate.servers.fresh_catalog(ListKind::Tools, |_| true).await;
            return Reply::text(catalog::search_tools(&catalog.entries, &text));
        };
        if let Err(error) = gate.planner.prepare_private_folders(JailOwner::Snippet) {
            return no_folders(&error);
        }

        gate.servers.wait_for_all().await;
        let is_read_only = tool == CodeModeTool::Read;
        let mut tools = Vec::new();
        for entry in &gate.servers.catalog().await.entries {
            if !is_read_only || entry.is_read_only() {
                tools.push(entry.name.clone());
            }
        }
        let order = snippet::SnippetRequest {
            code: text,
            tools,
            limits: gate.planner.config.limits,
        };
        let within = Arc::new(NestedCallContext::new(process.seq(), is_read_only));
        let make_call = |tool, arguments| call_from_snippet(gate, call, &within, tool, arguments);
        snippet::run(process, &order, &within, make_call).await
    })
}

/// Makes one call for the snippet of `outer`, as the same caller.
async fn call_from_snippet(
    gate: &Arc<Gate>,
    outer: &Call,
    within: &Arc<NestedCallContext>,
    tool: String,
    arguments: Result<Raw, String>,
) -> Reply {
    let mut call = Call {
        caller: outer.caller.clone(),
        peer: outer.peer.as_ref().map(inner_peer),
        nested: Some(within.clone()),
        trace: outer.trace.clone(),
        ..Call::from_command("", tool, Object::empty().raw())
    };
    match arguments {
        Ok(arguments) => {
            call.arguments = arguments;
            gate.call(&call).await
        }
        Err(why) => gate.reject_arguments(&call, &why).await,
    }
}

/// The snippet's client, as the snippet's calls see it. A snippet cannot play rounds, so its calls
/// wait for their answers as those of the handshake era do.
fn inner_peer(outer: &Arc<Peer>) -> Arc<Peer> {
    Arc::new(Peer {
        era: Era::HANDSHAKE,
        capabilities: outer.capabilities.clone(),
        wants_progress: false,
        cancellation: OnceLock::new(),
        approval: OnceLock::new(),
        notification_filter: OnceLock::new(),
        channel: Box::new(OuterChannel(outer.clone())),
        ..**outer
    })
}

/// Passes notifications and questions on to the client that ran the snippet.
struct OuterChannel(Arc<Peer>);

impl ClientChannel for OuterChannel {
    fn notify(&self, method: &str, params: &Raw) -> bool {
        self.0.notify(method, params)
    }

    fn ask(&self, questions: Vec<Question>) -> BoxFuture<'_, Vec<Reply>> {
        self.0.channel.ask(questions)
    }
}
