//! A tool's result as a component: its props filled in from the result, for a client or for our own terminal.

mod draw;
mod kept;

pub use draw::draw;
pub use kept::{keep, kept};
use ravenclaws_config::components::Component;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Raw, Reply, wire};
use serde_json::{Value, json};

const KEY: &str = "ravenclaws/component";
/// A few templates could make a reply many times as large, so one past this has no component.
const MAX_BYTES: usize = 1 << 20;

/// What `{{result}}` stands for: the structured content, or else the JSON in the first text, or else that text.
fn result_of(reply: &Reply) -> Value {
    let body = Object::or_empty(Some(reply.body()));
    if let Reply::Error(error) = reply {
        return wire::to_value_lossy(error);
    }
    let text = body
        .items("content")
        .unwrap_or_default()
        .iter()
        .find_map(|block| Some(Object::new(block)?.string("text")?.into_owned()));
    let parsed = || {
        serde_json::from_str::<Value>(text.as_ref()?)
            .ok()
            .filter(|value| value.is_object() || value.is_array())
    };
    body.get("structuredContent")
        .map(|it| wire::to_value_lossy(&it))
        .or_else(parsed)
        .unwrap_or_else(|| json!({"text": text}))
}

fn look_up<'a>(scope: &'a Value, path: &str) -> &'a Value {
    path.trim()
        .split(['.', '[', ']'])
        .filter(|step| !step.is_empty())
        .fold(scope, |value, step| match step.parse::<usize>() {
            Ok(index) if value.is_array() => &value[index],
            _ => &value[step],
        })
}

/// A string that is one template becomes that value. What is filled in is never read for templates itself.
fn filled(prop: &Value, scope: &Value) -> Value {
    match prop {
        Value::Array(items) => items.iter().map(|item| filled(item, scope)).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| (key.clone(), filled(value, scope)))
            .collect(),
        Value::String(text) => {
            let mut pieces = text.split("{{");
            let (start, rest) = (
                pieces.next().unwrap_or_default(),
                pieces
                    .map(|piece| (piece, piece.split_once("}}")))
                    .collect::<Vec<_>>(),
            );
            if let ("", [(_, Some((path, "")))]) = (start, &rest[..]) {
                return look_up(scope, path).clone();
            }
            let piece = |(whole, parts): &(&str, Option<(&str, &str)>)| match parts {
                Some((path, after)) => draw::plain(look_up(scope, path)) + after,
                None => format!("{{{{{whole}"),
            };
            (start.to_owned() + &rest.iter().map(piece).collect::<String>()).into()
        }
        other => other.clone(),
    }
}

/// There is no `reply` while the call runs.
pub fn fill(
    Component { component, props }: &Component,
    arguments: &Raw,
    reply: Option<&Reply>,
) -> Option<Value> {
    (arguments.as_str().len() + reply.map_or(0, |reply| reply.body().as_str().len()) <= MAX_BYTES)
        .then_some(())?;
    let scope =
        json!({"arguments": wire::to_value_lossy(arguments), "result": reply.map(result_of)});
    Some(json!({"component": component, "props": filled(&Value::Object(props.clone()), &scope)}))
}

pub fn attach(reply: Reply, component: &Value) -> Reply {
    let (body, holder) = (Object::or_empty(Some(reply.body())), reply.metadata_key());
    match body.json(holder).is_some_and(|text| !text.starts_with('{')) {
        true => reply,
        false => reply.with_body(body.set_in(holder, KEY, &component.to_string()).into()),
    }
}

pub fn attached(reply: &Reply) -> Option<Value> {
    Some(wire::to_value_lossy(
        &Object::new(reply.body())?
            .object(reply.metadata_key())?
            .get(KEY)?,
    ))
}
