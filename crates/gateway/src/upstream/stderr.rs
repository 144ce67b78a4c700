//! What a server prints that is not protocol.
//!
//! Each line is redacted first. The first lines are shown on our stderr, later ones only as
//! diagnostics, and the last few are kept for error messages.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use console::strip_ansi_codes;
use ravenclaws_policy::redact::{REDACTION_MARK, Redactor};
use ravenclaws_protocol::lock;
use ravenclaws_protocol::text::truncate;

use crate::diagnostics;

/// How much of one server's output is shown, so that it does not drown our own messages.
const SHOWN_BUDGET_BYTES: usize = 8 * 1024;
/// What the prefix of a shown line counts for, apart from the server's name.
const PREFIX_BYTES: usize = 16;
const PRIVATE_KEY_LABEL: &str = "PRIVATE KEY-----";
const KEY_HEADERS: [&str; 2] = ["Proc-Type:", "DEK-Info:"];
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
    /// Whether a private key has begun and not ended. Its lines do not look like secrets one by one.
    is_in_private_key: bool,
}

impl SeenOutput {
    /// Follows the lines of a private key, and returns whether this one is of its body.
    fn is_key_body(&mut self, line: &str) -> bool {
        if line.contains(PRIVATE_KEY_LABEL) {
            self.is_in_private_key = line.rfind("-----BEGIN") > line.rfind("-----END");
            return false;
        }
        if !self.is_in_private_key || line.trim().is_empty() {
            return false;
        }
        // A logger may put its prefix before each line, and an encrypted key has headers.
        let is_body = line.split_whitespace().next_back().is_some_and(is_base64)
            || KEY_HEADERS.iter().any(|header| line.contains(header));
        self.is_in_private_key = is_body;
        is_body
    }
}

fn is_base64(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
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
        // A colour code between a name and its value would keep the secret from being recognised.
        let plain = strip_ansi_codes(&line);

        let mut output = lock(&self.output);
        let redacted = if output.is_key_body(&plain) {
            REDACTION_MARK.into()
        } else {
            self.redactor.redact_text(&plain)
        };
        let line = truncate(&redacted, MAX_LINE_BYTES).to_owned();

        if output.shown_bytes < SHOWN_BUDGET_BYTES {
            output.shown_bytes += line.len() + self.server.len() + PREFIX_BYTES;
            let suffix = if output.shown_bytes < SHOWN_BUDGET_BYTES || diagnostics::shows_stderr() {
                ""
            } else {
                " (no more is shown)"
            };
            let shown: &str = if diagnostics::shows_stderr() {
                &redacted
            } else {
                &line
            };
            tracing::info!("[{}] {shown}{suffix}", self.server);
        } else {
            diagnostics::server_stderr(&self.server, &redacted);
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
