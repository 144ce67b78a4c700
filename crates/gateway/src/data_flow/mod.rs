//! Follows what a run has taken in, and checks that against each call and connection that could
//! send it out.
//!
//! Content that a stranger could have written (*outside* content) can give the agent orders. After
//! it, two kinds of call ask: one that could send private data to a destination that any stranger
//! can read (an *open* one), and one that has a server destroy something, or send to a destination
//! for which nothing vouches.

mod call;
mod concern;
mod conduct;
mod judge;
mod vouching;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

pub use call::CallFlow;
use concern::Concern;
use conduct::Conduct;
use judge::Judge;
use ravenclaws_policy::Plan;
use ravenclaws_policy::flow::{FlowLabels, Mode};
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::compat::FLOW_KEY;
use ravenclaws_protocol::{Call, Check, Decision, Raw, lock, sha256_hex, wire};
use ravenclaws_store::{DataSource, Mark, RunKey, Runs};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::catalog::CatalogEntry;
use crate::plan::{PlannedCall, Planner};
use crate::tools::ToolAction;

/// The most that a chained instance may tell of a run.
const MAX_REPORT_BYTES: usize = 64 * 1024;
/// A chained instance is told of this many of the newest marks with each call and reply.
const MAX_REPORTED_MARKS: usize = 512;

/// What one chained instance tells the other of a run.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Report {
    outside: Vec<DataSource>,
    private: Vec<DataSource>,
    private_origins: Vec<Mark>,
    has_changed_data: bool,
    marks: Vec<Mark>,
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
    /// Whether a server could send to an address. If none could, no reply is read.
    has_way_out: AtomicBool,
}

/// A call that has a part in the data flow.
pub struct LabelledCall<'a> {
    pub entry: &'a CatalogEntry,
    pub call: &'a Call,
    pub labels: FlowLabels,
    /// A few redacted words by which later questions name this call.
    pub summary: String,
    pub redactor: &'a Redactor,
}

impl DataFlow {
    pub fn new(runs: Arc<Runs>) -> Self {
        Self {
            runs,
            planner: Mutex::default(),
            has_way_out: AtomicBool::new(false),
        }
    }

    pub fn set_policy(&self, planner: &Arc<Planner>) {
        *lock(&self.planner) = Arc::downgrade(planner);
        self.has_way_out
            .store(planner.has_way_out(), Ordering::Relaxed);
    }

    /// An outer instance may have a way out that we do not know of.
    fn follows_addresses(&self, call: &Call) -> bool {
        let meta = call.meta.as_ref().map_or("", Raw::as_str);
        self.has_way_out.load(Ordering::Relaxed) || meta.contains(FLOW_KEY)
    }

    /// The labels of a planned call. Returns `None` if it has no part in the data flow.
    pub fn labels_of(
        &self,
        planner: &Planner,
        entry: &CatalogEntry,
        call: &Call,
        planned: &mut PlannedCall,
    ) -> Option<FlowLabels> {
        let labels = planner.labels(planner.subject(entry), planned, &call.arguments);
        let has_part = labels != FlowLabels::default()
            || has_network(planned)
            || (self.follows_addresses(call) && Conduct::can_matter(entry, planned));
        has_part.then_some(labels)
    }

    /// Adds an obstacle to the plan of a call that a stranger's orders could be behind, and has the
    /// call's connections watched.
    pub async fn check_call(
        self: &Arc<Self>,
        planner: &Planner,
        labelled: LabelledCall<'_>,
        planned: &mut PlannedCall,
    ) -> Arc<CallFlow> {
        let LabelledCall {
            entry,
            call,
            labels,
            summary,
            redactor,
        } = labelled;
        let rules = &planner.config.data_flow;
        let run = RunKey::of(call);
        let follows_addresses = self.follows_addresses(call);
        let mut conduct = Conduct::default();
        if follows_addresses || labels.open || labels.acts_outside {
            conduct = Conduct::of(planner, entry, call, planned, labels);
        }
        if let Err(error) = self.catch_up(&run, &conduct).await {
            let obstacle = unshared(&error, "it did not run");
            planned.plan.obstacles.push(obstacle);
        }

        let command_digest = command_digest(call, planned);
        let judge = Judge {
            planner,
            redactor,
            entry,
            labels,
            conduct: &conduct,
            planned_host: planned.plan.hosts.first(),
        };
        let (open_concern, mut concerns, is_users_own) = self.runs.with(&run, |run| {
            let digest = command_digest.as_ref();
            let mut open_concern = None;
            if labels.open || digest.is_some_and(|digest| run.was_blocked(digest)) {
                open_concern = judge.open_destination(run);
            }
            (
                open_concern,
                judge.outside_action(run),
                run.outside.is_empty(),
            )
        });
        // What a background command sends can be steered, through files, by what is read later.
        let is_sending_decided = labels.open && !is_background(planned);
        let is_sending_asked = open_concern.is_some();
        let asks_about_host = open_concern
            .as_ref()
            .is_some_and(|concern| concern.yes_covers.is_some());
        concerns.extend(open_concern);
        if rules.mode != Mode::Record {
            add_obstacles(
                &mut planned.plan,
                &std::mem::take(&mut concerns),
                rules.mode,
            );
        }

        let flow = Arc::new(CallFlow {
            data_flow: self.clone(),
            run,
            labels,
            conduct,
            summary,
            command_digest,
            is_trusted: rules.trusts(planner.subject(entry).names()),
            is_users_own,
            follows_addresses,
            is_sending_decided: AtomicBool::new(is_sending_decided),
            is_sending_asked,
            is_visited: AtomicBool::new(false),
            asks_about_host,
            counts_only_on_success: matches!(planned.tool_action, Some(ToolAction::File { .. })),
            concerns_to_record: concerns,
            is_first_change: AtomicBool::new(false),
            recorder: OnceLock::new(),
        });
        let action = planned.tool_action.as_mut();
        if let Some(network) = action.and_then(ToolAction::network_mut) {
            network.guard = Some(flow.clone());
        }
        flow
    }

    /// Learns what the other replicas know that bears on a call.
    async fn catch_up(&self, run: &RunKey, conduct: &Conduct) -> io::Result<()> {
        if !self.runs.are_shared() {
            return Ok(());
        }
        self.runs.synchronize(run).await?;
        let wanted = vouching::marks_of_interest(conduct);
        Box::pin(self.runs.fetch_marks(run, wanted)).await
    }

    /// Tells the other replicas what a call has taken in. Its reply must not leave before that.
    pub async fn publish(&self, call: &Call) -> Result<(), Decision> {
        if !self.runs.are_shared() {
            return Ok(());
        }
        let published = Box::pin(self.runs.publish(&RunKey::of(call))).await;
        published.map_err(|error| unshared(&error, "it ran, but its reply is withheld"))
    }

    /// What the call's run has taken in, as JSON for a chained instance.
    pub fn report(&self, call: &Call) -> String {
        let report = self.runs.with(&RunKey::of(call), |run| Report {
            outside: run.outside.clone(),
            private: run.private.clone(),
            private_origins: run.private_origins().to_vec(),
            has_changed_data: run.has_changed_data,
            marks: run.marks.newest(MAX_REPORTED_MARKS),
        });
        json!(report).to_string()
    }

    /// Adds a chained instance's report to the call's run. The report needs no proof: it comes from
    /// a server that is this same binary, or from the run's own client, which could as well start
    /// a new run. A model writes a call's arguments, and not its `_meta`.
    pub fn learn(&self, call: &Call, report: &Raw) {
        if report.as_str().len() > MAX_REPORT_BYTES {
            return;
        }
        let Ok(report) = report.decode::<Report>() else {
            return;
        };
        self.runs.with(&RunKey::of(call), |run| {
            for source in report.outside {
                source.add_to(&mut run.outside);
            }
            for source in report.private {
                source.add_to(&mut run.private);
            }
            for origin in report.private_origins {
                run.note_private_origin(origin);
            }
            for mark in report.marks {
                run.marks.add(mark);
            }
            run.has_changed_data |= report.has_changed_data;
        });
    }
}

fn has_network(planned: &mut PlannedCall) -> bool {
    let action = planned.tool_action.as_mut();
    action.and_then(ToolAction::network_mut).is_some()
}

fn is_background(planned: &PlannedCall) -> bool {
    matches!(planned.tool_action, Some(ToolAction::Shell { background, .. }) if background)
}

/// For a shell command with a network, the digest by which its retry is recognised.
fn command_digest(call: &Call, planned: &mut PlannedCall) -> Option<String> {
    let is_command = matches!(planned.tool_action, Some(ToolAction::Shell { .. }));
    if !is_command || !has_network(planned) {
        return None;
    }
    Some(sha256_hex(wire::canonical(call.arguments.as_str())))
}

fn add_obstacles(plan: &mut Plan, concerns: &[Concern], mode: Mode) {
    for concern in concerns {
        plan.obstacles.extend(concern.obstacle(mode));
    }
    // If one concern comes back whatever the answer, the question promises nothing.
    if concerns.iter().all(|concern| concern.yes_covers.is_some()) {
        plan.data_flow_yes_covers = concerns.first().and_then(|concern| concern.yes_covers);
    }
}
