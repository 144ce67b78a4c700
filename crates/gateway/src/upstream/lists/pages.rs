//! Reads all pages of one list, within the limits on time, items, pages and bytes.

use std::collections::HashSet;
use std::sync::Arc;

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Limits, ListKind, Reply};
use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::{FetchedList, ListItem};
use crate::upstream::handshake::result_object;
use crate::upstream::{Connection, TransportError, messages};

const NEXT_CURSOR: &str = "nextCursor";

/// Why a list could not be read.
pub(super) enum ListError {
    /// The server answered with this JSON-RPC error.
    Refused(Reply),
    Transport(TransportError),
}

impl From<TransportError> for ListError {
    fn from(error: TransportError) -> Self {
        Self::Transport(error)
    }
}

pub(super) async fn fetch(
    connection: &Arc<Connection>,
    list: ListKind,
) -> Result<FetchedList, ListError> {
    let settings = &connection.settings;
    timeout(settings.limits.timeout(), fetch_pages(connection, list))
        .await
        .map_err(|_| settings.timed_out())?
}

async fn fetch_pages(
    connection: &Arc<Connection>,
    list: ListKind,
) -> Result<FetchedList, ListError> {
    let limits = &connection.settings.limits;
    let mut collected = CollectedPages {
        list,
        items: Vec::new(),
        cursors: HashSet::new(),
        bytes: 0,
    };

    let mut page = fetch_page(connection, list, None).await?;
    collected.add(&page, limits)?;
    let other_members = page.without(&[list.key(), NEXT_CURSOR, "resultType"]);
    while let Some(cursor) = next_cursor(&page) {
        collected.note_cursor(cursor)?;
        page = fetch_page(connection, list, Some(cursor)).await?;
        collected.add(&page, limits)?;
    }

    Ok(FetchedList {
        items: collected.items,
        other_members: other_members.into(),
        pages: collected.cursors.len() + 1,
    })
}

async fn fetch_page(
    connection: &Arc<Connection>,
    list: ListKind,
    cursor: Option<&str>,
) -> Result<Object, ListError> {
    let reply = connection
        .request(messages::list_page(list, cursor))
        .await?;
    if matches!(reply, Reply::Error(_)) {
        return Err(ListError::Refused(reply));
    }
    Ok(result_object(&reply, list.method())?)
}

/// The JSON of the cursor for the next page, unless this is the last page.
fn next_cursor(page: &Object) -> Option<&str> {
    match page.json(NEXT_CURSOR)? {
        "null" | "\"\"" => None,
        cursor => Some(cursor),
    }
}

/// The pages of a list that have been read so far.
struct CollectedPages {
    list: ListKind,
    items: Vec<ListItem>,
    /// The cursors that have been followed.
    cursors: HashSet<String>,
    bytes: usize,
}

impl CollectedPages {
    /// Adds the items of a page. One that is no object, or has no name, is left out.
    fn add(&mut self, page: &Object, limits: &Limits) -> Result<(), TransportError> {
        let key = self.list.key();
        // The items are counted before any of them takes memory.
        let array = page.json(key).unwrap_or("[]");
        let Ok(on_page) = serde_json::from_str::<Vec<IgnoredAny>>(array) else {
            return Err(format!("its `{key}` is not a list").into());
        };
        let count = self.items.len() + on_page.len();
        let max = limits.server_tools;
        if count.max(self.cursors.len()) as u64 > max {
            let why = format!("it lists more than {max} {key} or pages ([limits] server_tools)");
            return Err(why.into());
        }

        for definition in page.items(key).unwrap_or_default() {
            if let Some(definition) = Object::new(&definition)
                && let Some(name) = definition.string(self.list.item_key())
            {
                let name = name.into_owned();
                self.items.push(ListItem { name, definition });
            }
        }

        self.bytes += page.raw().as_str().len();
        if self.bytes > limits.message_bytes() {
            return Err(limits.too_large(&format!("its list of {key}")).into());
        }
        Ok(())
    }

    fn note_cursor(&mut self, cursor: &str) -> Result<(), TransportError> {
        if !self.cursors.insert(cursor.to_owned()) {
            let key = self.list.key();
            return Err(format!("its list of {key} repeats a page for ever").into());
        }
        Ok(())
    }
}
