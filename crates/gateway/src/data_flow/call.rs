//! One call's part in the data flow, from its start to its reply: what it adds to its run, and the
//! check of each connection that it makes.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use ravenclaws_audit::Recorder;
use ravenclaws_policy::flow::{FlowLabels, Mode, ToolEffect};
use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::{Decision, Reply, lock};
use ravenclaws_store::{DataSource, Mark, Run, RunKey};

use super::DataFlow;
use super::concern::{Concern, Exposure};
use super::conduct::{Conduct, Vouching};
use super::vouching::{host_mark, marks_of_arguments, marks_of_reply, origin_of};
use crate::egress::ConnectionGuard;
use crate::plan::Planner;

/// One call's part in the data flow.
pub struct CallFlow {
    pub(super) data_flow: Arc<DataFlow>,
    pub(super) run: RunKey,
    pub(super) labels: FlowLabels,
    pub(super) conduct: Conduct,
    pub(super) summary: String,
    /// For a shell command with a network, the digest by which its retry is recognised.
    pub(super) command_digest: Option<String>,
    /// Whether the user trusts its tool to send anywhere.
    pub(super) is_trusted: bool,
    /// Whether the run had taken in no outside content when the call came.
    pub(super) is_users_own: bool,
    /// Whether any tool could send to an address, so that addresses are worth remembering.
    pub(super) follows_addresses: bool,
    /// Whether the call was found harmless to send, which holds only while the call lasts.
    pub(super) is_sending_decided: AtomicBool,
    /// Whether the question about the call covered its sending.
    pub(super) is_sending_asked: bool,
    /// Whether another call has reached the command's sockets. What the command took in may then
    /// have come to the agent, and orders may have come back.
    pub(super) is_visited: AtomicBool,
    /// Whether the question about the call offers to cover its host for the run.
    pub(super) asks_about_host: bool,
    /// A file that cannot be read gives nothing away. Other calls can speak before they end, and
    /// when they fail.
    pub(super) counts_only_on_success: bool,
    pub(super) concerns_to_record: Vec<Concern>,
    /// Whether this call is the first that could have changed local data under orders.
    pub(super) is_first_change: AtomicBool,
    /// Set once the call is in the log.
    pub(super) recorder: OnceLock<Recorder>,
}

impl CallFlow {
    /// Whether a later round of the call would ask, if it were taken for a new call.
    pub fn would_ask_again(&self) -> bool {
        self.labels.open || self.conduct.effect == Some(ToolEffect::Destroys)
    }

    /// The call is in the log, and is about to run. `has_lasting_yes` says that a person approved
    /// it for more than this once.
    pub fn begin(&self, recorder: &Recorder, has_lasting_yes: bool) {
        let recorder = self.recorder.get_or_init(|| recorder.clone());
        for concern in &self.concerns_to_record {
            recorder.note(&concern.record());
        }
        if !self.counts_only_on_success {
            self.add_to_run(self.labels);
        }

        if self.asks_about_host
            && has_lasting_yes
            && let Some(visit) = &self.conduct.visit
        {
            self.add_marks(vec![host_mark(&visit.host)]);
        }
        if self.follows_addresses {
            self.add_marks(marks_of_arguments(&self.conduct, self.is_users_own));
        }
        if self.conduct.changes_local_data && !self.is_users_own {
            let had_changed =
                self.with_run(|run| std::mem::replace(&mut run.has_changed_data, true));
            self.is_first_change.store(!had_changed, Ordering::Relaxed);
        }
    }

    /// The call has ended with this reply.
    pub fn end(&self, reply: &Reply) {
        if self.counts_only_on_success && reply.succeeded() {
            self.add_to_run(self.labels);
        }
        if self.follows_addresses && self.reply_vouches() {
            self.add_marks(marks_of_reply(&self.conduct, reply));
        }
    }

    fn reply_vouches(&self) -> bool {
        match self.conduct.vouching {
            Vouching::Never => false,
            Vouching::Always => true,
            // A tool without annotations counts as a change, though it may only look something up.
            Vouching::UntilChanged => {
                self.is_first_change.load(Ordering::Relaxed)
                    || !self.with_run(|run| run.has_changed_data)
            }
        }
    }

    fn with_run<T>(&self, work: impl FnOnce(&mut Run) -> T) -> T {
        self.data_flow.runs.with(&self.run, work)
    }

    fn add_marks(&self, marks: Vec<Mark>) {
        if marks.is_empty() {
            return;
        }
        self.with_run(|run| {
            for mark in marks {
                run.marks.add(mark);
            }
        });
    }

    fn add_to_run(&self, labels: FlowLabels) {
        let Some(recorder) = self.recorder.get() else {
            return;
        };
        // The summary of a file tool's call has only a path.
        let is_file_tool = self.counts_only_on_success;
        let source = || DataSource {
            call: recorder.seq(),
            what: self.summary.clone(),
            is_elsewhere: false,
            is_free_of_addresses: is_file_tool && !self.summary.contains('@'),
        };
        self.with_run(|run| {
            if labels.outside {
                source().add_to(&mut run.outside);
            }
            if labels.private {
                source().add_to(&mut run.private);
                run.note_private_origin(origin_of(&self.conduct));
            }
        });
    }

    fn exposure(&self) -> Exposure {
        let mut own_seq = self.recorder.get().map(Recorder::seq);
        if self.is_visited.load(Ordering::Relaxed) {
            own_seq = None;
        }
        self.with_run(|run| Exposure::of(run, self.labels, own_seq))
    }

    fn connection_concern(&self, to: &Destination, exposure: Exposure, mode: Mode) -> Concern {
        let mut fix = String::new();
        if self.command_digest.is_some() && mode == Mode::Ask {
            fix += "make the same call again, and the user is asked; or ";
        }
        fix += &trusted_host_fix(to);
        Concern {
            danger: format!("{to} is an open destination"),
            fix,
            exposure,
            yes_covers: None,
        }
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
        let mut is_account = false;
        let mut is_users_service = false;
        let mode = match lock(&self.data_flow.planner).upgrade() {
            Some(planner) if !planner.is_open_host(to) => return Ok(()),
            Some(planner) => {
                is_account = planner.is_account_host(to);
                is_users_service =
                    self.command_digest.is_some() && is_users_service_at(&planner, to);
                planner.config.data_flow.mode
            }
            None => Mode::Deny,
        };

        let recorder = self.recorder.get();
        let exposure = self.exposure();
        let is_covered = self.is_sending_asked || self.is_sending_decided.load(Ordering::Relaxed);
        if !is_account && !is_covered && exposure.has_both() {
            let concern = self.connection_concern(to, exposure, mode);
            match recorder {
                Some(recorder) if mode == Mode::Record => recorder.note(&concern.record()),
                _ => {
                    if let Some(digest) = &self.command_digest {
                        self.with_run(|run| run.note_blocked(digest.clone()));
                    }
                    return Err(concern.denial());
                }
            }
        }
        // Whatever comes back from any other open destination is outside content.
        self.add_to_run(FlowLabels {
            outside: !is_users_service,
            ..FlowLabels::default()
        });
        Ok(())
    }

    fn writing(&self, to: &Destination) -> Option<Decision> {
        let planner = lock(&self.data_flow.planner).upgrade()?;
        let is_checked_here = planner.is_open_host(to) && planner.is_account_host(to);
        if !is_checked_here || self.is_trusted {
            return None;
        }

        let recorder = self.recorder.get()?;
        let exposure = self.exposure();
        if !exposure.has_both() {
            return None;
        }
        let concern = Concern {
            danger: format!("it would write to {to}, where a stranger may read"),
            fix: trusted_host_fix(to),
            exposure,
            yes_covers: None,
        };
        let mode = planner.config.data_flow.mode;
        if mode == Mode::Record {
            recorder.note(&concern.record());
        }
        concern.obstacle(mode)
    }

    fn outlast_call(&self) {
        self.is_sending_decided.store(false, Ordering::Relaxed);
    }

    fn note_visit(&self) {
        self.is_visited.store(true, Ordering::Relaxed);
        self.outlast_call();
    }
}

/// Whether an allowed connection to `to` is to a service of this machine that is no MCP server.
fn is_users_service_at(planner: &Planner, to: &Destination) -> bool {
    let remotes = planner
        .config
        .servers
        .iter()
        .filter_map(|it| it.remote.as_ref());
    let mut servers = remotes.filter_map(|remote| Destination::from_url(&remote.url));
    to.host.is_loopback() && !servers.any(|it| it.host.is_loopback() && it.port == to.port)
}

fn trusted_host_fix(to: &Destination) -> String {
    format!(
        "if no stranger can read it, add \"{}\" to [data_flow] trusted_hosts",
        to.allowlist_entry()
    )
}
