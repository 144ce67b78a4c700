//! The snippet's own process: QuickJS, with nothing to reach but its standard input and output.
//!
//! The process limits its processor time, its memory and its system calls before it evaluates any
//! JavaScript. If it cannot, the snippet does not run.

use std::io::{self, BufRead, Write};
use std::process::ExitCode;

use nix::sys::resource::{Resource, setrlimit};
use ravenclaws_jail::restrict_to_computation;
use ravenclaws_protocol::Limits;
use rquickjs::{CatchResultExt, Context, Ctx, Function, Object, Runtime, Value};
use serde_json::json;

use super::messages::{SnippetRequest, SnippetStop};

/// The first argument that makes this binary a snippet's process.
pub const SNIPPET_SUBCOMMAND: &str = "__snippet";

const PRELUDE: &str = include_str!("prelude.js");
/// Memory besides the snippet's own: for this program, and for copies of a line in transit.
const OVERHEAD_MB: u64 = 32;
const MAX_STACK_BYTES: usize = 1 << 20;

/// The `main` of a snippet's process. Failures are reported in a message, not by the exit code.
pub fn run_engine() -> ExitCode {
    if let Err(reason) = run_snippet() {
        send_line(json!({"kind": "stopped", "text": reason.to_string()}).to_string());
    }
    ExitCode::SUCCESS
}

fn send_line(line: String) {
    let _ = writeln!(io::stdout(), "{line}");
}

fn run_snippet() -> Result<(), SnippetStop> {
    let mut input = io::stdin().lock().lines().map_while(Result::ok);
    let request_line = input.next().unwrap_or_default();
    let SnippetRequest { limits, .. } = serde_json::from_str(&request_line)
        .map_err(|error| SnippetStop::BadMessage(error.to_string()))?;

    confine(&limits).map_err(SnippetStop::Unconfined)?;

    let runtime = Runtime::new().map_err(SnippetStop::EngineFailed)?;
    runtime.set_memory_limit((limits.snippet_mb << 20) as usize);
    runtime.set_max_stack_size(MAX_STACK_BYTES);
    runtime.set_host_promise_rejection_tracker(Some(Box::new(track_rejection)));

    let out_of_memory = SnippetStop::OutOfMemory {
        megabytes: limits.snippet_mb,
    };
    let out_of_memory_text = out_of_memory.to_string();
    let context = Context::full(&runtime).map_err(SnippetStop::EngineFailed)?;
    context.with(|context| {
        let outcome = run_event_loop(&context, &request_line, &out_of_memory_text, &mut input);
        // The prelude catches the snippet's exceptions, and throws only when there is no memory
        // left for its own work.
        outcome.catch(&context).map_err(|_| out_of_memory)
    })
}

fn confine(limits: &Limits) -> io::Result<()> {
    let cpu_secs = limits.snippet_cpu_secs;
    let data_bytes = (2 * limits.snippet_mb + OVERHEAD_MB) << 20;

    // The soft limit on time comes first, so that the process dies of SIGXCPU, which says why.
    let cpu_limit = setrlimit(Resource::RLIMIT_CPU, cpu_secs, cpu_secs + 1);
    let data_limit = setrlimit(Resource::RLIMIT_DATA, data_bytes, data_bytes);
    let core_limit = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    cpu_limit?;
    data_limit?;
    core_limit?;

    restrict_to_computation()
}

/// Tells the prelude of a rejected promise, so that it can report one that nothing awaited.
fn track_rejection<'js>(
    context: Ctx<'js>,
    promise: Value<'js>,
    reason: Value<'js>,
    is_handled: bool,
) {
    if let Ok(track) = context.globals().get::<_, Function>("trackRejection") {
        let _ = track.call::<_, ()>((promise, reason, is_handled));
    }
}

/// Starts the snippet, and hands it the answers to its calls until it needs no more.
fn run_event_loop(
    context: &Ctx<'_>,
    request_line: &str,
    out_of_memory_text: &str,
    answers: &mut impl Iterator<Item = String>,
) -> rquickjs::Result<()> {
    let start: Function = context.eval(PRELUDE)?;
    let send = Function::new(context.clone(), send_line)?;
    let snippet: Object = start.call((send, request_line, out_of_memory_text))?;
    let settle_call: Function = snippet.get("settle")?;
    // When this returns false, it has sent the snippet's last message.
    let awaits_answer: Function = snippet.get("rest")?;

    loop {
        context
            .drain_jobs()
            .map_err(|_| rquickjs::Error::Allocation)?;
        if !awaits_answer.call::<_, bool>(())? {
            return Ok(());
        }
        let Some(answer) = answers.next() else {
            return Ok(());
        };
        settle_call.call::<_, ()>((answer,))?;
    }
}
