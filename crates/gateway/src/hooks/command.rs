//! The user's own hook: a program that reads one JSON object, and may print another.

use std::time::Duration;

use ravenclaws_audit::TicketRef;
use ravenclaws_jail::{ProgramExit, ViolationSeverity};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, Limits, Reply, wire};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::jail::{Jail, Spec, Streams, Violations};

const STDERR_BYTES: usize = 2048;

pub struct Envelope<'a> {
    /// As JSON.
    pub event: String,
    pub tool: &'a str,
    pub call: &'a Call,
    /// `None` before the call has run.
    pub reply: Option<&'a Reply>,
}

impl Envelope<'_> {
    fn line(&self) -> String {
        let key = if matches!(self.reply, Some(Reply::Error(_))) {
            "error"
        } else {
            "result"
        };
        let about = ObjectWriter::new()
            .with("event", &self.event)
            .with("tool", &quoted(self.tool));
        let about = about
            .with("principal", &quoted(&self.call.caller.principal.name))
            .with("arguments", self.call.arguments.as_str());
        about
            .with_optional(key, self.reply.map(|reply| reply.body().as_str()))
            .finish()
            + "\n"
    }

    /// The reply that a hook has printed, if it has printed one.
    fn reply_in(&self, printed: &[u8], limits: &Limits) -> Result<Option<Reply>, String> {
        if printed.trim_ascii().is_empty() {
            return Ok(None);
        }
        let unreadable =
            |_| "it printed something other than one JSON object; send messages to stderr";
        let printed: Object =
            wire::parse_strict_object(printed, limits.message_depth).map_err(unreadable)?;
        if printed
            .json("arguments")
            .is_some_and(|it| wire::canonical(it) != wire::canonical(self.call.arguments.as_str()))
        {
            return Err("it changed `arguments`, which the policy has already decided on".into());
        }
        match (self.reply, printed.object("result"), printed.object("error")) {
            (None, None, None) if printed.json("arguments").is_some() || printed.keys().next().is_none() => Ok(None),
            (None, ..) => Err("on tool_start it answers by its exit status, and may print only its input".into()),
            (_, Some(result), None) if result.items("content").is_some() => {
                Ok(Some(Reply::Result { body: result.raw(), failed: result.is_true("isError") }))
            }
            (_, None, Some(error)) if error.json("code").and(error.json("message")).is_some() => {
                Ok(Some(Reply::Error(error.raw())))
            }
            _ => Err("it must print nothing, or an object that holds a `result` with `content`, or an `error`".into()),
        }
    }
}

/// Reads to the end, so that the program is never blocked, and keeps one byte more than `most`.
async fn read_start(mut stream: impl AsyncRead + Unpin, most: usize) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = (&mut stream)
        .take(most as u64 + 1)
        .read_to_end(&mut start)
        .await;
    let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    start
}

/// Returns the reply that is to take the place of the envelope's, or why the hook failed.
pub async fn run(
    ticket: TicketRef<'_, Spec>,
    envelope: &Envelope<'_>,
    timeout: Duration,
    limits: &Limits,
) -> Result<Option<Reply>, String> {
    let stops = Violations::default();
    let (
        mut jail,
        Streams {
            mut input,
            output,
            errors,
        },
    ) = Jail::start(ticket, &stops).map_err(|error| format!("its jail did not start: {error}"))?;
    // A hook need not read its input.
    let feed = async move { input.write_all(envelope.line().as_bytes()).await };
    let (ending, _, printed, said) = tokio::join!(
        jail.wait_unless(tokio::time::sleep(timeout)),
        feed,
        read_start(output, limits.message_bytes()),
        read_start(errors, STDERR_BYTES),
    );
    let stopped = stops.report(
        &ticket,
        &ticket.action().network.hosts.section,
        ViolationSeverity::Routine,
    );
    let why = match ending {
        Some(ProgramExit::Code(0)) if printed.len() > limits.message_bytes() => {
            limits.too_large("its output")
        }
        Some(ProgramExit::Code(0)) => return envelope.reply_in(&printed, limits),
        Some(ending) => ending.to_string(),
        None => format!("it did not end in {} s (timeout_secs)", timeout.as_secs()),
    };
    // A hook that fails on a reply may well quote it, and the reply must not pass.
    let said = envelope
        .reply
        .is_none()
        .then(|| String::from_utf8_lossy(&said).trim().to_owned());
    let parts = std::iter::once(why)
        .chain(said)
        .chain(stopped)
        .filter(|part| !part.is_empty());
    Err(parts.collect::<Vec<_>>().join(": "))
}
