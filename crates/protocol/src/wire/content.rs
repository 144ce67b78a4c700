//! Turns a reply into plain text, for a terminal or a model.

use super::Object;
use crate::{Raw, Reply};

/// Returns an error's message, or the text of a result's content blocks, one to a line.
///
/// A picture, a sound or a binary resource is named, and not spelt out. A result with no blocks is
/// shown as JSON.
pub fn reply_text(reply: &Reply) -> String {
    let body = Object::or_empty(Some(reply.body()));
    if let Reply::Error(_) = reply {
        let message = body.string("message");
        return message.unwrap_or("the call failed".into()).into_owned();
    }

    // A tool's result has `content`, and that of `resources/read` has `contents`.
    let blocks = body
        .items("content")
        .or_else(|| body.items("contents"))
        .unwrap_or_default();
    if blocks.is_empty() {
        let structured = body.json("structuredContent");
        return structured.unwrap_or(reply.body().as_str()).into();
    }

    let texts: Vec<String> = blocks.iter().map(block_text).collect();
    texts.join("\n")
}

fn block_text(raw: &Raw) -> String {
    let block = Object::or_empty(Some(raw));
    // An embedded resource has its text or data one level down.
    let content = block.object("resource").unwrap_or(block);

    if let Some(text) = content.string("text") {
        return text.into_owned();
    }
    if content.json("data").is_some() || content.json("blob").is_some() {
        let kind = content.string("mimeType").unwrap_or("binary data".into());
        return format!("[{kind}, not shown]");
    }
    raw.as_str().into()
}
