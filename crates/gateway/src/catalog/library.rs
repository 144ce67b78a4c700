//! Prompts, resources and templates: under which names a client sees them, and which server has each.
//!
//! A URI stays as its server wrote it, since results link to it. Only one that an earlier server has too
//! is shown as `ravenclaws://servers/NAME/URI`.

use std::collections::HashMap;

use ravenclaws_config::{ByServer, Server, ServerId};
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_protocol::ListKind;
use ravenclaws_protocol::text::quoted;

use super::names::{Names, plain};
use crate::skills;
use crate::upstream::{Item, ServerLists};

const QUALIFIED: &str = "ravenclaws://servers/";

struct Shown {
    name: String,
    server: ServerId,
    own: String,
    /// `None` if it is hidden.
    definition: Option<String>,
}

/// One of the three lists, from all servers.
#[derive(Default)]
pub(super) struct Section {
    /// The connected servers that have such a list.
    pub servers: Vec<ServerId>,
    shown: Vec<Shown>,
    by_name: HashMap<String, usize>,
    names: Names,
}

/// A server, by its place in the config, and its own name or URI for something.
pub type Owned = (ServerId, String);

/// The server that a qualified URI names.
pub fn qualified(uri: &str, servers: &ByServer<Server>) -> Option<Owned> {
    let (name, own) = uri.strip_prefix(QUALIFIED)?.split_once('/')?;
    Some((
        servers.find_id(|server| plain(&server.name) == name)?,
        own.into(),
    ))
}

fn scheme(uri: &str) -> Option<&str> {
    Some(uri.split_once(':')?.0)
}

impl Section {
    pub fn add(
        &mut self,
        list: ListKind,
        index: ServerId,
        server: &Server,
        offering: &ServerLists,
        is_hidden: bool,
    ) {
        self.servers.extend(offering.has(list).then_some(index));
        for Item {
            name: own,
            definition,
        } in offering.items(list)
        {
            let name = match list {
                _ if server.keeps_names => own.clone(),
                ListKind::Prompts => {
                    self.names
                        .assign(&server.name, own, &format!("{}{own}", server.prefix))
                }
                _ if own.starts_with(QUALIFIED)
                    || own.starts_with(skills::URI_START)
                    || self.find(own).is_some_and(|(other, _)| other != index) =>
                {
                    format!("{QUALIFIED}{}/{own}", plain(&server.name))
                }
                _ => own.clone(),
            };
            let definition = (!is_hidden).then(|| match name == *own {
                true => definition.raw().as_str().into(),
                false => definition.set(list.item_key(), &quoted(&name)).finish(),
            });
            self.by_name.entry(name.clone()).or_insert(self.shown.len());
            self.shown.push(Shown {
                name,
                server: index,
                own: own.clone(),
                definition,
            });
        }
    }

    pub fn definitions(&self) -> impl Iterator<Item = &str> {
        self.shown
            .iter()
            .filter_map(|shown| shown.definition.as_deref())
    }

    pub fn find(&self, name: &str) -> Option<Owned> {
        self.by_name
            .get(name)
            .map(|index| (self.shown[*index].server, self.shown[*index].own.clone()))
    }

    /// The server whose template fits `uri` most closely. Each `{expression}` may stand for any text.
    pub fn fitting(&self, uri: &str, favoured: Option<ServerId>) -> Option<ServerId> {
        let fit = |shown: &Shown| {
            let literals: Vec<&str> = shown.name.split(['{', '}']).step_by(2).collect();
            wildcard_matches(&literals.join("*"), uri)
                .then(|| (literals.concat().len(), shown.server))
        };
        self.shown
            .iter()
            .rev()
            .filter_map(fit)
            .max_by_key(|(length, server)| (*length, Some(*server) == favoured))
            .map(|(_, server)| server)
    }

    /// The servers that list a URI with the same scheme.
    pub fn sharing_scheme<'a>(&'a self, uri: &'a str) -> impl Iterator<Item = ServerId> + 'a {
        self.shown
            .iter()
            .filter(move |shown| scheme(&shown.own) == scheme(uri))
            .map(|shown| shown.server)
    }
}
