//! A server's lists of tools, prompts, resources and resource templates.
//!
//! The tools are read at once, and the other lists when they are first needed. A list is published
//! only with all of its pages, and a failed read never replaces a good copy.

mod cache;
mod keeper;
mod pages;

use std::sync::Arc;

pub(super) use cache::{ListCaches, refresh};
pub(super) use keeper::ListKeeper;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{ListKind, Reply, compat};

use super::ServerHandshake;

/// One tool, prompt, resource or resource template.
pub struct ListItem {
    /// The server's own name, URI or URI template for the item.
    pub name: String,
    pub definition: Object,
}

/// One list, with the items of all its pages.
pub struct FetchedList {
    pub items: Vec<ListItem>,
    /// The members of the first page, apart from its items, its cursor and its `resultType`.
    pub other_members: Object,
    pages: usize,
}

/// What a connected server has.
#[derive(Clone)]
pub struct ServerLists {
    pub handshake: Arc<ServerHandshake>,
    /// The `seq` of the record of the server's start.
    pub launch: u64,
    /// By [`ListKind`].
    lists: [Option<Arc<Result<FetchedList, Reply>>>; ListKind::ALL.len()],
}

impl ServerLists {
    /// Returns `None` until the list has been asked for. A failure is the error for a client.
    pub fn list(&self, list: ListKind) -> Option<&Result<FetchedList, Reply>> {
        self.lists[list as usize].as_deref()
    }

    /// The items of a list. There are none if it has not been read, or could not be.
    pub fn items(&self, list: ListKind) -> &[ListItem] {
        match self.list(list) {
            Some(Ok(fetched)) => &fetched.items,
            _ => &[],
        }
    }

    /// Whether both hold the very same reading of the tools. Their contents are not compared.
    pub fn has_same_tools(&self, other: &Self) -> bool {
        let ours = self.lists[ListKind::Tools as usize].as_ref();
        let theirs = other.lists[ListKind::Tools as usize].as_ref();
        ours.map(Arc::as_ptr) == theirs.map(Arc::as_ptr)
    }

    /// Whether the server is asked for this list. It is asked for tools even if it declares none.
    pub fn has(&self, list: ListKind) -> bool {
        list == ListKind::Tools || self.handshake.offers(list.family().key())
    }

    /// The ids of the instances of this program that the server is, or draws on.
    pub fn instances(&self) -> Vec<String> {
        let mut instances = Vec::new();
        if let Some(instance) = &self.handshake.instance {
            instances.push(instance.clone());
        }
        if let Some(Ok(tools)) = self.list(ListKind::Tools)
            && let Some(meta) = tools.other_members.object("_meta")
            && let Some(drawn_on) = meta.get(compat::INSTANCES_KEY)
            && let Ok(drawn_on) = drawn_on.decode::<Vec<String>>()
        {
            instances.extend(drawn_on);
        }
        instances
    }
}
