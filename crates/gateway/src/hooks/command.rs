//! Runs a hook of the user's own: a program that reads one JSON object, and may print another.
//!
//! A hook can refuse a call or replace its reply. It cannot change the call's arguments, and a hook
//! that fails on a reply has no way to pass that reply on.

use std::time::Duration;

use ravenclaws_audit::TicketRef;
use ravenclaws_jail::{ProgramExit, ViolationSeverity};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, Limits, Reply, wire};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::jail::{Jail, JailStreams, ProgramSpec, Violations, explain_violation, read_capped};

/// How much of a hook's stderr is quoted when the hook fails.
const MAX_STDERR_BYTES: usize = 2048;

/// What a hook is told about a call.
pub struct HookInput<'a> {
    /// The name of the event, as a JSON string.
    pub event_json: String,
    pub tool: &'a str,
    pub call: &'a Call,
    /// `None` before the call has run.
    pub reply: Option<&'a Reply>,
}

/// What is wrong with the output of a hook that exited successfully.
#[derive(Debug, thiserror::Error)]
enum HookOutputError {
    #[error("it printed something other than one JSON object; send messages to stderr")]
    NotOneObject,
    #[error("it changed `arguments`, which the policy has already decided on")]
    ChangedArguments,
    #[error("on tool_start it answers by its exit status, and may print only its input")]
    OutputBeforeCall,
    #[error(
        "it must print nothing, or an object that holds a `result` with `content`, or an `error`"
    )]
    NotAReply,
}

impl HookInput<'_> {
    /// The line that the hook reads from its stdin.
    fn to_line(&self) -> String {
        let mut object = ObjectWriter::new()
            .with("event", &self.event_json)
            .with("tool", &quoted(self.tool))
            .with("principal", &quoted(&self.call.caller.principal.name))
            .with("arguments", self.call.arguments.as_str());
        if let Some(reply) = self.reply {
            let key = match reply {
                Reply::Error(_) => "error",
                _ => "result",
            };
            object = object.with(key, reply.body().as_str());
        }
        object.finish() + "\n"
    }

    /// The reply that a hook has printed, if it has printed one.
    fn parse_output(
        &self,
        stdout: &[u8],
        limits: &Limits,
    ) -> Result<Option<Reply>, HookOutputError> {
        if stdout.trim_ascii().is_empty() {
            return Ok(None);
        }
        let Ok(output) = wire::parse_strict_object(stdout, limits.message_depth) else {
            return Err(HookOutputError::NotOneObject);
        };

        if let Some(arguments) = output.json("arguments")
            && wire::canonical(arguments) != wire::canonical(self.call.arguments.as_str())
        {
            return Err(HookOutputError::ChangedArguments);
        }

        if self.reply.is_none() {
            check_output_before_call(&output)?;
            return Ok(None);
        }
        parse_reply(&output).map(Some)
    }
}

/// Before the call has run, a hook may print its input or an empty object, but no reply.
fn check_output_before_call(output: &Object) -> Result<(), HookOutputError> {
    let has_reply = output.object("result").is_some() || output.object("error").is_some();
    let repeats_input = output.json("arguments").is_some();
    let is_empty = output.keys().next().is_none();
    if !has_reply && (repeats_input || is_empty) {
        return Ok(());
    }
    Err(HookOutputError::OutputBeforeCall)
}

/// Reads either a `result` or an `error`. Output that has both is refused.
fn parse_reply(output: &Object) -> Result<Reply, HookOutputError> {
    match (output.object("result"), output.object("error")) {
        (Some(result), None) if result.items("content").is_some() => Ok(Reply::Result {
            body: result.raw(),
            failed: result.is_true("isError"),
        }),
        (None, Some(error)) if error.json("code").is_some() && error.json("message").is_some() => {
            Ok(Reply::Error(error.raw()))
        }
        _ => Err(HookOutputError::NotAReply),
    }
}

/// Runs the hook that `ticket` permits.
///
/// Returns the reply that is to replace the one in `hook_input`, if the hook printed one. The error
/// is the text that says why the hook failed.
pub async fn run(
    ticket: TicketRef<'_, ProgramSpec>,
    hook_input: &HookInput<'_>,
    timeout: Duration,
    limits: &Limits,
) -> Result<Option<Reply>, String> {
    let violations = Violations::default();
    let (mut jail, streams) = Jail::start(ticket, &violations)
        .map_err(|error| format!("its jail did not start: {error}"))?;
    let JailStreams {
        mut input,
        output,
        errors,
    } = streams;

    // The future owns the hook's stdin, so that it is closed once the line is written. A failure to
    // write is ignored, because a hook need not read its input.
    let write_input = async move { input.write_all(hook_input.to_line().as_bytes()).await };
    let (exit, _write_result, stdout, stderr) = tokio::join!(
        jail.wait_unless(sleep(timeout)),
        write_input,
        read_capped(output, limits.message_bytes()),
        read_capped(errors, MAX_STDERR_BYTES),
    );

    let ProgramSpec {
        network, advice, ..
    } = ticket.action();
    let refused = violations.report(&ticket, ViolationSeverity::Routine);

    let failure = match exit {
        Some(ProgramExit::Code(0)) if stdout.len() > limits.message_bytes() => {
            limits.too_large("its output")
        }
        Some(ProgramExit::Code(0)) => {
            return hook_input
                .parse_output(&stdout, limits)
                .map_err(|error| error.to_string());
        }
        Some(exit) => exit.to_string(),
        None => format!("it did not end in {} s (timeout_secs)", timeout.as_secs()),
    };

    let mut parts = vec![failure];
    // A hook that fails on a reply may quote that reply on stderr, and the reply must not pass.
    if hook_input.reply.is_none() {
        parts.push(String::from_utf8_lossy(&stderr).trim().to_owned());
    }
    for violation in &refused {
        parts.push(explain_violation(violation, &network.hosts.section, advice));
    }
    parts.retain(|part| !part.is_empty());
    Err(parts.join(": "))
}
