//! `shell`: runs a command in its jail, and reports what the jail kept from it.

use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::clip::Clip;
use crate::audit::Ticket;
use crate::jail::{self, Ending, Jail, Spec, Stop, Streams};
use crate::model::{Limits, Reply};
use crate::policy::SECURITY;

const MOST_NOTES: usize = 8;

async fn drain(mut stream: impl AsyncRead + Unpin, clip: &mut Clip) {
    let mut bytes = Vec::with_capacity(16 * 1024);
    while stream.read_buf(&mut bytes).await.is_ok_and(|read| read > 0) {
        clip.push(&bytes);
        bytes.clear();
    }
}

pub async fn run(ticket: &Ticket, spec: &Spec, timeout: Duration, limits: &Limits) -> Reply {
    let (mut jail, Streams { input, output, errors }) = match Jail::start(ticket, spec) {
        Ok(started) => started,
        Err(error) => return Reply::denial(&jail::unavailable(&format!("its helper did not start: {error}"))),
    };
    drop(input);
    let budget = limits.output_bytes();
    let (mut stdout, mut stderr, mut stops) = (Clip::new(budget), Clip::new(budget), Vec::new());
    let ending = async {
        let ending = tokio::time::timeout(timeout, jail.wait(|stop| stops.push(stop))).await.ok();
        if ending.is_none() {
            jail.kill();
            jail.wait(drop).await;
        }
        ending
    };
    let (ending, (), ()) = tokio::join!(ending, drain(output, &mut stdout), drain(errors, &mut stderr));
    let exit_code = match ending {
        Some(Ending::Failed(why)) => return Reply::denial(&jail::unavailable(&why)),
        Some(Ending::Code(code)) => Some(code),
        Some(Ending::Signal(signal)) => Some(128 + signal),
        None => None,
    };
    if !stops.is_empty() {
        ticket.note("jail", &json!({"stopped": stops}));
    }
    // The two streams share the limit, and a short one leaves its share to the other.
    let share = |other: &Clip| budget - (other.total() as usize).min(budget / 2);
    let (for_stdout, for_stderr) = (share(&stderr), share(&stdout));
    let (stdout, stderr) = (stdout.text(for_stdout), stderr.text(for_stderr));
    let mut notes = notes(&stops, exit_code, &stderr);
    if exit_code.is_none() {
        notes.insert(0, format!("Timed out after {} s (timeout_secs); every process was ended.", timeout.as_secs()));
    }
    reply(&stdout, &stderr, exit_code, &notes)
}

/// Programs try many files that they can do without, so refusals are told only when the command seems to have minded.
fn notes(stops: &[Stop], exit_code: Option<i32>, stderr: &str) -> Vec<String> {
    let minded = exit_code != Some(0) || stderr.contains("Permission denied");
    // The last refusal is the likeliest cause.
    let told = stops.iter().rev().filter(|stop| minded || matches!(stop, Stop::Hidden { .. }));
    let mut notes: Vec<String> = told.take(MOST_NOTES).map(|stop| stop.explain(SECURITY)).collect();
    match exit_code.map(|code| code - 128) {
        Some(libc::SIGXFSZ) => notes.push("A file grew past [limits] file_mb.".into()),
        Some(-2) if notes.is_empty() => {
            notes.push("A program may be run only if the command names it, or a build tool starts it.".into())
        }
        _ => {}
    }
    notes
}

fn reply(stdout: &str, stderr: &str, exit_code: Option<i32>, notes: &[String]) -> Reply {
    let mut parts: Vec<String> = (!stdout.is_empty()).then(|| stdout.into()).into_iter().collect();
    parts.extend((!stderr.is_empty()).then(|| format!("[stderr]\n{stderr}")));
    parts.extend(exit_code.filter(|code| *code != 0 || parts.is_empty()).map(|code| format!("[exit code {code}]")));
    parts.extend(notes.iter().map(|note| format!("[ravenclaws] {note}")));
    let text =
        parts.into_iter().reduce(|text, part| if text.ends_with('\n') { text + &part } else { text + "\n" + &part });
    let mut structured = json!({"stdout": stdout, "stderr": stderr, "exit_code": exit_code});
    if !notes.is_empty() {
        structured["notes"] = json!(notes);
    }
    Reply::result(
        json!({"content": [{"type": "text", "text": text}], "structuredContent": structured, "isError": exit_code != Some(0)}),
    )
}
