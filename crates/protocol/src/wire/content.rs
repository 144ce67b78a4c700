//! A reply as plain text, for a terminal or a model.

use super::Object;
use crate::Reply;

/// A picture, a sound or a binary resource is named, and not spelt out.
pub fn text_of(reply: &Reply) -> String {
    let body = Object::or_empty(Some(reply.body()));
    if let Reply::Error(_) = reply {
        return body
            .string("message")
            .unwrap_or("the call failed".into())
            .into();
    }
    let blocks = body
        .items("content")
        .or_else(|| body.items("contents"))
        .unwrap_or_default();
    let texts = blocks.iter().map(|raw| {
        let block = Object::or_empty(Some(raw));
        let inner = block.object("resource").unwrap_or(block);
        let is_binary = inner.text("data").or(inner.text("blob")).is_some();
        let named = || {
            format!(
                "[{}, not shown]",
                inner.string("mimeType").unwrap_or("binary data".into())
            )
        };
        inner.string("text").map_or_else(
            || {
                if is_binary {
                    named()
                } else {
                    raw.as_str().into()
                }
            },
            String::from,
        )
    });
    match blocks.is_empty() {
        true => body
            .text("structuredContent")
            .unwrap_or(reply.body().as_str())
            .into(),
        false => texts.collect::<Vec<_>>().join("\n"),
    }
}
