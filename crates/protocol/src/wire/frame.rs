//! One line of the protocol: its envelope read, and the pieces from which ours are written.

use super::object::Object;
use super::scan::{self, Malformed};
use crate::text::truncate;
use crate::{Raw, Reply};

/// Each takes many times its own bytes to remember.
const MAX_MEMBERS: usize = 100_000;
const ENVELOPE: &[&str] = &["jsonrpc", "id", "method", "params", "result", "error"];
/// The members of a result by which hooks and the policy go.
const RESULT: [&str; 5] = [
    "content",
    "structuredContent",
    "isError",
    "resultType",
    "inputRequests",
];

pub enum Message {
    /// A notification has no `id`.
    Request {
        id: Option<Raw>,
        method: String,
        params: Object,
    },
    Response {
        id: Option<Raw>,
        reply: Reply,
    },
    Batch(Vec<Raw>),
    /// JSON, but not JSON-RPC.
    Invalid {
        id: Option<Raw>,
        why: &'static str,
    },
}

pub struct Frame {
    pub message: Message,
    /// Why two parsers might read this frame differently, if they might.
    pub ambiguity: Option<String>,
}

impl Frame {
    pub fn parse(line: Vec<u8>, max_depth: u64) -> Result<Self, Malformed> {
        let (source, outline) = checked(line, max_depth)?;
        let mut ambiguity = outline.repeated_key.as_deref().map(repeated);
        let message = match source.as_str().trim_start().as_bytes().first() {
            Some(b'[') => Message::Batch(
                outline
                    .members
                    .into_iter()
                    .map(|item| source.slice(item.value))
                    .collect(),
            ),
            Some(b'{') => {
                let (inner, outer) = outline
                    .members
                    .into_iter()
                    .partition(|member| member.depth == 2);
                let envelope = Object::from_parts(source.clone(), 0..source.as_str().len(), outer);
                ambiguity = ambiguity.or_else(|| {
                    envelope
                        .lookalike(ENVELOPE)
                        .map(|key| Self::lookalike(&key))
                });
                classify(&envelope, inner)
            }
            _ => Message::Invalid {
                id: None,
                why: "a message must be a JSON object",
            },
        };
        Ok(Self { message, ambiguity })
    }

    /// The ambiguity that a key found by [`Object::lookalike`] causes.
    pub fn lookalike(key: &str) -> String {
        format!("the key `{key}` differs only in case from one that is checked")
    }
}

fn checked(line: Vec<u8>, max_depth: u64) -> Result<(Raw, scan::Outline), Malformed> {
    let mut text = String::from_utf8(line).map_err(|_| Malformed::Encoding)?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    let outline = scan::bounded_outline(&text, max_depth as usize, MAX_MEMBERS)?;
    if outline.has_control_bytes {
        // These lie between tokens. A reader that ends lines at a carriage return would see a second frame there.
        text = text.replace(['\r', '\n', '\t'], " ");
    }
    Ok((Raw::new(text), outline))
}

fn repeated(key: &str) -> String {
    format!(
        "the key `{}` appears twice in one object",
        truncate(key, 100)
    )
}

/// Reads a JSON object that did not come in a frame, as strictly as one that did.
pub fn strict_object(text: &[u8], max_depth: u64) -> Result<Object, String> {
    let (source, outline) = checked(text.into(), max_depth).map_err(|why| why.to_string())?;
    let start = source.as_str().len() - source.as_str().trim_start().len();
    match outline.repeated_key {
        Some(key) => Err(repeated(&key)),
        None => Object::new(&source.slice(start..source.as_str().trim_end().len()))
            .ok_or_else(|| "it is not a JSON object".into()),
    }
}

fn classify(envelope: &Object, inner: Vec<scan::Member>) -> Message {
    let id = envelope.get("id");
    let usable = |id: &Raw| {
        id.as_str()
            .starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit())
    };
    let id_is_odd = id.as_ref().is_some_and(|id| !usable(id));
    let id = id.filter(usable);
    if envelope.string("jsonrpc").as_deref() != Some("2.0") {
        return Message::Invalid {
            id,
            why: "`jsonrpc` must be \"2.0\"",
        };
    }
    if envelope.text("method").is_none() {
        return match (envelope.child("result", inner), envelope.get("error")) {
            (_, Some(error)) if error.as_str() != "null" => Message::Response {
                id,
                reply: Reply::Error(error),
            },
            (Some(result), _) if !result.spells_plainly(&RESULT) => Message::Invalid {
                id,
                why: "a key of its result is repeated, escaped, or differs only in case from one that is checked",
            },
            (Some(result), _) => {
                let failed = result.text("isError") == Some("true");
                Message::Response {
                    id,
                    reply: Reply::Result {
                        body: result.raw(),
                        failed,
                    },
                }
            }
            _ => Message::Invalid {
                id,
                why: "a message needs a `method`, a `result` object or an `error`",
            },
        };
    }
    let params = match envelope.text("params") {
        None | Some("null") => Some(Object::empty()),
        Some(_) => envelope.child("params", inner),
    };
    match (envelope.string("method"), params) {
        _ if id_is_odd => Message::Invalid {
            id,
            why: "`id` must be a string or a number",
        },
        (Some(method), Some(params)) => Message::Request {
            id,
            method: method.into_owned(),
            params,
        },
        (None, _) => Message::Invalid {
            id,
            why: "`method` must be a string",
        },
        (_, None) => Message::Invalid {
            id,
            why: "`params` must be an object",
        },
    }
}

/// The code of an error.
pub fn code_of(reply: &Reply) -> Option<i32> {
    let Reply::Error(error) = reply else {
        return None;
    };
    Object::new(error)?.text("code")?.parse().ok()
}

/// The pieces of a request. `id` and `params` are JSON; `method` needs no escaping.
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

pub fn notification<'a>(method: &'a str, params: &'a str) -> [&'a str; 5] {
    [
        r#"{"jsonrpc":"2.0","method":""#,
        method,
        r#"","params":"#,
        params,
        "}",
    ]
}

pub fn response<'a>(id: Option<&'a Raw>, reply: &'a Reply) -> [&'a str; 5] {
    let key = if matches!(reply, Reply::Error(_)) {
        r#","error":"#
    } else {
        r#","result":"#
    };
    [
        r#"{"jsonrpc":"2.0","id":"#,
        id.map_or("null", Raw::as_str),
        key,
        reply.body().as_str(),
        "}",
    ]
}
