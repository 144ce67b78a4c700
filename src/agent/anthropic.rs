//! Anthropic's Messages.

use ravenclaws_config::llm::Model;
use serde_json::{Value, json};

use super::turn::{Outcome, Request, ToolCall, Turn};

/// The API keeps each version as it was, and this is the one that gateways speak too.
pub const VERSION: &str = "2023-06-01";
/// The API has no default.
const MAX_TOKENS: u32 = 16_000;

pub fn body(
    model: &Model,
    Request {
        system,
        messages,
        tools,
    }: &Request<'_>,
) -> Value {
    let most = model
        .max_tokens
        .map_or(MAX_TOKENS, std::num::NonZeroU32::get);
    let mut body = json!({"model": model.name, "max_tokens": most, "system": system, "messages": messages, "stream": true});
    if !tools.is_empty() {
        body["tools"] = tools
            .iter()
            .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema}))
            .collect();
    }
    body
}

fn count(turn: &mut Turn, usage: &Value) {
    for (count, key) in turn.usage.iter_mut().zip(["input_tokens", "output_tokens"]) {
        *count = usage[key].as_u64().unwrap_or(*count);
    }
}

fn begin(turn: &mut Turn, index: u64, block: &Value) {
    let text = |key: &str| block[key].as_str().unwrap_or_default().to_owned();
    if block["type"] == "tool_use" {
        let given = block["input"]
            .as_object()
            .is_none_or(|input| !input.is_empty())
            && !block["input"].is_null();
        let arguments = if given {
            block["input"].to_string()
        } else {
            String::new()
        };
        turn.calls.push(ToolCall {
            index,
            id: text("id"),
            name: text("name"),
            arguments,
            extra: None,
        });
    }
    turn.text += &text("text");
    turn.blocks
        .extend(block.is_object().then(|| (index, block.clone())));
}

/// Takes an event, or the whole message of a server that does not stream.
pub fn take(turn: &mut Turn, event: &Value) {
    let (index, delta) = (event["index"].as_u64().unwrap_or(0), &event["delta"]);
    match event["type"].as_str().unwrap_or("message") {
        "message_start" => count(turn, &event["message"]["usage"]),
        "content_block_start" => begin(turn, index, &event["content_block"]),
        "content_block_delta" => {
            turn.text.extend(delta["text"].as_str());
            turn.calls
                .iter_mut()
                .filter(|call| call.index == index)
                .for_each(|call| call.arguments.extend(delta["partial_json"].as_str()));
            let Some((_, block)) = turn.blocks.iter_mut().rfind(|(place, _)| *place == index)
            else {
                return;
            };
            for (key, piece) in ["text", "thinking", "signature"]
                .into_iter()
                .filter_map(|key| Some((key, delta[key].as_str()?)))
            {
                match &mut block[key] {
                    Value::String(so_far) => so_far.push_str(piece),
                    other => *other = piece.into(),
                }
            }
        }
        "message_delta" | "message" => {
            (0..)
                .zip(event["content"].as_array().into_iter().flatten())
                .for_each(|(index, block)| begin(turn, index, block));
            count(turn, &event["usage"]);
            turn.stop = delta["stop_reason"]
                .as_str()
                .or(event["stop_reason"].as_str())
                .map(String::from)
                .or(turn.stop.take());
        }
        _ => {}
    }
}

pub fn messages(turn: &Turn, outcomes: &[Outcome]) -> Vec<Value> {
    let mut calls = turn.calls.iter();
    let said = turn.blocks.iter().filter_map(|(_, block)| match block["type"].as_str() {
        Some("tool_use") => calls
            .next()
            .map(|call| json!({"type": "tool_use", "id": call.id, "name": call.valid_name(), "input": call.input()})),
        // The API refuses a block of no text.
        Some("text") => block["text"]
            .as_str()
            .filter(|text| !text.trim().is_empty())
            .map(|text| json!({"type": "text", "text": text})),
        _ => Some(block.clone()),
    });
    let results = turn.calls.iter().zip(outcomes).map(|(call, Outcome { text, failed })| {
        let content = if text.trim().is_empty() { "(no output)" } else { text };
        json!({"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": failed})
    });
    vec![
        json!({"role": "assistant", "content": Value::from_iter(said)}),
        json!({"role": "user", "content": Value::from_iter(results)}),
    ]
}
