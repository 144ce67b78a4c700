//! Checks the `Mcp-*` headers against the body, so that whatever has routed a request by its
//! headers saw the same call that we run.

use hyper::HeaderMap;
use ravenclaws_protocol::Method;
use ravenclaws_protocol::compat::{Era, STATELESS_VERSION, VERSION_KEY};
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::wire::mirror::{self, METHOD_HEADER, NAME_HEADER, VERSION_HEADER};

use crate::pipeline::{Gate, find_tool};

/// Starts the name of a header that repeats an argument of a tool.
const ARGUMENT_HEADER_PREFIX: &str = "mcp-param-";
/// An error quotes this much of a header's value.
const MAX_QUOTED_BYTES: usize = 100;

/// What is wrong with one of a request's `Mcp-*` headers.
#[derive(Debug, thiserror::Error)]
pub(super) enum McpHeaderError {
    #[error("the header {name} is not well encoded")]
    Malformed { name: String },
    #[error("the header {name} is given twice")]
    Repeated { name: String },
    #[error("the header {name} says `{value}`, and the body does not")]
    Mismatch { name: String, value: String },
    #[error("a {STATELESS_VERSION} request needs the header {name}")]
    Missing { name: String },
}

impl McpHeaderError {
    fn disagreement(name: &str, value: Option<&str>) -> Self {
        let name = name.into();
        match value {
            Some(value) => Self::Mismatch {
                name,
                value: truncate(value, MAX_QUOTED_BYTES).into(),
            },
            None => Self::Missing { name },
        }
    }
}

/// A header's decoded value, or `None` if the request does not have the header.
pub(super) fn decoded_value(
    headers: &HeaderMap,
    name: &str,
) -> Result<Option<String>, McpHeaderError> {
    let mut values = headers.get_all(name).iter();
    let Some(value) = values.next() else {
        return Ok(None);
    };
    if values.next().is_some() {
        return Err(McpHeaderError::Repeated { name: name.into() });
    }

    match mirror::decode(value.as_bytes()) {
        Some(decoded) => Ok(Some(decoded)),
        None => Err(McpHeaderError::Malformed { name: name.into() }),
    }
}

/// Checks a request's headers against its method and parameters. If its era mirrors the body in
/// headers, the request must have all of them. Otherwise it may leave them out, but those that it
/// has must agree.
pub(super) async fn check(
    headers: &HeaderMap,
    method: &str,
    params: &Object,
    era: Era,
    gate: &Gate,
) -> Result<(), McpHeaderError> {
    if let Some(version) = params.object_or_empty("_meta").string(VERSION_KEY) {
        check_header(headers, VERSION_HEADER, Some(&version), era)?;
    }
    check_header(headers, METHOD_HEADER, Some(method), era)?;

    let Some(method) = Method::from_name(method) else {
        return Ok(());
    };
    let has_name_header = method.may_require_input() || method.is_about_task();
    if !has_name_header {
        return Ok(());
    }
    let target = params.string(method.target_key());
    check_header(headers, NAME_HEADER, target.as_deref(), era)?;

    if method == Method::CallTool
        && (era.mirrors_headers() || has_argument_headers(headers))
        && let Some(tool_name) = target
    {
        check_arguments(headers, &tool_name, params, era, gate).await?;
    }
    Ok(())
}

fn check_header(
    headers: &HeaderMap,
    name: &str,
    in_body: Option<&str>,
    era: Era,
) -> Result<(), McpHeaderError> {
    let value = decoded_value(headers, name)?;
    if value.is_none() && !era.mirrors_headers() {
        return Ok(());
    }
    if value.as_deref() != in_body {
        return Err(McpHeaderError::disagreement(name, value.as_deref()));
    }
    Ok(())
}

fn has_argument_headers(headers: &HeaderMap) -> bool {
    headers
        .keys()
        .any(|name| name.as_str().starts_with(ARGUMENT_HEADER_PREFIX))
}

/// Checks the headers in which a server's tool has asked for some of its arguments to be repeated.
async fn check_arguments(
    headers: &HeaderMap,
    tool_name: &str,
    params: &Object,
    era: Era,
    gate: &Gate,
) -> Result<(), McpHeaderError> {
    // The pipeline refuses the call of a tool that does not exist.
    let Ok(tool) = find_tool(gate, tool_name).await else {
        return Ok(());
    };
    let Some(upstream) = tool.upstream() else {
        return Ok(());
    };

    let arguments = params.object_or_empty("arguments").raw();
    for mirrored in &upstream.mirrored_arguments {
        let value = decoded_value(headers, &mirrored.header)?;
        let value = value.as_deref();
        if value.is_none() && !era.mirrors_headers() {
            continue;
        }
        if !mirrored.agrees(&arguments, value) {
            return Err(McpHeaderError::disagreement(&mirrored.header, value));
        }
    }
    Ok(())
}
