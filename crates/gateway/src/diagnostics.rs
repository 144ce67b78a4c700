//! What `-v` and `RAVENCLAWS_LOG` show: frames, decisions and servers' stderr.
//!
//! Each goes out as a `tracing` event at the debug level, under a target of its own. Its text is
//! redacted first. While a target is off, a call here costs one check of the level.

use std::sync::Mutex;

use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Decision, lock};
use tracing::Level;

const FRAMES: &str = "ravenclaws::frames";
const DECISIONS: &str = "ravenclaws::decisions";
const STDERR: &str = "ravenclaws::stderr";
/// The targets that a filter can choose among.
pub const TARGETS: [&str; 3] = [FRAMES, DECISIONS, STDERR];
const MAX_SHOWN_BYTES: usize = 4096;

/// Redacts by the policy in force.
pub trait Redact: Send {
    /// Redacts one JSON value.
    fn json(&self, json: &str) -> String;

    fn text(&self, text: &str) -> String;
}

static REDACTOR: Mutex<Option<Box<dyn Redact>>> = Mutex::new(None);

/// Until this is called, nothing is shown.
pub fn set_redactor(redactor: Box<dyn Redact>) {
    *lock(&REDACTOR) = Some(redactor);
}

/// The other end of a frame.
#[derive(Clone, Copy)]
pub enum Party<'a> {
    Client,
    Server(&'a str),
}

impl std::fmt::Display for Party<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Client => f.write_str("the client"),
            Self::Server(name) => write!(f, "the `{name}` server"),
        }
    }
}

/// Whether frames are shown. A caller that has to assemble a frame's text asks this first.
pub fn shows_frames() -> bool {
    tracing::enabled!(target: FRAMES, Level::DEBUG)
}

/// Shows a JSON-RPC frame that has arrived.
pub fn received(from: Party<'_>, frame: &[u8]) {
    if shows_frames()
        && let Some(frame) = redacted_frame(from, frame)
    {
        tracing::debug!(target: FRAMES, "from {from}: {frame}");
    }
}

/// Shows a JSON-RPC frame that is being sent.
pub fn sent(to: Party<'_>, frame: &[u8]) {
    if shows_frames()
        && let Some(frame) = redacted_frame(to, frame)
    {
        tracing::debug!(target: FRAMES, "to {to}: {frame}");
    }
}

/// Shows the decision on a call or a start.
pub fn decided(what: &str, decision: &Decision) {
    if !tracing::enabled!(target: DECISIONS, Level::DEBUG) {
        return;
    }
    let Decision {
        effect,
        source,
        reason,
        ..
    } = decision;
    if let Some(text) = redacted_text(&format!("{effect} {what}, by {}: {reason}", source.name())) {
        tracing::debug!(target: DECISIONS, "{text}");
    }
}

/// Shows that a server has sent something on its stdout that is not read as a frame.
pub fn not_a_frame(server: &str, what: &str) {
    tracing::debug!(target: FRAMES, "from {}: {what}", Party::Server(server));
}

/// Whether all of a server's stderr is shown.
pub fn shows_stderr() -> bool {
    tracing::enabled!(target: STDERR, Level::DEBUG)
}

/// Shows one line of a server's stderr.
pub fn server_stderr(server: &str, line: &str) {
    if shows_stderr()
        && let Some(line) = redacted_text(line)
    {
        tracing::debug!(target: STDERR, "{server}: {line}");
    }
}

fn redacted_frame(party: Party<'_>, frame: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(frame);
    let text = text.trim();
    if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        let size = format!("{} bytes that are not JSON", frame.len());
        return match party {
            // It may hold what is to be written to a secret file, which only valid JSON would reveal.
            Party::Client => Some(size),
            Party::Server(_) => Some(format!("{size}: {}", redacted_text(text)?)),
        };
    }
    let redacted = lock(&REDACTOR).as_ref()?.json(text);
    Some(shortened(redacted))
}

fn redacted_text(text: &str) -> Option<String> {
    let redacted = lock(&REDACTOR).as_ref()?.text(text);
    Some(shortened(redacted))
}

/// Text is shortened only after redaction, since half a secret would not be recognised.
fn shortened(text: String) -> String {
    if text.len() <= MAX_SHOWN_BYTES {
        return text;
    }
    format!(
        "{}... ({} bytes)",
        truncate(&text, MAX_SHOWN_BYTES),
        text.len()
    )
}
