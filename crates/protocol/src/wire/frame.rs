//! One JSON-RPC frame: reading its envelope, and the pieces from which our own frames are written.
//!
//! A frame is scanned once. Besides what kind of message it is, the scan finds whether another
//! parser might read it differently than we do.

use super::object::Object;
use super::scan::{self, INNER_DEPTH, MalformedJson, MemberSpan, Outline};
use crate::text::truncate;
use crate::{Raw, Reply};

/// How many members a frame's two outer levels may have. Remembering where one lies can take many
/// times the member's own bytes.
const MAX_MEMBERS: usize = 100_000;
/// How much of a repeated key is quoted in a message.
const MAX_QUOTED_KEY_BYTES: usize = 100;
const BYTE_ORDER_MARK: char = '\u{feff}';

const ENVELOPE_KEYS: &[&str] = &["jsonrpc", "id", "method", "params", "result", "error"];
/// The members of a result that hooks and the policy read.
const CHECKED_RESULT_KEYS: [&str; 5] = [
    "content",
    "structuredContent",
    "isError",
    "resultType",
    "inputRequests",
];

/// What a frame holds. An `id` is present only if it is a string or a number.
pub enum Message {
    /// A request, or a notification if it has no `id`.
    Request {
        id: Option<Raw>,
        method: String,
        params: Object,
    },
    Response {
        id: Option<Raw>,
        reply: Reply,
    },
    /// An array, whose items have not yet been read as messages.
    Batch(Vec<Raw>),
    /// Valid JSON that is not valid JSON-RPC.
    Invalid {
        id: Option<Raw>,
        why: &'static str,
    },
}

/// A frame that is valid JSON.
pub struct Frame {
    pub message: Message,
    /// Why two parsers might read this frame differently, if they might.
    pub ambiguity: Option<String>,
}

impl Frame {
    /// Reads one frame. Fails if `line` is not JSON, or is nested too deeply or too wide.
    pub fn parse(line: Vec<u8>, max_depth: u64) -> Result<Self, MalformedJson> {
        let (source, outline) = validate(line, max_depth)?;
        let mut ambiguity = outline.repeated_key.as_deref().map(describe_repeated_key);
        let members = outline.members.into_iter();

        let message = match source.as_str().trim_start().as_bytes().first() {
            Some(b'[') => Message::Batch(members.map(|item| source.slice(item.value)).collect()),
            Some(b'{') => {
                let (inner, outer) = members.partition(|member| member.depth == INNER_DEPTH);
                let span = 0..source.as_str().len();
                let envelope = Object::from_parts(source, span, outer);
                if ambiguity.is_none()
                    && let Some(key) = envelope.find_lookalike_key(ENVELOPE_KEYS)
                {
                    ambiguity = Some(Self::describe_lookalike_key(&key));
                }
                read_message(&envelope, inner)
            }
            _ => invalid(None, "a message must be a JSON object"),
        };
        Ok(Self { message, ambiguity })
    }

    /// Describes the ambiguity that a key found by [`Object::find_lookalike_key`] causes.
    pub fn describe_lookalike_key(key: &str) -> String {
        format!("the key `{key}` differs only in case from one that is checked")
    }
}

/// Checks that `bytes` are JSON within the limits. Returns them as one line, and their outline.
fn validate(bytes: Vec<u8>, max_depth: u64) -> Result<(Raw, Outline), MalformedJson> {
    let mut text = String::from_utf8(bytes).map_err(|_| MalformedJson::Encoding)?;
    if text.starts_with(BYTE_ORDER_MARK) {
        text.remove(0);
    }

    let outline = scan::bounded_outline(&text, max_depth as usize, MAX_MEMBERS)?;
    if outline.has_control_bytes {
        // In valid JSON these lie between tokens, so spaces mean the same and move no offset. A
        // reader that ends lines at a carriage return would otherwise see a second frame there.
        text = text.replace(['\r', '\n', '\t'], " ");
    }
    Ok((Raw::new(text), outline))
}

fn describe_repeated_key(key: &str) -> String {
    let key = truncate(key, MAX_QUOTED_KEY_BYTES);
    format!("the key `{key}` appears twice in one object")
}

/// Reads a JSON object that did not come in a frame, as strictly as one that did.
pub fn parse_strict_object(text: &[u8], max_depth: u64) -> Result<Object, String> {
    let (source, outline) = validate(text.into(), max_depth).map_err(|why| why.to_string())?;
    if let Some(key) = outline.repeated_key {
        return Err(describe_repeated_key(&key));
    }

    let text = source.as_str();
    let start = text.len() - text.trim_start().len();
    let end = text.trim_end().len();
    Object::new(&source.slice(start..end)).ok_or_else(|| "it is not a JSON object".into())
}

fn invalid(id: Option<Raw>, why: &'static str) -> Message {
    Message::Invalid { id, why }
}

/// Decides what kind of message `envelope` is. `inner_members` are those of the objects directly
/// inside it.
fn read_message(envelope: &Object, inner_members: Vec<MemberSpan>) -> Message {
    let mut id = envelope.get("id");
    let has_invalid_id = id.as_ref().is_some_and(|id| !is_valid_id(id));
    if has_invalid_id {
        id = None;
    }

    if envelope.string("jsonrpc").as_deref() != Some("2.0") {
        return invalid(id, "`jsonrpc` must be \"2.0\"");
    }
    if envelope.json("method").is_none() {
        return read_response(envelope, id, inner_members);
    }
    if has_invalid_id {
        return invalid(id, "`id` must be a string or a number");
    }
    read_request(envelope, id, inner_members)
}

fn is_valid_id(id: &Raw) -> bool {
    id.as_str().starts_with(scan::starts_string_or_number)
}

fn read_request(envelope: &Object, id: Option<Raw>, inner_members: Vec<MemberSpan>) -> Message {
    let Some(method) = envelope.string("method") else {
        return invalid(id, "`method` must be a string");
    };

    let params = match envelope.json("params") {
        None | Some("null") => Some(Object::empty()),
        Some(_) => envelope.scanned_object("params", inner_members),
    };
    let Some(params) = params else {
        return invalid(id, "`params` must be an object");
    };

    Message::Request {
        id,
        method: method.into_owned(),
        params,
    }
}

fn read_response(envelope: &Object, id: Option<Raw>, inner_members: Vec<MemberSpan>) -> Message {
    // If a response has both an error and a result, the error counts.
    if let Some(error) = envelope.get("error")
        && error.as_str() != "null"
    {
        let reply = Reply::Error(error);
        return Message::Response { id, reply };
    }

    let Some(result) = envelope.scanned_object("result", inner_members) else {
        return invalid(
            id,
            "a message needs a `method`, a `result` object or an `error`",
        );
    };
    if !result.has_unambiguous_keys(&CHECKED_RESULT_KEYS) {
        return invalid(
            id,
            "a key of its result is repeated, escaped, or differs only in case from one that is checked",
        );
    }

    let reply = Reply::Result {
        body: result.raw(),
        failed: result.is_true("isError"),
    };
    Message::Response { id, reply }
}

/// Returns the `code` of a reply that is an error.
pub fn error_code(reply: &Reply) -> Option<i32> {
    let Reply::Error(error) = reply else {
        return None;
    };
    Object::new(error)?.json("code")?.parse().ok()
}

/// Returns the pieces that together spell a request, so that a large body need not be copied.
///
/// `id` and `params` must be JSON, and `method` must need no escaping.
pub fn request<'a>(id: &'a str, method: &'a str, params: &'a str) -> [&'a str; 7] {
    [
        r#"{"jsonrpc":"2.0","id":"#,
        id,
        r#","method":""#,
        method,
        r#"","params":"#,
        params,
        "}",
    ]
}

/// Like [`request`], for a notification.
pub fn notification<'a>(method: &'a str, params: &'a str) -> [&'a str; 5] {
    [
        r#"{"jsonrpc":"2.0","method":""#,
        method,
        r#"","params":"#,
        params,
        "}",
    ]
}

/// Like [`request`], for a response. A missing `id` is written as `null`.
pub fn response<'a>(id: Option<&'a Raw>, reply: &'a Reply) -> [&'a str; 5] {
    let id = id.map_or("null", Raw::as_str);
    let key = match reply {
        Reply::Result { .. } => r#","result":"#,
        Reply::Error(_) => r#","error":"#,
    };
    [
        r#"{"jsonrpc":"2.0","id":"#,
        id,
        key,
        reply.body().as_str(),
        "}",
    ]
}
