//! The pipeline: the only way to a tool, a prompt or a resource from every transport, and from a server to a client.
//!
//! A call is planned, decided and logged, in that order, and only then run. The types hold the order:
//! an executor needs a `Ticket`, which only the log makes, from a `Permit`, which only the policy makes.

mod admission;
mod chain;
mod commons;
mod consent;
mod earlier;
mod flow;
mod forward;
mod hooks;
mod listing;
mod own;
mod pause;
mod pinning;
mod pipelines;
mod questions;
mod rounds;
mod route;
mod secret_writes;
mod servers;
mod supervisor;
mod tasks;
mod tracing;

use std::sync::{Arc, Mutex};

use admission::{Admitted, Case, Halt};
pub use commons::SharedState;
use consent::{Channel, PriorApproval};
use futures_util::future::BoxFuture;
pub use pause::{is_paused, set_paused};
use ravenclaws_audit::{Intent, Log, Ticket};
use ravenclaws_policy::redact::Redactor;
use ravenclaws_policy::{Plan, Subject};
use ravenclaws_protocol::{Call, Decision, Method, Reply, wire};
pub use servers::Report;
use supervisor::Supervised;

use crate::catalog::{Catalog, Entry, Target};
use crate::jail::Spec;
use crate::plan::{Planned, Planner, Tenant};
use crate::skills::Source;
use crate::tools::{Builtin, Task};
use crate::{components, plan, tools};

const NARROWED: &str =
    "The call was stopped, because the user has narrowed the policy that allowed it.";

/// One policy for one principal, and the servers that run under it. A reload makes another.
pub struct Gate {
    pub planner: Planner,
    pub log: Log,
    pub commons: Arc<SharedState>,
    screen: Arc<Redactor>,
    /// In the config's order.
    servers: Vec<Arc<Supervised>>,
    /// The catalog as of some count of changes.
    catalog: Mutex<Option<(u64, Arc<Catalog>)>>,
}

fn denial(method: Method, decision: &Decision) -> Reply {
    match method {
        Method::CallTool => Reply::denial(decision),
        _ => Reply::refusal(wire::DENIED, &decision.to_string(), decision),
    }
}

fn intent_of<'a>(call: &'a Call, tool: &'a str) -> Intent<'a> {
    let method = (call.method != Method::CallTool).then(|| call.method.name());
    let (caller, arguments, parent) = (
        &call.caller,
        &call.arguments,
        call.within.as_ref().and_then(|it| it.parent),
    );
    let trace = call.trace.as_deref();
    Intent {
        caller,
        tool,
        method,
        parent,
        server: None,
        trace,
        arguments,
        screened: None,
        whole: false,
        plan: "{}",
        jail: "null",
    }
}

impl Gate {
    pub async fn call(self: &Arc<Self>, call: &Call) -> Reply {
        self.pass(&self.traced(call), PriorApproval::None, None)
            .await
    }

    /// A retry that continues a running call is decided and logged like any other, and only then is `rest` done.
    pub async fn resume(
        self: &Arc<Self>,
        retry: &Call,
        first: &Call,
        rest: BoxFuture<'_, Reply>,
    ) -> Reply {
        let is_approved = first
            .peer
            .as_ref()
            .is_some_and(|peer| peer.approval.get().is_some());
        self.pass(
            &self.traced(retry),
            PriorApproval::Underway { is_approved },
            Some(rest),
        )
        .await
    }

    /// A person takes their time, so a call is planned and decided anew once they have answered.
    fn pass_again<'a>(
        self: &'a Arc<Self>,
        call: &'a Call,
        grounds: PriorApproval,
    ) -> BoxFuture<'a, Reply> {
        Box::pin(self.pass(call, grounds, None))
    }

    async fn pass(
        self: &Arc<Self>,
        call: &Call,
        grounds: PriorApproval,
        rest: Option<BoxFuture<'_, Reply>>,
    ) -> Reply {
        let (gate, entry) = self.locate(call).await;
        let narrowed = gate.commons.narrowed.subscribe();
        let opened = entry.and_then(|entry| {
            Ok((
                gate.unseal(&entry, gate.redact_arguments(&entry, call), grounds)?,
                entry,
            ))
        });
        let ((call, grounds), entry) = match opened {
            Ok(opened) => opened,
            Err((refusal, code)) => return Box::pin(gate.reject(call, &refusal, code)).await,
        };
        let (call, mut planned) = (&*call, gate.plan(&entry, &call));
        let flow = gate.weigh_flow(&entry, call, &mut planned, &grounds);
        let is_weighed = matches!(grounds, PriorApproval::Underway { .. })
            || flow.as_ref().is_some_and(|it| it.labels.open);
        let Planned {
            plan,
            mut task,
            snippet,
            jail,
        } = planned;
        let intent = Intent {
            jail: &jail,
            ..intent_of(call, &entry.name)
        };
        let case = Case {
            entry: &entry,
            plan: &plan,
            intent,
            run: call.run(),
            channel: Channel::of(call),
            grounds,
        };
        let clock = call.within.as_ref().map(|within| within.hold());
        let admitted = gate.admit(case).await;
        drop(clock);
        let Admitted {
            ticket,
            is_approved,
        } = match admitted {
            Ok(admitted) => admitted,
            Err(Halt::Answered(grounds)) => return gate.pass_again(call, grounds).await,
            Err(Halt::Asked(question, seq)) => {
                return gate.with_position(question, call, Some(seq));
            }
            Err(Halt::Denied(refusal, seq)) => {
                return gate.with_position(denial(call.method, &refusal), call, seq);
            }
        };
        call.peer
            .iter()
            .filter(|_| is_approved)
            .for_each(|peer| _ = peer.approval.set(()));
        let (flow, is_resumed) = (
            flow.map(|flow| gate.begin_flow(flow, &ticket, task.as_mut())),
            rest.is_some(),
        );
        let run = async {
            match (&entry.target, task) {
                (Target::Upstream(behind), _) => gate.forward(&ticket, behind, call).await,
                _ if narrowed.has_changed().unwrap_or(true) => Reply::failure(NARROWED),
                (target, task) => {
                    Box::pin(gate.run_own(&ticket, target, task, snippet, call)).await
                }
            }
        };
        let reply = {
            let mut run = std::pin::pin!(run);
            let work = async {
                match rest {
                    Some(rest) => rest.await,
                    None if gate.planner.config.hooks.is_empty() => run.as_mut().await,
                    None => {
                        Box::pin(gate.with_hooks(&ticket, &entry, call, &plan, run.as_mut())).await
                    }
                }
            };
            gate.unless_paused(call.method, std::pin::pin!(work))
                .await
                .unwrap_or_else(|refusal| denial(call.method, &refusal))
        };
        flow.into_iter().for_each(|flow| flow.end(&reply));
        let reply = gate
            .share_flow(call)
            .map_or_else(|refusal| denial(call.method, &refusal), |()| reply);
        let inner = gate.inner_position(&entry, &reply);
        let component = (!is_resumed && call.method == Method::CallTool)
            .then(|| gate.component(&entry, &call.arguments, Some(&reply)));
        let reply = component
            .flatten()
            .into_iter()
            .fold(reply, |reply, component| {
                // Only the console goes without it.
                let _ = components::keep(
                    &gate.commons.state,
                    &gate.log.position(ticket.seq()),
                    &component,
                    &gate.screen,
                );
                components::attach(reply, &component)
            });
        let reply = if is_resumed {
            reply
        } else {
            gate.seal(&entry, call, reply, is_approved, is_weighed)
        };
        let reply = gate.with_position(reply, call, Some(ticket.seq()));
        gate.time(&entry, &ticket, &reply);
        ticket.finish(&reply, inner.as_ref());
        reply
    }

    fn subject<'a>(&'a self, entry: &'a Entry) -> Subject<'a> {
        match &entry.target {
            Target::Upstream(behind) => {
                behind.subject(&entry.name, &self.planner.servers[behind.server].policy)
            }
            _ => Subject::Builtin(&entry.name),
        }
    }

    fn plan(&self, entry: &Entry, call: &Call) -> Planned {
        match &entry.target {
            Target::Builtin(tool) => self.planner.builtin(*tool, &call.arguments),
            Target::Code(tool) => self.planner.code(*tool, &call.arguments),
            Target::Skill(source) => self.planner.skill(source),
            Target::Ready(_) => Planned::default(),
            Target::Upstream(behind) => {
                let plan = match call.method {
                    Method::CallTool => self.planner.tool(behind.server, entry, &call.arguments),
                    Method::ReadResource | Method::Subscribe => {
                        self.planner.resource(behind.server, &behind.own)
                    }
                    _ => Plan::default(),
                };
                Planned {
                    plan,
                    task: None,
                    snippet: None,
                    jail: self.servers[behind.server].upstream.jail(),
                }
            }
        }
    }

    async fn run_own(
        self: &Arc<Self>,
        ticket: &Ticket,
        target: &Target,
        task: Option<Task>,
        snippet: Option<Box<Spec>>,
        call: &Call,
    ) -> Reply {
        match (target, task) {
            (Target::Code(tool), _) => self.run_code(ticket, *tool, snippet, call).await,
            (Target::Ready(result), _) => Reply::of(result.clone()),
            (Target::Skill(Source::Embedded(text)), _) => own::as_resource(call, text),
            (Target::Skill(_), Some(task)) => match self.run_builtin(ticket, task, call).await {
                read if read.succeeded() => own::as_resource(call, &wire::text_of(&read)),
                failed => Reply::error(wire::era::RESOURCE_NOT_FOUND, wire::text_of(&failed)),
            },
            (_, Some(task)) => self.run_builtin(ticket, task, call).await,
            (_, None) => Reply::failure("The call could not be planned."),
        }
    }

    async fn run_builtin(&self, ticket: &Ticket, task: Task, call: &Call) -> Reply {
        let is_shell = matches!(task, Task::Shell { .. });
        let is_in_scratch =
            matches!(&task, Task::File { path, rules, .. } if rules.is_private(path));
        if let Some(Err(error)) =
            (is_shell || is_in_scratch).then(|| self.planner.prepare(Tenant::Shell))
        {
            return Reply::failure(format!("The jail's folders cannot be made: {error}"));
        }
        let (limits, mut narrowed) = (
            &self.planner.config.limits,
            self.commons.narrowed.subscribe(),
        );
        let seen = self
            .commons
            .runs
            .with(call.run(), &call.caller.principal.key(), |run| {
                run.files.clone()
            });
        tokio::select! {
            reply = tools::run(ticket, task, limits, &self.commons.jobs, seen, call) => reply,
            _ = narrowed.changed(), if is_shell => Reply::failure(NARROWED),
        }
    }

    /// Logs a call that cannot even be put to the policy, and returns its JSON-RPC error.
    pub async fn reject(&self, call: &Call, refusal: &Decision, code: i32) -> Reply {
        let tool = if call.method == Method::CallTool {
            &call.target
        } else {
            call.method.name()
        };
        // Long arguments are abridged, so only the plan would tell `policy learn` which file a hidden tool was to write.
        let writer = Builtin::named(tool)
            .filter(|tool| matches!(tool, Builtin::WriteFile | Builtin::EditFile));
        let plan = writer
            .map(|it| self.planner.builtin(it, &call.arguments).plan)
            .unwrap_or_default();
        let screened = self.screened_arguments(&call.arguments, &plan);
        let intent = Intent {
            plan: &plan::describe(&plan),
            screened: screened.as_ref(),
            ..intent_of(call, tool)
        };
        let logged = self.log.refuse(&intent, refusal).await;
        self.count(None, refusal.effect);
        let unlogged = logged
            .as_ref()
            .err()
            .map(|error| format!(" (also, {error})"))
            .unwrap_or_default();
        let mut reply = Reply::refusal(code, &format!("{}{unlogged}", refusal.reason), refusal);
        if call.method.target_key() == "uri" {
            let error = wire::Object::or_empty(Some(reply.body()));
            reply = reply.with_body(
                error
                    .set_in(
                        "data",
                        "uri",
                        &ravenclaws_protocol::text::quoted(&call.target),
                    )
                    .into(),
            );
        }
        self.with_position(reply, call, logged.ok())
    }
}
