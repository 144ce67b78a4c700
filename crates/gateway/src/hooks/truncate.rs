//! `truncate`: a reply keeps as many bytes as it is given, from its start, and says that it was cut.

use ravenclaws_protocol::Reply;
use ravenclaws_protocol::text::{self, quoted};
use ravenclaws_protocol::wire::Object;
use serde_json::json;

pub fn truncate(reply: Reply, most: usize) -> Reply {
    let Some(body) = Object::new(reply.body()).filter(|_| reply.body().as_str().len() > most)
    else {
        return reply;
    };
    let note = format!(
        "[ravenclaws] The reply was cut to {most} bytes by the `truncate` hook; ask for less at a time."
    );
    let fits = |key| body.json(key).is_none_or(|text| text.len() <= most);
    if let Reply::Error(_) = reply {
        let message = body.string("message").unwrap_or_default();
        let shorter = body.without(&["message", "data"]).with(
            "message",
            &quoted(format!("{}\n{note}", text::truncate(&message, most))),
        );
        return if message.len() <= most && fits("data") {
            reply
        } else {
            reply.with_body(shorter.into())
        };
    }
    let (mut blocks, mut room, mut is_cut) = (Vec::new(), most, !fits("structuredContent"));
    for block in body.items("content").unwrap_or_default() {
        let block = Object::or_empty(Some(&block));
        let resource = block.object_or_empty("resource");
        let text = block.string("text").or(resource.string("text"));
        let size = text
            .as_ref()
            .map_or(block.raw().as_str().len(), |text| text.len());
        let start = text
            .as_ref()
            .map(|text| quoted(text::truncate(text, room)))
            .filter(|_| room > 0);
        blocks.extend(match start {
            _ if size <= room => Some(block.raw().as_str().into()),
            Some(start) if block.json("text").is_some() => Some(block.set("text", &start).finish()),
            start => start.map(|start| block.set_in("resource", "text", &start).finish()),
        });
        is_cut |= size > room;
        // A picture that does not fit leaves its room to the text after it.
        room = room
            .checked_sub(size)
            .unwrap_or(if text.is_some() { 0 } else { room });
    }
    blocks.push(json!({"type": "text", "text": note}).to_string());
    // Half of a structure would be another structure.
    let dropped = if fits("structuredContent") {
        &["content"][..]
    } else {
        &["content", "structuredContent"]
    };
    let shorter = body
        .without(dropped)
        .with("content", &format!("[{}]", blocks.join(",")));
    if is_cut {
        reply.with_body(shorter.into())
    } else {
        reply
    }
}
