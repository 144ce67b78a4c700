//! The `truncate` hook. A reply keeps a given number of bytes from its start, and says that it was
//! cut. A reply that fits is returned untouched.

use ravenclaws_protocol::text::{self, quoted};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Raw, Reply};
use serde_json::json;

/// Cuts the content of a result, or the message of an error, to `max_bytes`.
pub fn truncate_reply(reply: Reply, max_bytes: usize) -> Reply {
    if reply.body().as_str().len() <= max_bytes {
        return reply;
    }
    let Some(body) = Object::new(reply.body()) else {
        return reply;
    };

    let truncated = match reply {
        Reply::Error(_) => truncate_error(&body, max_bytes),
        _ => truncate_result(&body, max_bytes),
    };
    match truncated {
        Some(body) => reply.with_body(body),
        None => reply,
    }
}

/// The error with a shorter message and no `data`. `None` if both fit.
fn truncate_error(error: &Object, max_bytes: usize) -> Option<Raw> {
    let message = error.string("message").unwrap_or_default();
    if message.len() <= max_bytes && member_fits(error, "data", max_bytes) {
        return None;
    }

    let start = text::truncate(&message, max_bytes);
    let message = format!("{start}\n{}", truncation_note(max_bytes));
    let truncated = error
        .without(&["message", "data"])
        .with("message", &quoted(message));
    Some(truncated.into())
}

/// The result with as much content as fits. `None` if nothing has to be cut.
fn truncate_result(result: &Object, max_bytes: usize) -> Option<Raw> {
    let mut content = LimitedContent::new(max_bytes);
    for block in result.items("content").unwrap_or_default() {
        content.push(&Object::or_empty(Some(&block)));
    }

    let structure_fits = member_fits(result, "structuredContent", max_bytes);
    if !content.was_cut && structure_fits {
        return None;
    }

    let mut blocks = content.blocks;
    blocks.push(json!({"type": "text", "text": truncation_note(max_bytes)}).to_string());

    // Structured content is kept or dropped whole, because half of it would be another structure.
    let other_members = if structure_fits {
        result.without(&["content"])
    } else {
        result.without(&["content", "structuredContent"])
    };
    let truncated = other_members.with("content", &format!("[{}]", blocks.join(",")));
    Some(truncated.into())
}

/// The content blocks of a result, as far as they fit.
struct LimitedContent {
    /// The JSON of each block that is kept.
    blocks: Vec<String>,
    bytes_left: usize,
    /// Whether a block has been shortened or dropped.
    was_cut: bool,
}

impl LimitedContent {
    fn new(max_bytes: usize) -> Self {
        Self {
            blocks: Vec::new(),
            bytes_left: max_bytes,
            was_cut: false,
        }
    }

    /// Keeps `block`, or the start of its text, or nothing of it. A block with text counts for the
    /// length of that text, and any other block for the length of its JSON.
    fn push(&mut self, block: &Object) {
        let resource = block.object_or_empty("resource");
        let block_text = block.string("text").or(resource.string("text"));
        let size = match &block_text {
            Some(block_text) => block_text.len(),
            None => block.raw().as_str().len(),
        };

        if size <= self.bytes_left {
            self.blocks.push(block.raw().as_str().into());
            self.bytes_left -= size;
            return;
        }

        self.was_cut = true;
        // A picture that does not fit leaves its room to the text after it.
        let Some(block_text) = block_text else {
            return;
        };
        if self.bytes_left > 0 {
            let start = text::truncate(&block_text, self.bytes_left);
            self.blocks.push(with_text(block, start));
        }
        self.bytes_left = 0;
    }
}

/// The JSON of a text block, or of an embedded resource, with its text replaced.
fn with_text(block: &Object, new_text: &str) -> String {
    let json = quoted(new_text);
    if block.json("text").is_some() {
        block.set("text", &json).finish()
    } else {
        block.set_in("resource", "text", &json).finish()
    }
}

fn member_fits(object: &Object, key: &str, max_bytes: usize) -> bool {
    object.json(key).is_none_or(|json| json.len() <= max_bytes)
}

fn truncation_note(max_bytes: usize) -> String {
    format!(
        "[ravenclaws] The reply was cut to {max_bytes} bytes by the `truncate` hook; \
         ask for less at a time."
    )
}
