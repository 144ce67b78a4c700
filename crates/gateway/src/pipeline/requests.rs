//! Connects a jail's proxy to the people who answer its questions, and to the user's own programs.

use std::sync::{Arc, Weak};

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, Caller, NO_SESSION};

use super::Gate;
use crate::approval::{InFlightApprover, JailKind, Requester};
use crate::egress::RequestAsker;
use crate::servers::SupervisedServer;
use crate::tools::{BuiltinTool, ToolAction};

/// Lets the jail of a `shell` call ask its caller, and use the user's credential helpers.
pub(super) fn attend_command(gate: &Gate, call: &Call, action: &mut ToolAction) {
    let ToolAction::Shell {
        spec, background, ..
    } = action
    else {
        return;
    };

    let caller = call.caller.clone();
    // A job must not keep its call's stream to the client open.
    let peer = call.peer.as_ref().map(Arc::downgrade);
    let session = call.session();
    let snippet = call.nested.clone();
    let requester = move || Requester {
        caller: caller.clone(),
        peer: peer.as_ref().and_then(Weak::upgrade),
        session,
        snippet: snippet.clone(),
    };

    let arguments = gate
        .secret_writes()
        .without_secret_content(&call.arguments, &Default::default());
    let arguments = Object::or_empty(arguments.as_ref().or(Some(&call.arguments)));
    spec.network.asker = Some(Arc::new(InFlightApprover {
        approver: gate.approver.clone(),
        kind: if *background {
            JailKind::Job
        } else {
            JailKind::Command
        },
        name: BuiltinTool::Shell.name().into(),
        command: arguments.string("command").map(String::from),
        requester: Box::new(requester),
    }));
    if spec.network.reaches_any_host() {
        spec.network.user_programs = Some(gate.launcher.user_programs());
    }
}

/// What asks about a server's requests. A question goes to the client whose calls the server is
/// working on, if there is just one such client.
pub(super) fn server_asker(gate: &Gate, server: &Arc<SupervisedServer>) -> Arc<dyn RequestAsker> {
    let nobody = Caller::new(&gate.planner.principal, "");
    let running = Arc::downgrade(server);
    let requester = move || {
        let server = running.upgrade();
        let attribution = server.and_then(|server| server.upstream.only_client());
        let peer = attribution.as_ref().and_then(|found| found.peer.clone());
        Requester {
            caller: attribution.map_or(nobody.clone(), |found| found.caller),
            session: peer.as_ref().map_or(NO_SESSION, |peer| peer.session),
            peer,
            snippet: None,
        }
    };
    Arc::new(InFlightApprover {
        approver: gate.approver.clone(),
        kind: JailKind::Server,
        name: server.name().into(),
        command: None,
        requester: Box::new(requester),
    })
}
