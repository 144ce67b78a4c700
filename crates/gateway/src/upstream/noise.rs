//! What a server prints that is not protocol. The start of it is passed on, and the end is kept for error messages.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::lock;
use ravenclaws_protocol::text::{say, truncate};

/// So that one server does not drown what the user is told on our stderr.
const PASSED_BYTES: usize = 8 * 1024;
const KEPT_LINES: usize = 10;
const SHOWN_BYTES: usize = 500;

pub struct Noise {
    server: String,
    screen: Arc<Redactor>,
    /// The last lines, and how much has been passed on.
    heard: Mutex<(VecDeque<String>, usize)>,
}

impl Noise {
    pub fn new(server: &str, screen: Arc<Redactor>) -> Self {
        Self {
            server: server.into(),
            screen,
            heard: Mutex::default(),
        }
    }

    pub fn hear(&self, line: &[u8]) {
        let line = String::from_utf8_lossy(&line[..line.len().min(8 * SHOWN_BYTES)]);
        let line = truncate(&self.screen.redact_text(&line), SHOWN_BYTES).to_owned();
        let (last, passed) = &mut *lock(&self.heard);
        if *passed < PASSED_BYTES {
            *passed += line.len() + self.server.len() + 16;
            say(format!(
                "[{}] {line}{}",
                self.server,
                if *passed < PASSED_BYTES {
                    ""
                } else {
                    " (no more is shown)"
                }
            ));
        }
        last.push_back(line);
        last.drain(..last.len().saturating_sub(KEPT_LINES));
    }

    /// A server may quote its credentials in an error.
    pub fn screened(&self, text: &str) -> String {
        self.screen.redact_text(text).into_owned()
    }

    /// The last lines since the process started.
    pub fn last(&self) -> Vec<String> {
        lock(&self.heard).0.clone().into()
    }

    pub fn forget(&self) {
        lock(&self.heard).0.clear();
    }
}
