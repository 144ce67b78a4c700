//! Checks the `Mcp-*` headers against the body, so that whatever routed a request by them saw what we run.

use hyper::HeaderMap;
use ravenclaws_protocol::Method;
use ravenclaws_protocol::compat::{STATELESS_VERSION, VERSION_KEY};
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::wire::mirror::{self, METHOD_HEADER, NAME_HEADER, VERSION_HEADER};

use crate::pipeline::Gate;

/// A header's decoded value.
pub(super) fn value_of(headers: &HeaderMap, name: &str) -> Result<Option<String>, String> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(value), None) => mirror::decode(value.as_bytes())
            .map(Some)
            .ok_or(format!("the header {name} is not well encoded")),
        _ => Err(format!("the header {name} is given twice")),
    }
}

fn mismatch(name: &str, given: Option<&str>) -> String {
    match given {
        Some(given) => format!(
            "the header {name} says `{}`, and the body does not",
            truncate(given, 100)
        ),
        None => format!("a {STATELESS_VERSION} request needs the header {name}"),
    }
}

/// A 2026 request must have every header. An older one may leave them out, but not contradict them.
pub(super) async fn check(
    headers: &HeaderMap,
    method: &str,
    params: &Object,
    is_modern: bool,
    gate: &Gate,
) -> Result<(), String> {
    let agree = |name: &str, body: Option<&str>| match value_of(headers, name)? {
        None if !is_modern => Ok(()),
        given if given.as_deref() == body => Ok(()),
        given => Err(mismatch(name, given.as_deref())),
    };
    if let Some(version) = params.object_or_empty("_meta").string(VERSION_KEY) {
        agree(VERSION_HEADER, Some(&version))?;
    }
    agree(METHOD_HEADER, Some(method))?;
    let Some(method) = Method::from_name(method)
        .filter(|method| method.may_require_input() || method.is_about_task())
    else {
        return Ok(());
    };
    let target = params.string(method.target_key());
    agree(NAME_HEADER, target.as_deref())?;
    let is_mirrored = is_modern
        || headers
            .keys()
            .any(|name| name.as_str().starts_with("mcp-param-"));
    let Some(name) = target.filter(|_| method == Method::CallTool && is_mirrored) else {
        return Ok(());
    };
    let (tool, arguments) = (
        crate::pipeline::find_tool(gate, &name).await.ok(),
        params.object_or_empty("arguments").raw(),
    );
    for mirrored in tool
        .iter()
        .filter_map(|tool| tool.behind())
        .flat_map(|behind| &behind.mirrored)
    {
        let given = value_of(headers, &mirrored.header)?;
        if (is_modern || given.is_some()) && !mirrored.agrees(&arguments, given.as_deref()) {
            return Err(mismatch(&mirrored.header, given.as_deref()));
        }
    }
    Ok(())
}
