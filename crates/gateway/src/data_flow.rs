//! Follows what a run has taken in, and checks that against each call and connection that could
//! send it out.
//!
//! The danger needs three things: content that a stranger could have written (*outside* content),
//! private data, and a destination that a stranger can read (an *open* one).

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fmt, io};

use ravenclaws_audit::Recorder;
use ravenclaws_audit::record::{DataFlowRecord, Record};
use ravenclaws_policy::flow::{FlowLabels, Mode};
use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::{Call, Check, Decision, Raw, Reply, lock, sha256_hex, wire};
use ravenclaws_store::{DataSource, Run, RunKey, Runs};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::catalog::CatalogEntry;
use crate::egress::ConnectionGuard;
use crate::plan::{PlannedCall, Planner};
use crate::tools::ToolAction;

/// The most that a chained instance may tell of a run.
const MAX_REPORT_BYTES: usize = 64 * 1024;

/// What a run has taken in that makes sending a danger.
#[derive(Serialize, Deserialize)]
struct Exposure {
    outside: Vec<DataSource>,
    /// Empty if only the sending call itself reads private data.
    private: Vec<DataSource>,
}

impl Exposure {
    /// The exposure of a call with these labels. Once the call runs, `own_seq` leaves out what it
    /// has fetched itself, since the model that wrote the call had not seen that.
    fn of(run: &Run, labels: FlowLabels, own_seq: Option<u64>) -> Option<Self> {
        let of_other_calls = |sources: &[DataSource]| -> Vec<DataSource> {
            let is_other =
                |source: &&DataSource| source.is_elsewhere || Some(source.call) != own_seq;
            sources.iter().filter(is_other).cloned().collect()
        };
        let outside = of_other_calls(&run.outside);
        let private = of_other_calls(&run.private);
        if outside.is_empty() || (private.is_empty() && !labels.private) {
            return None;
        }
        Some(Self { outside, private })
    }

    fn record(&self) -> Record {
        Record::DataFlow(DataFlowRecord {
            outside: json!(self.outside),
            private: json!(self.private),
        })
    }

    fn reason(&self, danger: &str) -> String {
        let outside = describe_sources(&self.outside);
        let private = if self.private.is_empty() {
            "this call can read private data".to_owned()
        } else {
            format!("read private data ({})", describe_sources(&self.private))
        };
        format!("{danger}, and this run has taken in outside content ({outside}) and {private}")
    }

    /// The question or denial for a call that could send. There is none if flows are only recorded.
    fn obstacle(
        &self,
        mode: Mode,
        entry: &CatalogEntry,
        host: Option<&Destination>,
    ) -> Option<Decision> {
        let mut danger = "it could send data to an open destination".to_owned();
        if let Some(host) = host {
            danger += &format!(", {host}");
        }
        let exception = if entry.upstream().is_some() {
            "tool to [data_flow] trusted_tools"
        } else {
            "host to [data_flow] trusted_hosts"
        };
        let fix = format!("if no stranger can read what it sends, add the {exception}");
        match mode {
            Mode::Record => None,
            Mode::Ask => Some(Decision::ask(Check::DataFlow, self.reason(&danger), fix)),
            Mode::Deny => Some(Decision::deny(Check::DataFlow, self.reason(&danger), fix)),
        }
    }
}

fn describe_sources(sources: &[DataSource]) -> String {
    let mut described = Vec::new();
    for source in sources {
        let replica = if source.is_elsewhere {
            " of another replica"
        } else {
            ""
        };
        described.push(format!("call {}{replica}: {}", source.call, source.what));
    }
    described.join(", ")
}

fn unshared(error: &io::Error, outcome: &str) -> Decision {
    let reason = format!(
        "{outcome}, because what this run has read cannot be known to all replicas: {error}"
    );
    Decision::deny(Check::State, reason, "try again soon")
}

/// The data flow of every run of this instance.
pub struct DataFlow {
    runs: Arc<Runs>,
    /// The policy in force. It decides each connection, even of a command that started earlier.
    planner: Mutex<Weak<Planner>>,
}

impl DataFlow {
    pub fn new(runs: Arc<Runs>) -> Self {
        Self {
            runs,
            planner: Mutex::default(),
        }
    }

    pub fn set_policy(&self, planner: &Arc<Planner>) {
        *lock(&self.planner) = Arc::downgrade(planner);
    }

    /// The labels of a planned call. Returns `None` if it can neither take anything in nor send.
    pub fn labels_of(
        planner: &Planner,
        entry: &CatalogEntry,
        call: &Call,
        planned: &mut PlannedCall,
    ) -> Option<FlowLabels> {
        let labels = planner.labels(planner.subject(entry), planned, &call.arguments);
        let has_network = planned
            .tool_action
            .as_mut()
            .and_then(ToolAction::network_mut)
            .is_some();
        if labels == FlowLabels::default() && !has_network {
            return None;
        }
        Some(labels)
    }

    /// Adds an obstacle to the plan of a call that could send out what its run has read, and has
    /// the call's connections watched.
    pub async fn check_call(
        self: &Arc<Self>,
        planner: &Planner,
        call: LabelledCall<'_>,
        planned: &mut PlannedCall,
    ) -> Arc<CallFlow> {
        let LabelledCall {
            entry,
            call,
            labels,
            summary,
        } = call;
        let rules = &planner.config.data_flow;
        let run = RunKey::of(call);
        if let Err(error) = self.runs.synchronize(&run).await {
            planned
                .plan
                .obstacles
                .push(unshared(&error, "it did not run"));
        }

        let has_network = planned
            .tool_action
            .as_mut()
            .and_then(ToolAction::network_mut)
            .is_some();
        let mut command_digest = None;
        let mut is_background = false;
        if let Some(ToolAction::Shell { background, .. }) = &planned.tool_action {
            is_background = *background;
            if has_network {
                command_digest = Some(sha256_hex(wire::canonical(call.arguments.as_str())));
            }
        }

        let exposure = self.runs.with(&run, |run| {
            let was_blocked = command_digest
                .as_ref()
                .is_some_and(|digest| run.was_blocked(digest));
            if labels.open || was_blocked {
                Exposure::of(run, labels, None)
            } else {
                None
            }
        });
        if let Some(exposure) = &exposure
            && let Some(obstacle) = exposure.obstacle(rules.mode, entry, planned.plan.hosts.first())
        {
            planned.plan.obstacles.push(obstacle);
        }

        let is_trusted = rules.trusts(planner.subject(entry).names());
        let flow = Arc::new(CallFlow {
            data_flow: self.clone(),
            run,
            labels,
            summary,
            command_digest,
            is_trusted,
            // What a background command sends can be steered, through files, by what is read later.
            is_sending_decided: exposure.is_some() || (labels.open && !is_background),
            counts_only_on_success: matches!(planned.tool_action, Some(ToolAction::File { .. })),
            exposure_to_record: if rules.mode == Mode::Record {
                exposure
            } else {
                None
            },
            recorder: OnceLock::new(),
        });
        if let Some(network) = planned
            .tool_action
            .as_mut()
            .and_then(ToolAction::network_mut)
        {
            network.guard = Some(flow.clone());
        }
        flow
    }

    /// Tells the other replicas what a call has taken in. Its reply must not leave before that.
    pub async fn publish(&self, call: &Call) -> Result<(), Decision> {
        if !self.runs.are_shared() {
            return Ok(());
        }
        let published = self.runs.publish(&RunKey::of(call)).await;
        published.map_err(|error| unshared(&error, "it ran, but its reply is withheld"))
    }

    /// What the call's run has taken in, as JSON for a chained instance.
    pub fn report(&self, call: &Call) -> String {
        let exposure = self.runs.with(&RunKey::of(call), |run| Exposure {
            outside: run.outside.clone(),
            private: run.private.clone(),
        });
        json!(exposure).to_string()
    }

    /// Adds a chained instance's report to the call's run. That can only make more calls ask, so
    /// the report needs no proof.
    pub fn learn(&self, call: &Call, report: &Raw) {
        if report.as_str().len() > MAX_REPORT_BYTES {
            return;
        }
        let Ok(exposure) = report.decode::<Exposure>() else {
            return;
        };
        self.runs.with(&RunKey::of(call), |run| {
            for source in exposure.outside {
                source.add_to(&mut run.outside);
            }
            for source in exposure.private {
                source.add_to(&mut run.private);
            }
        });
    }
}

/// A call that has a part in the data flow.
pub struct LabelledCall<'a> {
    pub entry: &'a CatalogEntry,
    pub call: &'a Call,
    pub labels: FlowLabels,
    /// A few redacted words by which later questions name this call.
    pub summary: String,
}

/// One call's part in the data flow.
pub struct CallFlow {
    data_flow: Arc<DataFlow>,
    run: RunKey,
    labels: FlowLabels,
    summary: String,
    /// For a shell command with a network, the digest by which its retry is recognised.
    command_digest: Option<String>,
    /// Whether the user trusts its tool to send anywhere.
    is_trusted: bool,
    /// Whether the decision on the call already covered its sending.
    is_sending_decided: bool,
    /// A file that cannot be read gives nothing away. Other calls can speak before they end, and
    /// when they fail.
    counts_only_on_success: bool,
    exposure_to_record: Option<Exposure>,
    /// Set once the call is in the log.
    recorder: OnceLock<Recorder>,
}

impl CallFlow {
    /// Whether the call's destination is known to be open.
    pub fn is_open(&self) -> bool {
        self.labels.open
    }

    /// The call is in the log, and is about to run.
    pub fn begin(&self, recorder: &Recorder) {
        let recorder = self.recorder.get_or_init(|| recorder.clone());
        if let Some(exposure) = &self.exposure_to_record {
            recorder.note(&exposure.record());
        }
        if !self.counts_only_on_success {
            self.add_to_run(self.labels);
        }
    }

    /// The call has ended with this reply.
    pub fn end(&self, reply: &Reply) {
        if self.counts_only_on_success && reply.succeeded() {
            self.add_to_run(self.labels);
        }
    }

    fn with_run<T>(&self, work: impl FnOnce(&mut Run) -> T) -> T {
        self.data_flow.runs.with(&self.run, work)
    }

    fn add_to_run(&self, labels: FlowLabels) {
        let Some(recorder) = self.recorder.get() else {
            return;
        };
        let source = || DataSource {
            call: recorder.seq(),
            what: self.summary.clone(),
            is_elsewhere: false,
        };
        self.with_run(|run| {
            if labels.outside {
                source().add_to(&mut run.outside);
            }
            if labels.private {
                source().add_to(&mut run.private);
            }
        });
    }

    fn refuse_connection(&self, to: &Destination, exposure: &Exposure, mode: Mode) -> Decision {
        let mut fix = String::new();
        if let Some(digest) = &self.command_digest {
            self.with_run(|run| run.note_blocked(digest.clone()));
            if mode == Mode::Ask {
                fix += "make the same call again, and the user is asked; or ";
            }
        }
        fix += &format!(
            "if no stranger can read it, add \"{}\" to [data_flow] trusted_hosts",
            to.allowlist_entry()
        );
        let reason = exposure.reason(&format!("{to} is an open destination"));
        Decision::deny(Check::DataFlow, reason, fix)
    }
}

impl fmt::Debug for CallFlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary.fmt(f)
    }
}

/// No plan can tell what a script or a redirect will connect to, so each connection is checked too.
impl ConnectionGuard for CallFlow {
    fn connecting(&self, to: &Destination) -> Result<(), Decision> {
        if self.is_trusted {
            return Ok(());
        }
        let mode = match lock(&self.data_flow.planner).upgrade() {
            Some(planner) if !planner.is_open_host(to) => return Ok(()),
            Some(planner) => planner.config.data_flow.mode,
            None => Mode::Deny,
        };

        let recorder = self.recorder.get();
        let own_seq = recorder.map(Recorder::seq);
        if !self.is_sending_decided
            && let Some(exposure) = self.with_run(|run| Exposure::of(run, self.labels, own_seq))
        {
            match recorder {
                Some(recorder) if mode == Mode::Record => recorder.note(&exposure.record()),
                _ => return Err(self.refuse_connection(to, &exposure, mode)),
            }
        }
        // Whatever comes back from an open destination is outside content.
        self.add_to_run(FlowLabels {
            outside: true,
            ..FlowLabels::default()
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(call: u64) -> DataSource {
        DataSource {
            call,
            what: format!("tool {call}"),
            is_elsewhere: false,
        }
    }

    #[test]
    fn sending_is_a_danger_only_with_both_outside_content_and_private_data() {
        let reads_private = FlowLabels {
            private: true,
            ..FlowLabels::default()
        };
        let mut run = Run::default();
        assert!(Exposure::of(&run, reads_private, None).is_none());

        run.outside.push(source(1));
        assert!(Exposure::of(&run, FlowLabels::default(), None).is_none());
        assert!(Exposure::of(&run, reads_private, None).is_some());

        run.private.push(source(2));
        assert!(Exposure::of(&run, FlowLabels::default(), None).is_some());
    }

    #[test]
    fn what_a_call_fetched_itself_does_not_count_against_it() {
        let mut run = Run::default();
        run.outside.push(source(7));
        run.private.push(source(2));
        assert!(Exposure::of(&run, FlowLabels::default(), Some(7)).is_none());

        run.outside[0].is_elsewhere = true;
        assert!(Exposure::of(&run, FlowLabels::default(), Some(7)).is_some());
    }
}
