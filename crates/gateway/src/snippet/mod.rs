//! Runs the JavaScript snippets of code mode.
//!
//! A snippet runs in a process of its own (`engine.rs`), which can only compute and exchange lines
//! of JSON with the proxy (`messages.rs`). Each tool that it calls comes back here, to pass the
//! pipeline like any other call. The snippet shares its JavaScript world with our prelude, so
//! nothing that the process sends is trusted, and no limit depends on the prelude.

mod engine;
mod messages;
mod transcript;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ravenclaws_audit::TicketRef;
use ravenclaws_jail::ProgramExit;
use ravenclaws_protocol::{Limits, NestedCallContext, Raw, Reply, wire};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

pub use self::engine::{SNIPPET_SUBCOMMAND, run_engine};
pub use self::messages::SnippetRequest;
use self::messages::{SnippetMessage, SnippetStop, encode_answer};
use self::transcript::SnippetTranscript;
use crate::jail::{Jail, JailStreams, ProgramSpec, Violations};
use crate::transport::{Line, Lines};

/// Added to each sleep, so that the deadline has passed on waking, and so that the loop does not
/// spin while the clock is paused just short of it.
const DEADLINE_SLACK: Duration = Duration::from_millis(10);

/// How a snippet ended, if it was not stopped.
enum SnippetOutcome {
    Returned(String),
    Threw(String),
}

/// Runs a snippet in the process that the ticket permits, and replies with what it printed and how
/// it ended.
///
/// `call_tool` makes one call for the snippet. It is given the tool's name, and the arguments or
/// the reason why they are not a valid JSON object.
pub async fn run<F>(
    ticket: TicketRef<'_, ProgramSpec>,
    request: &SnippetRequest,
    nested: &NestedCallContext,
    call_tool: impl Fn(String, Result<Raw, String>) -> F,
) -> Reply
where
    F: Future<Output = Reply>,
{
    let limits = &request.limits;
    let (mut jail, streams) = match Jail::start(ticket, &Violations::default()) {
        Ok(started) => started,
        Err(error) => return Reply::failure(format!("The snippet's jail did not start: {error}")),
    };
    let JailStreams {
        mut input,
        output,
        errors,
    } = streams;
    drop(errors);

    // The limit on a snippet's open calls bounds this queue.
    let (to_snippet, mut queued_lines) = mpsc::unbounded_channel();
    let _ = to_snippet.send(json!(request).to_string());

    let mut transcript = SnippetTranscript::new(limits.output_bytes());
    let serving = serve(
        &mut jail,
        output,
        &to_snippet,
        &mut transcript,
        limits,
        &call_tool,
    );
    let outcome = tokio::select! {
        outcome = serving => outcome,
        never = write_lines(&mut queued_lines, &mut input) => match never {},
        () = deadline(nested, limits) => Err(SnippetStop::TimedOut { seconds: limits.snippet_secs }),
    };

    match outcome {
        Ok(SnippetOutcome::Returned(value)) => Reply::text(transcript.finish(&value)),
        Ok(SnippetOutcome::Threw(error)) => {
            Reply::failure(transcript.finish(&format!("The snippet threw {error}")))
        }
        Err(reason) => Reply::failure(transcript.finish(&format!(
            "The snippet was stopped: {reason}. Calls that it had finished stay done."
        ))),
    }
}

/// Handles the snippet's messages, and runs its calls concurrently, until it ends.
async fn serve<F>(
    jail: &mut Jail,
    output: pipe::Receiver,
    to_snippet: &UnboundedSender<String>,
    transcript: &mut SnippetTranscript,
    limits: &Limits,
    call_tool: &impl Fn(String, Result<Raw, String>) -> F,
) -> Result<SnippetOutcome, SnippetStop>
where
    F: Future<Output = Reply>,
{
    let mut lines = Lines::new(output, limits.message_bytes());
    let mut open_calls = FuturesUnordered::new();
    loop {
        let line = tokio::select! {
            Some(answer) = open_calls.next() => {
                let _ = to_snippet.send(answer);
                continue;
            }
            line = lines.next(), if open_calls.len() as u64 <= limits.snippet_calls => line,
        };
        let message = match line {
            Some(Line::Whole(line)) => SnippetMessage::parse(&line, limits)?,
            Some(Line::TooLong) => {
                return Err(SnippetStop::BadMessage(limits.too_large("a value of it")));
            }
            None => return Err(explain_exit(jail.wait().await, limits)),
        };

        match message {
            SnippetMessage::Log(text) => transcript.push_line(&text),
            SnippetMessage::Returned(value) => return Ok(SnippetOutcome::Returned(value)),
            SnippetMessage::Threw(error) => return Ok(SnippetOutcome::Threw(error)),
            SnippetMessage::Stopped(reason) => return Err(SnippetStop::Reported(reason)),
            SnippetMessage::Call {
                id,
                tool,
                arguments,
            } => {
                // The prelude queues the calls that exceed the limit, so it never sends one.
                if open_calls.len() as u64 >= limits.snippet_calls {
                    return Err(SnippetStop::ProtocolViolation);
                }
                let parsed = wire::parse_strict_object(arguments.as_bytes(), limits.message_depth);
                let reply = call_tool(tool, parsed.map(|object| object.raw()));
                open_calls.push(async move { encode_answer(id, &reply.await) });
            }
        }

        // A snippet that prints without pause must not starve other tasks, or its own deadline.
        tokio::task::consume_budget().await;
    }
}

/// Writes the queued lines to the snippet. A failed write does not end this future: the snippet's
/// output then says why it has gone.
async fn write_lines(
    queued_lines: &mut UnboundedReceiver<String>,
    input: &mut pipe::Sender,
) -> Infallible {
    while let Some(mut line) = queued_lines.recv().await {
        line.push('\n');
        if input.write_all(line.as_bytes()).await.is_err() {
            break;
        }
    }
    std::future::pending().await
}

/// Returns once the snippet's time is up. The wait for a person's approval does not count.
async fn deadline(nested: &NestedCallContext, limits: &Limits) {
    let started_at = Instant::now();
    let limit = Duration::from_secs(limits.snippet_secs);
    loop {
        let time_allowed = limit + nested.time_paused();
        let Some(time_left) = time_allowed.checked_sub(started_at.elapsed()) else {
            return;
        };
        tokio::time::sleep(time_left + DEADLINE_SLACK).await;
    }
}

/// Why the snippet's process ended without a last message.
fn explain_exit(exit: ProgramExit, limits: &Limits) -> SnippetStop {
    match exit {
        ProgramExit::Signal(libc::SIGXCPU) => SnippetStop::OutOfCpuTime {
            seconds: limits.snippet_cpu_secs,
        },
        // Rust aborts when an allocation fails.
        ProgramExit::Signal(libc::SIGABRT) => SnippetStop::OutOfMemory {
            megabytes: limits.snippet_mb,
        },
        other => SnippetStop::Exited(other),
    }
}
