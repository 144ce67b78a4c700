//! What the user sees of a run.
//!
//! Normally the model's text goes to stdout and its calls to stderr, both made safe for a terminal.
//! With `--json`, stdout gets one event on each line instead. The API key is redacted from every
//! event and from every line on stderr.

use std::cell::Cell;
use std::time::Duration;

use console::style;
use ravenclaws_config::llm::Model;
use ravenclaws_gateway::approval::write_to_terminal;
use ravenclaws_gateway::components;
use ravenclaws_protocol::text::{printable, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Reply, wire};
use serde_json::{Value, json};

use super::redact::redact_api_key;
use super::stdout::StdoutWriter;
use super::turn::{TokenUsage, ToolCall, ToolResult};

const MAX_LINE_BYTES: usize = 200;
const MAX_FAILURE_LINE_BYTES: usize = 3 * MAX_LINE_BYTES;
/// This is enough for a denial together with its fix.
const MAX_FAILURE_LINES: usize = 4;

/// Shows the progress of one run, and counts its turns and tokens.
pub struct AgentReporter {
    pub stdout: StdoutWriter,
    model: Model,
    is_json: bool,
    /// The last character of the model's text, unless that text has ended its line.
    open_line_end: Cell<Option<char>>,
    turns: Cell<u32>,
    usage: Cell<TokenUsage>,
}

impl AgentReporter {
    /// `model` supplies the API key that is redacted.
    pub fn new(model: Model, is_json: bool) -> Self {
        Self {
            stdout: StdoutWriter::spawn(),
            model,
            is_json,
            open_line_end: Cell::new(None),
            turns: Cell::new(0),
            usage: Cell::default(),
        }
    }

    /// Shows the next piece of the model's text.
    pub(super) fn model_text(&self, piece: &str) {
        if piece.is_empty() {
            return;
        }
        if self.is_json {
            self.emit(json!({"type": "text", "text": piece}), String::new);
            return;
        }

        // Whether `printable` hides a joiner depends on the character before it. So the previous
        // character is escaped along with the piece, and then removed again.
        let piece = piece.replace('\r', "");
        let previous = self
            .open_line_end
            .get()
            .map(String::from)
            .unwrap_or_default();
        let escaped = printable(&format!("{previous}{piece}"));
        let new_text = escaped
            .strip_prefix(&printable(&previous))
            .unwrap_or(&escaped);
        self.stdout.write(new_text.to_owned());

        match piece.chars().next_back() {
            Some('\n') => self.open_line_end.set(None),
            Some(last) => self.open_line_end.set(Some(last)),
            None => {}
        }
    }

    /// Ends the current line of the model's text, if one is open.
    pub(super) fn end_line(&self) {
        if self.open_line_end.take().is_some() {
            self.stdout.write("\n".into());
        }
    }

    pub(super) fn count_turn(&self, usage: TokenUsage) {
        self.turns.set(self.turns.get() + 1);
        self.usage.set(self.usage.get().saturating_add(usage));
    }

    /// Shows that a request to the model failed, and is repeated after `wait`.
    pub(super) fn retry(&self, reason: &str, wait: Duration) {
        let event = json!({"type": "retry", "reason": reason, "wait_ms": wait.as_millis() as u64});
        self.emit(event, || {
            let reason = one_line(reason, MAX_LINE_BYTES);
            format!("The model is tried again in {wait:.1?}, after: {reason}\n")
        });
    }

    /// Shows a call that is about to run.
    pub(super) fn tool_call(&self, call: &ToolCall, component: Option<Value>) {
        let arguments: Value =
            serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!(call.arguments));
        let drawing = draw_indented(component.as_ref());
        let event = json!({
            "type": "tool_call",
            "id": call.id,
            "name": call.name,
            "arguments": arguments,
            "component": component,
        });

        self.emit(event, || {
            let name = style(one_line(&call.name, MAX_LINE_BYTES));
            let arguments = one_line(&call.arguments, MAX_LINE_BYTES);
            format!("> {} {arguments}\n{drawing}", name.cyan().for_stderr())
        });
    }

    /// Shows how a call has ended.
    pub(super) fn tool_result(&self, call: &ToolCall, result: &ToolResult, reply: &Reply) {
        let metadata = Object::or_empty(Some(reply.body())).object_or_empty(reply.metadata_key());
        let decision = metadata
            .get("ravenclaws/decision")
            .map(|raw| wire::to_value_lossy(&raw));
        let component = self.redacted_component(reply);
        let drawing = draw_indented(component.as_ref());
        let event = json!({
            "type": "tool_result",
            "id": call.id,
            "name": call.name,
            "is_error": result.is_error,
            "text": result.text,
            "decision": decision,
            "component": component,
        });

        self.emit(event, || summarize_result(call, result) + &drawing);
    }

    /// Emits the last event, with the answer or the error. Without `--json` nothing new is shown,
    /// because the answer has been streamed already and the command prints the error.
    pub fn finish(&self, outcome: Result<&str, &str>) {
        self.end_line();

        let mut event = match outcome {
            Ok(answer) => json!({"type": "done", "answer": answer}),
            Err(message) => json!({"type": "error", "message": message}),
        };
        event["iterations"] = self.turns.get().into();
        event["usage"] = json!(self.usage.get());
        self.emit(event, String::new);
    }

    /// Writes `event` with `--json`, and otherwise the result of `terminal_text`, which must
    /// already be safe for a terminal.
    fn emit(&self, event: Value, terminal_text: impl FnOnce() -> String) {
        if self.is_json {
            let line = format!("{event}\n");
            self.stdout.write(redact_api_key(&line, &self.model));
        } else {
            write_to_terminal(&redact_api_key(&terminal_text(), &self.model));
        }
    }

    /// The component that is attached to `reply`. It is redacted before it is drawn, because a
    /// truncated cell could keep half of the key.
    fn redacted_component(&self, reply: &Reply) -> Option<Value> {
        let component = components::attached(reply)?;
        let redacted = redact_api_key(&component.to_string(), &self.model);
        serde_json::from_str(&redacted).ok()
    }
}

/// The size of a result, or the first lines of a failure.
fn summarize_result(call: &ToolCall, result: &ToolResult) -> String {
    let name = one_line(&call.name, MAX_LINE_BYTES);
    if !result.is_error {
        let size = style(format!("{} bytes", result.text.len()));
        return format!("< {name} {}\n", size.dim().for_stderr());
    }

    let mut summary = format!("< {name} {}\n", style("failed").red().for_stderr());
    for line in result.text.lines().take(MAX_FAILURE_LINES) {
        summary.push_str(&format!("  {}\n", one_line(line, MAX_FAILURE_LINE_BYTES)));
    }
    summary
}

/// The start of `text` on a single line that is safe for a terminal.
fn one_line(text: &str, max_bytes: usize) -> String {
    let words: Vec<&str> = truncate(text, max_bytes).split_whitespace().collect();
    let mut line = printable(&words.join(" "));
    if text.len() > max_bytes {
        line.push('…');
    }
    line
}

/// Draws a component with a margin, so that a server's text cannot pass for the line of a call.
fn draw_indented(component: Option<&Value>) -> String {
    let Some(drawing) = component.and_then(components::draw) else {
        return String::new();
    };
    drawing.lines().map(|line| format!("  {line}\n")).collect()
}
