//! Anthropic's Messages API: its requests, its events, and its form of a conversation's history.
//!
//! Events are read as untyped JSON on purpose. A member that is missing or has an unexpected type
//! is ignored on its own, and the rest of the event still counts.

use std::num::NonZeroU32;

use ravenclaws_config::llm::Model;
use serde_json::{Value, json};

use super::turn::{
    AnthropicBlock, ModelRequest, ModelTool, ModelTurn, StopReason, ToolCall, ToolResult,
};

/// The API keeps each version stable, and this is the one that gateways speak too.
pub const API_VERSION: &str = "2023-06-01";
/// The API has no default of its own.
const DEFAULT_MAX_TOKENS: u32 = 16_000;
/// The members of a content block that arrive in pieces.
const STREAMED_MEMBERS: [&str; 3] = ["text", "thinking", "signature"];

/// The body of a request for a streamed turn.
pub fn request_body(model: &Model, request: &ModelRequest<'_>) -> Value {
    let mut body = json!({
        "model": model.name,
        "max_tokens": model.max_tokens.map_or(DEFAULT_MAX_TOKENS, NonZeroU32::get),
        "system": request.system,
        "messages": request.messages,
        "stream": true,
    });
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(tool_definition).collect();
    }
    body
}

fn tool_definition(tool: &ModelTool) -> Value {
    json!({
        "name": tool.name,
        "description": tool.description,
        "input_schema": tool.schema,
    })
}

/// Adds to `turn` an event, or the whole message of a server that does not stream.
pub fn apply_event(turn: &mut ModelTurn, event: &Value) {
    let index = event["index"].as_u64().unwrap_or(0);
    match event["type"].as_str().unwrap_or("message") {
        "message_start" => update_usage(turn, &event["message"]["usage"]),
        "content_block_start" => start_block(turn, index, &event["content_block"]),
        "content_block_delta" => extend_block(turn, index, &event["delta"]),
        "message_delta" | "message" => finish_message(turn, event),
        _ => {}
    }
}

fn update_usage(turn: &mut ModelTurn, usage: &Value) {
    turn.usage
        .update(&usage["input_tokens"], &usage["output_tokens"]);
}

fn start_block(turn: &mut ModelTurn, index: u64, block: &Value) {
    if block["type"] == "tool_use" {
        // In a stream, the block starts with an empty input and the arguments follow as deltas.
        let arguments = match &block["input"] {
            Value::Null => String::new(),
            Value::Object(members) if members.is_empty() => String::new(),
            input => input.to_string(),
        };
        turn.calls.push(ToolCall {
            index,
            id: block["id"].as_str().unwrap_or_default().to_owned(),
            name: block["name"].as_str().unwrap_or_default().to_owned(),
            arguments,
            extra_content: None,
        });
    }

    if let Some(text) = block["text"].as_str() {
        turn.text.push_str(text);
    }
    if block.is_object() {
        turn.blocks.push(AnthropicBlock {
            index,
            content: block.clone(),
        });
    }
}

fn extend_block(turn: &mut ModelTurn, index: u64, delta: &Value) {
    if let Some(text) = delta["text"].as_str() {
        turn.text.push_str(text);
    }

    if let Some(piece) = delta["partial_json"].as_str() {
        for call in &mut turn.calls {
            if call.index == index {
                call.arguments.push_str(piece);
            }
        }
    }

    let Some(block) = turn.blocks.iter_mut().rfind(|block| block.index == index) else {
        return;
    };
    for key in STREAMED_MEMBERS {
        let Some(piece) = delta[key].as_str() else {
            continue;
        };
        match &mut block.content[key] {
            Value::String(so_far) => so_far.push_str(piece),
            other => *other = piece.into(),
        }
    }
}

/// Handles the delta that ends a streamed message, or a whole message with its content.
fn finish_message(turn: &mut ModelTurn, event: &Value) {
    if let Some(blocks) = event["content"].as_array() {
        for (index, block) in (0..).zip(blocks) {
            start_block(turn, index, block);
        }
    }

    update_usage(turn, &event["usage"]);

    let streamed_reason = event["delta"]["stop_reason"].as_str();
    if let Some(reason) = streamed_reason.or(event["stop_reason"].as_str()) {
        turn.stop_reason = Some(StopReason::parse(reason));
    }
}

/// The messages that add `turn`, and the results of its calls, to the conversation.
pub fn history_messages(turn: &ModelTurn, results: &[ToolResult]) -> Vec<Value> {
    let result_blocks: Vec<Value> = turn
        .calls
        .iter()
        .zip(results)
        .map(|(call, result)| tool_result_block(call, result))
        .collect();
    vec![
        json!({"role": "assistant", "content": assistant_blocks(turn)}),
        json!({"role": "user", "content": result_blocks}),
    ]
}

fn assistant_blocks(turn: &ModelTurn) -> Vec<Value> {
    let mut calls = turn.calls.iter();
    let mut blocks = Vec::new();
    for AnthropicBlock { content, .. } in &turn.blocks {
        match content["type"].as_str() {
            Some("tool_use") => {
                if let Some(call) = calls.next() {
                    blocks.push(tool_use_block(call));
                }
            }
            Some("text") => {
                // The API refuses a text block that is blank.
                if let Some(text) = content["text"].as_str()
                    && !text.trim().is_empty()
                {
                    blocks.push(json!({"type": "text", "text": text}));
                }
            }
            _ => blocks.push(content.clone()),
        }
    }
    blocks
}

fn tool_use_block(call: &ToolCall) -> Value {
    json!({
        "type": "tool_use",
        "id": call.id,
        "name": call.name_for_history(),
        "input": call.arguments_for_history(),
    })
}

fn tool_result_block(call: &ToolCall, result: &ToolResult) -> Value {
    let content = if result.text.trim().is_empty() {
        "(no output)"
    } else {
        &result.text
    };
    json!({
        "type": "tool_result",
        "tool_use_id": call.id,
        "content": content,
        "is_error": result.is_error,
    })
}
