//! One exchange with a model, in terms that both wire formats have.

use std::collections::HashSet;

use serde_json::Value;

/// More in one turn is a model that has run away.
pub const MAX_PARTS: usize = 256;

pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

pub struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Value],
    pub tools: &'a [Tool],
}

#[derive(Default)]
pub struct ToolCall {
    /// Its place in the stream.
    pub index: u64,
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
    /// What the provider wants back with it, such as Gemini's signature.
    pub extra: Option<Value>,
}

pub struct Outcome {
    pub text: String,
    pub failed: bool,
}

#[derive(Default)]
pub struct Turn {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// Anthropic's blocks, by their places. Its thinking must go back as it came.
    pub blocks: Vec<(u64, Value)>,
    /// In OpenAI's format, the members that hold its thinking, which must go back too.
    pub reasoning: serde_json::Map<String, Value>,
    /// Why the model stopped. Without one, the stream broke.
    pub stop: Option<String>,
    /// Tokens in, and out.
    pub usage: [u64; 2],
}

impl ToolCall {
    /// An API refuses a history that holds a name which no tool could have.
    pub fn valid_name(&self) -> String {
        let name =
            ravenclaws_gateway::catalog::plain(ravenclaws_protocol::text::truncate(&self.name, 64));
        if name.is_empty() {
            "unnamed".into()
        } else {
            name
        }
    }

    /// An API refuses a history that holds arguments which are no object.
    pub fn input(&self) -> Value {
        serde_json::from_str(&self.arguments).map_or_else(|_| serde_json::json!({}), Value::Object)
    }
}

impl Turn {
    pub fn is_cut(&self) -> bool {
        matches!(
            self.stop.as_deref(),
            Some("length" | "max_tokens" | "model_context_window_exceeded")
        )
    }

    /// What the provider has disowned is not acted on.
    pub fn is_withdrawn(&self) -> bool {
        matches!(
            self.stop.as_deref(),
            Some("content_filter" | "refusal" | "error")
        )
    }

    /// Why a turn with no calls is no answer, if it is none.
    pub fn complaint(&self) -> Option<String> {
        match self.stop.as_deref() {
            _ if self.is_cut() => Some(
                "the answer was cut at the model's limit; raise [llm] max_tokens, or its context"
                    .into(),
            ),
            Some(why) if self.is_withdrawn() => {
                Some(format!("the model's provider ended the answer: {why}"))
            }
            _ => self
                .text
                .trim()
                .is_empty()
                .then(|| "the model's answer is empty".into()),
        }
    }

    /// Some servers give no id, or the same for all.
    pub fn settle_ids(&mut self, iteration: u32) {
        let mut seen = HashSet::new();
        for (place, call) in self.calls.iter_mut().enumerate() {
            if call.id.is_empty() || !seen.insert(call.id.clone()) {
                call.id = format!("call_{iteration}_{place}");
            }
        }
    }
}
