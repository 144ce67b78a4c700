//! Works out from a call alone where it sends, whether it destroys, and whether its reply is the
//! user's own data.

use std::collections::HashSet;

use ravenclaws_policy::flow::{
    Address, FlowLabels, NamedAddress, ToolEffect, addresses_in_arguments,
};
use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, Method};
use url::Url;

use crate::catalog::CatalogEntry;
use crate::plan::{PlannedCall, Planner};
use crate::tools::{FileToolOperation, ToolAction};

/// A call with more addresses than this asks, whatever they are.
pub(super) const MAX_ADDRESSES: usize = 1024;

/// Whether the whole fields of a reply vouch for the addresses in them.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Vouching {
    /// A stranger may have written all of the reply, as with a page.
    #[default]
    Never,
    /// The reply comes from this machine, where an agent under orders could have put the address.
    UntilChanged,
    Always,
}

/// A visit to a page, by a tool that takes a URL.
pub(super) struct Visit {
    pub host: Destination,
    /// Whether the URL is all that the call sends. If so, its host alone decides.
    pub is_all: bool,
}

/// What a call does with destinations.
#[derive(Default)]
pub(super) struct Conduct {
    /// What the call does at a server that acts on the outside world. `None` for any other call.
    pub effect: Option<ToolEffect>,
    pub addresses: Vec<NamedAddress>,
    pub has_too_many_addresses: bool,
    /// The repository or the like that the server's profile finds in the call.
    pub place: Option<String>,
    /// Whether it names no place at a server that has them, as a search of all repositories does.
    pub reads_any_place: bool,
    /// Whether the call writes to a place that is one of the project's recorded remotes.
    pub writes_to_remote: bool,
    pub visit: Option<Visit>,
    /// Whether the call can pick a host that the config allows only by a wildcard.
    pub picks_any_host: bool,
    pub vouching: Vouching,
    /// Whether the call can change files or a local server's data.
    pub changes_local_data: bool,
}

impl Conduct {
    /// Whether a call could name, bring or store an address. A listing or a snippet cannot.
    pub fn can_matter(entry: &CatalogEntry, planned: &PlannedCall) -> bool {
        match &planned.tool_action {
            Some(ToolAction::File { operation, .. }) => {
                !matches!(operation, FileToolOperation::ListDirectory {})
            }
            Some(_) => true,
            None => entry.upstream().is_some(),
        }
    }

    pub fn of(
        planner: &Planner,
        entry: &CatalogEntry,
        call: &Call,
        planned: &PlannedCall,
        labels: FlowLabels,
    ) -> Self {
        if entry.upstream().is_some() {
            return Self::of_server_call(planner, entry, call, labels);
        }

        let mut conduct = Self::default();
        match &planned.tool_action {
            Some(ToolAction::Fetch { url, .. }) => {
                conduct.read_addresses(call);
                if let Some(host) = Destination::from_url(url) {
                    conduct.picks_any_host = planner.is_allowed_only_by_wildcard(&host);
                    conduct.visit = Some(Visit { host, is_all: true });
                }
            }
            Some(ToolAction::File { operation, .. }) => match operation {
                FileToolOperation::ReadFile { .. } if !labels.outside => {
                    conduct.vouching = Vouching::UntilChanged;
                }
                FileToolOperation::WriteFile { .. } | FileToolOperation::EditFile { .. } => {
                    conduct.changes_local_data = true;
                }
                _ => {}
            },
            Some(ToolAction::Shell { .. }) => conduct.changes_local_data = true,
            _ => {}
        }
        conduct
    }

    fn of_server_call(
        planner: &Planner,
        entry: &CatalogEntry,
        call: &Call,
        labels: FlowLabels,
    ) -> Self {
        let mut conduct = Self::default();
        let Some(server_id) = entry.server_id() else {
            return conduct;
        };
        // A chained instance judges its own calls. The result of a task may be any tool's.
        let is_followed = matches!(call.method, Method::CallTool | Method::ReadResource);
        if planner.servers[server_id].is_chained || !is_followed {
            return conduct;
        }

        let profile = planner.servers[server_id].flow_profile;
        if let Some(key) = profile.and_then(|profile| profile.visits.as_deref()) {
            conduct.read_addresses(call);
            conduct.visit = visit_by_argument(call, key);
            conduct.picks_any_host = labels.open;
            return conduct;
        }

        let effect = planner.effect_of(entry);
        if labels.acts_outside {
            conduct.effect = Some(effect);
            conduct.vouching = Vouching::Always;
        } else if !labels.open {
            conduct.changes_local_data = effect != ToolEffect::Reads;
            conduct.vouching = Vouching::UntilChanged;
        }

        if profile.is_some_and(|profile| !profile.destination.is_empty()) {
            // The profile says where it writes, so the links and addresses in its text do not count.
            conduct.place = planner.place_of(server_id, &call.arguments).ok().flatten();
            conduct.reads_any_place = conduct.place.is_none();
            if conduct.writes_outside()
                && let Some(place) = &conduct.place
            {
                conduct.writes_to_remote = planner.is_recorded_remote(server_id, place);
            }
        } else if labels.acts_outside || labels.open || conduct.changes_local_data {
            conduct.read_addresses(call);
            conduct.note_unknown_visit(labels.open);
        }
        conduct
    }

    fn read_addresses(&mut self, call: &Call) {
        let mut seen = HashSet::new();
        addresses_in_arguments(call.arguments.as_str(), |named| {
            if seen.len() > MAX_ADDRESSES {
                return;
            }
            if seen.insert((named.address.as_str().to_owned(), named.is_link)) {
                self.addresses.push(named);
            }
        });
        self.has_too_many_addresses = self.addresses.len() > MAX_ADDRESSES;
    }

    /// A tool that is given a URL may well fetch it, and reply with the page.
    fn note_unknown_visit(&mut self, is_open: bool) {
        for named in &self.addresses {
            if let Address::Url { destination, .. } = &named.address
                && !named.is_link
            {
                self.vouching = Vouching::Never;
                self.picks_any_host = is_open;
                self.visit = destination.clone().map(|host| Visit {
                    host,
                    is_all: false,
                });
                return;
            }
        }
    }

    /// Whether the call changes something at a server that acts on the outside world.
    pub fn writes_outside(&self) -> bool {
        matches!(self.effect, Some(ToolEffect::Writes | ToolEffect::Destroys))
    }
}

/// The visit of a call whose argument `key` is a URL.
fn visit_by_argument(call: &Call, key: &str) -> Option<Visit> {
    let arguments = Object::new(&call.arguments)?;
    let text = arguments.string(key)?;
    let url = Url::parse(&text).or_else(|_| Url::parse(&format!("https://{text}")));
    let url = url.ok()?;

    // With these the server could find another host than we do, or send more than the URL.
    let is_unclear = text.contains(['\\', '@']) || arguments.find_lookalike_key(&[key]).is_some();
    let texts = arguments.keys().filter(|name| {
        let value = arguments.json(name).unwrap_or_default();
        value.starts_with(['"', '[', '{'])
    });
    Some(Visit {
        host: Destination::from_url(&url)?,
        is_all: !is_unclear && texts.count() == 1,
    })
}
