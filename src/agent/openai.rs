//! OpenAI's Chat Completions API: its requests, its chunks, and its form of a conversation's
//! history. OpenRouter, LiteLLM, Ollama and llama.cpp speak it too.
//!
//! Chunks are read as untyped JSON on purpose, because those servers differ in the details. A
//! member that is missing or has an unexpected type is ignored on its own, and the rest still
//! counts.

use ravenclaws_config::llm::Model;
use serde_json::{Map, Value, json};

use super::turn::{ModelRequest, ModelTool, ModelTurn, StopReason, ToolCall, ToolResult};

/// The members of a message that hold text for the user.
const TEXT_MEMBERS: [&str; 2] = ["content", "refusal"];
/// The members of a message that hold the model's thinking.
const REASONING_MEMBERS: [&str; 2] = ["reasoning_content", "reasoning_details"];

/// The body of a request for a streamed turn.
pub fn request_body(model: &Model, request: &ModelRequest<'_>) -> Value {
    let mut messages = vec![json!({"role": "system", "content": request.system})];
    messages.extend_from_slice(request.messages);

    let mut body = json!({
        "model": model.name,
        "messages": messages,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(tool_definition).collect();
    }
    if let Some(max_tokens) = model.max_tokens {
        let key = model
            .provider
            .max_tokens_key
            .as_deref()
            .unwrap_or("max_tokens");
        body[key] = json!(max_tokens);
    }
    body
}

fn tool_definition(tool: &ModelTool) -> Value {
    json!({
        "type": "function",
        "function": {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.schema,
        },
    })
}

/// Adds to `turn` a chunk, or the whole completion of a server that does not stream.
pub fn apply_event(turn: &mut ModelTurn, chunk: &Value) {
    let usage = &chunk["usage"];
    turn.usage
        .update(&usage["prompt_tokens"], &usage["completion_tokens"]);

    let choice = &chunk["choices"][0];
    let delta = choice.get("delta").unwrap_or(&choice["message"]);
    for key in TEXT_MEMBERS {
        if let Some(text) = delta[key].as_str() {
            turn.text.push_str(text);
        }
    }
    for key in REASONING_MEMBERS {
        extend_reasoning(&mut turn.reasoning, key, &delta[key]);
    }
    if let Some(fragments) = delta["tool_calls"].as_array() {
        for fragment in fragments {
            apply_call_fragment(&mut turn.calls, fragment);
        }
    }

    if let Some(reason) = choice["finish_reason"].as_str()
        && !reason.is_empty()
    {
        turn.stop_reason = Some(StopReason::parse(reason));
    }
}

/// Appends `piece` to a string or an array of the same type. Any other piece replaces the member.
fn extend_reasoning(reasoning: &mut Map<String, Value>, key: &str, piece: &Value) {
    if piece.is_null() {
        return;
    }
    match (reasoning.get_mut(key), piece) {
        (Some(Value::String(so_far)), Value::String(text)) => so_far.push_str(text),
        (Some(Value::Array(so_far)), Value::Array(items)) => so_far.extend_from_slice(items),
        _ => {
            reasoning.insert(key.into(), piece.clone());
        }
    }
}

/// Adds one item of `tool_calls` to the call that it continues, or starts a new call with it.
fn apply_call_fragment(calls: &mut Vec<ToolCall>, fragment: &Value) {
    let function = &fragment["function"];
    let id = fragment["id"].as_str().unwrap_or_default();
    let name = function["name"].as_str().unwrap_or_default();
    let last_index = calls.last().map_or(0, |call| call.index);
    let index = fragment["index"].as_u64().unwrap_or(last_index);

    let call = match calls.iter().rposition(|call| call.index == index) {
        Some(position) if continues_call(&calls[position], id, name) => &mut calls[position],
        _ => calls.push_mut(ToolCall {
            index,
            ..ToolCall::default()
        }),
    };

    if call.id.is_empty() {
        call.id.push_str(id);
    }
    if call.name.is_empty() {
        call.name.push_str(name);
    }
    if let Some(extra_content) = fragment.get("extra_content") {
        call.extra_content = Some(extra_content.clone());
    }
    match &function["arguments"] {
        Value::Null => {}
        Value::String(piece) => call.arguments.push_str(piece),
        whole => call.arguments = whole.to_string(),
    }
}

/// Whether a fragment with this `id` and `name` belongs to `call`, which has the same index.
///
/// Some servers give every call the same index, or none. So a different id, or a second name where
/// there are no ids to compare, starts a new call.
fn continues_call(call: &ToolCall, id: &str, name: &str) -> bool {
    if id.is_empty() || call.id.is_empty() {
        name.is_empty() || call.name.is_empty()
    } else {
        call.id == id
    }
}

/// The messages that add `turn`, and the results of its calls, to the conversation.
pub fn history_messages(turn: &ModelTurn, results: &[ToolResult]) -> Vec<Value> {
    let mut messages = vec![assistant_message(turn)];
    for (call, result) in turn.calls.iter().zip(results) {
        messages.push(tool_message(call, result));
    }
    messages
}

fn assistant_message(turn: &ModelTurn) -> Value {
    let content = if turn.text.is_empty() {
        None
    } else {
        Some(&turn.text)
    };
    let tool_calls: Vec<Value> = turn.calls.iter().map(function_call).collect();

    let mut message = json!({"role": "assistant", "content": content, "tool_calls": tool_calls});
    for (key, thinking) in &turn.reasoning {
        message[key] = thinking.clone();
    }
    message
}

fn function_call(call: &ToolCall) -> Value {
    let mut item = json!({
        "id": call.id,
        "type": "function",
        "function": {
            "name": call.name_for_history(),
            "arguments": call.arguments_for_history().to_string(),
        },
    });
    if let Some(extra_content) = &call.extra_content {
        item["extra_content"] = extra_content.clone();
    }
    item
}

fn tool_message(call: &ToolCall, result: &ToolResult) -> Value {
    let content = if result.is_error {
        format!("Error: {}", result.text)
    } else {
        result.text.clone()
    };
    json!({"role": "tool", "tool_call_id": call.id, "content": content})
}
