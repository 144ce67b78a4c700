//! The HTTP headers that mirror parts of a request's body.
//!
//! They are `Mcp-Name`, and an `Mcp-Param-*` for each argument that a tool's input schema marks with
//! `x-mcp-header`. The same code writes our headers and checks a client's.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};

use super::schema::one_or_many;
use super::{F64_EXACT_LIMIT, Object};
use crate::Raw;
use crate::text::truncate;

pub const VERSION_HEADER: &str = "mcp-protocol-version";
pub const SESSION_HEADER: &str = "mcp-session-id";
pub const METHOD_HEADER: &str = "mcp-method";
pub const NAME_HEADER: &str = "mcp-name";

/// The media type of a stream of server-sent events.
pub const EVENT_STREAM: &str = "text/event-stream";
/// The media type of JSON.
pub const JSON: &str = "application/json";

/// The schema keyword that marks an argument as mirrored. Its value names the header.
const HEADER_KEYWORD: &str = "x-mcp-header";
/// Keywords whose values are data and not schemas, so that a mark inside them means nothing.
const DATA_KEYWORDS: [&str; 4] = ["const", "default", "enum", "examples"];
/// The characters other than letters and digits that a header's name may have (RFC 9110, 5.6.2).
const TOKEN_PUNCTUATION: &str = "!#$%&'*+-.^_`|~";
/// How much of an invalid mark is quoted in a message.
const MAX_QUOTED_BYTES: usize = 100;

/// These enclose a header's value that is encoded in Base64.
const ENCODED_PREFIX: &str = "=?base64?";
const ENCODED_SUFFIX: &str = "?=";

/// An argument of a tool that is repeated in a header.
pub struct MirroredArgument {
    /// The header's name, in lower case.
    pub header: String,
    /// The keys that lead from the arguments object to this argument.
    path: Vec<String>,
}

/// What is wrong with an `x-mcp-header` mark.
#[derive(Debug, thiserror::Error)]
enum InvalidMark {
    #[error("is not a header's name")]
    Name,
    #[error("is not on a plain property")]
    Position,
    #[error("is not on a string, an integer or a boolean")]
    Type,
    #[error("is used twice")]
    Duplicate,
}

/// Returns the mirrored arguments of a tool, or a message that says why its marks are not valid.
pub fn mirrored_arguments(tool: &Object) -> Result<Vec<MirroredArgument>, String> {
    let Some(schema) = tool.get("inputSchema") else {
        return Ok(Vec::new());
    };
    if !schema.as_str().contains(HEADER_KEYWORD) {
        return Ok(Vec::new());
    }

    let schema: Value = schema
        .decode()
        .map_err(|error| format!("its input schema cannot be read: {error}"))?;
    let mut found = Vec::new();
    collect_marks(&schema, Some(&[]), &mut found)?;
    Ok(found)
}

/// Adds the marks in `schema` and its subschemas to `found`.
///
/// `path` names the argument that `schema` describes. It is `None` below any keyword other than
/// `properties`, where no mark is allowed.
fn collect_marks(
    schema: &Value,
    path: Option<&[String]>,
    found: &mut Vec<MirroredArgument>,
) -> Result<(), String> {
    if let Value::Array(items) = schema {
        for item in items {
            collect_marks(item, None, found)?;
        }
    }
    let Value::Object(keywords) = schema else {
        return Ok(());
    };

    for (keyword, value) in keywords {
        if keyword == HEADER_KEYWORD {
            let argument = parse_mark(value, schema, path, found).map_err(|why| {
                let mark = value.to_string();
                let mark = truncate(&mark, MAX_QUOTED_BYTES);
                format!("its {HEADER_KEYWORD} {mark} {why}")
            })?;
            found.push(argument);
        } else if keyword == "properties"
            && let Value::Object(properties) = value
        {
            collect_property_marks(properties, path, found)?;
        } else if !DATA_KEYWORDS.contains(&keyword.as_str()) {
            collect_marks(value, None, found)?;
        }
    }
    Ok(())
}

fn collect_property_marks(
    properties: &Map<String, Value>,
    parent_path: Option<&[String]>,
    found: &mut Vec<MirroredArgument>,
) -> Result<(), String> {
    for (name, property) in properties {
        let mut path = parent_path.map(<[String]>::to_vec);
        if let Some(path) = &mut path {
            path.push(name.clone());
        }
        collect_marks(property, path.as_deref(), found)?;
    }
    Ok(())
}

/// Checks the `mark` on `schema`, which describes the argument at `path`.
fn parse_mark(
    mark: &Value,
    schema: &Value,
    path: Option<&[String]>,
    earlier: &[MirroredArgument],
) -> Result<MirroredArgument, InvalidMark> {
    let name = match mark.as_str() {
        Some(name) if is_token(name) => name,
        _ => return Err(InvalidMark::Name),
    };
    let path = match path {
        Some(path) if !path.is_empty() => path.to_vec(),
        _ => return Err(InvalidMark::Position),
    };
    if !has_mirrorable_type(schema) {
        return Err(InvalidMark::Type);
    }

    let header = format!("mcp-param-{}", name.to_ascii_lowercase());
    if earlier.iter().any(|other| other.header == header) {
        return Err(InvalidMark::Duplicate);
    }
    Ok(MirroredArgument { header, path })
}

fn is_token(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || TOKEN_PUNCTUATION.contains(c))
}

/// Whether `schema` allows a string, an integer or a boolean, and besides those only `null`.
fn has_mirrorable_type(schema: &Value) -> bool {
    let mut allows_scalar = false;
    for name in one_or_many(&schema["type"]) {
        match name.as_str() {
            Some("string" | "integer" | "boolean") => allows_scalar = true,
            Some("null") => {}
            _ => return false,
        }
    }
    allows_scalar
}

impl MirroredArgument {
    /// Returns this argument, unless it is missing, `null`, an object or an array.
    fn find_in(&self, arguments: &Raw) -> Option<Raw> {
        let mut value = arguments.clone();
        for key in &self.path {
            value = Object::new(&value)?.get(key)?;
        }

        if value.as_str().starts_with(['n', '{', '[']) {
            return None;
        }
        Some(value)
    }

    /// Returns the header's value for these arguments, before encoding. Returns `None` if there is
    /// to be no header.
    pub fn header_value(&self, arguments: &Raw) -> Option<String> {
        let value = self.find_in(arguments)?;
        if let Ok(text) = value.decode::<String>() {
            return Some(text);
        }

        // An integer has one spelling in a header, even if the body writes it as `1.0` or `1e0`.
        if let Ok(number) = value.decode::<f64>()
            && number.fract() == 0.0
            && number.abs() < F64_EXACT_LIMIT
        {
            return Some(number.to_string());
        }
        Some(value.as_str().into())
    }

    /// Whether a decoded header, or its absence, agrees with these arguments. Numbers are compared
    /// as numbers.
    pub fn agrees(&self, arguments: &Raw, header: Option<&str>) -> bool {
        if self.header_value(arguments).as_deref() == header {
            return true;
        }

        if let Some(header) = header
            && let Ok(in_header) = header.parse::<f64>()
            && let Some(argument) = self.find_in(arguments)
            && let Ok(in_body) = argument.decode::<f64>()
        {
            return in_body == in_header;
        }
        false
    }
}

/// Returns the Base64 text inside `value`, if `value` has the encoded form.
fn base64_payload(value: &str) -> Option<&str> {
    value
        .strip_prefix(ENCODED_PREFIX)?
        .strip_suffix(ENCODED_SUFFIX)
}

/// Returns `text` as a header's value. It is encoded in Base64 if HTTP could not carry it is,
/// or if it would be mistaken for an encoded value.
pub fn encode(text: &str) -> Cow<'_, str> {
    let is_printable_ascii = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_printable_ascii && text.trim() == text && base64_payload(text).is_none() {
        return Cow::Borrowed(text);
    }

    let payload = STANDARD.encode(text);
    Cow::Owned(format!("{ENCODED_PREFIX}{payload}{ENCODED_SUFFIX}"))
}

/// The inverse of [`encode`]. Returns `None` if `value` is not ASCII, or is badly encoded.
pub fn decode(value: &[u8]) -> Option<String> {
    let text = str::from_utf8(value).ok()?;
    if !text.is_ascii() {
        return None;
    }

    let Some(payload) = base64_payload(text) else {
        return Some(text.into());
    };
    let bytes = STANDARD.decode(payload).ok()?;
    String::from_utf8(bytes).ok()
}
