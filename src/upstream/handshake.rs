//! Finds a server's era and reads its tools.

use std::collections::HashSet;

use serde_json::json;
use serde_json::value::RawValue;

use super::Tool;
use super::connection::{Connection, Lost};
use crate::model::text::cut;
use crate::model::{Limits, Raw, Reply};
use crate::wire::era::{Era, HANDSHAKE_VERSIONS, identity};
use crate::wire::{self, Object, ObjectWriter};

fn result_of(reply: Reply, method: &str) -> Result<Object, Lost> {
    let result = if let Reply::Result { body, .. } = &reply { Object::new(body) } else { None };
    result.ok_or_else(|| format!("it refused {method}: {}", cut(reply.body().as_str(), 300)))
}

/// `initialize` goes first, since some older servers exit on a request that they do not know.
/// Returns the era, and whether the server has tools.
pub async fn greet(connection: &Connection) -> Result<(Era, bool), Lost> {
    let hello = ObjectWriter::new()
        .with("protocolVersion", &json!(HANDSHAKE_VERSIONS[0]).to_string())
        .with("capabilities", "{}")
        .with("clientInfo", &identity().to_string());
    let (era, result) =
        match result_of(connection.request(Era::Handshake, "initialize", hello, None).await?, "initialize") {
            Ok(result) => {
                connection.outbox.send(&wire::notification("notifications/initialized", "{}")).await;
                (Era::Handshake, result)
            }
            Err(refusal) => {
                let discovered = connection.request(Era::Modern, "server/discover", ObjectWriter::new(), None).await?;
                (Era::Modern, result_of(discovered, "server/discover").map_err(|_| refusal)?)
            }
        };
    let _ = connection.era.set(era);
    Ok((era, result.object("capabilities").is_some_and(|offered| offered.text("tools").is_some())))
}

/// Reads every page. `is_offered` tells whether the server said that it has tools.
pub async fn list_tools(
    connection: &Connection,
    era: Era,
    is_offered: bool,
    limits: &Limits,
) -> Result<Vec<Tool>, Lost> {
    let (mut tools, mut cursors, mut bytes) = (Vec::new(), HashSet::new(), 0);
    let mut params = ObjectWriter::new();
    loop {
        let page = match result_of(connection.request(era, "tools/list", params, None).await?, "tools/list") {
            Err(_) if !is_offered => return Ok(tools),
            page => page?,
        };
        let listed: Vec<&RawValue> =
            serde_json::from_str(page.text("tools").unwrap_or("[]")).map_err(|_| "its `tools` is not a list")?;
        tools.extend(listed.iter().filter_map(|definition| {
            let definition = Object::new(&Raw::new(definition.get().into()))?;
            Some(Tool { name: definition.string("name")?.into_owned(), definition })
        }));
        bytes += page.raw().as_str().len();
        if tools.len().max(cursors.len()) as u64 > limits.server_tools {
            return Err(format!("it lists more than {} tools or pages ([limits] server_tools)", limits.server_tools));
        }
        if bytes > limits.message_bytes() {
            return Err(format!("its list of tools is larger than {} MiB ([limits] message_mb)", limits.message_mb));
        }
        match page.text("nextCursor") {
            None | Some("null" | "\"\"") => return Ok(tools),
            Some(cursor) if !cursors.insert(cursor.to_owned()) => {
                return Err("its list of tools repeats a page for ever".into());
            }
            Some(cursor) => params = ObjectWriter::new().with("cursor", cursor),
        }
    }
}
