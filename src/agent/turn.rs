//! One exchange with a model, in types that serve both wire formats.

use std::collections::HashSet;

use ravenclaws_gateway::catalog::sanitize_name;
use ravenclaws_protocol::text::truncate;
use serde::Serialize;
use serde_json::{Map, Value};

/// A turn with more calls or more content blocks than this comes from a runaway model.
pub const MAX_PARTS: usize = 256;
const MAX_TOOL_NAME_BYTES: usize = 64;

/// A tool as it is described to the model.
pub struct ModelTool {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

/// All that the model is sent for one turn.
pub struct ModelRequest<'a> {
    pub system: &'a str,
    /// The conversation so far, in the provider's format.
    pub messages: &'a [Value],
    pub tools: &'a [ModelTool],
}

/// A call that the model asks for.
#[derive(Default)]
pub struct ToolCall {
    /// The index by which the stream's events refer to this call.
    pub index: u64,
    pub id: String,
    pub name: String,
    /// The arguments as the model wrote them, which may not be valid JSON.
    pub arguments: String,
    /// Data that the provider wants back with the call, such as Gemini's signature.
    pub extra_content: Option<Value>,
}

impl ToolCall {
    /// The name to use in the history. An API refuses a history with a name that no tool could
    /// have.
    pub fn name_for_history(&self) -> String {
        let name = sanitize_name(truncate(&self.name, MAX_TOOL_NAME_BYTES));
        if name.is_empty() {
            "unnamed".into()
        } else {
            name
        }
    }

    /// The arguments to use in the history. An API refuses a history with arguments that are not an
    /// object, so an empty object replaces those.
    pub fn arguments_for_history(&self) -> Value {
        let members: Map<String, Value> = serde_json::from_str(&self.arguments).unwrap_or_default();
        Value::Object(members)
    }
}

/// What the model is told about a call that has ended.
pub struct ToolResult {
    pub text: String,
    pub is_error: bool,
}

/// The tokens of one turn, or of a whole run.
#[derive(Clone, Copy, Default, Serialize)]
pub struct TokenUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl TokenUsage {
    /// Takes the counts from an event. A count that is missing or not a number keeps its value.
    pub fn update(&mut self, input_tokens: &Value, output_tokens: &Value) {
        if let Some(count) = input_tokens.as_u64() {
            self.input_tokens = count;
        }
        if let Some(count) = output_tokens.as_u64() {
            self.output_tokens = count;
        }
    }

    pub fn saturating_add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
        }
    }
}

/// Why the model ended its turn.
pub enum StopReason {
    /// The model has answered or wants its calls run. Reasons that we do not know count as this.
    Finished,
    /// The output reached the token limit or the end of the context window.
    Truncated,
    /// The provider disowned the output, for the reason given. Its calls must not be run.
    Withdrawn(String),
}

impl StopReason {
    /// Reads OpenAI's `finish_reason` or Anthropic's `stop_reason`.
    pub fn parse(reason: &str) -> Self {
        match reason {
            "length" | "max_tokens" | "model_context_window_exceeded" => Self::Truncated,
            "content_filter" | "refusal" | "error" => Self::Withdrawn(reason.to_owned()),
            _ => Self::Finished,
        }
    }
}

/// Why the model's last turn does not count as an answer.
#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error("the answer was cut at the model's limit; raise [llm] max_tokens, or its context")]
    Truncated,
    #[error("the model's provider ended the answer: {0}")]
    Withdrawn(String),
    #[error("the model's answer is empty")]
    Empty,
}

/// One of the content blocks of a message in Anthropic's format.
pub struct AnthropicBlock {
    /// The index by which the stream's events refer to this block.
    pub index: u64,
    /// Always a JSON object.
    pub content: Value,
}

/// The model's output in one turn, which is built up from the events of its stream.
#[derive(Default)]
pub struct ModelTurn {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// Only in Anthropic's format. Thinking blocks must be sent back exactly as they came.
    pub blocks: Vec<AnthropicBlock>,
    /// Only in OpenAI's format: the members with the model's thinking, which must be sent back too.
    pub reasoning: Map<String, Value>,
    /// If this is still `None` when the connection closes, the stream broke off.
    pub stop_reason: Option<StopReason>,
    pub usage: TokenUsage,
}

impl ModelTurn {
    pub fn is_truncated(&self) -> bool {
        matches!(self.stop_reason, Some(StopReason::Truncated))
    }

    pub fn is_withdrawn(&self) -> bool {
        matches!(self.stop_reason, Some(StopReason::Withdrawn(_)))
    }

    /// Whether the turn has neither text, nor calls, nor a reason to stop.
    pub fn is_empty(&self) -> bool {
        self.stop_reason.is_none() && self.text.is_empty() && self.calls.is_empty()
    }

    /// The text of the run's last turn, if that text is a complete answer.
    pub fn into_answer(self) -> Result<String, AnswerError> {
        match self.stop_reason {
            Some(StopReason::Truncated) => Err(AnswerError::Truncated),
            Some(StopReason::Withdrawn(reason)) => Err(AnswerError::Withdrawn(reason)),
            _ if self.text.trim().is_empty() => Err(AnswerError::Empty),
            _ => Ok(self.text),
        }
    }

    /// Makes up ids where needed. Some servers give calls no id, or give all of them the same one.
    pub fn ensure_unique_call_ids(&mut self, iteration: u32) {
        let mut seen = HashSet::new();
        for (position, call) in self.calls.iter_mut().enumerate() {
            if call.id.is_empty() || !seen.insert(call.id.clone()) {
                call.id = format!("call_{iteration}_{position}");
            }
        }
    }
}
