//! Shows a tool's call as a component, such as a table.
//!
//! The config names a component for a tool, and gives its props as templates. This module fills
//! them in from the call's arguments and result, giving `{"component": NAME, "props": {...}}`. That
//! value is attached to the reply for a client to render, drawn for a terminal (`draw.rs`), or
//! saved for the console (`saved.rs`).

mod draw;
mod grid;
mod saved;
mod template;

use ravenclaws_config::components::Component;
use ravenclaws_protocol::wire::{Object, to_value_lossy};
use ravenclaws_protocol::{Raw, Reply};
use serde_json::{Value, json};

pub use self::draw::draw;
pub use self::saved::{load_saved, save};

/// The key of a component in a reply's metadata.
const METADATA_KEY: &str = "ravenclaws/component";
/// A few templates could make a reply many times as large, so a call whose arguments and reply
/// together exceed this has no component.
const MAX_CALL_BYTES: usize = 1 << 20;

/// Fills in a component's props from a call. There is no `reply` while the call runs. Returns
/// `None` if the call is too large.
pub fn fill(component: &Component, arguments: &Raw, reply: Option<&Reply>) -> Option<Value> {
    let reply_bytes = reply.map_or(0, |reply| reply.body().as_str().len());
    if arguments.as_str().len() + reply_bytes > MAX_CALL_BYTES {
        return None;
    }

    let scope = json!({
        "arguments": to_value_lossy(arguments),
        "result": reply.map(result_value),
    });
    let props = template::expand_members(&component.props, &scope);
    Some(json!({"component": component.component, "props": props}))
}

/// Adds a filled component to a reply's metadata. A reply whose metadata is not an object is left
/// as it is.
pub fn attach(reply: Reply, component: &Value) -> Reply {
    let body = Object::or_empty(Some(reply.body()));
    let metadata_key = reply.metadata_key();
    if let Some(metadata) = body.json(metadata_key)
        && !metadata.starts_with('{')
    {
        return reply;
    }

    let body = body.set_in(metadata_key, METADATA_KEY, &component.to_string());
    reply.with_body(body.into())
}

/// The component in a reply's metadata, if it has one.
pub fn attached(reply: &Reply) -> Option<Value> {
    let body = Object::new(reply.body())?;
    let metadata = body.object(reply.metadata_key())?;
    Some(to_value_lossy(&metadata.get(METADATA_KEY)?))
}

/// What `{{result}}` stands for. That is the first of these which the reply has: an error, its
/// structured content, a JSON object or array in its first text, or `{"text": ...}`.
fn result_value(reply: &Reply) -> Value {
    if let Reply::Error(error) = reply {
        return to_value_lossy(error);
    }
    let body = Object::or_empty(Some(reply.body()));
    if let Some(structured) = body.get("structuredContent") {
        return to_value_lossy(&structured);
    }

    let text = first_text(&body);
    if let Some(text) = &text
        && let Ok(parsed) = serde_json::from_str::<Value>(text)
        && (parsed.is_object() || parsed.is_array())
    {
        return parsed;
    }
    json!({"text": text})
}

fn first_text(result: &Object) -> Option<String> {
    for block in &result.items("content")? {
        if let Some(block) = Object::new(block)
            && let Some(text) = block.string("text")
        {
            return Some(text.into_owned());
        }
    }
    None
}
