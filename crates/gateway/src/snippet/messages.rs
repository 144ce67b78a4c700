//! The lines of JSON that the proxy and a snippet's process exchange. `prelude.js` is the other
//! side.
//!
//! The proxy sends a [`SnippetRequest`], and then one answer for each call. The process sends
//! [`SnippetMessage`]s.

use std::io;

use ravenclaws_jail::ProgramExit;
use ravenclaws_protocol::wire::{self, Object};
use ravenclaws_protocol::{Limits, Reply};
use serde::{Deserialize, Serialize};

/// What a snippet's process is to run. This is its first line of input.
#[derive(Serialize, Deserialize)]
pub struct SnippetRequest {
    pub code: String,
    /// The names that the snippet's `tools` object lists. They grant nothing.
    pub tools: Vec<String>,
    pub limits: Limits,
}

/// One line from a snippet's process.
pub(super) enum SnippetMessage {
    /// A line that the snippet printed with `console`.
    Log(String),
    Call {
        /// The number by which the answer refers to this call.
        id: u64,
        tool: String,
        /// JSON text that has not been checked yet.
        arguments: String,
    },
    Returned(String),
    Threw(String),
    /// The process gave up on the snippet, for this reason.
    Stopped(String),
}

impl SnippetMessage {
    pub(super) fn parse(line: &[u8], limits: &Limits) -> Result<Self, SnippetStop> {
        let message = wire::parse_strict_object(line, limits.message_depth)
            .map_err(SnippetStop::BadMessage)?;
        let text = message.string("text").unwrap_or_default().into_owned();

        match message.string("kind").as_deref() {
            Some("log") => Ok(Self::Log(text)),
            Some("done") => Ok(Self::Returned(text)),
            Some("threw") => Ok(Self::Threw(text)),
            Some("stopped") => Ok(Self::Stopped(text)),
            Some("call") => {
                let Some(id) = message.get("id").and_then(|id| id.decode().ok()) else {
                    return Err(SnippetStop::ProtocolViolation);
                };
                Ok(Self::Call {
                    id,
                    tool: message.string("tool").unwrap_or_default().into_owned(),
                    arguments: text,
                })
            }
            _ => Err(SnippetStop::ProtocolViolation),
        }
    }
}

/// Why a snippet neither returned nor threw. Each text follows "The snippet was stopped: ".
#[derive(thiserror::Error, Debug)]
pub(super) enum SnippetStop {
    #[error("it ran for {seconds} s ([limits] snippet_secs)")]
    TimedOut { seconds: u64 },
    #[error("it computed for {seconds} s ([limits] snippet_cpu_secs)")]
    OutOfCpuTime { seconds: u64 },
    #[error("it needed more than {megabytes} MB ([limits] snippet_mb)")]
    OutOfMemory { megabytes: u64 },
    /// The process ended in some other way, without a last message.
    #[error("{0}")]
    Exited(ProgramExit),
    /// A line was too long, or was not the JSON that it should be.
    #[error("{0}")]
    BadMessage(String),
    #[error("it broke our protocol")]
    ProtocolViolation,
    #[error("it could not be confined: {0}")]
    Unconfined(io::Error),
    #[error("{0}")]
    EngineFailed(rquickjs::Error),
    /// The reason that the process gave, as the proxy receives it.
    #[error("{0}")]
    Reported(String),
}

/// The line that gives a snippet the reply to its call `id`.
pub(super) fn encode_answer(id: u64, reply: &Reply) -> String {
    let key = if matches!(reply, Reply::Error(_)) {
        "error"
    } else {
        "result"
    };
    let body = Object::or_empty(Some(reply.body())).raw();
    format!(r#"{{"id":{id},"{key}":{}}}"#, body.as_str())
}
