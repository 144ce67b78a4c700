//! OpenAI's Chat Completions, which OpenRouter, LiteLLM, Ollama and llama.cpp speak too.

use ravenclaws_config::llm::Model;
use serde_json::{Value, json};

use super::turn::{Outcome, Request, ToolCall, Turn};

pub fn body(
    model: &Model,
    Request {
        system,
        messages,
        tools,
    }: &Request<'_>,
) -> Value {
    let messages: Vec<_> = std::iter::once(json!({"role": "system", "content": system}))
        .chain(messages.iter().cloned())
        .collect();
    let mut body = json!({"model": model.name, "messages": messages, "stream": true, "stream_options": {"include_usage": true}});
    let functions =
        tools.iter().map(|tool| json!({"name": tool.name, "description": tool.description, "parameters": tool.schema}));
    if !tools.is_empty() {
        body["tools"] = functions
            .map(|function| json!({"type": "function", "function": function}))
            .collect();
    }
    if let Some(most) = model.max_tokens {
        body[model.provider.limit_key.as_deref().unwrap_or("max_tokens")] = json!(most);
    }
    body
}

/// Takes a chunk, or the whole completion of a server that does not stream.
pub fn take(turn: &mut Turn, chunk: &Value) {
    for (count, key) in turn
        .usage
        .iter_mut()
        .zip(["prompt_tokens", "completion_tokens"])
    {
        *count = chunk["usage"][key].as_u64().unwrap_or(*count);
    }
    let choice = &chunk["choices"][0];
    let delta = choice.get("delta").unwrap_or(&choice["message"]);
    turn.text.extend(
        ["content", "refusal"]
            .into_iter()
            .filter_map(|key| delta[key].as_str()),
    );
    for key in ["reasoning_content", "reasoning_details"] {
        match (turn.reasoning.get_mut(key), &delta[key]) {
            (_, Value::Null) => {}
            (Some(Value::String(so_far)), Value::String(piece)) => so_far.push_str(piece),
            (Some(Value::Array(so_far)), Value::Array(pieces)) => so_far.extend_from_slice(pieces),
            (_, first) => drop(turn.reasoning.insert(key.into(), first.clone())),
        }
    }
    for part in delta["tool_calls"].as_array().into_iter().flatten() {
        let (id, function) = (part["id"].as_str().unwrap_or_default(), &part["function"]);
        let name = function["name"].as_str().unwrap_or_default();
        let index = part["index"]
            .as_u64()
            .or(turn.calls.last().map(|last| last.index))
            .unwrap_or(0);
        // Some servers give every call the same index, or none, so a second name or id also starts one.
        let goes_on = |call: &ToolCall| {
            if id.is_empty() || call.id.is_empty() {
                name.is_empty() || call.name.is_empty()
            } else {
                call.id == id
            }
        };
        let place = turn
            .calls
            .iter()
            .rposition(|call| call.index == index)
            .filter(|place| goes_on(&turn.calls[*place]));
        let call = match place {
            Some(place) => &mut turn.calls[place],
            None => turn.calls.push_mut(ToolCall {
                index,
                ..ToolCall::default()
            }),
        };
        for (kept, given) in [(&mut call.id, id), (&mut call.name, name)] {
            kept.is_empty().then(|| kept.push_str(given));
        }
        call.extra = part.get("extra_content").cloned().or(call.extra.take());
        match &function["arguments"] {
            Value::Null => {}
            Value::String(piece) => call.arguments.push_str(piece),
            whole => call.arguments = whole.to_string(),
        }
    }
    turn.stop = choice["finish_reason"]
        .as_str()
        .filter(|why| !why.is_empty())
        .map(String::from)
        .or(turn.stop.take());
}

pub fn messages(turn: &Turn, outcomes: &[Outcome]) -> Vec<Value> {
    let function =
        |call: &ToolCall| json!({"name": call.valid_name(), "arguments": call.input().to_string()});
    let calls = turn.calls.iter().map(|call| {
        let mut said = json!({"id": call.id, "type": "function", "function": function(call)});
        call.extra
            .iter()
            .for_each(|extra| said["extra_content"] = extra.clone());
        said
    });
    let text = Some(&turn.text).filter(|text| !text.is_empty());
    let mut said =
        json!({"role": "assistant", "content": text, "tool_calls": Value::from_iter(calls)});
    turn.reasoning
        .iter()
        .for_each(|(key, thinking)| said[key] = thinking.clone());
    let results = turn
        .calls
        .iter()
        .zip(outcomes)
        .map(|(call, Outcome { text, failed })| {
            let content = if *failed {
                format!("Error: {text}")
            } else {
                text.clone()
            };
            json!({"role": "tool", "tool_call_id": call.id, "content": content})
        });
    std::iter::once(said).chain(results).collect()
}
