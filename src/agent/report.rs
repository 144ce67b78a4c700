//! What the user sees of a run: the answer on stdout and the calls on stderr, or with `--json` an event to a line.

use std::cell::Cell;
use std::time::Duration;

use console::style;
use ravenclaws_config::llm::Model;
use ravenclaws_gateway::approval::tell_terminal;
use ravenclaws_gateway::components;
use ravenclaws_protocol::text::{printable, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Reply, wire};
use serde_json::{Value, json};

use super::endpoint::without_key;
use super::output::Output;
use super::turn::{Outcome, ToolCall};

const LINE_BYTES: usize = 200;
/// Enough for a denial, with its fix.
const FAILURE_LINES: usize = 4;

pub struct Report {
    pub output: Output,
    model: Model,
    is_json: bool,
    /// The last character of text that has not ended its line.
    open: Cell<Option<char>>,
    turns: Cell<u32>,
    usage: Cell<[u64; 2]>,
}

fn one_line(text: &str, bytes: usize) -> String {
    printable(
        &truncate(text, bytes)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
    ) + if text.len() > bytes { "…" } else { "" }
}

impl Report {
    pub fn new(model: Model, is_json: bool) -> Self {
        let (open, turns, usage) = Default::default();
        Self {
            output: Output::new(),
            model,
            is_json,
            open,
            turns,
            usage,
        }
    }

    /// Before it is drawn, since a cell that is cut could keep half of the key.
    fn screened(&self, component: Option<Value>) -> Option<Value> {
        serde_json::from_str(&without_key(&component?.to_string(), &self.model)).ok()
    }

    /// `lines` are already safe for a terminal.
    fn tell(&self, event: Value, lines: impl FnOnce() -> String) {
        match self.is_json {
            true => self
                .output
                .write(without_key(&format!("{event}\n"), &self.model)),
            false => tell_terminal(&without_key(&lines(), &self.model)),
        }
    }

    pub(super) fn text(&self, piece: &str) {
        if piece.is_empty() {
            return;
        }
        if self.is_json {
            return self.tell(json!({"type": "text", "text": piece}), String::new);
        }
        // Whether a joiner is hidden depends on what is before it.
        let (before, piece) = (
            self.open.get().map(String::from).unwrap_or_default(),
            piece.replace('\r', ""),
        );
        let shown = printable(&(before.clone() + &piece));
        self.output.write(
            shown
                .strip_prefix(&printable(&before))
                .unwrap_or(&shown)
                .into(),
        );
        self.open.set(
            piece
                .chars()
                .next_back()
                .map_or(self.open.get(), |last| (last != '\n').then_some(last)),
        );
    }

    pub(super) fn end_text(&self) {
        self.open
            .take()
            .into_iter()
            .for_each(|_| self.output.write("\n".into()));
    }

    pub(super) fn count(&self, usage: [u64; 2]) {
        self.turns.set(self.turns.get() + 1);
        self.usage
            .set([0, 1].map(|side| self.usage.get()[side].saturating_add(usage[side])));
    }

    pub(super) fn retry(&self, why: &str, wait: Duration) {
        let event = json!({"type": "retry", "reason": why, "wait_ms": wait.as_millis() as u64});
        self.tell(event, || {
            format!(
                "The model is tried again in {wait:.1?}, after: {}\n",
                one_line(why, LINE_BYTES)
            )
        });
    }

    pub(super) fn call(&self, call: &ToolCall, component: Option<Value>) {
        let arguments =
            serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!(call.arguments));
        let drawn = drawn(component.as_ref());
        let event = json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments, "component": component});
        let name = style(one_line(&call.name, LINE_BYTES)).cyan().for_stderr();
        self.tell(event, || {
            format!(
                "> {name} {}\n{drawn}",
                one_line(&call.arguments, LINE_BYTES)
            )
        });
    }

    pub(super) fn result(
        &self,
        call: &ToolCall,
        Outcome { text, failed }: &Outcome,
        reply: &Reply,
    ) {
        let ours = Object::or_empty(Some(reply.body())).object_or_empty(reply.holder());
        let (decision, component) = (
            ours.get("ravenclaws/decision")
                .map(|it| wire::value_of(&it)),
            self.screened(components::attached(reply)),
        );
        let drawn = drawn(component.as_ref());
        let event = json!({
            "type": "tool_result", "id": call.id, "name": call.name, "is_error": failed, "text": text, "decision": decision,
            "component": component,
        });
        self.tell(event, || {
            let verdict = if *failed {
                style("failed".into()).red()
            } else {
                style(format!("{} bytes", text.len())).dim()
            };
            let lines = text
                .lines()
                .take(if *failed { FAILURE_LINES } else { 0 })
                .map(|line| format!("  {}\n", one_line(line, 3 * LINE_BYTES)));
            format!(
                "< {} {}\n{}{drawn}",
                one_line(&call.name, LINE_BYTES),
                verdict.for_stderr(),
                lines.collect::<String>()
            )
        });
    }

    /// The last event. Without `--json`, the answer has been seen, and the command prints the error.
    pub fn end(&self, outcome: Result<&str, &str>) {
        self.end_text();
        let ([input, output], turns) = (self.usage.get(), self.turns.get());
        let mut event = outcome.map_or_else(
            |why| json!({"type": "error", "message": why}),
            |answer| json!({"type": "done", "answer": answer}),
        );
        (event["iterations"], event["usage"]) = (
            turns.into(),
            json!({"input_tokens": input, "output_tokens": output}),
        );
        self.tell(event, String::new);
    }
}

/// The margin keeps a server's text from passing for a call.
fn drawn(component: Option<&Value>) -> String {
    component
        .and_then(components::draw)
        .iter()
        .flat_map(|text| text.lines())
        .map(|line| format!("  {line}\n"))
        .collect()
}
