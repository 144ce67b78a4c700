//! What a server prints that is not protocol.
//!
//! Each line is redacted first. The first lines are shown on our stderr, later ones only as
//! diagnostics, and the last few are kept for error messages.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::lock;
use ravenclaws_protocol::text::truncate;

use crate::diagnostics;

/// How much of one server's output is shown, so that it does not drown our own messages.
const SHOWN_BUDGET_BYTES: usize = 8 * 1024;
/// What the prefix of a shown line counts for, apart from the server's name.
const PREFIX_BYTES: usize = 16;
const MAX_KEPT_LINES: usize = 10;
const MAX_LINE_BYTES: usize = 500;
/// More of a line is redacted than is shown, since half a secret would not be recognised.
const MAX_REDACTED_BYTES: usize = 8 * MAX_LINE_BYTES;

/// The output of one server, across its restarts.
pub(super) struct StderrLog {
    server: String,
    redactor: Arc<Redactor>,
    output: Mutex<SeenOutput>,
}

#[derive(Default)]
struct SeenOutput {
    last_lines: VecDeque<String>,
    shown_bytes: usize,
}

impl StderrLog {
    pub fn new(server: &str, redactor: Arc<Redactor>) -> Self {
        Self {
            server: server.into(),
            redactor,
            output: Mutex::default(),
        }
    }

    pub fn push(&self, line: &[u8]) {
        let line = String::from_utf8_lossy(&line[..line.len().min(MAX_REDACTED_BYTES)]);
        let line = truncate(&self.redactor.redact_text(&line), MAX_LINE_BYTES).to_owned();

        let mut output = lock(&self.output);
        if output.shown_bytes < SHOWN_BUDGET_BYTES {
            output.shown_bytes += line.len() + self.server.len() + PREFIX_BYTES;
            let suffix = if output.shown_bytes < SHOWN_BUDGET_BYTES {
                ""
            } else {
                " (no more is shown)"
            };
            tracing::info!("[{}] {line}{suffix}", self.server);
        } else {
            diagnostics::server_stderr(&self.server, &line);
        }

        output.last_lines.push_back(line);
        if output.last_lines.len() > MAX_KEPT_LINES {
            output.last_lines.pop_front();
        }
    }

    /// Redacts any text from the server, which may quote its credentials in an error.
    pub fn redact(&self, text: &str) -> String {
        self.redactor.redact_text(text).into_owned()
    }

    /// The last lines since the process started.
    pub fn last_lines(&self) -> Vec<String> {
        lock(&self.output).last_lines.clone().into()
    }

    /// Forgets the lines of an earlier process. The budget for shown lines is not renewed.
    pub fn clear(&self) {
        lock(&self.output).last_lines.clear();
    }
}
