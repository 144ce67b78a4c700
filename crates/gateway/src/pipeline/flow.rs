//! Follows what a run has taken in, and puts that to each call and connection that could send it out.

use std::sync::Arc;

use ravenclaws_audit::{Recorder, Ticket};
use ravenclaws_policy::Plan;
use ravenclaws_policy::flow::{Labels, Mode};
use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::wire::era::FLOW_KEY;
use ravenclaws_protocol::{Call, Check, Decision, Effect, Principal, Raw, Reply, sha256_hex, wire};
use ravenclaws_store::{MAX_STOPPED, Run, Source};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::chain::is_chained;
use super::consent::PriorApproval;
use super::{Gate, SharedState};
use crate::catalog::Entry;
use crate::egress::Watch;
use crate::plan::Planned;
use crate::tools::Task;

const GIST_BYTES: usize = 120;
const TOLD_BYTES: usize = 64 * 1024;

/// What makes a call's sending a danger.
#[derive(Serialize, Deserialize)]
struct Exposure {
    outside: Vec<Source>,
    /// Empty if only the call itself reads private data.
    private: Vec<Source>,
}

/// One call's part in the flow.
pub(super) struct Flow {
    commons: Arc<SharedState>,
    run: u64,
    principal: String,
    pub labels: Labels,
    what: String,
    /// Of a shell command, by which its retry is known.
    digest: Option<String>,
    /// Whether its connections need no looking at: its sending has been weighed, or its tool is trusted.
    is_weighed: bool,
    is_trusted: bool,
    exposure: Option<Exposure>,
}

/// A call that runs.
pub(super) struct Flowing {
    flow: Flow,
    recorder: Recorder,
}

fn unshared(error: &std::io::Error, outcome: &str) -> Decision {
    Decision::deny(
        Check::State,
        format!(
            "{outcome}, because what this run has read cannot be known to all replicas: {error}"
        ),
        "try again soon",
    )
}

impl Exposure {
    /// `own` is the call itself, whose fetches its author has not seen.
    fn of(run: &Run, labels: Labels, own: Option<u64>) -> Option<Self> {
        let others = |all: &[Source]| {
            all.iter()
                .filter(|it| it.is_elsewhere || Some(it.call) != own)
                .cloned()
                .collect::<Vec<_>>()
        };
        let (outside, private) = (others(&run.outside), others(&run.private));
        (!outside.is_empty() && (labels.private || !private.is_empty()))
            .then_some(Self { outside, private })
    }

    fn reason(&self, danger: &str) -> String {
        let named = |all: &[Source]| {
            let place = |it: &Source| {
                if it.is_elsewhere {
                    " of another replica"
                } else {
                    ""
                }
            };
            all.iter()
                .map(|it| format!("call {}{}: {}", it.call, place(it), it.what))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let private = match self.private.is_empty() {
            true => "this call can read private data".into(),
            false => format!("read private data ({})", named(&self.private)),
        };
        format!(
            "{danger}, and this run has taken in outside content ({}) and {private}",
            named(&self.outside)
        )
    }
}

impl Gate {
    /// Adds an obstacle to the plan of a call that could send out what the run has read. `None` if it has no part.
    pub(super) fn weigh_flow(
        &self,
        entry: &Entry,
        call: &Call,
        planned: &mut Planned,
        grounds: &PriorApproval,
    ) -> Option<Flow> {
        let (subject, rules) = (self.subject(entry), &self.planner.config.data_flow);
        if is_chained(call.meta.as_ref()) {
            self.learn_flow(call, Object::or_empty(call.meta.as_ref()).get(FLOW_KEY));
        }
        let labels = self.planner.labels(subject, planned, &call.arguments);
        let has_network = planned.task.as_mut().and_then(Task::network).is_some();
        if (labels == Labels::default() && !has_network)
            || matches!(grounds, PriorApproval::Underway { .. })
        {
            return None;
        }
        let (is_shell, is_lasting) = match &planned.task {
            Some(Task::Shell { background, .. }) => (true, *background),
            _ => (false, false),
        };
        let digest =
            (is_shell && has_network).then(|| sha256_hex(wire::canonical(call.arguments.as_str())));
        let (run, principal) = (call.run(), call.caller.principal.key());
        let shared = self
            .commons
            .runs
            .share(&self.commons.store, run, &principal, true);
        planned
            .plan
            .obstacles
            .extend(shared.err().map(|error| unshared(&error, "it did not run")));
        let exposure = self.commons.runs.with(run, &principal, |run| {
            let was_stopped = digest
                .as_ref()
                .is_some_and(|digest| run.stopped.contains(digest));
            (labels.open || was_stopped)
                .then(|| Exposure::of(run, labels, None))
                .flatten()
        });
        if let Some(exposure) = exposure.as_ref().filter(|_| rules.mode != Mode::Record) {
            let effect = if rules.mode == Mode::Ask {
                Effect::Ask
            } else {
                Effect::Deny
            };
            let named = planned
                .plan
                .hosts
                .first()
                .map(|host| format!(", {host}"))
                .unwrap_or_default();
            let reason =
                exposure.reason(&format!("it could send data to an open destination{named}"));
            let (what, list) = if entry.behind().is_some() {
                ("tool", "trusted_tools")
            } else {
                ("host", "trusted_hosts")
            };
            let fix = format!(
                "if no stranger can read what it sends, add the {what} to [data_flow] {list}"
            );
            planned.plan.obstacles.push(Decision {
                effect,
                ..Decision::deny(Check::DataFlow, reason, fix)
            });
        }
        let is_trusted = rules.trusts(subject.names());
        // What a lasting command sends can be steered, through files, by what is read after it has started.
        let is_weighed = is_trusted || exposure.is_some() || (labels.open && !is_lasting);
        let (commons, what) = (self.commons.clone(), self.gist(entry, call, &planned.plan));
        Some(Flow {
            commons,
            run,
            principal,
            labels,
            what,
            digest,
            is_weighed,
            is_trusted,
            exposure,
        })
    }

    /// No reply leaves before every replica can know what its call took in.
    pub(super) fn share_flow(&self, call: &Call) -> Result<(), Decision> {
        let shared = self.commons.runs.share(
            &self.commons.store,
            call.run(),
            &call.caller.principal.key(),
            false,
        );
        shared.map_err(|error| unshared(&error, "it ran, but its reply is withheld"))
    }

    /// What the call's run has taken in, as JSON for a chained instance.
    pub(super) fn flow_so_far(&self, call: &Call) -> String {
        let copy = |run: &mut Run| Exposure {
            outside: run.outside.clone(),
            private: run.private.clone(),
        };
        json!(
            self.commons
                .runs
                .with(call.run(), &call.caller.principal.key(), copy)
        )
        .to_string()
    }

    /// Adds what such an instance has told. That can only make more calls ask, so it needs no proof.
    pub(super) fn learn_flow(&self, call: &Call, told: Option<Raw>) {
        let told = told
            .filter(|it| it.as_str().len() <= TOLD_BYTES)
            .and_then(|it| it.decode().ok());
        let Some(Exposure { outside, private }) = told else {
            return;
        };
        self.commons
            .runs
            .with(call.run(), &call.caller.principal.key(), |run| {
                outside
                    .into_iter()
                    .for_each(|source| source.add_to(&mut run.outside));
                private
                    .into_iter()
                    .for_each(|source| source.add_to(&mut run.private));
            });
    }

    fn gist(&self, entry: &Entry, call: &Call, plan: &Plan) -> String {
        // A large call is not scanned again for the sake of a few words.
        let small = Some(&call.arguments).filter(|it| it.as_str().len() < 16 * 1024);
        let screened = small.and_then(|arguments| self.without_secret_content(arguments, plan));
        let arguments = Object::or_empty(screened.as_ref().or(small));
        let telling = ["command", "url", "path", "uri", "query"]
            .iter()
            .find_map(|key| arguments.string(key));
        let telling = telling.map(|text| self.screen.text(&text).into_owned());
        telling.map_or(truncate(&entry.name, GIST_BYTES).into(), |text| {
            format!(
                "{} {}",
                truncate(&entry.name, GIST_BYTES),
                truncate(&text, GIST_BYTES)
            )
        })
    }

    pub(super) fn begin_flow(&self, flow: Flow, ticket: &Ticket, task: Option<&mut Task>) -> Begun {
        let flowing = Arc::new(Flowing {
            flow,
            recorder: Recorder::clone(ticket),
        });
        if let Some(exposure) = flowing
            .flow
            .exposure
            .as_ref()
            .filter(|_| self.planner.config.data_flow.mode == Mode::Record)
        {
            ticket.note("data_flow", &json!(exposure));
        }
        // A file that cannot be read gives nothing away, whereas others speak before they end, and when they fail.
        if let Some(Task::File { .. }) = task {
            return Begun(Some(flowing));
        }
        flowing.mark(flowing.flow.labels);
        if let Some(network) = task.and_then(Task::network) {
            network.watch = Some(flowing);
        }
        Begun(None)
    }
}

/// Holds a call that counts only if it succeeds.
pub(super) struct Begun(Option<Arc<Flowing>>);

impl Begun {
    pub fn end(self, reply: &Reply) {
        self.0
            .iter()
            .filter(|_| reply.succeeded())
            .for_each(|flowing| flowing.mark(flowing.flow.labels));
    }
}

impl Flowing {
    fn with_run<T>(&self, work: impl FnOnce(&mut Run) -> T) -> T {
        self.flow
            .commons
            .runs
            .with(self.flow.run, &self.flow.principal, work)
    }

    fn mark(
        &self,
        Labels {
            outside, private, ..
        }: Labels,
    ) {
        let source = || Source {
            call: self.recorder.seq(),
            what: self.flow.what.clone(),
            is_elsewhere: false,
        };
        self.with_run(|run| {
            outside.then(|| source().add_to(&mut run.outside));
            private.then(|| source().add_to(&mut run.private));
        });
    }
}

impl std::fmt::Debug for Flowing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.flow.what.fmt(f)
    }
}

/// No plan can tell what a script or a redirect will connect to, so the jail's proxy does.
impl Watch for Flowing {
    fn connecting(&self, to: &Destination) -> Result<(), Decision> {
        let Flow {
            commons,
            labels,
            digest,
            is_weighed,
            is_trusted,
            ..
        } = &self.flow;
        let gate = commons.gate_of(Principal::local());
        if *is_trusted || gate.as_ref().is_some_and(|gate| !gate.planner.is_open(to)) {
            return Ok(());
        }
        let mode = gate.map_or(Mode::Deny, |gate| gate.planner.config.data_flow.mode);
        match self
            .with_run(|run| Exposure::of(run, *labels, Some(self.recorder.seq())))
            .filter(|_| !is_weighed)
        {
            Some(exposure) if mode == Mode::Record => {
                self.recorder.note("data_flow", &json!(exposure))
            }
            Some(exposure) => {
                self.with_run(|run| {
                    run.stopped.splice(..0, digest.clone());
                    run.stopped.truncate(MAX_STOPPED);
                });
                let again = if mode == Mode::Ask && digest.is_some() {
                    "make the same call again, and the user is asked; or "
                } else {
                    ""
                };
                let fix = format!(
                    "{again}if no stranger can read it, add \"{}\" to [data_flow] trusted_hosts",
                    to.entry()
                );
                return Err(Decision::deny(
                    Check::DataFlow,
                    exposure.reason(&format!("{to} is an open destination")),
                    fix,
                ));
            }
            None => {}
        }
        self.mark(Labels {
            outside: true,
            ..Labels::default()
        });
        Ok(())
    }
}
