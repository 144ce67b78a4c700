//! Background commands, and the `job` tool that reads or stops them. They end with this run at the latest.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_audit::TicketRef;
use ravenclaws_protocol::{Check, Decision, Limits, Principal, Reply, lock};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{Notify, watch};

use super::shell::{self, Output, State};
use crate::jail::Spec;

/// A command that fails at once should say so in the reply that starts it.
const FIRST_WAIT: Duration = Duration::from_millis(300);
/// Ended jobs whose output can still be read.
const MAX_ENDED: usize = 32;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobArguments {
    id: u64,
    stop: Option<bool>,
    wait_secs: Option<u64>,
}

#[derive(Clone)]
struct Job {
    principal: Arc<Principal>,
    output: Arc<Output>,
    state: watch::Receiver<State>,
    stop: Arc<Notify>,
}

impl Job {
    fn is_running(&self) -> bool {
        *self.state.borrow() == State::Running
    }

    async fn ended(&self) {
        let _ = self
            .state
            .clone()
            .wait_for(|state| *state != State::Running)
            .await;
    }

    async fn read(&self, id: u64, wait: Duration) -> Result<Reply, Decision> {
        let _ = tokio::time::timeout(wait, self.ended()).await;
        self.output.take(&self.state.borrow(), Some(id))
    }
}

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<u64, Job>>);

impl Jobs {
    pub(super) async fn start(
        &self,
        ticket: TicketRef<'_, Spec>,
        principal: &Arc<Principal>,
        timeout: Duration,
        limits: &Limits,
    ) -> Result<Reply, Decision> {
        let (id, job) = {
            let mut jobs = lock(&self.0);
            let running = jobs.values().filter(|job| job.is_running()).count();
            if running as u64 >= limits.jobs {
                return Err(Decision::deny(
                    Check::Limits,
                    format!("{running} jobs are running"),
                    "stop one with the `job` tool, or raise [limits] jobs",
                ));
            }
            let id = jobs.last_key_value().map_or(1, |(last, _)| last + 1);
            if jobs.len() - running >= MAX_ENDED {
                jobs.extract_if(.., |_, job| !job.is_running()).next();
            }
            let started = shell::start(ticket, limits)?;
            let (sender, state) = watch::channel(State::Running);
            let job = Job {
                principal: principal.clone(),
                output: started.output.clone(),
                state,
                stop: Arc::default(),
            };
            let Job { output, stop, .. } = job.clone();
            tokio::spawn(async move {
                let state = started.finish(timeout, stop.notified()).await;
                let reason = if let State::Ended(ending) = &state {
                    ending.to_string()
                } else {
                    "it was stopped".into()
                };
                output
                    .recorder
                    .note("exit", &json!({"job": id, "reason": reason}));
                sender.send_replace(state);
            });
            jobs.insert(id, job.clone());
            (id, job)
        };
        job.read(id, FIRST_WAIT).await
    }

    pub(super) async fn visit(
        &self,
        JobArguments {
            id,
            stop,
            wait_secs,
        }: JobArguments,
        principal: &Arc<Principal>,
        limits: &Limits,
    ) -> Result<Reply, Decision> {
        let is_theirs = |job: &Job| job.principal.key() == principal.key();
        let Some(job) = lock(&self.0).get(&id).cloned().filter(is_theirs) else {
            let running: Vec<u64> = lock(&self.0)
                .iter()
                .filter(|(_, job)| job.is_running() && is_theirs(job))
                .map(|(id, _)| *id)
                .collect();
            return Ok(Reply::failure(format!(
                "There is no job {id}. Running jobs: {running:?}."
            )));
        };
        if stop == Some(true) {
            job.stop.notify_one();
            job.ended().await;
        }
        job.read(
            id,
            Duration::from_secs(wait_secs.unwrap_or(0)).min(limits.timeout()),
        )
        .await
    }

    /// Stops the running jobs. Their output can still be read.
    pub fn interrupt(&self) {
        lock(&self.0).values().for_each(|job| job.stop.notify_one());
    }

    pub fn interrupt_those_of(&self, principal: &Principal) {
        lock(&self.0)
            .values()
            .filter(|job| job.principal.key() == principal.key())
            .for_each(|job| job.stop.notify_one());
    }

    pub async fn stop_all(&self) {
        self.interrupt();
        let jobs = std::mem::take(&mut *lock(&self.0));
        for job in jobs.values() {
            job.ended().await;
        }
    }
}
