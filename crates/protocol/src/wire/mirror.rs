//! The HTTP headers that mirror a request's body: `Mcp-Name`, and an `Mcp-Param-*` for each argument
//! that a tool marks with `x-mcp-header`. The same code writes ours and checks a client's.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::Object;
use crate::Raw;
use crate::text::truncate;

pub const VERSION_HEADER: &str = "mcp-protocol-version";
pub const SESSION_HEADER: &str = "mcp-session-id";
pub const METHOD_HEADER: &str = "mcp-method";
pub const NAME_HEADER: &str = "mcp-name";
pub const EVENT_STREAM: &str = "text/event-stream";
pub const JSON: &str = "application/json";

const MARK: &str = "x-mcp-header";
/// Keywords whose values are data, where the mark's name means nothing.
const DATA_KEYWORDS: [&str; 4] = ["const", "default", "enum", "examples"];

/// An argument that is mirrored.
pub struct Mirrored {
    /// In lower case.
    pub header: String,
    path: Vec<String>,
}

/// The mirrored arguments of a tool, or why its marks are not valid.
pub fn mirrored(tool: &Object) -> Result<Vec<Mirrored>, String> {
    let mut found = Vec::new();
    if let Some(schema) = tool
        .get("inputSchema")
        .filter(|schema| schema.as_str().contains(MARK))
    {
        let schema = schema
            .decode()
            .map_err(|error| format!("its input schema cannot be read: {error}"))?;
        gather(&schema, Some(Vec::new()), &mut found)?;
    }
    Ok(found)
}

/// `path` is `None` below any keyword but `properties`.
fn gather(
    schema: &Value,
    path: Option<Vec<String>>,
    found: &mut Vec<Mirrored>,
) -> Result<(), String> {
    schema
        .as_array()
        .into_iter()
        .flatten()
        .try_for_each(|item| gather(item, None, found))?;
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            (MARK, _) => {
                let invalid =
                    |why| format!("its {MARK} {} {why}", truncate(&value.to_string(), 100));
                let is_token = |name: &&str| {
                    !name.is_empty()
                        && name
                            .chars()
                            .all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
                };
                let name = value
                    .as_str()
                    .filter(is_token)
                    .ok_or_else(|| invalid("is not a header's name"))?;
                let path = path.clone().filter(|path| !path.is_empty());
                let path = path.ok_or_else(|| invalid("is not on a plain property"))?;
                let header = format!("mcp-param-{}", name.to_ascii_lowercase());
                let types = schema["type"]
                    .as_array()
                    .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
                let is_simple =
                    |kind: &Value| matches!(kind.as_str(), Some("string" | "integer" | "boolean"));
                if !types.iter().any(is_simple)
                    || !types.iter().all(|kind| is_simple(kind) || kind == "null")
                {
                    return Err(invalid("is not on a string, an integer or a boolean"));
                }
                if found.iter().any(|other| other.header == header) {
                    return Err(invalid("is used twice"));
                }
                found.push(Mirrored { header, path });
            }
            ("properties", Value::Object(properties)) => {
                properties.iter().try_for_each(|(name, property)| {
                    gather(
                        property,
                        path.as_ref()
                            .map(|path| [&path[..], std::slice::from_ref(name)].concat()),
                        found,
                    )
                })?
            }
            _ if DATA_KEYWORDS.contains(&keyword.as_str()) => {}
            _ => gather(value, None, found)?,
        }
    }
    Ok(())
}

impl Mirrored {
    fn argument(&self, arguments: &Raw) -> Option<Raw> {
        let value = self
            .path
            .iter()
            .try_fold(arguments.clone(), |holder, key| {
                Object::new(&holder)?.get(key)
            })?;
        (!value.as_str().starts_with(['n', '{', '['])).then_some(value)
    }

    /// What the header says of these arguments, before encoding. `None` if there is to be no header.
    pub fn value(&self, arguments: &Raw) -> Option<String> {
        let value = self.argument(arguments)?;
        let whole = value
            .decode::<f64>()
            .ok()
            .filter(|number| number.fract() == 0.0 && number.abs() < 2f64.powi(53));
        Some(
            value
                .decode()
                .ok()
                .or(whole.map(|number| number.to_string()))
                .unwrap_or_else(|| value.as_str().into()),
        )
    }

    /// Whether a decoded header agrees with these arguments. Numbers are compared as numbers.
    pub fn agrees(&self, arguments: &Raw, header: Option<&str>) -> bool {
        let number = self
            .argument(arguments)
            .and_then(|value| value.decode::<f64>().ok());
        self.value(arguments).as_deref() == header
            || (number.is_some() && number == header.and_then(|text| text.parse().ok()))
    }
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// `text` as a header's value.
pub fn encode(text: &str) -> Cow<'_, str> {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    if is_plain && wrapped(text).is_none() {
        text.into()
    } else {
        format!("=?base64?{}?=", STANDARD.encode(text)).into()
    }
}

/// `None` if the value is not one that [`encode`] could have made.
pub fn decode(value: &[u8]) -> Option<String> {
    let text = str::from_utf8(value).ok().filter(|text| text.is_ascii())?;
    wrapped(text).map_or(Some(text.into()), |encoded| {
        String::from_utf8(STANDARD.decode(encoded).ok()?).ok()
    })
}
