//! Prompts, resources and templates: under which names a client sees them, and which server has
//! each.
//!
//! A URI stays as its server wrote it, because results link to it. It is qualified, as
//! `ravenclaws://servers/NAME/URI`, only if an earlier server has it too, or if it could be taken
//! for one of our own URIs.

use std::collections::HashMap;

use ravenclaws_config::{ByServer, Server, ServerId};
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_protocol::ListKind;
use ravenclaws_protocol::text::quoted;

use super::names::{NameAllocator, sanitize_name};
use crate::skills;
use crate::upstream::{ListItem, ServerLists};

const QUALIFIED_URI_START: &str = "ravenclaws://servers/";

/// A server, and that server's own name or URI for one of its items.
pub type ServerItem = (ServerId, String);

/// Splits a qualified URI into the server that it names and the URI at that server.
pub fn parse_qualified_uri(uri: &str, servers: &ByServer<Server>) -> Option<ServerItem> {
    let (server_name, uri_at_server) = uri.strip_prefix(QUALIFIED_URI_START)?.split_once('/')?;
    let server_id = servers.find_id(|server| sanitize_name(&server.name) == server_name)?;
    Some((server_id, uri_at_server.into()))
}

/// Whether items appear in listings. A hidden item still holds its name, and can be looked up.
#[derive(Clone, Copy)]
pub(super) enum Visibility {
    Shown,
    Hidden,
}

struct LibraryItem {
    exposed_name: String,
    server_id: ServerId,
    name_at_server: String,
    /// `None` if the item is hidden.
    definition: Option<String>,
}

/// The prompts, the resources or the templates of all servers, in the config's order.
#[derive(Default)]
pub(super) struct MergedList {
    servers: Vec<ServerId>,
    items: Vec<LibraryItem>,
    /// For each exposed name, the position in `items` of the first item that has it.
    index_by_name: HashMap<String, usize>,
    prompt_names: NameAllocator,
}

impl MergedList {
    /// Appends the items that one server has in its `list`.
    pub fn add(
        &mut self,
        list: ListKind,
        server_id: ServerId,
        server: &Server,
        server_lists: &ServerLists,
        visibility: Visibility,
    ) {
        if server_lists.has(list) {
            self.servers.push(server_id);
        }

        for item in server_lists.items(list) {
            let exposed_name = self.assign_name(list, server_id, server, &item.name);
            let definition = match visibility {
                Visibility::Shown => Some(exposed_definition(list, item, &exposed_name)),
                Visibility::Hidden => None,
            };

            self.index_by_name
                .entry(exposed_name.clone())
                .or_insert(self.items.len());
            self.items.push(LibraryItem {
                exposed_name,
                server_id,
                name_at_server: item.name.clone(),
                definition,
            });
        }
    }

    fn assign_name(
        &mut self,
        list: ListKind,
        server_id: ServerId,
        server: &Server,
        name_at_server: &str,
    ) -> String {
        if server.keeps_names {
            return name_at_server.to_owned();
        }
        if list == ListKind::Prompts {
            let wanted = format!("{}{name_at_server}", server.prefix);
            return self
                .prompt_names
                .assign(&server.name, name_at_server, &wanted);
        }
        if self.needs_qualifying(name_at_server, server_id) {
            let server_name = sanitize_name(&server.name);
            return format!("{QUALIFIED_URI_START}{server_name}/{name_at_server}");
        }
        name_at_server.to_owned()
    }

    /// Whether `uri` looks like one of ours, or already belongs to another server.
    fn needs_qualifying(&self, uri: &str, server_id: ServerId) -> bool {
        uri.starts_with(QUALIFIED_URI_START)
            || uri.starts_with(skills::URI_PREFIX)
            || self
                .get(uri)
                .is_some_and(|item| item.server_id != server_id)
    }

    /// The servers that have such a list, or that had one when they were last connected.
    pub fn servers(&self) -> &[ServerId] {
        &self.servers
    }

    /// The JSON of each item that is not hidden.
    pub fn definitions(&self) -> impl Iterator<Item = &str> {
        self.items
            .iter()
            .filter_map(|item| item.definition.as_deref())
    }

    pub fn find(&self, exposed_name: &str) -> Option<ServerItem> {
        let item = self.get(exposed_name)?;
        Some((item.server_id, item.name_at_server.clone()))
    }

    fn get(&self, exposed_name: &str) -> Option<&LibraryItem> {
        let index = *self.index_by_name.get(exposed_name)?;
        Some(&self.items[index])
    }

    /// The server whose template fits `uri` most closely. A tie goes to the `favoured` server, and
    /// otherwise to the earliest.
    pub fn server_with_best_template(
        &self,
        uri: &str,
        favoured: Option<ServerId>,
    ) -> Option<ServerId> {
        let mut best_rank = None;
        let mut best_server = None;
        for template in &self.items {
            let Some(literal_bytes) = matched_literal_bytes(&template.exposed_name, uri) else {
                continue;
            };
            let is_favoured = favoured == Some(template.server_id);
            let rank = (literal_bytes, is_favoured);
            if best_rank.is_none_or(|best| rank > best) {
                best_rank = Some(rank);
                best_server = Some(template.server_id);
            }
        }
        best_server
    }

    /// The server of each item whose URI has the same scheme as `uri`.
    pub fn servers_sharing_scheme(&self, uri: &str) -> impl Iterator<Item = ServerId> {
        self.items
            .iter()
            .filter(move |item| scheme(&item.name_at_server) == scheme(uri))
            .map(|item| item.server_id)
    }
}

/// The server's definition of an item, with no change but to its name.
fn exposed_definition(list: ListKind, item: &ListItem, exposed_name: &str) -> String {
    if exposed_name == item.name {
        return item.definition.raw().as_str().into();
    }
    item.definition
        .set(list.item_key(), &quoted(exposed_name))
        .finish()
}

/// If `uri` fits `template`, the length of the template's literal text. Each `{expression}` may
/// stand for any text.
fn matched_literal_bytes(template: &str, uri: &str) -> Option<usize> {
    // The pieces between braces alternate: literal text, an expression, literal text.
    let literals: Vec<&str> = template.split(['{', '}']).step_by(2).collect();
    if !wildcard_matches(&literals.join("*"), uri) {
        return None;
    }
    Some(literals.iter().map(|literal| literal.len()).sum())
}

fn scheme(uri: &str) -> Option<&str> {
    let (scheme, _rest) = uri.split_once(':')?;
    Some(scheme)
}
