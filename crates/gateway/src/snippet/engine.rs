//! The snippet's own process: QuickJS, with nothing to reach but its two streams.

use std::io::{self, BufRead, Write};
use std::process::ExitCode;

use nix::sys::resource::{Resource, setrlimit};
use rquickjs::{CatchResultExt, Context, Function, Object, Runtime};
use serde_json::json;

use super::Order;

/// The first argument that makes this binary a snippet's process.
pub const SNIPPET_WORD: &str = "__snippet";
/// Beside the snippet's own memory: this program's, and copies of a line in passing.
const SPARE_MB: u64 = 32;
const STACK_BYTES: usize = 1 << 20;

fn send(line: String) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub fn run_engine() -> ExitCode {
    if let Err(why) = play() {
        send(json!({"kind": "stopped", "text": why}).to_string());
    }
    ExitCode::SUCCESS
}

fn play() -> Result<(), String> {
    let mut lines = io::stdin().lock().lines().map_while(Result::ok);
    let first = lines.next().unwrap_or_default();
    let Order { limits, .. } = serde_json::from_str(&first).map_err(|error| error.to_string())?;
    let (seconds, bytes) = (
        limits.snippet_cpu_secs,
        (2 * limits.snippet_mb + SPARE_MB) << 20,
    );
    let confined = setrlimit(Resource::RLIMIT_CPU, seconds, seconds + 1).and(setrlimit(
        Resource::RLIMIT_DATA,
        bytes,
        bytes,
    ));
    let confined = confined
        .and(setrlimit(Resource::RLIMIT_CORE, 0, 0))
        .map_err(io::Error::from);
    confined
        .and_then(|()| ravenclaws_jail::restrict_to_computation())
        .map_err(|error| format!("it could not be confined: {error}"))?;

    let runtime = Runtime::new().map_err(|error| error.to_string())?;
    runtime.set_memory_limit((limits.snippet_mb << 20) as usize);
    runtime.set_max_stack_size(STACK_BYTES);
    runtime.set_host_promise_rejection_tracker(Some(Box::new(
        |context, promise, reason, is_handled| {
            let track = context.globals().get::<_, Function>("trackRejection");
            let _ = track.and_then(|track| track.call::<_, ()>((promise, reason, is_handled)));
        },
    )));
    let out_of_memory = format!(
        "it needed more than {} MB ([limits] snippet_mb)",
        limits.snippet_mb
    );
    Context::full(&runtime)
        .map_err(|error| error.to_string())?
        .with(|context| {
            let mut steps = || -> rquickjs::Result<()> {
                let begin: Function = context.eval(include_str!("prelude.js"))?;
                let handle: Object = begin.call((
                    Function::new(context.clone(), send)?,
                    first.as_str(),
                    out_of_memory.as_str(),
                ))?;
                let (settle, rest): (Function, Function) =
                    (handle.get("settle")?, handle.get("rest")?);
                loop {
                    context
                        .drain_jobs()
                        .map_err(|_| rquickjs::Error::Allocation)?;
                    let Some(answer) = rest.call::<_, bool>(())?.then(|| lines.next()).flatten()
                    else {
                        return Ok(());
                    };
                    settle.call::<_, ()>((answer,))?;
                }
            };
            // Our own code throws only when there is no memory left for it.
            steps().catch(&context).map_err(|_| out_of_memory.clone())
        })
}
