//! Weighs one call against what its run has taken in.

use ravenclaws_policy::flow::{Address, FlowLabels, NamedAddress, ToolEffect};
use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::text::{printable, quoted, truncate};
use ravenclaws_store::Run;

use super::concern::{Concern, Exposure};
use super::conduct::{Conduct, MAX_ADDRESSES, Visit};
use super::vouching::{host_mark, is_place_vouched, unvouched_addresses};
use crate::catalog::CatalogEntry;
use crate::plan::Planner;

/// A question names this many destinations, and counts the rest.
const MAX_NAMED: usize = 8;
const MAX_NAME_BYTES: usize = 200;

const COVERS_DESTINATIONS: &str =
    "After a yes, data flow does not ask about the same destination again in this run.";
const COVERS_HOST: &str =
    "With the scope `run`, data flow does not ask about this host again in this run.";

/// A call, with all that is known of it before its run is looked at.
pub(super) struct Judge<'a> {
    pub planner: &'a Planner,
    pub redactor: &'a Redactor,
    pub entry: &'a CatalogEntry,
    pub labels: FlowLabels,
    pub conduct: &'a Conduct,
    /// The first host that the call's plan names.
    pub planned_host: Option<&'a Destination>,
}

impl Judge<'_> {
    /// Objects to a call that could send private data where any stranger can read it.
    pub fn open_destination(&self, run: &Run) -> Option<Concern> {
        let exposure = Exposure::of(run, self.labels, None);
        let visit = self.conduct.visit.as_ref();
        // A file can give orders too, so a host that nobody chose needs no outside content.
        let could_leak = self.conduct.picks_any_host && !exposure.private.is_empty();
        if !exposure.has_both() && !could_leak {
            return None;
        }

        let is_host_decisive = visit.is_some_and(|visit| visit.is_all) && !self.is_listed_as_open();
        if is_host_decisive
            && let Some(Visit { host, .. }) = visit
            && (run.marks.contains(host_mark(host)) || !self.planner.is_open_host(host))
        {
            return None;
        }

        let mut danger = "it could send data to an open destination".to_owned();
        let host = visit.map(|visit| &visit.host).or(self.planned_host);
        if let Some(host) = host {
            danger += &format!(", {}", self.shown(&host.to_string()));
        }
        let exception = if self.entry.upstream().is_some() && !is_host_decisive {
            format!("{} to [data_flow] trusted_tools", quoted(&self.entry.name))
        } else if let Some(host) = host {
            let entry = quoted(self.shown(&host.allowlist_entry()));
            format!("{entry} to [data_flow] trusted_hosts")
        } else {
            "the host to [data_flow] trusted_hosts".into()
        };
        Some(Concern {
            danger,
            fix: format!("if no stranger can read what it sends, add {exception}"),
            exposure,
            yes_covers: is_host_decisive.then_some(COVERS_HOST),
        })
    }

    /// Objects to what a stranger's orders could have a server do in the user's name.
    pub fn outside_action(&self, run: &Run) -> Vec<Concern> {
        let mut concerns = Vec::new();
        if !self.conduct.writes_outside() || run.outside.is_empty() {
            return concerns;
        }

        let mut object_to_tool = |danger: String| {
            concerns.push(Concern {
                danger,
                fix: format!(
                    "to let it run whatever was read, add {} to [data_flow] trusted_tools",
                    quoted(&self.entry.name)
                ),
                exposure: Exposure::to_orders(run),
                yes_covers: None,
            });
        };
        if self.conduct.effect == Some(ToolEffect::Destroys) {
            object_to_tool("it deletes or overwrites something".into());
        }
        if self.conduct.has_too_many_addresses {
            object_to_tool(format!("it has more than {MAX_ADDRESSES} addresses"));
        }
        concerns.extend(self.unvouched_place(run));
        concerns.extend(self.unvouched_addresses(run));
        concerns
    }

    fn unvouched_place(&self, run: &Run) -> Option<Concern> {
        let place = self.conduct.place.as_deref()?;
        if is_place_vouched(self.conduct, place, run, &self.planner.config.data_flow) {
            return None;
        }
        let danger = format!(
            "it writes to {}, which you have not approved in this run",
            self.shown(place)
        );
        Some(self.about_destination(danger, place, run))
    }

    fn unvouched_addresses(&self, run: &Run) -> Option<Concern> {
        let unvouched = unvouched_addresses(self.conduct, run, &self.planner.config.data_flow);
        let first = unvouched.first()?;

        let mut clauses = Vec::new();
        let (links, recipients): (Vec<&NamedAddress>, Vec<_>) =
            unvouched.iter().partition(|named| named.is_link);
        for (verb, addresses) in [("sends to or names", recipients), ("links to", links)] {
            if !addresses.is_empty() {
                clauses.push(format!("{verb} {}", self.listed(&addresses)));
            }
        }
        let danger = format!(
            "it {}, which your own data does not vouch for",
            clauses.join(" and ")
        );
        let mut concern = self.about_destination(danger, first.address.as_str(), run);
        if matches!(first.address, Address::Url { .. }) {
            concern.fix.push_str(", or its host to trusted_hosts");
        }
        Some(concern)
    }

    fn about_destination(&self, danger: String, name: &str, run: &Run) -> Concern {
        Concern {
            danger,
            fix: format!(
                "if you know it, add {} to [data_flow] trusted_destinations",
                quoted(self.shown(name))
            ),
            exposure: Exposure::to_orders(run),
            yes_covers: Some(COVERS_DESTINATIONS),
        }
    }

    fn listed(&self, addresses: &[&NamedAddress]) -> String {
        let mut names = Vec::new();
        for named in addresses.iter().take(MAX_NAMED) {
            names.push(self.shown(named.address.as_str()));
        }
        if addresses.len() > MAX_NAMED {
            names.push(format!("{} more", addresses.len() - MAX_NAMED));
        }
        names.join(", ")
    }

    /// A destination as a question and the log have it. The model wrote it, and a URL can hold a
    /// secret. Letters beyond ASCII are spelt out, since they can look like a known address.
    fn shown(&self, name: &str) -> String {
        let redacted = self.redactor.redact_text(name);
        let kept = truncate(&redacted, MAX_NAME_BYTES);
        let mut shown = String::new();
        for c in printable(kept).chars() {
            if c.is_ascii() && c != '\n' {
                shown.push(c);
            } else {
                shown.extend(c.escape_default());
            }
        }
        if kept.len() < redacted.len() {
            shown += "...";
        }
        shown
    }

    /// The user's `open_tools` holds whatever the host.
    fn is_listed_as_open(&self) -> bool {
        let names = self.planner.subject(self.entry).names();
        let rules = &self.planner.config.data_flow;
        rules.tool_labels(names, FlowLabels::default()).open
    }
}
