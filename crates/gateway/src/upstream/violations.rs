//! What a server's jail has blocked: each violation is recorded, and explained to the caller.

use std::sync::{Arc, Mutex};

use ravenclaws_audit::Recorder;
use ravenclaws_config::EditAdvice;
use ravenclaws_jail::ViolationSeverity;
use ravenclaws_policy::server_section;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Reply, lock};
use serde_json::json;

use crate::jail::container::ContainerWatch;
use crate::jail::{Violations, explain_violation};

/// The violations of one server's jail that have not been reported yet.
pub(super) struct ServerViolations {
    unreported: Violations,
    /// How a suggested fix names the server's entry in the config.
    config_section: String,
    advice: Arc<EditAdvice>,
    /// A container reports no violations, so they are inferred from its failures.
    pub container: Mutex<Option<Arc<ContainerWatch>>>,
}

impl ServerViolations {
    pub fn new(server: &str, advice: Arc<EditAdvice>) -> Self {
        Self {
            unreported: Violations::default(),
            config_section: server_section(server),
            advice,
            container: Mutex::default(),
        }
    }

    /// Where a jail is to put its violations.
    pub fn sink(&self) -> &Violations {
        &self.unreported
    }

    /// Records the violations since the last report, and describes those of at least this severity.
    pub fn report(&self, recorder: &Recorder, min_severity: ViolationSeverity) -> Vec<String> {
        let violations = self.unreported.report(recorder, min_severity);
        let explain = |violation| explain_violation(violation, &self.config_section, &self.advice);
        violations.iter().map(explain).collect()
    }

    /// What the server's container is denied that could be the cause of `failure`.
    pub fn explain_container_failure(&self, failure: &str) -> Vec<String> {
        let Some(container) = &*lock(&self.container) else {
            return Vec::new();
        };
        let notes = container.explain(failure);
        notes
            .iter()
            .map(|note| self.advice.complete_note(note))
            .collect()
    }

    /// Reports the violations as part of the call that ends with `reply`. `last_note` is added after
    /// them.
    pub fn add_to_reply(
        &self,
        recorder: &Recorder,
        reply: Reply,
        last_note: Option<String>,
    ) -> Reply {
        let min_severity = if reply.succeeded() {
            ViolationSeverity::Unnoticed
        } else {
            ViolationSeverity::Routine
        };
        let mut notes = self.report(recorder, min_severity);
        if !reply.succeeded() {
            notes.extend(self.explain_container_failure(reply.body().as_str()));
        }
        notes.extend(last_note);
        if notes.is_empty() {
            return reply;
        }
        with_notes(reply, &notes)
    }
}

/// Adds `notes` as one more block of a result, or to an error's message. The server's own bytes are
/// kept.
fn with_notes(reply: Reply, notes: &[String]) -> Reply {
    let Some(body) = Object::new(reply.body()) else {
        return reply;
    };
    let lines: Vec<String> = notes
        .iter()
        .map(|note| format!("[ravenclaws] {note}"))
        .collect();
    let text = lines.join("\n");

    let body = match &reply {
        Reply::Result { .. } => {
            let Some(blocks) = content_blocks(&body) else {
                return reply;
            };
            let comma = if blocks.is_empty() { "" } else { "," };
            let note = json!({"type": "text", "text": text});
            body.set("content", &format!("[{blocks}{comma}{note}]"))
        }
        Reply::Error(_) => {
            let message = body.string("message").unwrap_or_default();
            body.set("message", &quoted(format!("{message}\n{text}")))
        }
    };
    reply.with_body(body.into())
}

/// The text between the brackets of a result's `content`, if that is an array.
fn content_blocks(result: &Object) -> Option<&str> {
    let array = result.json("content")?;
    let blocks = array.strip_prefix('[')?.strip_suffix(']')?;
    Some(blocks.trim())
}
