//! `shell`: runs a command in its jail, and reports what the jail kept from it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ravenclaws_audit::{Recorder, TicketRef};
use ravenclaws_jail as jail;
use ravenclaws_jail::{ProgramExit, ViolationSeverity};
use ravenclaws_policy::SECURITY_SECTION;
use ravenclaws_protocol::{Decision, Limits, Peer, Reply, lock};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::clip::Clip;
use crate::jail::{Jail, Outputs, Spec, Violations};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// What bash answers when a program may not be executed.
const NOT_EXECUTABLE: i32 = 126;

/// What a command has printed and been refused, since that was last taken.
pub struct Output {
    /// Standard output, then standard error.
    streams: Mutex<[Clip; 2]>,
    stops: Violations,
    pub recorder: Recorder,
    budget: usize,
}

#[derive(Clone, PartialEq)]
pub enum State {
    Running,
    Ended(ProgramExit),
    /// Why we ended it.
    Stopped(String),
}

/// A command that has started.
pub struct Started {
    jail: Jail,
    streams: Outputs,
    pub output: Arc<Output>,
}

pub fn start(ticket: TicketRef<'_, Spec>, limits: &Limits) -> Result<Started, Decision> {
    let (stops, budget) = (Violations::default(), limits.output_bytes());
    let (jail, streams) = Jail::start_without_input(ticket, &stops)
        .map_err(|error| jail::unavailable(&format!("its helper did not start: {error}")))?;
    let output = Output {
        streams: Mutex::new([Clip::new(budget), Clip::new(budget)]),
        stops,
        recorder: Recorder::clone(&ticket),
        budget,
    };
    Ok(Started {
        jail,
        streams,
        output: Arc::new(output),
    })
}

impl Started {
    /// Runs until the command ends, its time is up, or `stop` is ready.
    pub async fn finish(self, timeout: Duration, stop: impl Future<Output = ()>) -> State {
        let Self {
            mut jail,
            streams:
                Outputs {
                    output: stdout,
                    errors: stderr,
                },
            output,
        } = self;
        let mut is_late = false;
        let ending = jail
            .wait_unless(async { is_late = tokio::time::timeout(timeout, stop).await.is_err() });
        match tokio::join!(ending, output.drain(stdout, 0), output.drain(stderr, 1)).0 {
            Some(ending) => State::Ended(ending),
            None if is_late => State::Stopped(format!(
                "Timed out after {} s (timeout_secs); every process was ended.",
                timeout.as_secs()
            )),
            None => State::Stopped("Stopped; every process was ended.".into()),
        }
    }
}

pub async fn run(
    ticket: TicketRef<'_, Spec>,
    timeout: Duration,
    limits: &Limits,
    peer: Option<&Peer>,
) -> Result<Reply, Decision> {
    let started = start(ticket, limits)?;
    let (output, began) = (started.output.clone(), Instant::now());
    let progress = async {
        let Some(peer) = peer.filter(|peer| peer.wants_progress) else {
            return std::future::pending().await;
        };
        loop {
            tokio::time::sleep(PROGRESS_EVERY).await;
            peer.notify_progress(
                &json!({"progress": began.elapsed().as_secs_f64(), "message": output.last_line()})
                    .into(),
            );
        }
    };
    let state = started.finish(timeout, progress).await;
    output.take(&state, None)
}

impl Output {
    async fn drain(&self, mut stream: impl AsyncRead + Unpin, index: usize) {
        let mut bytes = Vec::with_capacity(16 * 1024);
        while stream.read_buf(&mut bytes).await.is_ok_and(|read| read > 0) {
            lock(&self.streams)[index].push(&bytes);
            bytes.clear();
        }
    }

    fn last_line(&self) -> String {
        lock(&self.streams)
            .iter()
            .max_by_key(|clip| clip.pushed_at())
            .map(Clip::last_line)
            .unwrap_or_default()
    }

    /// The result so far. `job` is the id of a background command.
    pub fn take(&self, state: &State, job: Option<u64>) -> Result<Reply, Decision> {
        let exit_code = match state {
            State::Ended(ProgramExit::Failed(why)) => return Err(jail::unavailable(why)),
            State::Ended(ProgramExit::Code(code)) => Some(*code),
            State::Ended(ProgramExit::Signal(signal)) => Some(128 + signal),
            State::Running | State::Stopped(_) => None,
        };
        let [stdout, stderr] = std::mem::replace(
            &mut *lock(&self.streams),
            [Clip::new(self.budget), Clip::new(self.budget)],
        );
        // The two streams share the limit, and a short one leaves its share to the other.
        let share = |other: &Clip| self.budget - (other.total() as usize).min(self.budget / 2);
        let (for_stdout, for_stderr) = (share(&stderr), share(&stdout));
        let (stdout, stderr) = (stdout.text(for_stdout), stderr.text(for_stderr));
        let failed = exit_code.map_or(job.is_none(), |code| code != 0);
        let least = match [&stdout, &stderr]
            .iter()
            .any(|text| text.contains("ermission denied"))
        {
            true => ViolationSeverity::Incidental,
            false if failed => ViolationSeverity::Routine,
            false => ViolationSeverity::Notable,
        };
        let mut notes = self.stops.report(&self.recorder, SECURITY_SECTION, least);
        notes.extend(match (state, job, exit_code) {
            (State::Stopped(why), ..) => Some(why.clone()),
            (State::Running, Some(id), _) => {
                Some(format!("Job {id} is running. Use the `job` tool with this id to read on or to stop it."))
            }
            (.., Some(code)) if code == 128 + libc::SIGXFSZ => Some("A file grew past [limits] file_mb.".into()),
            (.., Some(code)) if code == 128 + libc::SIGXCPU => Some("A process ran past [limits] cpu_secs.".into()),
            (.., Some(NOT_EXECUTABLE)) => Some(
                "A program can run only if it is executable, and the command names it or a build tool starts it."
                    .into(),
            ),
            _ if stderr.contains("gpg failed to sign") => {
                Some("To sign, add the path of gpg's S.gpg-agent to [security] allowed_sockets.".into())
            }
            _ => None,
        });
        let text = as_text(&stdout, &stderr, exit_code, &notes);
        let mut structured = json!({"stdout": stdout, "stderr": stderr, "exit_code": exit_code});
        if !notes.is_empty() {
            structured["notes"] = json!(notes);
        }
        if let Some(id) = job {
            (structured["job"], structured["running"]) =
                (Value::from(id), Value::from(*state == State::Running));
        }
        Ok(Reply::result(
            json!({"content": [{"type": "text", "text": text}], "structuredContent": structured, "isError": failed}),
        ))
    }
}

fn as_text(stdout: &str, stderr: &str, exit_code: Option<i32>, notes: &[String]) -> String {
    let mut parts: Vec<String> = (!stdout.is_empty())
        .then(|| stdout.into())
        .into_iter()
        .collect();
    parts.extend((!stderr.is_empty()).then(|| format!("[stderr]\n{stderr}")));
    parts.extend(
        exit_code
            .filter(|code| *code != 0 || parts.is_empty())
            .map(|code| format!("[exit code {code}]")),
    );
    parts.extend(notes.iter().map(|note| format!("[ravenclaws] {note}")));
    parts
        .into_iter()
        .reduce(|text, part| {
            if text.ends_with('\n') {
                text + &part
            } else {
                text + "\n" + &part
            }
        })
        .unwrap_or_default()
}
